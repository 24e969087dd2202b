"""Summaries of pooled draws under many sets of weights at once.

Draws are ordered by (batch, anchor, draw). Each setting's weights sum to 1.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from runners.arrays import Array, is_eager, iterate, namespace, row_by_row
from runners.ordering import ordered
from runners.weights import Weights
from sensitivity.stats import distance, summaries
from sensitivity.stats.mixture import BATCHES
from sensitivity.stats.quality import Rule
from sensitivity.stats.summaries import Ascending, Columns

BIN = 25
# What a factorisation leaves out of a row of weights, relative to its length. Even at worst, that
# moves a CDF by a small fraction of its Monte Carlo error.
FACTORING_TOLERANCE = 3e-5
# Squared weights only carry a measured error over to neighbouring settings.
SQUARES_TOLERANCE = 1e-3
# Settings share a measured error if the cosine of their weights is this, as for half an sd's shift.
LEAST_LIKENESS = 0.88
# A product with this is quicker than `cumsum` on short rows.
_RUNNING_SUM = np.triu(np.ones((BIN, BIN)))

AtLevels = Float[Array, "setting quantity level"]


def in_batches(by_anchor: Array) -> Array:
    """Reorder the last two axes, (anchor, draw), into one that runs over (batch, anchor, draw)."""
    leading = by_anchor.shape[:-2]
    cells = by_anchor.reshape(*by_anchor.shape[:-1], BATCHES, by_anchor.shape[-1] // BATCHES)
    return cells.swapaxes(-2, -3).reshape(*leading, by_anchor.shape[-2] * by_anchor.shape[-1])


def factored(
    rows: Float[np.ndarray, "row draw"], tolerance: float
) -> tuple[Float[np.ndarray, "row factor"], Float[np.ndarray, "factor draw"]]:
    """Two matrices whose product is `rows`. Neighbouring settings' weights need few in the second."""
    gram = rows @ rows.T
    lengths = np.sqrt(np.diag(gram))[:, None]
    values, vectors = np.linalg.eigh(gram / lengths / lengths.T)
    vectors = vectors[:, values > tolerance**2]
    return vectors * lengths, (vectors / lengths).T @ rows


def batch_variance(errors: Float[Array, "batch *rest"]) -> Float[Array, "*rest"]:
    """The variance of a sum, from what each batch adds to it."""
    return errors.var(0, ddof=1) * BATCHES


def _probes(weights: Weights, alike: int) -> tuple[np.ndarray, Array, Array]:
    """The settings to measure; for each setting, the one most like it; and whether that is near.

    A CPU adds more until all are near. A card's shapes are fixed.
    """
    xp, count = namespace(weights), len(weights)
    if alike == 1:
        return np.arange(count), np.arange(count), xp.ones(count, bool)
    starts, lengths = np.arange(0, count, alike), xp.sqrt(xp.vecdot(weights, weights))
    probes = (starts + np.minimum(starts + alike, count)) // 2
    cosines = weights @ weights.T / lengths / lengths[:, None]
    while is_eager(weights) and (best := cosines[probes].max(0)).min() < LEAST_LIKENESS:
        probes = np.r_[
            probes, (cosines[:, best < LEAST_LIKENESS] >= LEAST_LIKENESS).sum(1).argmax()
        ]
    return probes, cosines[probes].argmax(0), cosines[probes].max(0) >= LEAST_LIKENESS


class Ranks(NamedTuple):
    """Some settings' weights, accumulated over each quantity's bins of consecutive ranks."""

    weights: Weights
    cumulative: Float[Array, "setting quantity edge"]
    squares: Float[Array, "quantity edge factor"]
    mixing: Float[np.ndarray, "setting factor"] | None
    """What makes the settings' squared weights of `squares`; None if each has its own factor."""

    def squares_below(self, edges: Int[Array, "setting quantity level"]) -> AtLevels:
        quantity = np.arange(len(self.squares))[:, None]
        if self.mixing is None:
            return self.squares[quantity, edges, np.arange(len(edges))[:, None, None]]
        return np.vecdot(self.squares[quantity, edges], self.mixing[:, None, None])

    def locate(
        self, levels: Array
    ) -> tuple[Int[Array, "setting quantity level"], AtLevels, AtLevels]:
        """The bin in which each level is reached, the weight still to go, and the bin's weight."""
        xp, (count, quantities, edges) = namespace(self.weights), self.cumulative.shape
        levels, flat = xp.clip(xp.nan_to_num(levels), 1e-7, 1 - 1e-7), self.cumulative.ravel()
        firsts = edges * xp.arange(count * quantities).reshape(count, quantities, 1)

        def halve(now: tuple[Array, Array]) -> tuple[Array, Array]:
            places, step = now
            further = xp.minimum(places + step, firsts + (edges - 2))
            return xp.where(flat.take(further) < levels, further, places), step // 2

        start = firsts.repeat(levels.shape[-1], 2), np.int64(1 << int(edges).bit_length() - 1)
        places = iterate(halve, start, lambda now: now[1] > 0, edges)[0]
        below = flat.take(places)
        return places - firsts, levels - below, flat.take(places + 1) - below


