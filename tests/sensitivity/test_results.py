"""Saving, loading, ArviZ and the printed answer."""

import arviz_stats
import h5netcdf
import numpy as np
import pandas as pd
import pytest

import sensitivity
from sensitivity.results.csv_files import write_csv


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


def test_a_newer_format_is_refused(schools_result, tmp_path):
    schools_result.save(tmp_path)
    with h5netcdf.File(tmp_path / "result.nc", "a") as file:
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
    assert "tau_scale = 25" in str(schools_result)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(pd.DataFrame({"name": ["=1+1", 'a,"b"'], "x": [-1.0, np.nan]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines() == ["name,x", "'=1+1,-1.0", '"a,""b""",']
