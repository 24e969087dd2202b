"""Batches on a card behave as NumPy's do, and each portable statistic gives the same on both."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

from runners import diagnostics, metric, randomness, weights
from runners.batches import LEAST_FILL, NARROWEST_HELD, Held, fetch, hold, put, take, widths
from runners.executables import upload
from runners.programs import portable
from sensitivity.stats import distance, summaries, weighted
from sensitivity.stats.mixture import mixtures
from sensitivity.stats.quality import Rule
from tests.runners.toy import card

RNG = np.random.default_rng(0)


@given(st.integers(1, 5000))
def test_widths_are_few_and_mostly_filled(count):
    chosen = widths(count)
    assert set(chosen) <= {16, 64, 256, 1024, 4096} and sum(chosen[:-1]) < count <= sum(chosen)
    assert count >= LEAST_FILL * sum(chosen) or chosen[-1] == NARROWEST_HELD


@settings(max_examples=12)
@given(st.sets(st.integers(0, 69), min_size=1))
def test_take_and_put_on_a_card(chosen):
    rows, batch = np.array(sorted(chosen)), (np.arange(140.0).reshape(70, 2), np.arange(70) > 30)
    on_card, negated = hold(batch, card()), portable(negate)
    assert isinstance(on_card[0], Held)
    with jax.transfer_guard("disallow"):
        found = fetch(put(on_card, rows, negated(take(on_card, rows))))
    expected = put(batch, rows, negate(take(batch, rows)))
    assert np.array_equal(expected[0][rows], -batch[0][rows])
    assert all(map(np.array_equal, found, expected))


def negate(batch):
    return -batch[0], ~batch[1]


def assert_same_compiled(function, *arrays, tolerance=1e-7):
    with np.errstate(all="ignore"):
        eager = function(*arrays)
    compiled = fetch(portable(function)(*upload(arrays, card().device)))
    for ours, theirs in zip(*map(jax.tree.leaves, (eager, compiled)), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=tolerance, atol=1e-12)


def test_summaries_of_awkward_series():
    draws = signal.lfilter([1], [1, -0.9], RNG.normal(size=(6, 4, 200)))
    draws[1], draws[2], draws[3] = draws[1].round(), 3.0, RNG.standard_cauchy((4, 200))
    draws[4] = RNG.normal(size=(4, 200))

    def everything(draws):
        ascending = draws.__array_namespace__().sort(draws.reshape(6, -1))
        cjs = distance.cjs_of_draws(ascending, ascending[::-1])
        return summaries.diagnose(draws), summaries.estimate(draws, ascending, Rule(400)), cjs

    assert_same_compiled(everything, draws)
    assert diagnostics.convergence(draws[:1]).ess < 100


@pytest.mark.parametrize("size", [5, 60])
def test_the_metric(size):
    draws = RNG.normal(size=(2, 200, size)) @ RNG.normal(size=(size, size))

    def fitted(draws, gradients):
        return metric.variances(metric.fit(draws, gradients, draws[:, 0] ** 2, False))

    assert_same_compiled(fitted, draws, -draws * RNG.uniform(1, 9, size), tolerance=1e-5)


@pytest.mark.slow
def test_mixtures_and_weighted_summaries():
    centres = np.arange(3.0)
    draws = centres[:, None] + RNG.normal(size=(3, 400))
    log_priors = stats.norm(centres[:, None, None]).logpdf(draws)
    [mixture], [compiled] = mixtures(log_priors), mixtures(upload(log_priors, card().device))
    assert jax.tree.all(jax.tree.map(np.allclose, mixture, compiled))

    def everything(values, influence, log_weights):
        pooled, own = weighted.PooledDraws.of(values, influence), weights.normalise(log_weights)[0]
        intervals = pooled.intervals(pooled.ranks(own), Rule(400), 2)
        return pooled.moments(own), intervals, weights.resample(own, 100), weights.is_stable(own)

    # The first two are alike, so they share a measurement on both.
    log_weights = stats.norm(np.array([1.5, 1.7, 9])[:, None, None]).logpdf(draws)
    arrays = weighted.in_batches(np.stack([draws, draws**2])), mixture.influence
    log_weights = weighted.in_batches(log_weights - mixture.log_density)
    assert_same_compiled(everything, *arrays, log_weights, tolerance=1e-6)


@pytest.mark.parametrize("is_held", [False, True])
def test_each_key_has_a_stream_of_its_own(is_held):
    def drawn(keys):
        return randomness.normal(keys, 2000), randomness.normal(randomness.later(keys), 2000)

    keys = randomness.keys_for([*range(15), 0])
    now, then = fetch(portable(drawn)(hold(keys, card()) if is_held else keys))
    assert np.array_equal(now[0], now[-1])
    streams = np.concatenate([now[:-1], then[:-1]])
    assert np.abs(np.corrcoef(streams) - np.eye(30)).max() < 5 / np.sqrt(2000)
    assert stats.kstest(streams.ravel(), "norm").pvalue > 1e-4
