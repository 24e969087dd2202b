"""Priors of single numbers as tables of their log density, on knots that suit each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit, exprel

from sensitivity.stats.line import Line

KNOTS = 512
# This share of the knots is spread over the whole line, for tails that matter more than their mass.
BACKGROUND = 0.25
_DISTANCES = 3.0 ** np.arange(-18, 24)
_DEPTH = 600.0

Table = Float[np.ndarray, "prior knot"]


class Tabulated(NamedTuple):
    """One prior in each row. Between and beyond the knots, the log density is taken as straight."""

    line: Line
    knots: Table
    """On the `line`."""
    log_density: Table
    """Of the value, normalised."""
    log_odds: Table
    """Of the probability below each knot."""
    log_total: Float[np.ndarray, " prior"]
    """What was subtracted to normalise it. It is not finite if the prior is improper."""

    def take(self, rows: slice) -> "Tabulated":
        return Tabulated(Line(*(x[rows] for x in self.line)), *(x[rows] for x in self[1:]))

    def below(self, values: Float[np.ndarray, " value"]) -> Float[np.ndarray, "prior value"]:
        """The probability below each value."""
        free = np.broadcast_to(self.line.free(values[None]), (len(self.knots), len(values)))
        odds = _interpolated(free, self.knots, self.log_odds)
        return np.where(np.isinf(free), free > 0, expit(odds))

    def quantiles(self, levels: Float[np.ndarray, " level"]) -> Float[np.ndarray, "prior level"]:
        odds = np.broadcast_to(np.log(levels / (1 - levels)), (len(self.knots), len(levels)))
        return self.line.value(_interpolated(odds, self.log_odds, self.knots))


def _interpolated(points: np.ndarray, known: np.ndarray, heights: np.ndarray) -> np.ndarray:
    return np.array(list(map(np.interp, points, known, heights)))


@np.errstate(all="ignore")
def tabulate(
    log_density: Callable[[np.ndarray], np.ndarray],
    line: Line,
    centres: Float[np.ndarray, "prior centre"],
    rounds: int = 2,
) -> Tabulated:
    """`log_density` takes a row of values for each prior. The bounds have axes (prior, 1).

    Each of the `rounds` narrows the search for a peak that is near no centre a hundredfold.
    """
    low, high = line.limits
    middles = np.nan_to_num(line.free(centres), posinf=0, neginf=0)
    near = (middles[..., None] + np.r_[-_DISTANCES, 0, _DISTANCES]).reshape(len(middles), -1)
    knots = np.sort(np.hstack([near, low, high]).clip(low, high))
    for step in range(rounds + 1):
        values = line.value(knots)
        # Near a bound, rounding moves a knot.
        knots = line.free(values)
        own = log_density(values)
        logs = np.fmax(own + line.log_stretch(knots), -np.inf)
        top = logs.max(1, keepdims=True)
        logs = np.maximum(logs - top, -_DEPTH)
        if step < rounds:
            knots = _respaced(knots, logs)
    masses = _masses(knots, logs)
    below, above = masses.cumsum(1)[:, :-1], masses[:, ::-1].cumsum(1)[:, -2::-1]
    log_total = np.log(masses.sum(1, keepdims=True)) + top
    density = logs + top - log_total - line.log_stretch(knots)
    return Tabulated(line, knots, density, np.log(below / above), log_total[:, 0])


def _areas(widths: np.ndarray, logs: np.ndarray) -> np.ndarray:
    return widths * np.exp(np.maximum(logs[:, 1:], logs[:, :-1])) * exprel(-np.abs(np.diff(logs)))


def _masses(knots: Table, logs: Table) -> np.ndarray:
    """Below the first knot, between each two, and above the last."""
    widths = np.diff(knots)
    ends = np.exp(logs[:, [0, -1]])
    rates = (logs[:, [1, -2]] - logs[:, [0, -1]]) / widths[:, [0, -1]]
    tails = np.where(logs[:, [0, -1]] > -_DEPTH, ends / np.maximum(rates, 0), ends)
    return np.hstack([tails[:, :1], _areas(widths, logs), tails[:, 1:]])


def _respaced(knots: Table, logs: Table) -> Table:
    """Knots crowd where the log density is sharp, and thin out only slowly into the tails."""
    widths = np.diff(knots)
    slopes = np.where(widths > 0, np.diff(logs) / widths, 0)
    bends = np.abs(np.diff(slopes)) / (widths[:, 1:] + widths[:, :-1]) * 2
    bends = np.pad(np.nan_to_num(bends, posinf=0), ((0, 0), (1, 1)))
    sharpness = (bends[:, 1:] + bends[:, :-1]) / 2 + slopes**2 / 4
    needs = _areas(widths, logs / 4) * sharpness ** (3 / 8)
    spread = np.diff(np.arcsinh(knots))
    shares = (1 - BACKGROUND) * needs / (needs.sum(1, keepdims=True) + 1e-300)
    shares += BACKGROUND * spread / spread.sum(1, keepdims=True)
    done = np.pad(shares.cumsum(1), ((0, 0), (1, 0)))
    return np.sinh(_interpolated(np.linspace(0, 1, KNOTS) * done[:, -1:], done, np.arcsinh(knots)))
