"""Random priors, for a real number, a positive one and a probability."""

from tests.audit.dice import rounded
from tests.audit.laws import Affine, Exp, Family, Mixture, Sigmoid, Truncated
from tests.audit.study import Site


def site(dice, name, law, size=0):
    """Put the prior in the model's code or in the study's `priors`."""
    return Site(name, law, size, in_code=dice.chance(0.55) and law.code is not None)


def symmetric(dice, location=None):
    name = dice.weighted({"Normal": 5, "StudentT": 2, "Cauchy": 2, "Laplace": 1, "Logistic": 1})
    shape = [dice.df()] if name == "StudentT" else []
    return Family(name, *shape, dice.location() if location is None else location, dice.scale())


def plain_real(dice):
    if dice.chance(0.88):
        return symmetric(dice)
    if dice.chance(0.4):
        return Family("Gumbel", dice.location(), dice.knob("s", (0.5, 10), (30, 1e4)))
    reach = dice.knob("reach", (3, 100), (1e3, 1e6))
    return Family("Uniform", f"-{reach}", reach)


def plain_positive(dice):
    choices = {
        lambda: Family("HalfNormal", dice.scale()): 4,
        lambda: Family("HalfCauchy", dice.scale()): 3,
        lambda: Family("HalfStudentT", dice.df(), dice.scale()): 2,
        lambda: Family("Exponential", dice.rate()): 3,
        lambda: Family("Gamma", dice.shape(), dice.rate()): 4,
        lambda: Family("Gamma", *[dice.knob("eps", (0.1, 2), (1e-3, 0.1))] * 2): 1,
        lambda: Family("InverseGamma", dice.shape(), dice.rate()): 2,
        lambda: Family("LogNormal", dice.number((-1, 1)), dice.knob("s", (0.3, 2), (3, 20))): 3,
        lambda: Family("Weibull", dice.scale(), dice.knob("k", (0.7, 3), (0.1, 0.5))): 1,
        lambda: Family("Chi2", dice.df()): 0.5,
        lambda: Family("Pareto", dice.number((0.1, 1)), dice.knob("a", (1, 5), (0.2, 1))): 0.7,
        lambda: Family("Uniform", 0, dice.knob("top", (3, 100), (1e3, 1e6))): 2,
        lambda: Family("LogUniform", 0.01, dice.knob("top", (3, 100), (1e3, 1e8))): 0.7,
    }
    return dice.weighted(choices)()


def beta(dice):
    a = dice.shape()
    return Family("Beta", a, a if dice.chance(0.4) else dice.shape("b"))


def plain_unit(dice):
    if dice.chance(0.88):
        return beta(dice)
    return Family("Kumaraswamy", *(dice.knob(stem, (0.5, 5), (0.05, 50)) for stem in "ab"))


def _signed(dice):
    return dice.pick(1, -1) * dice.pick(1, dice.number((0.3, 5), (1e-2, 1e3)))


def _moderate_normal(dice):
    return Family("Normal", dice.number((-1, 1)), dice.knob("s", (0.3, 2.5), (3, 50)))


def transformed_real(dice):
    choices = (
        lambda: Affine(plain_positive(dice), 0, -1),
        lambda: Affine(plain_positive(dice), dice.number((-2, 2)), _signed(dice)),
        lambda: Affine(beta(dice), dice.knob("shift", (-2, 2)), _signed(dice)),
        lambda: Affine(beta(dice), -1, 2),
        lambda: Affine(symmetric(dice, 0), dice.location(), _signed(dice)),
        lambda: Affine(Exp(_moderate_normal(dice)), dice.number((-2, 2)), _signed(dice)),
        lambda: Affine(Sigmoid(_moderate_normal(dice)), dice.number((-2, 2)), _signed(dice)),
        lambda: Affine(Affine(plain_positive(dice), 1, -1), dice.number((-1, 1)), _signed(dice)),
        lambda: Affine(truncated_real(dice), 0, _signed(dice)),
    )
    return dice.pick(*choices)()


def transformed_positive(dice):
    choices = (
        lambda: Exp(_moderate_normal(dice)),
        lambda: Exp(Affine(Family("Normal", 0, 1), 0.5, dice.knob("s", (0.3, 2), (3, 20)))),
        lambda: Exp(Family("Uniform", -3, dice.knob("top", (1, 5), (10, 30)))),
        lambda: Exp(Affine(Family("Exponential", dice.knob("r", (0.5, 4))), 1, dice.pick(1, -1))),
        lambda: Affine(plain_positive(dice), dice.pick(0, 0.5, 1), dice.number((0.3, 5))),
        lambda: Affine(beta(dice), 0, dice.knob("top", (2, 20), (100, 1e5))),
    )
    return dice.pick(*choices)()


