"""Recognise an outcome in the numbers that its own likelihood holds fixed.

A global variable, or a column of lags that was made beforehand, does not change with the study's
data. Only its values give it away.
"""

import itertools
from collections.abc import Iterator

import numpy as np

# Only the first rows are compared, at shifts of up to so many.
ROWS, LONGEST_LAG, MOST_COLUMNS = 200, 12, 256
# Less may be chance, or a pattern such as 0, 1, 0, 1 that placeholders and designs share.
FEWEST_BITS, FEWEST_BREAKS, FEWEST_EQUAL = 20, 5, 5


def is_made_from(constant: np.ndarray, outcome: np.ndarray) -> bool:
    """Whether it, or one of its columns, is the outcome or a lag of it, rescaled or in logarithms."""
    return any(
        _follows(ours, theirs, lag)
        for theirs in itertools.islice(_columns(outcome), 2)
        if _is_telling(theirs)
        for ours in _columns(constant)
        for lag in range(-LONGEST_LAG, LONGEST_LAG + 1)
    )


def _columns(array: np.ndarray) -> Iterator[np.ndarray]:
    lines = [array.flat, *(array.T[:MOST_COLUMNS] if array.ndim == 2 else ())]
    return (np.asarray(line[:ROWS], float) for line in lines if len(line) >= FEWEST_EQUAL)


def _follows(ours: np.ndarray, theirs: np.ndarray, lag: int) -> bool:
    ours, theirs = ours[max(lag, 0) :], theirs[max(-lag, 0) :]
    pairs = np.stack([each[: min(len(ours), len(theirs))] for each in (ours, theirs)])
    ours, theirs = pairs[:, np.isfinite(pairs).all(0)]
    if len(ours) < FEWEST_EQUAL:
        return False
    # In a panel, each group's first lag is filled in.
    is_equal = ours == theirs
    if lag and len(set(theirs[is_equal])) >= max(FEWEST_EQUAL, len(ours) / 2):
        return _is_telling(theirs[is_equal])
    with np.errstate(all="ignore"):
        forms = [theirs, np.log(theirs), np.log1p(theirs), np.exp(theirs)]
        is_line = np.abs(np.corrcoef(ours, forms)[0, 1:]) > 1 - 1e-12
    return bool(is_line.any() and np.ptp(ours)) and _is_telling(theirs)


def _is_telling(values: np.ndarray) -> bool:
    """Whether the values are many and varied enough, and break every regular pattern."""
    values = values[np.isfinite(values)]
    counts = np.unique(values, return_counts=True)[1]
    bits = -(counts * np.log2(counts / len(values))).sum()
    steps = np.diff(values)
    periods = range(1, min(LONGEST_LAG, len(steps) // 3) + 1)
    breaks = min(((~np.isclose(steps[k:], steps[:-k])).sum() for k in periods), default=0)
    return bool(bits >= FEWEST_BITS and breaks >= FEWEST_BREAKS)
