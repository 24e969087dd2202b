"""Sort and rank many rows of numbers. NumPy and XLA each have their own fast way."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from runners.arrays import Array, is_eager

Rows = Float[Array, "row n"]
_MAGNITUDE = np.int64(2**63 - 1)


def ordered(rows: Rows) -> tuple[Rows, Int[Array, "row n"]]:
    """Each row in ascending order, and each of those values' index in the flattened rows."""
    count, length = rows.shape
    if not is_eager(rows):
        return jax.lax.sort_key_val(rows, jnp.arange(rows.size).reshape(rows.shape))
    # A value's index replaces its last bits, so that a plain sort carries it along. That takes
    # half the time of `np.argsort`.
    rows = np.ascontiguousarray(rows, np.float64)
    bits, index_bits = rows.view(np.int64), (1 << length.bit_length()) - 1
    # With their magnitudes inverted, negative floats too sort as integers do.
    order = bits >> 63
    order &= _MAGNITUDE
    order ^= bits
    order &= ~index_bits
    order |= np.arange(length)
    order.sort(axis=1)
    order &= index_bits
    order += length * np.arange(count)[:, None]
    ascending = rows.take(order)
    # Values that differ only in the replaced bits may be out of place, and so may NaN.
    for row in np.flatnonzero(~(ascending[:, :-1] <= ascending[:, 1:]).all(1)):
        repair = ascending[row].argsort(kind="stable")
        ascending[row], order[row] = ascending[row, repair], order[row, repair]
    return ascending, order


def scored(rows: Rows, scores: Float[Array, " ranks"]) -> tuple[Rows, Rows]:
    """The rows in ascending order, and with each value replaced by the score of its rank.

    `scores` is for the ranks 1, 1.5, 2 and so on, since ties share their mean rank.
    """
    (ascending, order), length = ordered(rows), rows.shape[1]
    equals_next = ascending[:, 1:] == ascending[:, :-1]
    if not is_eager(rows):
        places, before, after = jnp.arange(length), ((0, 0), (1, 0)), ((0, 0), (0, 1))
        first = jax.lax.cummax(jnp.where(jnp.pad(equals_next, before), 0, places), 1)
        last = jax.lax.cummin(jnp.where(jnp.pad(equals_next, after), length, places), 1, True)
        found = jnp.zeros(rows.size).at[order].set(jnp.asarray(scores)[first + last])
        return ascending, found.reshape(rows.shape)
    found = np.empty(rows.size)
    found[order] = scores[::2]
    tied = np.flatnonzero(equals_next)
    tied += tied // (length - 1)
    starts = np.flatnonzero(np.diff(tied, prepend=-2) > 1)
    firsts, others = tied[starts], np.diff(starts, append=len(tied))
    shared = scores[2 * (firsts % length) + others]
    found[order.take(firsts)] = shared
    found[order.take(tied + 1)] = shared.repeat(others)
    return ascending, found.reshape(rows.shape)


def largest(rows: Rows, count: int) -> Float[Array, "row count"]:
    """The largest values of each row, in ascending order."""
    if not is_eager(rows):
        return jax.lax.top_k(rows, count)[0][:, ::-1]
    return np.sort(np.partition(rows, -count, axis=1)[:, -count:], axis=1)
