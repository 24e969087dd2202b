"""Estimates of a mixture of posteriors, with errors that include those of its weights.

Each row is one mixture, and each model one part of it. The parts' errors are independent.
"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from sensitivity.columns import ERROR_OF
from sensitivity.stats.odds import Weights
from sensitivity.stats.quality import Rule
from sensitivity.stats.sketch import Sketch, knot_levels
from sensitivity.stats.summaries import ROUNDING, Columns, quantile_error

# The shortest interval is looked for among so many.
CANDIDATES = 41
LEAST_SHARE = 1e-12

Parts = Float[np.ndarray, "row model"]
PerRow = Float[np.ndarray, " row"]
AtLevels = Float[np.ndarray, "row level"]


def mean_of(weights: Weights, means: Parts, errors: Parts) -> tuple[PerRow, PerRow]:
    """The weighted mean, and its error. Of a part's error, only its share counts."""
    likeliest = np.take_along_axis(means, weights.shares.argmax(1)[:, None], 1)
    mean = likeliest[:, 0] + np.vecdot(weights.shares, means - likeliest)
    terms = np.hypot(weights.shares * errors, weights.swings * (means - mean[:, None]))
    return mean, np.hypot.reduce(terms, axis=1)


@np.errstate(all="ignore")
def averaged(weights: Weights, parts: Mapping[str, Parts], sketch: Sketch, rule: Rule) -> Columns:
    """`parts` has each model's mean, sd and median, and the errors of the first two."""
    mean, mcse = mean_of(weights, parts["mean"], parts["mcse"])
    gaps, sds = parts["mean"] - mean[:, None], parts["sd"]
    of_sd, of_mean = 2 * sds * parts["sd_mcse"], 2 * gaps * parts["mcse"]
    # The errors of a skewed posterior's mean and sd go together.
    likeness = np.clip(np.nan_to_num(3 * (parts["mean"] - parts["median"]) / sds), -0.9, 0.9)
    errors = np.sqrt(of_sd**2 + of_mean**2 + 2 * likeness * of_sd * of_mean)
    variance, error = mean_of(weights, sds**2 + gaps**2, errors)
    sd = np.sqrt(np.maximum(variance, 0))
    columns = {
        "mean": mean,
        "mcse": mcse,
        "sd": sd,
        "sd_mcse": np.where(sd == 0, 0, error / sd / 2),
    }

    blend = Blend(weights, sketch, rule)
    levels = np.tile(rule.levels, (len(mean), 1))
    points, errors = blend.quantiles(levels), blend.errors(levels)
    if rule.interval == "hdi":
        points[:, 1:], errors[:, 1:] = blend.shortest()
    for i, name in enumerate(("median", "lower", "upper")):
        columns[name], columns[ERROR_OF[name]] = points[:, i], errors[:, i]
    return columns


