"""Plateaus and separate modes. A row is right, or it is not `ok`."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from tests.support import assert_close, quick_sweep

TIMES = np.arange(1.0, 9)


def mean_on(grid, log_density):
    return special.softmax(log_density, axis=-1) @ grid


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
    rows = quick_sweep(squared, vary={"m": [2, -1, 0, 5, 30, -30]}, summary_only=True).summary()
    assert rows["status"].tolist() == ["unreliable"] * 4 + ["ok"] * 2
    grid, good = np.linspace(-5, 5, 20001), rows[4:]
    logs = stats.norm(good[["m"]], 2).logpdf(grid) + stats.norm(grid**2, 0.3).logpdf(9)
    assert_close(good["mean"], good["mcse"], mean_on(grid, logs))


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


def test_labels_that_switch_are_never_ok():
    y = np.r_[np.linspace(-4, -2, 20), np.linspace(2, 4, 20)]

    def mixture(s):
        m = numpyro.sample("m", dist.Normal(0, s).expand([2]))
        halves = dist.Categorical(np.array([0.5, 0.5]))
        numpyro.sample("y", dist.MixtureSameFamily(halves, dist.Normal(m, 1)), obs=y)

    result = quick_sweep(mixture, vary={"s": [5, 1, 20]})
    assert set(result.summary()["status"]) == set(result.evidence()["status"]) == {"unreliable"}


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
