"""What the plots show."""

import io

import numpy as np
import pytest
from matplotlib.collections import QuadMesh

import sensitivity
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


@pytest.fixture(scope="module")
def decided():
    return support.quick_sweep(
        support.normal_mean,
        {"y": 2.5},
        vary={"s": [3, 0.2, 1 / 3, 1], "m": [0, -1]},
        scenarios={"keen": {"values": {"m": 2}}},
        hypotheses={"null": "mu == 0"},
        decisions={"positive": "0.9 < P(mu > 0)", "evidence": "BF(full, null) > 3"},
        rope={"mu": [-0.1, 0.1]},
    )


def test_a_decision_is_drawn_with_its_threshold_and_tipping_point(decided):
    ax = decided.plot_decision("positive", "s")
    rows = decided.decisions().query("decision == 'positive' and m == 0").sort_values("s")
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), rows[["s", "value"]])
    [tip] = decided.tipping_points().query("scenario == 'base' and name == 's'")["value"][:1]
    assert ax.get_ylabel() == "P(mu > 0)" and "threshold: 0.9" in legend(ax)
    assert [ax.lines[-2].get_ydata()[0], ax.lines[-1].get_xdata()[0]] == [0.9, tip]
    ratios = decided.plot_decision("evidence", "s")
    assert np.log10(3) in [line.get_ydata()[0] for line in ratios.lines]


def test_the_region_of_a_decision_has_its_verdicts(decided):
    ax = decided.plot_decision("positive", ["s", "m"])
    rows = decided.decisions().query("decision == 'positive' and scenario == 'base'")
    holds = (rows.pivot(index="m", columns="s", values="verdict") == "holds").to_numpy()
    np.testing.assert_array_equal(ax.findobj(QuadMesh)[0].get_array() == 2, holds)
    assert {"positive: holds", "positive: fails"} <= set(legend(ax))


def test_estimates_and_bayes_factors_have_their_guides(decided):
    for ax in (decided.plot_estimate("mu", "s"), decided.plot_density("mu")):
        assert {"reference: 0", "practically equivalent (ROPE)"} <= set(legend(ax))
    assert "moderate" in [text.get_text() for text in decided.plot_bayes_factors("s").texts]
    np.testing.assert_array_equal(
        decided.plot_trace("mu").lines[3].get_ydata()[0], decided.draws("mu")[3, 0]
    )


def test_a_setting_is_found_by_its_scenario_or_its_values(decided):
    def values(which):
        return decided.settings.loc[decided.find(which), ["scenario", "s", "m"]].tolist()

    assert values("keen") == ["keen", 3, 2] and values({"s": 0.333}) == ["base", 1 / 3, 0]
    assert values({"scenario": "keen", "s": 1}) == ["keen", 1, 2]
    np.testing.assert_array_equal(decided.draws("mu", {"m": -1}), decided.draws("mu", 1))
    assert legend(decided.plot_cdf("mu", settings=["keen"]))[1] == "keen (m = 2)"
    for which, message in (("kean", "keen"), ({"s": 7}, "3, 0.2"), ({"t": 1}, "name"), (99, "99")):
        with pytest.raises(sensitivity.StudyError, match=message):
            decided.to_arviz(which)


def test_a_legend_lists_only_what_can_be_seen(decided):
    # This scenario has one value of m, and its point gets a ring.
    ax = decided.plot_bayes_factors("m")
    [ring] = [line for line in ax.lines if line.get_markerfacecolor() == "none"]
    assert "keen" in legend(ax) and ring.get_zorder() > max(
        line.get_zorder() for line in ax.lines if line is not ring
    )
    settings, tables, *rest = decided.contents
    exact = tables | {"bayes_factors": tables["bayes_factors"].assign(mcse=1e-6)}
    ax = sensitivity.Result(settings, exact, *rest).plot_bayes_factors("s")
    assert "95% Monte Carlo interval" not in legend(ax)


def test_a_vector_is_one_picture(schools_result):
    _, moves = schools_result.plot_vector("z").collections
    medians = schools_result.rows("z[3]")["median"]
    assert moves.get_segments()[3][:, 1].tolist() == [medians.min(), medians.max()]
    panels = schools_result.plot_overview().child_axes
    assert [panel.get_xlabel() for panel in panels] == ["mu", "tau"]
