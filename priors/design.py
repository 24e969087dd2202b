"""Axes of varied names, and the designs that turn them into a table of settings."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from priors.errors import StudyError

MAX_SETTINGS = 200_000

Value = bool | int | float | str
Values = dict[str, Value]


@dataclass(frozen=True)
class Axis:
    """One varied name: its base value, its grid, and its range if it is continuous."""

    base: Value
    points: tuple[Value, ...]
    limits: tuple[float, float] | None = None
    log: bool = False

    @classmethod
    def listed(cls, values: Sequence[Value], base: Value | None = None) -> "Axis":
        """An axis of separate values; the first is the base unless another is given."""
        return cls(values[0] if base is None else base, tuple(dict.fromkeys(values)))

    @classmethod
    def spanning(cls, base: float, low: float, high: float, count: int, log: bool) -> "Axis":
        """An axis of `count` evenly spaced points, on a log scale if asked."""
        spaced = np.geomspace(low, high, count) if log else np.linspace(low, high, count)
        # Rounding makes 4.999999999999999 the 5 that was meant, so a base on the grid is found.
        digits = 13 - math.ceil(math.log10(max(abs(low), abs(high))))
        points = [float(f"{x:.13g}") if log else round(x, digits) + 0.0 for x in spaced.tolist()]
        points = [base if math.isclose(x, base, rel_tol=1e-11) else x for x in points]
        return cls(base, tuple(points), (low, high), log)

    @property
    def is_logarithmic(self) -> bool:
        """Whether to draw the axis on a log scale: it has one, or its values span a factor of 20."""
        if self.limits is not None:
            return self.log and float(self.base) > 0
        numbers = [x for x in (self.base, *self.points) if not isinstance(x, str | bool) and x > 0]
        return len(numbers) > len(self.points) and max(numbers) >= 20 * min(numbers)

    @property
    def span(self) -> tuple[float, float]:
        """The least and greatest of a numeric axis's values, the base included."""
        numbers = [float(x) for x in (self.base, *self.points)]
        return min(numbers), max(numbers)

    def holds(self, value: Any) -> bool:
        """Whether a value is within the limits or, with none, among the points."""
        if self.limits is None:
            return value in self.points
        return bool(self.limits[0] <= value <= self.limits[1])

    def along(self, fraction: float) -> float:
        """The value at a share of the way along the span, on the axis's own scale."""
        return _between(*self.span, fraction, self.is_logarithmic)

    def fraction(self, value: float, ends: tuple[float, float] | None = None) -> float:
        """The inverse of `along`, or of `at` if given the limits."""
        is_log = self.log if ends else self.is_logarithmic
        low, high, x = map(math.log if is_log else float, (*(ends or self.span), value))
        return (x - low) / (high - low)

    def at(self, fraction: np.ndarray) -> list[Value]:
        """Map numbers in [0, 1) to values: through the range, or evenly over the listed ones."""
        if self.limits is None:
            return [self.points[i] for i in (fraction * len(self.points)).astype(int)]
        return [_between(*self.limits, share, self.log) for share in fraction.tolist()]


def _between(low: float, high: float, share: float, log: bool) -> float:
    return float(low * (high / low) ** share if log else low + (high - low) * share)


def lay_out(axes: Mapping[str, Axis], design: str, size: int | None, seed: int) -> list[Values]:
    """List a design's settings, the base first. Repeats are left to the caller."""
    base = {name: axis.base for name, axis in axes.items()}
    if design == "one-at-a-time":
        limit_settings(sum(len(axis.points) for axis in axes.values()))
        return [base, *(base | {name: x} for name, axis in axes.items() for x in axis.points)]
    if design == "grid" or not axes:
        limit_settings(math.prod(len(axis.points) for axis in axes.values()))
        rows = itertools.product(*(axis.points for axis in axes.values()))
        return [base, *(dict(zip(axes, row, strict=True)) for row in rows)]

    from scipy.stats import qmc  # half a second to import, and grids do without

    assert size is not None
    limit_settings(size)
    rng = np.random.default_rng(seed)
    if design == "sobol":
        unit = qmc.Sobol(len(axes), rng=rng).random_base2(math.ceil(math.log2(size)))[:size]
    else:
        unit = qmc.LatinHypercube(len(axes), rng=rng).random(size)
    columns = [axis.at(column) for axis, column in zip(axes.values(), unit.T, strict=True)]
    return [base, *(dict(zip(axes, row, strict=True)) for row in zip(*columns, strict=True))]


def limit_settings(count: int) -> None:
    """Refuse a design that is too large, before it is built."""
    if count > MAX_SETTINGS:
        raise StudyError(
            f"The design has {count:,} settings, and the limit is {MAX_SETTINGS:,}. "
            'Use design = "sobol" with a size such as 1024, or design = "one-at-a-time".'
        )
