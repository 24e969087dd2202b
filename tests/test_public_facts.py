"""The stored facts are those of the public files, where these are present."""

import numpy as np
import pytest

from sensitivity.study.sources import open_source
from tests import public_facts as facts
from tests.support import SCHOOLS, public_data

REGRESSIONS = {
    "phd-delays.csv": facts.PHD_DELAYS,
    "radiata_pine.csv": facts.RADIATA_PINE,
    "posteriordb/kidiq.json": facts.KIDIQ,
    "posteriordb/sblrc.json": facts.SBLRC,
    "priorsense_univariate_normal.csv": facts.PRIORSENSE,
}


def read(name, columns):
    source = open_source(public_data(name), None, columns)
    return [np.asarray(source.get(column).values, float) for column in columns]


def assert_has(stored, columns):
    z = np.column_stack([np.ones(len(columns[0])), *columns])
    np.testing.assert_allclose(z.T @ z, stored.matrix(), rtol=1e-10)


@pytest.mark.parametrize("stored", REGRESSIONS.values(), ids=REGRESSIONS)
def test_rebuilt_rows_have_the_stored_statistics(stored):
    assert_has(stored, stored.rebuilt().to_numpy().T)


def test_the_files_have_the_stored_statistics_and_tables():
    for name, stored in REGRESSIONS.items():
        assert_has(stored, read(name, ["X", "y"] if stored is facts.SBLRC else stored.columns))
    for name, columns, table in (
        ("posteriordb/eight_schools.json", ["y", "sigma"], SCHOOLS),
        ("rubin1981.csv", ["effect", "stderr"], facts.UNROUNDED_SCHOOLS),
    ):
        np.testing.assert_array_equal(read(name, columns), list(table.values()))
    extra, group, patient = read("sleep.csv", ["extra", "group", "ID"])
    first, second = extra[np.lexsort([patient, group])].reshape(2, -1)
    np.testing.assert_allclose(second - first, facts.SLEEP_DIFFERENCES, atol=1e-12)
