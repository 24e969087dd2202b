import numpy as np
import pytest

from runners import chains
from runners.randomness import keys_for
from tests.runners.toy import kernels_for


@pytest.mark.parametrize(("needed", "judged"), [(1.1, [400, 600]), (1.6, [400])])
def test_only_a_setting_that_is_nearly_done_outlasts_its_allowance(monkeypatch, needed, judged):
    # The first 1,600 draws use up this allowance.
    monkeypatch.setattr(chains, "ATTEMPTS", (chains.ATTEMPTS[0]._replace(max_draws=1.5),))
    kernels, lengths = kernels_for(lambda x, _: -(x**2).sum() / 2, 1), []

    def judge(rows, positions):
        lengths.append(positions.shape[2])
        return np.full(len(rows), needed), rows

    [draws] = chains.sample(kernels, np.ones((1, 1)), keys_for([0]), 400, judge)
    assert lengths == judged and draws.positions.shape[2] == judged[-1]
