"""An estimate or a Bayes factor against one varied name, against two, or setting by setting."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import CenteredNorm, ListedColormap
from matplotlib.patches import Patch

from priors.errors import StudyError, unknown
from sensitivity.columns import ERROR_OF, OK, REWEIGHTED
from sensitivity.conclusions.estimates import estimate_column
from sensitivity.plots import guides, style
from sensitivity.plots.guides import Guide
from sensitivity.plots.style import Entries
from sensitivity.results import choosing
from sensitivity.results.record import Record, by_setting
from sensitivity.results.wording import number

MOST_IN_FOREST = 30
MOST_MARKERS = 40
ERRORS_PER_SCALE = 30
Against = str | Sequence[str] | None


@dataclass(frozen=True)
class Measure:
    """Rows with a `value` between `lower` and `upper`. A log ratio is labelled as the ratio."""

    rows: pd.DataFrame
    label: str
    interval: str
    is_log_ratio: bool = False
    guides: Sequence[Guide] = ()
    marks: dict[str, float] = field(default_factory=dict)
    """Values of the varied name to mark on a curve."""
    classes: dict[str, str] = field(default_factory=dict)
    """If the values are codes, the name and colour of each."""

    @property
    def noise(self) -> float:
        """The usual Monte Carlo error of a value."""
        return float(self.rows["error"].median())


def plot_estimate(record: Record, quantity: str, against: Against, ax: Axes | None) -> Axes:
    rows = record.rows(quantity)
    centre = estimate_column(record, rows)
    label = f"Posterior {centre} of {style.titled(record, quantity)}"
    rows = rows.assign(value=rows[centre], error=rows[ERROR_OF[centre]])
    return _plot_quantity(record, quantity, Measure(rows, label, record.interval_name), against, ax)


def plot_averaged(record: Record, quantity: str, against: Against, ax: Axes | None) -> Axes:
    table = record.table("averaged", plain=False)
    if (rows := table[table["quantity"] == record.spelt(quantity)]).empty:
        raise unknown("averaged quantity", quantity, table["quantity"].unique())
    rows = record.labelled(rows.drop(columns=["scenario", *record.varied]))
    rows = by_setting(rows)
    centre = "median" if rows["mean"][rows["status"] == OK].isna().any() else "mean"
    label = f"Model-averaged {centre} of {style.titled(record, quantity)}"
    rows = rows.assign(value=rows[centre], error=rows[ERROR_OF[centre]])
    return _plot_quantity(record, quantity, Measure(rows, label, record.interval_name), against, ax)


def _plot_quantity(
    record: Record, quantity: str, measure: Measure, against: Against, ax: Axes | None
) -> Axes:
    own = guides.of_quantity(record, record.spelt(quantity))
    return plot_measure(record, replace(measure, guides=own), against, ax)


def bayes_factor_rows(
    record: Record, numerator: str | None, denominator: str | None = None
) -> tuple[pd.DataFrame, tuple[str, str]]:
    """One comparison's rows, indexed by setting, and what to call its two sides."""
    table = record.table("bayes_factors")
    numerator = numerator or table["numerator"].iloc[0]
    if denominator is not None:
        turned = table.rename(columns={"numerator": "denominator", "denominator": "numerator"})
        table = pd.concat([table, turned.assign(log_bf=-table["log_bf"])])
    if (rows := table[table["numerator"] == numerator]).empty:
        raise unknown("numerator", str(numerator), table["numerator"])
    known, denominator = rows["denominator"], denominator or rows["denominator"].iloc[0]
    if (rows := rows[known == denominator]).empty:
        raise unknown("denominator", denominator, known, f"for {numerator}")
    rows = by_setting(rows)
    if not record.about["hypotheses"]:
        return rows, ("each prior", "the base prior")
    top, bottom = (style.literal(record.display(side)) for side in (numerator, denominator))
    return rows, (top, bottom)


def plot_bayes_factors(
    record: Record,
    against: Against,
    numerator: str | None,
    ax: Axes | None,
    denominator: str | None = None,
) -> Axes:
    rows, (top, bottom) = bayes_factor_rows(record, numerator, denominator)
    value, error = rows["log_bf"] / np.log(10), rows["mcse"] / np.log(10)
    margin = style.INTERVAL_ERRORS * error
    rows = rows.assign(value=value, error=error, lower=value - margin, upper=value + margin)
    measure = Measure(
        rows,
        f"Bayes factor: {top} over {bottom}",
        "95% Monte Carlo interval",
        True,
        guides.evidence_bands(),
    )
    return plot_measure(record, measure, against, ax)


def names_for(record: Record, measure: Measure, against: Against) -> list[str]:
    """What a plot's axes are. With no name, the settings are listed."""
    rows = measure.rows
    if against is not None:
        names = [against] if isinstance(against, str) else list(against)
    elif len(rows) <= MOST_IN_FOREST // 3 and rows["scenario"].nunique() > 1:
        names = []
    else:
        names = choosing.by_influence(record, rows, ["value"])[:1]
    choosing.check_names(record, names)
    if len(names) > 2 or len(set(names)) < len(names):
        raise StudyError("A plot can show one varied name, or two different ones.")
    return names


