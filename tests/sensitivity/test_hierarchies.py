"""Hierarchies as people write them, against Gaussian algebra and quadrature over their scales."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import stats
from scipy.special import logsumexp, softmax

from tests import support
from tests.support import all_ok, assert_close, assert_same_tables, quick_sweep, slow

LOG_SCALES = np.linspace(-14, 4, 1801)


def half_normal_weights(widths, grid=LOG_SCALES):
    """The log prior mass of each point of a grid of log scales, for each width."""
    logs = stats.halfnorm(0, np.asarray(widths)[:, None]).logpdf(np.exp(grid))
    return logs + grid + np.log(grid[1] - grid[0])


@pytest.mark.parametrize("model", [support.centred_schools, slow(support.schools)])
def test_eight_schools_from_the_neck_of_the_funnel_to_its_mouth(model):
    scales = [5, 0.01, 0.1, 1, 25, 100]
    result = quick_sweep(model, support.SCHOOLS, vary={"tau_scale": scales})
    exact = [support.schools_exact(5, scale) for scale in scales]
    all_ok(result.summary())
    mu, evidence = result.rows("mu"), all_ok(result.evidence())
    assert_close(mu["mean"], mu["mcse"], [each["mu"] for each in exact])
    assert_close(evidence["log_evidence"], evidence["mcse"], [each["evidence"] for each in exact])
    tau = result.rows("tau")
    assert_close(tau["median"], tau["median_mcse"], [each["median_tau"] for each in exact])
    assert result.diagnostics()["gradients"].max() < 30_000


def effects(y, se, s, width=1.0):
    tau = numpyro.sample("tau", dist.HalfNormal(s))
    with numpyro.plate("group", len(y)):
        theta = numpyro.sample("theta", dist.Normal(0, width * tau))
        numpyro.sample("y", dist.Normal(theta, se), obs=y)


def groups(count):
    rng = np.random.default_rng(count)
    se = np.exp(rng.uniform(-2, 1, count))
    return {"y": rng.normal(0, np.hypot(0.5, se)), "se": se}


@pytest.mark.slow
def test_the_evidence_of_a_thousand_effects():
    data, widths = groups(1000), [1, 0.1]
    result = quick_sweep(effects, data, vary={"s": widths}, exclude=["theta"])
    spread = np.hypot(np.exp(LOG_SCALES)[:, None], data["se"])
    logs = half_normal_weights(widths) + stats.norm(0, spread).logpdf(data["y"]).sum(1)
    evidence, tau = all_ok(result.evidence()), all_ok(result.summary())
    assert_close(evidence["log_evidence"], evidence["mcse"], logsumexp(logs, 1))
    assert_close(tau["mean"], tau["mcse"], softmax(logs, 1) @ np.exp(LOG_SCALES))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_pooled_settings_that_differ_in_the_effects_own_prior(precision):
    data, widths = groups(12), np.geomspace(0.7, 1.4, 60)
    result = quick_sweep(effects, data | {"s": 0.5}, vary={"width": widths}, precision=precision)
    all_ok(result.summary())
    variance = np.exp(2 * LOG_SCALES)[:, None]
    logs = stats.norm(0, np.sqrt(variance + data["se"] ** 2)).logpdf(data["y"]).sum(1)
    logs = logs + half_normal_weights(0.5 * widths)
    first, evidence = result.rows("theta[0]"), all_ok(result.evidence())
    assert (first["method"] == "reweighted").sum() > 30
    shrunk = data["y"][0] / (1 + data["se"][0] ** 2 / variance[:, 0])
    assert_close(first["mean"], first["mcse"], softmax(logs, 1) @ shrunk)
    assert_close(evidence["log_evidence"], evidence["mcse"], logsumexp(logs, 1))


def walk(y, s):
    drift = numpyro.sample("drift", dist.HalfNormal(s))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    level = numpyro.sample("level", dist.GaussianRandomWalk(drift, len(y)))
    numpyro.sample("y", dist.Normal(level, noise), obs=y)


def steps(y, s):
    drift = numpyro.sample("drift", dist.HalfNormal(s))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([len(y)]))
    start = numpyro.sample("start", dist.Normal(0, 3))
    numpyro.sample("y", dist.Normal(start + drift * jnp.cumsum(z), noise), obs=y)


def loop(y, s):
    drift = numpyro.sample("drift", dist.HalfNormal(s))
    noise = numpyro.sample("noise", dist.HalfNormal(1))

    def transition(before, observed):
        level = numpyro.sample("level", dist.Normal(before, drift))
        numpyro.sample("y", dist.Normal(level, noise), obs=observed)
        return level, None

    scan(transition, numpyro.sample("start", dist.Normal(0, 3)), y)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "start_sd"), [(walk, 0), (steps, 3), (loop, 3)])
def test_a_walk_that_could_pass_through_every_point(model, start_sd):
    rng, widths = np.random.default_rng(0), [1, 0.05, 10]
    y = rng.normal(rng.normal(0, 0.4, 40).cumsum(), 0.5)
    result = quick_sweep(model, {"y": y}, vary={"s": widths})
    all_ok(result.summary())
    values, vectors = np.linalg.eigh(np.minimum.outer(*[np.arange(1, 41)] * 2))
    grid = np.linspace(-10, 2, 241)
    spread = np.sqrt(np.exp(2 * grid)[:, None, None] * values + np.exp(2 * grid)[:, None])
    logs = stats.norm(0, spread).logpdf(y @ vectors).sum(2) + half_normal_weights([1], grid)
    ones, data = start_sd * vectors.sum(0) / spread, y @ vectors / spread
    precision = 1 + np.vecdot(ones, ones)
    logs += (np.vecdot(ones, data) ** 2 / precision - np.log(precision)) / 2
    logs = logs + half_normal_weights(widths, grid)[..., None]
    posterior, evidence = softmax(logs, (1, 2)), all_ok(result.evidence())
    for name, other in {"drift": 2, "noise": 1}.items():
        rows = result.rows(name)
        assert_close(rows["mean"], rows["mcse"], posterior.sum(other) @ np.exp(grid))
    assert_close(evidence["log_evidence"], evidence["mcse"], logsumexp(logs, (1, 2)))
    # A chain that is trapped where the noise is small costs over half a million.
    assert result.diagnostics()["gradients"].max() < 200_000


@pytest.mark.slow
def test_a_run_goes_on_in_the_coordinates_of_its_stored_draws(tmp_path):
    def run(widths, **more):
        return quick_sweep(effects, groups(12), vary={"s": widths}, out=tmp_path, **more)

    first = run([1, 0.1])
    assert_same_tables(first, run([1, 0.1]))
    # With another base, a new pilot would give other coordinates.
    swapped = run([0.1, 1], quantities={"twice": "2 * theta[0]"})
    before = first.rows("theta[0]")["mean"].to_numpy()[::-1]
    np.testing.assert_allclose(swapped.rows("twice")["mean"], 2 * before)


@pytest.mark.slow
def test_checks_and_labels_see_the_models_own_values():
    """A wild row has a wider error. The labels and the hierarchy are both taken out of sight."""

    def contaminated(y, s):
        tau = numpyro.sample("tau", dist.HalfNormal(s))
        with numpyro.plate("rows", len(y)):
            theta = numpyro.sample("theta", dist.Normal(0, tau))
            wild = numpyro.sample("wild", dist.Bernoulli(0.2))
            numpyro.sample("y", dist.Normal(theta, 1 + wild), obs=y)

    y = np.array([0.3, -1.2, 3.5, 0.8, -0.4, 1.9])
    extras = {"power_scaling": True, "predictive_checks": True}
    result = quick_sweep(contaminated, {"y": y}, vary={"s": [0.5]}, **extras)
    tau = np.exp(LOG_SCALES)[:, None]
    calm, wild = (w * stats.norm(0, np.hypot(tau, e)).pdf(y) for w, e in ((0.8, 1), (0.2, 2)))
    prior = half_normal_weights([0.5])[0]
    posterior, rows = softmax(prior + np.log(calm + wild).sum(1)), all_ok(result.summary())
    labels = rows[rows["quantity"].str.startswith("wild")]
    assert_close(labels["mean"], labels["mcse"], posterior @ (wild / (calm + wild)))
    # Under the prior, the mean of six rows has a mixture of normal distributions.
    count = np.arange(7)
    spread = np.sqrt((6 * tau**2 + 6 + 3 * count) / 36)
    above = softmax(prior) @ stats.norm(0, spread).sf(y.mean()) @ stats.binom(6, 0.2).pmf(count)
    check = all_ok(result.checks()).query("check == 'prior' and statistic == 'mean'")
    assert_close(check["tail_probability"], check["mcse"], above)
    assert np.isfinite(result.power_scaling()[["prior", "likelihood"]]).all(axis=None)
