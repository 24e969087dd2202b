"""The verdict and the table for a paper, on results whose posteriors are known exactly."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sensitivity
from sensitivity.conclusions import extent, priors
from sensitivity.conclusions.decisions import findings
from sensitivity.conclusions.verdict import verdict
from sensitivity.results.draws import DrawWriter
from tests import support

SCALES = [1, 0.1, 0.25, 0.5, 2, 4]


def known(settings, posteriors, noise=0.01, bad=(), **about):
    """`posteriors` has each quantity's means and sds. Settings in `bad` are unreliable."""
    settings = pd.DataFrame(settings)
    names = [name for name in settings if name != "scenario"]
    settings = pd.DataFrame({"setting": settings.index, "scenario": "base"} | dict(settings))
    parts = []
    for quantity, (mean, sd) in posteriors.items():
        rows = settings[["setting"]].assign(quantity=quantity, mean=mean, sd=sd, median=mean)
        rows["lower"], rows["upper"] = (rows["mean"] + z * rows["sd"] for z in (-1.96, 1.96))
        rows["shift"] = (rows["mean"] - rows["mean"][0]) / rows["sd"][0]
        parts.append(rows)
    summary = pd.concat(parts).sort_values("setting", kind="stable").reset_index(drop=True)
    errors = ("mcse", "sd_mcse", "lower_mcse", "upper_mcse", "shift_noise", "cjs_noise")
    is_bad = summary["setting"].isin(bad)
    summary = summary.assign(
        quantity=pd.Categorical(summary["quantity"], list(posteriors)), cjs=0.0,
        **dict.fromkeys(errors, noise), status=np.where(is_bad, "unreliable", "ok"),
        reason=np.where(is_bad, "the chains disagree", ""),
    )  # fmt: skip
    written = about.pop("written", {})
    about = {
        "focus": [], "automatic": {}, "decisions": {}, "hypotheses": {}, "design": "grid",
        "axes": {name: {"base": settings[name][0], "log": False} for name in names},
        "scenarios": {name: {"written": written} for name in settings["scenario"]},
        "run": {"interval": "eti", "mass": 0.95, "ess": 1000},
    } | about  # fmt: skip
    return sensitivity.Result(settings, {"summary": summary}, about, DrawWriter(), {})


def test_the_verdict_separates_robust_from_sensitive_estimates():
    posteriors = {"a": ([5, 5.1, 5, 5, 5, 5], 1), "b": ([5, 3, 4, 4.8, 5, 5], 1)}
    assert verdict(known({"s": SCALES}, posteriors)) == (
        "Some conclusions depend on the prior: over s from 0.1 to 4, the estimate of a is robust "
        "(moving by at most 0.10 posterior SDs); b is sensitive (it moves by up to 2.0 posterior "
        "SDs), though only where s is at most 0.25."
    )


@pytest.mark.parametrize(
    ("means", "sds", "words"),
    [
        (9, [1, 0.5, 1, 1, 1, 1], "its interval gets up to 2 times narrower"),
        ([2.1, 1.8, 2.1, 2.1, 2.1, 2.1], 1, "whether its interval excludes 0 changes"),
    ],
)
def test_a_steady_mean_is_not_enough(means, sds, words):
    text = verdict(known({"s": SCALES}, {"a": (means, sds)}))
    assert text.startswith("The conclusion depends") and words in text and "s is 0.1." in text


def test_noise_is_neither_sensitivity_nor_robustness():
    text = verdict(known({"s": SCALES}, {"a": ([5, 5.6, 5, 5, 5, 5], 1)}, noise=0.3))
    assert text.startswith("Robustness is not fully settled") and "too uncertain" in text


def test_a_failed_fit_is_not_robustness():
    text = verdict(known({"s": SCALES}, {"a": (5, 1)}, bad=[4, 5]))
    assert text.startswith("Robustness is not fully settled") and "s is at least 2" in text
    text = verdict(known({"s": SCALES}, {"a": (5, 1)}, bad=[0]))
    assert text.startswith("There is no verdict") and "the chains disagree" in text


