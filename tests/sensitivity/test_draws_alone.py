"""Draws that come with no model: only the stated priors are known."""

import re

import numpy as np
import pytest
from arviz_base import from_dict
from scipy import stats

import sensitivity
from sensitivity import StudyError
from sensitivity.cli import BAD_ROWS, main
from tests import support
from tests.support import all_ok, assert_close, normal_evidence, normal_posterior, quick_sweep

Y, RUNS = 1.5, 16


def exact(distribution, seed=0):
    return {"mu": distribution.rvs((4, 1000), random_state=np.random.default_rng(seed))}


DRAWS = exact(normal_posterior(Y, 1, 0, 1))


@pytest.mark.slow
def test_errors_are_calibrated_over_200_priors():
    """One fit's rows share their noise, so the spread of z is taken over several fits."""
    vary = {
        "m": {"base": 0, "range": [-2, 2], "n": 20},
        "s": {"base": 1, "range": [0.3, 3], "n": 10, "log": True},
    }
    squares = []
    for seed in range(RUNS):
        draws = exact(normal_posterior(Y, 1, 0, 1), seed)
        study = {"priors": {"mu": "Normal(m, s)"}, "vary": vary, "summary_only": True}
        rows = quick_sweep(None, posterior=draws, **study).summary()
        assert set(rows["status"]) == {"ok", "unreliable"}
        rows = rows[rows["status"] == "ok"]
        truth = normal_posterior(Y, 1, rows["m"], rows["s"])
        exacts = truth.mean(), truth.std(), *map(truth.ppf, (0.5, 0.025, 0.975))
        errors = rows[["mcse", "sd_mcse", "median_mcse", "lower_mcse", "upper_mcse"]]
        estimates = rows[["mean", "sd", "median", "lower", "upper"]]
        z = support.z_scores(estimates, errors, np.transpose(exacts))
        assert len(rows) > 60 and np.abs(z).max() < support.z_limit(RUNS * z.size)
        squares.append(np.mean(z**2))
    assert abs(np.mean(squares) - 1) < 0.1 + 3.5 * stats.sem(squares)


@pytest.fixture(scope="module")
def from_the_command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    draws = DRAWS | {"twice": DRAWS["mu"][..., None] * [2, -2]}
    tree = from_dict({"posterior": draws}, coords={"way": ["up", "down"]}, dims={"twice": ["way"]})
    tree.to_netcdf(folder / "fit.nc")
    (folder / "study.toml").write_text(
        'posterior = "fit.nc"\nfocus = "mu"\n[priors]\nmu = "Normal(m, 1)"\n'
        "[vary]\nm = [0, -0.5, 1, 8]\n"
        '[decisions]\nlikely = "P(mu > 0) > 0.9"\n'
    )
    assert main(["check", str(folder / "study.toml")]) == 0
    assert main(["run", str(folder / "study.toml"), "--out", str(folder / "out")]) == BAD_ROWS
    return sensitivity.load(folder / "out"), (folder / "out" / "report.html").read_text("utf-8")


def test_what_the_weights_cannot_reach_has_no_numbers(from_the_command):
    result, page = from_the_command
    rows = result.rows("twice[up]")
    assert rows["method"].tolist() == ["given", *["reweighted"] * 3]
    assert rows["status"].tolist() == ["ok", "ok", "ok", "unreliable"] and np.isnan(rows["mean"][3])
    assert_close(rows["mean"][:3], rows["mcse"][:3], Y + rows["m"][:3])
    low, high = result.about["given"]["reach"]["m"]
    assert low == -0.5 and 1 <= high < 3 and f"m from -0.5 to {high:.3g}" in str(result)
    assert "The stated base prior could not be checked" in page and "Improper" not in page


def test_bayes_factors_stand_without_evidence(from_the_command):
    result = from_the_command[0]
    rows = all_ok(result.bayes_factors()[1:3])
    truth = normal_evidence(Y, 1, rows["m"], 1) - normal_evidence(Y, 1, 0, 1)
    assert_close(rows["log_bf"], rows["mcse"], truth)
    assert result.evidence()["log_evidence"].isna().all()
    [tip] = all_ok(result.tipping_points()).itertuples()
    assert_close(tip.value, (tip.upper - tip.lower) / 4, stats.norm.ppf(0.9) * np.sqrt(2) - Y)


