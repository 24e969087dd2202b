"""`Result.extend` adds priors, keeps what was there, and samples only what is new."""

import gc
import pickle
import weakref
from contextlib import contextmanager
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, stats

import sensitivity
from priors.design import Axis, lay_out
from sensitivity import StudyError
from sensitivity.engine import tasks
from sensitivity.study.growth import grown
from sensitivity.study.plan import Plan
from sensitivity.study.settings import design_of
from sensitivity.study.spec import Vary, make_study
from tests.support import (
    SCHOOLS,
    all_ok,
    assert_close,
    assert_matches,
    assert_same_tables,
    centred_schools,
    normal_evidence,
    normal_mean,
    normal_posterior,
    quick_sweep,
    schools_exact,
)

Y = 2.5
DATA, NOISE = {"y": np.array(Y)}, np.ones(())


def measured(y, m=0.0, s=1.0):
    mu = numpyro.sample("mu", dist.Normal(m, s))
    numpyro.sample("y", dist.Normal(mu, NOISE), obs=y)


@contextmanager
def sampled():
    """The hyperparameters of each fit that gets chains."""
    fits, original = [], tasks._draws

    def counted(programs, hyper, *arguments):
        fits.extend(map(tuple, hyper.tolist()))
        return original(programs, hyper, *arguments)

    with patch.object(tasks, "_draws", counted):
        yield fits


def assert_exact(result):
    rows = result.rows("mu")
    assert_matches(rows, normal_posterior(Y, 1, rows.get("m", 0), rows["s"]))


def assert_kept(old, new, *names):
    for name in names or ["summary"]:
        before = old.table(name)
        pd.testing.assert_frame_equal(new.table(name).head(len(before))[list(before)], before)


@pytest.fixture(scope="module")
def result():
    return sensitivity.sweep(
        measured,
        DATA,
        vary={"s": [1, 0.5, 1.5, 2, 3]},
        hypotheses={"null": "mu == 0"},
        decisions={"large": "mean(mu) > 1"},
    )


@pytest.fixture(scope="module")
def extension(result):
    before = pickle.loads(pickle.dumps(result))
    with sampled() as fits:
        return result.extend(vary={"s": [2, 5, 10]}), fits, before


def test_only_new_values_are_sampled_and_their_rows_are_exact(extension):
    more, fits, _ = extension
    assert sorted(fits) == [(5,), (10,)]
    assert more.settings["s"].tolist() == [1, 0.5, 1.5, 2, 3, 5, 10]
    assert_exact(more)
    rows = all_ok(more.bayes_factors())
    exact = normal_evidence(Y, 1, 0, rows["s"]) - stats.norm.logpdf(Y)
    assert_close(abs(rows["log_bf"]), rows["mcse"], abs(exact))


def test_old_rows_and_draws_stay_and_every_table_grows(result, extension):
    more = extension[0]
    by_setting = [name for name, table in result.tables.items() if "setting" in table]
    assert more.tables.keys() == result.tables.keys()
    assert_kept(result, more, *by_setting, "power_scaling")
    assert all(more.tables[name]["setting"].max() == 6 for name in by_setting)
    np.testing.assert_array_equal(more.draws("mu", 3), result.draws("mu", 3))
    np.testing.assert_array_equal(more.draws("mu", 1, "prior"), result.draws("mu", 1, "prior"))
    assert more.draws("mu", {"s": 10}).mean() == pytest.approx(more.rows("mu")["mean"][6])
    assert "2 of the 7 priors were added" in repr(more)


def test_the_tipping_point_is_kept_and_its_range_grows(result, extension):
    [old], [new] = (each.tipping_points().itertuples() for each in (result, extension[0]))
    assert (new.value, new.lower) == pytest.approx((old.value, old.lower))
    assert (old.range_high, new.range_high) == (3, 10)
    exact = optimize.brentq(lambda s: normal_posterior(Y, 1, 0, s).mean() - 1, 0.5, 1)
    assert_close(new.value, (new.upper - new.lower) / 3.92, exact)


def test_the_old_result_is_unchanged_and_gives_the_same_extension_again(result, extension):
    more, _, before = extension
    assert_same_tables(before, result)
    assert before.about == result.about
    assert before.stored_draws.vectors["values"].size == result.stored_draws.vectors["values"].size
    assert_same_tables(more, result.extend(vary={"s": [2, 5, 10]}))


