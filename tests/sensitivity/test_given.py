"""A fit that is given with its model. The draws are exact, so no sampler is needed to make them."""

from unittest.mock import patch

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import sensitivity
from runners import chains, ensemble
from sensitivity import StudyError
from sensitivity.engine.programs import Programs
from tests import support
from tests.public_facts import PRIORSENSE
from tests.support import (
    SCHOOLS,
    all_ok,
    assert_close,
    assert_matches,
    normal_evidence,
    normal_mean,
    normal_posterior,
    quick_sweep,
)

Y = 1.5


def exact(distribution, shape=(4, 1000)):
    return distribution.rvs(shape, random_state=np.random.default_rng(0))


def on_a_grid(grid, log_density, rng, shape=(4, 1000)):
    weights = softmax(log_density)
    return np.interp(rng.random(shape), weights.cumsum() - weights / 2, grid)


def no_chains():
    return patch.object(ensemble, "_noise", side_effect=AssertionError("a chain was run"))


DRAWS = {"mu": exact(normal_posterior(Y, 1, 0, 1))}


@pytest.fixture(scope="module")
def wide():
    """200 priors, of which most lie beyond the draws."""
    vary = {"m": np.linspace(0, 9.5, 20), "s": [1, 0.05, 0.1, 0.2, 0.5, 0.8, 1.5, 2, 5, 30]}
    return quick_sweep(normal_mean, {"y": Y}, posterior=DRAWS, vary=vary)


def test_near_priors_are_reweighted_and_far_ones_get_anchors(wide):
    rows = wide.summary()
    assert_matches(rows, normal_posterior(Y, 1, rows["m"], rows["s"]))
    assert rows["method"][0] == "given" and rows["mean"][0] == pytest.approx(DRAWS["mu"].mean())
    assert set(rows.query("m <= 0.5 and 0.5 <= s <= 1")["method"][1:]) == {"reweighted"}
    assert "sampled" in set(rows["method"])
    np.testing.assert_allclose(wide.draws("mu"), DRAWS["mu"])


def test_evidence_and_bayes_factors(wide):
    rows, ratios = all_ok(wide.evidence()), all_ok(wide.bayes_factors())
    truth = normal_evidence(Y, 1, rows["m"], rows["s"])
    assert_close(rows["log_evidence"], rows["mcse"], truth)
    assert_close(ratios["log_bf"][1:], ratios["mcse"][1:], truth[1:] - truth[0])


@pytest.fixture(scope="module")
def unsampled(tmp_path_factory):
    def run(posterior=DRAWS):
        with no_chains():
            return sensitivity.sweep(
                normal_mean,
                {"y": Y},
                posterior=posterior,
                method="reweight",
                vary={"m": [0, 1, 8], "s": [1, 0.05]},
                scenarios={"other_data": {"data": {"y": 1.4}, "values": {"m": 0, "s": 1}}},
                hypotheses={"zero": "mu == 0", "positive": "mu > 0"},
                decisions={"likely": "P(mu > 0) > 0.9"},
                importance=False,
                out=folder,
            )

    folder = tmp_path_factory.mktemp("unsampled")
    return run(), run, folder


def test_moment_matching_reaches_far_and_the_rest_is_marked(unsampled):
    rows = unsampled[0].summary()
    own = rows[rows["scenario"] == "base"]
    assert_matches(own, normal_posterior(Y, 1, own["m"], own["s"]))
    assert set(rows["method"][1:]) == {"reweighted"}
    assert rows["status"].iloc[-1] == "unreliable" and "other data" in rows["reason"].iloc[-1]


def test_hypotheses_beside_a_given_base(unsampled):
    rows = all_ok(unsampled[0].bayes_factors().query("setting == 0"))
    full = normal_evidence(Y, 1, 0, 1) - stats.norm.logpdf(Y)
    positive = full + np.log(2 * normal_posterior(Y, 1, 0, 1).sf(0))
    assert_close(rows["log_bf"], rows["mcse"], [full, positive])


def test_a_tipping_point_counts_the_noise_that_its_points_share(unsampled):
    [tip] = all_ok(unsampled[0].tipping_points().query("name == 'm'")).itertuples()
    truth = stats.norm.ppf(0.9) * np.sqrt(2) - Y
    # The probability's error, over its slope in m. Reweighting changes it by about a tenth.
    error = np.sqrt(0.09 / 4000) / (stats.norm.pdf(stats.norm.ppf(0.9)) / np.sqrt(2))
    assert (tip.upper - tip.lower) / 2 / 1.96 == pytest.approx(error, rel=0.4)
    assert_close(tip.value, error, truth)


@pytest.mark.slow
def test_a_run_goes_on_only_with_the_same_draws(unsampled):
    result, run, folder = unsampled
    assert str(sensitivity.load(folder)) == str(result)
    support.assert_same_tables(result, run())
    with pytest.raises(StudyError, match="a change in the given draws"):
        run({"mu": DRAWS["mu"][::-1]})


