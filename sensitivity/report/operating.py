"""The report's tables and words on simulated data sets."""

from collections.abc import Callable, Iterator

import pandas as pd

from sensitivity.plots.choosing import evenly
from sensitivity.plots.gallery import MOST_QUANTITIES
from sensitivity.report.cells import MOST_ROWS, Cells, Table, fixed, make_table
from sensitivity.results.operating import PREFIX, drawing, percent, truth_columns, with_truths
from sensitivity.results.record import Record, number


def method(record: Record) -> list[str]:
    """A sentence on how the tables were made, if there are any."""
    if "recovery" not in record.tables:
        return []
    about, table = record.about["simulation"], record.tables["recovery"]
    held = [name for name in truth_columns(record) if table[name].nunique() == 1]
    stated = "".join(f"{n.removeprefix(PREFIX)} = {number(table[n].iloc[0], 6)}, " for n in held)
    ways = {"importance sampling": about["weighted"], "Hamiltonian Monte Carlo": about["sampled"]}
    fits = " and ".join(f"{count:,} fits by {way}" for way, count in ways.items() if count)
    return [
        f"Operating characteristics rest on {drawing(record)} for each truth, with {stated}"
        f"{'and ' * bool(held)}any parameter that has no truth drawn from the base prior ({fits})."
    ]


def _labels(record: Record) -> Cells:
    return {"Prior": lambda row: record.label(row["setting"]), "Truth": lambda row: row[PREFIX]}


def _rate(column: str, error: str) -> Callable[[pd.Series], str]:
    return lambda row: percent(row[column]) and f"{percent(row[column])} ± {100 * row[error]:.1f}"


def _some(rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """All the truths of some priors."""
    priors = rows.groupby("setting", as_index=False).agg({"scenario": "first", by: "mean"})
    if len(rows) > MOST_ROWS:
        firsts = priors.drop_duplicates("scenario")
        count = max(2, MOST_ROWS * len(priors) // len(rows) - len(firsts))
        priors = pd.concat([firsts, evenly(priors, by, count)])
    return rows[rows["setting"].isin(priors["setting"])].head(2 * MOST_ROWS)


def operating(record: Record) -> Iterator[Table]:
    if "operating" not in record.tables:
        return
    for name, rows in with_truths(record, "operating").groupby("decision", sort=False):
        caption = (
            f"How often {name} ({record.about['decisions'][name]}) holds in simulated data sets, "
            "± Monte Carlo error."
        )
        cells = _labels(record) | {"Rate": _rate("rate", "mcse")}
        yield make_table(caption, _some(rows, "rate"), cells, "operating", len(rows), labels=2)


def recovery(record: Record) -> Iterator[Table]:
    groups = list(with_truths(record, "recovery").groupby("quantity", sort=False))
    for name, rows in groups[:MOST_QUANTITIES]:
        cells = _labels(record) | {
            "Bias": lambda row: (
                " ± ".join(fixed(row[x], row["bias_mcse"]) for x in ("bias", "bias_mcse"))
                if pd.notna(row["bias"])
                else ""
            ),
            "RMSE": lambda row: number(row["rmse"]),
            "Coverage": _rate("coverage", "coverage_mcse"),
        }
        if rows["rank_p_value"].notna().any():
            cells["Even ranks, p"] = lambda row: number(row["rank_p_value"], 2)
        caption = (
            f"The error of the posterior mean of {name}, and how often its {record.interval_name} "
            "covers the truth, ± Monte Carlo error."
        )
        yield make_table(caption, _some(rows, "coverage"), cells, "recovery", len(rows), labels=2)
