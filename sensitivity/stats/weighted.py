"""Summaries of pooled draws under many sets of weights at once.

Draws are ordered by (batch, anchor, draw). Weights have axes (setting, draw) and sum to 1.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from runners.diagnostics import pareto_k
from runners.ordering import ordered
from sensitivity.columns import ERROR_OF
from sensitivity.stats import distance
from sensitivity.stats.mixture import BATCHES
from sensitivity.stats.quality import Rule
from sensitivity.stats.summaries import Columns, quantile_error

BIN = 25
# What a factorisation leaves out of a row of weights, relative to its length. Even at worst, that
# moves a CDF by a small fraction of its Monte Carlo error.
FACTORING_TOLERANCE = 3e-5
# Squared weights only carry a measured error over to neighbouring settings.
SQUARES_TOLERANCE = 1e-3
# A product with this is quicker than `cumsum` on short rows.
_RUNNING_SUM = np.triu(np.ones((BIN, BIN)))


def in_batches(by_anchor: np.ndarray) -> np.ndarray:
    """Reorder the last two axes, (anchor, draw), into one that runs over (batch, anchor, draw)."""
    leading = by_anchor.shape[:-2]
    cells = by_anchor.reshape(*by_anchor.shape[:-1], BATCHES, by_anchor.shape[-1] // BATCHES)
    return cells.swapaxes(-2, -3).reshape(*leading, by_anchor.shape[-2] * by_anchor.shape[-1])


def normalise(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights that sum to 1, and the log of what they summed to."""
    peak = log_weights.max(1, keepdims=True)
    weights = log_weights - peak
    np.exp(weights, out=weights)
    total = weights.sum(1, keepdims=True)
    weights *= 1 / total
    return weights, (peak + np.log(total))[:, 0]