def test_single_settings_chain_and_are_saved(extension, tmp_path):
    with sampled() as fits:
        more = extension[0].extend(pd.DataFrame({"s": [7, 5]}), out=tmp_path)
    assert fits == [(7,)]
    assert more.find({"s": 7}) == 7
    assert_exact(more)
    assert_same_tables(more, sensitivity.load(tmp_path))


@pytest.mark.slow
def test_a_new_name_keeps_the_fits_at_its_old_value(result):
    with sampled() as fits:
        more = result.extend([{"m": 0.2}])
    assert more.settings["m"].tolist() == [0] * 5 + [0.2]
    # The searches start from fresh chains at the base.
    assert {(0, s) for s in result.settings["s"][1:]}.isdisjoint(fits)
    assert_kept(result, more, "summary", "bayes_factors", "checks")
    assert_exact(more)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "Say what to add"),
        ({"vary": {"ss": [3]}}, "Did you mean 's'"),
        ({"vary": {"s": {"base": 2, "values": [4]}}}, "an extension keeps it"),
        ({"vary": {"s": [-1]}}, "s = -1"),
        ({"design": "sobol"}, "as a frame, or as a list"),
        ({"design": [{"scenario": "wide", "s": 4}]}, "scenario 'wide'"),
        (
            {"priors": {"mu": "Normal(c, s)"}, "vary": {"c": [1, 2]}},
            r"would be Normal\(1, 1\), where it was Normal\(0, 1\)",
        ),
    ],
)
def test_a_bad_addition_is_refused_before_sampling(result, asked, message):
    with sampled() as fits, pytest.raises(StudyError, match=message):
        result.extend(**asked)
    assert not fits


@pytest.mark.parametrize(("array", "named"), [(DATA["y"], "the data 'y'"), (NOISE, "global array")])
@pytest.mark.parametrize("vary", [{"s": [4]}, {"m": [1]}])
def test_changed_inputs_do_not_mix_with_old_fits(result, array, named, vary):
    before = array.copy()
    array += 1e-7
    try:
        with pytest.raises(StudyError, match=named):
            result.extend(vary=vary)
    finally:
        array[...] = before


def test_a_pickled_result_has_its_draws_and_says_how_to_go_on(result, extension):
    copied = extension[2]
    np.testing.assert_array_equal(copied.draws("mu", 2), result.draws("mu", 2))
    with pytest.raises(StudyError, match="no model to fit more priors"):
        copied.extend(vary={"s": [4]})


def test_an_extension_samples_nothing_twice_and_lets_its_parent_go(result):
    parent = result.extend(vary={"s": [1]})
    with sampled() as fits:
        child = parent.extend(vary={"s": [1]})
    assert not fits
    assert_same_tables(result, child)
    gone = weakref.ref(parent), weakref.ref(parent.finished.plan)
    del parent
    gc.collect()
    assert [each() for each in gone] == [None, None]


def designs(design, vary, more, bases=None):
    study = make_study({"model": None, "vary": vary, **design})
    old = design_of(study, {})
    return old, grown(old, study, {k: Vary.model_validate(v) for k, v in more.items()}, bases or {})


def test_a_grid_is_crossed_with_the_new_part_of_a_range():
    vary = {"s": {"base": 1, "range": [1, 4], "n": 3, "log": True}, "m": [0, 1]}
    _, new = designs({}, vary, {"s": {"range": [1, 256]}})
    assert new.ranges["s"] == Axis(1, (1, 2, 4, 8, 16, 32, 64, 128, 256), (1, 256), True)
    assert len(new.rows) == 1 + 9 * 2


def test_a_sobol_design_stays_even_as_its_ranges_grow():
    sobol = {"design": "sobol", "size": 256}
    vary = {name: {"base": 0, "range": [0, 1]} for name in "ab"}
    old, wider = designs(sobol, vary, {"a": {"range": [0, 2]}, "b": [5]})
    assert wider.rows[:257] == old.rows
    assert wider.rows[257] == {"a": 0, "b": 5}
    assert len(wider.rows) == 258 + 128
    assert (wider.axes["b"].span, wider.ranges["b"].limits) == ((0, 5), (0, 1))
    study = make_study({"model": None, "vary": vary, **sobol})
    widest = grown(wider, study, {"a": Vary(range=(0, 4))}, {})
    counts = np.histogram([row["a"] for row in widest.even[1:]], 4, (0, 4))[0]
    assert counts.tolist() == [64] * 4
    assert widest.rows[-128:] == [r for r in lay_out(widest.ranges, "sobol", 256, 1) if r["a"] > 2]


