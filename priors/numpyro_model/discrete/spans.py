"""The values that a discrete latent site can take. A code counts them from 0."""

from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from priors.errors import DiscreteLatentError
from priors.numpyro_model.distributions.reshaping import layers
from priors.numpyro_model.distributions.supports import elementary
from priors.numpyro_model.interception import Message

# The key of the `Span` in a discrete latent site's `infer` dictionary.
SPAN = "span"
# The code of a site whose value does not matter. A 0 often switches part of a model off.
USUAL_CODE = 1


class Span(NamedTuple):
    """The whole numbers from `low` that hold the support of every element."""

    low: int
    size: int

    def value(self, code: Any) -> jax.Array:
        return self.low + jax.numpy.minimum(jax.numpy.asarray(code, int), self.size - 1)


def is_discrete(site: Message) -> bool:
    """Whether it is a discrete latent site."""
    return SPAN in site.get("infer", ())


def span_of(name: str, fn: dist.Distribution) -> Span:
    support, family = elementary(fn.support), layers(fn)[-1]
    if support is constraints.boolean:
        return Span(0, 2)
    ends = [getattr(support, end, None) for end in ("lower_bound", "upper_bound")]
    # A mixture takes the support of its first component for that of all.
    is_mixed = isinstance(family, dist.MixtureGeneral)
    if any(end is None for end in ends) or support.event_dim or is_mixed:
        raise DiscreteLatentError(
            f"The site '{name}' is a discrete latent variable, and its family "
            f"({type(family).__name__}) has no finite range of whole numbers to sum over. If it is "
            "data, pass it in. Otherwise give it a bounded prior, such as Categorical, Binomial or "
            "DiscreteUniform."
        )
    if any(isinstance(end, jax.core.Tracer) for end in ends):
        raise DiscreteLatentError(
            f"The site '{name}' is a discrete latent variable whose range is computed as the model "
            "runs, so it cannot be summed out. If it is data, pass it in. Otherwise give its bounds "
            "as plain numbers or NumPy arrays."
        )
    low, high = int(np.ceil(np.min(ends[0]))), int(np.max(ends[1]))
    return Span(low, high - low + 1)
