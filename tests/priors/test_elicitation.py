import jax
import numpy as np
import pytest
from scipy import stats

from priors.errors import StudyError
from priors.expressions import Expression

SCIPY = {
    "Normal": lambda d: stats.norm(d.loc, d.scale),
    "LogNormal": lambda d: stats.lognorm(d.scale, 0, np.exp(d.loc)),
    "Cauchy": lambda d: stats.cauchy(d.loc, d.scale),
    "Laplace": lambda d: stats.laplace(d.loc, d.scale),
    "Logistic": lambda d: stats.logistic(d.loc, d.scale),
    "StudentT": lambda d: stats.t(d.df, d.loc, d.scale),
    "Uniform": lambda d: stats.uniform(d.low, d.high - d.low),
    "Gamma": lambda d: stats.gamma(d.concentration, 0, 1 / d.rate),
    "InverseGamma": lambda d: stats.invgamma(d.concentration, 0, d.rate),
    "Beta": lambda d: stats.beta(d.concentration1, d.concentration0),
}


def build(text):
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, Expression(text)({}))


@pytest.mark.parametrize("family", SCIPY)
def test_every_family_has_the_same_interval(family):
    with jax.enable_x64(True):
        fitted = SCIPY[family](Expression(f"Elicited({family}, 0.2, 0.7, mass=0.9)")({}))
        assert np.asarray(fitted.cdf([0.2, 0.7])) == pytest.approx([0.05, 0.95], abs=1e-6)


def test_a_scale_from_an_upper_limit_and_a_fit_to_quantiles():
    assert stats.halfcauchy(0, build("Elicited(HalfCauchy, high=10)").scale).cdf(
        10
    ) == pytest.approx(0.95)
    fitted = build("Elicited(Normal, quantiles=[1, 3, 5], probabilities=[0.25, 0.5, 0.75])")
    assert (fitted.loc, fitted.scale) == pytest.approx((3, 2 / stats.norm.ppf(0.75)))


@pytest.mark.parametrize(
    ("given", "exact"),
    [
        ("mean=1, variance=4", stats.norm(1, 2)),
        ("mean=3, low=1", stats.expon(1, 2)),
        ("low=1, high=5", stats.uniform(1, 4)),
    ],
)
def test_maximum_entropy(given, exact):
    with jax.enable_x64(True):
        assert Expression(f"MaxEnt({given})")({}).log_prob(2.0) == pytest.approx(exact.logpdf(2))


@pytest.mark.parametrize(
    "text",
    ["MaxEnt(mean=1)", "Elicited(Gamma, -1, 2)", "Elicited(Poisson, 1, 2)", "Elicited(Normal, 1)"],
)
def test_impossible_requests_are_refused(text):
    with pytest.raises(StudyError):
        build(text)
