"""What the audit found in one study, and in all of them."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

WRONG, DENSITY, RELATION, CRASH = "WRONG", "WRONG DENSITY", "INCONSISTENT", "CRASH"
REFUSAL, TIMEOUT = "refused", "out of time"
FAILURES = (WRONG, DENSITY, RELATION, CRASH)


@dataclass
class Outcome:
    number: int
    kind: str
    findings: list[tuple[str, str]] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    scores: dict[str, list[float]] = field(default_factory=dict)
    """The z-scores of each column and relation."""
    seconds: float = 0.0

    @property
    def has_failed(self):
        return any(kind in FAILURES for kind, _ in self.findings)

    def lines(self):
        return [
            f"{kind} in study {self.number} ({self.kind}): {text}" for kind, text in self.findings
        ]


def report(outcomes, z_limit):
    counts = sum((outcome.counts for outcome in outcomes), Counter())
    seconds = sum(outcome.seconds for outcome in outcomes)
    lines = [
        f"{len(outcomes):,} studies, at {seconds / len(outcomes):.1f} core-seconds each",
        f"Rows: {_statuses(outcomes)}",
        f"Rows of extreme studies: {_statuses([o for o in outcomes if 'extreme' in o.kind])}",
        f"Numbers in ok rows: {counts['compared']:,} compared, {counts['unchecked']:,} unchecked; "
        f"{counts['beyond 5']:,} with |z| above 5, where the limit is {z_limit:.1f}",
        f"Blank moments in ok rows: {counts['blank, infinite']:,} infinite, "
        f"{counts['blank, bounded']:,} of a bounded quantity, {counts['blank, other']:,} others",
        f"Terms of densities: {counts['terms compared']:,} compared, {counts['terms skipped']:,} skipped",
        "Root mean square of the z-scores within the limit:",
    ]
    for name in dict.fromkeys(name for outcome in outcomes for name in outcome.scores):
        z = np.concatenate([outcome.scores.get(name, []) for outcome in outcomes])
        if (z := z[np.abs(z) < z_limit]).size:
            lines.append(f"  {name:20} {np.sqrt(np.mean(z**2)):.2f} of {z.size:,}")
    for kind in (*FAILURES, REFUSAL, TIMEOUT):
        numbers = [o.number for o in outcomes for found, _ in o.findings if found == kind]
        studies = ", ".join(map(str, sorted(set(numbers))))
        lines.append(f"{kind}: {len(numbers):,}" + f", in studies {studies}" * bool(numbers))
    return "\n".join(lines)


def _statuses(outcomes):
    counts = sum((outcome.counts for outcome in outcomes), Counter())
    shares = (
        f"{counts[f'rows {status}'] / max(counts['rows'], 1):.1%} {status}"
        for status in ("ok", "unreliable", "withheld", "failed")
    )
    return f"{counts['rows']:,}; {', '.join(shares)}"