@pytest.mark.slow
def test_a_thousand_nearby_priors_evaluate_no_likelihood():
    def evaluations(count):
        spies = (
            patch.object(Programs, name, autospec=True, side_effect=getattr(Programs, name))
            for name in ("log_density", "slopes")
        )
        with next(spies) as first, next(spies) as second, no_chains():
            vary = {"s": {"base": 1, "range": [0.7, 1.2], "n": count}}
            all_ok(quick_sweep(normal_mean, {"y": Y}, posterior=DRAWS, vary=vary).summary())
        return sum(call.args[1].size for call in first.mock_calls + second.mock_calls)

    assert evaluations(1000) == evaluations(2) > 0


def test_a_short_fit_in_float32_is_used_with_its_own_errors():
    draws = {"mu": DRAWS["mu"][:3, ::7].astype(np.float32)}
    with no_chains():
        result = quick_sweep(normal_mean, {"y": Y}, posterior=draws, vary={"s": [1, 0.8, 1.1]})
    rows = result.summary()
    assert_matches(rows, normal_posterior(Y, 1, 0, rows["s"]))
    assert rows["mcse"][0] == pytest.approx(np.sqrt(0.5 / draws["mu"].size), rel=0.2)
    assert "not the 1,000 asked for" in str(result)


def test_chains_that_disagree_are_no_anchor():
    draws = {"mu": DRAWS["mu"] + np.c_[[0, 0, 0, 1]]}
    with no_chains():
        vary = {"s": [1, 0.9]}
        rows = quick_sweep(normal_mean, {"y": Y}, posterior=draws, vary=vary, method="reweight")
    assert set(rows.summary()["status"]) == {"unreliable"} and "chains disagree" in str(rows)


def test_chains_in_one_of_two_modes_are_not_ok():
    def model(y, s=3.0):
        x = numpyro.sample("x", dist.Normal(0.3, s))
        numpyro.sample("y", dist.Normal(x**2, 0.3), obs=y)

    grid = np.linspace(0.5, 4, 4000)
    logs = stats.norm(0.3, 3).logpdf(grid) + stats.norm(grid**2, 0.3).logpdf(4)
    draws = {"x": on_a_grid(grid, logs, np.random.default_rng(0))}
    rows = quick_sweep(model, {"y": 4.0}, posterior=draws, vary={"s": [3, 2.9]}, method="reweight")
    assert set(rows.summary()["status"]) == {"unreliable"} and "second mode" in str(rows)


def schools_draws():
    rng, log_tau, y = np.random.default_rng(0), np.linspace(-12, 7, 4000), SCHOOLS["y"]

    def given(tau):
        variance = SCHOOLS["sigma"] ** 2 + tau[..., None] ** 2
        precision = (1 / variance).sum(-1) + 1 / 25
        return variance, precision, (y / variance).sum(-1) / precision

    variance, precision, mean = given(np.exp(log_tau))
    logs = stats.norm(0, np.sqrt(variance)).logpdf(y).sum(1) + precision * mean**2 / 2
    logs += stats.halfcauchy(0, 5).logpdf(np.exp(log_tau)) + log_tau - np.log(precision) / 2
    tau = np.exp(on_a_grid(log_tau, logs, rng))
    variance, precision, mean = given(tau)
    mu, share = rng.normal(mean, precision**-0.5), tau[..., None] ** 2 / variance
    theta = rng.normal(share * y + (1 - share) * mu[..., None], np.sqrt(share) * SCHOOLS["sigma"])
    return {"mu": mu, "tau": tau, "theta": theta}


@pytest.mark.slow
def test_a_centred_hierarchy_and_another_family():
    with patch.object(chains, "sample", side_effect=AssertionError("a setting was sampled")):
        result = quick_sweep(
            support.centred_schools,
            SCHOOLS,
            posterior=schools_draws(),
            vary={"tau_scale": [5, 0.1, 2, 10]},
            # The same prior by another name, so that the answer is known.
            scenarios={"t": {"priors": {"tau": "HalfStudentT(1, 3)"}}},
            exclude=["theta"],
        )
    truth = pd.DataFrame([support.schools_exact(5, scale) for scale in (5, 0.1, 2, 10, 3)])
    mu, tau, evidence = map(all_ok, (result.rows("mu"), result.rows("tau"), result.evidence()))
    assert_close(mu["mean"], mu["mcse"], truth["mu"])
    assert_close(tau["median"], tau["median_mcse"], truth["median_tau"])
    assert_close(evidence["log_evidence"], evidence["mcse"], truth["evidence"])


