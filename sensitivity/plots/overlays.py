"""Overlaid densities and CDFs: a legend for few settings, a colour bar and a band for many."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.lines import Line2D

from priors.errors import StudyError
from sensitivity.columns import OK, REWEIGHTED, SAMPLED
from sensitivity.plots import guides, style
from sensitivity.plots.samples import FEW_DRAWS, Samples
from sensitivity.results import choosing
from sensitivity.results.record import Record
from sensitivity.stats import kde

MOST_IN_LEGEND = 8
MOST_COLOURED = 32
MOST_IN_BAND = 240
POINTS = 600
# A curve within this CJS distance of the base's would lie under it, so it is dashed over it.
HIDDEN_BY_BASE = 0.03
# From here on, every float32 is a whole number.
ALWAYS_WHOLE = 2**23
_ENDS = np.array([0, 0.005, 0.25, 0.75, 0.995, 1])

Curve = tuple[np.ndarray, np.ndarray]
Shape = Callable[[np.ndarray], Curve]


def density_of(ascending: np.ndarray) -> Curve:
    is_constant = np.ptp(ascending) <= 1e-12 * abs(ascending[0])
    if is_constant or np.array_equal(ascending, ascending.round()):
        values, counts = np.unique(ascending, return_counts=True)
        if is_constant or np.abs(values).max() < ALWAYS_WHOLE or counts.mean() > 2:
            return values.repeat(3), np.outer(counts / len(ascending), [0, 1, 0]).ravel()
    return kde.density(ascending)


def _cdf(ascending: np.ndarray) -> Curve:
    ranks = np.linspace(0, len(ascending) - 1, POINTS).round().astype(int)
    return ascending[ranks], ranks / (len(ascending) - 1)


def extent_of(ascending: np.ndarray) -> np.ndarray:
    """The least draw, the ends of the part that is worth showing, and the greatest."""
    ends = ascending[(_ENDS * (len(ascending) - 1)).round().astype(int)]
    reach = 3 * (ends[3] - ends[2]) or np.inf  # a heavy tail would flatten everything else
    low, high = max(ends[1], ends[2] - reach), min(ends[4], ends[3] + reach)
    return np.array([ends[0], low, high, ends[-1]])


def frame(ax: Axes, extents: list[np.ndarray]) -> None:
    if not extents:
        return
    (least, low, _, _), (_, _, high, most) = np.min(extents, 0), np.max(extents, 0)
    if (margin := 0.04 * (high - low)) > 0:
        is_lumpy = (least, most) == (round(least), round(most))
        limits = (low - margin, high + margin)
        ax.set_xlim(
            limits if is_lumpy else np.clip(limits, least - margin / 100, most + margin / 100)
        )


def plot_density(
    record: Record,
    quantity: str,
    ax: Axes | None,
    settings: Sequence[int] | None,
    by: str | None,
    priors: bool,
) -> Axes:
    overlay = _Overlay(record, quantity, style.axes(ax), density_of, right=0.0)
    overlay.draw(settings, by)
    overlay.ax.set_ylim(0, overlay.ax.get_ylim()[1])
    if priors:
        overlay.add_priors()
    return overlay.finish("Density" if priors else "Posterior density")


def plot_cdf(
    record: Record, quantity: str, ax: Axes | None, settings: Sequence[int] | None, by: str | None
) -> Axes:
    overlay = _Overlay(record, quantity, style.axes(ax), _cdf, right=1.0)
    overlay.draw(settings, by)
    overlay.ax.set_ylim(0, 1.01)
    return overlay.finish("Posterior cumulative probability")


class _Overlay:
    def __init__(self, record: Record, quantity: str, ax: Axes, shape: Shape, right: float) -> None:
        self.record, self.quantity, self.ax = record, record.spelt(quantity), ax
        self.shape, self.right = shape, right
        self.entries: style.Entries = []
        self.colours: dict[int, Any] = {}
        self.extents: list[np.ndarray] = []
        self.curves: dict[int, Curve] = {}
        self.rows = record.rows(quantity)
        self.samples = Samples(record, quantity, self.rows[self.rows["status"] == OK])
        self.least_draws = FEW_DRAWS

    def draw(self, settings: Sequence[int] | None, by: str | None) -> None:
        rows = self.rows
        rows = rows if settings is None else rows[rows["setting"].isin([0, *settings])]
        drawable = rows[rows["median"].notna()]
        with self.record.stored_draws.opened():
            if len(drawable) <= MOST_IN_LEGEND and by is None:
                self._named(drawable)
                shown = len(drawable)
            else:
                trusted = drawable[(drawable["status"] == OK) | (drawable["setting"] == 0)]
                self._crowd(trusted, by)
                shown = len(trusted)
        if self.least_draws < FEW_DRAWS:
            self.entries.append(style.remark(f"some curves rest on {self.least_draws} draws"))
        self.entries += style.left_out(len(rows) - shown)
        frame(self.ax, self.extents)
        self.entries += guides.draw(self.ax, guides.of_quantity(self.record, self.quantity), True)

    def add_priors(self) -> None:
        if "prior" not in self.record.slots:
            raise StudyError(
                "This result holds no prior draws: it was run without predictive checks."
            )
        found = False
        for setting in self.record.slots["prior"].keys() & self.colours.keys():
            ascending = np.sort(self.record.draws(self.quantity, setting, "prior"), axis=None)
            if found_here := bool(np.isfinite(ascending).all()):
                self.ax.plot(
                    *self.shape(ascending),
                    color=self.colours[setting],
                    linestyle=":",
                    linewidth=1.3,
                )
            found |= found_here
        key = Line2D([], [], color="grey", linestyle=":" if found else "")
        self.entries.append((key, "priors" if found else "the priors are improper"))

    def finish(self, label: str) -> Axes:
        self.ax.set(xlabel=style.titled(self.record, self.quantity), ylabel=label)
        style.legend(self.ax, self.entries)
        return self.ax

    def _curve(self, setting: int) -> Curve:
        if setting in self.curves:
            return self.curves[setting]
        ascending = self.samples.ascending(setting)
        self.least_draws = min(self.least_draws, len(ascending))
        self.extents.append(extent_of(ascending))
        self.curves[setting] = self.shape(ascending)
        return self.curves[setting]

    def _line(self, setting: int, look: dict[str, Any]) -> Line2D:
        self.colours[setting] = look["color"]
        return self.ax.plot(*self._curve(setting), **look)[0]

    def _named(self, rows: pd.DataFrame, warm: bool = False) -> None:
        short = len(self.record.varied) > 2 or len(self.record.settings) > MOST_IN_LEGEND
        for index, (setting, status, method, distance) in enumerate(
            rows[["setting", "status", "method", "cjs"]].to_numpy()
        ):
            look = style.BASE_LINE if setting == 0 else style.line_style(index - 1, warm)
            if setting and distance < HIDDEN_BY_BASE:
                look = look | {"zorder": 6, "linestyle": (3 * index, (3, 4))}
            line = self._line(setting, look if status == OK else look | {"alpha": 0.45})
            remark = f" [{status}]" if status != OK else f" [{method}]" if method != SAMPLED else ""
            self.entries.append((line, self.record.label(setting, short=short) + remark))

    def _crowd(self, rows: pd.DataFrame, by: str | None) -> None:
        """Colour the base scenario by one name, name the other scenarios, and shade the range."""
        own = rows[rows["scenario"] == "base"]
        names = (
            [by]
            if by
            else choosing.by_influence(self.record, own, ["lower", "median", "upper"])[:1]
        )
        choosing.check_names(self.record, names)
        named = rows.drop_duplicates("scenario").head(MOST_IN_LEGEND)
        if names and (own := own.dropna(subset=names)).shape[0] > 1:
            sliced = choosing.others_at_base(self.record, own, names)
            self._coloured(
                choosing.evenly(sliced if len(sliced) > 2 else own, names, MOST_COLOURED), names[0]
            )
        self._named(named, warm=True)
        if len(rows) > len(self.colours):
            self._band(rows)

    def _coloured(self, rows: pd.DataFrame, name: str) -> None:
        is_log = style.is_log(self.record, name)
        scale = ScalarMappable(
            (LogNorm if is_log else Normalize)(rows[name].min(), rows[name].max()), style.LINE_MAP
        )
        for setting, value in zip(rows["setting"], rows[name], strict=True):
            self._line(setting, {"color": scale.to_rgba(value), "linewidth": 1.0, "alpha": 0.9})
        bar = self.ax.figure.colorbar(
            scale, ax=self.ax, label=style.titled(self.record, name), pad=0.02
        )
        bar.ax.axhline(self.record.about["axes"][name]["base"], color="black", linewidth=2.2)
        if is_log:
            style.plain_log_ticks(bar.ax.yaxis)

    def _band(self, rows: pd.DataFrame) -> None:
        widths = rows.assign(width=rows["upper"] - rows["lower"])
        spread = (
            choosing.evenly(widths, by, MOST_IN_BAND // 4)
            for by in ("lower", "median", "upper", "width")
        )
        chosen = rows if len(rows) <= MOST_IN_BAND else pd.concat(spread)
        curves = [self._curve(setting) for setting in {*chosen["setting"], *self.colours}]
        grid = np.quantile(np.concatenate([x for x, _ in curves]), np.linspace(0, 1, POINTS))
        # Beside a boundary, a curve's first draw is not where its density starts.
        slack = [np.ptp(x) / 100 for x, _ in curves]
        heights = [
            np.interp(
                grid,
                np.r_[x[0] - gap, x, x[-1] + gap],
                np.r_[y[0], y, y[-1]],
                left=0.0,
                right=self.right,
            )
            for (x, y), gap in zip(curves, slack, strict=True)
        ]
        band = self.ax.fill_between(
            grid, np.min(heights, 0), np.max(heights, 0), color=style.BAND, linewidth=0
        )
        reweighted = (rows["method"] == REWEIGHTED).sum()
        remark = f" ({reweighted:,} reweighted)" if reweighted else ""
        self.entries.append((band, f"range over {len(rows):,} priors{remark}"))
