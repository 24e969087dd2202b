"""The report's tables."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from sensitivity.columns import OK, PRIOR_PROBABILITIES, posterior_column
from sensitivity.plots.gallery import MOST_QUANTITIES
from sensitivity.report.cells import (
    MOST_ROWS,
    Cells,
    Table,
    fixed,
    make_table,
    selection,
    span_of,
    words,
)
from sensitivity.results.models import has_several, main_comparisons
from sensitivity.results.record import Record, number, ratio

MOST_QUANTITY_ROWS = 1000


def estimate_cells(centre: str, scale: float | None = None) -> Cells:
    def cell(column: str) -> Callable[[pd.Series], str]:
        return lambda row: fixed(row[column], scale or (row["upper"] - row["lower"]) / 10)

    ends = cell("lower"), cell("upper")
    return {
        "Mean": cell("mean"),
        "SD": cell("sd"),
        centre.capitalize(): cell(centre),
        "Interval": lambda row: (
            " to ".join(end(row) for end in ends) if pd.notna(row["lower"]) else ""
        ),
    }


def estimates(record: Record, most: int = MOST_ROWS) -> Table:
    summary = record.tables["summary"]
    base = summary[summary["setting"] == 0]
    shown = base[base["quantity"].isin(record.focus) | (np.arange(len(base)) < most)].head(
        2 * MOST_ROWS
    )
    cells: Cells = {
        "Quantity": lambda row: row["quantity"],
        **estimate_cells(record.centre),
        "MC error": lambda row: number(row["mcse"], 2),
    }
    caption = f"Estimates under the base prior, with the {record.interval_name}."
    return make_table(caption, shown, cells, "summary", len(base))


def convergence(record: Record) -> Table:
    summary = record.tables["summary"]
    groups = summary.groupby("quantity", sort=False, observed=True)
    rows = groups.agg({"r_hat": "max", "ess": "min", "tail_ess": "min"})
    base = summary[summary["setting"] == 0].set_index("quantity")
    rows = rows.assign(r_hat_base=base["r_hat"], ess_base=base["ess"]).reset_index()
    cells: Cells = {
        "Quantity": lambda row: row["quantity"],
        "R-hat, base": lambda row: fixed(row["r_hat_base"], 0.01),
        "ESS, base": lambda row: fixed(row["ess_base"], 100),
        "Largest R-hat": lambda row: fixed(row["r_hat"], 0.01),
        "Least ESS": lambda row: fixed(row["ess"], 100),
        "Least tail ESS": lambda row: fixed(row["tail_ess"], 100),
    }
    shown = rows.head(MOST_QUANTITY_ROWS).assign(status=OK, reason="")
    caption = "Convergence of every quantity, at the base and over all priors."
    return make_table(caption, shown, cells, "summary", len(rows))


def _change(first: pd.Series, row: pd.Series) -> str:
    """The WAMBS deviation. A row has a shift only if `first` is the base's, and is ok."""
    if not row["setting"] or row[["shift", "mean"]].isna().any():
        return ""
    if not abs(first["mean"]) > 5 * first["mcse"]:
        return ""
    return f"{round(100 * (row['mean'] / first['mean'] - 1)):+d}%"


def by_prior(record: Record) -> Iterator[Table]:
    for quantity in record.focus[:MOST_QUANTITIES]:
        rows = record.rows(quantity)
        first = rows.iloc[0]
        cells: Cells = {
            "Prior": lambda row: record.label(row["setting"]),
            **estimate_cells(record.centre, (first["upper"] - first["lower"]) / 10),
            "Shift": lambda row: (
                f"{row['shift']:+.2f} ± {row['shift_noise']:.2f}"
                if row["setting"] and pd.notna(row["shift"])
                else ""
            ),
            "Change": partial(_change, first),
        }
        caption = (
            f"{quantity} under each prior, with the {record.interval_name}. The shift is in base "
            "SDs, ± Monte Carlo noise; the change is that of the mean."
        )
        yield make_table(caption, selection(rows, "shift"), cells, "summary", len(rows))


def bayes_factors(record: Record, base_only: bool = False) -> Iterator[Table]:
    table, threshold = record.table("bayes_factors"), record.about["run"]["threshold"]
    groups = table.groupby(["numerator", "denominator"])
    for top, bottom in main_comparisons(record):
        rows = groups.get_group((top, bottom))
        cells: Cells = {
            "Prior": lambda row: record.label(row["setting"]),
            "Bayes factor": lambda row: ratio(row["log_bf"]),
            "MC error": lambda row: f"{100 * row['mcse']:.1f}%" if pd.notna(row["mcse"]) else "",
        }
        caption = "Bayes factor of each prior over the base prior."
        if has_several(record) and not base_only:
            caption = f"Bayes factor of {top} over {bottom}."
        elif record.about["hypotheses"]:
            priors = PRIOR_PROBABILITIES if base_only else (0.5,)
            cells |= {
                f"P({top}) from {p}": lambda row, p=p: fixed(row[posterior_column(p)], 0.01)
                for p in priors
            }
            for side, suffix in ((top, ""), (bottom, "_denominator")):
                cells[f"Needed for {side}"] = lambda row, suffix=suffix: fixed(
                    row[f"min_prior_probability{suffix}"], 0.01
                )
            caption = (
                f"Bayes factor of {top} over {bottom}, the posterior probability of {top} from a "
                "given prior probability, and the prior probability that each side needs to "
                f"reach {threshold:g}{', were these the only two models' * has_several(record)}."
            )
        shown = rows.head(1) if base_only else selection(rows, "log_bf")
        yield make_table(caption, shown, cells, "bayes_factors", 0 if base_only else len(rows))


