import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from priors.design import Axis, lay_out
from priors.errors import StudyError

AXES = {"a": Axis.spanning(5, 0.5, 50, 3, log=True), "b": Axis.listed([2, 1])}


def test_the_base_is_first_and_found_on_the_grid():
    rows = lay_out(AXES, "grid", None, 1)
    assert rows[0] == {"a": 5, "b": 2}
    assert {(row["a"], row["b"]) for row in rows} == {(a, b) for a in (0.5, 5, 50) for b in (1, 2)}


def test_one_at_a_time():
    rows = lay_out(AXES, "one-at-a-time", None, 1)
    assert {(row["a"], row["b"]) for row in rows} == {(5, 2), (0.5, 2), (50, 2), (5, 1)}


@given(st.sampled_from(["sobol", "latin"]), st.integers(1, 6), st.integers(0, 1000))
def test_space_filling_designs_put_one_point_in_each_stratum(design, power, seed):
    size = 2**power
    rows = lay_out(AXES, design, size, seed)[1:]
    strata = [int(size * np.log(row["a"] / 0.5) / np.log(100)) for row in rows]
    assert sorted(strata) == list(range(size))
    assert sum(row["b"] == 1 for row in rows) == size // 2


def test_a_huge_grid_points_to_sobol():
    axes = {f"x{i}": Axis.listed(range(5)) for i in range(27)}
    with pytest.raises(StudyError, match='design = "sobol"'):
        lay_out(axes, "grid", None, 1)
