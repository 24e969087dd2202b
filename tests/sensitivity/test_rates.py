"""The error of a rate over simulated data sets, from known margins."""

import numpy as np
import pytest
from scipy import stats

from sensitivity.stats import rates
from tests.support import (
    assert_calibrated,
)


@pytest.mark.parametrize("threshold", [0, 1.96])
def test_a_rate_has_a_calibrated_error_with_noisy_fits(threshold):
    rng = np.random.default_rng(0)
    margins = (rng.normal(size=(500, 1000)) - threshold) / 0.05 + rng.normal(size=(500, 1000))
    found = np.array([rates.rate(own, np.arange(1000), 3)[:2] for own in margins])
    assert_calibrated(*found.T, stats.norm.sf(threshold))


def test_a_rate_admits_what_it_cannot_know():
    rng, apart = np.random.default_rng(0), np.arange(1000)
    assert rates.rate(np.full(1000, 50.0), apart, 3).error > 1e-3
    # Every true margin is just above zero, so the true rate is 1.
    tied = rates.rate(0.3 + rng.normal(size=1000), apart, 3)
    assert 1 - tied.value < tied.error
    # A fifth of the replicates share one data set, whose verdict is unclear.
    shared = rates.rate(np.where(apart < 200, 2.0, -50), np.where(apart < 200, 0, apart), 3)
    assert shared.error >= 0.1