_OUTCOME: Cells = {
    "Verdict": lambda row: row["verdict"],
    "Value": lambda row: number(row["value"]),
    "MC error": lambda row: number(row["mcse"], 2),
}


def base_decisions(record: Record) -> Iterator[Table]:
    table, rules = record.table("decisions"), record.about["decisions"]
    if rules:
        cells = words("decision") | {"Rule": lambda row: rules[row["decision"]]} | _OUTCOME
        base = table[table["setting"] == 0]
        yield make_table("Decisions under the base prior.", base, cells, "decisions", labels=3)


def changed_decisions(record: Record) -> Iterator[Table]:
    cells: Cells = {"Prior": lambda row: record.label(row["setting"]), **_OUTCOME}
    for name, rows in record.table("decisions").groupby("decision", sort=False):
        rule, verdict = record.about["decisions"][name], rows["verdict"].iloc[0]
        if len(changed := rows[rows["verdict"] != verdict]):
            caption = (
                f"Priors under which the verdict on {name} ({rule}) is not the base's “{verdict}”."
            )
            shown = selection(changed, "value")
            yield make_table(caption, shown, cells, "decisions", len(changed), labels=2)


def tipping_points(record: Record) -> Iterator[Table]:
    table, nearest = record.table("tipping_points"), record.table("nearest_prior")
    keys = ["scenario"] * (table["scenario"].nunique() > 1) + ["decision"]
    if len(table):
        cells = words(*keys, "name", "finding") | {
            "Tips at": lambda row: number(row["value"]),
            "95% MC interval": span_of,
        }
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
    names = [name for name in record.varied if name in nearest]
    if len(names) > 1:
        prior = {
            "Prior": lambda row: (
                ", ".join(f"{n} = {number(row[n])}" for n in names if pd.notna(row[n]))
                or row["finding"]
            )
        }
        cells = (
            words(*keys)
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
            "Prior": lambda row: record.label(row["setting"], short=True),
            "Statistic": lambda row: f"{row['statistic']} of {row['site']}",
            **words("finding"),
            **({} if record.is_shared else {"Observed": lambda row: number(row["observed"])}),
            "95% of simulations": span_of,
            "Tail probability": lambda row: fixed(row["tail_probability"], 0.01),
        }
        caption = (
            f"{kind.capitalize()} predictive checks. A tail probability near 0 or 1 means that "
            f"the {kind} does not expect such data. Each site is drawn given the real values of the "
            "others, so a time series is checked one step ahead."
        )
        yield make_table(caption, rows.head(MOST_ROWS), cells, "checks", len(rows), labels=3)


def power_scaling(record: Record) -> Iterator[Table]:
    table = record.table("power_scaling")
    cells = words("quantity", "diagnosis")
    # Results of earlier releases name no prior.
    cells["Prior responsible"] = lambda row: row.get("responsible", "")
    cells |= {c.capitalize(): lambda row, c=c: fixed(row[c], 0.01) for c in ("prior", "likelihood")}
    scaled = ", ".join(record.about["groups"].get("log_prior", {}).get("0", {})) or "none"
    k = number(table["pareto_k"].iloc[0], 2) or "undefined"
    caption = (
        f"Power-scaling at the base: sensitivity to the top-level priors ({scaled}) and to the "
        f"likelihood. Above 0.05 counts as sensitive. The diagnosis is priorsense's rule of thumb; "
        f"the p-values under “The model” test for conflict. Pareto k is {k}."
    )
    shown = table.sort_values("prior", ascending=False).head(MOST_ROWS // 4)
    yield make_table(caption, shown, cells, "power_scaling", len(table), labels=3)


def loo(record: Record) -> Iterator[Table]:
    cells: Cells = {"Scenario": lambda row: row["scenario"]}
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


def priors(record: Record) -> Table:
    scenarios = record.about["scenarios"]
    base, rows = scenarios["base"], []
    for name, scenario in scenarios.items():
        for site in dict.fromkeys([*scenario["priors"], *scenario["written"]]):
            (prior, written), at_base = (
                (each["priors"].get(site, ""), each["written"].get(site, ""))
                for each in (scenario, base)
            )
            if name == "base" or (prior, written) != at_base:
                shown = prior or written
                rows.append([name, site, shown, written if written != shown else ""])
    caption = (
        "Every prior at its base values, and what each scenario changes. “…” stands for a value "
        "that depends on other parameters."
    )
    return Table(caption, ["Scenario", "Parameter", "Prior", "As varied"], rows, labels=4)


def varied(record: Record) -> Iterator[Table]:
    rows = []
    for name, axis in record.about["axes"].items():
        values = record.settings[name].dropna().drop_duplicates()
        is_long = len(values) > 6 and values.dtype.kind in "iuf"
        span = (
            f"{len(values):,} values from {number(values.min())} to {number(values.max())}"
            if is_long
            else ""
        )
        rows.append([name, span or ", ".join(map(number, values)), number(axis["base"])])
    if rows:
        yield Table(
            f"The varied constants, in a {record.about['design']} design.",
            ["Name", "Values", "Base"],
            rows,
            labels=2,
        )
