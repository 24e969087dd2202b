"""How far a posterior lies from the base's, and how far Monte Carlo noise alone would put it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from runners.arrays import Array, namespace, search
from sensitivity.stats.summaries import Ascending, Columns

# Probabilities at which to cut a distribution: close together in the tails, where x moves fast.
KNOTS = np.r_[0, ndtr(np.linspace(-3.2, 3.2, 63)), 1]
# A base with more values keeps evenly spaced ones. Its CDF is then off by far less than its noise.
MOST_REFERENCE_VALUES = 10_000_000
LEAST_REFERENCE_DRAWS = 200

Distance = tuple[Float[Array, "*quantity"], Float[Array, "*quantity"]]
"""The CJS distance, and its noise at an ESS of 1."""


class Reference(NamedTuple):
    """The base setting's sorted draws and summary, one row per quantity. A row that cannot serve
    as a reference is NaN."""

    ascending: Ascending
    columns: Columns

    @classmethod
    def of(
        cls, pieces: Iterable[Float[np.ndarray, "quantity draw"]], columns: Columns
    ) -> "Reference":
        most = max(LEAST_REFERENCE_DRAWS, MOST_REFERENCE_VALUES // len(columns["median"]))

        def kept(draws: np.ndarray) -> np.ndarray:
            places = np.linspace(0, draws.shape[1] - 1, min(most, draws.shape[1]))
            return np.sort(draws).take(places.round().astype(int), axis=1)

        return cls(np.concatenate([kept(draws) for draws in pieces]), columns)

    def take(self, rows: np.ndarray) -> "Reference":
        """Reorder the quantities; -1 stands for one that the base lacks."""

        def pick(values: np.ndarray) -> np.ndarray:
            picked = values[rows]
            picked[rows < 0] = np.nan
            return np.asarray(picked)

        return Reference(pick(self.ascending), {k: pick(v) for k, v in self.columns.items()})


def knots(ascending: Float[Array, "*rows draw"]) -> Float[Array, "*rows knot"]:
    # Indexing would give an order in memory, and so a rounding, that varies with the number of rows.
    return ascending.take(np.round(KNOTS * (ascending.shape[-1] - 1)).astype(int), axis=-1)


def cdf(
    ascending: Float[Array, "... draw"], points: Float[Array, "*rows m"]
) -> Float[Array, "*rows m"]:
    """The empirical CDF of each row at that row's points. The rows broadcast."""
    return search(ascending, points, "right").astype(float) / ascending.shape[-1]


def cjs(first: Array, second: Array, widths: Float[Array, "... interval"]) -> Distance:
    """The CJS distance between CDFs given on intervals of `widths`.

    With M the mean of P and Q, the distance is sqrt(∫[P log2(P/M) + Q log2(Q/M)] / ∫(P + Q)),
    for x or for -x, whichever is larger (Kallioinen et al. 2023). Near P = Q the integrand is
    (P - Q)² / (4 M ln 2), and noise gives (P - Q)² the mean M (1 - M) / ESS.
    """
    xp = namespace(widths)

    def entropy(p: Array) -> Array:
        return xp.vecdot(p * xp.log2(xp.maximum(p, 1e-300)), widths)

    squares, noises, span = [], [], widths.sum(-1)
    for p, q in ((first, second), (1 - first, 1 - second)):
        mean = (p + q) / 2
        area = xp.vecdot(mean, widths)
        excess = xp.where((p == q).all(-1), 0, entropy(p) + entropy(q) - 2 * entropy(mean))
        squares.append(excess / (2 * area))
        noises.append((span - area) / (8 * np.log(2) * area))
    distance, noise = (xp.sqrt(xp.maximum(xp.fmax(*pair), 0)) for pair in (squares, noises))
    return xp.where(span == 0, 0, distance), xp.where(span == 0, 0, noise)


def cjs_of_draws(first: Float[Array, "series n"], second: Float[Array, "series m"]) -> Distance:
    """`cjs` between two sets of sorted draws."""
    xp = namespace(first)
    edges = xp.sort(xp.concatenate([knots(first), knots(second)], axis=-1))
    middles = (edges[..., 1:] + edges[..., :-1]) / 2
    return cjs(cdf(first, middles), cdf(second, middles), xp.diff(edges))


def compare(columns: Columns, base: dict[str, Float[Array, " own"]], distance: Distance) -> Columns:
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