class Blend:
    """The mixture's CDF, as a line through all its parts' knots. It rises straight up at a value that
    a part fixes, so a quantile that falls there is that value exactly."""

    def __init__(self, weights: Weights, sketch: Sketch, rule: Rule) -> None:
        self._weights, self._ess, self._rule = weights, sketch.ess, rule
        knots = np.where(sketch.is_whole[..., None], sketch.knots.round(), sketch.knots)
        self._is_known = np.isfinite(knots).all((1, 2)) & np.isfinite(weights.shares).all(1)
        self._is_whole = sketch.is_whole.all(1)[:, None]
        self._knots = np.maximum.accumulate(np.where(self._is_known[:, None, None], knots, 0), 2)
        self._widths = np.diff(self._knots)
        self._outermost, *inner, _ = knot_levels(rule.ess, rule.tail)
        self._levels = np.array([0, *inner, 1])

        (rows, _, count), flat = knots.shape, self._knots.reshape(len(knots), -1)
        order = np.argsort(flat, axis=1, kind="stable")
        self._values, owners = np.take_along_axis(flat, order, 1), order // count
        shares, cdf = np.where(self._is_known[:, None], weights.shares, 1), np.zeros(flat.shape)
        for model in np.flatnonzero(shares.max(0) > LEAST_SHARE):
            passed = np.cumsum(owners == model, axis=1)
            cdf += shares[:, model, None] * self._cdf(model, self._values, passed)[0]
        # The rows lie end to end, so that one search serves them all.
        self._starts = 2.0 * np.arange(rows)[:, None]
        self._rising = (cdf / cdf[:, -1:] + self._starts).ravel()

    def _cdf(self, model: int, values: AtLevels, passed: np.ndarray) -> tuple[AtLevels, AtLevels]:
        """One part's CDF at values that have `passed` so many of its knots, and its rise in that cell."""
        cell = np.clip(passed - 1, 0, len(self._levels) - 2)
        low, width = (np.take_along_axis(x[:, model], cell, 1) for x in (self._knots, self._widths))
        within = np.where(width > 0, np.clip((values - low) / width, 0, 1), passed > cell + 1)
        rise = np.diff(self._levels)[cell]
        return self._levels[cell] + within * rise, rise

    def quantiles(self, levels: Float[np.ndarray, "row ..."]) -> Float[np.ndarray, "row ..."]:
        wanted = np.clip(np.nan_to_num(levels), 1e-9, 1 - 1e-9).reshape(len(levels), -1)
        above = self._rising.searchsorted(wanted := wanted + self._starts)
        (start, end), (low, high) = (
            (each.take(above - 1), each.take(above)) for each in (self._rising, self._values)
        )
        found = low + (wanted - start) / (end - start) * (high - low)
        found = np.where(self._is_whole, found.round(), found)
        return np.where(self._is_known[:, None], found, np.nan).reshape(levels.shape)

    def errors(self, levels: AtLevels) -> AtLevels:
        points = self.quantiles(levels)
        variance = np.maximum(*(self._variance(points, side) for side in (np.less, np.less_equal)))
        levels = np.clip(levels, self._outermost, 1 - self._outermost)
        # A window wider than the tail itself would only run off the sketch.
        spread = np.minimum(variance**0.5, np.minimum(levels, 1 - levels))
        errors = quantile_error(self.quantiles, levels, spread)
        return np.where(self._is_whole & (errors > 0), np.hypot(errors, 0.5), errors)

    def _variance(self, points: AtLevels, is_passed: np.ufunc) -> AtLevels:
        """Of the CDF, just below the points or at them."""
        cdfs, variances = [], []
        for model, knots in enumerate(self._knots.swapaxes(0, 1)):
            cdf, rise = self._cdf(
                model, points, is_passed(knots[:, None], points[..., None]).sum(2)
            )
            middle, lower, upper = self._ess[:, model].T[..., None]
            outwards = np.minimum(abs(ndtri(cdf) / ndtri(self._rule.tail)), 1)
            ess = middle + outwards * (np.where(cdf < 0.5, lower, upper) - middle)
            # The draws cannot show that nothing lies beyond them, unless they are all one value.
            seen = np.clip(cdf, self._outermost, 1 - self._outermost)
            is_tied = self._widths[:, model] <= ROUNDING * abs(knots[:, 1:])
            # A step lies anywhere in its cell.
            variance = seen * (1 - seen) / ess + is_tied.any(1)[:, None] * rise**2 / 12
            variances.append(np.where(is_tied.all(1)[:, None], 0, variance))
            cdfs.append(cdf)
        parts, noise = np.stack(cdfs, 1), np.stack(variances, 1)
        shares, swings = (each[..., None] for each in self._weights[:2])
        gaps = parts - (shares * parts).sum(1, keepdims=True)
        return (shares**2 * noise + (swings * gaps) ** 2).sum(1)

    def shortest(self) -> tuple[AtLevels, AtLevels]:
        """The ends of the shortest interval. Their errors span those that noise could make shorter."""
        mass, rows = self._rule.mass, np.arange(len(self._starts))
        levels = np.linspace(0, 1 - mass, CANDIDATES)[:, None] + [0, mass]
        ends = self.quantiles(np.tile(levels, (len(rows), 1, 1)))
        widths = ends[..., 1] - ends[..., 0]
        is_least = widths == widths.min(1, keepdims=True)
        # Of equals, the middle one is furthest inside a fixed value.
        best = (2 * is_least.cumsum(1) >= is_least.sum(1, keepdims=True)).argmax(1)
        errors = self.errors(levels[best])
        is_close = widths <= (widths[rows, best] + np.hypot(*errors.T))[:, None]
        close = np.where(is_close[..., None], ends, ends[rows, best][:, None])
        return ends[rows, best], np.maximum(errors, np.ptp(close, axis=1) / 4)
