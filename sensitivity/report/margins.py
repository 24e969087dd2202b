"""The report's tables of conflict, and of what the priors are worth."""

from collections.abc import Iterator

import pandas as pd

from sensitivity.columns import CONFLICT_LEVEL, OK
from sensitivity.conclusions.margins import p_value
from sensitivity.conclusions.priors import of_site
from sensitivity.report.cells import MOST_ROWS, Cells, Table, make_table, span_of, words
from sensitivity.results.choosing import evenly
from sensitivity.results.record import Record
from sensitivity.results.wording import number

ROWS_PER_SITE = 12
ROWS_IN_ALL = 24


def _telling(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """For each site the base, and then an even spread of the priors that make a difference to it."""
    rounded = table.assign(**{column: table[column].map("{:.5g}".format)})
    distinct = table[~rounded.duplicated(["site", column, "reason"])]
    chosen = [distinct.drop_duplicates(["site", "scenario"])]
    sites = list(table["site"].unique())
    count = min(max(ROWS_IN_ALL // len(sites) - 1, 2), ROWS_PER_SITE)
    for _, rows in distinct[distinct["status"] == OK].groupby("site", sort=False):
        chosen.append(evenly(rows, column, count))
    shown = distinct[distinct.index.isin(pd.concat(chosen).index)].head(MOST_ROWS)
    return shown.sort_values("site", key=lambda own: own.map(sites.index), kind="stable")


def _labels(record: Record) -> Cells:
    return {
        "Parameter": lambda row: record.display(row["element"] or row["site"]),
        "Prior": lambda row: of_site(record, row["setting"], row["site"]),
    }


def conflict(record: Record) -> Iterator[Table]:
    if len(table := record.table("conflict")):
        cells = _labels(record) | words("finding")
        cells |= {
            "p-value": lambda row: p_value(row).removeprefix("= "),
            "MC error": lambda row: number(row["mcse"], 1),
            "DAC": lambda row: number(row["dac"], 2),
        }
        stated = table[table["benchmark"] != ""].drop_duplicates("site")
        benchmarks = ", ".join(
            f"{row.benchmark} for {record.display(row.site)}" for row in stated.itertuples()
        )
        caption = (
            "Prior-data conflict. The p-value is the prior's probability of an estimate as far out "
            f"as the observed one, two-sided; below {CONFLICT_LEVEL} counts as conflict."
        )
        if benchmarks:
            caption += (
                " The data agreement criterion (DAC) ranks priors: lower is closer to the data, "
                f"and the benchmark has 1 ({benchmarks})."
            )
        yield make_table(caption, _telling(table, "p_value"), cells, "conflict", len(table), 3)


def prior_ess(record: Record) -> Iterator[Table]:
    if len(table := record.table("prior_ess")):
        unit = table["unit"].max() or "observations"
        cells = _labels(record) | {
            "95% of the prior": span_of,
            f"Worth, in {unit}": lambda row: number(row["prior_ess"]),
        }
        caption = (
            f"What each prior is worth: the number of {unit}, in a study of this design, that "
            "would be as informative (the expected local information ratio)."
        )
        yield make_table(caption, _telling(table, "prior_ess"), cells, "prior_ess", len(table), 2)
