"""Estimates, each with its Monte Carlo error, from the draws of chains."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtri

from runners import diagnostics
from runners.arrays import Array, is_eager, namespace, only_where, special
from runners.diagnostics import Convergence, Series
from runners.weights import tail_k
from sensitivity.columns import ERROR_OF
from sensitivity.stats import kde
from sensitivity.stats.quality import Rule

Columns = dict[str, Float[Array, "*quantity"]]
Ascending = Float[Array, "series sorted"]
Quantiles = Callable[[Float[Array, "... level"]], Float[Array, "*quantity level"]]

NO_VARIANCE = "its tail is too heavy for a mean or sd (Pareto k {:.2f}); compare medians"
ROUNDING = 1e-12
_QUARTILES = np.array([0.25, 0.75])
_PIECES = 8
# A value may be this many times as common as one draw in the ESS, and yet go unseen.
_UNSEEN_DRAWS = 3


class Kinds(NamedTuple):
    """Which quantities need special treatment."""

    undefined: Bool[Array, "*quantity"]
    constant: Bool[Array, "*quantity"]
    discrete: Bool[Array, "*quantity"]
    binary: Bool[Array, "*quantity"]

    @classmethod
    def of(cls, flat: Float[Array, "series draw"]) -> "Kinds":
        def is_whole(rows: Array) -> Array:
            return (rows == rows.round()).all(1)

        xp, low, high = namespace(flat), flat.min(1), flat.max(1)
        undefined = ~(xp.isfinite(low) & xp.isfinite(high))
        constant = ~undefined & (high - low <= ROUNDING * abs(high))
        # Most quantities show a fraction within their first few draws.
        discrete = only_where(is_whole(flat[:, :4]), is_whole, flat, False)
        return cls(undefined, constant, discrete, discrete & (low >= 0) & (high <= 1))

    def blanked(self, found: Convergence) -> Convergence:
        """R-hat and ESS, blank where they do not apply."""
        skipped = self.undefined | self.constant
        blanks = skipped, skipped, skipped | self.discrete
        return Convergence(*map(namespace(skipped).where, blanks, [np.nan] * 3, found))


def diagnose(draws: Series) -> tuple[Kinds, Convergence]:
    kinds = Kinds.of(draws.reshape(len(draws), -1))
    if is_eager(draws) and kinds.binary.all():
        # Ranking and folding only rescale a quantity of 0 and 1, and a mixture has one for each row.
        ess = diagnostics.ess(draws)
        return kinds, kinds.blanked(Convergence(diagnostics.split_r_hat(draws), ess, ess))
    return kinds, kinds.blanked(diagnostics.convergence(draws))


def estimate(draws: Series, ascending: Ascending, rule: Rule) -> Columns:
    """The moments, the median and the interval, with errors, and the tail's Pareto k."""
    xp, mean = namespace(draws), ascending.mean(1)
    squares = (draws - mean[:, None, None]) ** 2
    sd = xp.sqrt(squares.sum((1, 2)) / (ascending.shape[1] - 1))
    mean_ess = diagnostics.ess(draws)
    # Whatever is made of a quantity of 0 and 1 has its ESS.
    is_binary = is_eager(draws) and ((ascending == 0) | (ascending == 1)).all()
    columns = {"mean": mean, "sd": sd, "mcse": sd / xp.sqrt(mean_ess)}
    square_ess = mean_ess if is_binary else diagnostics.ess(squares)
    columns["sd_mcse"] = squares.std((1, 2)) / xp.sqrt(square_ess) / (2 * sd)
    quantiles, levels = partial(diagnostics.quantiles, ascending), rule.levels
    points = quantiles(levels)
    ess = xp.stack(
        [mean_ess if is_binary else diagnostics.ess_below(draws, x) for x in points.T], 1
    )
    # Every draw is at or below a whole number's greatest value, which shows no autocorrelation.
    ess = xp.where(points == ascending[:, -1:], mean_ess[:, None], ess)
    columns |= of_quantiles(points, levels * (1 - levels) / ess, quantiles, rule)
    return columns | {"tail_k": heavy_tail(ascending)}


def of_quantiles(
    points: Float[Array, "*quantity 3"],
    cdf_variance: Float[Array, "*quantity 3"],
    quantiles: Quantiles,
    rule: Rule,
) -> Columns:
    """The columns that come from the quantiles at the rule's levels, and from the CDF there."""
    quartiles = quantiles(_QUARTILES)
    columns = {"robust_sd": (quartiles[..., 1] - quartiles[..., 0]) / kde.NORMAL_IQR}
    for i, (name, level) in enumerate(zip(("median", "lower", "upper"), rule.levels, strict=True)):
        columns[name] = points[..., i]
        columns[ERROR_OF[name]] = quantile_error(quantiles, level, cdf_variance[..., i] ** 0.5)
    if rule.knots:
        columns["knots"] = quantiles(np.array(rule.knots))
        columns["cdf_ess"] = rule.levels * (1 - rule.levels) / cdf_variance
    return columns


def quantile_error(quantiles: Quantiles, level: float | np.ndarray, spread: Array) -> Array:
    """A quantile's error, given the `spread` of the CDF's estimate there.

    The quantile function's slope is taken against normal scores, where it is nearly straight. A
    wide window makes the slope steady, and a narrow one catches a gap between two modes. Beside
    a spike the function is far from straight, and its steeper side counts.
    """
    score = ndtri(level)
    step = spread * np.sqrt(2 * np.pi) * np.exp(score**2 / 2)
    xp, errors = namespace(spread), np.array([-5, -2, 0, 2, 5])
    ends = quantiles(special(spread).ndtr(score[..., None] + step[..., None] * errors))
    wide, narrow = ends[..., 4] - ends[..., 0], ends[..., 3] - ends[..., 1]
    steeper = xp.maximum(ends[..., 4] - ends[..., 2], ends[..., 2] - ends[..., 0])
    return xp.maximum(xp.maximum(wide, 2 * narrow) / 10, steeper / 6)


