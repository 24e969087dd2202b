"""Reweighted rows against exact answers, and the designs that reweighting cannot serve."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

from runners.weights import normalise
from sensitivity.engine import geometry
from sensitivity.stats import distance, weighted
from sensitivity.stats.mixture import mixtures
from sensitivity.stats.quality import Rule
from tests import support
from tests.support import assert_calibrated, assert_close, assert_matches, quick_sweep


def share_reweighted(result):
    return (result.diagnostics()["method"] == "reweighted").mean()


def assert_normal_rows(result, y=3, m=0):
    rows, evidence = result.summary(), result.evidence().query("hypothesis == 'full'")
    centre = rows.get("m", m)
    assert_matches(rows, support.normal_posterior(y, 1, centre, rows["s"]))
    exact = support.normal_evidence(y, 1, centre, rows["s"])
    assert_close(evidence["log_evidence"], evidence["mcse"], exact)


def test_errors_are_calibrated_over_independent_pools():
    """Settings of one pool share their noise, so calibration shows only across pools. The anchors
    are autocorrelated and overlap modestly, so that the constants' own error counts."""
    rng, centres, found = np.random.default_rng(0), np.arange(5) * 1.5, []
    for _ in range(150):
        noise = rng.normal(size=(5, 1800))
        draws = centres[:, None] + (noise[:, 2:1602] + noise[:, 1:1601] + noise[:, :1600]) / 3**0.5
        [mixture] = mixtures(stats.norm(centres[:, None, None]).logpdf(draws))
        draws = draws[mixture.members]
        log_weights = weighted.in_batches(stats.norm(5.2).logpdf(draws) - mixture.log_density)
        weights, log_total = normalise(log_weights[None])
        pooled = weighted.PooledDraws.of(weighted.in_batches(draws)[None], mixture.influence)
        columns, influence = pooled.moments(weights)
        columns |= pooled.intervals(pooled.ranks(weights), Rule(1000), 1)
        error = np.sqrt(weighted.batch_variance(influence[:, 0] - mixture.influence[0]))
        found.append(
            {k: v.item() for k, v in columns.items()}
            | {"log": log_total[0] - mixture.log_constants[0], "log_mcse": error}
        )
    exact = {
        "mean": 5.2,
        "sd": 1,
        "median": 5.2,
        "lower": 5.2 - 1.95996,
        "upper": 5.2 + 1.95996,
        "log": 0,
    }
    for name, value in exact.items():
        error = "mcse" if name == "mean" else f"{name}_mcse"
        assert_calibrated([row[name] for row in found], [row[error] for row in found], value)


def test_factored_weights_give_the_weighted_quantiles():
    draws = np.random.default_rng(0).standard_t(3, size=(2, 4000))
    centres = np.linspace(-1, 1, 60)[:, None]
    weights = normalise(stats.norm(centres, 2).logpdf(draws[0]))[0]
    assert len(weighted.factored(weights, weighted.FACTORING_TOLERANCE)[1]) < 10
    pooled, levels = (
        weighted.PooledDraws.of(draws, np.zeros((1, 50))),
        np.array([0.025, 0.5, 0.975]),
    )
    for own, points in zip(
        weights, pooled.quantiles(pooled.ranks(weights), levels)[0], strict=True
    ):
        below, up_to = (
            np.vecdot(compare(draws[:, None], points[..., None]), own)
            for compare in (np.less, np.less_equal)
        )
        negligible = 0.01 * np.linalg.norm(own) * np.sqrt(levels * (1 - levels))
        assert ((below < levels + negligible) & (up_to > levels - negligible)).all()


