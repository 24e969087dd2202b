"""Variational screening."""

import numpy as np
import pytest
from scipy import stats

import sensitivity
from tests import support
from tests.support import assert_matches


def test_variational_rows_are_labelled_and_right():
    result = sensitivity.sweep(
        support.binomial, {"k": 12, "n": 40}, vary={"a": np.linspace(1, 20, 30)}, sampler="vi"
    )
    rows = result.summary().query("status == 'ok'")
    assert (
        len(rows) > 20
        and set(rows["method"]) == {"variational"}
        and "approximations" in str(result)
    )
    assert_matches(rows, stats.beta(rows["a"] + 12, 29))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "study"),
    [
        (support.heavy_conflict, {"vary": {"m": [20, 40]}}),
        (support.centred_schools, {"data": support.SCHOOLS, "vary": {}}),
    ],
)
def test_a_failed_approximation_is_not_ok(model, study):
    assert set(
        sensitivity.sweep(model, sampler="vi", summary_only=True, **study).summary()["status"]
    ) == {"unreliable"}
