"""How free coordinates, which range over all real numbers, stand for a latent site's value.

Under Beta(0.01, 0.01), two thirds of the mass near 1 lies closer to it than any float does. The
free coordinates tell such points apart, so the density is taken from them where the family allows.
Elsewhere it is NaN within rounding of a bound, and chains that go there diverge.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import log_sigmoid
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution, biject_to, constraints
from numpyro.distributions.transforms import ComposeTransform

from priors.numpyro_model.distributions.mending import TransformedDistribution
from priors.numpyro_model.distributions.reshaping import layers
from priors.numpyro_model.distributions.supports import (
    bounds,
    elementary,
    ends,
    is_circular,
    is_interval,
)

Shape = tuple[int, ...]

# A distance from a bound is lost when it is this many roundings of the bound, or fewer.
ROUNDINGS = 16
# The squared radius of an angle's point in the plane is Gamma with this shape and rate.
RING = 5.0
# Higher would bend ordinary posteriors. Lower leaves a long shelf that chains seldom visit.
BEND = -3.0


class Chart:
    """NumPyro's own bijection. Each method takes the free coordinates of a whole site."""

    def __init__(self, fn: Distribution) -> None:
        self.fn = fn

    def free_shape(self, shape: Shape) -> Shape:
        return tuple(biject_to(self.fn.support).inverse_shape(shape))

    def free(self, value: Array) -> Array:
        return biject_to(self.fn.support).inv(value)

    def value(self, free: Array) -> Array:
        """The nearest float, which may be a bound."""
        return biject_to(self.fn.support)(free)

    def inner_value(self, free: Array) -> Array:
        """The nearest float inside the support, at which a likelihood has a gradient."""
        return self.value(free)

    def log_jacobian(self, free: Array) -> Array:
        return jnp.sum(biject_to(self.fn.support).log_abs_det_jacobian(free, self.value(free)))

    def log_prob(self, free: Array) -> Array | None:
        """The family's log density, if it is known better than from the rounded value."""
        return None


class _Elementwise(Chart):
    def free_shape(self, shape: Shape) -> Shape:
        return shape


class _Line(_Elementwise):
    def free(self, value: Array) -> Array:
        return value

    def value(self, free: Array) -> Array:
        return free

    def log_jacobian(self, free: Array) -> Array:
        return jnp.zeros(())


class _HalfLine(_Elementwise):
    def __init__(self, fn: Distribution) -> None:
        low, high = bounds(fn.support)
        self.fn, (self.end, self.sign) = fn, (high, -1) if low is None else (low, 1)

    def free(self, value: Array) -> Array:
        return jnp.log(self.sign * (value - self.end))

    def value(self, free: Array) -> Array:
        return self.end + self.sign * jnp.exp(free)

    def log_jacobian(self, free: Array) -> Array:
        return jnp.sum(free * _nan_if_lost(jnp.exp(free), self.end))


class _Interval(_Elementwise):
    """Measured from the nearer bound. Either bound may turn out to be infinite."""

    def __init__(self, fn: Distribution) -> None:
        self.fn, (low, high) = fn, ends(fn.support)
        self.has_low, self.has_high = jnp.isfinite(low), jnp.isfinite(high)
        self.low, self.high = jnp.where(self.has_low, low, 0.0), jnp.where(self.has_high, high, 0.0)
        self.width = jnp.where(self.has_low & self.has_high, self.high - self.low, 1.0)

    def _by_kind(self, both: Any, one: Any, none: Any) -> Array:
        otherwise = jnp.where(self.has_low | self.has_high, one, none)
        return jnp.where(self.has_low & self.has_high, both, otherwise)

    def _place(self, free: Array) -> tuple[Array, Array, Array]:
        """The nearer bound, the direction from it, and the distance."""
        is_low = self._by_kind(free < 0, self.has_low, True)
        inwards = self.width * jax.nn.sigmoid(jnp.where(is_low, free, -free))
        distance = self._by_kind(inwards, jnp.exp(self._by_kind(0.0, free, 0.0)), free)
        return jnp.where(is_low, self.low, self.high), jnp.where(is_low, 1, -1), distance

    def free(self, value: Array) -> Array:
        above, below = jnp.log(value - self.low), jnp.log(self.high - value)
        return self._by_kind(above - below, jnp.where(self.has_low, above, below), value)

    def value(self, free: Array) -> Array:
        end, sign, distance = self._place(free)
        return end + sign * distance

    def log_jacobian(self, free: Array) -> Array:
        end, _, distance = self._place(free)
        logs = jnp.log(self.width) + log_sigmoid(free) + log_sigmoid(-free)
        mark = _nan_if_lost(distance, end)
        return jnp.sum(self._by_kind(logs, free, 0.0) * self._by_kind(mark, mark, 1.0))