def plot_measure(record: Record, measure: Measure, against: Against, ax: Axes | None) -> Axes:
    rows, names, ax = measure.rows, names_for(record, measure, against), style.axes(ax)
    trusted = rows[rows["status"] == OK]
    if trusted.empty:
        style.explain(ax, rows["reason"].iloc[0])
        entries = []
    elif not names:
        entries = _forest(record, measure, trusted, ax)
    elif len(names) == 1:
        entries = _curves(record, measure, trusted, names[0], ax)
    else:
        entries = _surface(record, measure, trusted, names, ax)
    entries += style.left_out(len(rows) - len(trusted))
    if reweighted := (trusted["method"] == REWEIGHTED).sum():
        entries.append(style.remark(f"{reweighted:,} of {len(rows):,} priors reweighted"))
    style.legend(ax, entries)
    return ax


def _forest(record: Record, measure: Measure, rows: pd.DataFrame, ax: Axes) -> Entries:
    if len(rows) > MOST_IN_FOREST:
        rows = pd.concat(
            [rows.head(1), choosing.evenly(rows.iloc[1:], "value", MOST_IN_FOREST - 1)]
        )
    heights = np.arange(len(rows))
    bars = ax.hlines(heights, rows["lower"], rows["upper"], color=style.COLOURS[0])
    ax.plot(rows["value"], heights, "o", color=style.COLOURS[0])
    if 0 in rows.index:
        ax.plot(rows["value"].iloc[0], 0, **style.BASE_MARK)
    ax.set_yticks(
        heights,
        [style.literal(record.label(s, short=True)) for s in rows["setting"]],
        fontsize="small",
    )
    ax.set(xlabel=measure.label, ylim=(len(rows) - 0.5, -0.5))
    entries = guides.draw(ax, measure.guides, upright=True)
    if measure.is_log_ratio:
        ratio_ticks(ax.xaxis)
    is_seen = style.is_visible(ax, rows["upper"] - rows["lower"], upright=True)
    return [(bars, measure.interval)] * is_seen + entries


def _curves(record: Record, measure: Measure, rows: pd.DataFrame, name: str, ax: Axes) -> Entries:
    entries: Entries = []
    sliced = choosing.others_at_base(record, rows, [name])
    on_a_line, in_all = (each.groupby("scenario")[name].nunique().max() for each in (sliced, rows))
    is_scattered = not on_a_line > 1 and in_all > 1
    groups = list((rows if is_scattered else sliced).groupby("scenario", sort=False))
    band = None
    for index, (scenario, own) in enumerate(groups[: len(style.COLOURS)]):
        own = own.sort_values(name)
        line, interval = _curve(ax, measure, own, name, index, is_scattered)
        if index == 0 and interval is not None:
            band = interval, own["upper"] - own["lower"]
        if len(groups) > 1:
            entries.append((line, "as written" if scenario == "base" else record.display(scenario)))
    if 0 in rows.index and pd.notna(rows.at[0, name]):
        entries += _base_mark(ax, record.about["axes"][name]["base"], rows.at[0, "value"])
    name_axis(record, name, ax, is_scattered)
    ax.set_ylabel(measure.label)
    entries += guides.draw(ax, measure.guides)
    for label, value in measure.marks.items():
        entries.append((ax.axvline(value, color="black", linewidth=0.9, linestyle=":"), label))
    if measure.is_log_ratio:
        ratio_ticks(ax.yaxis)
    if band and style.is_visible(ax, band[1]):
        entries.insert(0, (band[0], measure.interval))
    return entries


def _curve(
    ax: Axes, measure: Measure, rows: pd.DataFrame, name: str, index: int, is_scattered: bool
) -> tuple[Artist, Artist | None]:
    """Draw one scenario. Return what stands for it, and for its interval, in a legend."""
    look, interval = style.line_style(index), None
    if rows[name].isna().all():
        look["linestyle"] = 0, (2, 2 + index)
        return ax.axhline(rows["value"].iloc[0], **look), None
    if index and len(rows) == 1:
        look |= style.RING | {"markersize": 12 + index / 2}
        return ax.plot(rows[name], rows["value"], **look)[0], None
    if is_scattered:
        some = choosing.evenly(rows, name, 10 * MOST_MARKERS)
        if index == 0:
            interval = ax.vlines(some[name], some["lower"], some["upper"], color=style.BAND)
        [line] = ax.plot(some[name], some["value"], ".", color=look["color"], markersize=4)
        return line, interval
    marker = "o" if len(rows) <= MOST_MARKERS else ""
    [line] = ax.plot(rows[name], rows["value"], marker=marker, markersize=3.5, **look)
    if index == 0 or measure.is_log_ratio:
        shade: dict[str, Any] = {"color": look["color"], "alpha": 0.18, "linewidth": 0}
        return line, ax.fill_between(rows[name], rows["lower"], rows["upper"], **shade)
    look["linewidth"] = 0.6
    ax.plot(rows[name], rows[["lower", "upper"]], **look)
    return line, None


