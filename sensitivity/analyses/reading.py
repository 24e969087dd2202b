"""Read one setting's estimates off its fits."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sensitivity.analyses.parts import Part, part_of
from sensitivity.columns import ERROR_OF, METHODS, OK, WITHHELD
from sensitivity.engine.fit import PLACE
from sensitivity.engine.marginals import Fits, Marginal, Marginals, side_by_side
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.sketch import Sketch
from sensitivity.study.decisions import Decision
from sensitivity.study.joint import Hypotheses
from sensitivity.study.plan import Plan, Setting
from sensitivity.study.spec import BASE, FULL
from sensitivity.study.structures import FitKey


@dataclass(frozen=True, eq=False)
class Reading:
    """Where there are no hypotheses, the prior of the plan's first setting stands in for one."""

    setting: Setting
    plan: Plan
    fits: Fits
    marginals: Marginals
    averages: dict[tuple[str, str], Estimate] = field(default_factory=dict)
    """By column and quantity. `add_averages` fills it."""

    def marginal(self, hypothesis: str) -> Marginal:
        is_base = hypothesis == BASE and BASE not in self.setting.fits
        return self.marginals.of(
            self.plan.settings[0].fits[FULL] if is_base else self.setting.fits[hypothesis],
            self.fits,
        )

    def log_bayes_factor(self, numerator: str, denominator: str) -> Estimate:
        return self.marginal(numerator).over(self.marginal(denominator))

    def statistic(self, column: str, quantity: str) -> Estimate:
        key = self.setting.fits[FULL]
        place, fit = key.structure.quantities.get(quantity), self.fits[key]
        if place is None:
            return _lacking(quantity)
        numbers = fit[column][place], fit[ERROR_OF[column]][place]
        return flagged(*numbers, *fit.flags.get(place, (OK, "")))

    @property
    def hypotheses(self) -> Hypotheses:
        return self.plan.hypotheses[self.setting.scenario]

    @cached_property
    def _evidences(self) -> dict[str, Estimate]:
        names = self.hypotheses.possible
        return dict(zip(names, side_by_side(list(map(self.marginal, names))), strict=True))

    def log_evidence(self, hypothesis: str) -> Estimate:
        return self._evidences[hypothesis]

    def part(self, hypothesis: str, wanted: np.ndarray) -> Part:
        """The quantities at these places of the full model's, under a hypothesis."""
        key, full = self.setting.fits[hypothesis], self.setting.fits[FULL]
        places, sketch = key.structure.places_of(full.structure)[wanted], self.fits[full].sketch
        is_whole = (
            np.ones(len(wanted), bool) if sketch is None else Sketch.of(sketch[wanted]).is_whole
        )
        return part_of(self.fits[key], key.structure, places, self.hypotheses.rule, is_whole)

    def mean_under(self, hypothesis: str, quantity: str) -> Estimate:
        if (place := self.setting.fits[FULL].structure.quantities.get(quantity)) is None:
            return _lacking(quantity)
        table, _, flags = self.part(hypothesis, np.array([place]))
        [mean], [error] = table[[PLACE["mean"], PLACE["mcse"]]]
        return flagged(mean, error, *flags.get(0, (OK, "")))

    def averaged(self, column: str, quantity: str) -> Estimate:
        return self.averages.get((column, quantity)) or _lacking(quantity)

    def method(self, keys: list[FitKey]) -> str:
        return max((self.fits[key].method for key in keys), key=METHODS.index)


def flagged(value: float, error: float, status: str, reason: str) -> Estimate:
    """One number of a row. A remark on a row that is ok concerns only its blank numbers."""
    if status == OK:
        status, reason = (WITHHELD, reason) if math.isnan(value) else (OK, "")
    return Estimate(float(value), float(error), status, reason)


def _lacking(quantity: str) -> Estimate:
    return Estimate.missing(WITHHELD, f"this scenario's model has no {quantity}")


def fits_for(decision: Decision, setting: Setting) -> list[FitKey]:
    """The fits that a decision rests on."""
    return [setting.fits[FULL]] * bool(decision.quantities) + setting.needs(decision.hypotheses)
