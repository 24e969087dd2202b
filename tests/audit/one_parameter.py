"""Recipes for studies of one parameter, named t."""

import numpy as np

from tests.audit import prior_choices as priors
from tests.audit.dice import rounded
from tests.audit.laws import Family, Mixture, Truncated
from tests.audit.study import Hypothesis, Quantity, Study

T = (("t",),)
SQUARE, INVERSE_LOGIT = Quantity("t ** 2"), Quantity("expit(t)", is_bounded=True)
LOG = Quantity("log(t)", exact="at['t'].log_from(0)")


def _study(dice, law, likelihood, data, quantities=(), **others):
    chosen = {"q": dice.pick(*quantities)} if quantities and dice.chance(0.5) else {}
    return Study((priors.site(dice, "t", law),), likelihood, data, quantities=chosen, **others)


def regions(dice, name, usual, far):
    """Hypotheses on one site. Those outside its support in some setting are dropped later."""
    if not dice.chance(0.45):
        return {}
    groups, point = ((name,),), dice.pick(*usual)
    edge = dice.pick(*far) if dice.is_extreme and dice.chance(0.6) else point
    low, high = sorted([edge, dice.pick(*(each for each in usual if each != edge))])
    region = dice.pick((edge, np.inf), (-np.inf, edge), (low, high), None)
    found = {"null": Hypothesis(groups, point, point)} if dice.chance(0.7) else {}
    return found | ({"region": Hypothesis(groups, *region)} if region else {})


def real_regions(dice, name="t"):
    return regions(dice, name, (0, 0, 0, -0.5, 0.5, 1), (-40, -12, -7, 7, 12, 40))


def _positive_regions(dice):
    return regions(dice, "t", (1, 1, 0.5, 2), (1e-3, 20, 60))


def location(dice):
    law, noise = priors.real(dice), dice.number((0.3, 3), (0.01, 30))
    name = dice.weighted({"Normal": 7, "StudentT": 1.5, "Logistic": 0.7, "Laplace": 0.5})
    y = dice.random.normal(dice.number((-2, 2), (-30, 30)), noise, dice.rows())
    quantities = [SQUARE, INVERSE_LOGIT, Quantity("t > 0", is_bounded=True), Quantity("3 - 2 * t")]
    quantities += [Quantity("exp(t)")] * (name == "Normal" and noise < 1.5)
    likelihood = Family(name, *[4] * (name == "StudentT"), "t", noise)
    data, marks = {"y": rounded(y)}, (y.mean(),)
    return _study(
        dice, law, likelihood, data, quantities, hypotheses=real_regions(dice), marks=marks
    )


def proportion(dice):
    n = int(dice.number((5, 200), (1, 1e5)))
    k = dice.random.binomial(n, dice.number((0.05, 0.9)))
    k = dice.pick(0, n) if dice.chance(0.5 if dice.is_extreme else 0.1) else k
    likelihood = (
        Family("Binomial", n, "t") if dice.chance(0.9) or k > 50 else Family("Geometric", "t")
    )
    hypotheses = regions(dice, "t", (0.5, 0.5, 0.3, 0.8), (0.001, 0.5, 0.99))
    quantities = [Quantity("1 - t", True), Quantity("t * (1 - t)", True), Quantity("t > 0.5", True)]
    data = {"y": np.array([k])}
    return _study(dice, priors.unit(dice), likelihood, data, quantities, hypotheses=hypotheses)


def rate(dice):
    truth, rows = dice.number((0.3, 8), (1e-3, 1e3)), dice.rows(12)
    exposure = rounded(dice.random.uniform(0.5, 3, rows))
    counts = {"x": exposure, "y": dice.random.poisson(truth * exposure)}
    times = {"y": rounded(dice.random.exponential(1 / truth, rows))}
    likelihood, data = dice.pick(
        *[(Family("Poisson", "t * x"), counts)] * 3,
        (Family("NegativeBinomial2", "t * x", 3), counts),
        (Family("Exponential", "t"), times),
        (Family("Gamma", 2, "t"), times),
    )
    quantities = [LOG, Quantity("exp(-t)", is_bounded=True), Quantity("sqrt(t)")]
    hypotheses = _positive_regions(dice)
    return _study(dice, priors.positive(dice), likelihood, data, quantities, hypotheses=hypotheses)


