"""Predictions, predictive checks and LOO."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import sensitivity
from sensitivity.analyses import checks
from tests import support
from tests.sensitivity.regressions import Regression, random_design
from tests.support import all_ok, assert_close, assert_matches, planned


def line(x, y=None, s=2.0):
    slope = numpyro.sample("slope", dist.Normal(0, s))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(slope * x, 1), obs=y)


LINE = {"x": np.linspace(0.1, 1, 12), "y": np.linspace(0.1, 1, 12) * 3 + np.tile([0.8, -0.8], 6)}


@pytest.fixture(scope="module")
def regression():
    return sensitivity.sweep(
        line,
        LINE,
        vary={"s": np.geomspace(2, 0.05, 20)},
        predictions={
            "at_two": {"data": {"x": [2.0]}},
            "new": {"data": {"x": [2.0, 3.0]}, "noise": True},
        },
        scenarios={"same": {"model": lambda x, y: line(x, y, 0.5)}},
    )


def slope_posterior(s, keep=slice(None)):
    x, y = LINE["x"][keep], LINE["y"][keep]
    return support.normal_posterior(x @ y / (x @ x), (x @ x) ** -0.5, 0, s)


def test_predictions_are_quantities(regression):
    rows = regression.rows("at_two[0]")[:20]
    slope = slope_posterior(rows["s"])
    assert_matches(rows, stats.norm(2 * slope.mean(), 2 * slope.std()))
    assert_matches(
        regression.rows("new[1]")[:20], stats.norm(3 * slope.mean(), np.hypot(3 * slope.std(), 1))
    )


@pytest.mark.slow
def test_predictions_have_independent_noise_and_may_follow_earlier_data():
    new = {"data": {"x": [2.0]}, "noise": True}
    result = sensitivity.sweep(
        line,
        LINE,
        vary={},
        earlier={"data": LINE},
        predictions={"first": new, "second": new},
        quantities={"gap": "first[0] - second[0]"},
        summary_only=True,
    )
    assert_matches(result.rows("gap"), stats.norm(0, 2**0.5))


def test_a_prediction_cannot_hide_a_site():
    study = {"model": line, "data": LINE, "predictions": {"slope": {"data": {"x": [1.0]}}}}
    with pytest.raises(sensitivity.StudyError, match="name of a site"):
        planned(**study, vary=None)


def test_a_model_that_centres_its_inputs_cannot_predict():
    study = {
        "model": lambda x, y: line(x - x.mean(), y),
        "data": LINE,
        "predictions": {"p": {"data": {"x": [1.0]}}},
    }
    with pytest.raises(sensitivity.StudyError, match="centres or scales"):
        planned(**study, vary=None)


def test_tail_probabilities_for_any_setting(regression):
    assert 7 not in set(regression.checks()["setting"])
    for setting in (0, 7, 19):
        rows = regression.checks(setting).query("statistic == 'mean'")
        s, x = rows["s"].iloc[0], LINE["x"].mean()
        exact = [
            stats.norm(x * slope.mean(), np.hypot(x * slope.std(), 12**-0.5)).sf(LINE["y"].mean())
            for slope in (stats.norm(0, s), slope_posterior(s))
        ]
        assert rows["check"].tolist() == ["prior", "posterior"]
        assert_close(rows["tail_probability"], rows["mcse"], exact)
    assert rows["finding"].tolist() == ["surprising"] * 2
    assert regression.plot_predictive(7, "prior", statistic="sd").get_xlabel() == "sd of y"


@pytest.mark.slow
def test_large_data_are_checked_in_pieces_with_the_same_answer(monkeypatch):
    def checked():
        result = support.quick_sweep(line, LINE, vary={}, predictive_checks=True)
        return result.checks(), result.group("posterior curves", 0)["y"]

    rows, curves = checked()
    monkeypatch.setattr(checks, "VALUES_AT_ONCE", 14 * len(LINE["y"]))
    rows_in_pieces, curves_in_pieces = checked()
    pd.testing.assert_frame_equal(rows_in_pieces, rows)
    np.testing.assert_array_equal(curves_in_pieces, curves)


def test_statistics_that_differ_by_rounding_alone_tie():
    row = checks._tail(0.3, np.array([0.1 + 0.2, 0.3, 0.2, 0.4]), "ok", "")
    assert row["tail_probability"] == 0.5


def test_loo_equals_refitting(regression):
    rows = regression.loo()
    exact = []
    for s in (2, 0.5):
        fits = [slope_posterior(s, np.arange(12) != i) for i in range(12)]
        exact.append(
            sum(
                stats.norm(x * f.mean(), np.hypot(x * f.std(), 1)).logpdf(y)
                for f, x, y in zip(fits, *LINE.values(), strict=True)
            )
        )
    assert_close(rows["elpd"], rows["mcse"], exact)
    assert rows["difference"].tolist() == pytest.approx([0, np.diff(rows["elpd"])[0]])


@pytest.mark.slow
def test_loo_is_right_despite_an_observation_of_high_leverage():
    x, y = np.array([1.0, -1, 0.5, -0.5, 1.5]), np.array([0.2, -0.1, 0.3, 0.1, 8])
    scales = np.geomspace(1, 4, 11)
    scenarios = {f"s{s}": {"values": {"s": s}} for s in scales[1:]}
    scenarios["other"] = {"model": lambda x, y: line(x, y, 1.0)}
    rows = support.quick_sweep(line, {"x": x, "y": y}, vary={"s": [1.0]}, scenarios=scenarios).loo()
    variance = 1 / (1 / np.r_[scales, 1][:, None] ** 2 + x @ x - x**2)
    left_out = stats.norm(x * variance * (x @ y - x * y), np.sqrt(1 + x**2 * variance))
    all_ok(rows)
    assert_close(rows["elpd"], rows["mcse"], left_out.logpdf(y).sum(1))


@pytest.mark.slow
def test_loo_is_right_where_the_largest_weights_tie():
    def hinge(y):
        b = numpyro.sample("b", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(jnp.maximum(b, 0), 1), obs=y)

    y, b = np.array([0.9, -0.3, 0.2, 1.4, -0.6]), np.linspace(-8, 8, 16001)
    scenarios = {"hinge": {"model": hinge}}
    rows = support.quick_sweep(support.normal_mean, {"y": y}, vary={}, scenarios=scenarios).loo()
    exact = []
    for centre in (b, np.maximum(b, 0)):
        terms = stats.norm(centre).pdf(y[:, None])
        posterior = stats.norm.pdf(b) * terms.prod(0)
        exact.append(np.log(posterior.sum() / (posterior / terms).sum(1)).sum())
    all_ok(rows)
    assert_close(rows["elpd"], rows["mcse"], exact)


@pytest.mark.slow
def test_loo_is_right_with_half_as_many_slopes_as_rows():
    def model(x, y, s=2.0):
        slopes = numpyro.sample("slopes", dist.Normal(0, s).expand([x.shape[1]]))
        # Two sites, and not in alphabetical order: a gradient must belong to its own observation.
        numpyro.sample("y", dist.Normal(x[:25] @ slopes, 1), obs=y[:25])
        numpyro.sample("rest", dist.Normal(x[25:] @ slopes, 1), obs=y[25:])

    case = Regression.simulated(random_design(40, 20), 2.0)
    scenarios = {"other": {"model": lambda x, y: model(x, y, 1.0)}}
    rows = support.quick_sweep(
        model, {"x": case.x, "y": case.y}, vary={}, scenarios=scenarios
    ).loo()
    all_ok(rows)
    assert_close(rows["elpd"], rows["mcse"], [case.elpd(), case._replace(prior_sd=1.0).elpd()])


@pytest.mark.slow
def test_loo_of_a_hierarchy_is_right_or_unreliable():
    def log_evidence(y, sigma, scale):
        tau = np.geomspace(1e-5, 3000, 2000)
        covariances = 25 + np.eye(len(y)) * (sigma**2 + tau[:, None, None] ** 2)
        logs = -(
            np.linalg.slogdet(2 * np.pi * covariances)[1] + np.linalg.solve(covariances, y) @ y
        )
        return np.log(np.trapezoid(np.exp(logs / 2) * stats.halfcauchy(0, scale).pdf(tau), tau))

    def elpd(y, sigma, scale):
        others = (log_evidence(np.delete(y, i), np.delete(sigma, i), scale) for i in range(8))
        return 8 * log_evidence(y, sigma, scale) - sum(others)

    def stretched(y, sigma, tau_scale=5.0):
        support.schools(3 * y, sigma, tau_scale=tau_scale)

    (y, sigma), scales = support.SCHOOLS.values(), [5.0, 10.0, 20.0, 40.0]
    scenarios = {f"s{s}": {"values": {"tau_scale": s}} for s in scales[1:]}
    # Without the first school, this posterior has a neck that no draw with it is near.
    scenarios["stretched"] = {"model": stretched}
    rows = support.quick_sweep(
        support.schools, support.SCHOOLS, vary={"tau_scale": scales[:1]}, scenarios=scenarios
    ).loo()
    exact = np.array([*(elpd(y, sigma, s) for s in scales), elpd(3 * y, sigma, scales[0])])
    is_ok = rows["status"] == "ok"
    assert is_ok[:4].mean() > 0.5
    assert_close(rows["elpd"][is_ok], rows["mcse"][is_ok], exact[is_ok])


def test_a_model_with_no_observations_has_nothing_to_check():
    result = sensitivity.sweep(support.normal_mean, {"y": np.zeros(0)}, vary={})
    assert_matches(result.summary(), stats.norm())
    assert result.checks().empty


@pytest.mark.slow
def test_a_varied_name_may_be_a_column_of_the_loo_table(tmp_path):
    support.quick_sweep(
        support.normal_mean,
        {"y": 1.0},
        vary={"se": [3, 2]},
        scenarios={"other": {"model": lambda y: support.normal_mean(y, 3)}},
        out=tmp_path,
    )
    table = sensitivity.load(tmp_path).loo()
    assert table.loc[0, ["se (varied)", "se"]].tolist() == [3, 0]
