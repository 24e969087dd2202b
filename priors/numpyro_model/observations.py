"""A model's observed sites: their pointwise likelihood, and replicated data."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.numpyro_model.density import Density
from priors.numpyro_model.distributions.reshaping import is_improper, sample_if_possible, unmasked
from priors.numpyro_model.interception import Message, unvalidated
from priors.numpyro_model.running import Trace
from priors.numpyro_model.terms import counted, imputed, observed_sites


def shown_data(density: Density, position: Any, hyper: Any) -> dict[str, tuple[Any, Any]]:
    """Each observed site's values, flattened, and which of them are data that no mask hides.

    A value that moves with the position, such as an imputed one or a residual, is not data.
    """
    elsewhere = position + np.linspace(0.3, 0.7, density.size)
    here, there = (
        observed_sites(density.binding, density.run(x, hyper, codes)[0])
        for x, codes in ((position, {}), (elsewhere, _first_codes(density, density.discrete)))
    )
    pairs = {
        name: jnp.broadcast_arrays(
            jnp.asarray(s["value"], float), counted(s) & jnp.equal(s["value"], there[name]["value"])
        )
        for name, s in here.items()
    }
    return {name: (value.ravel(), shown.ravel()) for name, (value, shown) in pairs.items()}


def pointwise_likelihood(density: Density, position: Any, hyper: Any) -> dict[str, Any]:
    """The log likelihood of each observation, scaled as in the density; 0 for an imputed one.

    With discrete sites summed out, it is the observation's probability given all the others.
    """
    trace = density.run(position, hyper)[0]
    terms = _plain_likelihood(density, trace)
    if density.summation is None:
        return terms
    tied = [name for name in terms if name in density.tied]
    flat = _first_codes(density, _flat_sites(density, trace))
    other = density.run(position, hyper, flat)[0] if flat else trace
    for name, term in density.summation.given_the_rest(
        density.terms_at(position, hyper), tied
    ).items():
        site = trace[name]
        is_gap = imputed(site, trace) | jnp.not_equal(site["value"], other[name]["value"])
        # Rounding would leave a trace of an observation that a mask or a scale of 0 removes.
        is_gap = _of_events(site, is_gap | jnp.logical_not(counted(site)))
        terms[name] = jnp.where(is_gap | (_scale(site) == 0), 0.0, term)
    return terms


def _plain_likelihood(density: Density, trace: Trace) -> dict[str, Any]:
    """The same, given the values that the trace has for the discrete sites."""
    terms = {}
    for name, site in observed_sites(density.binding, trace).items():
        with unvalidated():
            term = site["fn"].log_prob(site["value"])
        terms[name] = jnp.where(_of_events(site, imputed(site, trace)), 0.0, term * _scale(site))
    return terms


def _of_events(site: Message, flags: Any) -> Any:
    flags = jnp.asarray(flags)
    return flags.all(tuple(range(-site["fn"].event_dim, 0)) if flags.ndim else ())


def _scale(site: Message) -> Any:
    return 1 if site["scale"] is None else site["scale"]


def _flat_sites(density: Density, trace: Trace) -> list[str]:
    return [name for name in density.discrete if is_improper(trace[name]["fn"])]


def _first_codes(density: Density, names: Iterable[str]) -> dict[str, Any]:
    """Codes other than the usual ones."""
    return {name: jnp.zeros(density.discrete[name].shape, int) for name in names}


def replicate(
    density: Density, key: jax.Array, position: Any, hyper: Any, given_data: bool = True
) -> dict[str, Any]:
    """New values for each observed site, flattened; NaN where its family cannot be drawn from.

    Each is drawn given the real values of the others, so a time series is replicated one step
    ahead. The discrete sites come from their posterior, or without `given_data` from their prior.
    """
    codes = density.draw_codes(position, hyper, given_data, jax.random.fold_in(key, 2**31))
    trace = density.run(position, hyper, codes)[0]
    sites = observed_sites(density.binding, trace)
    is_undefined = not given_data and _flat_sites(density, trace)
    replicated = {}
    for i, (name, site) in enumerate(sites.items()):
        with unvalidated():
            fn = unmasked(site["fn"])
            shape = jnp.broadcast_shapes(jnp.shape(site["value"]), fn.shape())
            fn = fn.expand(shape[: len(shape) - fn.event_dim])
            drawn = sample_if_possible(fn, jax.random.fold_in(key, i))
        drawn = jnp.full(shape, jnp.nan) if drawn is None or is_undefined else drawn
        replicated[name] = jnp.ravel(drawn).astype(float)
    return replicated
