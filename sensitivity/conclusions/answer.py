"""The short, plain answer that ends a run and opens its report."""

from collections.abc import Mapping
from typing import Any

from sensitivity.conclusions import decisions, estimates, margins, models, operating, priors, trust
from sensitivity.conclusions.findings import Finding
from sensitivity.conclusions.verdict import of_estimates, verdict
from sensitivity.results.record import Record, count_bad


def _estimates_too(record: Record) -> list[Finding]:
    """Where the verdict is about decisions."""
    is_due = decisions.rows_of(record) and len(record.settings) > 1
    return [Finding(of_estimates(record))] if is_due else []


def findings(record: Record) -> list[Finding]:
    """What follows the verdict and the base estimates."""
    parts = (
        priors.tried,
        decisions.findings,
        _estimates_too,
        operating.sentences,
        trust.modes,
        estimates.movement,
        estimates.spread,
        models.sentences,
        models.bayes_factors,
        estimates.culprits,
        margins.conflicts,
        margins.worth,
        estimates.leanings,
        trust.surprises,
        trust.given,
        trust.computation,
    )
    return [finding for part in parts for finding in part(record)]


def as_text(record: Record) -> str:
    lines = [*filter(None, [record.about["title"]]), verdict(record)]
    for finding in (*estimates.at_base(record), *findings(record)):
        lines += [finding.text, *(f"  {detail}" for detail in finding.details)]
    return "\n".join([*lines, *record.about["notes"], *for_the_author(record)])


def for_the_author(record: Record) -> list[str]:
    automatic, roles = dict(record.about["automatic"]), record.about.get("roles", {})
    if automatic:
        left_out = record.about["automatic"]["left_out"].items()
        automatic["left_out"] = {k: why for k, why in left_out if roles.get(k) != "auxiliary"}
    return [*record.about.get("advice", ()), *automatic_lines(automatic)]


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
