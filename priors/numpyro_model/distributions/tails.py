"""The log probability of an interval, accurate however far out in either tail it lies.

1 - CDF is 0 from about 8 sds above a normal's mean, and a CDF itself underflows further out. So
each tail is computed in logarithms, on its own.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import erf, log_ndtr
from numpyro.distributions import Distribution, constraints

from priors.numpyro_model.distributions.reshaping import components, layers
from priors.numpyro_model.distributions.supports import (
    bounds,
    ends,
    intersection,
    interval,
    point_inside,
)

Tails = tuple[Array, Array]
"""The log probabilities below and above a point."""

# Nodes of a double-exponential rule: distances from e^-20 to e^33 times the density's own scale.
_STEP = 0.1
_NODES = np.arange(-3, 3.55, _STEP)
_LOG_DISTANCES, _LOG_WEIGHTS = 2 * np.sinh(_NODES), np.log(2 * _STEP * np.cosh(_NODES))


def _complement(log_share: Array) -> Array:
    # A share of exactly 1 would put NaN into the gradient.
    return jax.nn.log1mexp(jnp.maximum(-log_share, np.finfo(log_share.dtype).tiny))


def _symmetric(below: Callable[[Array], Array]) -> Callable[[Any, Array], Tails]:
    return lambda fn, x: (below((x - fn.loc) / fn.scale), below((fn.loc - x) / fn.scale))


def _by_hazard(cumulative: Array) -> Tails:
    return _complement(-cumulative), -cumulative


def _cauchy(z: Array) -> Array:
    return jnp.log(jnp.arctan2(1.0, -z) / np.pi)


def _laplace(z: Array) -> Array:
    smaller = jnp.where(z < 0, z, -z) - np.log(2)
    return jnp.where(z < 0, smaller, _complement(smaller))


_CLOSED_FORMS: dict[type, Callable[[Any, Array], Tails]] = {
    dist.Normal: _symmetric(log_ndtr),
    dist.Cauchy: _symmetric(_cauchy),
    dist.Laplace: _symmetric(_laplace),
    dist.Logistic: _symmetric(jax.nn.log_sigmoid),
    dist.Exponential: lambda fn, x: _by_hazard(fn.rate * x),
    dist.Weibull: lambda fn, x: _by_hazard((x / fn.scale) ** fn.concentration),
    dist.Gompertz: lambda fn, x: _by_hazard(fn.concentration * jnp.expm1(fn.rate * x)),
    dist.Gumbel: lambda fn, x: _by_hazard(jnp.exp((fn.loc - x) / fn.scale))[::-1],
    dist.HalfNormal: lambda fn, x: (
        jnp.log(erf(x / fn.scale / np.sqrt(2))),
        np.log(2) + log_ndtr(-x / fn.scale),
    ),
    dist.HalfCauchy: lambda fn, x: (
        jnp.log(2 / np.pi * jnp.arctan2(x, fn.scale)),
        jnp.log(2 / np.pi * jnp.arctan2(fn.scale, x)),
    ),
    dist.Uniform: lambda fn, x: (
        jnp.log((x - fn.low) / (fn.high - fn.low)),
        jnp.log((fn.high - x) / (fn.high - fn.low)),
    ),
}


def has_cdf(fn: Distribution) -> bool:
    """Whether `log_mass` can serve a scalar distribution."""
    fn = layers(fn)[-1]
    if isinstance(fn, dist.FoldedDistribution) or hasattr(fn, "log_mass"):
        return all(has_cdf(part) for part in components(fn) if not _is_choice(part))
    if isinstance(fn, dist.TransformedDistribution):
        return has_cdf(fn.base_dist) and not any(t.domain.event_dim for t in fn.transforms)
    return type(fn).cdf is not Distribution.cdf and not fn.support.is_discrete


def _is_choice(fn: Distribution) -> bool:
    return isinstance(fn, dist.CategoricalProbs | dist.CategoricalLogits)


def log_mass(fn: Distribution, low: Any, high: Any) -> Array:
    """The log probability between two bounds, for each element. None is an infinite bound.

    A family that is made of others has a `log_mass` method.
    """
    fn = layers(fn)[-1]
    if hasattr(fn, "log_mass"):
        return fn.log_mass(low, high)
    if isinstance(fn, dist.FoldedDistribution):
        low, high = ends(intersection(constraints.positive, interval(low, high)))
        return jnp.logaddexp(log_mass(fn.base_dist, low, high), log_mass(fn.base_dist, -high, -low))
    low, high = bounds(interval(low, high))
    if low is None:
        return jnp.zeros(fn.batch_shape) if high is None else _tails(fn, high)[0]
    if high is None:
        return _tails(fn, low)[1]
    (below_low, above_low), (below_high, above_high) = _tails(fn, low), _tails(fn, high)
    is_upper = above_low < below_high
    larger = jnp.where(is_upper, above_low, below_high)
    smaller = jnp.where(is_upper, above_high, below_low)
    is_empty = ~(smaller < larger)
    ratio = jnp.where(is_empty, -1.0, smaller - larger)
    return jnp.where(is_empty, -jnp.inf, larger + _complement(ratio))


def _tails(fn: Distribution, x: Any) -> Tails:
    low, high = ends(fn.support)
    x = jnp.asarray(x, float)
    is_under, is_over = x <= low, x >= high
    # A point outside the support would put NaN into the gradient, even if unselected.
    below, above = _tails_inside(fn, jnp.where(is_under | is_over, point_inside(fn.support), x))
    return (
        jnp.select([is_under, is_over], [-jnp.inf, 0.0], below),
        jnp.select([is_under, is_over], [0.0, -jnp.inf], above),
    )


def _tails_inside(fn: Distribution, x: Array) -> Tails:
    if type(fn) in _CLOSED_FORMS:
        return _CLOSED_FORMS[type(fn)](fn, x)
    if isinstance(fn, dist.TransformedDistribution):
        rises: Any = True
        for transform in reversed(fn.transforms):
            x = transform.inv(x)
            rises ^= jax.jvp(transform, (x,), (jnp.ones_like(x),))[1] < 0
        below, above = log_mass(fn.base_dist, None, x), log_mass(fn.base_dist, x, None)
        return jnp.where(rises, below, above), jnp.where(rises, above, below)
    cdf = _student_cdf(fn, x) if isinstance(fn, dist.StudentT) else fn.cdf(x)
    is_upper, least = cdf > 0.5, np.finfo(cdf.dtype).eps ** 0.4
    share = jnp.where(is_upper, 1 - cdf, cdf)
    smaller = jnp.where(
        share > least, jnp.log(jnp.maximum(share, least)), _integrated(fn, x, is_upper)
    )
    larger = _complement(smaller)
    return jnp.where(is_upper, larger, smaller), jnp.where(is_upper, smaller, larger)


def _student_cdf(fn: Distribution, x: Array) -> Array:
    """NumPyro's has no gradient at the centre, which is where a half Student-t is cut."""
    is_central = jnp.abs(x - fn.loc) < 1e-4 * fn.scale
    central = 0.5 + (x - fn.loc) * jnp.exp(fn.log_prob(fn.loc))
    return jnp.where(is_central, central, fn.cdf(jnp.where(is_central, fn.loc + fn.scale, x)))


