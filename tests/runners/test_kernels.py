import jax
import numpy as np
import pytest

from runners import metric
from runners.ensemble import advance, chains_at
from runners.randomness import keys_for
from tests.runners.toy import kernels_for

SCALE = np.geomspace(0.01, 100, 30)


@pytest.fixture(scope="module")
def fitted():
    kernels = kernels_for(lambda x, _: -((x / SCALE) ** 2).sum() / 2, 30)
    hyper, keys = np.ones((1, 1)), keys_for([0])
    chains = chains_at(hyper, keys, kernels.starter(hyper, keys, None))
    return kernels.hmc, chains._replace(
        metric=metric.diagonal(SCALE[None]), step_sizes=np.full((1, 4), 1.2)
    )


def test_a_fitted_metric_integrates_a_gaussian_exactly(fitted):
    chains, block = advance(*fitted, np.zeros(50))
    assert block.acceptance.min() > 1 - 1e-6
    assert advance(fitted[0], chains, np.zeros(50), is_fitted=False)[1].acceptance.mean() < 0.5


def test_a_step_is_a_pure_function_of_its_state(fitted):
    (moved, first), (_, again) = (advance(*fitted, np.zeros(25)) for _ in range(2))
    assert jax.tree.all(jax.tree.map(np.array_equal, first, again))
    assert not np.array_equal(advance(fitted[0], moved, np.zeros(25))[1].position, first.position)
