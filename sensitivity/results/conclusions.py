"""The short, plain answer that ends a run and opens its report."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sensitivity.columns import (
    FAILS,
    HOLDS,
    METHODS,
    OK,
    STATUSES,
    UNDETERMINED,
    VARIATIONAL,
    WITHHELD,
)
from sensitivity.results import margins, models, operating
from sensitivity.results.findings import SHOWN, Finding, ok_rows
from sensitivity.results.models import main_comparisons, ratio_span
from sensitivity.results.record import Record, count_bad, number
from sensitivity.stats.modes import SPAN
from sensitivity.stats.noise import noise_multiple

# A posterior sd is mentioned if it changes by this factor.
NOTABLE_RATIO = 1.25
_VERBS = {HOLDS: "holds", FAILS: "fails", UNDETERMINED: "is undetermined"}


def decisions(record: Record) -> list[Finding]:
    if (table := record.tables.get("decisions")) is None:
        return []
    findings = []
    for name, rule in record.about["decisions"].items():
        tally = _tally(list(table.loc[table["decision"] == name, "verdict"]))
        details = (*_tipping(record, name), *_nearest(record, name))
        findings.append(Finding(f"{name} ({rule}) {tally}.", details))
    return findings


def _tally(verdicts: list[str]) -> str:
    at_base, total = _VERBS[verdicts[0]], len(verdicts)
    if total == 1:
        return f"{at_base} under the base prior"
    if len(set(verdicts)) == 1:
        return f"{at_base} under all {total:,} priors"
    shares = (f"{verb} under {verdicts.count(v):,}" for v, verb in _VERBS.items() if v in verdicts)
    return f"{at_base} at the base. Of {total:,} priors it {', '.join(shares)}"


def _within(scenario: str) -> str:
    return "" if scenario == "base" else f" in {scenario}"


def _tipping(record: Record, decision: str) -> Iterator[str]:
    if (rows := ok_rows(record, "tipping_points")) is None:
        return
    for row in rows[rows["decision"] == decision].dropna(subset="value").head(SHOWN).itertuples():
        yield (
            f"It tips at {row.name} = {number(row.value)} (95% Monte Carlo interval "
            f"{number(row.lower)} to {number(row.upper)}){_within(row.scenario)}: "
            f"it {row.below} below and {row.above} above.{margins.at_tipping_point(row)}"
        )


def _nearest(record: Record, decision: str) -> Iterator[str]:
    if (rows := ok_rows(record, "nearest_prior")) is None:
        return
    for _, row in rows[rows["decision"] == decision].dropna(subset="distance").head(1).iterrows():
        moved = [
            f"{name} = {number(row[name])}"
            for name, axis in record.about["axes"].items()
            if pd.notna(row.get(name)) and number(row[name], 2) != number(axis["base"], 2)
        ]
        if len(moved) > 1:
            listed = ", ".join(moved[: 2 * SHOWN]) + ", …" * (len(moved) > 2 * SHOWN)
            yield f"The nearest prior that overturns it{_within(row['scenario'])} has {listed}."


def _is_compared(summary: pd.DataFrame) -> pd.Series:
    return (summary["status"] == OK) & (summary["setting"] > 0) & summary["shift"].notna()


def movers(record: Record) -> pd.DataFrame:
    """For each quantity that moved beyond noise, the row where it moved most; largest first."""
    summary = record.tables["summary"]
    compared, size = _is_compared(summary), summary["shift"].abs()
    size = size[compared & (size > noise_multiple(compared.sum()) * summary["shift_noise"])]
    moved = summary.loc[size.groupby(summary["quantity"], observed=True).idxmax()]
    return moved.sort_values("shift", key=abs, ascending=False, kind="stable")


def _unmoved(record: Record) -> Finding:
    compared = record.tables["summary"].loc[_is_compared]
    if compared.empty:
        return Finding(
            "Nothing can be compared: the base or all the others have no row that is ok."
        )
    changed = compared[compared["cjs"] > noise_multiple(len(compared)) * compared["cjs_noise"]]
    details = (
        f"The spread or shape of {row.quantity} did change: CJS distance {number(row.cjs, 2)} "
        f"under {record.label(row.setting, short=True)}."
        for row in changed.nlargest(0 if spread(record) else 1, "cjs").itertuples()
    )
    return Finding("No mean that is ok moved by more than Monte Carlo noise.", tuple(details))


def movement(record: Record) -> list[Finding]:
    summary, moved = record.tables["summary"], movers(record)
    if len(record.settings) == 1:
        return [Finding("There is only one prior, so there is nothing to compare.")]
    if moved.empty:
        return [_unmoved(record)]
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


def spread(record: Record) -> list[Finding]:
    """The largest change of a posterior sd. A prior can widen an interval and leave its mean."""
    summary = record.tables["summary"]
    rows = summary.loc[summary["status"] == OK, ["setting", "quantity", "sd", "sd_mcse"]]
    rows = rows[rows["sd"] > 0]
    base = rows[rows["setting"] == 0].set_index("quantity").reindex(rows["quantity"])
    change = np.abs(np.log(rows["sd"] / base["sd"].to_numpy()))
    noise = np.hypot(rows["sd_mcse"] / rows["sd"], (base["sd_mcse"] / base["sd"]).to_numpy())
    change = change[change > np.maximum(noise_multiple(len(rows)) * noise, np.log(NOTABLE_RATIO))]
    if change.empty:
        return []
    focused = change[rows["quantity"].isin(record.about["focus"])]
    largest = (change if focused.empty else focused).idxmax()
    row, before = rows.loc[largest], base["sd"].iloc[rows.index.get_loc(largest)]
    text = (
        f"The sd of {row['quantity']} goes from {number(before)} to {number(row['sd'])} under "
        f"{record.label(row['setting'], short=True)}."
    )
    return [Finding(text)]


def bayes_factors(record: Record) -> list[Finding]:
    if (table := ok_rows(record, "bayes_factors")) is None or not record.about["hypotheses"]:
        return []
    findings, shown = [], main_comparisons(record)
    for (top, bottom), rows in table.groupby(
        ["numerator", "denominator"], sort=False, observed=True
    ):
        if (top, bottom) in shown:
            findings.append(Finding(f"Bayes factor of {top} over {bottom}: {ratio_span(rows)}."))
    return findings


def culprits(record: Record) -> list[Finding]:
    if (table := ok_rows(record, "importance")) is None or table["name"].nunique() < 2:
        return []
    table = table[(table["scenario"] == "base") & table["total"].notna()]
    ranked = table.sort_values(["spread", "total"], ascending=False, kind="stable")
    leaders = ranked.drop_duplicates("quantity")
    names = leaders["quantity"].astype(str)
    wanted = leaders[names.isin(record.focus) | names.str.startswith("log BF(")]
    lines = tuple(
        f"For {row.quantity}: {row.name}, which is involved in {row.total:.0%} of its variation."
        for row in (wanted.head(SHOWN + 1) if len(wanted) else leaders.head(SHOWN)).itertuples()
    )
    return (
        [Finding("The prior constant that moves a mean or a Bayes factor most:", lines)]
        if lines
        else []
    )


def leanings(record: Record) -> list[Finding]:
    if (table := ok_rows(record, "power_scaling")) is None:
        return []
    rows = table[table["diagnosis"] != "none"].sort_values("prior", ascending=False, kind="stable")
    # Results of earlier releases name no prior.
    sites = rows["responsible"].astype(str) if "responsible" in rows else [""] * len(rows)
    lines = []
    for site, own in rows.groupby(np.asarray(sites), sort=False):
        more = f" and {len(own) - SHOWN} more" if len(own) > SHOWN else ""
        names = ", ".join(own["quantity"].head(SHOWN)) + more
        lines.append(names + f", mostly by the prior for {site}" * bool(site))
    text = "A slightly stronger or weaker base prior would move these (power-scaling):"
    return [Finding(text, tuple(lines[:SHOWN]))] if lines else []


def surprises(record: Record) -> list[Finding]:
    if (table := ok_rows(record, "checks")) is None:
        return []
    rows = table[table["finding"] == "surprising"]
    details = tuple(
        f"{row.check.capitalize()} check under {record.label(row.setting, short=True)}: "
        f"the {row.statistic} of {row.site} is {number(row.observed) or 'not shown'}, "
        f"but simulations give {number(row.lower)} to {number(row.upper)}."
        for row in rows.head(SHOWN).itertuples()
    )
    text = f"The data is surprising in {len(rows)} of {len(table)} predictive checks:"
    return [Finding(text, details)] if details else []


def modes(record: Record) -> list[Finding]:
    fits, summary = record.tables["diagnostics"], record.tables["summary"]
    # Results of earlier releases have no such column.
    if not len(weighed := fits.loc[fits.get("modes", 1) * (fits["status"] == OK) > 1, "setting"]):
        return []
    rows = summary[(summary["setting"] == weighed.iloc[0]) & summary["reason"].str.startswith(SPAN)]
    details = (
        f"For {row.quantity} under {record.label(row.setting, short=True)}, {row.reason}."
        for row in rows.head(1).itertuples()
    )
    text = f"The posterior has separate modes under {len(weighed):,} of {len(fits):,} priors."
    return [Finding(text, tuple(details))]


def given(record: Record) -> list[Finding]:
    """What is known of a fit that was given as the base, and how far it reaches."""
    if (fit := record.about.get("given")) is None:
        return []
    run, summary = record.tables["diagnostics"].iloc[0], record.tables["summary"]
    text = f"The base is a given fit: {run['draws']:,} draws from {fit['origin']}."
    if fit["is_alone"]:
        text += " With no model, the stated base prior could not be checked."
    elif run["status"] == OK:
        text += " They passed the check against the model, data and base prior."
    least, asked = summary.loc[summary["setting"] == 0, "ess"].min(), record.about["run"]["ess"]
    if least < asked and run["status"] == OK:
        text += (
            f" Their least ESS is {least:,.0f}, not the {asked:,} asked for; errors allow for it."
        )
    findings = [Finding(text)]
    lines = tuple(
        f"{name} from {number(low)} to {number(high)}"
        + " (all that was asked)"
        * bool(low <= (own := record.settings[name]).min() and own.max() <= high)
        for name, (low, high) in fit["reach"].items()
    )
    if lines:
        others = ", with the other names at the base" * (len(record.varied) > 1)
        findings.append(Finding(f"The draws can speak for these ranges{others}:", lines))
    return findings


def trust(record: Record) -> list[Finding]:
    tables = {name: table for name, table in record.tables.items() if name != "diagnostics"}
    # These are undefined for many an ordinary site, which casts no doubt on the rest.
    for name in tables.keys() & {"conflict", "prior_ess"}:
        tables[name] = tables[name][tables[name]["status"] != WITHHELD]
    lines, bad, total = [], 0, sum(map(len, tables.values()))
    for name, table in tables.items():
        for status in reversed(STATUSES[1:]):
            if len(reasons := table.loc[table["status"] == status, "reason"]):
                bad += len(reasons)
                example = "; for example, " if reasons.nunique() > 1 else ": "
                lines.append(f"{len(reasons):,} {status} in {name}{example}{reasons.iloc[0]}")
    text = f"{bad:,} of {total:,} rows are not ok:" if bad else f"All {total:,} rows are ok."
    findings = [Finding(text, tuple(lines))]
    if (record.tables["diagnostics"]["method"] == VARIATIONAL).any():
        findings.append(
            Finding("These are variational approximations, corrected by importance sampling.")
        )
    return findings


def automatic_lines(automatic: Mapping[str, Any]) -> list[str]:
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
    return any(map(count_bad, record.tables.values()))


def heading(record: Record) -> str:
    count, methods = len(record.settings), record.tables["diagnostics"]["method"]
    kinds = [
        f"{(methods == method).sum():,} {method}" for method in METHODS if (methods == method).any()
    ]
    return f"{count:,} prior{'s' * (count != 1)}" + f" ({', '.join(kinds)})" * (len(kinds) > 1)


def findings(record: Record) -> list[Finding]:
    parts = (
        decisions,
        operating.sentences,
        modes,
        movement,
        spread,
        models.sentences,
        bayes_factors,
        culprits,
        margins.conflicts,
        margins.worth,
        leanings,
        surprises,
        given,
        trust,
    )
    return [finding for part in parts for finding in part(record)]


def as_text(record: Record) -> str:
    title = record.about["title"]
    lines = [
        *automatic_lines(record.about["automatic"]),
        f"{f'{title}: ' if title else ''}{heading(record)}.",
    ]
    for finding in findings(record):
        lines += [finding.text, *(f"  {detail}" for detail in finding.details)]
    return "\n".join([*lines, *record.about["notes"]])