def test_a_support_may_narrow_but_never_widen():
    result = quick_sweep(
        None,
        posterior=exact(stats.truncnorm(-9, 9)),
        priors={"mu": "Uniform(-9, b)"},
        vary={"b": [9, 1, 9.0001]},
        scenarios={
            "normal": {"priors": {"mu": "Normal(0, 5)"}},
            "truncated": {"priors": {"mu": "Truncated(Normal(0, 5), -9, 9)"}},
        },
    )
    rows, ratios = result.summary(), result.bayes_factors()
    assert rows["status"].tolist() == ["ok", "ok", "unreliable", "unreliable", "ok"]
    assert rows["reason"][2:4].str.contains("allows values").all()
    assert_close(rows["mean"][1], rows["mcse"][1], stats.truncnorm(-9, 1).mean())
    assert_close(ratios["log_bf"][1], ratios["mcse"][1], np.log(stats.norm.cdf(1) * 18 / 10))


@pytest.mark.parametrize(
    ("narrow", "vague", "posterior"),
    [
        ("Normal(0, 0.1)", "Normal(0, 10)", normal_posterior(5, 1, 0, 0.1)),
        ("Uniform(0, 1)", "Uniform(0, 10)", stats.uniform()),
    ],
)
def test_a_vague_component_that_the_weights_do_not_feel(narrow, vague, posterior):
    """The weights are all but equal, and the vague component may hold most of the posterior."""
    priors, vary = {"mu": f"Mixture([1 - w, w], [{narrow}, {vague}])"}, {"w": [0, 0.02]}
    rows = quick_sweep(
        None, posterior=exact(posterior), priors=priors, vary=vary, summary_only=True
    )
    assert rows.summary()["status"].tolist() == ["ok", "unreliable"]


def test_a_stated_hierarchy_and_the_automatic_sweep():
    rng = np.random.default_rng(0)
    mu = rng.normal(size=(4, 1000))
    draws = {"theta": rng.normal(mu), "mu": mu}
    priors = {"theta": "Normal(mu, t)", "mu": "Normal(0, 1)"}
    rows = quick_sweep(None, posterior=draws, priors=priors, vary={"t": [1, 0.7]}).rows("theta")
    support.assert_matches(rows, stats.norm(0, np.hypot(1, rows["t"])))
    automatic = quick_sweep(None, posterior=draws, priors={"mu": "Normal(0, 1)"}, summary_only=True)
    assert automatic.varied == ["mu_loc", "mu_scale"] and "Left out" not in str(automatic)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"priors": {}}, "state under 'priors'"),
        ({"priors": {"nu": "Normal(0, 1)"}}, "Did you mean 'mu'"),
        ({"priors": {"mu": "HalfNormal(1)"}}, "'mu' lie outside the support"),
        ({"priors": {"mu": "Bernoulli(0.5)"}}, "is discrete"),
        ({"scenarios": {"a": {"priors": {"other": "Normal(0, 1)"}}}}, "'other' gets a new prior"),
        ({"scenarios": {"a": {"data": {"y": 1}}}}, "rules out the scenario 'a'"),
        ({"method": "sample"}, "Give the model too"),
    ],
)
def test_what_draws_alone_cannot_do_is_refused(study, message):
    draws, usual = DRAWS | {"other": DRAWS["mu"] ** 2}, {"priors": {"mu": "Normal()"}, "vary": {}}
    with pytest.raises(StudyError, match=message):
        quick_sweep(None, posterior=draws, **usual | study)


@pytest.mark.slow
def test_the_readme_shows_both_ways_in(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```python\n(.*?)```", (support.ROOT / "README.md").read_text("utf-8"), re.S
    )
    ways, names = [block for block in blocks if "posterior=" in block], {}
    assert len(ways) == 2 and all(len(block.splitlines()) <= 5 for block in ways)
    exec(blocks[0].partition("\nresult =")[0], names)
    for block in ways:
        exec(block, names)
        assert names["result"].diagnostics()["method"].tolist() == ["given", *["reweighted"] * 3]
    said = capsys.readouterr().out
    assert "passed the check" in said and "The draws can speak for these ranges" in said
