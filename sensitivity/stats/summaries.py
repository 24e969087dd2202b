"""Estimates, each with its Monte Carlo error, from draws with axes (quantity, chain, draw)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from runners import diagnostics
from runners.diagnostics import Convergence, Ranked
from sensitivity.columns import ERROR_OF
from sensitivity.stats import kde
from sensitivity.stats.quality import Rule

Columns = dict[str, np.ndarray]

NO_VARIANCE = "its tail is too heavy for a mean or sd (Pareto k {:.2f}); compare medians"
ROUNDING = 1e-12
_QUARTILES = np.array([0.25, 0.75])
_PIECES = 8


class Kinds(NamedTuple):
    """Which quantities need special treatment."""

    undefined: np.ndarray
    constant: np.ndarray
    discrete: np.ndarray
    binary: np.ndarray

    @classmethod
    def of(cls, flat: np.ndarray, is_sorted: bool = False) -> "Kinds":
        low, high = (flat[:, 0], flat[:, -1]) if is_sorted else (flat.min(1), flat.max(1))
        undefined = ~(np.isfinite(low) & np.isfinite(high))
        constant = ~undefined & (high - low <= ROUNDING * np.abs(high))
        # Most quantities show a fraction within their first few draws.
        discrete = (flat[:, :4] == np.round(flat[:, :4])).all(1)
        discrete[discrete] = (flat[discrete] == np.round(flat[discrete])).all(1)
        return cls(undefined, constant, discrete, discrete & (low >= 0) & (high <= 1))


def convergence(ranked: Ranked, kinds: Kinds) -> Convergence:
    """R-hat and ESS, blank where they do not apply."""
    found, skipped = ranked.convergence(), kinds.undefined | kinds.constant
    return Convergence(
        np.where(skipped, np.nan, found.r_hat),
        np.where(skipped, np.nan, found.bulk_ess),
        np.where(skipped | kinds.discrete, np.nan, found.tail_ess),
    )


def estimate(ranked: Ranked, kinds: Kinds, rule: Rule) -> Columns:
    """The moments, the median and the interval, with errors, and the tail's Pareto k."""
    draws = ranked.draws
    mean = ranked.flat.mean(1)
    squares = (draws - mean[:, None, None]) ** 2
    sd = np.sqrt(squares.sum((1, 2)) / (ranked.flat.shape[1] - 1))
    columns = {"mean": mean, "sd": sd, "mcse": sd / np.sqrt(diagnostics.ess(draws))}
    columns["sd_mcse"] = squares.std((1, 2)) / np.sqrt(diagnostics.ess(squares)) / (2 * sd)
    levels = {"median": 0.5, "lower": rule.tail, "upper": 1 - rule.tail}
    for name, level in levels.items():
        columns[name] = ranked.quantiles(np.array([level]))[:, 0]
        spread = np.sqrt(level * (1 - level) / ranked.ess_below(columns[name]))
        columns[ERROR_OF[name]] = quantile_error(ranked.quantiles, level, spread)
    if rule.interval == "hdi":
        columns |= densest(draws, kinds, rule.mass)
    columns["robust_sd"] = np.diff(ranked.quantiles(_QUARTILES))[:, 0] / kde.NORMAL_IQR
    columns["tail_k"] = np.where(kinds.discrete, np.nan, heavy_tail(ranked.sorted))
    return columns


def quantile_error(
    quantiles: Callable[[np.ndarray], np.ndarray], level: float, spread: np.ndarray
) -> np.ndarray:
    """A quantile's error, given the `spread` of the CDF's estimate there.

    The quantile function's slope is taken against normal scores, where it is nearly straight. A
    wide window makes the slope steady, and a narrow one catches a gap between two modes.
    """
    score = ndtri(level)
    step = spread * np.sqrt(2 * np.pi) * np.exp(score**2 / 2)
    ends = quantiles(ndtr(score + step[..., None] * np.array([-5, -2, 2, 5])))
    return np.asarray(
        np.maximum(ends[..., 3] - ends[..., 0], 2 * (ends[..., 2] - ends[..., 1])) / 10
    )


def has_long_tail(ascending: np.ndarray) -> np.ndarray:
    """Which quantities have a draw 6 robust sds out, or one side half as long again as the other.

    The second sign remains when chains have stayed out of the far tail.
    """
    levels = np.array([0, 0.025, 0.25, 0.5, 0.75, 0.975, 1])
    least, low, first, median, third, high, most = ascending[
        :, (levels * (ascending.shape[1] - 1)).astype(int)
    ].T
    is_far = np.maximum(most - median, median - least) > 6 * (third - first) / kde.NORMAL_IQR
    return np.asarray(is_far | (np.abs(high + low - 2 * median) > (high - low) / 5))


def heavy_tail(ascending: np.ndarray) -> np.ndarray:
    """The Pareto k of each quantity whose variance is clearly infinite; NaN for the others.

    Two estimates must agree. Hill's is precise but too high for light tails; the generalised
    Pareto fit is unbiased but noisy.
    """
    count, length = ascending.shape
    size = int(3 * np.sqrt(length))
    median = ascending[:, length // 2, None]
    ends = np.concatenate([ascending[:, : size + 1], ascending[:, -size - 1 :]], axis=1)
    tail = np.sort(np.abs(ends - median), axis=1)[:, -size - 1 :]
    suspects = np.flatnonzero(np.log(tail[:, 1:] / tail[:, :1]).mean(1) > 0.6)
    k = np.full(count, np.nan)
    k[suspects] = diagnostics.pareto_k(tail[suspects, 1:] - tail[suspects, :1])
    return np.where(k > 0.5, k, np.nan)


def densest(draws: np.ndarray, kinds: Kinds, mass: float) -> Columns:
    """The mode and the highest-density interval. Errors come from their spread over pieces of
    the run; the interval's ends converge only with the cube root of the draws."""
    count = len(draws)
    whole = np.sort(draws.reshape(count, -1), axis=1)
    pieces = np.sort(draws.reshape(count, _PIECES, -1), axis=2)
    columns = {}
    for name, value, each in zip(
        ("lower", "upper"), _shortest(whole, mass), _shortest(pieces, mass), strict=True
    ):
        columns[name], columns[ERROR_OF[name]] = value, each.std(1, ddof=1) / _PIECES ** (1 / 3)
    modes = np.full((count, 1 + _PIECES), np.nan)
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
