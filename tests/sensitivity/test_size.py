"""A large model keeps less of what follows from its draws, and loses nothing that is reported.

The limits are lowered, so that a model of 60 groups counts as large.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import sensitivity
from runners import chains
from sensitivity.analyses import analysis
from sensitivity.engine import scheduler
from sensitivity.engine.programs import Job, Programs
from sensitivity.engine.rounding import rounded
from sensitivity.results import thinning
from sensitivity.study import sparing
from sensitivity.study.plan import Plan
from sensitivity.study.spec import make_study

GROUPS, ROWS, SPREAD = 60, 180, 0.5
RANDOM = np.random.default_rng(0)
DATA = {"group": np.arange(ROWS) % GROUPS, "x": RANDOM.normal(size=ROWS)}
DATA["y"] = RANDOM.normal(1 + RANDOM.normal(0, SPREAD, GROUPS)[DATA["group"]] + DATA["x"])
OFF = dict.fromkeys(("conflict", "prior_ess", "importance", "tipping_points"), False)


def multilevel(group, x, y, s=1.0):
    slope = numpyro.sample("slope", dist.Normal(0, s))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([GROUPS]))
    a = numpyro.deterministic("a", 1 + SPREAD * z)
    numpyro.sample("y", dist.Normal(numpyro.deterministic("fit", a[group] + slope * x), 1), obs=y)


def exact(s):
    """The means and sds of all the sites."""
    to_a = np.c_[np.zeros(GROUPS), SPREAD * np.eye(GROUPS)]
    design = to_a[DATA["group"]] + np.c_[DATA["x"], np.zeros((ROWS, GROUPS))]
    covariance = np.linalg.inv(design.T @ design + np.diag(np.r_[s**-2, np.ones(GROUPS)]))
    mean, own = covariance @ design.T @ (DATA["y"] - 1), np.eye(GROUPS + 1)
    maps = {"slope": (0, own[:1]), "z": (0, own[1:]), "a": (1, to_a), "fit": (1, design)}
    return {k: (c + m @ mean, np.diag(m @ covariance @ m.T) ** 0.5) for k, (c, m) in maps.items()}


def assert_right(result):
    summary = result.summary()
    # Given draws cannot be added to.
    is_short = summary["reason"].str.endswith("run it for longer")
    assert (summary["status"] == np.where(is_short, "unreliable", "ok")).all()
    assert is_short.mean() < 0.05
    for s, rows in summary.groupby("s"):
        truth = exact(s)
        for site, own in rows.groupby(rows["quantity"].str.partition("[")[0]):
            assert (abs(own["mean"] - truth[site][0]) < 5 * own["mcse"]).all()
            assert (abs(own["sd"] - truth[site][1]) < 5 * own["sd_mcse"]).all()


def sweep(out, count=50, **more):
    vary = {"s": {"base": 1.0, "range": [0.5, 4.0], "log": True, "n": count}}
    return sensitivity.sweep(multilevel, DATA, vary=vary, out=out, **OFF | more)


def sites_of(result, setting):
    return list(dict.fromkeys(name.partition("[")[0] for name in result.quantities_of(setting)))


@pytest.fixture(scope="module", autouse=True)
def low_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparing, "MOST_ROWS", 1000)
        patch.setattr(thinning, "MOST_BYTES", 0)
        patch.setattr(thinning, "BASE_VALUES", 200_000)
        patch.setattr(thinning, "OTHER_VALUES", 100_000)
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("size")


@pytest.fixture(scope="module")
def result(folder, low_limits):
    return sweep(folder)


def assert_resumes(result, folder, monkeypatch, **options):
    monkeypatch.setattr(chains, "sample", None)
    again = sweep(folder, **options)
    for name in result.tables:
        pd.testing.assert_frame_equal(again.table(name), result.table(name), check_exact=True)


def test_fitted_and_auxiliary_sites_are_summarised_at_the_base_only(result):
    assert sites_of(result, 0) == ["slope", "a", "z", "fit"]
    assert sites_of(result, 7) == ["slope", "a"]
    assert "z and fit are summarised at the base only" in result.about["advice"][-1]
    assert "reweighted" in set(result.diagnostics()["method"])
    assert_right(result)
    assert all(float(f"{error:.6g}") == error for error in result.summary()["mcse"])
    with pytest.raises(sensitivity.StudyError, match="name it in focus"):
        result.draws("fit[0]", 7)


def test_rounded_draws_resume_exactly(result, folder, monkeypatch):
    assert_resumes(result, folder, monkeypatch)
    draws = result.diagnostics()["draws"].sum() * (GROUPS + 1)
    chunks = (folder / ".sensitivity" / "chunks").iterdir()
    assert sum(path.stat().st_size for path in chunks) < 3 * draws


def test_a_file_keeps_the_reported_draws_and_some_of_the_rest(result, folder):
    stored = sensitivity.load(folder)
    for setting, s in enumerate(result.settings["s"]):
        many = stored.draws("slope", setting)
        assert many.size >= 1600 and np.isin(many, result.draws("slope", setting)).all()
        few, (means, sds) = stored.draws("a[3]", setting), exact(s)["a"]
        assert np.isin(few, result.draws("a[3]", setting).astype(np.float32)).all()
        assert abs(few.mean() - means[3]) < 5 * sds[3] / np.sqrt(few.size / 2) and few.size < 1000
    tree = stored.to_arviz()
    base = {site: each.to_numpy() for site, each in tree["posterior"].items()}
    fit = base["a"][..., DATA["group"]] + base["slope"][..., None] * DATA["x"]
    assert np.allclose(base["fit"], fit, atol=1e-5)
    assert np.allclose(tree["log_prior"]["slope"], dist.Normal().log_prob(base["slope"]), atol=1e-5)
    assert stored.draws("slope", 0, "prior").size == 2000
    assert set(stored.to_arviz(7)["posterior"]) == {"slope", "a"}


def test_a_thinned_file_can_be_shared(result, folder):
    from sensitivity.results.sharing import without_observations

    stored = sensitivity.load(folder)
    shared = sensitivity.Result(*without_observations(stored))
    for name in ("slope", "a[3]"):
        assert np.array_equal(shared.draws(name, 7), stored.draws(name, 7))


@pytest.mark.slow
def test_sampled_settings_keep_curves_and_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "MOST_STORED_BYTES", 10**6)
    found = sweep(tmp_path, 16, method="sample")
    assert_right(found)
    stored = sensitivity.load(tmp_path)
    assert {stored.draws(name, 7).size for name in ("slope", "a[3]")} == {1000, 20}
    assert_resumes(found, tmp_path, monkeypatch, count=16, method="sample")


@pytest.mark.slow
def test_a_given_fit_and_an_extension_have_the_bases_fitted_values(result):
    posterior = {site: result.to_arviz()["posterior"][site].to_numpy() for site in ("slope", "z")}
    for found in (sweep(None, 8, posterior=posterior), result.extend(vary={"s": [5.0]})):
        assert "fit" in sites_of(found, 0) and sites_of(found, len(found.settings) - 1)[-1] == "a"
        assert_right(found)


@pytest.mark.parametrize(
    ("asked", "spared"),
    [
        ({"focus": ["z[2]"], "decisions": {"high": "P(fit[0] > 0) > 0.5"}}, ()),
        ({"quantities": {"spread": "sd(fit)"}, "priors": {"z": "Normal(0, 1)"}}, ("z",)),
        ({"vary": {"s": [1.0, 2.0]}}, ()),
    ],
)
def test_a_named_site_and_a_short_summary_are_left_whole(asked, spared):
    study = {"model": multilevel, "data": DATA, "vary": {"s": [1.0, 2.0, 3.0, 4.0]}}
    assert Plan(make_study(study | asked)).spared == sparing.Spared(spared)


def test_a_very_large_model_checks_fewer_settings():
    def wide(s=1.0):
        numpyro.sample("x", dist.Normal(0, s).expand([2000]))

    plan = Plan(make_study({"model": wide, "vary": {"s": [1.0, 2.0, 3.0, 4.0]}}))
    assert analysis._landmarks(plan) == [0, 3]


def test_draws_on_a_thin_ridge_are_not_rounded():
    def ridge(width=1.0):
        x = numpyro.sample("x", dist.Normal(0, 1).expand([GROUPS]))
        numpyro.sample("gap", dist.Normal(x[0] - x[1], width), obs=0.0)

    plan = Plan(make_study({"model": ridge, "vary": {"width": [1.0, 1e-5]}}))
    programs = Programs(Job.of(plan.structures[0], plan.study.run, False))
    draws = np.random.default_rng(1).normal(size=(4, 400, GROUPS))
    draws[..., 1] = draws[..., 0] + 1e-5 * draws[..., 1] + 1e-3
    moved, grid = rounded(programs, np.array([1.0]), draws)
    assert grid and 0 < abs(moved - draws).max() < 0.005
    assert rounded(programs, np.array([1e-5]), draws)[1] is None
