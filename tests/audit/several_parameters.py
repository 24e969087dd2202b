"""Recipes for studies of two or three parameters."""

from dataclasses import replace

import numpy as np

from tests.audit import prior_choices as priors
from tests.audit.dice import rounded
from tests.audit.laws import Affine, Family, Mixture
from tests.audit.one_parameter import real_regions, regions
from tests.audit.study import Hypothesis, Quantity, Simplex, Study


def _maybe(dice, *quantities):
    return {"q": dice.pick(*quantities)} if dice.chance(0.5) else {}


def location_and_scale(dice):
    mu = priors.real(dice) if dice.chance(0.3) else priors.symmetric(dice)
    sigma = priors.positive(dice) if dice.chance(0.3) else priors.plain_positive(dice)
    truth = dice.number((-2, 2), (-30, 30)), dice.number((0.5, 3), (0.05, 100))
    y = rounded(dice.random.normal(*truth, dice.rows(15) + 1))
    return Study(
        (priors.site(dice, "mu", mu), priors.site(dice, "sigma", sigma)),
        dice.pick(*[Family("Normal", "mu", "sigma")] * 3, Family("StudentT", 4, "mu", "sigma")),
        {"y": y},
        hypotheses=real_regions(dice, "mu"),
        quantities=_maybe(dice, Quantity("mu / sigma"), Quantity("mu + 2 * sigma")),
        marks=(y.mean(),),
    )


def regression(dice):
    x = rounded(dice.random.normal(size=int(dice.number((6, 14)))))
    line = dice.number((-1, 1)) + dice.number((-1, 1)) * x
    slope = priors.real(dice) if dice.chance(0.3) else priors.symmetric(dice)
    sites = [
        priors.site(dice, "b0", Family("Normal", 0, dice.scale())),
        priors.site(dice, "b1", slope),
    ]
    measured = rounded(dice.random.normal(line))
    likelihood, y = dice.pick(
        (Family("Normal", "b0 + b1 * x", 1), measured),
        (Family("Normal", "b0 + b1 * x", "sigma"), measured),
        (Family("BernoulliLogits", "b0 + b1 * x"), (dice.random.logistic(line) > 0) * 1),
        (Family("Poisson", "exp(b0 + b1 * x)"), dice.random.poisson(np.exp(line))),
    )
    if "sigma" in likelihood.parameters:
        sites.append(priors.site(dice, "sigma", priors.plain_positive(dice)))
    quantities = _maybe(dice, Quantity("b0 + 1.5 * b1"), Quantity("expit(b0 + b1)", True))
    data, hypotheses = {"x": x, "y": y}, real_regions(dice, "b1")
    return Study(tuple(sites), likelihood, data, hypotheses=hypotheses, quantities=quantities)


def _orders(dice, names, floor):
    """A tie, an order or both among some of the names, at times above a constant."""
    a, b, *c = [(names[i],) for i in dice.random.permutation(len(names))]
    choices = [(a + b,), (a, b), (a, b)]
    if c:
        choices = [*choices[:2], (a + b + c[0],), *[(a, b, *c), (a + b, *c), (a, b + c[0])] * 2]
    count = dice.weighted({0: 2, 1: 5, 2: 2})
    return {
        f"h{i}": Hypothesis(dice.pick(*choices), floor if dice.chance(0.2) else -np.inf)
        for i in range(count)
    }


def groups(dice):
    size = dice.pick(2, 3)
    g = dice.random.permutation(np.arange(size * dice.pick(1, 2, 3)) % size)
    means = dice.random.normal(0, dice.number((0.2, 1), (1, 4)), size)[g]
    noise = dice.number((0.3, 1.5))
    measured = Family("Normal", "m[g]", noise), rounded(dice.random.normal(means, noise)), 0
    trials = Family("Binomial", 20, "m[g]"), dice.random.binomial(20, 1 / (1 + np.exp(-means))), 0.4
    counts = Family("Poisson", "m[g]"), dice.random.poisson(np.exp(np.minimum(1 + means, 5))), 1
    choose, (likelihood, y, floor) = dice.pick(
        *[(priors.symmetric, measured)] * 3,
        (priors.transformed_real, measured),
        (priors.truncated_real, measured),
        (priors.beta, trials),
        (priors.plain_positive, counts),
    )
    return Study(
        (priors.site(dice, "m", choose(dice), size),),
        likelihood,
        {"g": g, "y": y},
        hypotheses=_orders(dice, [f"m[{i}]" for i in range(size)], floor),
        quantities=_maybe(dice, Quantity("m[1] - m[0]", choose is priors.beta)),
        levels=("ash", "birch", "cedar")[:size] if dice.chance(0.5) else (),
    )


