"""The report's tables of Bayes factors, decisions and checks."""

from collections.abc import Iterable, Iterator

import pandas as pd

from sensitivity.columns import PRIOR_PROBABILITIES, posterior_column
from sensitivity.conclusions import decisions
from sensitivity.conclusions.models import has_several, main_comparisons
from sensitivity.report.cells import (
    MOST_PRIORS,
    MOST_ROWS,
    Cells,
    Table,
    is_crowded,
    make_table,
    names,
    prior_cell,
    relative_error,
    selection,
    span_of,
    words,
)
from sensitivity.report.models import side_by_side
from sensitivity.results.record import Record
from sensitivity.results.wording import fixed, number, probability, ratio


def _beliefs(beliefs: Iterable[float]) -> Cells:
    cells: Cells = {"Bayes factor": lambda row: ratio(row["log_bf"]), "MC error": relative_error}
    return cells | {
        f"From {p}": lambda row, p=p: probability(row[posterior_column(p)]) for p in beliefs
    }


_NEEDED: Cells = {
    "Needed for the first": lambda row: probability(row["min_prior_probability"]),
    "Needed for the second": lambda row: probability(row["min_prior_probability_denominator"]),
}


def _explained(record: Record) -> str:
    return (
        "“From” gives the first model's posterior probability from that prior probability, and "
        f"“needed” the prior probability with which each reaches {record.about['run']['threshold']:g}"
        f"{', were these the only two models' * has_several(record)}."
    )


def _compared(record: Record) -> pd.DataFrame:
    """The rows of the main comparisons, with their names."""
    table = record.table("bayes_factors")
    groups = table.groupby(["numerator", "denominator"])
    return pd.concat(
        groups.get_group(sides).assign(hypothesis=" over ".join(map(record.display, sides)))
        for sides in main_comparisons(record)
    )


def base_factors(record: Record) -> Iterator[Table]:
    cells: Cells = {"Models": lambda row: row["hypothesis"]}
    cells |= _beliefs(PRIOR_PROBABILITIES) | _NEEDED
    caption = f"Bayes factors under the base prior. {_explained(record)}"
    yield make_table(caption, _compared(record).query("setting == 0"), cells, "bayes_factors")


def bayes_factors(record: Record) -> Iterator[Table]:
    rows = _compared(record)
    if rows["hypothesis"].nunique() > 1:
        caption = "Bayes factors under each prior."
        if pd.notna(error := rows["mcse"].max()):
            caption += f" Their Monte Carlo error is at most {100 * error:.1f}%."
        yield from side_by_side(record, "bayes_factors", rows, caption, "log_bf", ratio)
        return
    caption, cells = "Bayes factor of each prior over the base prior.", _beliefs([])
    if record.about["hypotheses"]:
        caption = f"Bayes factor of {rows['hypothesis'].iloc[0]}. {_explained(record)}"
        cells = _beliefs([0.5]) | _NEEDED
    shown = selection(record, rows, "log_bf")
    yield make_table(caption, shown, prior_cell(record) | cells, "bayes_factors", len(rows))


def _outcome(record: Record) -> Cells:
    return {
        "Verdict": lambda row: row["verdict"],
        "Value": lambda row: decisions.written(record, row["decision"], row["value"]),
        "MC error": lambda row: number(row["mcse"], 1),
    }


def base_decisions(record: Record) -> Iterator[Table]:
    table = record.table("decisions")
    if len(base := table[table["setting"] == 0]):
        cells = names(record, Decision="decision")
        cells |= {"Rule": lambda row: decisions.rule(record, row["decision"])} | _outcome(record)
        yield make_table("Decisions under the base prior.", base, cells, "decisions", labels=3)


def changed_decisions(record: Record) -> Iterator[Table]:
    """The table for the paper shows them all, unless there are many priors."""
    table, cells = record.table("decisions"), prior_cell(record) | _outcome(record)
    for name, rows in table.groupby("decision", sort=False):
        verdict = rows["verdict"].iloc[0]
        if len(rows) > MOST_PRIORS and len(changed := rows[rows["verdict"] != verdict]):
            caption = (
                f"Priors under which the verdict on {decisions.with_rule(record, name)} is not the "
                f"base's “{verdict}”."
            )
            shown = selection(record, changed, "value")
            yield make_table(caption, shown, cells, "decisions", len(changed), labels=2)


