"""Priors that bring latent sites of their own."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import sensitivity
from tests import support
from tests.support import assert_close


def test_shrinkage_priors_against_integration():
    scenarios = {
        "spike": {"priors": {"mu": "SpikeAndSlab(0.3, 0.2, 3)"}},
        "horseshoe": {"priors": {"mu": "RegularisedHorseshoe(0.5, slab_scale=2)"}},
    }
    result = sensitivity.sweep(
        support.normal_mean, {"y": 2.0}, scenarios=scenarios, summary_only=True
    )
    joint = np.array([0.7, 0.3]) * np.exp(support.normal_evidence(2, 1, 0, np.array([0.2, 3])))
    row = result.rows("mu_inclusion").loc[1]
    assert_close(row["mean"], row["mcse"], joint[1] / joint.sum())

    rng = np.random.default_rng(0)
    spread = 0.5 * np.prod(rng.standard_cauchy((2, 10**6)), 0)
    variance = 1 / (1 / spread**2 + rng.gamma(2, 1 / 8, 10**6))
    exact = np.average(
        2 * variance / (1 + variance), weights=stats.norm(0, np.sqrt(1 + variance)).pdf(2)
    )
    row = result.rows("mu").loc[2]
    assert row["status"] == "ok"
    assert_close(row["mean"], row["mcse"], exact, slack=0.002)


@pytest.mark.slow
def test_covariance_priors():
    def model(y):
        covariance = numpyro.sample("covariance", dist.InverseWishart(5, jnp.eye(2)))
        numpyro.sample("y", dist.MultivariateNormal(jnp.zeros(2), covariance), obs=y)

    y = np.random.default_rng(0).normal(size=(30, 2)) @ [[1, 0.5], [0, 1]]
    result = sensitivity.sweep(
        model,
        {"y": y},
        priors={"covariance": "InverseWishart(df, eye(2))"},
        vary={"df": [4, 10]},
        scenarios={"lkj": {"priors": {"covariance": "LKJCovariance(2, HalfNormal(2))"}}},
        summary_only=True,
    )
    rows = result.rows("covariance[0, 1]")
    assert_close(rows["mean"][:2], rows["mcse"][:2], (y.T @ y)[0, 1] / (rows["df"][:2] + 27))
    assert (rows["status"] == "ok").all() and "covariance_sd[1]" in result.quantities
