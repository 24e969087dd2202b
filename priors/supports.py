"""Arithmetic on the supports of scalar distributions. A bound of None is infinite."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint


def elementary(support: Constraint) -> Constraint:
    """Strip the wrappers that only declare elements to be one event."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def bounds(support: Constraint) -> tuple[Any, Any]:
    """The lower and upper bound of each element."""
    support = elementary(support)
    return getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)


def interval(low: Any, high: Any) -> Constraint:
    """The support between two bounds."""
    if low is None:
        return constraints.real if high is None else constraints.less_than(high)
    return constraints.greater_than(low) if high is None else constraints.interval(low, high)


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
