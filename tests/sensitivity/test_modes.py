"""Plateaus and separate modes. A row is right, or it is not `ok`."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from tests.support import (
    all_ok,
    assert_calibrated,
    assert_close,
    assert_same_tables,
    quick_sweep,
    z_limit,
)

TIMES = np.arange(1.0, 9)


def mean_on(grid, log_density):
    return special.softmax(log_density, axis=-1) @ grid


def assert_on_grid(rows, grid, logs):
    """A quantile is right if the exact CDF puts its level within a few of its errors."""
    mean, cdfs = mean_on(grid, logs), special.softmax(logs, 1).cumsum(1)
    assert_close(rows["mean"], rows["mcse"], mean)
    assert_close(rows["sd"], rows["sd_mcse"], np.sqrt(mean_on(grid**2, logs) - mean**2))
    for name, level in {"lower": 0.025, "median": 0.5, "upper": 0.975}.items():
        for value, error, cdf in zip(rows[name], rows[f"{name}_mcse"], cdfs, strict=True):
            low, high = np.interp(value + z_limit(len(rows)) * np.array([-error, error]), grid, cdf)
            assert low - 1e-9 <= level <= high + 1e-9


@pytest.mark.slow
def test_a_decay_rate_under_a_wide_uniform_prior():
    y = np.exp(-0.3 * TIMES) + 0.03 * np.sin(5 * TIMES)

    def decay(top):
        k = numpyro.sample("k", dist.Uniform(0, top))
        numpyro.sample("y", dist.Normal(jnp.exp(-k * TIMES), 0.03), obs=y)

    result = quick_sweep(decay, vary={"top": [5000, 10, 1e4, 1e6, 1e9]})
    grid = np.linspace(0.1, 0.6, 5001)
    logs = stats.norm(np.exp(-grid[:, None] * TIMES), 0.03).logpdf(y).sum(1)
    rows, evidence = result.summary(), result.evidence()
    assert set(rows["status"]) == set(evidence["status"]) == {"ok"}
    assert_close(rows["mean"], rows["mcse"], mean_on(grid, logs))
    exact = special.logsumexp(logs) + np.log(1e-4 / evidence["top"])
    assert_close(evidence["log_evidence"], evidence["mcse"], exact)


def squared(m):
    numpyro.sample("y", dist.Normal(numpyro.sample("t", dist.Normal(m, 2)) ** 2, 0.3), obs=9.0)


def test_the_other_sign_counts_until_it_cannot_move_an_estimate():
    means = [2, *np.linspace(-2, 1.8, 20), 3, 4, 5, 30, -30]
    result = quick_sweep(squared, vary={"m": means}, quantities={"up": "t > 0"})
    all_ok(result.summary())
    rows, up, evidence = result.rows("t"), result.rows("up"), all_ok(result.evidence())
    grid = np.linspace(-5, 5, 20001)
    logs = stats.norm(rows[["m"]], 2).logpdf(grid) + stats.norm(grid**2, 0.3).logpdf(9)
    assert_on_grid(rows, grid, logs)
    assert_calibrated(rows["mean"], rows["mcse"], mean_on(grid, logs))
    assert_close(up["mean"], up["mcse"], mean_on(grid > 0, logs))
    exact = special.logsumexp(logs, 1) + np.log(grid[1] - grid[0])
    assert_calibrated(evidence["log_evidence"], evidence["mcse"], exact)
    assert "2 modes, of mass 95%, 4." in rows["reason"][0]
    assert result.diagnostics()["modes"].tolist()[-2:] == [1, 1]


@pytest.mark.slow
def test_independent_signs_are_all_found_or_else_not_weighed():
    def signs(count):
        t = numpyro.sample("t", dist.Normal(0.3, 2).expand([count]))
        numpyro.sample("y", dist.Normal(t**2, 0.3), obs=9 * np.ones(count))

    result, grid = quick_sweep(signs, vary={"count": [3, 7]}), np.linspace(-5, 5, 20001)
    logs = stats.norm(0.3, 2).logpdf(grid) + stats.norm(grid**2, 0.3).logpdf(9)
    few, many = (result.summary().query(f"count == {count}") for count in (3, 7))
    assert_on_grid(all_ok(few), grid, np.tile(logs, (3, 1)))
    evidence, exact = result.evidence().iloc[0], special.logsumexp(logs) + np.log(5e-4)
    assert_close(evidence["log_evidence"], evidence["mcse"], 3 * exact)
    assert set(many["status"]) == {"unreliable"}


@pytest.mark.slow
def test_the_right_one_of_many_frequencies():
    times = np.sort(np.random.default_rng(3).uniform(0, 30, 40))
    y = np.sin(7.3 * times) + 0.2 * np.cos(np.arange(40.0) ** 2)

    def wave(s):
        omega = numpyro.sample("omega", dist.HalfNormal(s))
        numpyro.sample("y", dist.Normal(jnp.sin(omega * times), 0.2), obs=y)

    rows = quick_sweep(wave, vary={"s": [5, 3, 10, 20]}, summary_only=True).summary()
    grid = np.linspace(7.2, 7.4, 4001)
    logs = stats.norm(np.sin(grid[:, None] * times), 0.2).logpdf(y).sum(1)
    assert set(rows["status"]) == {"ok"}
    exact = mean_on(grid, logs + stats.halfnorm(0, rows[["s"]]).logpdf(grid))
    assert_close(rows["mean"], rows["mcse"], exact)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
def test_labels_that_switch_are_named_and_all_their_orders_count(count):
    """The clusters lie so far apart that each order of the labels is a conjugate problem."""
    clusters = 14 * np.arange(count)[:, None] - 9 + np.linspace(-1, 1, 8)
    widths = np.array([10, 4, 30])

    def mixture(s):
        m = numpyro.sample("m", dist.Normal(0, s).expand([count]))
        equal = dist.Categorical(np.full(count, 1 / count))
        numpyro.sample("y", dist.MixtureSameFamily(equal, dist.Normal(m, 1)), obs=clusters.ravel())

    result = quick_sweep(mixture, vary={"s": widths})
    all_ok(result.summary())
    rows, evidence = result.rows("m[0]"), all_ok(result.evidence())
    assert_close(rows["mean"], rows["mcse"], clusters.mean() * 8 / (8 + 1 / widths**2))
    each = [stats.multivariate_normal(cov=np.eye(8) + s**2).logpdf(clusters).sum() for s in widths]
    exact = np.array(each) + special.gammaln(count + 1) - clusters.size * np.log(count)
    assert_close(evidence["log_evidence"], evidence["mcse"], exact)
    assert "The labels of 'm' switch" in str(result)


@pytest.mark.slow
def test_weighed_modes_are_sampled_again_for_a_new_quantity(tmp_path):
    first = quick_sweep(squared, vary={"m": [1]}, out=tmp_path)
    assert_same_tables(first, quick_sweep(squared, vary={"m": [1]}, out=tmp_path))
    more = quick_sweep(squared, vary={"m": [1]}, quantities={"up": "t > 0"}, out=tmp_path)
    assert_close(more.rows("up")["mean"], more.rows("up")["mcse"], special.expit(1.5))
    all_ok(more.evidence())


@pytest.mark.slow
@pytest.mark.parametrize("settings", [3, 60], ids=["sampled", "pooled"])
def test_a_mode_that_only_one_settings_chains_find_reaches_the_others(settings):
    """The likelihood has a needle at 6, which only the narrow prior around it leads to."""

    def needle(s):
        t = numpyro.sample("t", dist.Normal(0, s))
        logs = jnp.stack([dist.Normal(0, 1).log_prob(t), 40 + dist.Normal(6, 1e-5).log_prob(t)])
        numpyro.factor("y", jnp.logaddexp(*logs))

    result = quick_sweep(
        needle,
        vary={"s": np.linspace(2, 3, settings)},
        scenarios={"lucky": {"priors": {"t": "Normal(6, 1e-5)"}}},
        summary_only=True,
    )
    rows = result.summary()
    assert set(rows["status"]) == {"ok"}
    assert_close(rows["mean"], rows["mcse"], 6)
