"""What the draws have not seen of a quantity's tails, and what that does to its mean and sd.

Draws say little about a tail, and chains explore a heavy one slowly. The density says more. It is
followed outwards from the extreme draws: a moment that is infinite on such a path is infinite. It
is also integrated along lines through ordinary draws, which finds mass that chains seldom reach.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from sensitivity.engine import ridges
from sensitivity.engine.evaluator import Evaluator
from sensitivity.stats.summaries import Columns

VALUES_PER_BATCH = 4_000_000
MOST_FOLLOWED = 16
EXTREME_DRAWS = 16
# Steps along a path, in units of its first stretch from the centre, and their trapezoid weights.
_STEPS = np.r_[0, 2.0 ** np.arange(-5, 19)]
_LOG_WIDTHS = np.log(np.gradient(_STEPS) * np.r_[0.5, np.ones(len(_STEPS) - 1)])
# A path ends where the quantity is this many times further out than at its start.
HORIZON = 1e12
# The mean square beyond a point is this many times the square there when Pareto k is 0.42.
MOST_GROWTH = 6.0

MOST_CROSSED = 4
LINES = 3
# A line's points lie at sinh of these, in the coordinate's spread, on either side of its median.
_ALONG = np.linspace(-7, 7, 95)
# Lines and draws are compared beyond this many robust sds.
FAR = 4.0
# An error grows until what the draws lack is at most this many of it.
MOST_DEFICIT = 2.0
MOST_MISSED = 0.01

MOST_WALKED = 2
# A prior that falls faster than this power of a quantity leaves it no tail to speak of.
LIGHT_PRIOR = 6.0
# The variance counts as infinite if the last step of a ridge adds this share of what any does.
ENDLESS = 0.2

WILD_POINTS = 128
LARGEST_BOUND = 1e9

Draws = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""A setting's positions as (draw, coordinate), and its values as (quantity, draw)."""


class _Path(NamedTuple):
    setting: int
    quantity: int
    start: np.ndarray
    direction: np.ndarray

    @property
    def axis(self) -> int | None:
        """The coordinate that moves, if only one does."""
        moving = np.flatnonzero(self.direction)
        return int(moving[0]) if len(moving) == 1 else None


