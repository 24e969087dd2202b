"""Sort many rows of numbers, and learn their order, in half the time of `np.argsort`."""

import numpy as np

_MAGNITUDE = np.int64(2**63 - 1)


def ordered(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row in ascending order, and each of those values' index in the flattened rows.

    A value's index replaces its last bits, so that a plain sort carries it along.
    """
    count, length = rows.shape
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
