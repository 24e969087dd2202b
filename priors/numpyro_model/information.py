"""A model's Fisher information: exact for the usual likelihoods, and simulated for the rest.

Each observation gets some **roots**, numbers whose gradients' outer products add up to its
information.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.lax import stop_gradient
from jax.nn import log_sigmoid

from priors.hoisting import example_key
from priors.numpyro_model.charts import chart_of
from priors.numpyro_model.density import Density
from priors.numpyro_model.distributions.describing import requirements
from priors.numpyro_model.distributions.reshaping import layers, sample_if_possible
from priors.numpyro_model.interception import Message, unvalidated
from priors.numpyro_model.running import Trace
from priors.numpyro_model.terms import (
    counted,
    imputed,
    is_factor,
    is_prior,
    log_term,
    observed_sites,
)

# So many simulated observations give the information to about 3%.
SIMULATED = 4096
_COUNTS = (
    dist.BernoulliProbs,
    dist.BernoulliLogits,
    dist.BinomialProbs,
    dist.BinomialLogits,
    dist.Poisson,
)
_MULTINOMIAL = (dist.MultinomialProbs, dist.MultinomialLogits)
_BINOMIAL = (dist.BinomialProbs, dist.BinomialLogits, dist.BetaBinomial)


def _by_probability(fn: Any, _: Any) -> list[Any]:
    return [fn.probs / stop_gradient(jnp.sqrt(fn.probs * (1 - fn.probs) / _trials(fn)))]


def _by_logit(fn: Any, _: Any) -> list[Any]:
    sd = jnp.exp((log_sigmoid(fn.logits) + log_sigmoid(-fn.logits)) / 2) * _trials(fn) ** 0.5
    return [fn.logits * stop_gradient(sd)]


def _normal(fn: Any, value: Any) -> list[Any]:
    # What is observed may be a residual, and then it carries the gradient.
    return [(fn.loc - value) / stop_gradient(fn.scale), 2**0.5 * jnp.log(fn.scale)]


def _categorical(fn: Any, _: Any) -> list[Any]:
    return [2 * jnp.sqrt(_trials(fn) * own) for own in jnp.moveaxis(fn.probs, -1, 0)]


_EXACT: dict[Any, Callable[[Any, Any], list[Any]]] = {
    dist.Normal: _normal,
    dist.LogNormal: lambda fn, _: _normal(fn, 0.0),
    (dist.BernoulliProbs, dist.BinomialProbs): _by_probability,
    (dist.BernoulliLogits, dist.BinomialLogits): _by_logit,
    (dist.CategoricalProbs, dist.CategoricalLogits, *_MULTINOMIAL): _categorical,
    dist.Poisson: lambda fn, _: [2 * jnp.sqrt(fn.rate)],
    dist.Exponential: lambda fn, _: [jnp.log(fn.rate)],
}


def _trials(fn: Any) -> Any:
    return jnp.asarray(fn.total_count, float) if isinstance(fn, _BINOMIAL + _MULTINOMIAL) else 1.0


def _exact(fn: Any) -> Callable[[Any, Any], list[Any]] | None:
    return next((roots for kind, roots in _EXACT.items() if isinstance(fn, kind)), None)


def _shape(site: Message) -> tuple[int, ...]:
    """Of the site's observations."""
    whole = np.broadcast_shapes(jnp.shape(site["value"]), site["fn"].shape())
    return whole[: len(whole) - layers(site["fn"])[-1].event_dim]


def _copies(site: Message) -> int:
    return math.ceil(SIMULATED / max(1, math.prod(_shape(site))))


def _observed(density: Density, trace: Trace) -> dict[str, Message]:
    sites = observed_sites(density.binding, trace)
    return {name: site for name, site in sites.items() if math.prod(_shape(site))}


def outlook(density: Density, trace: Trace) -> tuple[str, str, int]:
    """Why the information cannot be had, if so; its unit; and about how many roots it has."""
    binding, observed = density.binding, _observed(density, trace).values()
    cores = [layers(site["fn"])[-1] for site in observed]
    samples = (site for site in trace.values() if site["type"] == "sample")
    reason = ""
    if any(is_factor(site) and not is_prior(site, binding.factors) for site in samples):
        reason = "the likelihood has a factor, whose Fisher information is unknown"
    elif not cores:
        reason = "there are no observations"
    elif density.discrete:
        reason = "the Fisher information is unknown where discrete sites are summed out"
    elif not all(_exact(fn) or _has_sampler(fn) for fn in cores):
        reason = "the Fisher information is unknown, since the likelihood has no quick sampler"
    unit = "observations"
    if cores and all(isinstance(fn, _BINOMIAL) for fn in cores):
        # Counts that come from a column such as `patients` are named after it.
        counts = [
            name for name, x in binding.constants.items() if _is_same(x, cores[0].total_count)
        ]
        unit = next(
            (name for name in counts if name.isalpha() and name[3:][-1:] == "s"), "binomial trials"
        )
    rows = sum(
        math.prod(_shape(site)) * (2 if _exact(fn) else _copies(site))
        for site, fn in zip(observed, cores, strict=True)
    )
    return reason, unit, rows


