"""Draw from a model's priors, site by site."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, TransformedDistribution

from priors.binding import COUNTED
from priors.numpyro_model.charts import chart_of
from priors.numpyro_model.density import Density, flatten
from priors.numpyro_model.discrete.spans import is_discrete
from priors.numpyro_model.distributions.reshaping import (
    Bounded,
    Elements,
    broadcasts,
    is_improper,
    layers,
    sample_if_possible,
)
from priors.numpyro_model.distributions.supports import bounds, elementary
from priors.numpyro_model.distributions.tails import has_cdf, log_mass
from priors.numpyro_model.interception import Message, scan_step, unvalidated
from priors.numpyro_model.replacement import Replacer
from priors.numpyro_model.running import Trace, at_origin, is_latent, run_model, site_shape
from priors.numpyro_model.terms import log_term

REJECTION_TRIES = 32


def prior_position(
    density: Density, key: Array, fallback: Array, hyper: Array, given: Collection[str] = ()
) -> Array:
    """A position from the prior. The `given` sites, and those that cannot be drawn, take theirs
    from `fallback`."""
    trace, _ = _run(density, key, fallback, hyper, restricted=True, given=given)
    return _position_of(density, trace)


def carried(density: Density, position: Array, source: Array, hyper: Array) -> Array:
    """The position that has, under `hyper`, the values that `position` has under `source`."""
    trace, _ = density.run(position, source)
    values = {name: site["value"] for name, site in trace.items()}
    return _position_of(density, _run_at(density, values, hyper))


def position_at(density: Density, fit: Mapping[str, Any], hyper: Array) -> Array:
    """The position of one draw of a user's own fit."""
    stored = {site: density.stored(site) for site in density.latent_shapes}
    values = {site: each.read(fit[each.name]) for site, each in stored.items()}
    if affine := {site: each for site, each in stored.items() if each.is_affine}:
        traces = [
            _run_at(density, values | {s: jnp.full_like(values[s], x) for s in affine}, hyper)
            for x in (0, 1)
        ]
        for site, each in affine.items():
            at_zero, at_one = (trace[each.name]["value"][each.part] for trace in traces)
            values[site] = (values[site] - at_zero) / (at_one - at_zero)
    return _position_of(density, _run_at(density, values, hyper))


def _run_at(density: Density, values: Mapping[str, Any], hyper: Array) -> Trace:
    def fill(site: Message) -> Any:
        if is_discrete(site) and site["name"] not in values:
            return at_origin(site)
        step, value = scan_step(site), values[site["name"]]
        return value if step is None else jnp.reshape(value[step], site_shape(site))

    return run_model(density.binding, hyper, fill, density.observer(hyper))[0]


def _position_of(density: Density, trace: Trace) -> Array:
    sites = {name: trace[name] for name in density.latent_shapes}
    return flatten({name: chart_of(s["fn"]).free(s["value"]) for name, s in sites.items()})


def log_share_inside(density: Density, key: Array, hyper: Array) -> tuple[Array, Array]:
    """One draw whose exponential averages to the prior probability of a hypothesis's region.

    The last bound is integrated exactly, and the second result says whether that was all there
    was to do. The first is NaN if the region involves an improper prior.
    """
    trace, replacer = _run(density, key, jnp.full(density.size, jnp.nan), hyper, restricted=False)
    sites = [site for site in trace.values() if is_latent(site) and isinstance(site["fn"], Bounded)]
    counted = density.binding.quantities.get(COUNTED)
    total, exact = jnp.zeros(()), None
    for site in filter(is_discrete, trace.values()):
        # A whole number cannot carry the NaN of an improper prior onwards.
        total += jnp.nan if is_improper(site["fn"]) else 0 * log_term(site)
    for site in sites:
        fn, value = site["fn"], site["value"]
        exact = _log_mass(fn) if site is sites[-1] and counted is None else None
        undefined = sum(0 * jnp.sum(x) for x in (value, *bounds(fn.support)) if x is not None)
        total += jnp.log(jnp.all(fn.support(value))) + undefined if exact is None else exact
    if counted is not None:
        total += jnp.log(density.reported(trace, replacer)[COUNTED])
        total += sum(0 * jnp.sum(trace[name]["value"]) for name in counted.names if name in trace)
    return total, jnp.array(len(sites) == 1 and exact is not None)


def _log_mass(fn: Bounded) -> Array | None:
    """The log probability between a site's bounds, if its family has a CDF."""
    family, (low, high) = layers(fn.base_dist)[-1], bounds(fn.support)
    if isinstance(family, Elements):
        # The one bounded element is spread over the whole site, and picked out again below.
        family, (low, high) = family.base_dist, jax.tree.map(jnp.squeeze, (low, high))
    if not has_cdf(family) or np.size(getattr(fn.base_dist, "kept", 0)) > 1:
        return None
    with unvalidated():
        logs = log_mass(family, low, high)
    logs = fn.base_dist.take(logs) if isinstance(fn.base_dist, Elements) else logs
    return jnp.sum(jnp.broadcast_to(logs, fn.batch_shape))


def _run(
    density: Density,
    key: Array,
    fallback: Array,
    hyper: Array,
    restricted: bool,
    given: Collection[str] = (),
) -> tuple[Trace, Replacer]:
    from_fallback, names = density.filler(fallback), [*density.latent_shapes, *density.discrete]

    def fill(site: Message) -> Any:
        if site["name"] in given:
            return from_fallback(site)
        site_key = key_of_step(jax.random.fold_in(key, names.index(site["name"])), site)
        fn = (
            site["fn"].base_dist
            if isinstance(site["fn"], Bounded) and not restricted
            else site["fn"]
        )
        return draw(fn.expand_by(site["kwargs"]["sample_shape"]), site_key, from_fallback(site))

    return run_model(density.binding, hyper, fill, density.observer(hyper))


def key_of_step(key: Array, site: Message) -> Array:
    """Inside a scan, each step needs a key of its own."""
    step = scan_step(site)
    return key if step is None else jax.random.fold_in(key, step)


def draw(fn: Distribution, key: Array, fallback: Array) -> Any:
    """Sample a distribution or, if it is truncated and has no sampler, the family under it."""
    if is_improper(fn):
        return fallback
    if (drawn := sample_if_possible(fn, key)) is not None:
        return drawn
    keys = jax.random.split(key, REJECTION_TRIES)
    for base in _families_under(fn):
        if base.event_shape or not broadcasts(base.batch_shape, fallback.shape):
            continue
        tries = jax.vmap(partial(sample_if_possible, base.expand(fallback.shape)))(keys)
        if tries is not None:
            inside = jnp.broadcast_to(elementary(fn.support)(tries), tries.shape)
            first = jnp.take_along_axis(tries, inside.argmax(0)[None], 0)[0]
            return jnp.where(inside.any(0), first, fallback)
    return fallback


def _families_under(fn: Distribution) -> Iterator[Distribution]:
    """Outermost first, down to any transform, below which the values mean something else."""
    while not isinstance(fn, TransformedDistribution) and hasattr(fn, "base_dist"):
        yield (fn := fn.base_dist)
