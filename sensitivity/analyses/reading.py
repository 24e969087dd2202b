"""Read one setting's estimates off its fits."""

import math
from dataclasses import dataclass

from sensitivity.columns import ERROR_OF, METHODS, OK, WITHHELD
from sensitivity.engine.marginals import Fits, Marginal, Marginals
from sensitivity.stats.estimate import Estimate
from sensitivity.study.decisions import Decision
from sensitivity.study.plan import Setting
from sensitivity.study.spec import BASE, FULL
from sensitivity.study.structures import FitKey


@dataclass(frozen=True)
class Reading:
    """`base` is the study's first setting, whose prior stands in where there are no hypotheses."""

    setting: Setting
    base: Setting
    fits: Fits
    marginals: Marginals

    def marginal(self, hypothesis: str) -> Marginal:
        is_base = hypothesis == BASE and BASE not in self.setting.fits
        return self.marginals.of(
            self.base.fits[FULL] if is_base else self.setting.fits[hypothesis], self.fits
        )

    def log_bayes_factor(self, numerator: str, denominator: str) -> Estimate:
        return self.marginal(numerator).over(self.marginal(denominator))

    def statistic(self, column: str, quantity: str) -> Estimate:
        key = self.setting.fits[FULL]
        place, fit = key.structure.quantities.get(quantity), self.fits[key]
        if place is None:
            return Estimate.missing(WITHHELD, f"this scenario's model has no {quantity}")
        status, reason = fit.flags.get(place, (OK, ""))
        value, error = float(fit[column][place]), float(fit[ERROR_OF[column]][place])
        if status == OK:
            status, reason = (WITHHELD, reason) if math.isnan(value) else (OK, "")
        return Estimate(value, error, status, reason)

    def method(self, keys: list[FitKey]) -> str:
        return max((self.fits[key].method for key in keys), key=METHODS.index)


def fits_for(decision: Decision, setting: Setting) -> list[FitKey]:
    """The fits that a decision rests on."""
    return [setting.fits[FULL]] * bool(decision.quantities) + setting.needs(decision.hypotheses)