def test_the_focus_is_what_an_analyst_reports():
    wild = [0, 9, 0, 0, 0, 0], 1
    posteriors = {f"{site}[{i}]": wild for site in ("z", "a", "fitted") for i in range(20)}
    posteriors = {
        name: (np.add(mean, i), 1) for i, (name, (mean, _)) in enumerate(posteriors.items())
    }
    roles = {"z": "auxiliary", "a": "group", "fitted": "fitted", "mu": "population"}
    result = known({"s": SCALES}, posteriors | {"mu": (5, 1), "sigma": (9, 1)}, roles=roles)
    assert result.focus == ["mu", "sigma"] and list(result.selection.vectors) == ["a"]
    assert list(result.paper_table()["quantity"].unique()) == ["mu", "sigma"]


def test_a_prior_is_named_by_what_it_is():
    written = {"mu": "Normal(m, 2 * s)", "tau": "HalfNormal(scale=scale)", "nu": "Gamma(-k, 1)"}
    settings = {"m": [0, -1, 0], "s": [1, 2000, 1], "scale": [1, 1, 3], "k": [-1, -1, -2]}
    display = {"tau": {"name": "spread", "unit": ""}}
    result = known(settings, {"mu": (0, 1)}, written=written, display=display)
    assert priors.in_full(result, 1) == "mu ~ Normal(-1, 2 * 2000)"
    assert priors.in_brief(result, 2) == "spread ~ HalfNormal(scale=3) and nu ~ Gamma(-(-2), 1)"


def test_of_many_changes_the_one_behind_a_shift_is_named():
    values = np.vstack([np.full(4, 0.5), np.random.default_rng(0).random((200, 4))])
    settings = dict(zip("abcd", values.T, strict=True))
    result = known(settings, {"mu": (values[:, 2] ** 4, 1)})
    setting = values[:, 2].argmax()
    assert re.fullmatch(r"c = \S+, with other .*", priors.in_brief(result, setting, "mu"))


GRID = pd.DataFrame(itertools.product([2, 0, 1, 3, 4], repeat=2), columns=["s", "m"])


@given(st.sets(st.integers(1, len(GRID) - 1), min_size=1, max_size=10))
def test_a_stated_condition_covers_all_its_settings(settings):
    if text := extent.only(known(GRID, {"mu": (0, 1)}), settings):
        text = re.sub(r"(\w) is (\d) to (\d)", r"\2 <= \1 <= \3", text)
        text = re.sub(r"(\w)( is [a-z ]*\d or )(?=at|\d)", r"\1\2\1 is ", text)
        for words, sign in (("is at most", "<="), ("is at least", ">="), (" is", " ==")):
            text = text.replace(words, sign)
        assert settings <= set(GRID.query(text.removeprefix("where ")).index)


def decided(values, errors=0.001):
    result = known(
        {"s": SCALES},
        {"mu": ([1.5, 0.1, 0.5, 1, 1.7, 1.8], 0.5)},
        written={"mu": "Normal(0, s)"},
        decisions={"gain": "P(mu > 0) > 0.95"},
        criteria={"gain": {"statistic": "P(mu > 0)", "threshold": 0.95, "is_ratio": False}},
        display={"mu": {"name": "Gain in % & $", "unit": "kg"}},
    )
    gaps = (np.array(values) - 0.95) / errors
    verdicts = np.select([gaps > 3, gaps < -3], ["holds", "fails"], "undetermined")
    result.tables["decisions"] = result.settings[["setting"]].assign(
        decision="gain", value=values, mcse=errors, verdict=verdicts, status="ok", reason=""
    )
    return result


def test_an_undetermined_verdict_names_its_prior_and_the_remedy():

    result = decided([0.99, 0.951, 0.97, 0.98, 0.99, 0.99])
    assert verdict(result).endswith("being undetermined where s is 0.1.")
    [[detail]] = [finding.details for finding in findings(result)]
    assert "~ Normal(0, 0.1)" in detail and "ess = 10000" in detail


