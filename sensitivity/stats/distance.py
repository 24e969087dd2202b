"""How far a posterior lies from the base's, and how far Monte Carlo noise alone would put it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from sensitivity.stats.summaries import Columns

# Probabilities at which to cut a distribution: close together in the tails, where x moves fast.
KNOTS = np.r_[0, ndtr(np.linspace(-3.2, 3.2, 63)), 1]


@dataclass(frozen=True)
class Reference:
    """The base setting's sorted draws and summary, one row per quantity. A row that cannot serve
    as a reference is NaN."""

    ascending: np.ndarray
    columns: Columns

    @classmethod
    def of(cls, draws: np.ndarray, columns: Columns) -> "Reference":
        return cls(np.sort(draws.reshape(len(draws), -1), axis=1), columns)

    def distances(self, columns: Columns, ascending: np.ndarray) -> Columns:
        """`compare`, for sorted draws with axes (..., quantity, draw)."""
        with np.errstate(all="ignore"):
            return compare(columns, self.columns, cjs_of_draws(ascending, self.ascending))

    def take(self, rows: np.ndarray) -> "Reference":
        """Reorder the quantities; -1 stands for one that the base lacks."""

        def pick(values: np.ndarray) -> np.ndarray:
            picked = values[rows]
            picked[rows < 0] = np.nan
            return np.asarray(picked)

        return Reference(pick(self.ascending), {k: pick(v) for k, v in self.columns.items()})


def knots(ascending: np.ndarray) -> np.ndarray:
    return np.asarray(ascending[..., np.round(KNOTS * (ascending.shape[-1] - 1)).astype(int)])


def cdf(ascending: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The empirical CDF of each row at that row's points. The rows broadcast."""
    rows, ranks = np.broadcast_to(ascending, (*points.shape[:-1], ascending.shape[-1])), []
    for index in np.ndindex(points.shape[:-1]):
        ranks.append(rows[index].searchsorted(points[index], "right"))
    return np.reshape(ranks, points.shape) / ascending.shape[-1]


def cjs(first: np.ndarray, second: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The CJS distance between CDFs given on intervals of `widths`, and its noise at an ESS of 1.

    With M the mean of P and Q, the distance is sqrt(∫[P log2(P/M) + Q log2(Q/M)] / ∫(P + Q)),
    for x or for -x, whichever is larger (Kallioinen et al. 2023). Near P = Q the integrand is
    (P - Q)² / (4 M ln 2), and noise gives (P - Q)² the mean M (1 - M) / ESS.
    """

    def entropy(p: np.ndarray) -> np.ndarray:
        return np.asarray(np.vecdot(p * np.log2(np.maximum(p, 1e-300)), widths))

    squares, noises, span = [], [], widths.sum(-1)
    for p, q in ((first, second), (1 - first, 1 - second)):
        mean = (p + q) / 2
        area = np.vecdot(mean, widths)
        excess = np.where((p == q).all(-1), 0, entropy(p) + entropy(q) - 2 * entropy(mean))
        squares.append(excess / (2 * area))
        noises.append((span - area) / (8 * np.log(2) * area))
    distance, noise = (np.sqrt(np.maximum(np.fmax(*pair), 0)) for pair in (squares, noises))
    return np.where(span == 0, 0, distance), np.where(span == 0, 0, noise)


def cjs_of_draws(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`cjs` between two sets of sorted draws."""
    edges = np.sort(np.concatenate(np.broadcast_arrays(knots(first), knots(second)), axis=-1))
    middles = (edges[..., 1:] + edges[..., :-1]) / 2
    return cjs(cdf(first, middles), cdf(second, middles), np.diff(edges))


def compare(columns: Columns, base: Columns, distance: tuple[np.ndarray, np.ndarray]) -> Columns:
    """The shift and the CJS distance, each beside the root mean square that noise would give."""
    by_median = np.isnan(columns["mean"]) | np.isnan(base["mean"])
    moved = np.where(by_median, columns["median"] - base["median"], columns["mean"] - base["mean"])
    error = np.where(
        by_median,
        np.hypot(columns["median_mcse"], base["median_mcse"]),
        np.hypot(columns["mcse"], base["mcse"]),
    )
    unit = np.where(by_median, base["robust_sd"], base["sd"])
    unmoved = (unit == 0) & (np.abs(moved) <= 1e-12 * np.abs(base["median"]))
    unit = np.where(unit > 0, unit, np.nan)
    # A CDF's ESS falls between the bulk's and the tails'.
    inverse_ess = sum(np.nan_to_num(1 / np.fmin(c["ess"], c["tail_ess"])) for c in (columns, base))
    return {
        "shift": np.where(unmoved, 0, moved / unit),
        "shift_noise": np.where(unmoved, 0, error / unit),
        "cjs": np.where(np.isnan(moved), np.nan, distance[0]),
        "cjs_noise": np.where(np.isnan(moved), np.nan, distance[1] * np.sqrt(inverse_ess)),
    }
