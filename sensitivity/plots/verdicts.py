"""A decision's value against one prior constant, or the region of two in which it holds."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from priors.errors import StudyError, unknown
from sensitivity.columns import FAILS, HOLDS, OK, UNDETERMINED
from sensitivity.plots import style
from sensitivity.plots.guides import Guide
from sensitivity.plots.trends import Against, Measure, names_for, plot_measure
from sensitivity.results.record import Record, by_setting
from sensitivity.results.wording import number

MOST_TIPS = 3
_COLOURS = {FAILS: style.COLOURS[4], UNDETERMINED: style.BAND, HOLDS: style.COLOURS[0]}


def decision_rows(record: Record, decision: str | None) -> pd.DataFrame:
    """One decision's rows, indexed by setting."""
    if (table := record.table("decisions")).empty:
        raise StudyError("The study has no decision to plot.")
    rows = table[table["decision"] == (decision or table["decision"].iloc[0])]
    if rows.empty:
        raise unknown("decision", str(decision), table["decision"])
    return by_setting(rows)


def plot_decision(record: Record, decision: str | None, against: Against, ax: Axes | None) -> Axes:
    rows = decision_rows(record, decision)
    measure = _measure(record, rows)
    names = names_for(record, measure, against)
    if len(names) == 2:
        codes = rows["verdict"].map(list(_COLOURS).index)
        name = record.display(rows["decision"].iloc[0])
        classes = {f"{name}: {k}": colour for k, colour in _COLOURS.items()}
        measure = Measure(rows.assign(value=codes), "", "", classes=classes)
    elif names and (tips := record.tables.get("tipping_points")) is not None:
        is_own = (tips["decision"] == rows["decision"].iloc[0]) & (tips["name"] == names[0])
        tips = tips[is_own & (tips["scenario"] == "base") & (tips["status"] == OK)]
        values = tips["value"].dropna()[:MOST_TIPS]
        measure.marks.update(
            {f"tips at {record.written(names[0], value)}": value for value in values}
        )
    return plot_measure(record, measure, names, ax)


def _measure(record: Record, rows: pd.DataFrame) -> Measure:
    name = rows["decision"].iloc[0]
    # Results of earlier releases do not say what a rule's value is.
    known = record.about.get("criteria", {}).get(name)
    is_ratio, guides = bool(known and known["is_ratio"]), []
    value, error = rows["value"], rows["mcse"]
    if is_ratio:
        value = value.clip(1e-300, 1e300)
        value, error = np.log10(value), (error / value / np.log(10)).replace(np.inf, 0)
    if known:
        level = math.log10(known["threshold"]) if is_ratio else known["threshold"]
        guides = [Guide(level, f"threshold: {number(known['threshold'])}", reach=math.inf)]
    margin = style.INTERVAL_ERRORS * error
    rows = rows.assign(value=value, error=error, lower=value - margin, upper=value + margin)
    label = style.literal(
        record.display.within(known["statistic"] if known else f"Value of {name}")
    )
    return Measure(rows, label, "95% Monte Carlo interval", is_ratio, guides)
