"""Plots of all hypotheses at once: their probabilities, and the inclusion of each effect."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from priors.errors import StudyError
from sensitivity.columns import OK
from sensitivity.plots import style, trends
from sensitivity.results import choosing
from sensitivity.results.record import Record

MOST_CURVES, MOST_BARS = len(style.COLOURS), 16


def plot_posterior_probabilities(record: Record, against: str | None, ax: Axes | None) -> Axes:
    table = record.table("model_probabilities")
    table = table[table["prior_probability"] > 0]
    rows = _rows(record, table, "hypothesis", table["posterior_probability"], table["mcse"])
    return _plot(record, rows, "Posterior probability", False, against, ax)


def plot_inclusion(record: Record, against: str | None, ax: Axes | None) -> Axes:
    if (table := record.table("inclusion")).empty:
        raise StudyError("No hypothesis fixes a site, so there is no inclusion Bayes factor.")
    rows = _rows(record, table, "effect", table["log_bf"] / np.log(10), table["mcse"] / np.log(10))
    return _plot(record, rows, "Inclusion Bayes factor", True, against, ax)


def _rows(
    record: Record, table: pd.DataFrame, label: str, value: pd.Series, error: pd.Series
) -> pd.DataFrame:
    """In columns that no varied name can have."""
    rows, names = table[["setting", "status", "reason"]], table[label]
    shown = names.map({name: record.display(name) for name in names.unique()})
    return record.labelled(rows.assign(hypothesis=shown, value=value, mcse=error))


def _plot(
    record: Record,
    rows: pd.DataFrame,
    label: str,
    is_log_ratio: bool,
    against: str | None,
    ax: Axes | None,
) -> Axes:
    choosing.check_names(record, [] if against is None else [against])
    ax, trusted = style.axes(ax), rows[rows["status"] == OK]
    if trusted.empty:
        style.explain(ax, rows["reason"].iloc[0])
        return ax
    own = trusted[trusted["scenario"] == "base"]
    # Probabilities add up to 1, so the name that matters is looked for in the one that moves most.
    moving = own.groupby("hypothesis")["value"].std().nlargest(1).index
    names = choosing.by_influence(record, own[own["hypothesis"].isin(moving)], ["value"])
    name = against or next(iter(names), None)
    line = choosing.others_at_base(record, own, [name]) if name else own.head(0)
    axis: Axis
    if name and line[name].nunique() > 1:
        entries, axis = _curves(record, line, name, ax), ax.yaxis
    elif name and against:
        entries, axis = _curves(record, own, name, ax, is_scattered=True), ax.yaxis
    else:
        entries, axis = _ranges(record, trusted, ax), ax.xaxis
    axis.set_label_text(label)
    if is_log_ratio:
        (ax.axhline if axis is ax.yaxis else ax.axvline)(0, color="grey", linewidth=0.8)
        trends.ratio_ticks(axis)
    else:
        ax.set(**{f"{axis.axis_name}lim": (-0.02, 1.02)})
    style.legend(ax, entries + style.left_out(len(rows) - len(trusted)))
    return ax


def _largest(rows: pd.DataFrame, count: int) -> tuple[pd.DataFrame, style.Entries]:
    peaks = rows.groupby("hypothesis", sort=False)["value"].max()
    kept = rows[rows["hypothesis"].isin(peaks.nlargest(count).index)]
    return kept, [style.remark(f"the top {count} of {len(peaks)}")] * (len(peaks) > count)


def _curves(
    record: Record, rows: pd.DataFrame, name: str, ax: Axes, is_scattered: bool = False
) -> style.Entries:
    rows, remarks = _largest(rows, MOST_CURVES)
    entries: style.Entries = []
    for index, (label, own) in enumerate(rows.groupby("hypothesis", sort=False)):
        own, look = own.sort_values(name), style.line_style(index)
        if is_scattered:
            look |= {"linestyle": "", "marker": ".", "markersize": 4}
        else:
            margin = style.INTERVAL_ERRORS * own["mcse"]
            shade: dict[str, Any] = {"color": look["color"], "alpha": 0.18, "linewidth": 0}
            ax.fill_between(own[name], own["value"] - margin, own["value"] + margin, **shade)
        entries.append((ax.plot(own[name], own["value"], **look)[0], str(label)))
    base = ax.axvline(
        record.about["axes"][name]["base"], color="black", linewidth=0.8, linestyle=":"
    )
    trends.name_axis(record, name, ax, is_scattered)
    return [*entries, (base, "base"), *remarks]


def _ranges(record: Record, rows: pd.DataFrame, ax: Axes) -> style.Entries:
    """Where no one name gives a curve."""
    rows, entries = _largest(rows, MOST_BARS)
    ends = rows.groupby("hypothesis", sort=False)["value"].agg(["min", "max"])
    base = rows[rows["setting"] == 0].set_index("hypothesis")["value"].reindex(ends.index)
    heights = np.arange(len(ends))
    bars = ax.hlines(heights, ends["min"], ends["max"], color=style.COLOURS[0], linewidth=3)
    entries += [(bars, f"range over {len(record.settings):,} priors")] * (len(record.settings) > 1)
    entries.append((ax.plot(base, heights, **style.BASE_MARK)[0], "base"))
    ax.set_yticks(heights, list(map(style.literal, ends.index)), fontsize="small")
    ax.set_ylim(len(ends) - 0.5, -0.5)
    return entries