def _has_sampler(fn: Any) -> bool:
    """One that draws each trial of a multinomial would take minutes."""
    if isinstance(fn, dist.DirichletMultinomial):
        return False
    with unvalidated():
        return jax.eval_shape(lambda key: sample_if_possible(fn, key), example_key()) is not None


def _is_same(data: Any, counts: Any) -> bool:
    if isinstance(counts, jax.core.Tracer) or np.shape(data) != np.shape(counts):
        return False
    return np.array_equal(data, counts)


def _simulated(site: Message, key: Any) -> Any:
    """Copies of a site's observations, if its information has no formula."""
    fn = layers(site["fn"])[-1]
    if _exact(fn):
        return None
    # A rejection sampler may never return from a parameter that is not valid.
    is_valid = [jnp.all(met) for _, met in requirements(fn)]
    is_valid += [~jnp.isnan(leaf).any() for leaf in jax.tree.leaves(fn)]
    with unvalidated():
        draw = fn.expand((_copies(site), *_shape(site))).sample
        blank = jax.eval_shape(draw, key)
        return jax.lax.cond(
            jnp.array(is_valid).all(), draw, lambda _: jnp.zeros(blank.shape, blank.dtype), key
        )


def _roots(site: Message, drawn: Any) -> Any:
    """With axes (root, observation)."""
    fn, shape = layers(site["fn"])[-1], _shape(site)
    if exact := _exact(fn):
        return jnp.stack([jnp.broadcast_to(x, shape).ravel() for x in exact(fn, site["value"])])
    with unvalidated():
        moving = 0 if fn.support.is_discrete else site["value"] - stop_gradient(site["value"])
        return fn.log_prob(drawn + moving).reshape(len(drawn), -1) / len(drawn) ** 0.5


def _facts(site: Message, trace: Trace) -> tuple[Any, Any, Any]:
    """For each observation: how much it counts, its units, and its sd if it is a plain count."""
    fn, shape = layers(site["fn"])[-1], _shape(site)
    scale = 1.0 if site["scale"] is None else jnp.asarray(site["scale"])
    scale = jnp.reshape(scale, jnp.shape(scale) + (1,) * site["fn"].event_dim)
    weights = scale * (counted(site) & jnp.logical_not(imputed(site, trace)))
    weights = jnp.broadcast_to(weights, shape + fn.event_shape).reshape(math.prod(shape), -1).max(1)
    sd = fn.variance**0.5 if isinstance(fn, _COUNTS) and site["scale"] is None else jnp.nan
    # One vector, as a Gaussian process observes, is as many observations as it is long.
    is_vector = math.prod(shape) == 1 and not isinstance(fn, _MULTINOMIAL)
    units = math.prod(fn.event_shape) * _trials(fn) if is_vector else _trials(fn)
    return weights, *(jnp.broadcast_to(x, shape).ravel() for x in (units, sd))


def _step(slopes: Any, informs: Any) -> Any:
    """Counts in one arm or two put the score on a lattice. `slopes` are their natural parameters'."""
    slopes = jnp.where(informs, slopes, 0.0)
    high, low = jnp.maximum(slopes.max(), 0), jnp.minimum(slopes.min(), 0)
    is_regular = jnp.minimum(high - slopes, slopes - low) < 1e-6 * (high - low)
    return jnp.where(jnp.all(is_regular | ~informs), high - low, 0.0)


def at_point(
    density: Density,
    run: Callable[..., Any],
    lower: Collection[str],
    key: Any,
    point: Any,
    direction: Any,
    hyper: Any,
) -> tuple[Any, ...]:
    """`Margins.information`. `lower` has the sites that are integrated under their priors."""
    here = run(point, hyper)[0]
    sites = _observed(density, here)
    drawn = {
        name: _simulated(sites[name], jax.random.fold_in(key, i)) for i, name in enumerate(sites)
    }

    def roots(point: Any) -> dict[str, Any]:
        trace = run(point, hyper)[0]
        return {name: _roots(trace[name], own) for name, own in drawn.items()}

    def log_lower(point: Any) -> Any:
        trace = run(point, hyper)[0]
        own = ((trace[name], chart_of(trace[name]["fn"])) for name in sorted(lower))
        return sum(log_term(s) + chart.log_jacobian(chart.free(s["value"])) for s, chart in own)

    matrix = -jax.hessian(log_lower)(point) if lower else jnp.zeros((point.size,) * 2)
    drift, rows = jnp.zeros(point.size), []
    for name, own in jax.jacfwd(roots)(point).items():
        weights, trials, sd = _facts(sites[name], here)
        # An observation that could not have been otherwise, such as a count with rate 0, gives 0 / 0.
        own = jnp.where(
            jnp.isnan(own) | (weights[:, None] == 0), 0.0, own * weights[:, None] ** 0.5
        )
        flat = own.reshape(-1, point.size)
        matrix += flat.T @ flat
        if drawn[name] is not None:
            drift = jnp.fmax(drift, jnp.abs(flat.sum(0)) / jnp.linalg.norm(flat, axis=0))
        along = own @ direction
        rows.append(((along**2).sum(0), weights * trials, along[0] / sd))
    shares, units, slopes = map(jnp.concatenate, zip(*rows, strict=True))
    informs = shares > 1e-14 * shares.max()
    return matrix, drift, jnp.sum(units * informs), _step(slopes, informs)
