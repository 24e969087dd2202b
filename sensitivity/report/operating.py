"""The report's tables and words on simulated data sets."""

from collections.abc import Callable, Iterator

import pandas as pd

from sensitivity.conclusions.decisions import with_rule
from sensitivity.conclusions.operating import (
    PREFIX,
    drawing,
    percent,
    truth_columns,
    truth_name,
    with_truths,
)
from sensitivity.report.cells import Table, make_table, prior_cell, selection, worst_by_setting
from sensitivity.results.focus import MOST_STATED
from sensitivity.results.record import Record
from sensitivity.results.wording import fixed, number

MOST_COLUMNS, MOST_TABLES = 4, 3


def method(record: Record) -> list[str]:
    """A sentence on how the tables were made, if there are any."""
    if "recovery" not in record.tables:
        return []
    about, table = record.about["simulation"], record.tables["recovery"]
    held = [name for name in truth_columns(record) if table[name].nunique() == 1]
    stated = "".join(f"{truth_name(record, n)} = {number(table[n].iloc[0], 6)}, " for n in held)
    ways = {"importance sampling": about["weighted"], "Hamiltonian Monte Carlo": about["sampled"]}
    fits = " and ".join(f"{count:,} fits by {way}" for way, count in ways.items() if count)
    return [
        f"Operating characteristics rest on {drawing(record)} for each truth, with {stated}"
        f"{'and ' * bool(held)}any parameter that has no truth drawn from the base prior ({fits})."
    ]


def _rate(column: str, error: str) -> Callable[[pd.Series], str]:
    return lambda row: percent(row[column]) and f"{percent(row[column])} ± {100 * row[error]:.1f}"


def _by_truth(
    record: Record, caption: str, rows: pd.DataFrame, name: str, by: str, cell: Callable[..., str]
) -> Iterator[Table]:
    """A row for each of some priors and a column for each truth, a few truths at a time."""
    truths = list(rows[PREFIX].unique())[: MOST_TABLES * MOST_COLUMNS]
    for start in range(0, len(truths), MOST_COLUMNS):
        own = rows[rows[PREFIX].isin(some := truths[start : start + MOST_COLUMNS])]
        texts = {(row["setting"], row[PREFIX]): cell(row) for _, row in own.iterrows()}
        cells = prior_cell(record) | {
            truth: lambda row, truth=truth, texts=texts: texts[row["setting"], truth]
            for truth in some
        }
        priors = worst_by_setting(own)
        priors[by] = own.groupby("setting")[by].mean().to_numpy()
        yield make_table(caption, selection(record, priors, by), cells, name, len(priors))


def operating(record: Record) -> Iterator[Table]:
    if "operating" not in record.tables:
        return
    for name, rows in with_truths(record, "operating").groupby("decision", sort=False):
        caption = (
            f"How often {with_rule(record, name)} holds in data sets simulated from each truth, "
            "± Monte Carlo error."
        )
        yield from _by_truth(record, caption, rows, "operating", "rate", _rate("rate", "mcse"))


def _recovered(row: pd.Series) -> str:
    if pd.isna(row["bias"]):
        return percent(row["coverage"])
    return (
        f"{percent(row['coverage'])}\n{fixed(row['bias'], row['rmse'])}; {number(row['rmse'], 2)}"
    )


def recovery(record: Record) -> Iterator[Table]:
    groups = list(with_truths(record, "recovery").groupby("quantity", sort=False))
    for name, rows in groups[:MOST_STATED]:
        caption = (
            f"How often the {record.interval_name} of {record.display(name)} covers each truth "
            f"(Monte Carlo error at most {100 * rows['coverage_mcse'].max():.1f} points), and below "
            "it the bias and root mean squared error of the posterior mean."
        )
        yield from _by_truth(record, caption, rows, "recovery", "coverage", _recovered)
