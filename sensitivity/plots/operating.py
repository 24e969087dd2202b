"""How often a decision holds in simulated data sets, against a prior constant or a truth."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from priors.errors import StudyError, unknown
from sensitivity.columns import OK
from sensitivity.conclusions.operating import (
    PREFIX,
    moving_truths,
    truth_columns,
    truth_name,
    with_truths,
)
from sensitivity.plots import style
from sensitivity.plots.trends import held
from sensitivity.results import choosing
from sensitivity.results.record import Record
from sensitivity.results.wording import number

MOST_CURVES = len(style.COLOURS)
# More points than this get a band in place of bars.
MOST_BARS = 16

Curve = tuple[str, pd.DataFrame, dict[str, Any]]


def _table(record: Record) -> pd.DataFrame:
    """A varied name may be `rate`, so our columns take names that it may not be."""
    table = with_truths(record, "operating").drop(columns=["undetermined", "failed"])
    varied = {
        f"{name} (varied)": name for name in record.varied if name not in truth_columns(record)
    }
    return table.rename(columns={"rate": "value", **varied})


def operating_axes(record: Record, decision: str) -> list[str]:
    """What is worth plotting against: the weightiest name, one that only a scenario uses, and a truth."""
    table = _table(record)
    rows = table[(table["decision"] == decision) & (table["scenario"] == "base")]
    rows = rows.assign(value=rows["value"] - rows.groupby(PREFIX)["value"].transform("mean"))
    names = choosing.by_influence(record, rows, ["value"])[:1]
    elsewhere = table[table["decision"] == decision].dropna(subset="value")
    names += [
        n for n in choosing.by_influence(record, elsewhere, ["value"]) if rows[n].isna().all()
    ][:1]
    truths = sorted(moving_truths(record), key=lambda name: -table[name].nunique())[:1]
    has_more = table[PREFIX].nunique() > 1 or table["scenario"].nunique() > 1
    return names + (truths or [PREFIX]) * (has_more or not names)


def plot_operating(
    record: Record, decision: str | None, against: str | None, ax: Axes | None
) -> Axes:
    table = _table(record)
    if table.empty:
        raise StudyError("The study has no decision, so there is no rate to plot.")
    decision = decision or table["decision"].iloc[0]
    if (rows := table[table["decision"] == decision]).empty:
        raise unknown("decision", decision, table["decision"])
    against = against or operating_axes(record, decision)[0]
    if is_truth := against.startswith(PREFIX) and against not in record.varied:
        if against not in table:
            raise unknown("truth", against, moving_truths(record))
        rows, label = _along_truth(record, rows, against)
    else:
        choosing.check_names(record, [against])
        scenario = (rows.groupby("scenario", sort=False)[against].nunique() > 1).idxmax()
        rows = choosing.others_at_base(record, rows[rows["scenario"] == scenario], [against])
        within = f", in {record.display(scenario)}" * (scenario != "base")
        label = record.display.titled(against) + within + held(record, [against])
    ax, trusted = style.axes(ax), rows[rows["status"] == OK]
    if trusted.empty:
        style.explain(ax, rows["reason"].iloc[0])
        return ax
    words = [] if rows[against].dtype.kind in "iuf" else list(rows[against].unique())
    curves = list(_by_prior(record, trusted) if is_truth else _by_truth(trusted))
    entries: style.Entries = []
    for index, (name, own, look) in enumerate(curves):
        places = own[against]
        if words:
            places = places.map(words.index) + 0.08 * (index - (len(curves) - 1) / 2)
            look = look | {"linestyle": ""}
        entries.append((_draw(ax, own.assign(distance=places).sort_values("distance"), look), name))
    if words:
        ax.set_xticks(range(len(words)), list(map(style.literal, words)))
        ax.set_xlim(-0.5, len(words) - 0.5)
    elif not is_truth and style.is_log(record, against):
        ax.set_xscale("log")
        style.plain_log_ticks(ax.xaxis)
    ax.set(
        xlabel=style.literal(label),
        ylabel=f"How often {style.literal(record.display(decision))} holds",
    )
    ax.set_ylim(0, min(1.01, ax.get_ylim()[1]))
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    ax.grid(axis="y", color=style.BAND, linewidth=0.6)
    ax.set_axisbelow(True)
    style.legend(ax, entries + style.left_out(len(rows) - len(trusted)))
    return ax


def _along_truth(record: Record, rows: pd.DataFrame, column: str) -> tuple[pd.DataFrame, str]:
    """The rows in which the other truths have their first values, and the axis's label."""
    others = [name for name in moving_truths(record) if name != column and column != PREFIX]
    first = rows[others].iloc[0]
    fixed = ", ".join(f"{truth_name(record, name)} = {number(first[name])}" for name in others)
    label = f"True {truth_name(record, column)}{f' (at {fixed})' if fixed else ''}"
    return rows[(rows[others] == first).all(axis=1)], label if column != PREFIX else ""


def _by_truth(rows: pd.DataFrame) -> Iterator[Curve]:
    groups = list(rows.groupby(PREFIX, sort=False))
    chosen = np.linspace(0, len(groups) - 1, min(MOST_CURVES, len(groups))).round().astype(int)
    for index, (truth, own) in enumerate(groups[i] for i in chosen):
        yield str(truth), own, style.line_style(index)


def _by_prior(record: Record, rows: pd.DataFrame) -> Iterator[Curve]:
    """The base, the priors with the least and greatest rates, and each scenario's first."""
    means = rows.groupby("setting")["value"].mean()
    chosen = [*rows.drop_duplicates("scenario")["setting"], means.idxmin(), means.idxmax()]
    chosen = [chosen[0], *chosen[-2:], *chosen] if len(means) > MOST_CURVES else list(means.index)
    for index, setting in enumerate(sorted(list(dict.fromkeys(chosen))[:MOST_CURVES])):
        look = style.line_style(index - 1) if setting else style.BASE_LINE
        yield record.label(setting, short=True), rows[rows["setting"] == setting], look


def _draw(ax: Axes, rows: pd.DataFrame, look: dict[str, Any]) -> Any:
    margin = style.INTERVAL_ERRORS * rows["mcse"]
    ends = (rows["value"] - margin).clip(0), (rows["value"] + margin).clip(upper=1)
    if len(rows) > MOST_BARS:
        ax.fill_between(rows["distance"], *ends, color=look["color"], alpha=0.18, linewidth=0)
        return ax.plot(rows["distance"], rows["value"], **look)[0]
    ax.vlines(rows["distance"], *ends, color=look["color"], linewidth=1)
    return ax.plot(
        rows["distance"], rows["value"], marker="o", markersize=4, clip_on=False, **look
    )[0]
