"""Tipping points: where each decision flips as one name moves and the others stay at the base."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from priors.design import Axis
from priors.errors import StudyError
from sensitivity.analyses.crossing import Flip, Path, brackets, locate, untrusted
from sensitivity.analyses.probing import Prober, Search
from sensitivity.columns import FAILED, OK, UNDETERMINED, UNRELIABLE, WITHHELD, worst
from sensitivity.results.wording import number
from sensitivity.study.plan import Plan

POINTS = (9, 33)
COLUMNS = ["scenario", "decision", "name", "value", "lower", "upper", "below", "above"]
COLUMNS += ["range_low", "range_high", "finding", "status", "reason"]


def continuous(plan: Plan, scenario: str) -> list[str]:
    """The free names that can take any value between their listed ones."""
    compiled_in = {
        name for variant in plan.variants[scenario].values() for name in variant.compiled_in
    }
    return [name for name in plan.free(scenario) if name not in compiled_in]


def tipping_table(prober: Prober, before: pd.DataFrame | None = None) -> pd.DataFrame:
    """The flips of a table from `before` the study was extended are not located again."""
    plan, located = prober.plan, defaultdict(list)
    for row in () if before is None else before[before["status"] == OK].itertuples():
        located[row.scenario, row.decision, row.name].append(row)
    searches = [
        _search(plan, scenario, decision, name, located[scenario, decision, name])
        for scenario in plan.scenarios
        for decision in plan.decisions
        for name in continuous(plan, scenario)
    ]
    table = pd.DataFrame([row for rows in prober.run(searches) for row in rows], columns=COLUMNS)
    return table.astype(
        dict.fromkeys(["value", "lower", "upper", "range_low", "range_high"], float)
    )


def line_of(axis: Axis) -> dict[float, float]:
    """Shares of the span at which to look first, with their values. The design's own cost nothing."""
    values = sorted(map(float, axis.points))
    values = [values[i] for i in np.linspace(0, len(values) - 1, POINTS[1]).round().astype(int)]
    if len(set(values)) <= POINTS[0] // 2:
        values += map(axis.along, np.linspace(0, 1, POINTS[0])[1:-1])
    return {round(axis.fraction(value), 9): value for value in (*values, float(axis.base))}


def _search(
    plan: Plan, scenario: str, decision: str, name: str, located: list[Any]
) -> Search[list[dict[str, Any]]]:
    axis = plan.axes[name]
    labels: dict[str, Any] = {"scenario": scenario, "decision": decision, "name": name}
    labels |= {"below": "", "above": ""}
    known = line_of(axis)
    shares, base = sorted(known), round(axis.fraction(float(axis.base)), 9)
    path = Path(
        scenario,
        plan.decisions[decision],
        lambda share: plan.base | {name: known.get(share, axis.along(share))},
    )
    try:
        found = yield path.probe(shares)
        flips: list[Flip] = []
        for bracket in brackets(shares, found):
            flips.append(_among(located, axis, *bracket) or (yield from locate(path, *bracket)))
    except StudyError as error:
        return [labels | {"finding": "not searched", "status": WITHHELD, "reason": str(error)}]

    verdicts = [each.verdict for each in found]
    verdict, reason = verdicts[shares.index(base)], untrusted(found)
    status = worst(*(each.margin.status for each in found))
    labels |= {"status": UNRELIABLE if status == FAILED else status, "reason": reason}
    if verdict == UNDETERMINED:
        finding = "undetermined at the base"
    else:
        agreeing = [share for share, each in zip(shares, verdicts, strict=True) if each == verdict]
        low = max((flip.share for flip in flips if flip.share < base), default=agreeing[0])
        high = min((flip.share for flip in flips if flip.share > base), default=agreeing[-1])
        labels |= {"range_low": path.at(low)[name], "range_high": path.at(high)[name]}
        if flips and plan.never_samples:
            # Priors that the draws cannot reach do not taint a flip on this side of them.
            between = (a for share, a in zip(shares, found, strict=True) if low <= share <= high)
            labels |= {} if untrusted(list(between)) else {"status": OK, "reason": ""}
        extent = "throughout, " if len(agreeing) == len(shares) else ""
        ends = f"from {number(labels['range_low'])} to {number(labels['range_high'])}"
        finding = f"{verdict} {extent}{ends}"
        finding += "; elsewhere undetermined" if not (flips or extent) else ""
    labels["finding"] = finding
    return [labels | _flip_row(axis, flip) for flip in flips] or [labels]


def _among(
    rows: list[Any], axis: Axis, low: float, high: float, before: str, after: str
) -> Flip | None:
    for row in (row for row in rows if (row.below, row.above) == (before, after)):
        share, lower, upper = map(axis.fraction, (row.value, row.lower, row.upper))
        if low <= share <= high:
            return Flip(share, lower, upper, before, after)
    return None


def _flip_row(axis: Axis, flip: Flip) -> dict[str, Any]:
    value, lower, upper = map(axis.along, (flip.share, flip.lower, flip.upper))
    row = {
        "value": value,
        "lower": lower,
        "upper": upper,
        "below": flip.before,
        "above": flip.after,
    }
    return row if flip.status == OK else row | {"status": flip.status, "reason": flip.reason}
