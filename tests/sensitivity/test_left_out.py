"""LOO and its error, on exact draws from conjugate regressions."""

import numpy as np
import pytest

from sensitivity.analyses.left_out import leave_each_out
from tests.sensitivity.regressions import Regression, random_design
from tests.support import assert_calibrated, assert_close

# The design, the prior's sd and the size of an outlier.
ORDINARY = {
    "few slopes": (random_design(30, 3), 2.0),
    "few slopes and an outlier": (random_design(30, 3), 2.0, 15.0),
    "half as many slopes as rows": (random_design(40, 20), 2.0),
    "many slopes and an outlier": (random_design(20, 10), 2.0, 10.0),
    "nearly as many slopes as rows": (random_design(20, 17), 2.0),
    "groups": (np.eye(10).repeat(4, 0), 1.0),
    "a parameter for each row": (np.c_[np.eye(8), np.ones(8)], 2.0),
    "a vague parameter for each row": (np.eye(8), 20.0),
}


def repeated(case, times):
    """The total, its error and whether it is trusted, for so many sets of draws."""
    rng = np.random.default_rng(0)
    found = (leave_each_out(case.posterior(rng))[1] for _ in range(times))
    return map(
        np.array, zip(*((f.elpd.sum(), f.mcse, f.is_stable.all()) for f in found), strict=True)
    )


@pytest.mark.parametrize("name", ORDINARY)
def test_the_total_is_trusted_and_its_error_calibrated(name):
    case = Regression.simulated(*ORDINARY[name])
    total, error, is_trusted = repeated(case, 10)
    assert is_trusted.all()
    assert_calibrated(total, error, case.elpd())


def test_a_gross_outlier_among_many_slopes_is_right_or_not_trusted():
    case = Regression.simulated(random_design(40, 20), 2.0, 25.0)
    total, error, is_trusted = repeated(case, 8)
    assert_close(total[is_trusted], error[is_trusted], case.elpd())


def test_an_outlier_beyond_the_reach_of_the_moves_is_not_trusted():
    *_, is_trusted = repeated(Regression.simulated(random_design(20, 10), 2.0, 300.0), 2)
    assert not is_trusted.any()
