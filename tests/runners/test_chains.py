from dataclasses import replace

import numpy as np
import pytest

from runners import chains
from runners.devices import Hardware
from runners.ensemble import Programs
from runners.target import Target


@pytest.mark.parametrize(("needed", "judged"), [(1.1, [400, 600]), (1.6, [400])])
def test_only_a_setting_that_is_nearly_done_outlasts_its_allowance(monkeypatch, needed, judged):
    # The first 1,600 draws use up this allowance.
    monkeypatch.setattr(chains, "ATTEMPTS", (replace(chains.ATTEMPTS[0], max_draws=1.5),))
    target = Target(1, np.ones(1), lambda x, _: (-(x**2).sum() / 2, 0.0), lambda _, x, h: x)
    lengths = []

    def judge(rows, positions):
        lengths.append(positions.shape[2])
        return np.full(len(rows), needed)

    chains.sample(Programs(target, 1, Hardware.host()), np.ones((1, 1)), [0], 400, judge)
    assert lengths == judged