def tipping_points(record: Record) -> Iterator[Table]:
    table, nearest = record.table("tipping_points"), record.table("nearest_prior")
    keys = names(record, Scenario="scenario") if table["scenario"].nunique() > 1 else {}
    keys |= names(record, Decision="decision")
    if len(table):
        cells = (
            keys
            | names(record, Constant="name")
            | words("finding")
            | {
                "Tips at": lambda row: record.written(row["name"], row["value"]),
                "95% MC interval": lambda row: " to ".join(
                    filter(
                        None, (record.written(row["name"], row[end]) for end in ("lower", "upper"))
                    )
                ),
            }
        )
        if "prior_ess" in table and table["prior_ess"].notna().any():
            cells["That prior is worth"] = lambda row: (
                f"{number(row['prior_ess'], 2)} {row['prior_unit']}".strip()
            )
        shown = table.sort_values("value", key=pd.isna, kind="stable").head(MOST_ROWS)
        yield make_table(
            "Tipping points, moving one constant with the others at the base.",
            shown,
            cells,
            "tipping_points",
            len(table),
            len(keys) + 2,
        )
    varied = [name for name in record.varied if name in nearest]
    if len(nearest) and nearest[varied].notna().sum(axis=1).max() > 1:
        prior = {
            "Prior": lambda row: (
                ", ".join(
                    f"{record.display(n)} = {record.written(n, row[n])}"
                    for n in varied
                    if pd.notna(row[n])
                )
                or row["finding"]
            )
        }
        cells = (
            keys
            | prior
            | {"Distance": lambda row: number(row["distance"]), "95% MC interval": span_of}
        )
        caption = (
            "The nearest prior that overturns each verdict. Each constant's range has length 1."
        )
        yield make_table(
            caption, nearest.head(MOST_ROWS), cells, "nearest_prior", len(nearest), len(keys) + 1
        )


def checks(record: Record, kind: str) -> Iterator[Table]:
    table = record.table("checks")
    if len(rows := table[table["check"] == kind]):
        cells: Cells = {
            **prior_cell(record),
            "Statistic": lambda row: f"{row['statistic']} of {record.display(row['site'])}",
            **words("finding"),
            **({} if record.is_shared else {"Observed": lambda row: number(row["observed"])}),
            "95% of simulations": span_of,
            "Tail probability": lambda row: fixed(row["tail_probability"], 0.01),
        }
        caption = (
            f"{kind.capitalize()} predictive checks. A tail probability near 0 or 1 means that "
            f"the {kind} does not expect such data."
        )
        is_telling = (rows["setting"] == 0) | (rows["finding"] == "surprising")
        shown = rows[is_telling] if is_crowded(record) or len(rows) > MOST_PRIORS else rows
        yield make_table(caption, shown.head(MOST_ROWS), cells, "checks", len(rows), labels=3)


# priorsense's words for these would read as a test of conflict, which is made elsewhere.
_SENSITIVE_TO = {"none": "not the prior", "prior-data conflict": "prior and likelihood"}


def power_scaling(record: Record) -> Iterator[Table]:
    table = record.table("power_scaling")
    cells = names(record, Quantity="quantity")
    cells["Sensitive to"] = lambda row: _SENSITIVE_TO.get(row["diagnosis"], row["diagnosis"])
    # Results of earlier releases name no prior.
    cells["Prior responsible"] = lambda row: record.display(row.get("responsible", ""))
    cells |= {c.capitalize(): lambda row, c=c: fixed(row[c], 0.01) for c in ("prior", "likelihood")}
    scaled = ", ".join(
        map(record.display, record.about["groups"].get("log_prior", {}).get("0", {}))
    )
    k = number(table["pareto_k"].iloc[0], 2) or "undefined"
    caption = (
        f"Power-scaling at the base: sensitivity to the top-level priors ({scaled or 'none'}) and to the "
        f"likelihood. Above 0.05 counts as sensitive. Pareto k is {k}."
    )
    rows = table[table["quantity"].isin(record.selection.reported)]
    shown = rows.sort_values("prior", ascending=False).head(MOST_ROWS // 4)
    yield make_table(caption, shown, cells, "power_scaling", len(rows), labels=3)


def loo(record: Record) -> Iterator[Table]:
    cells = names(record, Scenario="scenario")
    for heading, column in {
        "ELPD": "elpd",
        "SE": "se",
        "Difference": "difference",
        "Its SE": "difference_se",
    }.items():
        cells[heading] = lambda row, column=column: fixed(row[column], 1)
    caption = (
        "Leave-one-out predictive accuracy (PSIS-LOO) of each scenario. Higher is better; the "
        "difference is from the base."
    )
    yield make_table(caption, record.table("loo"), cells, "loo")
