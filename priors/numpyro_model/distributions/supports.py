"""Arithmetic on the supports of scalar distributions.

A bound of None is infinite. One that is traced, or differs between elements, may be infinite too.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.transforms import Transform


class _Interval(constraints.interval):
    def feasible_like(self, prototype: Any) -> jax.Array:
        return jnp.broadcast_to(point_inside(self), jnp.shape(prototype))


biject_to.register(
    _Interval, lambda c: biject_to(constraints.interval(c.lower_bound, c.upper_bound))
)


def elementary(support: Constraint) -> Constraint:
    """Strip the wrappers that only declare elements to be one event."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def is_interval(support: Constraint) -> bool:
    """Whether each element lies in an interval of its own, which may be the whole line."""
    kinds = (constraints.greater_than, constraints.less_than, constraints.interval)
    return isinstance(elementary(support), (type(constraints.real), *kinds))


def is_circular(support: Constraint | None) -> bool:
    return elementary(support) is constraints.circular


def _finite(end: Any) -> Any:
    return (
        end if end is None or isinstance(end, jax.core.Tracer) or not np.isinf(end).all() else None
    )


def bounds(support: Constraint) -> tuple[Any, Any]:
    """The lower and upper bound of each element."""
    support = elementary(support)
    low, high = (_finite(getattr(support, end, None)) for end in ("lower_bound", "upper_bound"))
    return low, high


def interval(low: Any, high: Any) -> Constraint:
    """The support between two bounds."""
    low, high = _finite(low), _finite(high)
    if low is None:
        return constraints.real if high is None else constraints.less_than(high)
    return constraints.greater_than(low) if high is None else _Interval(low, high)


def ends(support: Constraint) -> tuple[Any, Any]:
    """The bounds, with infinities in place of None."""
    low, high = bounds(support)
    return -np.inf if low is None else low, np.inf if high is None else high


def point_inside(support: Constraint) -> jax.Array:
    low, high = ends(support)
    has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
    low, high = jnp.where(has_low, low, 0.0), jnp.where(has_high, high, 0.0)
    inwards = jnp.where(has_low, 1 + jnp.abs(low), -1 - jnp.abs(high))
    return jnp.where(has_low & has_high, (low + high) / 2, low + high + inwards)


def hull(supports: Sequence[Constraint]) -> Constraint:
    """The smallest interval that holds all the supports."""
    lows, highs = zip(*map(bounds, supports), strict=True)

    def widest(ends: Sequence[Any], pick: Callable[..., Any]) -> Any:
        return None if any(end is None for end in ends) else functools.reduce(pick, ends)

    return interval(widest(lows, jnp.minimum), widest(highs, jnp.maximum))


def intersection(*supports: Constraint) -> Constraint:
    """The interval that all the supports share."""
    lows, highs = zip(*map(bounds, supports), strict=True)

    def tightest(ends: Sequence[Any], pick: Callable[..., Any]) -> Any:
        finite = [end for end in ends if end is not None]
        return functools.reduce(pick, finite) if finite else None

    return interval(tightest(lows, jnp.maximum), tightest(highs, jnp.minimum))


def image(support: Constraint, transforms: Sequence[Transform]) -> Constraint:
    """Where monotone maps of single elements take an interval."""

    def moved(end: Any, transform: Transform) -> Any:
        # The gradient of an infinite end is NaN, even where nothing uses it.
        limit = jax.lax.stop_gradient(transform(end))
        is_limit = jnp.isinf(end) | jnp.isinf(limit)
        return jnp.where(is_limit, limit, transform(jnp.where(is_limit, 1.0, end)))

    with jax.ensure_compile_time_eval():
        pair = [jnp.asarray(end, float) for end in ends(support)]
        for transform in transforms:
            pair = [moved(end, transform) for end in pair]
            # A user's formula need not hold at infinity: exp(x) / (1 + exp(x)) is NaN there.
            is_lost = jnp.isnan(pair[1] - pair[0])
            pair = list(map(jnp.where, [is_lost] * 2, ends(transform.codomain), pair))
        return interval(jnp.minimum(*pair), jnp.maximum(*pair))
