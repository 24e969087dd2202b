"""What lies beyond a quantity's most extreme draw, and what that does to its mean and sd.

Draws say little about a tail, and chains explore a heavy one slowly. The density says more. It is
followed outwards from the extreme draw: a moment that is infinite on such a path is infinite.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from sensitivity.engine.evaluator import Evaluator
from sensitivity.stats.summaries import Columns

MOST_FOLLOWED = 32
EXTREME_DRAWS = 16
# Steps along a path, in units of its first stretch from the centre, and their trapezoid weights.
_STEPS = np.r_[0, 2.0 ** np.arange(-5, 19)]
_LOG_WIDTHS = np.log(np.gradient(_STEPS) * np.r_[0.5, np.ones(len(_STEPS) - 1)])
# A path ends where the quantity is this many times further out than at its start.
HORIZON = 1e12
# The mean square beyond a point is this many times the square there when Pareto k is 0.42.
MOST_GROWTH = 6.0
WILD_POINTS = 128
LARGEST_BOUND = 1e9

Draws = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""A setting's positions as (draw, coordinate), and its values as (quantity, draw)."""


class _Path(NamedTuple):
    setting: int
    quantity: int
    start: np.ndarray
    direction: np.ndarray


def account_for_tails(
    evaluator: Evaluator, hyper: np.ndarray, draws: Draws, suspects: np.ndarray, columns: Columns
) -> None:
    """Revise `tail_k`, `mcse` and `sd_mcse`, which like `suspects` have axes (setting, quantity).

    The errors grow by what the unseen tail adds. `tail_k` is set where that is too much for a
    variance, and cleared where the quantity is bounded.
    """
    if not suspects.any():
        return
    heavy = ~np.isnan(columns["tail_k"])
    bounded = _bounded(evaluator, hyper, draws, suspects & heavy)
    paths = [
        path
        for setting in np.flatnonzero(suspects.any(1))
        for path in _paths(setting, *draws(setting), (suspects & (bounded | ~heavy))[setting])
    ]
    first, second, growth = _follow(evaluator, hyper, paths, columns["median"])
    # About one effective draw's worth of the posterior lies beyond the last.
    first, second = first / columns["ess"], second / columns["ess"]
    too_heavy = (growth > MOST_GROWTH) | (second > columns["sd"] ** 2)
    bounded |= _bounded(evaluator, hyper, draws, too_heavy & ~heavy)
    k = np.where(too_heavy, (1 - 1 / growth) / 2, np.nan)
    columns["tail_k"] = np.where(bounded, np.nan, np.fmax(columns["tail_k"], k))
    wider = np.sqrt(columns["sd"] ** 2 + second) - columns["sd"]
    for name, unseen in (("mcse", first), ("sd_mcse", wider)):
        columns[name] = np.where(suspects, np.hypot(columns[name], unseen), columns[name])


def _paths(
    setting: int, positions: np.ndarray, values: np.ndarray, wanted: np.ndarray
) -> list[_Path]:
    """Along the coordinate that drives each quantity's extremes, and along all that share in it."""
    if not wanted.any():
        return []
    centre, spread, paths = positions.mean(0), positions.std(0), []
    offsets = values[wanted] - values[wanted].mean(1, keepdims=True)
    offsets *= np.sign(offsets.max(1) + offsets.min(1))[:, None] / offsets.std(1, keepdims=True)
    for i in np.argsort(-offsets.max(1))[:MOST_FOLLOWED]:
        quantity, start = np.flatnonzero(wanted)[i], positions[offsets[i].argmax()]
        extremes = positions[np.argpartition(offsets[i], -EXTREME_DRAWS)[-EXTREME_DRAWS:]]
        drive = np.nan_to_num(np.abs(extremes.mean(0) - centre) / spread)
        leading, sharing = drive == drive.max(), drive >= drive.max() / 2
        for moving in (leading, sharing)[: 1 + (sharing.sum() > leading.sum())]:
            paths.append(_Path(setting, quantity, start, moving * (start - centre)))
    return paths


def _follow(
    evaluator: Evaluator, hyper: np.ndarray, paths: list[_Path], medians: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How far the mean and the mean square beyond the extreme draw exceed their values there,
    and the latter as a ratio. Each quantity gets the worst of its paths."""
    first, second, growth = np.zeros((3, *medians.shape))
    if paths:
        settings, quantities, starts, directions = map(np.array, zip(*paths, strict=True))
        points = starts[:, None] + _STEPS[:, None] * directions[:, None]
        values = evaluator.quantities(points, hyper[settings])[np.arange(len(paths)), :, quantities]
        sizes = np.abs(values - medians[settings, quantities, None])
        # These are polar coordinates in the space of the coordinates that move.
        log_volume = _LOG_WIDTHS + (np.count_nonzero(directions, 1)[:, None] - 1) * np.log1p(_STEPS)
        log_mass = evaluator.log_density(points, hyper[settings]) + log_volume
        counts = np.isfinite(log_mass) & (sizes <= HORIZON * sizes[:, :1])
        weights = softmax(np.where(counts, log_mass, -np.inf), axis=1)
        sizes = np.where(counts, sizes, 0)
        mean, square = np.vecdot(weights, sizes), np.vecdot(weights, sizes**2)
        np.fmax.at(first, (settings, quantities), mean - sizes[:, 0])
        np.fmax.at(second, (settings, quantities), square - sizes[:, 0] ** 2)
        np.fmax.at(growth, (settings, quantities), square / sizes[:, 0] ** 2)
    return first, second, growth


def _bounded(
    evaluator: Evaluator, hyper: np.ndarray, draws: Draws, wanted: np.ndarray
) -> np.ndarray:
    """Which of the wanted quantities stay within limits however far the coordinates go.

    Those limits must hold the draws too: a ratio is tame far out, and infinite in between.
    """
    bounded, settings = np.zeros_like(wanted), np.flatnonzero(wanted.any(1))
    if not settings.size:
        return bounded
    rng, shape = np.random.default_rng(0), (WILD_POINTS, evaluator.size)
    moves = rng.random(shape) < np.geomspace(1 / evaluator.size, 1, WILD_POINTS)[:, None]
    jumps = moves * rng.choice([-1, 1], shape) * 10 ** rng.uniform(3, 30, shape)
    points = np.stack([draws(setting)[0][0] + jumps for setting in settings])
    for setting, wild in zip(settings, evaluator.quantities(points, hyper[settings]), strict=True):
        low, high, values = np.fmin.reduce(wild), np.fmax.reduce(wild), draws(setting)[1]
        # One share among many is seldom driven all the way to 1.
        is_share = (low >= 0) & (high <= 1)
        low, high = np.where(is_share, 0, low), np.where(is_share, 1, high)
        holds = (low <= values.min(1)) & (values.max(1) <= high)
        bounded[setting] = wanted[setting] & holds & (high - low < LARGEST_BOUND)
    return bounded
