"""The nearest prior to the base that overturns a decision, moving all the names at once.

Each name's span has length 1. The search alternates two steps, as in first-order reliability
analysis: take the margin's gradient through importance weights, and move towards the nearest
point at which its tangent plane is zero. The flip is then located on the ray through that point.
"""

from typing import Any

import jax
import numpy as np
import optax
import pandas as pd

from priors.design import Values
from priors.errors import StudyError
from sensitivity.analyses.crossing import Path, brackets, locate, untrusted
from sensitivity.analyses.probing import Probe, Prober, Search
from sensitivity.analyses.tipping import continuous
from sensitivity.columns import HOLDS, OK, STATUSES, UNDETERMINED, UNRELIABLE, WITHHELD
from sensitivity.study.plan import Plan

ITERATIONS = 6
DIFFERENCE = 0.01
NONE_FOUND = "none found within the ranges"
SOME_UNDETERMINED = "none found, though some priors leave it undetermined"
# A two-level design of 16 runs: every corner of up to four names, and of any two of up to 15.
_CORNER_MASKS = (1, 2, 4, 8, 15, 7, 11, 13, 14, 3, 5, 6, 9, 10, 12)
# Whole steps at first; shorter ones then average out the noise of the gradients.
_STEPS = optax.sgd(optax.linear_schedule(1.0, 0.4, ITERATIONS))


def nearest_table(prober: Prober, decisions: pd.DataFrame, tipping: pd.DataFrame) -> pd.DataFrame:
    plan = prober.plan
    searches = [
        _Search(plan, scenario, decision).run(decisions, tipping)
        for scenario in plan.scenarios
        for decision in plan.decisions
        if continuous(plan, scenario)
    ]
    names = [name for name in plan.axes if any(name in continuous(plan, s) for s in plan.scenarios)]
    numbers = ["distance", "lower", "upper", *names]
    table = pd.DataFrame(
        prober.run(searches),
        columns=["scenario", "decision", *numbers, "finding", "status", "reason"],
    )
    return table.astype(dict.fromkeys(numbers, float))