@pytest.mark.parametrize(
    ("named", "numbers"), [([2, "wide", {"s": 2}], [2, 3, 1]), ({"scenario": "wide", "s": 3}, [5])]
)
def test_checks_take_a_scenario_or_values(named, numbers):
    study = {"model": normal_mean, "data": DATA, "vary": {"s": [1, 2, 3]}}
    study["scenarios"] = {"wide": {"values": {"m": 4}}}
    assert Plan(make_study(study | {"checks": {"settings": named}})).checked == numbers


def test_checks_name_settings_of_an_automatic_design_and_refuse_others():
    study = {"model": normal_mean, "data": DATA}
    assert Plan(make_study(study | {"checks": {"settings": [40]}})).checked == [40]
    for named, message in (("wide", "checks.settings.*'wide'"), ([-1], "a setting's number")):
        with pytest.raises(StudyError, match=message):
            Plan(make_study(study | {"vary": {}, "checks": {"settings": named}}))


@pytest.mark.slow
def test_a_scenario_is_crossed_with_the_design_and_compared_with_the_base(result, tmp_path):
    scenarios = {"moved": {"priors": {"mu": "Normal(2, s)"}}}
    more = result.extend(scenarios=scenarios)
    assert_kept(result, more, "summary", "conflict", "tipping_points")
    rows = more.rows("mu").query("scenario == 'moved'")
    assert_matches(rows, normal_posterior(Y, 1, 2, rows["s"]))
    assert rows["setting"].tolist() == [5, 6, 7, 8, 9]
    assert rows["shift"].notna().all()
    last = more.extend([{"scenario": "moved", "s": 4}], scenarios=scenarios)
    assert last.settings.iloc[10:].to_numpy().tolist() == [[10, "moved", 4]]
    mixed = last.extend(vary={"s": [6]})
    assert mixed.settings["scenario"].tolist()[11:] == ["base", "moved"]
    assert "8 of the 13 priors were added" in mixed.report(tmp_path).read_text("utf-8")
    with pytest.raises(StudyError, match="has a scenario 'moved'"):
        more.extend(scenarios={"moved": {"values": {"m": 1}}})


@pytest.mark.slow
def test_the_automatic_study_takes_values_and_a_wider_range():
    result = sensitivity.sweep(normal_mean, DATA)
    location, scale = result.varied
    with pytest.raises(StudyError, match=f"Extend one of their names: {location}, {scale}"):
        result.extend(vary={"s": [50]})
    with sampled() as fits:
        listed = result.extend(vary={scale: [50, 100]})
    assert len(fits) == len(listed.settings) - len(result.settings) == 2
    pd.testing.assert_frame_equal(listed.importance(), result.importance())
    with sampled() as fits:
        more = listed.extend(vary={location: {"range": [-12, 12]}})
    assert_kept(listed, more)
    assert len(fits) <= len(more.settings) - len(listed.settings)
    rows = more.rows("mu")
    assert_matches(rows, normal_posterior(Y, 1, rows[location], rows[scale]))
    all_ok(more.importance())


@pytest.mark.slow
def test_a_pooled_grid_lends_its_anchors():
    span = {"base": 1, "range": [0.5, 4], "log": True}
    result = quick_sweep(measured, DATA, vary={"s": span | {"n": 100}})
    with sampled() as fits:
        more = result.extend(vary={"s": {"range": [0.4, 8], "n": 200}})
    assert len(more.settings) == len(result.settings) + 200
    assert len(fits) < 20
    assert not set(fits) & {(s,) for s in result.settings["s"]}
    assert_kept(result, more)
    assert_exact(more)