def by_anchor(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 for each setting, with axes (setting, anchor, draw)."""
    with np.errstate(invalid="ignore"):
        return normalise(log_weights.reshape(len(log_weights), -1))[0].reshape(log_weights.shape)


def most_k(length: int) -> float:
    """The largest Pareto k at which so many weights can be trusted (Vehtari et al. 2024)."""
    return float(min(1 - 1 / np.log10(length), 0.7))


def _largest(weights: np.ndarray) -> np.ndarray:
    size = int(3 * np.sqrt(weights.shape[1])) + 1
    return np.sort(np.partition(weights, -size, axis=1)[:, -size:], axis=1)


def tail_shape(weights: np.ndarray) -> np.ndarray:
    """The weights' Pareto k."""
    tail = _largest(weights)
    return pareto_k(tail[:, 1:] - tail[:, :1])


def is_stable(weights: np.ndarray) -> np.ndarray:
    """Whether Pareto k is low, or else even the largest weight is ordinary. Then k describes a
    tail that carries no weight to speak of."""
    tail = _largest(weights)
    stable = tail[:, -1] <= 2 * tail[:, 0]
    uneven = tail[~stable]
    stable[~stable] = pareto_k(uneven[:, 1:] - uneven[:, :1]) < most_k(weights.shape[1])
    return np.asarray(stable)


def factored(rows: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices whose product is `rows`. Neighbouring settings' weights need few in the second."""
    gram = rows @ rows.T
    lengths = np.sqrt(np.diag(gram))[:, None]
    values, vectors = np.linalg.eigh(gram / lengths / lengths.T)
    vectors = vectors[:, values > tolerance**2]
    return vectors * lengths, (vectors / lengths).T @ rows


def resample(weights: np.ndarray, count: int) -> np.ndarray:
    """Systematic resampling, which keeps the order of the chains."""
    levels = (np.arange(count) + 0.5) / count
    return np.stack([row.searchsorted(levels) for row in weights.cumsum(1)])


def batch_variance(errors: np.ndarray) -> np.ndarray:
    """The variance of a sum, from what each batch (the first axis) adds to it."""
    return np.asarray(errors.var(0, ddof=1) * BATCHES)


class Ranks(NamedTuple):
    """Some settings' weights, accumulated over each quantity's bins: axes (setting, quantity, edge)."""

    weights: np.ndarray
    cumulative: np.ndarray
    square_factors: tuple[np.ndarray, np.ndarray]
    """The same for the squared weights, as (setting, factor) and (quantity, edge, factor)."""

    def squares_below(self, edges: np.ndarray) -> np.ndarray:
        """The squared weights' sum up to edges with axes (setting, quantity, level)."""
        mixing, totals = self.square_factors
        return np.asarray(
            np.vecdot(totals[np.arange(len(totals))[:, None], edges], mixing[:, None, None])
        )


class PooledDraws:
    """Values with axes (quantity, draw), arranged once for any number of weightings.

    `influence` says how each batch moves each anchor's constant. Through it, every error here
    includes the error of those constants.
    """

    def __init__(self, values: np.ndarray, influence: np.ndarray) -> None:
        self.values, self.influence = values, influence
        count, length = values.shape
        self.sorted, order = ordered(values)
        self._order = (order - length * np.arange(count)[:, None]).astype(np.int32)
        self._centre = self.sorted[:, length // 2]
        features = np.ones((length, 1 + 2 * count))
        centred = np.subtract(values.T, self._centre, out=features[:, 1 : 1 + count])
        np.square(centred, out=features[:, 1 + count :])
        self._features = features.reshape(BATCHES, len(influence), -1, 1 + 2 * count)
        self._bins = sparse.csr_array(
            (
                np.ones(values.size),
                self._order.ravel(),
                np.arange(0, values.size + 1, BIN, dtype=np.int32),
            ),
            shape=(values.size // BIN, length),
        )

    def moments(self, weights: np.ndarray) -> tuple[Columns, np.ndarray]:
        """Means and sds with their errors, and what each batch adds to the log of the weights' sum."""
        cells = weights.reshape(len(weights), *self._features.shape[:3])
        by_anchor = np.zeros((cells.shape[2], len(weights), self._features.shape[-1]))
        by_batch = []
        for batch, features in enumerate(self._features):
            sums = cells[:, batch].swapaxes(0, 1) @ features
            by_anchor += sums
            by_batch.append(sums.sum(0))
        count = len(self.values)
        _, mean, square = np.split(by_anchor.sum(0), [1, 1 + count], axis=-1)
        one, first, second = np.split(
            self._with_constants(np.stack(by_batch), by_anchor), [1, 1 + count], axis=-1
        )
        variance = np.maximum(square - mean**2, 0)
        mean_variance = batch_variance(first - mean * one)
        variance_variance = batch_variance(second - 2 * mean * first + (mean**2 - variance) * one)
        columns = {
            "mean": mean + self._centre,
            "sd": np.sqrt(variance),
            "mcse": np.sqrt(mean_variance),
        }
        columns |= {
            "sd_mcse": np.sqrt(variance_variance / variance) / 2,
            "ess": variance / mean_variance,
        }
        return columns, one[..., 0]

    def ranks(self, weights: np.ndarray) -> Ranks:
        """One sparse product sums the weights, and their squares, into bins of consecutive ranks."""
        mixing, basis = factored(weights, FACTORING_TOLERANCE)
        square_mixing, square_basis = factored(weights**2, SQUARES_TOLERANCE)
        binned = self._bins @ np.concatenate([basis.T, square_basis.T], axis=1)
        binned = binned.reshape(len(self.values), -1, binned.shape[1])
        totals = np.zeros((len(binned), binned.shape[1] + 1, binned.shape[2]))
        np.cumsum(binned, axis=1, out=totals[:, 1:])
        cumulative = mixing @ totals.reshape(-1, totals.shape[2])[:, : len(basis)].T
        squares = square_mixing, totals[..., len(basis) :]
        return Ranks(weights, cumulative.reshape(len(weights), *totals.shape[:2]), squares)

    def quantiles(self, ranks: Ranks, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weighted quantiles, and the squared weights' sum up to each.

        `levels` broadcasts to (setting, quantity, level).
        """
        bins, _, remainder = self._locate(ranks, levels)
        setting, quantity = np.ogrid[: len(bins), : bins.shape[1], :1][:2]
        members = self._order.reshape(bins.shape[1], -1, BIN)[quantity, bins]
        inside = ranks.weights.take(members + ranks.weights.shape[1] * setting[..., None])
        below = (inside.reshape(-1, BIN) @ _RUNNING_SUM).reshape(inside.shape) < remainder[
            ..., None
        ]
        squares = ranks.squares_below(bins) + np.vecdot(inside * below, inside)
        return self.sorted[quantity, BIN * bins + np.minimum(below.sum(-1), BIN - 1)], squares

    def rough_quantiles(self, ranks: Ranks, levels: np.ndarray) -> np.ndarray:
        """As if the weights were equal within each bin, which is enough for a spread."""
        bins, places, remainder = self._locate(ranks, levels)
        share = remainder / (ranks.cumulative.take(places + 1) - ranks.cumulative.take(places))
        within = np.fmax(np.fmin(BIN * share, BIN - 1), 0).astype(int)
        return np.asarray(self.sorted[np.arange(bins.shape[1])[:, None], BIN * bins + within])

    def _locate(self, ranks: Ranks, levels: np.ndarray) -> tuple[np.ndarray, ...]:
        """The bin in which each level is reached, its flat index, and the weight still to go."""
        count, quantities, edges = ranks.cumulative.shape
        levels = np.clip(np.nan_to_num(levels), 1e-7, 1 - 1e-7)
        firsts = edges * np.arange(count * quantities).reshape(count, quantities, 1)
        places = firsts.repeat(levels.shape[-1], 2)
        for step in 1 << np.arange(int(edges).bit_length())[::-1]:
            further = np.minimum(places + step, firsts + (edges - 2))
            places += (further - places) * (ranks.cumulative.take(further) < levels)
        return places - firsts, places, levels - ranks.cumulative.take(places)

    def intervals(self, ranks: Ranks, rule: Rule, alike: int) -> Columns:
        """The median and the equal-tailed interval, with errors and the tails' ESS.

        Each run of `alike` neighbouring settings shares one measurement of how much more the
        CDF varies than independent draws would make it.
        """
        levels = np.array([0.5, rule.tail, 1 - rule.tail])
        points, below = self.quantiles(ranks, levels)
        total = np.vecdot(ranks.weights, ranks.weights)[:, None, None]
        below = np.clip(below, 0, total)
        variance = (1 - levels) ** 2 * below + levels**2 * (total - below)
        for start in range(0, len(points), alike):
            probe = (start + min(start + alike, len(points))) // 2
            actual = self._cdf_variance(ranks.weights[probe], points[probe])
            variance[start : start + alike] *= actual / variance[probe]
        columns = {"tail_ess": (levels * (1 - levels) / variance)[..., 1:].min(-1)}
        for i, name in enumerate(("median", "lower", "upper")):
            columns[name] = points[..., i]
            columns[ERROR_OF[name]] = quantile_error(
                partial(self.rough_quantiles, ranks), levels[i], np.sqrt(variance[..., i])
            )
        return columns

    def cjs(
        self, ranks: Ranks, base: np.ndarray, span: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`distance.cjs` from the base's sorted draws. `span` has each setting's extreme values."""
        length = self.sorted.shape[1]
        levels = np.r_[distance.KNOTS[::2], np.linspace(0.05, 0.95, 16)]
        own = self.sorted[:, np.round(levels * (length - 1)).astype(int)]
        edges = np.sort(np.concatenate([own, distance.knots(base)[:, ::2]], axis=1), axis=1)
        middles = (edges[:, 1:] + edges[:, :-1]) / 2
        bins, within = np.divmod(distance.cdf(self.sorted, middles) * (length - 1e-6) / BIN, 1)
        places = bins.astype(int) + ranks.cumulative.shape[2] * np.arange(len(bins))[:, None]
        flat = ranks.cumulative.reshape(len(ranks.weights), -1)
        below, above = flat.take(places, axis=1), flat.take(places + 1, axis=1)
        low, high = np.minimum(span[..., :1], base[:, :1]), np.maximum(span[..., 1:], base[:, -1:])
        cdf = np.clip(below + within * (above - below), 0, 1)
        return distance.cjs(cdf, distance.cdf(base, middles), np.diff(np.clip(edges, low, high)))

    def _cdf_variance(self, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The variance of one setting's CDF at `points`, which has axes (quantity, level)."""
        shape = self._features.shape[:3]
        cells = weights.reshape(shape)
        below = (self.values[:, None] <= points[..., None]).reshape(*points.shape, *shape)
        sums = np.einsum("qlban,ban->baql", below, cells)
        sums -= sums.sum((0, 1)) * cells.sum(2)[..., None, None]
        return batch_variance(self._with_constants(sums.sum(1), sums.sum(0)))

    def _with_constants(self, by_batch: np.ndarray, by_anchor: np.ndarray) -> np.ndarray:
        """Add what each batch does to a weighted sum by moving the anchors' constants."""
        return np.asarray(by_batch + np.tensordot(self.influence, by_anchor, (0, 0)))