class _Search:
    def __init__(self, plan: Plan, scenario: str, decision: str) -> None:
        self.plan, self.scenario, self.name = plan, scenario, decision
        self.decision = plan.decisions[decision]
        self.axes = {name: plan.axes[name] for name in continuous(plan, scenario)}
        self.base = self._point(plan.base)

    def _point(self, values: Values) -> np.ndarray:
        return np.array([axis.fraction(float(values[name])) for name, axis in self.axes.items()])

    def _values(self, point: np.ndarray) -> Values:
        moved = zip(self.axes.items(), point.clip(0, 1).tolist(), self.base, strict=True)
        return self.plan.base | {
            name: axis.along(share) for (name, axis), share, base in moved if share != base
        }

    def _row(self, finding: str, status: str = OK, reason: str = "") -> dict[str, Any]:
        return {
            "scenario": self.scenario,
            "decision": self.name,
            "finding": finding,
            "status": status,
            "reason": reason,
        }

    def run(self, decisions: pd.DataFrame, tipping: pd.DataFrame) -> Search[dict[str, Any]]:
        tipping = tipping[
            (tipping["scenario"] == self.scenario) & (tipping["decision"] == self.name)
        ]
        try:
            [at_base] = yield Probe(self.scenario, self.decision, [self.plan.base])
            if at_base.verdict == UNDETERMINED:
                return self._row("undetermined at the base", *at_base.margin[2:])
            rows = self._along_axes(tipping)
            if len(self.axes) > 1:
                known = [self._point(row) for row in rows]
                known += self._overturning(decisions, at_base.verdict)
                sign = 1 if at_base.verdict == HOLDS else -1
                end, more = yield from self._across(known, sign)
                if not (known or "distance" in more[0] or np.isin(end, (0, 1)).all()):
                    # A probability that is all but 0 or 1 has no slope to follow.
                    more += yield from self._from_corners(at_base.verdict, sign)
                rows += more
        except StudyError as error:
            return self._row("not searched", WITHHELD, str(error))
        if found := [row for row in rows if "distance" in row]:
            return min(found, key=lambda row: row["distance"])
        # Finding nothing says little if some of the priors that were searched cannot be trusted.
        searched = [*rows, *tipping.to_dict("records")]
        weakest = max(searched, key=lambda row: STATUSES.index(row["status"]))
        finding = rows[0]["finding"] if rows else NONE_FOUND
        return self._row(finding, weakest["status"], weakest["reason"])

    def _across(
        self, known: list[np.ndarray], sign: int
    ) -> Search[tuple[np.ndarray, list[dict[str, Any]]]]:
        """Descend from the nearest `known` overturning point. Give the end, and what was found."""
        start = min(known, key=self._distance, default=self.base)
        end = yield from self._descend(start, sign)
        rows = [(yield from self._along_ray(end))]
        if known and "distance" not in rows[0]:
            rows.append((yield from self._along_ray(start)))
        return end, rows

    def _from_corners(self, verdict: str, sign: int) -> Search[list[dict[str, Any]]]:
        masks = np.resize(_CORNER_MASKS, len(self.axes))
        corners = np.unique(np.bitwise_count(np.arange(16)[:, None] & masks) % 2.0, axis=0)
        found = yield Probe(self.scenario, self.decision, list(map(self._values, corners)))
        verdicts = np.array([each.verdict for each in found])
        if known := list(corners[~np.isin(verdicts, [verdict, UNDETERMINED])]):
            return (yield from self._across(known, sign))[1]
        reason = untrusted(found)
        return [self._row(NONE_FOUND, UNRELIABLE if reason else OK, reason)]

    def _distance(self, point: np.ndarray) -> float:
        return float(np.linalg.norm(point.clip(0, 1) - self.base))

    def _found(self, points: list[np.ndarray], status: str, reason: str) -> dict[str, Any]:
        distance, *ends = map(self._distance, points)
        values = {
            name: value for name, value in self._values(points[0]).items() if name in self.axes
        }
        return self._row("overturned", status, reason) | {
            "distance": distance,
            "lower": min(ends),
            "upper": max(ends),
            **values,
        }

    def _along_axes(self, tipping: pd.DataFrame) -> list[dict[str, Any]]:
        rows = []
        for row in tipping.dropna(subset="value").itertuples():
            values = (self.plan.base | {row.name: x} for x in (row.value, row.lower, row.upper))
            rows.append(self._found(list(map(self._point, values)), row.status, row.reason))
        return rows

    def _overturning(self, decisions: pd.DataFrame, verdict: str) -> list[np.ndarray]:
        """The design's own settings at which the verdict is the opposite."""
        rows = decisions[
            (decisions["decision"] == self.name)
            & ~decisions["verdict"].isin([verdict, UNDETERMINED])
        ]
        settings = (self.plan.settings[number] for number in rows["setting"])
        return [self._point(s.values) for s in settings if s.scenario == self.scenario]

    def _descend(self, point: np.ndarray, sign: int) -> Search[np.ndarray]:
        state, steps = _STEPS.init(np.zeros(1, np.float32)), DIFFERENCE * np.eye(len(point))
        for _ in range(ITERATIONS):
            around = np.clip(point + np.concatenate([steps, -steps]), 0, 1)
            probe = Probe(
                self.scenario,
                self.decision,
                [self._values(point)],
                "gradient",
                list(map(self._values, around)),
            )
            margin, *others = (sign * each.margin.value for each in (yield probe))
            above, below = np.split(np.array(others), 2)
            gradient = (above - below) / np.diag(np.subtract(*np.split(around, 2)))
            if not (np.isfinite(gradient).all() and np.isfinite(margin) and gradient.any()):
                break
            target = self._on_tangent(point, margin, gradient)
            with jax.enable_x64(True):
                change, state = _STEPS.update(point - target, state)
            point, before = np.clip(point + np.asarray(change), 0, 1), point
            # At a corner that it cannot leave, the same chains would give the same step.
            if (point == before).all():
                break
        return point

    def _on_tangent(self, point: np.ndarray, margin: float, gradient: np.ndarray) -> np.ndarray:
        """The nearest point to the base, within the spans, at which the tangent plane reaches 0;
        or the corner that comes closest."""
        lengths = np.geomspace(1e-3, 1e3, 2000)[:, None]
        candidates = np.clip(self.base - lengths * gradient / np.linalg.norm(gradient), 0, 1)
        reached = margin + (candidates - point) @ gradient <= 0
        return np.asarray(candidates[reached.argmax() if reached.any() else -1])

    def _along_ray(self, end: np.ndarray) -> Search[dict[str, Any]]:
        def point(share: float) -> np.ndarray:
            return np.asarray(self.base + share * (end - self.base))

        path = Path(self.scenario, self.decision, lambda share: self._values(point(share)))
        shares = [0, 0.5, 0.8, 1, 1.25, 2]
        found = yield path.probe(shares)
        for bracket in brackets(shares, found)[:1]:
            flip = yield from locate(path, *bracket)
            return self._found(
                list(map(point, (flip.share, flip.lower, flip.upper))), flip.status, flip.reason
            )
        reason = untrusted(found)
        is_close = any(each.verdict == UNDETERMINED for each in found)
        finding = SOME_UNDETERMINED if is_close else NONE_FOUND
        return self._row(finding, UNRELIABLE if reason else OK, reason)
