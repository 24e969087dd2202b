"""Sampled rows against closed forms and quadrature."""

import re

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import optimize, stats

import sensitivity
from tests import support
from tests.support import assert_calibrated, assert_close, assert_matches, quick_sweep


@pytest.fixture(scope="module")
def normal_sweep():
    vary = {"m": np.linspace(-5, 5, 15), "s": np.geomspace(0.05, 50, 20)}
    return quick_sweep(support.normal_mean, {"y": 3.0}, vary=vary, method="sample")


def test_normal_errors_are_calibrated(normal_sweep):
    rows = normal_sweep.summary()
    assert len(rows) == 300
    assert_matches(rows, support.normal_posterior(3, 1, rows["m"], rows["s"]), assert_calibrated)
    assert (rows["ess"] >= 1000).all() and (rows["r_hat"] <= 1.01).all()


def test_normal_evidence_is_calibrated(normal_sweep):
    rows = normal_sweep.evidence()
    exact = support.normal_evidence(3, 1, rows["m"], rows["s"])
    assert_calibrated(rows["log_evidence"], rows["mcse"], exact)


def test_without_hypotheses_each_prior_meets_the_base(normal_sweep):
    rows = normal_sweep.bayes_factors()
    exact = support.normal_evidence(3, 1, rows["m"], rows["s"])
    assert rows.loc[0, ["log_bf", "mcse", "bf"]].tolist() == [0, 0, 1]
    assert_close(rows["log_bf"][1:], rows["mcse"][1:], exact[1:] - exact[0])


@pytest.mark.slow
def test_beta_binomial():
    shapes = [1, *np.geomspace(0.3, 40, 11)]
    result = quick_sweep(
        support.binomial, {"k": 2, "n": 10}, vary={"a": shapes, "b": shapes}, method="sample"
    )
    rows, evidence = result.summary(), result.evidence()
    assert_matches(rows, stats.beta(rows["a"] + 2, rows["b"] + 8), assert_calibrated)
    exact = stats.betabinom(10, rows["a"], rows["b"]).logpmf(2)
    assert_calibrated(evidence["log_evidence"], evidence["mcse"], exact)
    assert_close(evidence["log_evidence"][0], evidence["mcse"][0], -2.3979, slack=5e-5)


def test_point_null_bayes_factors():
    """Box 3 of van de Schoot et al. (2021), and its closed form over five decades."""
    se = 20**-0.5
    result = quick_sweep(
        support.normal_mean,
        {"y": 5.8, "se": se, "m": 5.0},
        vary={"s": {"base": 1, "range": [0.01, 1000], "log": True, "n": 16}},
        hypotheses={"null": "mu == 5"},
    )
    rows = result.bayes_factors()
    assert len(rows) == 16
    assert rows.loc[0, ["numerator", "denominator"]].tolist() == ["full", "null"]
    assert_close(rows["log_bf"][0], rows["mcse"][0], np.log(96.83), slack=5e-5)
    exact = support.normal_evidence(5.8, se, 5, rows["s"]) - stats.norm(5, se).logpdf(5.8)
    assert_close(rows["log_bf"], rows["mcse"], exact)


def test_schools_against_quadrature(schools_result):
    for setting in schools_result.settings.itertuples():
        exact = support.schools_exact(setting.mu_sd, setting.tau_scale)
        for name in ("mu", "tau"):
            row = schools_result.rows(name).loc[setting.setting]
            if not np.isnan(row["mean"]):
                assert_close(row["mean"], row["mcse"], exact[name])
        row = schools_result.evidence().query("hypothesis == 'full'").iloc[setting.setting]
        assert_close(row["log_evidence"], row["mcse"], exact["evidence"])


def test_mode_and_hdi_at_another_mass():
    def counts(shape):
        rate = numpyro.sample("rate", dist.Gamma(shape, 1))
        numpyro.sample("k", dist.Poisson(rate), obs=2)

    vary = {"shape": np.linspace(1, 6, 60)}
    rows = quick_sweep(
        counts, vary=vary, interval="hdi", mass=0.8, method="sample", summary_only=True
    ).summary()

    def shortest(shape):
        ppf = stats.gamma(shape + 2, scale=0.5).ppf
        tail = optimize.minimize_scalar(lambda p: ppf(p + 0.8) - ppf(p), bounds=(0, 0.2)).x
        return ppf([tail, tail + 0.8])

    lower, upper = np.transpose([shortest(shape) for shape in rows["shape"]])
    assert_calibrated(rows["lower"], rows["lower_mcse"], lower)
    assert_calibrated(rows["upper"], rows["upper_mcse"], upper)
    assert_close(rows["mode"], rows["mode_mcse"], (rows["shape"] + 1) / 2)


@pytest.mark.slow
def test_noise_does_not_read_as_sensitivity():
    vary = {"s": 1 + 1e-9 * np.arange(100)}
    result = quick_sweep(
        support.normal_mean, {"y": 1.0}, vary=vary, method="sample", summary_only=True
    )
    rows = result.summary()[1:]
    assert "No posterior mean moved" in str(result) and "posterior SD of" not in str(result)
    for name in ("shift", "cjs"):
        # All rows share the base's own error, so the ratio has few degrees of freedom.
        assert 0.5 < np.sqrt(np.mean((rows[name] / rows[f"{name}_noise"]) ** 2)) < 2.5


def test_float32_on_request():
    rows = quick_sweep(
        support.normal_mean, {"y": 3.0}, vary={"s": [1, 10]}, precision="float32"
    ).summary()
    assert_matches(rows, support.normal_posterior(3, 1, 0, rows["s"]))


@pytest.mark.slow
def test_a_time_series_that_scans_over_numpy_data():
    def autoregression(y, s):
        slope = numpyro.sample("slope", dist.Normal(0, s))

        def step(previous, _):
            return numpyro.sample("y", dist.Normal(slope * previous, 1)), None

        with numpyro.handlers.condition(data={"y": y[1:]}):
            scan(step, y[0], None, length=len(y) - 1)

    y = np.sin(np.arange(30.0))
    result = sensitivity.sweep(autoregression, {"y": y}, vary={"s": [1, 0.1]})
    rows, information = result.summary(), y[:-1] @ y[:-1]
    assert_matches(
        rows,
        support.normal_posterior(y[1:] @ y[:-1] / information, information**-0.5, 0, rows["s"]),
    )
    assert set(result.checks()["status"]) == {"ok"}


def test_a_prior_that_only_widens_the_posterior_is_reported():
    result = quick_sweep(support.normal_mean, {"y": 0.0}, vary={"s": [0.1, 1, 10]})
    assert "No posterior mean moved" in str(result)
    before, after = map(
        float, re.search(r"SD of mu goes from (\S+) to (\S+)", str(result)).groups()
    )
    errors = result.rows("mu")["sd_mcse"].iloc[[0, 2]]
    assert_close([before, after], errors, np.array([0.1, 10]) / np.hypot(1, [0.1, 10]))