def test_the_table_for_a_paper_in_three_forms():
    result = decided([0.99, 0.6, 0.8, 0.97, 0.9999, 0.99])
    frame = result.paper_table().set_index("setting")
    assert frame.index.tolist() == [0, 1, 2, 3, 4, 5]
    assert frame.loc[2, ["estimate", "lower", "gain", "gain verdict"]].tolist() == [
        0.5, 0.5 - 0.98, 0.8, "fails",
    ]  # fmt: skip
    row = r"| Gain in % \& \$ \~ Normal(0, 2) | 1.70 (0.72 to 2.68) | \> 0.999 (holds) |"
    assert row in result.to_markdown().splitlines()
    latex = result.to_latex(settings=[{"s": 0.25}])
    assert r"Gain in \% \& \$ (kg)" in latex and "0.800 (fails)" in latex and "0.990" not in latex


def test_an_event_that_is_certain_at_the_base_can_be_sensitive():
    result = known({"s": [5, 2, 0.01]}, {"won": ([1, 1, 0.57], [0, 0, 0.5])})
    summary = result.tables["summary"]
    summary[["shift", "shift_noise", "median", "lower", "upper"]] = np.nan, np.nan, 1.0, 1.0, 1.0
    assert "won is sensitive" in verdict(result)
    assert "probability of won" in result.to_markdown() and "| 0.570 |" in result.to_markdown()


def test_a_narrow_range_gets_more_digits_and_mixed_values_an_order():
    result = known({"m": [100, 99.6, 100.4]}, {"mu": ([5, 5, 9], 1)})
    assert "from 99.6 to 100.4" in verdict(result) and result.find({"m": 100.4000001}) == 2
    mixed = known({"kind": ["a", "b", 1]}, {"mu": (5, 1)})
    assert mixed.paper_table()["prior"].tolist() == ["base", "kind = 1", "kind = b"]


def with_verdicts(settings, fails, tips=()):
    result = known(settings, {"mu": (5, 1)}, decisions={"d": "P(mu > 0) > 0.9"})
    verdicts = np.where(result.settings.eval(fails), "fails", "holds")
    result.tables["decisions"] = result.settings[["setting"]].assign(decision="d", verdict=verdicts)
    columns = ["scenario", "name", "value", "below", "above", "status"]
    result.tables["tipping_points"] = pd.DataFrame(tips, columns=columns).assign(decision="d")
    return verdict(result).partition("0.9) ")[2]


def test_a_tipping_point_is_not_taken_for_the_whole_region():
    tip = "base", "s", 0.5, "fails", "holds", "ok"
    assert with_verdicts(GRID, "s < 0.5", [tip]).endswith("fails where s is below 0.5.")
    assert with_verdicts(GRID, "(s < 0.5 and m < 4) or (s == 4 and m == 0)", [tip]).endswith(
        "below 0.5 with the others at the base, and under s = 4 and m = 0."
    )
    both = {"scenario": ["base"] * 3 + ["heavy"] * 3, "s": [1, 0, 4] * 2}
    fails = "(scenario == 'base' and s == 0) or (scenario == 'heavy' and s == 4)"
    text = with_verdicts(both, fails, [tip, ("heavy", "s", 2, "holds", "fails", "ok")])
    assert text.endswith("below 0.5, and under heavy (if s is above 2).")
    doubtful = with_verdicts(GRID, "s < 0", [(*tip[:-1], "unreliable")])
    assert doubtful == "holds at the base but may change near s = 0.5."


def test_a_corner_overturns_what_no_one_constant_does():
    result = support.quick_sweep(
        support.normal_mean,
        {"y": 1.5, "se": 0.3},
        vary={"s": {"base": 2, "range": [0.3, 5], "n": 2}, "m": [0, -2, 1]},
        design="one-at-a-time",
        decisions={"positive": "P(mu > 0) > 0.95"},
    )
    [row] = result.nearest_prior().itertuples()
    exact = support.normal_posterior(1.5, 0.3, row.m, row.s)
    assert (
        row.finding == "overturned" and abs(exact.mean() / exact.std() - stats.norm.ppf(0.95)) < 0.2
    )
    assert "holds at the base but fails under " in verdict(result)
