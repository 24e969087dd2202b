import numpy as np

from runners.devices import Hardware
from runners.ensemble import Ensemble, Programs
from runners.target import Target


def test_a_fitted_metric_integrates_a_gaussian_exactly():
    scale = np.geomspace(0.01, 100, 30)
    target = Target(
        30, np.ones(1), lambda x, _: (-((x / scale) ** 2).sum() / 2, 0.0), lambda _, x, h: x
    )
    chains, rows = (
        Ensemble(Programs(target, 1, Hardware.host()), np.ones((1, 1)), [0]),
        np.arange(1),
    )
    chains.metric.scale[:], chains.step_sizes[:] = scale, 1.2
    assert chains.advance(rows, np.zeros(50)).acceptance.min() > 1 - 1e-6
    assert chains.advance(rows, np.zeros(50), is_fitted=False).acceptance.mean() < 0.5
