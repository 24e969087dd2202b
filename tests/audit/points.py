"""Values that know their exact distance from their bounds, and the maps that reach them.

A coordinate v gives u = sinh(v), and u is the logit, the log or the arcsinh of the value. So one
short axis reaches from exp(-1e10) off a bound out to 1e100.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import log_expit

HUGE = 1e60
"""What lies beyond this stands for infinity."""
_TO_A_BOUND, _TO_INFINITY = np.arcsinh(1e10), np.arcsinh(np.log(1e100))


@dataclass(frozen=True)
class Point:
    x: Any
    low: float = -np.inf
    high: float = np.inf
    log_above: Any = np.inf
    """log(x - low), which stays exact where x rounds to the bound."""
    log_below: Any = np.inf

    def log_from(self, anchor):
        """log |x - anchor|"""
        if _is_same(anchor, self.low):
            return self.log_above
        return self.log_below if _is_same(anchor, self.high) else np.log(np.abs(self.x - anchor))

    def is_within(self, low, high):
        above = _is_same(low, self.low) or low <= self.low or self.x >= low
        return above & (_is_same(high, self.high) or high >= self.high or self.x <= high)

    def standardised(self, shift, scale):
        """(x - shift) / scale"""
        ends = [(self.low - shift) / scale, (self.high - shift) / scale]
        logs = [log - np.log(abs(scale)) for log in (self.log_above, self.log_below)]
        step = 1 if scale > 0 else -1
        return Point((self.x - shift) / scale, *ends[::step], *logs[::step])


def _is_same(anchor, bound):
    return bool(np.isfinite(bound) and abs(anchor - bound) <= 1e-13 * max(abs(bound), 1e-290))


def place(v, low, high):
    """The point between two bounds at coordinate v, and the log Jacobian."""
    if np.isfinite(low):
        return place_above(v, Point(low, low, high, -np.inf, np.log(high - low)))
    if np.isfinite(high):
        point, log_jacobian = place(v, -high, np.inf)
        return point.standardised(0.0, -1.0), log_jacobian
    u = np.sinh(v)
    return Point(np.sinh(u)), np.log(np.cosh(u) * np.cosh(v))


def place_above(v, floor):
    """The same between another point and that point's upper bound, which makes an order."""
    u = np.sinh(v)
    if np.isinf(floor.high):
        log_step, log_below, log_slope = u, np.inf, u
        x = floor.x + np.exp(u)
    else:
        log_step, log_below = floor.log_below + log_expit(u), floor.log_below + log_expit(-u)
        log_slope = log_step + log_expit(-u)
        x = np.where(u < 0, floor.x + np.exp(log_step), floor.high - np.exp(log_below))
    log_above = np.logaddexp(floor.log_above, log_step) if np.isfinite(floor.low) else np.inf
    point = replace(floor, x=x, log_above=log_above, log_below=log_below)
    return point, log_slope + np.log(np.cosh(v))


@dataclass(frozen=True)
class Axis:
    """Where to integrate, in the coordinate v."""

    breaks: np.ndarray
    """The two ends, and the places between them where the integrand may jump or bend."""
    marks: np.ndarray
    """Places that may hold mass, for the search to start from."""
    endless: tuple[bool, bool]
    """Whether each end cuts the range short of infinity."""

    @classmethod
    def between(cls, low, high, breaks=(), marks=()):
        def coordinates(values):
            x = np.array([x for x in values if low < x < high], float)
            logs = [np.log(abs(x - end)) for end in (low, high) if np.isfinite(end)]
            return np.arcsinh(logs[0] - sum(logs[1:]) if logs else np.arcsinh(x))

        bounds = int(np.isfinite(low)) + int(np.isfinite(high))
        endless = (bounds == 0, bounds < 2)
        start, stop = (_TO_INFINITY if each else _TO_A_BOUND for each in endless)
        fixed = [-start, -BEYOND, BEYOND, stop, *coordinates([0.0, *breaks])]
        return cls(np.unique(fixed), coordinates(marks), endless)


BEYOND = np.arcsinh(np.log(HUGE))
"""The coordinate at which an unbounded value reaches `HUGE`."""
