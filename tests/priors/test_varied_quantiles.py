"""Elicited Gamma, InverseGamma and Beta priors whose quantiles arrive at run time."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats

from priors.errors import StudyError
from priors.numpyro_model.distributions.two_quantiles import parameters
from tests import support
from tests.support import all_ok, assert_close, assert_matches, quick_sweep

SCIPY = {
    "Beta": stats.beta,
    "Gamma": lambda a, b: stats.gamma(a, 0, 1 / b),
    "InverseGamma": lambda a, b: stats.invgamma(a, 0, b),
}
DATA = {"k": 14, "n": 40}


@pytest.mark.parametrize("family", SCIPY)
def test_the_parameters_are_recovered_from_their_quantiles(family):
    rng = np.random.default_rng(0)
    exact = np.exp(rng.uniform(np.log(0.5), np.log(1e4), (300, 2)))
    levels = rng.choice([[0.025, 0.975], [0.25, 0.75], [0.5, 0.9], [0.95, 0.05]], 300)
    quantiles = SCIPY[family](*exact.T[..., None]).ppf(levels)
    with jax.enable_x64(True):
        found = np.asarray(jax.vmap(parameters, (None, 0, 0))(family, quantiles, levels))
    np.testing.assert_allclose(found, exact, rtol=1e-6)


def posterior(high):
    def miss(logs):
        return stats.beta(*np.exp(logs)).ppf([0.025, 0.975]) - [0.05, high]

    a, b = np.exp(optimize.fsolve(miss, [1, 2]))
    return a + DATA["k"], b + DATA["n"] - DATA["k"]


def swept(highs, **study):
    priors = {"p": "Elicited(Beta, 0.05, high)"}
    return quick_sweep(support.binomial, DATA, priors=priors, vary={"high": highs}, **study)


@pytest.mark.slow
def test_a_varied_quantile_has_a_tipping_point():
    result = swept([0.2, 0.4, 0.7], decisions={"common": "mean(p) > 0.25"})
    rows = result.summary()
    assert_matches(rows, stats.beta(*np.transpose([posterior(x) for x in rows["high"]])))
    exact = optimize.brentq(lambda x: stats.beta(*posterior(x)).mean() - 0.25, 0.2, 0.7)
    tipping = all_ok(result.tipping_points())
    assert_close(tipping["value"], (tipping["upper"] - tipping["lower"]) / 3.92, exact)


def test_a_varied_quantile_that_is_out_of_order_is_refused():
    with pytest.raises(StudyError, match=r"Elicited\(Beta, …\) needs rising .* high = 0.01"):
        swept([0.4, 0.01])
