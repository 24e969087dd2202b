"""Conflict and prior sample sizes, in models where some of them cannot be had."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import sensitivity
from tests.sensitivity.appraising import Y, appraised
from tests.support import (
    all_ok,
    assert_close,
    normal_mean,
)


@pytest.mark.slow
def test_what_cannot_be_judged_is_withheld():
    def model(y):
        numpyro.sample("idle", dist.Normal(0, 1))
        shares = numpyro.sample("shares", dist.Dirichlet(np.ones(3)))
        mu = numpyro.sample("mu", dist.Normal(0, 5))
        numpyro.factor("y", dist.Normal(mu, 1).log_prob(y).sum() + jnp.log(shares[0]))

    result = appraised(model, {"y": Y})
    rows = result.conflict().set_index("site")
    assert "nothing" in rows.at["idle", "reason"] and "joint" in rows.at["shares", "reason"]
    exact = 2 * stats.norm.sf(Y.mean() / np.sqrt(25 + 1 / 6))
    assert_close(rows.at["mu", "p_value"], rows.at["mu", "mcse"], exact)
    assert set(result.prior_ess()["status"]) == {"withheld"}


@pytest.mark.parametrize(
    ("benchmark", "message"), [({"muu": "Normal(0, 9)"}, "'mu'"), ({"mu": "Flat()"}, "proper")]
)
def test_a_bad_benchmark_is_refused(benchmark, message):
    with pytest.raises(sensitivity.StudyError, match=message):
        appraised(normal_mean, {"y": Y}, benchmark=benchmark)


@pytest.mark.slow
def test_a_model_with_only_a_rule_for_its_gradient_has_a_p_value():
    @jax.custom_vjp
    def solved(x):
        return 2 * x

    solved.defvjp(lambda x: (2 * x, None), lambda _, slope: (2 * slope,))

    def model(y):
        numpyro.sample("y", dist.Normal(solved(numpyro.sample("mu", dist.Normal(0, 5)))), obs=y)

    result = appraised(model, {"y": Y})
    rows = all_ok(result.conflict())
    assert_close(rows["p_value"], rows["mcse"], 2 * stats.norm.sf(Y.mean() / np.sqrt(100 + 1 / 6)))
    assert "could not be derived" in result.prior_ess()["reason"][0]


def test_a_family_that_cannot_be_examined_does_not_cost_the_run():
    class Moody(dist.Distribution):
        support = dist.constraints.real

        def log_prob(self, value):
            return dist.Normal().log_prob(value)

        @property
        def mean(self):
            raise TypeError("no mean today")

    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", Moody())), obs=y)

    with pytest.warns(RuntimeWarning, match="no mean today"):
        result = appraised(model, {"y": Y})
    all_ok(result.summary())
    assert result.conflict()["status"].tolist() == ["withheld"]


def test_a_prior_alone_has_nothing_to_conflict_with():
    result = appraised(lambda: numpyro.sample("mu", dist.Normal()), {})
    assert result.conflict()["reason"].tolist() == ["the data say nothing about it"]