@pytest.mark.slow
@pytest.mark.parametrize("design", [{}, {"design": "sobol", "size": 1024}])
def test_a_large_design_over_separate_priors(design):
    """It is thinned, and each prior is evaluated only at its own distinct values."""

    def model(m, s, t):
        a, b = numpyro.sample("a", dist.Normal(m, s)), numpyro.sample("b", dist.Normal(0, t))
        numpyro.sample("y", dist.Normal(jnp.stack([a, b]), 1), obs=np.array([1.0, -2.0]))

    ranges = {"m": [0, 1], "s": [1, 4], "t": [1, 5]}
    vary = {name: {"base": 1, "range": ends, "n": 10} for name, ends in ranges.items()}
    result = quick_sweep(model, vary=vary, **design)
    a, b, evidence = result.rows("a"), result.rows("b"), result.evidence()
    assert share_reweighted(result) > 0.95
    assert_matches(a, support.normal_posterior(1, 1, a["m"], a["s"]))
    assert_matches(b, support.normal_posterior(-2, 1, 0, b["t"]))
    exact = support.normal_evidence(1, 1, a["m"], a["s"]) + support.normal_evidence(
        -2, 1, 0, a["t"]
    )
    assert_close(evidence["log_evidence"], evidence["mcse"], exact)


def test_a_prior_that_widens_a_hundredfold():
    vary = {"s": {"base": 0.1, "range": [0.1, 10], "log": True, "n": 400}}
    result = quick_sweep(
        support.normal_mean,
        {"y": 3.0},
        vary=vary,
        hypotheses={"null": "mu == 0", "positive": "mu > 0"},
    )
    assert share_reweighted(result) > 0.8
    assert_normal_rows(result)
    rows = result.bayes_factors().query("numerator == 'positive'")
    inside = support.normal_posterior(3, 1, 0, rows["s"]).logsf(0) - np.log(0.5)
    exact = support.normal_evidence(3, 1, 0, rows["s"]) + inside - stats.norm.logpdf(3)
    assert (rows["method"] == "reweighted").mean() > 0.8
    assert_close(rows["log_bf"], rows["mcse"], exact)

    row = result.summary().query("method == 'reweighted'").iloc[-20]
    draws = result.to_arviz(int(row["setting"]))["posterior"]["mu"].to_numpy()
    assert_close(draws.mean(), row["sd"] / np.sqrt(draws.size), row["mean"])
    # The distance depends on the draws' range, which for a reweighted row is the expected one.
    ideal = support.normal_posterior(3, 1, 0, row["s"]).ppf(
        (np.arange(draws.size) + 0.5) / draws.size
    )
    both = ideal[None], np.sort(result.draws("mu"), axis=None)[None]
    assert row["cjs"] == pytest.approx(distance.cjs_of_draws(*both)[0][0], rel=0.05)


def test_two_groups_that_do_not_overlap():
    vary = {"m": [*np.linspace(0, 1, 60), *np.linspace(200, 201, 60)], "s": [0.5]}
    result = quick_sweep(support.normal_mean, {"y": 3.0}, vary=vary)
    assert share_reweighted(result) > 0.6
    assert_normal_rows(result)


@pytest.mark.slow
def test_one_scale_shared_by_many_coefficients():
    def model(y, s):
        b = numpyro.sample("b", dist.Normal(0, s).expand([len(y)]))
        numpyro.sample("y", dist.Normal(b, 1), obs=y)

    y = np.linspace(-3, 3, 25)
    result = quick_sweep(model, {"y": y}, vary={"s": np.geomspace(0.3, 10, 200)})
    rows, evidence = result.summary(), result.evidence()
    assert share_reweighted(result) > 0.5
    assert_matches(rows, support.normal_posterior(np.tile(y, 200), 1, 0, rows["s"]))
    exact = [support.normal_evidence(y, 1, 0, s).sum() for s in evidence["s"]]
    assert_close(evidence["log_evidence"], evidence["mcse"], exact)