@pytest.mark.slow
def test_discrete_sites_are_drawn_again_and_angles_get_a_radius():
    def model(y, a=1.0):
        p = numpyro.sample("p", dist.Beta(a, 1))
        z = numpyro.sample("z", dist.Bernoulli(p))
        numpyro.sample("y", dist.Bernoulli(0.1 + 0.8 * z), obs=y)
        numpyro.sample("angle", dist.VonMises(0, 8))

    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 4001)
    draws = {"p": on_a_grid(grid, np.log(0.1 + 0.8 * grid), rng), "z": np.zeros((4, 1000))}
    draws["angle"] = rng.vonmises(0, 8, (4, 1000))
    result = quick_sweep(model, {"y": 1}, posterior=draws, vary={"a": [1, 2]}, method="reweight")
    rows, evidence, share = all_ok(result.rows("z")), all_ok(result.evidence()), np.r_[1 / 2, 2 / 3]
    assert_close(rows["mean"], rows["mcse"], 0.9 * share / (0.1 + 0.8 * share))
    assert_close(evidence["log_evidence"], evidence["mcse"], np.log(0.1 + 0.8 * share))


def two_sites(y, k, s=1.0):
    b = numpyro.sample("b", dist.Normal(0, s).expand([2]))
    rate = numpyro.sample("rate", dist.Gamma(2, 1))
    numpyro.sample("y", dist.Normal(b, 1), obs=y)
    numpyro.sample("k", dist.Poisson(rate), obs=k)


B, RATE = exact(normal_posterior(Y, 1, 0, 1), (4, 1000, 2)), exact(stats.gamma(22, scale=0.5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vary": {"s": [1.5, 1]}}, "not from this model.* of 'b' is off"),
        ({"data": {"y": [Y, Y], "k": 22}}, "not from this model.* of 'rate' is off"),
        ({"posterior": {"b": B, "rate": np.log(RATE)}}, "of 'rate' is off.*unconstrained"),
        ({"posterior": {"b": B, "rate": np.log(RATE / 11)}}, "'rate' lie outside.*unconstrained"),
        ({"posterior": {"b": B, "rate_log__": np.log(RATE)}}, "'rate_log__'.*unconstrained"),
        ({"posterior": {"b": B}}, "lack the model's site 'rate'"),
        ({"posterior": {"b": B[..., :1], "rate": RATE}}, r"needs \(chain, draw, 2\)"),
        ({"posterior": None, "method": "reweight"}, "needs draws to reweight"),
    ],
)
def test_draws_of_something_else_are_refused(change, message):
    study = {"data": {"y": [Y, Y], "k": 20}, "posterior": {"b": B, "rate": RATE}, "vary": {}}
    with pytest.raises(StudyError, match=message):
        quick_sweep(two_sites, **study | change)


@pytest.mark.slow
def test_an_element_can_have_its_own_prior():
    study = {"posterior": {"b": B, "rate": RATE}, "priors": {"b[1]": "Normal(0, t)"}}
    result = quick_sweep(two_sites, {"y": [Y, Y], "k": 20}, vary={"t": [1, 0.5]}, **study)
    assert_matches(result.rows("b[0]"), normal_posterior(Y, 1, 0, 1))
    assert_matches(result.rows("b[1]"), normal_posterior(Y, 1, 0, np.array([1, 0.5])))


def test_power_scaling_agrees_with_priorsense():
    def model(y):
        mu, sigma = (
            numpyro.sample("mu", dist.Normal()),
            numpyro.sample("sigma", dist.HalfNormal(2.5)),
        )
        numpyro.sample("y", dist.Normal(mu, sigma), obs=y)

    y = PRIORSENSE.rebuilt()["y"].to_numpy()
    rng, grid, n = np.random.default_rng(0), np.linspace(0.2, 8, 8000), len(y)
    logs = stats.norm(0, 2.5).logpdf(grid) - (n - 1) * np.log(grid) - n * y.var() / (2 * grid**2)
    sigma = on_a_grid(grid, logs + normal_evidence(y.mean(), grid / np.sqrt(n), 0, 1), rng)
    mu = normal_posterior(y.mean(), sigma / np.sqrt(n), 0, 1).rvs(random_state=rng)
    draws = {"mu": mu, "sigma": sigma}
    terms = {"log_lik": stats.norm(mu[..., None], sigma[..., None]).logpdf(y)}
    priors, options = {"mu": "Normal(0, 1)", "sigma": "HalfNormal(2.5)"}, {"power_scaling": True}
    for result in (
        quick_sweep(model, {"y": y}, posterior=draws, vary={}, **options),
        quick_sweep(None, posterior=draws | terms, priors=priors, vary={}, **options),
    ):
        rows = all_ok(result.power_scaling())
        assert set(rows["diagnosis"]) == {"prior-data conflict"}
        # The published values come from one fit of 4,000 correlated draws, with its own error.
        for name, published in {"prior": [0.43, 0.36], "likelihood": [0.64, 0.67]}.items():
            assert_close(rows[name], rows[f"{name}_mcse"], published, rows[f"{name}_mcse"])
