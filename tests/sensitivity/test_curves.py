"""The statistics behind conflict and prior sample sizes, on exact draws and with no sampler."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sensitivity.stats import conflict
from sensitivity.stats.curve import curve_of, steadied
from sensitivity.stats.line import Line
from sensitivity.stats.prior_ess import Information, prior_ess
from sensitivity.stats.tabulated import tabulate
from tests.support import z_limit

WHOLE, POSITIVE, UNIT = Line(-np.inf, np.inf), Line(0.0, np.inf), Line(0.0, 1.0)
NODES = np.linspace(-30, 30, 241)
LEVEL = Information(WHOLE, NODES, 0 * NODES, 0.0)


def table_of(law):
    line = Line(*(np.full((1, 1), end, float) for end in law.support()))
    return tabulate(law.logpdf, line, np.array([[0, law.median()]]))


def mean_with_unknown_sd(y, rng, count=2000):
    """The curve of a normal mean, from exact draws under a flat prior and 1 / sd."""
    sd = np.sqrt(len(y) * y.var() / rng.chisquare(len(y) - 1, count))
    mean = rng.normal(y.mean(), sd / np.sqrt(len(y)))
    residuals = (y - mean[:, None]) / sd[:, None]
    gradients = np.column_stack([residuals.sum(1) / sd, (residuals**2).sum(1) - len(y)])
    steady = steadied(np.column_stack([mean, np.log(sd)]), gradients, np.array([0]))
    return curve_of(WHOLE, mean, np.stack([gradients[:, 0], steady[:, 0]]))


@pytest.fixture(scope="module")
def replicated():
    """P-values, errors and exact values for data from a skewed prior, with a very vague sd."""
    rng, prior, rows = np.random.default_rng(0), stats.gumbel_r(1, 0.5), []
    table, quantiles = table_of(prior), prior.ppf((np.arange(2000) + 0.5) / 2000)
    for _ in range(400):
        y = rng.normal(prior.rvs(random_state=rng), np.exp(rng.normal(0, 2)), 6)
        found = conflict.confidence(mean_with_unknown_sd(y, rng), LEVEL)
        tail = stats.t(5, y.mean(), y.std(ddof=1) / np.sqrt(6)).cdf(quantiles).mean()
        rows.append([*conflict.p_values(table, found)[:, 0], 2 * min(tail, 1 - tail)])
    return np.transpose(rows)


def test_the_p_value_is_uniform_when_the_data_come_from_the_prior(replicated):
    assert stats.kstest(replicated[0], "uniform").pvalue > 0.001


def test_its_error_is_calibrated(replicated):
    """The errors allow for quadrature too, which makes the smallest a little too large."""
    z = (replicated[0] - replicated[2]) / replicated[1]
    assert 0.5 < np.sqrt(np.mean(z**2)) < 1.2 and np.abs(z).max() < z_limit(len(z))


def test_it_is_not_uniform_under_another_prior():
    rng, table = np.random.default_rng(1), table_of(stats.norm(0, 0.5))
    curves = (mean_with_unknown_sd(rng.normal(rng.normal(0, 1.5), 1, 6), rng) for _ in range(100))
    found = [conflict.p_values(table, conflict.confidence(curve, LEVEL))[0, 0] for curve in curves]
    assert stats.kstest(found, "uniform").pvalue < 1e-6


sizes = st.floats(0.05, 3.5).map(lambda power: 10**power)
scales = st.floats(-5, 5).map(lambda power: 10**power)


@given(sizes, sizes)
def test_any_beta_is_worth_its_counts(a, b):
    information = Information(UNIT, NODES, UNIT.log_stretch(NODES), 0.0)
    [size], [error] = prior_ess(table_of(stats.beta(a, b)), information)
    assert abs(size - (a + b)) < 4 * error + 1e-4 * (a + b) < 0.05 * (a + b)


@given(sizes, scales)
def test_any_gamma_is_worth_its_rate_for_counts(shape, rate):
    table = table_of(stats.gamma(shape, scale=1 / rate))
    [size], [error] = prior_ess(table, Information(POSITIVE, NODES, NODES, 0.0))
    assert abs(size - rate) < 4 * error + 1e-4 * rate < 0.1 * rate


@given(
    st.sampled_from(
        [(stats.norm, 1), (stats.cauchy, 0.5), (stats.laplace, 1), (stats.halfnorm, 1)]
    ),
    st.floats(-100, 100),
    scales,
)
def test_tables_hold_any_location_and_scale(family, location, scale):
    law, levels = family[0](location * scale, scale), np.array([0.001, 0.025, 0.5, 0.975])
    table = table_of(law)
    assert abs(table.log_total[0]) < 0.002
    np.testing.assert_allclose(table.below(law.ppf(levels))[0], levels, rtol=0.005)
    np.testing.assert_allclose(law.cdf(table.quantiles(levels)[0]), levels, rtol=0.005)
    assert prior_ess(table, LEVEL)[0, 0] == pytest.approx(family[1] / scale**2, rel=0.01)
