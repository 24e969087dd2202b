"""Some settings' draws and estimates, and the directions in which their extremes lie."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from runners.target import Hyper
from sensitivity.engine.programs import Programs
from sensitivity.engine.some_quantities import some_quantities
from sensitivity.stats.summaries import Columns

MOST_EXTREMES = 24
EXTREME_DRAWS = 16
# Either side of a Cauchy's 95% interval is 8.6 robust sds long.
LONGEST_SIDE = 10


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
    programs: Programs
    quantities: slice
    """Which of the model's the batch is about."""
    hyper: Hyper
    positions: list[Float[np.ndarray, "draw coordinate"]]
    values: list[Float[np.ndarray, "quantity draw"]]
    columns: Columns

    def zeros(self, count: int) -> Float[np.ndarray, "count setting quantity"]:
        return np.zeros((count, *self.columns["median"].shape))

    def values_at(
        self, points: Float[np.ndarray, "setting *point coordinate"], hyper: Hyper
    ) -> Float[np.ndarray, "setting *point quantity"]:
        return some_quantities(self.programs, self.quantities, points, hyper)

    def yardstick(self, setting: int) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the unit that `far` takes. Beside a spike the robust sd is next to 0, and
        what is far would begin amid the draws."""
        median, lower, upper, robust_sd = (
            self.columns[name][setting] for name in ("median", "lower", "upper", "robust_sd")
        )
        return median, np.fmax(robust_sd, np.fmax(upper - median, median - lower) / LONGEST_SIDE)

    def paths(self, setting: int, wanted: np.ndarray) -> list[Path]:
        """From the farthest extremes of the wanted quantities: along the coordinate that drives
        each, and along all that share in it."""
        if not wanted.size:
            return []
        positions, values = self.positions[setting], self.values[setting][wanted]
        centre, spread, paths = positions[::4].mean(0), positions[::4].std(0), []
        reach = (np.stack([values.max(1), values.min(1)]) - values.mean(1)) / values.std(1)
        farthest = np.argsort(np.r_[-reach[0], reach[1]])[:MOST_EXTREMES]
        sides, rows = np.divmod(farthest, len(wanted))
        outwards = values[rows] * (1 - 2 * sides[:, None])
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

    def hyper_of(self, paths: list[Path]) -> Hyper:
        return self.hyper[[path.setting for path in paths]]


def far(
    values: np.ndarray, median: np.ndarray, robust_sd: np.ndarray, beyond: float
) -> tuple[np.ndarray, np.ndarray]:
    """Offsets from the median, and how far each counts as lying `beyond` so many robust sds.

    That rises gradually from 0 to 1, since a step would upset a coarse grid.
    """
    offsets = values - median
    offsets = np.where(np.abs(offsets) < 1e150, offsets, 0)
    scores = np.abs(offsets) / np.maximum(robust_sd, 1e-150)
    return offsets, np.clip(scores - (beyond - 0.5), 0, 1)


def first_axes(paths: Iterable[Path], most: int) -> list[Path]:
    """For each setting, the first path along each of its first few axes."""
    chosen: dict[int, dict[int, Path]] = {}
    for path in paths:
        if path.axis is not None and len(own := chosen.setdefault(path.setting, {})) < most:
            own.setdefault(path.axis, path)
    return [path for own in chosen.values() for path in own.values()]
