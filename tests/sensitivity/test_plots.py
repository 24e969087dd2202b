"""What the plots show."""

import io

import numpy as np
import pytest
from matplotlib.collections import QuadMesh

from sensitivity.plots.gallery import Plot, standard_plots
from sensitivity.report.pictures import Renderer
from tests import support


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
    # The scenario's one other value of s does not make a line out of scattered settings.
    assert len(result.plot_estimate("mu", "s").lines[0].get_xdata()) > 100


def test_noise_alone_takes_little_of_a_colour_scale():
    vary = {"s": 1 + 1e-9 * np.arange(3), "m": 1e-9 * np.arange(3)}
    result = support.quick_sweep(support.normal_mean, {"y": 1.0}, vary=vary)
    [mesh] = result.plot_estimate("mu", ["s", "m"]).findobj(QuadMesh)
    assert np.ptp(mesh.norm(mesh.get_array())) < 1 / 3


def test_the_reports_figures_cut_off_no_text(schools_result):
    def wordy(ax):
        schools_result.plot_estimate("mu", [], ax=ax)
        ax.set_yticks(range(6), ["a long name of a scenario, " * 2] * 6, fontsize="small")
        return ax

    plots = [*{plot.kind: plot for plot in standard_plots(schools_result)}.values()]
    assert {"heatmap", "model_probability", "importance"} <= {plot.kind for plot in plots}
    renderer = Renderer()
    for plot in [*plots, Plot("wordy", "", "", wordy)]:
        figure = renderer.figure(plot)
        drawn = figure.get_tightbbox()
        assert min(drawn.min) >= 0 and all(drawn.max <= figure.get_size_inches()), plot.kind
        assert min(drawn.size / figure.get_size_inches()) > 0.9
