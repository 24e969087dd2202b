"""The short, plain answer that ends a run and opens its report."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sensitivity.columns import (
    FAILED,
    FAILS,
    HOLDS,
    METHODS,
    OK,
    STATUSES,
    UNDETERMINED,
    UNRELIABLE,
    VARIATIONAL,
)
from sensitivity.results.record import Record, number
from sensitivity.stats.noise import noise_multiple

SHOWN = 3


@dataclass(frozen=True)
class Finding:
    """A sentence, and details under it."""

    text: str
    details: tuple[str, ...] = ()


def _ok_rows(record: Record, name: str) -> pd.DataFrame:
    table = record.tables.get(name, pd.DataFrame({"status": []}))
    return table[table["status"] == OK]


def decisions(record: Record) -> list[Finding]:
    findings = []
    for name, rule in record.about["decisions"].items() if "decisions" in record.tables else ():
        table = record.tables["decisions"]
        verdicts = table.loc[table["decision"] == name, "verdict"]
        counts, total = (
            {v: int((verdicts == v).sum()) for v in (HOLDS, FAILS, UNDETERMINED)},
            len(verdicts),
        )
        words = {HOLDS: "holds", FAILS: "fails", UNDETERMINED: "is undetermined"}
        if counts[at_base := verdicts.iloc[0]] == total:
            tally = (
                f"{words[at_base]} under "
                f"{f'all {total:,} priors' if total > 1 else 'the base prior'}"
            )
        else:
            shares = ", ".join(
                f"{words[verdict]} under {count:,}" for verdict, count in counts.items() if count
            )
            tally = f"{words[at_base]} at the base. Of {total:,} priors it {shares}"
        findings.append(Finding(f"{name} ({rule}) {tally}.", tuple(_tipping(record, name))))
    return findings


def _tipping(record: Record, decision: str) -> list[str]:
    def within(row: Any) -> str:
        return "" if row["scenario"] == "base" else f" in {row['scenario']}"

    lines, tips, nearest = [], _ok_rows(record, "tipping_points"), _ok_rows(record, "nearest_prior")
    for _, row in (
        tips[(tips["decision"] == decision) & tips["value"].notna()].head(SHOWN).iterrows()
        if len(tips)
        else ()
    ):
        lines.append(
            f"It tips at {row['name']} = {number(row['value'])} (95% Monte Carlo interval "
            f"{number(row['lower'])} "
            f"to {number(row['upper'])}){within(row)}: it {row['below']} below and {row['above']} "
            "above."
        )
    for _, row in (
        nearest[(nearest["decision"] == decision) & nearest["distance"].notna()].head(1).iterrows()
        if len(nearest)
        else ()
    ):
        axes = {
            n: a["base"] for n, a in record.about["axes"].items() if n in row and pd.notna(row[n])
        }
        moved = [
            f"{n} = {number(row[n])}"
            for n, base in axes.items()
            if number(row[n], 2) != number(base, 2)
        ]
        if len(moved) > 1:
            listed = ", ".join(moved[: 2 * SHOWN]) + ", …" * (len(moved) > 2 * SHOWN)
            lines.append(f"The nearest prior that overturns it{within(row)} has {listed}.")
    return lines


def movers(record: Record) -> pd.DataFrame:
    """For each quantity that moved beyond noise, the row where it moved most; largest first."""
    summary = record.tables["summary"]
    compared = (summary["status"] == OK) & (summary["setting"] > 0) & summary["shift"].notna()
    size = summary["shift"].abs()
    size = size[compared & (size > noise_multiple(compared.sum()) * summary["shift_noise"])]
    moved = summary.loc[size.groupby(summary["quantity"], observed=True).idxmax()]
    return moved.sort_values("shift", key=abs, ascending=False, kind="stable")


def movement(record: Record) -> list[Finding]:
    summary, moved = record.tables["summary"], movers(record)
    if len(record.settings) == 1:
        return [Finding("There is only one prior, so there is nothing to compare.")]
    if moved.empty:
        compared = summary[
            (summary["setting"] > 0) & (summary["status"] == OK) & summary["shift"].notna()
        ]
        if compared.empty:
            return [
                Finding(
                    "Nothing can be compared: the base or all the others have no row that is ok."
                )
            ]
        changed = compared[compared["cjs"] > noise_multiple(len(compared)) * compared["cjs_noise"]]
        details = (
            f"The spread or shape of {row.quantity} did change: CJS distance {number(row.cjs, 2)} "
            f"under {record.label(row.setting, short=True)}."
            for row in changed.nlargest(1, "cjs").itertuples()
        )
        return [
            Finding("No estimate that is ok moved by more than Monte Carlo noise.", tuple(details))
        ]
    # The largest of all, and then the study's own focus before the rest.
    rest = moved.iloc[1:].sort_values(
        "quantity", key=lambda q: ~q.isin(record.about["focus"]), kind="stable"
    )
    base, lines = summary[summary["setting"] == 0].set_index("quantity"), []
    for _, row in moved[moved.index.isin([moved.index[0], *rest.index[: SHOWN - 1]])].iterrows():
        origin = base.loc[row["quantity"]]
        kind = "median" if np.isnan(row["mean"]) or np.isnan(origin["mean"]) else "mean"
        lines.append(
            f"{row['quantity']}: {row['shift']:+.2f} ({kind} {number(origin[kind])} to "
            f"{number(row[kind])}) under {record.label(row['setting'], short=True)}"
        )
    return [Finding("Moved most, in posterior standard deviations of the base:", tuple(lines))]


def bayes_factors(record: Record) -> list[Finding]:
    table, findings = _ok_rows(record, "bayes_factors"), []
    for (top, bottom), rows in (
        table.groupby(["numerator", "denominator"], sort=False, observed=True)
        if record.about["hypotheses"] and len(table)
        else ()
    ):
        parts = [f"{number(bf)} at the base" for bf in rows.loc[rows["setting"] == 0, "bf"]]
        parts += [
            f"from {number(rows['bf'].min())} to {number(rows['bf'].max())} over the priors"
        ] * (len(rows) > len(parts))
        findings.append(Finding(f"Bayes factor of {top} over {bottom}: {', '.join(parts)}."))
    return findings


def culprits(record: Record) -> list[Finding]:
    table, lines = _ok_rows(record, "importance"), []
    if table.empty or table["name"].nunique() < 2:
        return []
    table = table[(table["scenario"] == "base") & table["total"].notna()]
    leaders = table.sort_values(
        ["spread", "total"], ascending=False, kind="stable"
    ).drop_duplicates("quantity")
    is_wanted = leaders["quantity"].isin(record.focus) | leaders["quantity"].astype(
        str
    ).str.startswith("log BF(")
    for row in (
        pd.concat([leaders[is_wanted], leaders[~is_wanted]])
        .head(max(SHOWN * (not is_wanted.any()), min(is_wanted.sum(), SHOWN + 1)))
        .itertuples()
    ):
        lines.append(
            f"For {row.quantity}: {row.name}, which is involved in {row.total:.0%} of its "
            "variation."
        )
    return [Finding("The prior constant that matters most:", tuple(lines))] if lines else []


def conflicts(record: Record) -> list[Finding]:
    findings, scaling, checks = [], _ok_rows(record, "power_scaling"), _ok_rows(record, "checks")
    for diagnosis, rows in (
        scaling[scaling["diagnosis"] != "none"].groupby("diagnosis", observed=True)
        if len(scaling)
        else ()
    ):
        names = ", ".join(
            rows.nlargest(SHOWN, "prior")["quantity"]
        ) + f" and {len(rows) - SHOWN} more" * (len(rows) > SHOWN)
        findings.append(Finding(f"Power-scaling the base suggests {diagnosis} for {names}."))
    if len(checks) and len(surprises := checks[checks["finding"] == "surprising"]):
        details = (
            f"{row.check.capitalize()} check under {record.label(row.setting, short=True)}: the "
            f"{row.statistic} of "
            f"{row.site} is {number(row.observed)}, but simulations give {number(row.lower)} to "
            f"{number(row.upper)}."
            for row in surprises.head(SHOWN).itertuples()
        )
        findings.append(
            Finding(
                f"The data is surprising in {len(surprises)} of {len(checks)} predictive checks:",
                tuple(details),
            )
        )
    return findings


def trust(record: Record) -> list[Finding]:
    lines, bad, total = [], 0, 0
    for name, table in record.tables.items():
        total += len(table) * (name != "diagnostics")
        for status in reversed(STATUSES[1:]) if name != "diagnostics" else ():
            if len(reasons := table.loc[table["status"] == status, "reason"]):
                bad += len(reasons)
                example = "; for example, " if reasons.nunique() > 1 else ": "
                lines.append(f"{len(reasons):,} {status} in {name}{example}{reasons.iloc[0]}")
    findings = [
        Finding(f"{bad:,} of {total:,} rows are not ok:", tuple(lines))
        if bad
        else Finding(f"All {total:,} rows are ok.")
    ]
    if (record.tables["diagnostics"]["method"] == VARIATIONAL).any():
        findings.append(
            Finding("These are variational approximations, corrected by importance sampling.")
        )
    return findings


def automatic_lines(automatic: dict[str, Any]) -> list[str]:
    """What was varied for a study that did not say."""
    if not automatic:
        return []
    left_out = [f"Left out {site}: {reason}." for site, reason in automatic["left_out"].items()]
    if not automatic["block"]:
        return [
            "The study varies nothing, and no constant of a top-level prior was found.",
            *left_out,
        ]
    return [
        "The study varies nothing, so these were used. Copy them in to edit them:",
        "",
        automatic["block"],
        "",
        *left_out,
    ]


def has_bad_rows(record: Record) -> bool:
    return any(table["status"].isin([UNRELIABLE, FAILED]).any() for table in record.tables.values())


def heading(record: Record) -> str:
    count, methods = len(record.settings), record.tables["diagnostics"]["method"]
    kinds = [
        f"{(methods == method).sum():,} {method}" for method in METHODS if (methods == method).any()
    ]
    return f"{count:,} prior{'s' * (count != 1)}" + f" ({', '.join(kinds)})" * (len(kinds) > 1)


def findings(record: Record) -> list[Finding]:
    parts = (decisions, movement, bayes_factors, culprits, conflicts, trust)
    return [finding for part in parts for finding in part(record)]


def answer(record: Record) -> str:
    title = record.about["title"]
    lines = [
        *automatic_lines(record.about["automatic"]),
        f"{f'{title}: ' if title else ''}{heading(record)}.",
    ]
    for finding in findings(record):
        lines += [finding.text, *(f"  {detail}" for detail in finding.details)]
    return "\n".join([*lines, *record.about["notes"]])