def spread(dice):
    y = rounded(dice.random.normal(0, dice.number((0.3, 5), (1e-3, 1e3)), dice.rows()))
    likelihood, y = dice.pick(
        (Family("Normal", 0, "t"), y),
        (Family("Normal", 0, "sqrt(t)"), y),
        (Family("Normal", 0, "1 / sqrt(t)"), y),
        (Family("StudentT", 5, 0, "t"), y),
        (Family("Weibull", "t", 1.5), abs(y)),
    )
    law, hypotheses = priors.positive(dice), _positive_regions(dice)
    return _study(dice, law, likelihood, {"y": y}, [LOG, SQUARE], hypotheses=hypotheses)


def logistic(dice):
    x = rounded(dice.random.normal(size=int(dice.number((6, 30)))))
    is_separated = dice.chance(0.7 if dice.is_extreme else 0.1)
    y = (x * dice.number((-2, 2)) > dice.random.logistic(size=len(x)) * (not is_separated)) * 1
    law = priors.symmetric(dice) if dice.chance(0.7) else priors.real(dice)
    likelihood, data = Family("BernoulliLogits", "t * x"), {"x": x, "y": y}
    return _study(dice, law, likelihood, data, [INVERSE_LOGIT], hypotheses=real_regions(dice))


def truncated_data(dice):
    """An extreme study holds t far from the window, by its prior or by data that hug one end."""
    start, width = dice.number((-1, 1), (6, 40)), dice.number((1, 4))
    low, high = priors.cut(dice, start, width)
    room = np.inf if None in (low, high) else high - low
    steps = np.minimum(dice.random.exponential(dice.number((0.3, 1), (0.02, 0.2)), 12), 0.9 * room)
    y = (low + steps if low == start else high - steps)[: dice.rows(12)].round(4)
    name = dice.weighted({"Normal": 6, "Logistic": 1, "Cauchy": 1, "Laplace": 0.5})
    law = Family("Normal", dice.location(), dice.knob("s", (0.5, 5), (0.1, 30)))
    likelihood = Truncated(Family(name, "t", 1), low, high)
    return _study(dice, law, likelihood, {"y": y}, hypotheses=real_regions(dice), marks=(y.mean(),))


def angle(dice):
    truth, tightness = dice.pick(3.0, -3.1, dice.number((-3, 3))), dice.number((1, 8), (0.1, 200))
    y = np.clip(rounded(dice.random.vonmises(truth, tightness, dice.rows(15))), -3.14, 3.14)
    law = Family("VonMises", dice.knob("loc", (-3, 3)), dice.knob("k", (0.1, 5), (1e-3, 300)))
    quantities = [Quantity("sin(t)", is_bounded=True), Quantity("cos(t)", is_bounded=True)]
    hypotheses = regions(dice, "t", (0, 0, 2.5, -1), (-3, 3))
    likelihood = Family("VonMises", "t", tightness)
    return _study(dice, law, likelihood, {"y": y}, quantities, hypotheses=hypotheses)


def several_modes(dice):
    root, noise = dice.number((0.7, 3), (3, 10)), dice.number((0.3, 2), (0.05, 0.5))
    mirrored = [Family("Normal", "t", noise), Family("Normal", "-t", noise)]
    phase = np.arcsin(0.6)
    likelihood, y, marks = dice.pick(
        (Family("Normal", "t ** 2", noise), [root**2], [-root, root]),
        (Family("Normal", "abs(t)", noise), [root], [-root, root]),
        (Family("Cauchy", "t", rounded(noise / 3)), [-root, root, 1.1 * root], [-root, root]),
        (Mixture(0.4, *mirrored), [root, -root, root], [-root, root]),
        (Family("Normal", "sin(t)", rounded(noise / 4)), [0.6], [phase, np.pi - phase]),
    )
    law = Family("Normal", dice.knob("loc", (-2, 2)), dice.knob("s", (1, 8)))
    return _study(dice, law, likelihood, {"y": rounded(y)}, [SQUARE], marks=tuple(marks))


def plateau(dice):
    x, truth, noise = np.arange(1.0, 9), dice.number((0.15, 1)), dice.number((0.03, 0.2))
    curve, mean = dice.pick(
        ("exp(-t * x)", np.exp(-truth * x)),
        ("x / (t + x)", x / (truth + x)),
        ("tanh(t * x)", np.tanh(truth * x)),
    )
    top = dice.knob("top", (5, 5000), (1e3, 1e7))
    law = dice.pick(
        *[Family("Uniform", 0, top)] * 2, Family("HalfNormal", top), Family("HalfCauchy", top)
    )
    data = {"x": x, "y": rounded(dice.random.normal(mean, noise))}
    return _study(dice, law, Family("Normal", curve, noise), data, [LOG], marks=(truth,))
