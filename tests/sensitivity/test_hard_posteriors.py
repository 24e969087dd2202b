"""Posteriors that fool plain MCMC. A row is right, or it is not `ok`."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from tests import support
from tests.support import all_ok, assert_close, assert_matches, quick_sweep


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sample", "auto"])
def test_two_modes_from_prior_data_conflict(method):
    vary = {"m": np.linspace(0, 60, 61) if method == "sample" else np.linspace(0, 14, 121)}
    rows = quick_sweep(
        support.heavy_conflict, vary=vary, method=method, summary_only=True
    ).summary()
    assert_close(all_ok(rows)["mean"], rows["mcse"], rows["m"] / 2)


@pytest.mark.slow
def test_two_modes_far_from_the_origin():
    def model(m):
        mu = numpyro.sample("mu", dist.StudentT(5, m, 0.5))
        numpyro.sample("y", dist.StudentT(5, mu, 0.5), obs=5000.0)
        numpyro.sample("other", dist.Normal(0, 1))

    rows = quick_sweep(model, vary={"m": [5000, 4900, 0]}, summary_only=True).summary()
    assert_close(all_ok(rows)["mean"], rows["mcse"], [5000, 0, 4950, 0, 2500, 0])


@pytest.mark.slow
def test_a_negligible_second_mode_is_left():
    def model(y, s):
        mu = numpyro.sample("mu", dist.StudentT(3, 0, s))
        numpyro.sample("y", dist.StudentT(4, mu, 1), obs=y)

    y = 50 + np.linspace(-1, 1, 20)
    rows = quick_sweep(model, {"y": y}, vary={"s": [0.1, 0.3]}, summary_only=True).summary()
    grid = np.linspace(45, 55, 2001)
    for row in rows.itertuples():
        log = -2 * np.log1p((grid / row.s) ** 2 / 3) - 2.5 * np.log1p(
            (y[:, None] - grid) ** 2 / 4
        ).sum(0)
        assert row.status == "ok"
        assert_close(row.mean, row.mcse, np.average(grid, weights=np.exp(log)))


@pytest.mark.slow
def test_an_improper_posterior_is_never_ok():
    def separated(x, y):
        a = numpyro.sample("a", dist.Normal(0, 1))
        b = numpyro.sample("b", dist.Normal(0, 1))
        numpyro.sample("y", dist.Bernoulli(logits=a + b * x), obs=y)

    x = np.linspace(-1, 1, 12)
    flat = {"flat": {"priors": {"a": "Flat()", "b": "Flat()"}}}
    result = quick_sweep(separated, {"x": x, "y": 1 * (x > 0)}, scenarios=flat)
    assert result.summary()["status"].tolist() == ["ok", "ok", "unreliable", "unreliable"]
    assert result.evidence()["status"].tolist() == ["ok", "unreliable"]


def test_a_ratio_has_quantiles_and_no_mean(schools_result):
    rows = schools_result.rows("ratio")
    assert rows[["mean", "sd", "mcse"]].isna().all(axis=None)
    assert np.isfinite(rows[["median", "lower", "upper", "shift"]]).all(axis=None)
    assert rows["reason"].str.contains("Pareto k").all()


def test_constants_and_events(schools_result):
    constant, never, sometimes = map(schools_result.rows, ("two", "huge", "positive"))
    assert (constant[["mean", "mcse", "shift", "cjs"]] == [2, 0, 0, 0]).all(axis=None)
    assert (never["mean"] == 0).all() and (never["mcse"] > 0).all()
    assert sometimes["tail_ess"].isna().all()
    assert set(schools_result.summary()["status"]) == {"ok"}


def test_a_setting_that_fails_leaves_the_rest():
    def model(s):
        mu = numpyro.sample("mu", dist.Normal(0, s))
        numpyro.sample("y", dist.Normal(mu, 1), obs=3.0)
        numpyro.factor("broken", jnp.where(s == 2, jnp.nan, 0.0))
        numpyro.deterministic("root", jnp.sqrt(mu - 2))

    result = quick_sweep(model, vary={"s": [1, 2, 3]})
    rows = result.rows("mu")
    assert rows["status"].tolist() == ["ok", "failed", "ok"]
    assert result.rows("root")["status"].tolist() == ["withheld", "failed", "withheld"]
    assert_matches(rows.loc[[0, 2]], support.normal_posterior(3, 1, 0, [1, 3]))
    assert result.evidence()["status"].tolist() == ["withheld", "failed", "withheld"]
    assert "prior or likelihood" in result.evidence()["reason"][0]


@pytest.mark.slow
def test_vague_priors_do_not_leave_every_chain_on_a_plateau():
    """Flooring the probabilities makes a local mode wherever the thresholds are out of order."""
    counts = np.array([[37, 29, 62, 59, 113], [55, 38, 60, 58, 89], [85, 46, 41, 58, 70]])

    def ratings(spread):
        mean = numpyro.sample("mean", dist.Normal(3, 20).expand([3, 1]))
        sd = numpyro.sample("sd", dist.LogNormal(0.5, 3).expand([3, 1]))
        inner = numpyro.sample("inner", dist.Normal(jnp.array([2.5, 3.5]), spread))
        below = dist.Normal(mean, sd).cdf(jnp.array([1.5, *inner, 4.5]))
        shares = jnp.maximum(jnp.diff(below, prepend=0.0, append=1.0), 1e-12)
        numpyro.sample("counts", dist.Multinomial(counts.sum(1), shares), obs=counts)

    vary = {"spread": np.geomspace(0.5, 8, 24)}
    rows = quick_sweep(ratings, vary=vary, method="sample", summary_only=True).rows("inner[0]")
    all_ok(rows)
    # The pooled shares put it at 1.5 + 3 (z(0.322) - z(0.197)) / (z(0.698) - z(0.197)) = 2.36.
    assert (np.abs(rows["mean"] - 2.36) < rows["sd"]).all()
