"""NUTS is the last resort, so ordinary studies never show whether its draws are right."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

from runners import chains, kernels
from tests.support import assert_calibrated, assert_matches, quick_sweep

SHAPES = np.geomspace(0.7, 4, 16)
POSTERIOR = stats.gamma(SHAPES, scale=1 / 3)


def no_events(shape):
    rate = numpyro.sample("rate", dist.Gamma(shape, 1))
    numpyro.sample("count", dist.Poisson(2 * rate), obs=0)


def rows_by_nuts(monkeypatch):
    attempts = tuple(each for each in chains.ATTEMPTS if each.tuning.sampler == "nuts")
    monkeypatch.setattr(chains, "ATTEMPTS", attempts)
    result = quick_sweep(no_events, vary={"shape": SHAPES.tolist()}, method="sample")
    assert set(result.diagnostics()["sampler"]) == {"nuts"}
    return result.summary()


@pytest.mark.slow
def test_nuts_draws_a_skewed_posterior(monkeypatch):
    assert_matches(rows_by_nuts(monkeypatch), POSTERIOR, assert_calibrated)


@pytest.mark.slow
def test_nuts_with_too_much_momentum_is_caught(monkeypatch):
    transition = kernels.nuts_transition

    def overheated(log_density, metric, state, *rest):
        return transition(log_density, metric, state._replace(momentum=1.2 * state.momentum), *rest)

    monkeypatch.setattr(kernels, "nuts_transition", overheated)
    rows = rows_by_nuts(monkeypatch)
    with pytest.raises(AssertionError, match="z-scores reach"):
        assert_matches(rows, POSTERIOR)