def transformed_unit(dice):
    choices = (
        *[lambda: Sigmoid(_moderate_normal(dice))] * 2,
        lambda: Sigmoid(Family("Logistic", 0, dice.knob("s", (0.3, 2), (3, 50)))),
        lambda: Sigmoid(Family("HalfNormal", dice.knob("s", (0.5, 3), (3, 30)))),
        lambda: Exp(Affine(Family("Exponential", dice.knob("r", (0.5, 4), (0.02, 50))), 0, -1)),
        lambda: Affine(beta(dice), *dice.pick((1, -1), (0.5, 0.5), (0.25, 0.5), (0.5, -0.5))),
    )
    return dice.pick(*choices)()


def cut(dice, start, width):
    """The ends of a truncation: above `start`, below its negative, or a band beside either."""
    end = rounded(start + width) if rounded(start + width) > start else rounded(start * 1.05)
    return dice.pick((start, None), (None, 0 - start), (start, end), (0 - end, 0 - start))


def truncated_real(dice):
    start = dice.pick(0, dice.number((-2, 2), (6, 45)), dice.number((-2, 2), (6, 45)))
    base = symmetric(dice) if start < 6 else Family("Normal", 0, dice.knob("s", (0.7, 3)))
    return Truncated(base, *cut(dice, start, dice.number((0.5, 6))))


def truncated_positive(dice):
    low = dice.number((0.1, 2), (10, 80))
    if dice.chance(0.35):
        return Truncated(symmetric(dice), *dice.pick((0, None), (low, None), (0, rounded(5 * low))))
    choices = (
        lambda: Family("Gamma", dice.knob("a", (0.5, 8)), dice.knob("r", (0.3, 3))),
        lambda: Family("Exponential", dice.knob("r", (0.3, 3))),
        lambda: Family("LogNormal", 0, dice.knob("s", (0.3, 2))),
        lambda: Family("HalfNormal", dice.knob("s", (1, 5))),
        lambda: Family("HalfCauchy", dice.scale()),
        lambda: Family("Weibull", dice.knob("s", (1, 5)), dice.number((0.7, 2))),
        lambda: Family("InverseGamma", dice.knob("a", (1, 8)), dice.knob("r", (0.3, 3))),
    )
    high = rounded(low * dice.number((1.5, 10)))
    return Truncated(dice.pick(*choices)(), *dice.pick((low, None), (None, high), (low, high)))


def truncated_unit(dice):
    if dice.chance(0.4):
        return Truncated(
            Family("Normal", dice.knob("loc", (0.1, 0.9), (-8, 8)), dice.scale()), 0, 1
        )
    base = Family("Beta", *(dice.knob(stem, (0.5, 8), (20, 300)) for stem in "ab"))
    return Truncated(base, *dice.pick((0.5, None), (None, 0.5), (0.2, 0.9)))


def mixed_real(dice):
    def normal(location=0):
        return Family("Normal", location, dice.number((0.3, 3)))

    def uniform(low, high):
        return Family("Uniform", low, high)

    apart = dice.number((0.5, 3), (5, 30))
    choices = (
        lambda: (normal(dice.location()), symmetric(dice, 0)),
        lambda: (Family("Normal", 0, dice.knob("spike", (0.03, 0.3), (1e-4, 0.02))), normal()),
        lambda: (normal(-apart), normal(apart)),
        lambda: (Family("HalfNormal", dice.scale()), normal(), "real"),
        lambda: (normal(), uniform(-1, 1), "real"),
        lambda: (uniform(-1, 1), uniform(-4, 4), dice.pick("interval(-4, 4)", "")),
        lambda: (uniform(-2, -0.5), uniform(0.5, 2), "interval(-2, 2)"),
    )
    return Mixture(dice.weight(), *dice.pick(*choices)())


def mixed_positive(dice):
    return Mixture(dice.weight(), plain_positive(dice), plain_positive(dice), "positive")


def mixed_unit(dice):
    informed = Family("Beta", dice.number((3, 30), (50, 500)), dice.number((3, 30), (50, 500)))
    choices = (
        lambda: (Family("Beta", 1, 1),),
        lambda: (beta(dice),),
        lambda: (Family("Uniform", 0.3, 0.7), "unit_interval"),
    )
    return Mixture(dice.weight(), informed, *dice.pick(*choices)())


def real(dice):
    return _one_of(dice, plain_real, transformed_real, truncated_real, mixed_real)


def positive(dice):
    return _one_of(dice, plain_positive, transformed_positive, truncated_positive, mixed_positive)


def unit(dice):
    return _one_of(dice, plain_unit, transformed_unit, truncated_unit, mixed_unit)


def _one_of(dice, plain, transformed, truncated, mixed):
    return dice.weighted({plain: 4.5, transformed: 2.8, truncated: 1.8, mixed: 1.5})(dice)
