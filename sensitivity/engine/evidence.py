"""Evidence and Bayes factors, and the rules on when a model leaves them undefined."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from sensitivity.columns import OK, REWEIGHTED, SAMPLED, WITHHELD, worst
from sensitivity.engine.fit import Evidence, Fit
from sensitivity.study.plan import Plan, Setting
from sensitivity.study.spec import BASE, FULL
from sensitivity.study.structures import FitKey


@dataclass(frozen=True)
class Marginal:
    """The evidence of one hypothesis under one setting, up to its improper priors' constants."""

    key: FitKey
    evidence: Evidence
    method: str

    @classmethod
    def of(cls, key: FitKey, fits: Mapping[FitKey, Fit]) -> "Marginal":
        fit, undefined = fits[key], key.structure.undefined_evidence
        return cls(
            key, _withheld(undefined, fit.evidence) if undefined else fit.evidence, fit.method
        )

    def alone(self) -> Evidence:
        """The evidence as a number in its own right."""
        improper = self.key.structure.audit.improper
        if improper and self.evidence.status != WITHHELD:
            return _withheld(f"the prior of {_listed(improper)} is improper", self.evidence)
        return self.evidence

    def over(self, other: "Marginal") -> Evidence:
        """The Bayes factor of this against `other`."""
        top, bottom = self.evidence, other.evidence
        status = worst(top.status, bottom.status)
        reason = top.reason if top.status == status else bottom.reason
        error = 0.0 if self.key == other.key else float(np.hypot(top.mcse, bottom.mcse))
        ratio = Evidence(top.log - bottom.log, error, status, reason)
        obstacle = "" if status == WITHHELD else self._obstacle(other)
        return _withheld(obstacle, ratio) if obstacle else ratio

    def _obstacle(self, other: "Marginal") -> str:
        ours, theirs = self.key.structure, other.key.structure
        (seen, flat), (also_seen, also_flat) = (
            (inspection.observed[key.row], inspection.flat_bounds[key.row])
            for key in (self.key, other.key)
            for inspection in [key.structure.inspect()]
        )
        # A likelihood written as a factor shows no observed values.
        hidden = (not seen[0] and ours.audit.factors) or (not also_seen[0] and theirs.audit.factors)
        same_values = hidden or (np.abs(seen - also_seen) <= 1e-9 * (1 + np.abs(seen))).all()
        if ours.data is not theirs.data or not same_values:
            return "the two sides explain different data"
        unshared = dict(ours.audit.improper.items() ^ theirs.audit.improper.items())
        if ours.audit.improper and (
            flat != also_flat or ours.audit.factors != theirs.audit.factors
        ):
            unshared = unshared or ours.audit.improper
        if unshared:
            return f"the improper prior of {_listed(unshared)} is not the same on both sides"
        return ""


def _withheld(reason: str, evidence: Evidence) -> Evidence:
    """Blank an undefined number. A failure to compute it is still reported as such."""
    if worst(evidence.status, WITHHELD) == WITHHELD:
        return Evidence(status=WITHHELD, reason=reason)
    return Evidence(status=evidence.status, reason=f"{evidence.reason}; {reason}")


def _listed(sites: Mapping[str, Any]) -> str:
    return ", ".join(f"'{name.removesuffix('[others]')}'" for name in sorted(sites))


def evidence_table(plan: Plan, fits: Mapping[FitKey, Fit]) -> pd.DataFrame:
    rows = []
    for number, setting in enumerate(plan.settings):
        for hypothesis, key in setting.fits.items():
            marginal = Marginal.of(key, fits)
            found = marginal.alone()
            rows.append(
                (
                    number,
                    hypothesis,
                    found.log,
                    found.mcse,
                    marginal.method,
                    found.status,
                    found.reason,
                )
            )
    return pd.DataFrame(
        rows,
        columns=["setting", "hypothesis", "log_evidence", "mcse", "method", "status", "reason"],
    )


def comparisons(plan: Plan, setting: Setting) -> dict[tuple[str, str], tuple[FitKey, FitKey]]:
    """Every hypothesis against the first listed or, with none, the setting against the base."""
    if not plan.study.hypotheses:
        return {(FULL, BASE): (setting.fits[FULL], plan.settings[0].fits[FULL])}
    bottom = next(iter(plan.study.hypotheses))
    return {
        (top, bottom): (key, setting.fits[bottom])
        for top, key in setting.fits.items()
        if top != bottom
    }


def bayes_factor_table(plan: Plan, fits: Mapping[FitKey, Fit]) -> pd.DataFrame:
    rows = []
    for number, setting in enumerate(plan.settings):
        for names, keys in comparisons(plan, setting).items():
            top, bottom = (Marginal.of(key, fits) for key in keys)
            ratio = top.over(bottom)
            method = REWEIGHTED if REWEIGHTED in (top.method, bottom.method) else SAMPLED
            rows.append((number, *names, ratio.log, ratio.mcse, method, ratio.status, ratio.reason))
    table = pd.DataFrame(
        rows,
        columns=[
            "setting",
            "numerator",
            "denominator",
            "log_bf",
            "mcse",
            "method",
            "status",
            "reason",
        ],
    )
    log_bf = table["log_bf"].to_numpy(float)
    with np.errstate(over="ignore"):
        derived = {"bf": np.exp(log_bf), "min_prior_probability": expit(logit(0.95) - log_bf)}
    return pd.concat([table.iloc[:, :5], pd.DataFrame(derived), table.iloc[:, 5:]], axis=1)
