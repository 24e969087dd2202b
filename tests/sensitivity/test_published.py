"""Published answers on public data, with default options. Only Pima needs its file."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

from tests import public_facts as facts
from tests import support
from tests.support import all_ok, assert_close, public_data, quick_sweep


def check(result, quantity, setting, mean, sd=None, *, reference_ess=10_000, slack=0.0):
    row = result.rows(quantity).loc[setting]
    assert row["status"] == "ok", row["reason"]
    reference_error = np.hypot(row["sd"] / np.sqrt(reference_ess), slack)
    assert_close(row["mean"], row["mcse"], mean, reference_error)
    if sd is not None:
        assert_close(row["sd"], row["sd_mcse"], sd, reference_error)


@pytest.mark.slow
def test_phd_delays():
    """The brms and WAMBS tutorials of Smeets and van de Schoot."""

    def delays(y, age, age2):
        b1 = numpyro.sample("b1", dist.ImproperUniform(dist.constraints.real, (), ()))
        b2 = numpyro.sample("b2", dist.ImproperUniform(dist.constraints.real, (), ()))
        b0 = numpyro.sample("b0", dist.ImproperUniform(dist.constraints.real, (), ()))
        numpyro.factor(
            "intercept", dist.StudentT(3, 5, 10).log_prob(b0 + b1 * age.mean() + b2 * age2.mean())
        )
        sigma = numpyro.sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
        numpyro.sample("y", dist.Normal(b0 + b1 * age + b2 * age2, sigma), obs=y)

    normal = {"b1": "Normal(m1, s1)", "b2": "Normal(m2, s2)"}
    published = {
        (3, 0.632, 0, 0.316): (2.802, 0.448, 14.02),
        (3, 31.6, 0, 31.6): (2.654, 0.589, 14.03),
        (20, 0.632, 20, 0.316): (12.951, 0.621, 19.49),
        (20, 31.6, 20, 31.6): (2.656, 0.596, 14.04),
    }
    wambs = {"b0": "Normal(-35, 4.47)", "b1": "Normal(0.8, 2.24)", "b2": "Normal(0, 3.16)"}
    result = quick_sweep(
        delays,
        facts.PHD_DELAYS.rebuilt(),
        columns={"y": "B3_difference_extra", "age": "E22_Age", "age2": "E22_Age_Squared"},
        priors=normal,
        design=pd.DataFrame(list(published), columns=["m1", "s1", "m2", "s2"]),
        scenarios={
            "flat": {"priors": {"b1": "Flat()", "b2": "Flat()"}},
            "wambs": {
                "model": numpyro.handlers.block(delays, hide=["intercept"]),
                "priors": wambs | {"sigma": "InverseGamma(0.5, 0.5)"},
            },
        },
    )
    # The tutorials' own Monte Carlo error is about that of an ESS of 1,500.
    for setting, (b1, b1_sd, sigma) in enumerate([*published.values(), (2.664, 0.600, 14.05)]):
        check(result, "b1", setting, b1, b1_sd, reference_ess=1500)
        check(result, "sigma", setting, sigma, reference_ess=1500, slack=0.003)
    for name, values in {"b0": (-36.4, 4.26), "b1": (2.152, 0.21), "sigma": (14.04, 0.55)}.items():
        check(result, name, 5, *values, reference_ess=1500, slack=0.003)


@pytest.mark.slow
def test_eight_schools_of_posteriordb_and_bayesmeta():
    unrounded = {"data": facts.UNROUNDED_SCHOOLS, "values": {"mu_sd": 50, "tau_scale": 25}}
    vary = {"mu_sd": [5], "tau_scale": [5]}
    result = quick_sweep(
        support.schools, support.SCHOOLS, vary=vary, scenarios={"rubin": unrounded}
    )
    check(result, "mu", 0, 4.411, 3.309)
    check(result, "tau", 0, 3.602, 3.199)
    # These come from numerical integration.
    check(result, "mu", 1, 7.986, 4.996, reference_ess=np.inf, slack=5e-4)
    check(result, "tau", 1, 5.885, 4.870, reference_ess=np.inf, slack=5e-4)


def test_posteriordb_kidiq():
    def kidiq(kid_score, mom_iq, scale):
        b = numpyro.sample("b", dist.ImproperUniform(dist.constraints.real, (2,), ()))
        sigma = numpyro.sample("sigma", dist.HalfCauchy(scale))
        numpyro.sample("y", dist.Normal(b[0] + b[1] * mom_iq, sigma), obs=kid_score)

    result = quick_sweep(kidiq, facts.KIDIQ.rebuilt(), vary={"scale": [2.5, 10]})
    check(result, "b[0]", 0, 25.92, 5.97)
    check(result, "b[1]", 0, 0.6086, 0.0590)
    check(result, "sigma", 0, 18.276, 0.624)
    assert set(result.evidence()["status"]) == {"withheld"}
    assert result.evidence()["log_evidence"].isna().all()
    # The flat prior is shared, and so cancels. At sigma near 18.3 the rest is a ratio of priors.
    sigma = result.draws("sigma")
    ratio = 4 * (2.5**2 + sigma**2) / (10**2 + sigma**2)
    row = result.bayes_factors().iloc[1]
    assert_close(
        row["log_bf"], row["mcse"], np.log(ratio.mean()), slack=ratio.std() / ratio.mean() / 30
    )


def test_posteriordb_sblrc():
    def sblrc(X, y, scale):
        b = numpyro.sample("b", dist.Normal(0, scale).expand([X.shape[1]]))
        sigma = numpyro.sample("sigma", dist.HalfNormal(10))
        numpyro.sample("y", dist.Normal(X @ b, sigma), obs=y)

    rows = facts.SBLRC.rebuilt().to_numpy()
    result = quick_sweep(sblrc, {"X": rows[:, :-1], "y": rows[:, -1]}, vary={"scale": [10]})
    check(result, "b[0]", 0, 0.999647, 0.000983)
    check(result, "sigma", 0, 1.0423, 0.0767)


@pytest.mark.slow
def test_radiata_pine():
    def strength(y, x, shape):
        tau = numpyro.sample("tau", dist.Gamma(shape, 180_000))
        alpha = numpyro.sample("alpha", dist.Normal(3000, (0.06 * tau) ** -0.5))
        beta = numpyro.sample("beta", dist.Normal(185, (6 * tau) ** -0.5))
        numpyro.sample("y", dist.Normal(alpha + beta * (x - x.mean()), tau**-0.5), obs=y)

    result = quick_sweep(
        strength,
        facts.RADIATA_PINE.rebuilt(),
        vary={"shape": [3]},
        hypotheses={"adjusted": {"model": lambda y, z, shape: strength(y, z, shape)}},
    )
    rows, factor = result.evidence(), result.bayes_factors()
    all_ok(rows)
    assert_close(rows["log_evidence"], rows["mcse"], [-310.12829, -301.70460])
    assert_close(factor["log_bf"], factor["mcse"], -310.12829 + 301.70460)


@pytest.mark.slow
def test_pima():
    """The evidences of Hubin and Storvik."""

    def diabetes(x, y, tau):
        x = (x - x.mean(0)) / x.std(0, ddof=1)
        b = numpyro.sample("b", dist.Normal(0, tau**-0.5).expand([x.shape[1] + 1]))
        numpyro.sample("y", dist.Bernoulli(logits=b[0] + jnp.dot(x, b[1:])), obs=y)

    four = ["npreg", "glu", "bmi", "ped"]
    rows = quick_sweep(
        diabetes,
        public_data("pima.csv"),
        columns={"x": four, "wider": [*four, "age"], "y": "type"},
        vary={"tau": [0.01, 1]},
        hypotheses={"with_age": lambda wider, y, tau: diabetes(wider, y, tau)},
    ).evidence()
    all_ok(rows)
    assert_close(
        rows["log_evidence"], rows["mcse"], [-257.23, -259.86, -247.30, -247.56], slack=0.005
    )
