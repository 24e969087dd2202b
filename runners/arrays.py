"""What code needs to run both under NumPy and under `jax.jit`, beyond the functions they share.

A statistic takes its functions from `namespace(array)`. A CPU then runs it at once, with nothing
to compile, and an accelerator compiles the same lines.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jaxtyping import Bool, Float, Int

Array: TypeAlias = Any
"""A NumPy array, a JAX array, or a batch that a card holds."""

# Smaller arrays waste time on calls to NumPy, and larger ones leave the cache.
TILE_VALUES = 300_000

T = TypeVar("T")


def namespace(array: Array) -> Any:
    return array.__array_namespace__()


def special(array: Array) -> Any:
    return scipy.special if namespace(array) is np else jax.scipy.special


def is_eager(array: Array) -> bool:
    """Whether the values are at hand, so that shapes and branches may depend on them."""
    return isinstance(array, np.ndarray)


def exponentiated(scratch: Array) -> Array:
    """The exponential of an array that is not needed again."""
    return np.exp(scratch, out=scratch) if is_eager(scratch) else jnp.exp(scratch)


def running_min(rows: Float[Array, "row n"]) -> Float[Array, "row n"]:
    return np.minimum.accumulate(rows, 1) if is_eager(rows) else jax.lax.cummin(rows, 1)


def iterate(step: Callable[[T], T], state: T, is_moving: Callable[[T], Any], most: int) -> T:
    """Repeat `step` while `is_moving`, at most so many times."""
    if all(isinstance(leaf, np.ndarray | np.generic) for leaf in jax.tree.leaves(state)):
        for _ in range(most):
            if not is_moving(state):
                break
            state = step(state)
        return state
    return jax.lax.while_loop(
        lambda now: (now[0] < most) & is_moving(now[1]),
        lambda now: (now[0] + 1, step(now[1])),
        (0, state),
    )[1]


def row_by_row(function: Callable[..., Array], *arrays: Array) -> Array:
    """Map over the first axis, with the memory of one row."""
    if is_eager(arrays[0]):
        return np.stack([function(*row) for row in zip(*arrays, strict=True)])
    return jax.lax.map(lambda row: function(*row), arrays)


def only_where(
    wanted: Bool[Array, " row"], function: Callable[[Array], Array], rows: Array, otherwise: Any
) -> Array:
    """`function` of the wanted rows, and `otherwise` for the rest."""
    if not is_eager(rows):
        return jnp.where(wanted, function(rows), otherwise)
    found = np.full(len(rows), otherwise)
    if wanted.any():
        found[wanted] = function(rows[wanted])
    return found


def search(
    ascending: Float[Array, "... n"], points: Float[Array, "*rows m"], side: Any = "left"
) -> Int[Array, "*rows m"]:
    """`searchsorted` in each row. The rows of `ascending` broadcast."""
    if not is_eager(ascending):
        one = partial(jnp.searchsorted, side=side)
        return jnp.vectorize(one, signature="(n),(m)->(m)")(ascending, points)
    rows = np.broadcast_to(ascending, (*points.shape[:-1], ascending.shape[-1]))
    found = [rows[index].searchsorted(points[index], side) for index in np.ndindex(rows.shape[:-1])]
    return np.array(found, int).reshape(points.shape)


def in_tiles(function: Callable[..., T], *arrays: Array) -> T:
    """Apply a function of many series to arrays with axes (setting, series, ...), tile by tile."""
    xp, (settings, series, *rest) = namespace(arrays[0]), arrays[0].shape
    across = max(1, TILE_VALUES // math.prod(rest)) if xp is np else settings * series
    down = max(1, across // series)
    across = math.ceil(series / math.ceil(series / across))

    def tile(array: Array, top: int, left: int) -> Array:
        part = array[top : top + down, left : left + across]
        return (np.ascontiguousarray(part) if xp is np else part).reshape(-1, *part.shape[2:])

    found = [
        function(*(tile(array, top, left) for array in arrays))
        for top in range(0, settings, down)
        for left in range(0, series, across)
    ]
    return jax.tree.map(
        lambda *parts: xp.concatenate(parts).reshape(settings, series, *parts[0].shape[1:]), *found
    )