@pytest.mark.slow
@pytest.mark.parametrize("model", [measured, None])
def test_given_draws_are_reweighted_further(model):
    draws = {"mu": normal_posterior(Y, 1, 0, 1).rvs((4, 2000), np.random.default_rng(0))}
    study = {"posterior": draws, "priors": {"mu": "Normal(0, s)"}, "vary": {"s": [1, 0.9]}}
    result = sensitivity.sweep(model, model and DATA, **study)
    draws["mu"] += 1
    with sampled() as fits:
        more = result.extend(vary={"s": [0.8, 1.1]})
        more = more.extend(priors={"mu": "Normal(m, s)"}, vary={"m": [0, 0.1]})
    assert not [fit for fit in fits if len(fit) == 1]
    assert more.rows("mu")["method"].tolist() == ["given"] + ["reweighted"] * 7
    assert_kept(result, more)
    assert_exact(more)


@pytest.mark.slow
def test_a_hierarchy_keeps_its_fits_under_a_restated_prior(tmp_path):
    vary, scenarios = {"tau_scale": [5, 1]}, {"wide": {"values": {"mu_sd": 25}}}
    result = quick_sweep(centred_schools, SCHOOLS, vary=vary, scenarios=scenarios)
    with sampled() as fits:
        more = result.extend(vary={"mu_sd": [2]})
    assert sorted(fits) == [(1, 2), (5, 2)]
    assert_kept(result, more)
    for name in ("mu", "tau"):
        rows = all_ok(more.rows(name))
        exact = [schools_exact(*at)[name] for at in rows[["mu_sd", "tau_scale"]].to_numpy()]
        assert_close(rows["mean"], rows["mcse"], exact)
    assert "2 of the 6 priors were added" in more.report(tmp_path).read_text("utf-8")


@pytest.mark.slow
def test_a_mode_that_only_new_priors_reach_is_found():
    def two_sources(s=1.0):
        mu = numpyro.sample("mu", dist.Normal(0, s))
        near, far = (dist.Normal(centre, 1).log_prob(mu) for centre in (0, 300))
        numpyro.factor("y", jnp.logaddexp(near, far))

    result = quick_sweep(two_sources, vary={"s": [1, 2]}, factors={"y": "likelihood"})
    with sampled() as fits:
        rows = all_ok(result.extend(vary={"s": [400]}).rows("mu"))
    assert {(1,), (2,)} < set(fits)
    s = rows["s"].to_numpy()
    odds = np.exp(normal_evidence(300, 1, 0, s) - normal_evidence(0, 1, 0, s))
    exact = odds / (1 + odds) * normal_posterior(300, 1, 0, s).mean()
    assert_close(rows["mean"], rows["mcse"], exact)


@pytest.mark.slow
def test_a_study_file_simulates_only_its_new_settings(tmp_path):
    (tmp_path / "model.py").write_text("from tests.support import normal_mean\n")
    (tmp_path / "study.toml").write_text(
        'model = "model.py:normal_mean"\ndata = { y = 2.5 }\nvary = { s = [1, 2] }\n'
        'decisions = { up = "mean(mu) > 1" }\nrun = { tipping_points = false }\n'
        "simulate = { truths = { mu = [1.0] }, replicates = 300 }\n"
    )
    result = sensitivity.run(tmp_path / "study.toml", out=tmp_path / "out")
    more = result.extend(vary={"s": [5]}, out=tmp_path / "out")
    assert_kept(result, more, "summary", "operating", "recovery")
    rows = all_ok(more.operating())
    assert_close(rows["rate"], rows["mcse"], stats.norm(1, 1).sf(1 + 1 / rows["s"] ** 2))
    assert more.about["simulation"]["weighted"] + more.about["simulation"]["sampled"] == 900
    assert len(sensitivity.load(tmp_path / "out").settings) == 3


@pytest.mark.slow
def test_a_cluster_extends_a_local_result(result, extension):
    from distributed import Client

    options = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with Client(set_as_default=False, **options) as client:
        more = result.extend(vary={"s": [5, 10]}, client=client)
    assert_same_tables(extension[0], more)


@pytest.mark.slow
def test_code_outside_jax_is_held_to_what_it_returned():
    factor = [2.0]

    def doubled(mu):
        return jax.pure_callback(lambda x: factor[0] * x, mu, mu, vmap_method="expand_dims")

    result = quick_sweep(measured, DATA, vary={"s": [1, 2]}, quantities={"twice": doubled})
    with sampled() as fits:
        assert_kept(result, result.extend(vary={"s": [3]}))
    assert fits == [(3,)]
    factor[0] = 3.0
    with pytest.raises(StudyError, match="no longer computes"):
        result.extend(vary={"s": [3]})