class _Gamma(_Elementwise):
    """The logarithm, drawn in where it is below `BEND`. With a shape of 0.001 it spreads over
    thousands on that side, and yet ends within one or two on the other."""

    def _log(self, free: Array) -> Array:
        return jnp.maximum(free, BEND) + jnp.sinh(jnp.minimum(free - BEND, 0))

    def free(self, value: Array) -> Array:
        log = jnp.log(value)
        return jnp.maximum(log, BEND) + jnp.arcsinh(jnp.minimum(log - BEND, 0))

    def value(self, free: Array) -> Array:
        return jnp.exp(self._log(free))

    def inner_value(self, free: Array) -> Array:
        return jnp.exp(jnp.maximum(self._log(free), np.log(_least(free))))

    def log_jacobian(self, free: Array) -> Array:
        return jnp.sum(self._log(free) + jnp.log(jnp.cosh(jnp.minimum(free - BEND, 0))))

    def log_prob(self, free: Array) -> Array:
        shape, rate, log = self.fn.concentration, self.fn.rate, self._log(free)
        return (shape - 1) * log - rate * jnp.exp(log) + shape * jnp.log(rate) - gammaln(shape)


class _Beta(_Elementwise):
    def value(self, free: Array) -> Array:
        return jax.nn.sigmoid(free)

    def inner_value(self, free: Array) -> Array:
        return _inside_unit(self.value(free))

    def log_jacobian(self, free: Array) -> Array:
        return jnp.sum(log_sigmoid(free) + log_sigmoid(-free))

    def log_prob(self, free: Array) -> Array:
        a, b = self.fn.concentration1, self.fn.concentration0
        constant = gammaln(a + b) - gammaln(a) - gammaln(b)
        return (a - 1) * log_sigmoid(free) + (b - 1) * log_sigmoid(-free) + constant


class _Simplex(Chart):
    """Stick-breaking, in logarithms."""

    def _logs(self, free: Array) -> tuple[Array, Array]:
        """The log of each share, and of what each break leaves of the stick before it."""
        odds = free - np.log(np.arange(free.shape[-1], 0, -1))
        left, zero = log_sigmoid(-odds), jnp.zeros((*free.shape[:-1], 1), free.dtype)
        taken = jnp.concatenate([log_sigmoid(odds), zero], -1)
        return taken + jnp.concatenate([zero, jnp.cumsum(left, -1)], -1), left

    def value(self, free: Array) -> Array:
        return jnp.exp(self._logs(free)[0])

    def log_jacobian(self, free: Array) -> Array:
        shares, left = self._logs(free)
        return jnp.sum((shares[..., :-1] + left) * self._mark(shares))

    def _mark(self, shares: Array) -> Any:
        return _nan_if_lost(jnp.exp(shares.min(-1, keepdims=True)), 0.0)


class _Dirichlet(_Simplex):
    def inner_value(self, free: Array) -> Array:
        return _inside_unit(self.value(free))

    def _mark(self, shares: Array) -> Any:
        return 1.0

    def log_prob(self, free: Array) -> Array:
        a = jnp.asarray(self.fn.concentration, free.dtype)
        return jnp.sum((a - 1) * self._logs(free)[0] - gammaln(a), -1) + gammaln(a.sum(-1))


