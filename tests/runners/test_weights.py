"""Pareto smoothing of importance weights."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import log_softmax

from runners.weights import smoothed


# ArviZ rounds the length of the tail down, and we round it up. With these counts it is whole.
@pytest.mark.parametrize("draws", [100, 3600])
def test_smoothing_equals_that_of_arviz(draws):
    shapes = np.array([[-0.3], [0.2], [0.5], [0.8], [1.5]])
    log_ratios = np.log1p(stats.genpareto(shapes).rvs((len(shapes), draws), random_state=0))
    # ArviZ takes log likelihoods, which are the ratios' negatives.
    expected, expected_k = array_stats.psislw(-log_ratios, r_eff=1.0, axis=-1)
    log_weights, k = smoothed(log_ratios)
    np.testing.assert_allclose(k, expected_k, atol=1e-10)
    np.testing.assert_allclose(log_softmax(log_weights, 1), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("above_the_tie", "is_trusted"),
    [
        ([], True),
        (np.linspace(0.1, 2, 60), True),
        (np.full(60, 1.5), True),
        (stats.expon(scale=1.5).ppf(np.linspace(0.01, 0.99, 60)), False),
        ([9.0], False),
    ],
    ids=["nothing", "a light tail", "another tie", "a heavy tail", "one draw"],
)
def test_weights_above_a_tie_are_judged_by_their_own_tail(above_the_tie, is_trusted):
    log_ratios = np.r_[np.linspace(-3, 0, 2000), np.zeros(2000), above_the_tie]
    [log_weights], [k] = smoothed(log_ratios[None])
    assert (log_weights == log_ratios - log_ratios.max()).all()
    assert k < 0.5 if is_trusted else k > 0.7
