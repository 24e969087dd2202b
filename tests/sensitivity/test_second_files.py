"""A second file of data is matched to the first by its key. Nothing here samples."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from sensitivity import StudyError
from tests.sensitivity.coding import TOWNS, Y, arriving, frame, observe, slope, vector
from tests.support import planned


def looked_up(school, size, y, site="a"):
    observe(vector(1, site) * size[school], y)


def group_level(school, size, y):
    observe(numpyro.sample("a", dist.Normal(vector(1, "b") * size, 1))[school], y)


def row_level(school, size, y):
    observe(vector(3)[school] + vector(1, "b") * size, y)


def with_schools(model, school, keys, sizes, key_name="school", **entry):
    size = {"file": frame(**{key_name: keys, "pupils": sizes}), "column": "pupils", **entry}
    return planned(model, {"file": frame(school=school, y=Y[: len(school)]), "size": size})


@pytest.mark.parametrize(
    ("model", "school", "keys", "options", "sizes"),
    [
        (looked_up, TOWNS, TOWNS[:3], {}, [1, 2, 3]),
        (looked_up, TOWNS[:3], TOWNS[:3], {}, [1, 2, 3]),
        (group_level, TOWNS[:3], TOWNS[:3], {}, [1, 2, 3]),
        (group_level, TOWNS, TOWNS[:3], {"key_name": "name"}, [1, 2, 3]),
        (looked_up, ["York", "Leeds"] * 2, TOWNS[:3], {}, [1, 2, 3]),
        (looked_up, TOWNS, TOWNS[:3], {"key": False}, [3, 1, 2]),
        (looked_up, [2, 0, 1, 0], [2, 0, 1], {}, [1, 2, 3]),
        (looked_up, [2, 0, 1, 0], [2, 0, 1], {"key_name": "id", "key": "id"}, [1, 2, 3]),
        (row_level, TOWNS[:3], TOWNS[:3], {}, [3, 1, 2]),
        (row_level, TOWNS[1:3] + TOWNS[:1], TOWNS[:3], {}, [1, 2, 3]),
    ],
)
def test_a_second_file_follows_its_key(model, school, keys, options, sizes):
    assert arriving(with_schools(model, school, keys, [3, 1, 2], **options), "size") == sizes


@pytest.mark.parametrize(
    ("school", "keys", "message"),
    [
        (TOWNS, ["York", "Hull"], "no row for 'Leeds'"),
        (TOWNS, ["York", "Hull", "Leeds", "York"], "two rows for 'York'"),
        (TOWNS, ["YORK", "HULL", "LEEDS"], "'YORK' and 'York'"),
        (TOWNS, TOWNS[:3] * 2, "two rows for 'York'"),
        ([0, 1, 2, 0], [0, 2, 3], "no row for '1'"),
    ],
)
def test_a_second_file_needs_one_row_for_each_key(school, keys, message):
    with pytest.raises(StudyError, match=message):
        with_schools(looked_up, school, keys, np.arange(len(keys)) + 0.5)


def test_other_ways_to_give_a_second_table():
    pupils, schools = frame(school=TOWNS, y=Y), frame(school=TOWNS[:3], size=[3, 1, 2])
    series = schools.set_index("school")["size"]
    for data in (
        {"file": [pupils, schools]},
        {"file": pupils, "size": series},
        {"file": schools, "school": {"file": pupils}, "y": {"file": pupils}},
    ):
        assert arriving(planned(looked_up, data), "size") == [1, 2, 3]


def test_a_key_of_another_name_serves_earlier_data_and_every_column_of_its_file():
    def model(school, size, rank, y):
        numpyro.sample("rank", dist.Normal(vector(3), 1), obs=rank)
        looked_up(school, size, y, "b")

    schools = frame(name=TOWNS[:3], size=[3, 1, 2], rank=[30.0, 10, 20])
    data = {"file": frame(school=TOWNS, y=Y), "size": {"file": schools}, "rank": {"file": schools}}
    made = planned(model, data, earlier={"data": frame(school=["York"] * 2, y=Y[:2])})
    binding = made.structures[0].model.binding
    for values in (binding.constants, binding.earlier[0]):
        assert values["size"].tolist() == [1, 2, 3] and values["rank"].tolist() == [10, 20, 30]


def test_two_files_of_the_same_rows_are_matched_by_their_id():
    files = [frame(id=[7, 8, 9], y=Y[:3]), frame(id=[9, 7, 8], x=[0.9, 0.7, 0.8])]
    assert arriving(planned(slope, {"file": files}), "x") == [0.7, 0.8, 0.9]
