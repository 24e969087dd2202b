"""A model's observed sites: their pointwise likelihood, and replicated data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.numpyro_model.density import Density
from priors.numpyro_model.distributions.reshaping import sample_if_possible, unmasked
from priors.numpyro_model.interception import unvalidated
from priors.numpyro_model.terms import counted, imputed, observed_sites


def shown_data(density: Density, position: Any, hyper: Any) -> dict[str, tuple[Any, Any]]:
    """Each observed site's values, flattened, and which of them are data that no mask hides.

    A value that moves with the position, such as an imputed one or a residual, is not data.
    """
    elsewhere = position + np.linspace(0.3, 0.7, density.size)
    here, there = (
        observed_sites(density.binding, density.run(x, hyper)[0]) for x in (position, elsewhere)
    )
    pairs = {
        name: jnp.broadcast_arrays(
            jnp.asarray(s["value"], float), counted(s) & jnp.equal(s["value"], there[name]["value"])
        )
        for name, s in here.items()
    }
    return {name: (value.ravel(), shown.ravel()) for name, (value, shown) in pairs.items()}


def pointwise_likelihood(density: Density, position: Any, hyper: Any) -> dict[str, Any]:
    """The log likelihood of each observation, scaled as in the density; 0 for an imputed one."""
    trace, terms = density.run(position, hyper)[0], {}
    for name, site in observed_sites(density.binding, trace).items():
        with unvalidated():
            term = site["fn"].log_prob(site["value"])
        is_gap = jnp.asarray(imputed(site, trace))
        is_gap = is_gap.all(tuple(range(-site["fn"].event_dim, 0)) if is_gap.ndim else ())
        terms[name] = jnp.where(is_gap, 0.0, term * (1 if site["scale"] is None else site["scale"]))
    return terms


def replicate(density: Density, key: jax.Array, position: Any, hyper: Any) -> dict[str, Any]:
    """New values for each observed site, flattened; NaN where its family cannot be drawn from.

    Each is drawn given the real values of the others, so a time series is replicated one step
    ahead.
    """
    sites = observed_sites(density.binding, density.run(position, hyper)[0])
    replicated = {}
    for i, (name, site) in enumerate(sites.items()):
        with unvalidated():
            fn = unmasked(site["fn"])
            shape = jnp.broadcast_shapes(jnp.shape(site["value"]), fn.shape())
            fn = fn.expand(shape[: len(shape) - fn.event_dim])
            drawn = sample_if_possible(fn, jax.random.fold_in(key, i))
        drawn = jnp.full(shape, jnp.nan) if drawn is None else drawn
        replicated[name] = jnp.ravel(drawn).astype(float)
    return replicated
