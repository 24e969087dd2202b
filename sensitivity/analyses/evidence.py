"""The tables of evidence, Bayes factors and decisions."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from sensitivity.analyses.averaging import add_averages
from sensitivity.analyses.reading import Reading, fits_for
from sensitivity.columns import PRIOR_PROBABILITIES, TRAILING, posterior_column
from sensitivity.study.plan import Plan
from sensitivity.study.spec import BASE, FULL


def evidence_table(readings: list[Reading]) -> pd.DataFrame:
    rows = []
    for number, reading in enumerate(readings):
        for name in reading.setting.fits:
            found = reading.marginal(name).alone()
            method = reading.method(reading.setting.needs([name]))
            rows.append(
                (number, name, found.value, found.error, method, found.status, found.reason)
            )
    return pd.DataFrame(rows, columns=["setting", "hypothesis", "log_evidence", "mcse", *TRAILING])


def comparisons(plan: Plan) -> list[tuple[str, str]]:
    """Every hypothesis against the first listed or, with none, each prior against the base's.

    Then come the pairs that decisions name, unless they are there already, either way up.
    """
    bottom, *others = plan.study.hypotheses or [BASE]
    pairs = [(top, bottom) for top in (FULL, *others)]
    for pair in (pair for each in plan.decisions.values() for pair in each.comparisons):
        if len(set(pair)) == 2 and not {pair, pair[::-1]} & set(pairs):
            pairs.append(pair)
    return pairs


def bayes_factor_table(plan: Plan, readings: list[Reading]) -> pd.DataFrame:
    rows, pairs = [], comparisons(plan)
    for number, reading in enumerate(readings):
        for sides in pairs:
            ratio = reading.log_bayes_factor(*sides)
            method = reading.method(reading.setting.needs(sides))
            rows.append(
                (number, *sides, ratio.value, ratio.error, method, ratio.status, ratio.reason)
            )
    table = pd.DataFrame(
        rows, columns=["setting", "numerator", "denominator", "log_bf", "mcse", *TRAILING]
    )
    derived = probabilities(table["log_bf"].to_numpy(float), plan.study.run.threshold)
    return pd.concat([table.drop(columns=TRAILING), pd.DataFrame(derived), table[TRAILING]], axis=1)


def probabilities(log_bf: np.ndarray, threshold: float) -> dict[str, np.ndarray]:
    """What a Bayes factor means for model probabilities (Kruschke 2021).

    The least prior probability that reaches the threshold c is c / (c + BF (1 - c)).
    """
    with np.errstate(over="ignore"):
        return {
            "bf": np.exp(log_bf),
            "min_prior_probability": expit(logit(threshold) - log_bf),
            "min_prior_probability_denominator": expit(logit(threshold) + log_bf),
            **{
                posterior_column(prior): expit(logit(prior) + log_bf)
                for prior in PRIOR_PROBABILITIES
            },
        }


def decision_table(plan: Plan, readings: list[Reading]) -> pd.DataFrame:
    rows = []
    for decision in plan.decisions.values():
        add_averages(decision, readings)
    for number, reading in enumerate(readings):
        for name, decision in plan.decisions.items():
            found = decision.assess(reading)
            method = reading.method(fits_for(decision, reading.setting))
            shown, margin = found.shown, found.margin
            outcome = found.verdict, method, margin.status, margin.reason
            rows.append((number, name, shown.value, shown.error, *outcome))
    return pd.DataFrame(
        rows, columns=["setting", "decision", "value", "mcse", "verdict", *TRAILING]
    )