def two_arms(dice):
    """Two sites with different priors, so that an order's prior probability is not a half."""
    laws = [Family("Normal", dice.location(), dice.knob("s", (0.5, 5))) for _ in range(2)]
    x = np.arange(dice.pick(2, 6, 10)) % 2
    y = rounded(dice.random.normal(x * dice.number((-2, 2), (-12, 12))))
    return Study(
        (priors.site(dice, "c", laws[0]), priors.site(dice, "t", laws[1])),
        Family("Normal", "c + (t - c) * x", 1),
        {"x": x, "y": y},
        hypotheses=_orders(dice, ["c", "t"], 0),
        quantities=_maybe(dice, Quantity("t - c")),
    )


def signed_vector(dice):
    """One transform gives each element another support."""
    base = dice.pick(priors.plain_positive, priors.beta)(dice)
    shifts, scales = [dice.pick(0.0, 1.0), 0.0], [dice.pick(-2.0, 2.0), dice.pick(-1.0, -3.0)]
    elements = tuple(Affine(base, *each) for each in zip(shifts, scales, strict=True))
    law = Affine(base, f"array({shifts})", f"array({scales})")
    data = {"g": np.arange(6) % 2, "y": rounded(dice.random.normal(size=6))}
    site = replace(priors.site(dice, "m", law, 2), elements=elements)
    return Study((site,), Family("Normal", "m[g]", 1), data)


def shares(dice):
    size, n = dice.pick(3, 3, 3, 4), int(dice.number((5, 100)))
    concentrations = [dice.shape()] * size
    concentrations[0] = dice.shape("b") if dice.chance(0.3) else concentrations[0]
    counts = dice.random.multinomial(
        n, dice.random.dirichlet([dice.number((1, 5), (0.05, 0.3))] * size)
    )
    return Study(
        (Simplex.of("p", concentrations, dice.chance(0.5)),),
        Family("Multinomial", n, "p"),
        {"y": counts[None]},
        quantities=_maybe(dice, Quantity("p[0] - p[1]", True), Quantity("p[0] + p[2]", True)),
    )


def normal_hierarchy(dice):
    tau = priors.site(dice, "tau", priors.plain_positive(dice))
    without_mu = dict(dice.vary)
    mu = priors.site(dice, "mu", Family("Normal", 0, dice.knob("spread", (1, 10))))
    form = dice.pick("summed out", "summed out", "centred", "non-centred")
    rows = dice.pick(3, 5, 8) if form == "summed out" else 2
    x = rounded(dice.random.uniform(0.3, 1.5, rows))
    data = {"x": x, "y": rounded(dice.random.normal(1, np.hypot(x, dice.number((0.1, 3)))))}
    if form == "summed out":
        likelihood = Family("Normal", "mu", "sqrt(tau ** 2 + x ** 2)")
        quantities = _maybe(dice, Quantity("mu / tau"), Quantity("tau ** 2 / (1 + tau ** 2)", True))
        hypotheses = real_regions(dice, "mu")
        return Study((mu, tau), likelihood, data, hypotheses=hypotheses, quantities=quantities)
    dice.vary = without_mu
    scale, mean = ("tau", "m[g]") if form == "centred" else (1, "tau * m[g]")
    effects = priors.site(dice, "m", Family("Normal", 0, scale), 2)
    return Study((tau, effects), Family("Normal", mean, "x"), data | {"g": np.arange(2)})


def count_hierarchy(dice):
    size, top = (
        dice.pick(1, 1, 2),
        Family("Gamma", dice.knob("a", (1, 8)), dice.knob("r", (0.3, 3))),
    )
    law, likelihood = dice.pick(
        (Family("Gamma", 2, "h"), Family("Poisson", "m[g]")),
        (Family("Beta", "1 + h", 2), Family("Binomial", 12, "m[g]")),
    )
    data = {"g": np.arange(4) % size, "y": dice.random.binomial(12, dice.number((0.1, 0.8)), 4)}
    sites = priors.site(dice, "h", top), priors.site(dice, "m", law, size)
    return Study(sites, likelihood, data, hypotheses=regions(dice, "h", (1, 2, 3), (0.01, 30)))


def label_switching(dice):
    apart = dice.number((0.5, 3), (3, 6))
    y = rounded(dice.random.normal(apart * (-1) ** np.arange(int(dice.number((6, 20))))))
    parts = [Family("Normal", f"m[{i}]", 1) for i in range(2)]
    site = priors.site(dice, "m", Family("Normal", 0, dice.knob("s", (1, 15))), 2)
    hypotheses = {"ordered": Hypothesis((("m[0]",), ("m[1]",)))} if dice.chance(0.3) else {}
    likelihood = Mixture(dice.pick(0.5, 0.5, 0.35), *parts)
    return Study((site,), likelihood, {"y": y}, hypotheses=hypotheses, marks=(-apart, apart))