def name_axis(record: Record, name: str, ax: Axes, is_scattered: bool) -> None:
    ax.set_xlabel(style.titled(record, name) + ("" if is_scattered else held(record, [name])))
    if style.is_log(record, name):
        ax.set_xscale("log")
        style.plain_log_ticks(ax.xaxis)


def _surface(
    record: Record, measure: Measure, rows: pd.DataFrame, names: list[str], ax: Axes
) -> Entries:
    own = rows.dropna(subset=names)
    if own.empty:
        raise StudyError(f"No scenario with rows that are ok uses both {names[0]} and {names[1]}.")
    own = own[own["scenario"] == own["scenario"].iloc[0]]
    sliced = choosing.others_at_base(record, own, names)
    others = held(record, names) if len(sliced) > 3 else ""
    own = sliced if len(sliced) > 3 else own
    logs = [style.is_log(record, name) for name in names]
    ax.set(xscale="log" if logs[0] else "linear", yscale="log" if logs[1] else "linear")
    image: Any
    look = _colours(measure, own["value"])
    # A base off the grid would add a row and a column that are empty but for itself.
    on_grid = own[
        np.logical_and(*(own.groupby(name)["value"].transform("size") > 1 for name in names))
    ]
    sides = on_grid[names].nunique()
    if sides.min() > 1 and sides.prod() <= 2 * len(on_grid):
        cells = on_grid.pivot_table("value", index=names[1], columns=names[0])
        edges = map(_cell_edges, (cells.columns, cells.index), logs)
        image = ax.pcolormesh(*edges, cells.to_numpy(), rasterized=True, **look)
    else:
        size = np.clip(12_000 / len(own), 4, 80)
        image = ax.scatter(
            own[names[0]], own[names[1]], size, own["value"], linewidths=0, rasterized=True, **look
        )
    if not measure.classes:
        bar = ax.figure.colorbar(image, ax=ax, label=measure.label, pad=0.02)
        if measure.is_log_ratio:
            ratio_ticks(bar.ax.yaxis)
    ax.set(xlabel=style.titled(record, names[0]) + others, ylabel=style.titled(record, names[1]))
    for axis, is_log in zip((ax.xaxis, ax.yaxis), logs, strict=True):
        if is_log:
            style.plain_log_ticks(axis)
    classes = enumerate(measure.classes.items())
    keys: Entries = [(Patch(color=c), k) for i, (k, c) in classes if (own["value"] == i).any()]
    return keys + _base_mark(ax, *(record.about["axes"][name]["base"] for name in names))


def _colours(measure: Measure, values: pd.Series) -> dict[str, Any]:
    """A colour scale so wide that Monte Carlo noise alone does not show as a pattern."""
    if colours := list(measure.classes.values()):
        return {"cmap": ListedColormap(colours), "vmin": 0, "vmax": len(colours) - 1}
    low, high, least = values.min(), values.max(), ERRORS_PER_SCALE * measure.noise
    if measure.is_log_ratio and low < 0 < high:
        return {"cmap": "PuOr", "norm": CenteredNorm(halfrange=np.fmax(max(-low, high), least / 2))}
    margin = np.fmax(least - (high - low), 0) / 2
    return {"cmap": "viridis", "vmin": low - margin, "vmax": high + margin}


def _base_mark(ax: Axes, x: float, y: float) -> Entries:
    return [(ax.plot(x, y, **style.BASE_MARK)[0], "base")]


def _cell_edges(centres: pd.Index, is_log: bool) -> np.ndarray:
    x = np.log(centres.to_numpy(float)) if is_log else centres.to_numpy(float)
    middles = (x[1:] + x[:-1]) / 2
    edges = np.r_[2 * x[0] - middles[0], middles, 2 * x[-1] - middles[-1]]
    return np.asarray(np.exp(edges) if is_log else edges)


def held(record: Record, names: list[str]) -> str:
    """The other names of the first scenario that moves these."""
    counts = record.settings.groupby("scenario", sort=False)[record.varied].nunique()
    own = counts.loc[(counts[names] > 1).all(axis=1).idxmax()]
    others = {
        n: axis["base"] for n, axis in record.about["axes"].items() if n not in names and own[n] > 1
    }
    if len(others) > 2:
        return " (the others at base)"
    values = ", ".join(f"{record.display(name)} = {number(base)}" for name, base in others.items())
    return f" (at {style.literal(values)})" if others else ""


def ratio_ticks(axis: Axis) -> None:
    """Label an axis of base-10 logarithms with the ratios, which may be beyond any float."""
    low, high = sorted(axis.get_view_interval())
    if high - low > 3:
        axis.set_major_locator(ticker.MaxNLocator(7, integer=True))
    elif max(abs(low), abs(high)) < 300:
        locator = ticker.LogLocator(subs=(1, 2, 5)) if high - low > 0.9 else ticker.MaxNLocator(6)
        ratios = np.asarray(locator.tick_values(10**low, 10**high))
        axis.set_major_locator(ticker.FixedLocator(np.log10(ratios[ratios > 0]).tolist()))
    axis.set_major_formatter(
        ticker.FuncFormatter(lambda x, _: number(10**x, 4) if abs(x) < 5 else f"$10^{{{x:.5g}}}$")
    )
