"""The test of whether draws come from a density, on exact draws and with no model."""

import numpy as np
import pytest
from scipy import signal, stats

from sensitivity.stats import stein

RIDGE = np.array([[1, 0.999], [0.999, 1]])


def normal(covariance):
    precision = np.linalg.inv(covariance)
    return lambda x: -np.vecdot(x @ precision, x) / 2, lambda x: -x @ precision


def chains(rng, size, length=1000, correlation=0.0):
    noise = rng.standard_normal((4, length + 60, size))
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, 1)[:, 60:]


def misfit(draws, log_density, gradient):
    return stein.misfit(draws, log_density(draws), gradient(draws), log_density)


RIGHT = {
    "slow chains": (lambda rng: chains(rng, 3, 500, 0.8), *normal(np.eye(3))),
    "few draws": (lambda rng: chains(rng, 3, 50), *normal(np.eye(3))),
    # The gradient is -1 throughout, so it does not average zero.
    "a hard edge": (
        lambda rng: rng.exponential(size=(4, 250, 1)),
        lambda x: np.where(x > 0, -x, -np.inf)[..., 0],
        lambda x: -np.ones_like(x),
    ),
    "no variance": (
        lambda rng: rng.standard_cauchy((4, 250, 2)),
        lambda x: -np.log1p(x**2).sum(-1),
        lambda x: -2 * x / (1 + x**2),
    ),
}


@pytest.mark.parametrize("case", RIGHT)
def test_right_draws_are_seldom_refused(case):
    rng, (draw, *density), runs = np.random.default_rng(0), RIGHT[case], 500
    refused = sum(misfit(draw(rng), *density) is not None for _ in range(runs))
    assert refused <= stats.binom.isf(0.0005, runs, stein.FALSE_ALARM)


def test_many_coordinates_raise_no_alarm():
    assert misfit(chains(np.random.default_rng(0), 400, 250, 0.5), *normal(np.eye(400))) is None


@pytest.mark.parametrize(
    ("shift", "scale", "aspect"), [(0.15, 1, "location"), (0, 0.85, "spread"), (0, 1.15, "spread")]
)
def test_a_small_fault_is_found_alone_and_along_a_ridge(shift, scale, aspect):
    draws = chains(np.random.default_rng(1), 2)
    wrong = draws * [scale, 1] + [shift, 0]
    found = misfit(wrong[..., ::-1], *normal(np.eye(2)))
    assert (found.aspect, set(found.coordinates)) == (aspect, {1})
    assert misfit(wrong @ np.linalg.cholesky(RIDGE).T, *normal(RIDGE)).aspect == aspect


def test_a_mean_field_approximation_is_found():
    draws = chains(np.random.default_rng(2), 2) * np.sqrt(1 - 0.3**2)
    assert misfit(draws, *normal(np.array([[1, 0.3], [0.3, 1]]))).aspect == "correlation"
