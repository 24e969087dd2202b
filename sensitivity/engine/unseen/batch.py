"""Some settings' draws and estimates, and the directions in which their extremes lie."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sensitivity.engine.programs import Programs
from sensitivity.stats.summaries import Columns

MOST_EXTREMES = 24
EXTREME_DRAWS = 16
VALUES_AT_ONCE = 4_000_000


class Path(NamedTuple):
    """The way on from a quantity's extreme draw. `direction` is its offset from the centre."""

    setting: int
    quantity: int
    start: np.ndarray
    direction: np.ndarray
    axis: int | None
    """The coordinate that moves, if only one does."""


@dataclass(frozen=True)
class Batch:
    """For each setting: positions as (draw, coordinate), and values as (quantity, draw)."""

    programs: Programs
    quantities: slice
    """Which of the model's the batch is about."""
    hyper: np.ndarray
    positions: list[np.ndarray]
    values: list[np.ndarray]
    columns: Columns

    def zeros(self, count: int) -> np.ndarray:
        """So many arrays with axes (setting, quantity)."""
        return np.zeros((count, *self.columns["median"].shape))

    def values_at(self, points: np.ndarray, hyper: np.ndarray) -> np.ndarray:
        """The batch's quantities, at points with axes (setting, ..., coordinate)."""
        flat = points.reshape(-1, points.shape[-1])
        hyper = hyper.repeat(len(flat) // len(hyper), 0)
        step = max(1, VALUES_AT_ONCE // self.programs.quantity_count)
        parts = (slice(start, start + step) for start in range(0, len(flat), step))
        values = [
            self.programs.quantities(flat[i], hyper[i])[:, self.quantities].copy() for i in parts
        ]
        return np.concatenate(values).reshape(*points.shape[:-1], -1)

    def far(self, setting: int, values: np.ndarray, beyond: float) -> tuple[np.ndarray, np.ndarray]:
        """Offsets from the medians, along the last axis, and how far each counts as lying `beyond`
        so many robust sds. That rises gradually from 0 to 1, since a step would upset a coarse grid."""
        offsets = values - self.columns["median"][setting]
        offsets = np.where(np.abs(offsets) < 1e150, offsets, 0)
        scores = np.abs(offsets) / np.maximum(self.columns["robust_sd"][setting], 1e-150)
        return offsets, np.clip(scores - beyond + 0.5, 0, 1)

    def paths(self, setting: int, wanted: np.ndarray) -> list[Path]:
        """From the farthest extremes of the wanted quantities: along the coordinate that drives
        each, and along all that share in it."""
        if not wanted.size:
            return []
        positions, offsets = self.positions[setting], self.values[setting][wanted]
        centre, spread, paths = positions[::4].mean(0), positions[::4].std(0), []
        offsets = (offsets - offsets.mean(1, keepdims=True)) / offsets.std(1, keepdims=True)
        farthest = np.argsort(np.r_[-offsets.max(1), offsets.min(1)])[:MOST_EXTREMES]
        sides, rows = np.divmod(farthest, len(wanted))
        outwards = offsets[rows] * (1 - 2 * sides[:, None])
        extremes = positions[np.argpartition(outwards, -EXTREME_DRAWS)[:, -EXTREME_DRAWS:]]
        drives = np.nan_to_num(np.abs(extremes.mean(1) - centre) / spread)
        starts = positions[outwards.argmax(1)]
        for quantity, start, drive in zip(wanted[rows], starts, drives, strict=True):
            axis, sharing = int(drive.argmax()), drive >= drive.max() / 2
            leading = np.arange(len(drive)) == axis
            paths.append(Path(setting, quantity, start, leading * (start - centre), axis))
            if sharing.sum() > 1:
                paths.append(Path(setting, quantity, start, sharing * (start - centre), None))
        return paths

    def along(self, paths: list[Path], steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points at these multiples of each path's direction, and how far its quantity is from its
        median there. The axes are (path, step, ...)."""
        settings, quantities, starts, directions, _ = map(np.array, zip(*paths, strict=True))
        points = starts[:, None] + steps[:, None] * directions[:, None]
        values = self.values_at(points, self.hyper_of(paths))
        own = values[np.arange(len(paths)), :, quantities]
        return points, np.abs(own - self.columns["median"][settings, quantities, None])

    def hyper_of(self, paths: list[Path]) -> np.ndarray:
        return self.hyper[[path.setting for path in paths]]


def first_axes(paths: Iterable[Path], most: int) -> list[Path]:
    """For each setting, the first path along each of its first few axes."""
    chosen: dict[int, dict[int, Path]] = {}
    for path in paths:
        if path.axis is not None and len(own := chosen.setdefault(path.setting, {})) < most:
            own.setdefault(path.axis, path)
    return [path for own in chosen.values() for path in own.values()]
