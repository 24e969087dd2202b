"""Saving, loading, ArviZ and plots."""

import io

import arviz_stats
import h5netcdf
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import QuadMesh

import sensitivity
from sensitivity.results.csv_files import write_csv
from tests import support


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


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_few_settings_get_a_legend(schools_result, suffix):
    ax = schools_result.plot_density("tau", priors=True)
    assert legend(ax)[0].startswith("base") and legend(ax)[6:] == ["priors"]
    x, y = ax.lines[0].get_data()
    assert x.min() >= 0 and y[0] > 0.7 * y.max()
    ax.figure.savefig(buffer := io.BytesIO(), format=suffix)
    assert buffer.tell() > 1000


def test_trends_show_the_tables_values(schools_result):
    rows = schools_result.rows("tau").query("mu_sd == 5").sort_values("tau_scale")
    line = schools_result.plot_estimate("tau", "tau_scale").lines[0]
    np.testing.assert_array_equal(line.get_xydata(), rows[["tau_scale", "median"]])
    [mesh] = schools_result.plot_estimate("tau", ["tau_scale", "mu_sd"]).findobj(QuadMesh)
    np.testing.assert_array_equal(mesh.get_array()[0], rows["median"])
    assert schools_result.plot_bayes_factors().get_ylabel() == "Bayes factor: full over no_effect"


def test_many_settings_get_a_colour_bar_and_a_band():
    result = support.quick_sweep(
        support.normal_mean,
        {"y": 3.0},
        vary={
            "s": {"base": 1, "range": [0.1, 10], "log": True},
            "m": {"base": 0, "range": [0, 0.1]},
        },
        design="sobol",
        size=1000,
        scenarios={"costs $5 or $_": {"values": {"s": 2, "m": 1}}},
    )
    for ax in (result.plot_density("mu"), result.plot_cdf("mu")):
        assert len(ax.lines) < 40 and ax.figure.axes[1].get_ylabel() == "s"
        assert legend(ax)[0] == "base" and legend(ax)[-1].startswith("range over 1,002 priors")
        ax.figure.canvas.draw()
    for against in (None, ["s", "m"]):
        assert "base" in legend(result.plot_bayes_factors(against))
