"""The estimators, on exact draws: no sampler and no compilation."""

import numpy as np
import pytest
from scipy import stats

from runners.randomness import keys_for
from sensitivity.stats import bridge, distance, kde, summaries
from tests.support import assert_calibrated


@pytest.mark.parametrize("family", [stats.expon(), stats.halfnorm(), stats.uniform()])
def test_a_density_keeps_its_height_at_a_boundary(family):
    grid, heights = kde.density(family.ppf((np.arange(20_000) + 0.5) / 20_000))
    assert grid[0] >= 0
    assert heights[0] == pytest.approx(family.pdf(0), rel=0.03)
    assert np.trapezoid(heights, grid) == pytest.approx(1, abs=0.02)


def test_cjs_matches_its_definition():
    levels = (np.arange(4000) + 0.5) / 4000
    first, second = stats.norm.ppf(levels), stats.gamma(3).ppf(levels)
    grid = np.linspace(first[0], second[-1], 20_001)
    exact = []
    for p, q in (
        (stats.norm.cdf(grid), stats.gamma(3).cdf(grid)),
        (stats.norm.sf(grid), stats.gamma(3).sf(grid)),
    ):
        terms = sum(x * np.log2(np.maximum(x, 1e-300) / ((p + q) / 2)) for x in (p, q))
        exact.append(np.sqrt(terms.sum() / (p + q).sum()))
    assert distance.cjs_of_draws(first[None], second[None])[0] == pytest.approx(
        max(exact), rel=0.005
    )


def test_cjs_noise_is_what_noise_gives():
    first, second = np.sort(np.random.default_rng(0).normal(size=(2, 500, 1000)))
    found, noise = distance.cjs_of_draws(first, second)
    # The formula treats x and -x apart, while the distance takes the larger of two noisy values.
    assert 0.9 < np.sqrt(np.mean(found**2) / np.mean(noise**2 * 2 / 1000)) < 1.25


@pytest.mark.parametrize(
    ("family", "least", "most"),
    [
        (stats.cauchy(), 0.98, 1),
        (stats.t(5), 0, 0),
        (stats.lognorm(0.8), 0, 0.01),
        (stats.norm(), 0, 0),
    ],
)
def test_only_clearly_heavy_tails_lose_their_moments(family, least, most):
    with np.errstate(all="ignore"):
        k = summaries.heavy_tail(np.sort(family.rvs((300, 1600), random_state=0)))
    assert least <= np.mean(~np.isnan(k)) <= most


@pytest.mark.parametrize("size", [1, 30])
def test_bridge_errors_are_calibrated_and_see_a_missing_jacobian(size):
    rng = np.random.default_rng(0)
    draws = np.log(rng.gamma(5, size=(80, 4, 400, size)))

    def estimate(log_density):
        return bridge.log_evidence(draws, log_density, keys_for(range(80)))

    assert_calibrated(*estimate(lambda u: (stats.gamma(5).logpdf(np.exp(u)) + u).sum(-1)), 0)
    with pytest.raises(AssertionError):
        assert_calibrated(*estimate(lambda u: stats.gamma(5).logpdf(np.exp(u)).sum(-1)), 0)
