"""How far the numbers can be trusted, and what else a reader should be warned of."""

from collections.abc import Iterator

from sensitivity.columns import FAILED, OK, UNRELIABLE, VARIATIONAL, WITHHELD
from sensitivity.conclusions import extent, priors
from sensitivity.conclusions.findings import SHOWN, Finding, ok_rows
from sensitivity.results.record import Record
from sensitivity.results.wording import number
from sensitivity.stats.modes import SPAN

_SUBJECTS = {
    "summary": "estimates",
    "evidence": "marginal likelihoods",
    "bayes_factors": "Bayes factors",
    "nearest_prior": "nearest overturning priors",
    "conflict": "tests of prior-data conflict",
    "prior_ess": "prior sample sizes",
    "importance": "rankings of the priors",
    "power_scaling": "power-scaling results",
    "checks": "predictive checks",
    "loo": "leave-one-out results",
    "inclusion": "inclusion Bayes factors",
    "averaged": "model-averaged estimates",
    "operating": "simulated rates",
    "recovery": "simulated biases and coverages",
}


def _shortfalls(record: Record, status: str) -> Iterator[str]:
    for name, table in record.tables.items():
        # These are undefined for many an ordinary site, which casts no doubt on the rest.
        is_usual = status == WITHHELD and name in ("conflict", "prior_ess")
        if name == "diagnostics" or is_usual or (rows := table[table["status"] == status]).empty:
            continue
        subject, is_all = _SUBJECTS.get(name, name.replace("_", " ")), len(rows) == len(table)
        state = {FAILED: "have failed", UNRELIABLE: "are unreliable"}.get(status, "are not given")
        example = "; for example" if rows["reason"].nunique() > 1 else ""
        if "setting" in rows and rows["setting"].nunique() < table["setting"].nunique():
            prior = priors.in_brief(record, rows["setting"].iloc[0])
            example = f"{', as' * (rows['setting'].nunique() > 1)} under {prior}"
        reason = rows["reason"].iloc[0].rstrip(".")
        yield f"{'The' if is_all else 'Some'} {subject} {state}{example}: {reason}."


def computation(record: Record) -> list[Finding]:
    bad = [*_shortfalls(record, FAILED), *_shortfalls(record, UNRELIABLE)]
    text = "Not every result can be used:" if bad else "Every result passed its numerical checks."
    findings = [Finding(text, (*bad, *_shortfalls(record, WITHHELD)))]
    if (record.tables["diagnostics"]["method"] == VARIATIONAL).any():
        findings.append(
            Finding("These are variational approximations, corrected by importance sampling.")
        )
    return findings


def surprises(record: Record) -> list[Finding]:
    if (table := ok_rows(record, "checks")) is None:
        return []
    rows = table[table["finding"] == "surprising"]
    # One example is enough where each takes several lines.
    count = 1 if len(rows) and len(record.changed(rows["setting"].iloc[0])) > 2 else SHOWN
    details = tuple(
        f"The {row.statistic} of {record.display(row.site)} is {number(row.observed) or 'not shown'}, "
        f"but the {row.check} predicts {number(row.lower)} to {number(row.upper)} under "
        f"{priors.in_brief(record, row.setting)}."
        for row in rows.head(count).itertuples()
    )
    is_base = (rows["setting"] == 0).any()
    which = "the base prior" if is_base else "some priors, though not the base"
    return [Finding(f"Predictive checks find the data surprising under {which}:", details)] * bool(
        details
    )


def modes(record: Record) -> list[Finding]:
    fits, summary = record.tables["diagnostics"], record.tables["summary"]
    # Results of earlier releases have no such column.
    if not len(weighed := fits.loc[fits.get("modes", 1) * (fits["status"] == OK) > 1, "setting"]):
        return []
    rows = summary[(summary["setting"] == weighed.iloc[0]) & summary["reason"].str.startswith(SPAN)]
    details = (
        f"For {record.display(row.quantity)} under {priors.in_brief(record, row.setting)}, {row.reason}."
        for row in rows.head(1).itertuples()
    )
    where = extent.only(record, weighed)
    where = (
        f", only {where}"
        if where
        else f" under {'every prior' if len(weighed) == len(fits) else 'some priors'}"
    )
    return [Finding(f"The posterior has separate modes{where}.", tuple(details))]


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
        f"{record.display(name)} from {number(low)} to {number(high)}"
        + " (all that was asked)"
        * bool(low <= (own := record.settings[name]).min() and own.max() <= high)
        for name, (low, high) in fit["reach"].items()
    )
    if lines:
        others = ", with the other names at the base" * (len(record.varied) > 1)
        findings.append(Finding(f"The draws can speak for these ranges{others}:", lines))
    return findings
