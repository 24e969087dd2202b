"""Saving, loading, ArviZ and the printed answer."""

import shutil
from pathlib import Path
from typing import get_args, get_origin, get_type_hints, is_typeddict

import arviz_stats
import h5py
import numpy as np
import pandas as pd
import psutil
import pydantic
import pytest
import xarray

import sensitivity
from sensitivity.results import storage
from sensitivity.results.about import About
from sensitivity.results.csv_files import write_csv
from tests.support import ROOT

VERSION_1 = ROOT / "tests" / "stored" / "version_1"


def test_a_saved_result_reopens_whole(schools_result, tmp_path):
    schools_result.save(tmp_path)
    sensitivity.load(tmp_path).save(tmp_path)
    loaded = sensitivity.load(tmp_path)
    for name in schools_result.tables:
        pd.testing.assert_frame_equal(
            loaded.table(name), schools_result.table(name), check_exact=True
        )
    assert loaded.about == schools_result.about and str(loaded) == str(schools_result)
    assert (
        loaded.to_arviz(3)["posterior"]
        .to_dataset()
        .equals(schools_result.to_arviz(3)["posterior"].to_dataset())
    )
    written = pd.read_csv(
        tmp_path / "summary.csv", converters={"mean": lambda x: float(x or "nan")}
    )
    np.testing.assert_array_equal(written["mean"], schools_result.summary()["mean"])


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(storage, "MOST_BYTES_IN_MEMORY", 0)
    return request.param


def test_a_loaded_result_leaves_no_file_open(schools_result, size, tmp_path, monkeypatch):
    schools_result.save(tmp_path / "a")
    monkeypatch.chdir(tmp_path)
    loaded = sensitivity.load("a")
    monkeypatch.chdir(tmp_path / "a")
    loaded.save(tmp_path / "a")
    loaded.save(tmp_path / "b")
    for result in (loaded, sensitivity.load(tmp_path / "b")):
        np.testing.assert_array_equal(result.draws("tau", 2), schools_result.draws("tau", 2))
        assert isinstance(result.stored_draws.vectors["values"], np.ndarray) == (size == "small")
    assert not any(Path(f.path).is_relative_to(tmp_path) for f in psutil.Process().open_files())


@pytest.mark.parametrize("is_old", [False, True])
def test_a_loaded_result_never_reads_the_draws_of_another(schools_result, size, is_old, tmp_path):
    schools_result.save(tmp_path / "new")
    mine, other = (VERSION_1, tmp_path / "new") if is_old else (tmp_path / "new", VERSION_1)
    file = Path(shutil.copy(mine / "result.nc", tmp_path))
    loaded, draws = sensitivity.load(file), sensitivity.load(mine).draws("mu", 1)
    shutil.copy(other / "result.nc", file)
    for message in ("Another result has replaced", "can no longer be read"):
        if size == "small":
            np.testing.assert_array_equal(loaded.draws("mu", 1), draws)
        else:
            with pytest.raises(sensitivity.StudyError, match=message):
                loaded.draws("mu", 1)
        file.unlink(missing_ok=True)


def test_a_result_that_came_alone_can_be_saved_where_it_lies(size, tmp_path):
    shutil.copy(VERSION_1 / "result.nc", tmp_path)
    loaded = sensitivity.load(tmp_path)
    loaded.save(tmp_path)
    assert {file.stem for file in tmp_path.glob("*.csv")} == loaded.tables.keys()
    np.testing.assert_array_equal(loaded.draws("mu"), sensitivity.load(VERSION_1).draws("mu"))


def test_a_newer_format_is_refused(schools_result, tmp_path):
    schools_result.save(tmp_path)
    with h5py.File(tmp_path / "result.nc", "a") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(sensitivity.StudyError, match="format version 99"):
        sensitivity.load(tmp_path)


def test_arviz_agrees_with_the_table(schools_result):
    tree, row = schools_result.to_arviz(setting=2), schools_result.rows("z[3]").loc[2]
    for column, function in {
        "ess": arviz_stats.ess,
        "r_hat": arviz_stats.rhat,
        "mcse": arviz_stats.mcse,
    }.items():
        assert function(tree, var_names="z")["z"][3].item() == pytest.approx(row[column], rel=1e-4)


def test_the_answer_names_what_moved(schools_result):
    rows = schools_result.rows("tau")
    assert f"tau: {rows['shift'].max():+.2f}" in str(schools_result)
    assert "tau ~ HalfCauchy(25)" in str(schools_result)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(pd.DataFrame({"name": ["=1+1", 'a,"b"'], "x": [-1.0, np.nan]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines() == ["name,x", "'=1+1,-1.0", '"a,""b""",']


def test_a_float_reads_back_as_the_same_float(tmp_path):
    written = ["0.0", "-0.0", "3.0", "0.00001", "-1.5e-6", "2e-6", "1e-7", "-inf"]
    written += ["15000000000.0", "12345678901.5", "1e+16"]
    rng = np.random.default_rng(0)
    values = [*map(float, written), *rng.normal(size=10**5) * 10.0 ** rng.integers(-20, 20, 10**5)]
    write_csv(pd.DataFrame({"x": values, "row": range(len(values))}), tmp_path / "t.csv")
    cells = [line.split(",") for line in (tmp_path / "t.csv").read_text().splitlines()[1:]]
    assert [x for x, _ in cells[: len(written)]] == written
    assert [(float(x), int(row)) for x, row in cells] == [(x, i) for i, x in enumerate(values)]


def test_about_is_what_its_type_says(schools_result):
    # Pydantic needs Python 3.12 to check a TypedDict of the standard library.
    def check(value, kind):
        if is_typeddict(kind):
            fields = get_type_hints(kind)
            assert kind.__required_keys__ <= value.keys() <= fields.keys()
            for key, part in value.items():
                check(part, fields[key])
        elif get_origin(kind) is dict:
            for part in value.values():
                check(part, get_args(kind)[1])
        else:
            pydantic.TypeAdapter(kind).validate_python(value, strict=True)

    for result in (schools_result, sensitivity.load(VERSION_1)):
        check(result.about, About)


def test_a_result_is_a_netcdf_file(schools_result, tmp_path):
    schools_result.save(tmp_path)
    with xarray.open_datatree(tmp_path / "result.nc", engine="h5netcdf") as tree:
        means = tree["tables/summary"]["mean"]
        assert means.dims == ("row",) and tree.attrs["format_version"] == storage.FORMAT_VERSION
        np.testing.assert_array_equal(means, schools_result.summary()["mean"])


def test_a_file_that_is_no_result_is_refused(tmp_path):
    whole = (VERSION_1 / "result.nc").read_bytes()
    h5py.File(tmp_path / "other.nc", "w").close()
    for content in (b"", b"a,b", whole[: len(whole) // 2], (tmp_path / "other.nc").read_bytes()):
        (tmp_path / "result.nc").write_bytes(content)
        with pytest.raises(sensitivity.StudyError, match="no readable result"):
            sensitivity.load(tmp_path)
