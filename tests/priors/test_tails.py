"""Probabilities of intervals, held against SciPy far out in both tails. Nothing here samples."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from priors.checking import run_once
from priors.expressions import Expression
from priors.numpyro_model.distributions.mending import mended
from priors.numpyro_model.distributions.tails import log_mass

pytestmark = pytest.mark.usefixtures("float64")


def family(text):
    return Expression(text)({})


def mass(text, low, high):
    return run_once(lambda: log_mass(family(text), low, high))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("Normal(1, 2)", stats.norm(1, 2)),
        ("Cauchy(1, 2)", stats.cauchy(1, 2)),
        ("Laplace(1, 2)", stats.laplace(1, 2)),
        ("Logistic(1, 2)", stats.logistic(1, 2)),
        ("StudentT(4, 1, 2)", stats.t(4, 1, 2)),
        ("Gumbel(1, 2)", stats.gumbel_r(1, 2)),
        ("Exponential(0.5)", stats.expon(0, 2)),
        ("Weibull(2, 1.5)", stats.weibull_min(1.5, 0, 2)),
        ("Gompertz(0.5, 2.0)", stats.gompertz(0.5, 0, 0.5)),
        ("HalfNormal(2)", stats.halfnorm(0, 2)),
        ("HalfCauchy(2)", stats.halfcauchy(0, 2)),
        ("LogNormal(1, 2)", stats.lognorm(2, 0, np.e)),
        ("Gamma(3.0, 2.0)", stats.gamma(3, 0, 0.5)),
        ("InverseGamma(3.0, 2.0)", stats.invgamma(3, 0, 2)),
        ("Beta(20.0, 30.0)", stats.beta(20, 30)),
        ("TransformedDistribution(Exponential(1), AffineTransform(0, -1))", stats.weibull_max(1)),
    ],
)
def test_both_tails_and_what_lies_between(text, exact):
    shares = np.array([1e-40, 1e-12, 1e-7, 1e-3, 0.3])
    low, high = exact.ppf(shares), exact.isf(shares)

    def masses(low, high):
        fn = family(text)
        pairs = [(None, low), (high, None), (low[:-1], low[1:]), (high[1:], high[:-1]), (low, high)]
        return jnp.concatenate([log_mass(fn, *pair) for pair in pairs])

    below, above = exact.cdf(low), exact.sf(high)
    wanted = np.r_[below, above, np.diff(below), np.diff(above), 1 - below - above]
    with np.errstate(divide="ignore"):
        assert run_once(masses, low, high) == pytest.approx(np.log(wanted), abs=1e-6)


def test_beyond_the_smallest_float():
    assert mass("Beta(1.0, 9999.0)", 0.5, None) == pytest.approx(9999 * np.log(0.5))
    assert mass("Beta(9999.0, 1.0)", None, 0.5) == pytest.approx(9999 * np.log(0.5))
    assert mass("Gamma(2.0, 1.0)", 5000.0, None) == pytest.approx(np.log(5001) - 5000)


def test_families_made_of_others():
    gap = mass("Mixture([0.5, 0.5], [Normal(-20, 1), Normal(20, 1)])", -1.0, 1.0)
    assert gap == pytest.approx(special.log_ndtr(-19))
    assert mass("HalfStudentT(3, 1)", 1e5, None) == pytest.approx(np.log(2) + stats.t.logsf(1e5, 3))
    assert mass("Truncated(Exponential(1), low=100)", 150.0, None) == pytest.approx(-50)


@jax.jit
def truncated_normal(loc, low, high, x):
    return mended(dist.TruncatedNormal(loc, 1.0, low=low, high=high)).log_prob(x)


@given(st.floats(-60, 60), st.floats(0.01, 30), st.floats(0.01, 0.99))
def test_a_truncated_normal_and_its_mirror_image(low, width, share):
    high, x = low + width, low + share * width
    exact = stats.truncnorm.logpdf(x, low, high)
    assert truncated_normal(0.0, low, high, x) == pytest.approx(exact, abs=1e-6)
    assert truncated_normal(0.0, -high, -low, -x) == pytest.approx(exact, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("text", ["Normal(m, 1)", "StudentT(4, m, 1)", "Gamma(2.0, m)"])
def test_the_normaliser_has_its_gradient(text):
    ends = np.array([[3, np.inf], [300, 301], [-np.inf, 0.5], [2, 3], [1, np.inf]]).T
    log_kept = jax.jit(
        jax.value_and_grad(lambda m: log_mass(Expression(text)({"m": m}), *ends).sum())
    )
    slope = float(log_kept(2 + 1e-5)[0] - log_kept(2 - 1e-5)[0]) / 2e-5
    assert log_kept(2.0)[1] == pytest.approx(slope, rel=1e-4)


def test_censored_values_have_no_floor():
    normal, flags = dist.Normal(0.0, 1.0), np.array([True, False])
    right = mended(dist.RightCensoredDistribution(normal, flags)).log_prob(jnp.array([50.0, 1.0]))
    left = mended(dist.LeftCensoredDistribution(normal, flags)).log_prob(jnp.array([-50.0, 1.0]))
    exact = [special.log_ndtr(-50), stats.norm.logpdf(1)]
    assert right == pytest.approx(exact) and left == pytest.approx(exact)
    sides = np.array([[1, 0, 0, 0, 1], [0, 1, 0, 0, 1]], bool)
    values = jnp.array([[-np.inf, -50], [50, np.inf], [50, 60], [1, 1], [-50, 50]])
    found = mended(dist.IntervalCensoredDistribution(normal, *sides)).log_prob(values)
    assert found == pytest.approx([*exact[:1] * 3, exact[1], exact[0] + np.log(2)])
