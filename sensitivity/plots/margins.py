"""A site's conflict p-value, and what its prior is worth, as the prior changes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from priors.errors import StudyError, unknown
from sensitivity.columns import CONFLICT_LEVEL, OK
from sensitivity.plots import style
from sensitivity.plots.guides import Guide
from sensitivity.plots.trends import Against, Measure, plot_measure
from sensitivity.results.record import Record, by_setting

# Smaller values are drawn at these.
LEAST_P, LEAST_SIZE = 1e-4, 1e-4


def changing_sites(record: Record, name: str) -> list[str]:
    """The sites whose rows in a table differ between priors, those that differ most first."""
    table, column = record.tables[name], "p_value" if name == "conflict" else name
    rows = table[table["status"] == OK]
    logs = np.log(rows[column].clip(LEAST_P)).groupby(rows["site"].astype(str))
    spans = (logs.max() - logs.min()).sort_values(ascending=False, kind="stable")
    return list(spans.index[spans > 0])


def _rows(record: Record, name: str, site: str | None) -> tuple[pd.DataFrame, str]:
    table = record.table(name)
    if table.empty:
        raise StudyError("The model has no top-level site with a proper prior.")
    site = site or next(iter(changing_sites(record, name)), table["site"].iloc[0])
    if site not in set(table["site"]):
        raise unknown("top-level site", site, table["site"])
    rows = by_setting(table[table["site"] == site])
    # A scenario that leaves this prior as the base has it would only hide the base's curve.
    sizes = rows["p_value" if name == "conflict" else name]
    is_same = pd.Series(np.isclose(sizes, sizes.iloc[0]), rows.index).groupby(rows["scenario"])
    rows = rows[~is_same.transform("all") | (rows["scenario"] == rows["scenario"].iloc[0])]
    return rows.assign(method=""), style.literal(record.display(site))


def _in_logs(rows: pd.DataFrame, column: str, least: float, most: float) -> pd.DataFrame:
    margin = style.INTERVAL_ERRORS * rows["mcse"]
    value, lower, upper = (
        np.log10((rows[column] + x).clip(least, most)) for x in (0, -margin, margin)
    )
    error = (upper - lower) / 2 / style.INTERVAL_ERRORS
    return rows.assign(value=value, lower=lower, upper=upper, error=error)


def plot_conflict(record: Record, site: str | None, against: Against, ax: Axes | None) -> Axes:
    rows, site = _rows(record, "conflict", site)
    measure = Measure(
        _in_logs(rows, "p_value", LEAST_P, 1),
        f"Conflict p-value for {site}",
        "95% Monte Carlo interval",
        is_log_ratio=True,
        guides=[Guide(np.log10(CONFLICT_LEVEL), f"conflict: below {CONFLICT_LEVEL}", reach=np.inf)],
    )
    return plot_measure(record, measure, against, ax)


def plot_prior_ess(record: Record, site: str | None, against: Against, ax: Axes | None) -> Axes:
    rows, site = _rows(record, "prior_ess", site)
    unit = style.literal(rows["unit"].max() or "observations")
    measure = Measure(
        _in_logs(rows, "prior_ess", LEAST_SIZE, np.inf),
        f"Prior for {site}, in {unit}",
        "95% error interval",
        is_log_ratio=True,
    )
    return plot_measure(record, measure, against, ax)
