"""The same three models in NumPyro, PyMC and Bambi give the same tables."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

from tests.support import all_ok, assert_close, quick_sweep

pm, bmb = pytest.importorskip("pymc"), pytest.importorskip("bambi")

rng = np.random.default_rng(3)
GROUPS, GROUP, X = list("abcde"), np.arange(40) % 5, rng.normal(2, 1, 40)
Y = rng.normal(0.4 * X + rng.normal(0, 0.7, 5)[GROUP], 1)
FRAME = pd.DataFrame({"y": Y, "hit": 1 * (Y > 1), "x": X, "g": np.array(GROUPS)[GROUP]})


def in_numpyro(kind):
    def model(x, y, hit, g):
        level = numpyro.sample("level", dist.Normal(0, 3))
        slope = numpyro.sample("x", dist.Normal(0, 1))
        eta = numpyro.deterministic("Intercept", level - slope * x.mean()) + slope * x
        if kind == "logistic":
            return numpyro.sample("hit", dist.Bernoulli(logits=eta), obs=hit)
        if kind == "groups":
            spread = numpyro.sample("1|g_sigma", dist.HalfNormal(1))
            eta += numpyro.sample("1|g", dist.Normal(0, spread).expand([5]))[g]
        sigma = numpyro.sample("sigma", dist.HalfNormal(2))
        return numpyro.sample("y", dist.Normal(eta, sigma), obs=y)

    return model, FRAME


def in_pymc(kind):
    with pm.Model(coords={"g": GROUPS}) as model:
        level, slope = pm.Normal("level", 0, 3), pm.Normal("x", 0, 1)
        eta = pm.Deterministic("Intercept", level - slope * X.mean()) + slope * X
        if kind == "groups":
            eta += pm.Normal("1|g", 0, pm.HalfNormal("1|g_sigma", 1), dims="g")[GROUP]
        if kind == "logistic":
            pm.Bernoulli("hit", pm.math.invlogit(eta), observed=FRAME["hit"])
        else:
            pm.Normal("y", eta, pm.HalfNormal("sigma", 2), observed=Y)
    return model, None


def in_bambi(kind):
    priors = {"Intercept": bmb.Prior("Normal", mu=0, sigma=3)}
    if kind == "logistic":
        return bmb.Model("hit ~ x", FRAME, family="bernoulli", priors=priors), None
    priors["sigma"] = bmb.Prior("HalfNormal", sigma=2)
    if kind == "linear":
        return bmb.Model("y ~ x", FRAME, priors=priors), None
    priors["1|g"] = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
    return bmb.Model("y ~ x + (1 | g)", FRAME, priors=priors), None


@pytest.mark.parametrize("kind", ["linear", "logistic", "groups"])
def test_three_libraries_give_the_same_tables(kind):
    study = {"priors": {"x": "Normal(0, s)"}, "vary": {"s": [1, 0.2, 5]}}
    # Every model's evidence is compared, and one has a hypothesis too.
    study["hypotheses"] = {"none": "x == 0"} if kind == "linear" else None
    first, *others = (
        quick_sweep(*write(kind), **study, seed=seed)
        for seed, write in enumerate((in_numpyro, in_pymc, in_bambi))
    )
    for other in others:
        for table, keys, errors in (
            ("summary", ["quantity"], {"mean": "mcse", "sd": "sd_mcse", "upper": "upper_mcse"}),
            ("evidence", ["hypothesis"], {"log_evidence": "mcse"}),
        ):
            ours, theirs = (all_ok(r.table(table)).set_index(["s", *keys]) for r in (first, other))
            assert set(ours.index.levels[1]) - set(theirs.index.levels[1]) <= {"level"}
            ours = ours.loc[theirs.index]
            for value, error in errors.items():
                assert_close(theirs[value], theirs[error], ours[value], ours[error])
