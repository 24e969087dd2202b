"""The term that one site adds to the log density, and what kind of term it is."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints

from priors.binding import Binding
from priors.numpyro_model.charts import exact_log_prob
from priors.numpyro_model.distributions.reshaping import is_improper, layers, with_still_edges
from priors.numpyro_model.distributions.supports import elementary
from priors.numpyro_model.interception import Message, unvalidated
from priors.numpyro_model.replacement import FIXED_PROBABILITY, IS_PRIOR
from priors.numpyro_model.running import Trace, is_continuous, is_latent

# Keys in a site's `infer` dictionary, set by `from_log_likelihood`.
NEEDS_PRIOR = "needs_prior"
IS_LIKELIHOOD = "is_likelihood"
# The key under which a latent site holds its free coordinates, where they are known.
FREE = "free"
FEW_GAPS = 64


def is_factor(site: Message) -> bool:
    return isinstance(layers(site["fn"])[-1], dist.Unit)


def is_prior(site: Message, factors: Mapping[str, str]) -> bool:
    """Observed sites and factors count as likelihood, unless the study says otherwise."""
    return is_latent(site) or IS_PRIOR in site["infer"] or factors.get(site["name"]) == "prior"


def observed_sites(binding: Binding, trace: Trace) -> dict[str, Message]:
    """The sites that hold the data: neither factors, nor part of the prior."""
    return {
        name: site
        for name, site in trace.items()
        if site["type"] == "sample" and not is_prior(site, binding.factors) and not is_factor(site)
    }


def counted(site: Message) -> Any:
    """Which of the site's values no mask hides, broadcastable to its value."""
    shown: Any = True
    for layer in layers(site["fn"]):
        if isinstance(layer, dist.MaskedDistribution):
            shown = shown & jnp.asarray(layer._mask)[(..., *[None] * layer.event_dim)]
    return shown


def imputed(site: Message, trace: Trace) -> Any:
    """Which of an observed site's values are not data, but those of a flat latent site.

    That is how NumPyro's tutorials fill gaps. It is told by equality, so not at a round position.
    """
    latent = filter(is_continuous, trace.values())
    flat = [jnp.ravel(each["value"]) for each in latent if is_improper(each["fn"])]
    if not (flat and isinstance(site["value"], jax.core.Tracer)):
        return False
    # The default compares all pairs, which a long column with many gaps has no room for.
    method = "binary_search" if sum(map(len, flat)) > FEW_GAPS else "compare_all"
    return jnp.isin(site["value"], jnp.concatenate(flat), method=method)


def in_support(site: Message) -> Any:
    """Whether every observed value that counts lies in the site's support."""
    inside = _inside(site)
    return inside if inside is True else jnp.all(inside)


def _inside(site: Message) -> Any:
    support = elementary(site["fn"].support)
    # A user's own likelihood need not declare a support.
    is_open = support is None or support is constraints.real or constraints.is_dependent(support)
    if is_open or is_factor(site):
        return True
    inside = support(jnp.asarray(site["value"]))
    inside = jnp.reshape(inside, jnp.shape(inside) + (1,) * support.event_dim)
    return inside | jnp.logical_not(counted(site))


def log_term(site: Message) -> jax.Array:
    """The site's scaled log probability, summed."""
    total = jnp.sum(_scaled_log_prob(site))
    # Several of NumPyro's families return a finite density outside their support.
    inside = True if is_latent(site) else in_support(site) & _is_possible(site)
    return total if inside is True else jnp.where(inside, total, -jnp.inf)


def _is_possible(site: Message) -> Any:
    """NumPyro moves a probability off 0 and 1, which would give `p == 0` a finite evidence."""
    fn = layers(site["fn"])[-1]
    is_count = isinstance(fn, dist.BernoulliProbs | dist.BinomialProbs)
    if not (is_count and FIXED_PROBABILITY in site["infer"]):
        return True
    failures = getattr(fn, "total_count", 1) - site["value"]
    is_ruled_out = (fn.probs == 0) & (site["value"] > 0) | (fn.probs == 1) & (failures > 0)
    return jnp.logical_not(jnp.any(is_ruled_out & counted(site)))


def log_elements(site: Message) -> jax.Array:
    """The parts of `log_term`, for a site that some values of discrete ones may rule out."""
    logs = jnp.asarray(_scaled_log_prob(site | {"fn": with_still_edges(site["fn"])}))
    if is_continuous(site) or (inside := _inside(site)) is True:
        return logs
    return jnp.where(inside.all(tuple(range(-site["fn"].event_dim, 0))), logs, -jnp.inf)


def _scaled_log_prob(site: Message) -> jax.Array:
    with unvalidated():
        log_prob = exact_log_prob(site["fn"], site[FREE], site["value"]) if FREE in site else None
        log_prob = site["fn"].log_prob(site["value"]) if log_prob is None else log_prob
    return log_prob if site["scale"] is None else site["scale"] * log_prob
