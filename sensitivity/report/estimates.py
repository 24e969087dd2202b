"""The report's tables of estimates and of their convergence."""

from collections.abc import Callable, Iterator

import pandas as pd

from sensitivity.columns import OK
from sensitivity.conclusions.estimates import estimate, scale_of, title
from sensitivity.conclusions.priors import in_brief
from sensitivity.report.cells import (
    MOST_ROWS,
    Cells,
    Table,
    is_crowded,
    make_table,
    names,
    prior_cell,
    selection,
)
from sensitivity.results.choosing import evenly
from sensitivity.results.focus import MOST_STATED, SHORT_VECTOR, by_site
from sensitivity.results.record import Record
from sensitivity.results.wording import fixed, number

MOST_SITES = 200
_ROLES = {"auxiliary": "auxiliary parameters (the worst)", "fitted": "fitted values (the worst)"}


def estimate_cells(centre: str, like: Callable[[pd.Series], pd.Series] = lambda row: row) -> Cells:
    """A row is rounded as suits the one that it is `like`."""

    def cell(column: str) -> Callable[[pd.Series], str]:
        return lambda row: fixed(row[column], scale_of(like(row)))

    ends = cell("lower"), cell("upper")
    return {
        "Mean": cell("mean"),
        "SD": cell("sd"),
        centre.capitalize(): cell(centre),
        "Interval": lambda row: (
            " to ".join(end(row) for end in ends) if pd.notna(row["lower"]) else ""
        ),
    }


def _base(record: Record, quantities: list[str]) -> pd.DataFrame:
    base = record.tables["summary"].iloc[record.summary_rows(0)].astype({"quantity": str})
    base = base.set_index("quantity", drop=False)
    return base.loc[[name for name in quantities if name in base.index]]


def headline(record: Record) -> Table:
    """The few numbers that follow the verdict."""
    found = {name: estimate(record, name) for name in record.focus}
    cells: Cells = {
        "Quantity": lambda row: title(record, row["quantity"]),
        "Estimate": lambda row: found[row["quantity"]].value,
        "Interval": lambda row: found[row["quantity"]].interval,
    }
    if len(record.settings) > 1:
        cells["Estimate over all priors"] = lambda row: found[row["quantity"]].over_priors
    caption = f"The posterior {record.centre} and {record.interval_name} under the base prior."
    return make_table(caption, _base(record, record.focus), cells, "summary")


def at_base(record: Record) -> Table:
    """The population-level quantities, and any short group vector. A long one is a picture."""
    groups = by_site(record.selection.groups).values()
    short = [name for own in groups if len(own) <= MOST_STATED for name in own]
    rows = _base(record, list(dict.fromkeys([*record.focus, *record.selection.reported, *short])))
    rows = rows.loc[sorted(rows.index[:MOST_ROWS], key=record.quantities.index)]
    cells = names(record, Quantity="quantity") | estimate_cells(record.centre)
    cells["MC error"] = lambda row: number(row["mcse"], 1)
    caption = f"Estimates under the base prior, with the {record.interval_name}."
    caption += " summary.csv has the other quantities." * (len(rows) < len(record.quantities_of(0)))
    return make_table(caption, rows, cells, "summary")


def convergence(record: Record) -> Table:
    summary = record.tables["summary"]
    roles = record.about.get("roles", {})
    sites = by_site(record.quantities)
    subjects: dict[str, str] = {}
    for site, own in sites.items():
        whole = _ROLES.get(roles.get(site, ""))
        if not whole and len(own) > SHORT_VECTOR:
            whole = f"{record.display(site)} (worst of {len(own):,})"
        subjects |= {name: whole or record.display(name) for name in own}

    def worst(rows: pd.DataFrame) -> pd.DataFrame:
        rules = {"r_hat": "max", "ess": "min", "tail_ess": "min"}
        each = rows.groupby("quantity", sort=False, observed=True).agg(rules)
        return each.groupby([subjects[name] for name in each.index], sort=False).agg(rules)

    rows = worst(summary).join(worst(summary[summary["setting"] == 0]).add_suffix("_base"))
    cells: Cells = {
        "Quantity": lambda row: row.name,
        "R-hat, base": lambda row: fixed(row["r_hat_base"], 0.01),
        "ESS, base": lambda row: fixed(row["ess_base"], 100),
        "Largest R-hat": lambda row: fixed(row["r_hat"], 0.01),
        "Least ESS": lambda row: fixed(row["ess"], 100),
        "Least tail ESS": lambda row: fixed(row["tail_ess"], 100),
    }
    shown = rows.head(MOST_SITES).assign(status=OK, reason="")
    caption = "R-hat and effective sample size (ESS), at the base and over all priors."
    return make_table(caption, shown, cells, "summary", len(rows))


def _change(first: pd.Series, row: pd.Series) -> str:
    """The WAMBS deviation. A row has a shift only if `first` is the base's, and is ok."""
    if not row["setting"] or row[["shift", "mean"]].isna().any():
        return ""
    if not abs(first["mean"]) > 5 * first["mcse"]:
        return ""
    return f"{round(100 * (row['mean'] / first['mean'] - 1)):+d}%"


def _shift(row: pd.Series) -> str:
    has_one = row["setting"] and pd.notna(row["shift"])
    return f"{round(row['shift'], 2) + 0.0:+.2f} ± {row['shift_noise']:.2f}" if has_one else ""


def by_prior(record: Record) -> Iterator[Table]:
    """A table for each quantity or, where priors take lines to write, one of their extremes."""
    explained = (
        f"with the {record.interval_name}. The shift is in base SDs, ± Monte Carlo noise; the "
        "change is that of the mean."
    )
    each = {name: record.rows(name) for name in record.focus}
    firsts = {name: rows.iloc[0] for name, rows in each.items()}
    cells = estimate_cells(record.centre, lambda row: firsts[row["quantity"]])
    cells |= {"Shift": _shift, "Change": lambda row: _change(firsts[row["quantity"]], row)}
    if is_crowded(record):
        ends = (
            part
            for rows in each.values()
            for part in (
                rows.head(1),
                evenly(rows[(rows["status"] == OK) & (rows["setting"] > 0)], "shift", 2),
            )
        )
        labels = names(record, Quantity="quantity")
        labels["Prior"] = lambda row: in_brief(record, row["setting"], row["quantity"])
        caption = f"Each estimate at the base, and where it is least and greatest, {explained}"
        yield make_table(caption, pd.concat(ends), labels | cells, "summary", labels=2)
        return
    for name, rows in each.items():
        caption = f"Estimates of {record.display.titled(name)} under each prior, {explained}"
        shown = selection(record, rows, "shift")
        yield make_table(caption, shown, prior_cell(record) | cells, "summary", len(rows))
