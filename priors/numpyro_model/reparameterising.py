"""Keep a model's `reparam` for a replaced prior only where it leaves that prior as it is.

It only aids sampling, so a family that it does not suit can do without.
"""

from contextlib import AbstractContextManager
from typing import Any

import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import Distribution, constraints
from numpyro.infer.reparam import ExplicitReparam, LocScaleReparam, TransformReparam

from priors.numpyro_model.distributions.supports import elementary
from priors.numpyro_model.interception import Message, exchanged


def only_where_suited(message: Message, old: Distribution) -> AbstractContextManager[None]:
    """For sending `message`, whose distribution has taken the place of `old`."""

    def guarded(handler: handlers.reparam) -> handlers.reparam:
        def choose(site: Message) -> Any:
            config = handler.config
            chosen = config.get(site["name"]) if isinstance(config, dict) else config(site)
            is_kept = site is not message or (chosen and _suits(chosen, site["fn"], old))
            return chosen if is_kept else None

        return handlers.reparam(config=choose)

    return exchanged((handlers.reparam,), guarded)


def _suits(reparameteriser: Any, fn: Distribution, old: Distribution) -> bool:
    family = _family(fn)
    if isinstance(reparameteriser, LocScaleReparam):
        # It builds the family anew from these alone, so any other parameter would be lost.
        passed = {"loc", "scale", *reparameteriser.shape_params}
        return family.support is constraints.real and set(family.arg_constraints) == passed
    if isinstance(reparameteriser, TransformReparam):
        return isinstance(family, dist.TransformedDistribution)
    if isinstance(reparameteriser, ExplicitReparam):
        return elementary(fn.support) is elementary(old.support)
    return type(family) is type(_family(old))


def _family(fn: Distribution) -> Distribution:
    while isinstance(fn, dist.Independent | dist.ExpandedDistribution):
        fn = fn.base_dist
    return fn