class PooledDraws(NamedTuple):
    """Values, arranged once for any number of weightings."""

    values: Float[Array, "quantity draw"]
    ascending: Float[Array, "quantity draw"]
    order: Int[Array, "quantity draw"]
    features: Float[Array, "batch anchor cell feature"]
    """1, the values less their medians, and the squares of those."""
    influence: Float[Array, "anchor batch"]
    """How each batch moves each anchor's constant. Every error here includes that of the constants."""
    bins: Any
    """On the host, a sparse matrix that sums weights into bins."""

    @classmethod
    def of(cls, values: Float[Array, "quantity draw"], influence: Array) -> "PooledDraws":
        xp, (count, length) = namespace(values), values.shape
        ascending, order = ordered(values)
        order = (order - length * np.arange(count)[:, None]).astype(np.int32)
        centred = values.T - ascending[:, length // 2]
        features = xp.concatenate([xp.ones((length, 1)), centred, centred**2], 1)
        features, bins = features.reshape(BATCHES, len(influence), -1, 1 + 2 * count), None
        if is_eager(values):
            starts = np.arange(0, values.size + 1, BIN, dtype=np.int32)
            parts = np.ones(values.size), order.ravel(), starts
            bins = sparse.csr_array(parts, shape=(values.size // BIN, length))
        return cls(values, ascending, order, features, influence, bins)

    def moments(self, weights: Weights) -> tuple[Columns, Float[Array, "batch setting"]]:
        """Means and sds with their errors, and what each batch adds to the log of the weights' sum."""
        xp, count = namespace(weights), len(self.values)
        batches, anchors, _, size = self.features.shape
        cells = weights.reshape(len(weights), batches, anchors, -1)
        by_batch = cells.reshape(len(weights), batches, -1).swapaxes(0, 1) @ self.features.reshape(
            batches, -1, size
        )
        by_anchor = row_by_row(
            lambda own, features: own.reshape(len(own), -1) @ features.reshape(-1, size),
            xp.moveaxis(cells, 2, 0),
            self.features.swapaxes(0, 1),
        )
        _, mean, square = xp.split(by_anchor.sum(0), [1, 1 + count], axis=-1)
        one, first, second = xp.split(self._with_constants(by_batch, by_anchor), [1, 1 + count], -1)
        variance = xp.maximum(square - mean**2, 0)
        mean_variance = batch_variance(first - mean * one)
        variance_variance = batch_variance(second - 2 * mean * first + (mean**2 - variance) * one)
        columns = {
            "mean": mean + self.ascending[:, self.ascending.shape[1] // 2],
            "sd": xp.sqrt(variance),
            "mcse": xp.sqrt(mean_variance),
            "sd_mcse": xp.sqrt(variance_variance / variance) / 2,
            # An event that a setting never shows has no variance to take an ESS from.
            "ess": xp.where(variance > 0, variance / mean_variance, np.nan),
        }
        return columns, one[..., 0]

    def ranks(self, weights: Weights) -> Ranks:
        """Sum the weights, and their squares, into bins. A CPU sums only their few factors."""
        xp, count = namespace(weights), len(self.values)

        def accumulated(binned: Array) -> Array:
            return xp.cumulative_sum(binned, axis=1, include_initial=True)

        if self.bins is None:

            def sums(order: Array) -> Array:
                cells = weights.T[order].reshape(-1, BIN, len(weights))
                return xp.concatenate([cells.sum(1), (cells**2).sum(1)], 1)

            totals, squares = xp.split(accumulated(row_by_row(sums, self.order)), 2, axis=2)
            return Ranks(weights, xp.moveaxis(totals, 2, 0), squares, None)
        mixing, basis = factored(weights, FACTORING_TOLERANCE)
        square_mixing, square_basis = factored(weights**2, SQUARES_TOLERANCE)
        binned = self.bins @ np.concatenate([basis.T, square_basis.T], axis=1)
        totals = accumulated(binned.reshape(count, -1, binned.shape[1]))
        cumulative = mixing @ totals.reshape(-1, totals.shape[2])[:, : len(basis)].T
        cumulative = cumulative.reshape(len(weights), *totals.shape[:2])
        return Ranks(weights, cumulative, totals[..., len(basis) :], square_mixing)

    def quantiles(self, ranks: Ranks, levels: Array) -> tuple[AtLevels, AtLevels]:
        """Weighted quantiles, and the squared weights' sum up to each."""
        xp, (bins, remainder, _) = namespace(ranks.weights), ranks.locate(levels)
        setting, quantity = np.ogrid[: len(bins), : bins.shape[1], :1][:2]
        members = self.order.reshape(bins.shape[1], -1, BIN)[quantity, bins]
        inside = ranks.weights.ravel().take(members + ranks.weights.shape[1] * setting[..., None])
        running = (inside.reshape(-1, BIN) @ _RUNNING_SUM).reshape(inside.shape)
        below = running < remainder[..., None]
        squares = ranks.squares_below(bins) + xp.vecdot(inside * below, inside)
        return self.ascending[quantity, BIN * bins + xp.minimum(below.sum(-1), BIN - 1)], squares

    def rough_quantiles(self, ranks: Ranks, levels: Array) -> AtLevels:
        """As if the weights were equal within each bin, which is enough for a spread."""
        xp, (bins, remainder, weight) = namespace(ranks.weights), ranks.locate(levels)
        place = BIN * (bins + xp.fmax(xp.fmin(remainder / weight, 1), 0)) - 0.5
        below = xp.clip(place.astype(int), 0, self.ascending.shape[1] - 2)
        low, high = (self.ascending[np.arange(bins.shape[1])[:, None], below + i] for i in (0, 1))
        return low + xp.clip(place - below, 0, 1) * (high - low)

    def intervals(
        self, ranks: Ranks, rule: Rule, alike: int, ess: Array = np.nan, is_whole: Array = False
    ) -> Columns:
        """The median and the equal-tailed interval, with errors and the tails' ESS.

        One setting in `alike` measures how much more the CDF varies than independent draws would
        make it, for those whose weights resemble its own. That says nothing of a whole number, whose
        CDF jumps at the quantile. Those, and settings with no such neighbour, go by their mean's `ess`.
        """
        xp, levels = namespace(ranks.weights), rule.levels
        points, below = self.quantiles(ranks, levels)
        total = xp.vecdot(ranks.weights, ranks.weights)[:, None, None]
        below = xp.clip(below, 0, total)
        variance = (1 - levels) ** 2 * below + levels**2 * (total - below)
        probes, nearest, is_served = _probes(ranks.weights, alike)
        actual = row_by_row(self._cdf_variance, ranks.weights[probes], points[probes])
        variance *= (actual / variance[probes])[nearest]
        least_ess = xp.where(is_whole | ~is_served[:, None], ess, np.nan)
        variance = xp.fmax(variance, levels * (1 - levels) / least_ess[..., None])
        columns = summaries.of_quantiles(
            points, variance, partial(self.rough_quantiles, ranks), rule
        )
        return columns | {"tail_ess": (levels * (1 - levels) / variance)[..., 1:].min(-1)}

    def cjs(
        self, ranks: Ranks, base: Ascending, span: Float[Array, "setting quantity 2"]
    ) -> distance.Distance:
        """`distance.cjs` from the base's sorted draws. `span` has each setting's extreme values."""
        xp, length = namespace(span), self.ascending.shape[1]
        levels = np.r_[distance.KNOTS[::2], np.linspace(0.05, 0.95, 16)]
        own = self.ascending[:, np.round(levels * (length - 1)).astype(int)]
        edges = xp.sort(xp.concatenate([own, distance.knots(base)[:, ::2]], axis=1), axis=1)
        middles = (edges[:, 1:] + edges[:, :-1]) / 2
        bins, within = xp.divmod(distance.cdf(self.ascending, middles) * (length - 1e-6) / BIN, 1)
        places = bins.astype(int) + ranks.cumulative.shape[2] * np.arange(len(bins))[:, None]
        flat = ranks.cumulative.reshape(len(ranks.weights), -1)
        below, above = flat.take(places, axis=1), flat.take(places + 1, axis=1)
        low, high = xp.minimum(span[..., :1], base[:, :1]), xp.maximum(span[..., 1:], base[:, -1:])
        cdf = xp.clip(below + within * (above - below), 0, 1)
        return distance.cjs(cdf, distance.cdf(base, middles), xp.diff(xp.clip(edges, low, high)))

    def _cdf_variance(
        self, weights: Float[Array, " draw"], points: Float[Array, "quantity level"]
    ) -> Float[Array, "quantity level"]:
        """The variance of one setting's CDF at `points`."""
        shape = self.features.shape[:3]
        cells = weights.reshape(shape)
        below = (self.values[:, None] <= points[..., None]).reshape(*points.shape, *shape)
        sums = namespace(cells).einsum("qlban,ban->baql", below, cells)
        sums -= sums.sum((0, 1)) * cells.sum(2)[..., None, None]
        return batch_variance(self._with_constants(sums.sum(1), sums.sum(0)))

    def _with_constants(self, by_batch: Array, by_anchor: Array) -> Array:
        """Add what each batch does to a weighted sum by moving the anchors' constants."""
        return by_batch + namespace(by_batch).tensordot(self.influence, by_anchor, (0, 0))
