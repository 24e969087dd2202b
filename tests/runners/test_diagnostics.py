import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from runners import diagnostics
from runners.weights import pareto_fit


@given(
    st.floats(-0.8, 0.99),
    st.sampled_from([50, 400]),
    st.sampled_from([1, 12]),
    st.floats(0, 1),
    st.integers(0, 99),
)
def test_batched_diagnostics_equal_arviz(correlation, length, decimals, offset, seed):
    draws = signal.lfilter(
        [1], [1, -correlation], np.random.default_rng(seed).normal(size=(3, 4, length))
    )
    draws[0, 0] += offset
    draws = draws.round(decimals)
    found = diagnostics.convergence(draws)
    assert found.r_hat == pytest.approx(array_stats.rhat(draws), rel=1e-4)
    assert found.ess == pytest.approx(array_stats.ess(draws, method="bulk"))
    assert diagnostics.ess(draws) == pytest.approx(array_stats.ess(draws, method="mean"))
    if decimals > 1:
        assert found.tail_ess == pytest.approx(array_stats.ess(draws, method="tail", prob=0.05))


@pytest.mark.parametrize("k", [-0.3, 0.2, 1.0])
def test_pareto_k_recovers_the_shape(k):
    excess = np.sort(stats.genpareto(k).rvs((20, 2000), random_state=0), axis=1)
    error = (1 + k) / np.sqrt(excess.size)
    # The prior pulls each estimate towards 0.5 by ten draws' worth.
    assert pareto_fit(excess)[0].mean() == pytest.approx((2000 * k + 5) / 2010, abs=4 * error)
