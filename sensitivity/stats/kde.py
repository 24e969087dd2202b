"""A kernel density estimate that stays right at the edge of a support."""

import numpy as np

NORMAL_IQR = 1.349

GRID = 512
_TAIL = 0.001


def bandwidth(ascending: np.ndarray) -> float:
    """Silverman's rule, widened for autocorrelation, on a scale that two modes do not inflate."""
    count = len(ascending)
    quarter = count // 4
    densest = np.min(ascending[quarter:] - ascending[: count - quarter]) / 0.637
    robust = (ascending[3 * quarter] - ascending[quarter]) / NORMAL_IQR
    return float(1.4 * min(robust, 2 * densest) * count**-0.2)


def density(ascending: np.ndarray, width: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Estimate a density on a grid, by local linear fits between the extreme draws.

    Local linear fits (Jones 1993) need not be told where a support ends: at tau = 0 they keep
    both the height and the slope, where a plain kernel would halve the height.
    """
    count = len(ascending)
    width = width or bandwidth(ascending) or float(np.ptp(ascending)) / GRID
    inner_low, middle, inner_high = ascending[
        [int(_TAIL * count), count // 2, int((1 - _TAIL) * count)]
    ]
    reach = GRID * width / 2
    low = max(ascending[0], inner_low - 3 * width, middle - reach)
    high = min(ascending[-1], inner_high + 3 * width, middle + reach)
    if np.searchsorted(ascending, high) - np.searchsorted(ascending, low) < 0.9 * count:
        low, high = inner_low, inner_high  # far-apart modes: show both, more coarsely
    edges = np.linspace(low, high, GRID + 1)
    step = edges[1] - edges[0]
    heights = np.diff(np.searchsorted(ascending, edges, "right"), prepend=0)[1:] / (count * step)
    radius = int(np.clip(4 * width / step, 2, GRID // 2 - 1))
    offsets = np.arange(-radius, radius + 1)
    kernel = np.exp(-0.5 * (offsets * step / max(width, step / 2)) ** 2)
    s0, s1, s2 = (np.correlate(np.ones(GRID), kernel * offsets**p, "same") for p in range(3))
    t0, t1 = (np.correlate(heights, kernel * offsets**p, "same") for p in range(2))
    fitted = (s2 * t0 - s1 * t1) / (s0 * s2 - s1**2)
    return (edges[:-1] + edges[1:]) / 2, np.maximum(fitted, 0)