def has_long_tail(ascending: Ascending) -> Bool[Array, " series"]:
    """Which quantities have a draw 6 robust sds out, or one side half as long again as the other.

    The second sign remains when chains have stayed out of the far tail.
    """
    levels = np.array([0, 0.025, 0.25, 0.5, 0.75, 0.975, 1])
    least, low, first, median, third, high, most = ascending[
        :, (levels * (ascending.shape[1] - 1)).astype(int)
    ].T
    farthest = namespace(ascending).maximum(most - median, median - least)
    is_far = farthest > 6 * (third - first) / kde.NORMAL_IQR
    return is_far | (abs(high + low - 2 * median) > (high - low) / 5)


def heavy_tail(ascending: Ascending) -> Float[Array, " series"]:
    """The Pareto k of each quantity whose variance is clearly infinite; NaN for the others.

    Two estimates must agree. Hill's is precise but too high for light tails; the generalised
    Pareto fit is unbiased but noisy.
    """
    xp, length = namespace(ascending), ascending.shape[1]
    size = int(3 * np.sqrt(length))
    median = ascending[:, length // 2, None]
    ends = xp.concatenate([ascending[:, : size + 1], ascending[:, -size - 1 :]], axis=1)
    tail = xp.sort(abs(ends - median), axis=1)[:, -size - 1 :]
    k = only_where(xp.log(tail[:, 1:] / tail[:, :1]).mean(1) > 0.6, tail_k, tail, np.nan)
    return xp.where(k > 0.5, k, np.nan)


def sorted_with_pieces(draws: Float[np.ndarray, "series draw"]) -> tuple[np.ndarray, np.ndarray]:
    return np.sort(draws, axis=1), np.sort(draws.reshape(len(draws), _PIECES, -1), axis=2)


def shortest_interval(whole: np.ndarray, pieces: np.ndarray, mass: float) -> Columns:
    """Its ends converge only with the cube root of the draws."""
    columns = {}
    for name, value, each in zip(
        ("lower", "upper"), _shortest(whole, mass), _shortest(pieces, mass), strict=True
    ):
        columns[name], columns[ERROR_OF[name]] = value, each.std(1, ddof=1) / _PIECES ** (1 / 3)
    return columns


def densest(draws: Float[np.ndarray, "series draw"], mass: float) -> Columns:
    """The mode and the highest-density interval. Errors come from their spread over pieces of
    the run."""
    kinds, (whole, pieces) = Kinds.of(draws), sorted_with_pieces(draws)
    columns = shortest_interval(whole, pieces, mass)
    modes = np.full((len(draws), 1 + _PIECES), np.nan)
    for i in np.flatnonzero(~kinds.undefined):
        lumpy = kinds.discrete[i] or kinds.constant[i]
        width = 0.0 if lumpy else kde.bandwidth(whole[i])
        modes[i] = [_mode(ascending, width) for ascending in (whole[i], *pieces[i])]
    return columns | {
        "mode": modes[:, 0],
        "mode_mcse": modes[:, 1:].std(1, ddof=1) / _PIECES ** (1 / 3),
    }


def _shortest(ascending: np.ndarray, mass: float) -> tuple[np.ndarray, np.ndarray]:
    inside = int(mass * ascending.shape[-1])
    lows, highs = ascending[..., : ascending.shape[-1] - inside], ascending[..., inside:]
    best = (highs - lows).argmin(-1)[..., None]
    return np.take_along_axis(lows, best, -1)[..., 0], np.take_along_axis(highs, best, -1)[..., 0]


def _mode(ascending: np.ndarray, width: float) -> float:
    grid, heights = (
        kde.density(ascending, width) if width else np.unique(ascending, return_counts=True)
    )
    return float(grid[heights.argmax()])


def finish(columns: Columns, kinds: Kinds, events: np.ndarray, ess: float | np.ndarray) -> Columns:
    """Blank what is undefined, and set the errors that the draws' spread cannot give.

    `events` marks quantities that are 0 or 1 by chance. One that never varied is not certain.
    """
    done = {name: np.where(kinds.undefined, np.nan, values) for name, values in columns.items()}
    for name in done.keys() & {"sd", "robust_sd", *ERROR_OF.values()}:
        done[name] = np.where(kinds.constant, 0.0, done[name])
    done["mcse"] = np.where(events, np.maximum(done["mcse"], 1 / ess), done["mcse"])
    for name in ("mean", "sd", "mcse", "sd_mcse"):
        done[name] = np.where(np.isnan(done["tail_k"]), done[name], np.nan)
    return done


def allow_for_steps(columns: Columns, are_whole: np.ndarray, ess: float | np.ndarray) -> Columns:
    """Widen the errors of whole numbers that are drawn by chance, such as a mixture's labels.

    A value that was drawn seldom or never shows too little spread. A quantile that may be wrong at
    all is wrong by a whole step.
    """
    rare, sd = _UNSEEN_DRAWS / ess, columns["sd"]
    least = {"mcse": rare, "sd_mcse": np.sqrt(sd**2 + rare) - sd}
    least |= {ERROR_OF[q]: 0.5 * (columns[ERROR_OF[q]] > 0) for q in ("median", "lower", "upper")}
    return columns | {
        name: np.where(are_whole, np.hypot(columns[name], error), columns[name])
        for name, error in least.items()
    }