def _integrated(fn: Distribution, x: Array, is_upper: Array) -> Array:
    """The log integral of a falling density, from x outwards to the end of the support."""
    low, high = ends(fn.support)
    x = jnp.broadcast_to(x, is_upper.shape)
    end = jnp.where(is_upper, high, low)
    has_end = jnp.isfinite(end)
    nearness = jnp.where(has_end, 1 / jnp.abs(jnp.where(has_end, end - x, 1.0)), 0.0)
    slope = jnp.abs(jax.jvp(fn.log_prob, (x,), (jnp.ones_like(x),))[1])
    rate = jax.lax.stop_gradient(slope + nearness + 1e-10 / (1 + jnp.abs(x)))
    along = (slice(None), *[None] * x.ndim)
    inverse = rate * np.exp(-_LOG_DISTANCES)[along]
    # The distance 1 / (inverse + nearness) stops short of the end, where the density may be infinite.
    distance = 1 / (jnp.maximum(inverse, np.finfo(x.dtype).eps ** 0.6 * nearness) + nearness)
    log_density = fn.log_prob(x + jnp.where(is_upper, distance, -distance))
    terms = log_density + jnp.log(inverse) - 2 * jnp.log(inverse + nearness) + _LOG_WEIGHTS[along]
    return jax.nn.logsumexp(jnp.where(jnp.isfinite(terms), terms, -jnp.inf), axis=0)