@pytest.mark.slow
def test_a_support_that_widens():
    result = quick_sweep(
        support.normal_mean,
        {"y": 3.0},
        priors={"mu": "Uniform(0, top)"},
        vary={"top": np.linspace(1, 5, 70)},
        summary_only=True,
    )
    rows = result.summary()
    assert_matches(rows, stats.truncnorm(-3, rows["top"] - 3, 3))


@pytest.mark.slow
def test_names_that_reach_the_likelihood_or_a_quantity():
    def model(se, s, unit):
        mu = numpyro.sample("mu", dist.Normal(0, s))
        numpyro.deterministic("scaled", unit * mu)
        numpyro.sample("y", dist.Normal(mu, se), obs=3.0)

    vary = {"se": [1, 2], "unit": [1, 3], "s": np.geomspace(1, 10, 70)}
    result = quick_sweep(model, vary=vary, summary_only=True)
    rows = result.rows("scaled")
    exact = support.normal_posterior(3, rows["se"], 0, rows["s"])
    assert share_reweighted(result) > 0.5
    assert_matches(rows, stats.norm(rows["unit"] * exact.mean(), rows["unit"] * exact.std()))


@pytest.mark.slow
def test_mixture_weights_of_exactly_0_and_1():
    result = quick_sweep(
        support.normal_mean,
        {"y": 3.0},
        priors={"mu": "RobustMixture(Normal(0, 0.5), Normal(0, 5), w)"},
        vary={"w": np.linspace(0, 1, 101)},
        quantities={"ratio": "1 / mu", "large": "mu > 2"},
    )
    rows, evidence, scales = result.rows("mu"), result.evidence(), np.array([0.5, 5])
    joint = np.column_stack([rows["w"], 1 - rows["w"]]) * np.exp(
        support.normal_evidence(3, 1, 0, scales)
    )
    parts, weights = support.normal_posterior(3, 1, 0, scales), joint / joint.sum(1, keepdims=True)
    assert share_reweighted(result) > 0.5 and (rows["status"] == "ok").all()
    assert_close(rows["mean"], rows["mcse"], weights @ parts.mean())
    assert_close(*result.rows("large")[["mean", "mcse"]].T.to_numpy(), weights @ parts.sf(2))
    assert_close(evidence["log_evidence"], evidence["mcse"], np.log(joint.sum(1)))
    assert result.rows("ratio").query("w > 0.7")["mean"].isna().all()


@pytest.mark.slow
def test_anchors_that_fail_send_their_neighbours_to_their_own_chains():
    def model(s):
        mu = numpyro.sample("mu", dist.Normal(0, s))
        numpyro.factor("wall", jnp.where(s > 8, -jnp.inf, 0.0))
        numpyro.sample("y", dist.Normal(mu, 1), obs=3.0)

    vary = {"s": np.linspace(1, 10, 120)}
    rows = quick_sweep(model, vary=vary, factors={"wall": "prior"}, summary_only=True).summary()
    good = rows[rows["s"] <= 8]
    assert set(rows.drop(good.index)["status"]) == {"failed"}
    assert good["method"].iloc[-1] == "sampled" and (good["method"] == "reweighted").any()
    assert_matches(good, support.normal_posterior(3, 1, 0, good["s"]))


def test_exposure_on_a_line():
    points = np.array([[0.1], [0.6], [0.9]])
    assert geometry.exposed(points, np.array([[1.0]]), np.array([[0.0], [0.7]])).tolist() == [
        False,
        False,
        True,
    ]


@pytest.mark.slow
def test_unlike_neighbours_do_not_share_the_error_of_a_quantile():
    vary = {"m": np.linspace(0, 9.5, 20), "s": [1, 0.05, 0.1, 0.2, 0.5, 0.8, 1.5, 2, 5, 30]}
    rows = quick_sweep(support.normal_mean, {"y": 1.5}, vary=vary, summary_only=True).summary()
    assert (rows["method"] == "reweighted").sum() > 128
    assert_matches(rows, support.normal_posterior(1.5, 1, rows["m"], rows["s"]))
