"""The report's tables of all hypotheses at once."""

from collections.abc import Callable, Iterator

import pandas as pd

from sensitivity.columns import OK
from sensitivity.conclusions.models import has_several
from sensitivity.report.cells import (
    MOST_ROWS,
    Cells,
    Table,
    make_table,
    names,
    prior_cell,
    relative_error,
    selection,
    worst_by_setting,
)
from sensitivity.report.estimates import estimate_cells
from sensitivity.results.record import Record
from sensitivity.results.wording import number, probability, ratio

MOST_MODELS, MOST_COLUMNS = 16, 5
_BEFORE_AND_AFTER: Cells = {
    "Prior probability": lambda row: probability(row["prior_probability"]),
    "Posterior probability": lambda row: probability(row["posterior_probability"]),
}


def at_base(record: Record) -> list[Table]:
    if "model_probabilities" not in record.tables:
        return []
    return [_probabilities(record), *_inclusion(record), *_averaged(record)]


def by_prior(record: Record) -> Iterator[Table]:
    """With two models, the Bayes factor's own table says the same."""
    if "model_probabilities" in record.tables and has_several(record) and len(record.settings) > 1:
        caption = "Posterior probability of the likeliest models, among them all, under each prior."
        yield from _of_labels(record, "model_probabilities", caption, "hypothesis")
        yield from _of_labels(
            record, "inclusion", "Inclusion Bayes factors under each prior.", "effect"
        )


def _range(
    record: Record, table: pd.DataFrame, label: str, column: str, write: Callable[[float], str]
) -> Cells:
    ends = table[table["status"] == OK].groupby(label)[column].agg(["min", "max"])
    spans = {name: f"{write(low)} to {write(high)}" for name, low, high in ends.itertuples()}
    return (
        {"Over all priors": lambda row: spans.get(row[label], "")}
        if len(record.settings) > 1
        else {}
    )


def _probabilities(record: Record) -> Table:
    table = record.table("model_probabilities").query("prior_probability > 0")
    base = table[table["setting"] == 0]
    base = base.sort_values("posterior_probability", ascending=False, kind="stable")
    cells: Cells = {
        **names(record, Model="hypothesis"),
        **_BEFORE_AND_AFTER,
        "MC error": lambda row: probability(row["mcse"]),
        **_range(record, table, "hypothesis", "posterior_probability", probability),
    }
    caption = f"Probability of each of the {len(base)} models among them all, under the base prior."
    return make_table(caption, base.head(MOST_MODELS), cells, "model_probabilities", len(base))


def _inclusion(record: Record) -> Iterator[Table]:
    table = record.table("inclusion")
    if len(base := table[table["setting"] == 0]) and has_several(record):
        cells = names(record, Effect="effect") | {
            **_BEFORE_AND_AFTER,
            "Bayes factor": lambda row: ratio(row["log_bf"]),
            "MC error": relative_error,
            **_range(record, table, "effect", "log_bf", ratio),
        }
        caption = (
            "Inclusion of each effect under the base prior. Its Bayes factor is the posterior over "
            "the prior odds of the models that leave it free."
        )
        yield make_table(caption, base.head(MOST_ROWS), cells, "inclusion", len(base))


def _averaged(record: Record) -> Iterator[Table]:
    table = record.tables["averaged"]
    if len(base := table[table["setting"] == 0]):
        is_shown = base["quantity"].isin(record.selection.reported)
        cells = names(record, Quantity="quantity") | estimate_cells("median")
        cells["MC error"] = lambda row: number(row["mcse"], 1)
        caption = (
            f"Estimates averaged over the models under the base prior, with the "
            f"{record.interval_name}. A model that fixes a quantity counts at that value."
        )
        yield make_table(caption, base[is_shown].head(2 * MOST_ROWS), cells, "averaged", len(base))


def _of_labels(record: Record, name: str, caption: str, label: str) -> Iterator[Table]:
    table = record.tables[name].astype({label: str})
    column, write = (
        ("log_bf", ratio) if name == "inclusion" else ("posterior_probability", probability)
    )
    largest = table.groupby(label, sort=False)[column].max().nlargest(MOST_COLUMNS).index
    table = table[table[label].isin(largest)]
    table = table.assign(hypothesis=table[label].map({x: record.display(x) for x in largest}))
    yield from side_by_side(record, name, table, caption, column, write)


def side_by_side(
    record: Record,
    name: str,
    table: pd.DataFrame,
    caption: str,
    column: str,
    write: Callable[[float], str],
) -> Iterator[Table]:
    """A row for each prior, and a column for each `hypothesis`."""
    if table.empty:
        return
    values = table.pivot_table(column, "setting", "hypothesis", dropna=False, sort=False)
    rows = worst_by_setting(table)
    scenarios = record.settings["scenario"].to_numpy()[rows["setting"]]
    rows = rows.assign(scenario=scenarios, **{column: rows["setting"].map(values.iloc[:, 0])})
    cells = prior_cell(record) | {
        each: lambda row, each=each: write(values.at[row["setting"], each]) for each in values
    }
    yield make_table(caption, selection(record, rows, column), cells, name, len(rows))
