"""Recipes for corners that the others reach too seldom. Their studies all count as extreme."""

import numpy as np

from tests.audit import prior_choices as priors
from tests.audit.dice import rounded
from tests.audit.laws import Family, Sigmoid
from tests.audit.one_parameter import INVERSE_LOGIT, T
from tests.audit.study import Hypothesis, Quantity, Study


def heavy_tails(dice):
    """The data leave the prior's tail as it is, or thin it by one power."""
    dice.vary["df"] = [7, dice.pick(3, 4), dice.pick(1.5, 2, 2.5), dice.pick(0.8, 1, 1.1)]
    x = rounded(dice.random.normal(size=8))
    separated = Family("BernoulliLogits", "t * x"), {"x": x, "y": (dice.pick(x, -x) > 0) * 1}
    lone = Family("Normal", 0, "t"), {"y": abs(x[:1])}
    scale = dice.number((1, 5))
    law, (likelihood, data) = dice.pick(
        *[(Family("StudentT", "df", 0, scale), separated)] * 2,
        (Family("HalfStudentT", "df", scale), lone),
        (Family("InverseGamma", "df / 2", scale), lone),
    )
    return Study((priors.site(dice, "t", law),), likelihood, data, quantities={"q": INVERSE_LOGIT})


def mass_at_a_bound(dice):
    dice.vary["a"] = [
        1,
        dice.number((0.1, 0.5)),
        dice.number((0.02, 0.1)),
        dice.number((2e-3, 0.02)),
    ]
    n = int(dice.number((3, 100)))
    law, likelihood, y = dice.pick(
        (Family("Beta", "a", "a"), Family("Binomial", n, "t"), 0),
        (Family("Beta", "a", "a"), Family("Binomial", n, "t"), n),
        (Family("Beta", 2, "a"), Family("Binomial", n, "t"), n),
        (Sigmoid(Family("Normal", 0, "1 / a")), Family("Binomial", n, "t"), dice.pick(0, n)),
        (Family("Gamma", "a", "a"), Family("Poisson", f"{n} * t"), dice.pick(0, 0, 3)),
    )
    quantities = {"q": Quantity("exp(-t)", is_bounded=True)} if dice.chance(0.3) else {}
    return Study(
        (priors.site(dice, "t", law),), likelihood, {"y": np.array([y])}, quantities=quantities
    )


def far_region(dice):
    """A hypothesis whose prior probability is lost if it is taken as 1 minus a CDF."""
    dice.vary["k"] = [1, dice.number((5, 30)), dice.number((35, 60)), dice.number((100, 700))]
    counts = Family("Binomial", 40, "t"), dice.random.binomial(40, 0.4, 1)
    events = Family("Poisson", "t"), dice.random.poisson(2, 3)
    measured = Family("Normal", "t", 1), rounded(dice.random.normal(size=3))
    law, (likelihood, y), region = dice.pick(
        (Family("Beta", dice.pick(1, 2.5), "k"), counts, (0.5, np.inf)),
        (Family("Beta", "k", dice.pick(1, 2.5)), counts, (-np.inf, 0.5)),
        (Family("Gamma", dice.pick(1, 3), "k"), events, (1, dice.pick(2, np.inf))),
        (Family("HalfNormal", "1 / sqrt(k)"), events, (2, np.inf)),
        (Family("Normal", 0, "1 / sqrt(k)"), measured, dice.pick((2, np.inf), (2, 3), (-3, -2))),
        (Family(dice.pick("Logistic", "Laplace"), 0, "1 / k"), measured, (1, np.inf)),
    )
    site = priors.site(dice, "t", law)
    return Study((site,), likelihood, {"y": y}, hypotheses={"far": Hypothesis(T, *region)})