def account_for_tails(
    evaluator: Evaluator, hyper: np.ndarray, draws: Draws, suspects: np.ndarray, columns: Columns
) -> np.ndarray:
    """Revise `tail_k`, `mcse` and `sd_mcse`, which like `suspects` have axes (setting, quantity).

    The errors grow by what is unseen, and `widened` says by how much. `tail_k` is set where that is
    too much for a variance, and cleared where the quantity is bounded. Returns the share of each
    setting's posterior that lies beyond all its draws.
    """
    missed, settings = np.zeros(len(hyper)), np.flatnonzero(suspects.any(1))
    columns["widened"] = np.ones(suspects.shape)
    size = max(1, VALUES_PER_BATCH // (4 * MOST_FOLLOWED * len(_STEPS) * suspects.shape[1]))
    for start in range(0, len(settings), size):
        rows = settings[start : start + size]
        own = {name: column[rows] for name, column in columns.items()}
        missed[rows] = _Tails(evaluator, hyper[rows], list(map(draws, rows)), own).revise(
            suspects[rows]
        )
        for name, column in own.items():
            columns[name][rows] = column
    return missed


class _Tails:
    """Works on a batch of settings, and on its own copy of their columns."""

    def __init__(
        self,
        evaluator: Evaluator,
        hyper: np.ndarray,
        draws: list[tuple[np.ndarray, np.ndarray]],
        columns: Columns,
    ) -> None:
        self.evaluator, self.hyper, self.draws, self.columns = evaluator, hyper, draws, columns

    def revise(self, suspects: np.ndarray) -> np.ndarray:
        columns, sd = self.columns, self.columns["sd"]
        heavy = ~np.isnan(columns["tail_k"])
        bounded = self._bounded(suspects & heavy)
        wanted = suspects & (bounded | ~heavy)
        paths = [path for i, own in enumerate(wanted) for path in _paths(i, *self.draws[i], own)]
        first, second, growth = self._follow(paths)
        # About one effective draw's worth of the posterior lies beyond the last.
        first, second = first / columns["ess"], second / columns["ess"]
        *deficits, missed = self._cross(paths)
        *on_ridges, is_endless = self._walk(paths)
        growth = np.where(wanted & (is_endless > 0), np.inf, growth)
        deficits = np.fmax(deficits, on_ridges)
        too_heavy = (growth > MOST_GROWTH) | (second > sd**2)
        bounded |= self._bounded(too_heavy & ~heavy)
        k = np.where(too_heavy, (1 - 1 / growth) / 2, np.nan)
        columns["tail_k"] = np.where(bounded, np.nan, np.fmax(columns["tail_k"], k))

        unseen = first, np.sqrt(sd**2 + second) - sd
        lacking = deficits[0], np.sqrt(sd**2 + deficits[1]) - sd
        for name, beyond, deficit in zip(("mcse", "sd_mcse"), unseen, lacking, strict=True):
            error = np.fmax(np.hypot(columns[name], beyond), deficit / MOST_DEFICIT)
            error = np.where(wanted, error, columns[name])
            columns["widened"] = np.fmax(columns["widened"], error / columns[name])
            columns[name] = error
        return np.asarray(np.where(wanted, missed, 0).max(1))

    def _follow(self, paths: list[_Path]) -> np.ndarray:
        """How far the mean and the mean square beyond an extreme draw exceed their values there,
        and the latter as a ratio. Each quantity gets the worst of its paths."""
        medians = self.columns["median"]
        found = np.zeros((3, *medians.shape))
        if not paths:
            return found
        settings, quantities, starts, directions = map(np.array, zip(*paths, strict=True))
        points, hyper = (
            starts[:, None] + _STEPS[:, None] * directions[:, None],
            self.hyper[settings],
        )
        values = self.evaluator.quantities(points, hyper)[np.arange(len(paths)), :, quantities]
        sizes = np.abs(values - medians[settings, quantities, None])
        # These are polar coordinates in the space of the coordinates that move.
        log_volume = _LOG_WIDTHS + (np.count_nonzero(directions, 1)[:, None] - 1) * np.log1p(_STEPS)
        log_mass = self.evaluator.log_density(points, hyper) + log_volume
        counts = np.isfinite(log_mass) & (sizes <= HORIZON * sizes[:, :1])
        weights = softmax(np.where(counts, log_mass, -np.inf), axis=1)
        sizes = np.where(counts, sizes, 0)
        mean, square = np.vecdot(weights, sizes), np.vecdot(weights, sizes**2)
        # A side that hardly leaves the median can grow many times over, and still not matter.
        start = np.maximum(sizes[:, 0], self.columns["sd"][settings, quantities])
        each = mean - sizes[:, 0], square - sizes[:, 0] ** 2, square / start**2
        for worst, own in zip(found, each, strict=True):
            np.fmax.at(worst, (settings, quantities), own)
        return found

    def _cross(self, paths: list[_Path]) -> np.ndarray:
        """What the draws lack of the far part of the mean and of the variance, and the mass that
        lies beyond them, by lines along the paths' leading coordinates.

        A line gives the posterior given the other coordinates, so only what all lines show counts.
        """
        found = np.zeros((3, *self.columns["median"].shape))
        if not (lines := _first_axes(paths, MOST_CROSSED)):
            return found
        points = np.stack([_lines(self.draws[line.setting][0], line.axis) for line in lines])
        hyper = self.hyper[[line.setting for line in lines]]
        log_mass = self.evaluator.log_density(points, hyper) + np.log(np.cosh(_ALONG))
        all_weights = softmax(np.where(np.isfinite(log_mass), log_mass, -np.inf), axis=-1)
        all_values = self.evaluator.quantities(points, hyper)
        for (i, *_), weights, values in zip(lines, all_weights, all_values, strict=True):
            own, weights = self.draws[i][1], weights[:, None]
            is_beyond = (values > own.max(1)) | (values < own.min(1))
            drawn, crossed = self._far(i, own.T), self._far(i, values)
            shifts = (weights @ crossed)[:, 0] - drawn.mean(0)
            squares = (weights @ crossed**2)[:, 0] - np.mean(drawn**2, 0)
            # Lines that show less than the draws do have only missed what other coordinates add.
            shift = np.where(squares.min(0) > 0, np.abs(shifts).min(0), 0)
            missed = (weights @ (is_beyond & (crossed != 0)))[:, 0].min(0)
            found[:, i] = np.fmax(found[:, i], [shift, squares.min(0), missed])
        return found

    def _walk(self, paths: list[_Path]) -> np.ndarray:
        """What the draws lack of the mean and of the variance along ridges, and whether the
        variance goes on growing there."""
        found, starter = (
            np.zeros((3, *self.columns["median"].shape)),
            self.evaluator.sampler.starter,
        )
        paths = [path for path in paths if path.axis is not None]
        if not (paths and 1 < self.evaluator.size <= ridges.MOST_COORDINATES):
            return found
        # A ridge needs a scale: a quantity that grows by factors, under a prior that lets it.
        # One that is linear in the coordinate would rise by log 2.
        settings, quantities, starts, directions = map(np.array, zip(*paths, strict=True))
        ends = np.stack([starts, starts + directions], 1)
        values = self.evaluator.quantities(ends, self.hyper[settings])[
            range(len(paths)), :, quantities
        ]
        rise = np.diff(np.log(np.abs(values - self.columns["median"][settings, quantities, None])))
        fall = -np.diff(starter.climb(ends, self.hyper[settings, None], 0, 1.0)[1])
        walks = _first_axes(
            itertools.compress(paths, (rise > 0.9) & (fall < LIGHT_PRIOR * rise)), MOST_WALKED
        )
        if not walks:
            return found
        hyper = self.hyper[[path.setting for path in walks]]
        points, logs = ridges.follow_ridges(
            starter,
            [self.draws[path.setting][0][::4] for path in walks],
            np.array([path.direction for path in walks]),
            hyper,
        )
        logs[:, 0] -= np.log(2)
        all_values = self.evaluator.quantities(points, hyper)
        for (i, _, _, direction), weights, values in zip(
            walks, softmax(logs, 1) / 2, all_values, strict=True
        ):
            positions = self.draws[i][0] @ direction
            drawn, walked = self._far(i, self.draws[i][1].T), self._far(i, values)
            drawn *= (positions > np.median(positions))[:, None]
            squares = weights[:, None] * walked**2
            lacking = squares.sum(0) - np.mean(drawn**2, 0)
            shift = np.where(lacking > 0, np.abs(weights @ walked - drawn.mean(0)), 0)
            is_endless = (lacking > 0) & (squares[-1] > ENDLESS * squares.max(0))
            found[:, i] = np.fmax(found[:, i], [shift, lacking, is_endless])
        return found

    def _far(self, setting: int, values: np.ndarray) -> np.ndarray:
        """Distances from the median, with 0 for those that are not far or not finite."""
        offsets = values - self.columns["median"][setting]
        sizes = np.abs(offsets)
        return np.where(
            (sizes > FAR * self.columns["robust_sd"][setting]) & (sizes < 1e150), offsets, 0
        )

    def _bounded(self, wanted: np.ndarray) -> np.ndarray:
        """Which of the wanted quantities stay within limits however far the coordinates go.

        Those limits must hold the draws too: a ratio is tame far out, and infinite in between.
        """
        bounded, settings = np.zeros_like(wanted), np.flatnonzero(wanted.any(1))
        if not settings.size:
            return bounded
        rng, size = np.random.default_rng(0), self.evaluator.size
        moves = rng.random((WILD_POINTS, size)) < np.geomspace(1 / size, 1, WILD_POINTS)[:, None]
        jumps = moves * rng.choice([-1, 1], moves.shape) * 10 ** rng.uniform(3, 30, moves.shape)
        points = np.stack([self.draws[i][0][0] + jumps for i in settings])
        for i, wild in zip(
            settings, self.evaluator.quantities(points, self.hyper[settings]), strict=True
        ):
            low, high, values = np.fmin.reduce(wild), np.fmax.reduce(wild), self.draws[i][1]
            # One share among many is seldom driven all the way to 1.
            is_share = (low >= 0) & (high <= 1)
            low, high = np.where(is_share, 0, low), np.where(is_share, 1, high)
            holds = (low <= values.min(1)) & (values.max(1) <= high)
            bounded[i] = wanted[i] & holds & (high - low < LARGEST_BOUND)
        return bounded


def _paths(
    setting: int, positions: np.ndarray, values: np.ndarray, wanted: np.ndarray
) -> list[_Path]:
    """From the farthest extremes: along the coordinate that drives each, and along all that share in it."""
    if not wanted.any():
        return []
    centre, spread, paths = positions.mean(0), positions.std(0), []
    offsets = values[wanted] - values[wanted].mean(1, keepdims=True)
    offsets /= offsets.std(1, keepdims=True)
    reaches = np.concatenate([offsets.max(1), -offsets.min(1)])
    for side, i in zip(
        *np.divmod(np.argsort(-reaches)[: 2 * MOST_FOLLOWED], len(offsets)), strict=True
    ):
        outwards = -offsets[i] if side else offsets[i]
        quantity, start = np.flatnonzero(wanted)[i], positions[outwards.argmax()]
        extremes = positions[np.argpartition(outwards, -EXTREME_DRAWS)[-EXTREME_DRAWS:]]
        drive = np.nan_to_num(np.abs(extremes.mean(0) - centre) / spread)
        leading, sharing = drive == drive.max(), drive >= drive.max() / 2
        for moving in (leading, sharing)[: 1 + (sharing.sum() > leading.sum())]:
            paths.append(_Path(setting, quantity, start, moving * (start - centre)))
    return paths


def _first_axes(paths: Iterable[_Path], most: int) -> list[_Path]:
    """For each setting, the first path along each of its first few axes."""
    chosen: dict[int, dict[int, _Path]] = {}
    for path in paths:
        if path.axis is not None and len(own := chosen.setdefault(path.setting, {})) < most:
            own.setdefault(path.axis, path)
    return [path for own in chosen.values() for path in own.values()]


def _lines(positions: np.ndarray, axis: int | None) -> np.ndarray:
    """Points with axes (line, point, coordinate), through draws from different chains."""
    through = positions[(np.arange(LINES) * 2 + 1) * len(positions) // (2 * LINES + 1)]
    points = through[:, None].repeat(len(_ALONG), 1)
    low, middle, high = np.quantile(positions[::4, axis], [0.25, 0.5, 0.75])
    points[..., axis] = middle + (high - low) / 2 * np.sinh(_ALONG)
    return points