class _Circle(Chart):
    """An angle is the direction of a point in the plane, so that chains can pass from pi to -pi.

    The radius has a density of its own, which integrates to 1.
    """

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape, 2)

    def free(self, value: Array) -> Array:
        return jnp.stack([jnp.cos(value) - 1, jnp.sin(value)], -1)

    def value(self, free: Array) -> Array:
        return jnp.arctan2(free[..., 1], free[..., 0] + 1)

    def log_jacobian(self, free: Array) -> Array:
        square = (free[..., 0] + 1) ** 2 + free[..., 1] ** 2
        return jnp.sum(np.log(2) + jax.scipy.stats.gamma.logpdf(square, RING, scale=1 / RING))


class _Pushed(Chart):
    """The coordinates of the family that a transformed one starts from."""

    def __init__(self, fn: Distribution) -> None:
        self.fn, self.base, self.map = fn, chart_of(fn.base_dist), ComposeTransform(fn.transforms)

    def free_shape(self, shape: Shape) -> Shape:
        return self.base.free_shape(tuple(self.map.inverse_shape(shape)))

    def free(self, value: Array) -> Array:
        return self.base.free(self.map.inv(value))

    def value(self, free: Array) -> Array:
        return self.map(self.base.value(free))

    def inner_value(self, free: Array) -> Array:
        return self.map(self.base.inner_value(free))

    def _log_stretch(self, free: Array) -> Array:
        return self.map.log_abs_det_jacobian(self.base.inner_value(free), self.inner_value(free))

    def log_jacobian(self, free: Array) -> Array:
        return self.base.log_jacobian(free) + jnp.sum(self._log_stretch(free))

    def log_prob(self, free: Array) -> Array:
        start, exact = self.base.inner_value(free), self.base.log_prob(free)
        before = self.fn.base_dist.log_prob(start) if exact is None else exact
        batch = len(self.map.forward_shape(start.shape)) - self.fn.event_dim
        return _summed(before, batch) - _summed(self._log_stretch(free), batch)


_EXACT: dict[Any, type[Chart]] = {
    dist.Beta.log_prob: _Beta,
    dist.Gamma.log_prob: _Gamma,
    dist.Dirichlet.log_prob: _Dirichlet,
}


def chart_of(fn: Distribution) -> Chart:
    *wrappers, family = layers(fn)
    if not any(isinstance(wrapper, dist.MaskedDistribution) for wrapper in wrappers):
        if isinstance(family, TransformedDistribution) and not family.is_onto_the_line:
            return _Pushed(family)
        if type(family).log_prob in _EXACT:
            return _EXACT[type(family).log_prob](family)
    support = elementary(fn.support)
    if is_circular(support):
        return _Circle(fn)
    if support is constraints.simplex:
        return _Simplex(fn)
    if not is_interval(support):
        return Chart(fn)
    given = [end for end in bounds(support) if end is not None]
    is_mixed = any(not isinstance(end, jax.core.Tracer) and np.isinf(end).any() for end in given)
    return _Interval(fn) if is_mixed else (_Line, _HalfLine, _Interval)[len(given)](fn)


def exact_log_prob(fn: Distribution, free: Array, value: Array) -> Array | None:
    """As `fn.log_prob(value)`, if the chart knows better."""
    log_prob = chart_of(fn).log_prob(free)
    return None if log_prob is None else _summed(log_prob, jnp.ndim(value) - fn.event_dim)


def _summed(terms: Array, kept: int) -> Array:
    return jnp.sum(terms, tuple(range(kept, jnp.ndim(terms))))


def _least(like: Array) -> float:
    """A positive number that a model can multiply by a small constant without getting 0."""
    return float(np.finfo(like.dtype).tiny) ** 0.9


def _inside_unit(value: Array) -> Array:
    return jnp.clip(value, _least(value), 1 - np.finfo(value.dtype).eps)


def _nan_if_lost(distance: Array, end: Any) -> Array:
    """A factor of 1 or NaN. Unlike a choice, it reaches the gradient too."""
    least = ROUNDINGS * np.finfo(distance.dtype).eps * jnp.abs(end) + _least(distance)
    return jnp.where(distance < least, jnp.nan, 1.0)
