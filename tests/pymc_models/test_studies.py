"""What a study can do with a PyMC or Bambi model."""

import os
import subprocess
import sys

import cloudpickle
import jax
import numpy as np
import pytest
from scipy import stats

import sensitivity
from priors.checking import run_once
from priors.errors import StudyError
from sensitivity.study.plan import Plan
from sensitivity.study.spec import make_study
from tests.support import ROOT, all_ok, assert_close, assert_matches, built, quick_sweep

pm, bmb = pytest.importorskip("pymc"), pytest.importorskip("bambi")

from tests.pymc_models.idioms import FRAME, IDIOMS, X, Y  # noqa: E402


def plan_of(model, **study):
    return Plan(make_study({"model": model, **study}))


def log_parts(model, position, hyper=()):
    return run_once(model.log_parts, np.array(position, float), np.array(hyper, float))


def test_data_can_be_varied_and_predicted_at_and_the_model_stays_as_it_was():
    with pm.Model() as model:
        x = pm.Data("x", X, dims="row")
        slope = pm.Normal("slope", 0, pm.Data("s", 1.0))
        # With no skew this is a normal, which takes PyMC's own density, mean and sampler.
        pm.SkewNormal("y", mu=slope * x, sigma=2, alpha=0, observed=Y, dims="row")
    before = model.str_repr(), list(model.named_vars), jax.config.jax_enable_x64
    result = sensitivity.sweep(
        model, vary={"s": [1, 0.1]}, predictions={"new": {"data": {"x": [3.0]}}}, importance=False
    )
    assert (model.str_repr(), list(model.named_vars), jax.config.jax_enable_x64) == before
    assert model["s"].get_value() == 1 and np.array_equal(x.get_value(), X)

    summary, s = result.summary(), np.array([1, 0.1])
    precision = 1 / s**2 + X @ X / 4
    mean, sd = X @ Y / 4 / precision, precision**-0.5
    assert_matches(summary.query("quantity == 'slope'"), stats.norm(mean, sd))
    assert_matches(summary.query("quantity == 'new[0]'"), stats.norm(3 * mean, 3 * sd))
    rows = all_ok(result.checks(0)).query("statistic == 'mean'")
    spread = np.hypot(X.mean() * np.array([1, sd[0]]), 2 / np.sqrt(len(X)))
    exact = stats.norm([0, mean[0] * X.mean()], spread).sf(Y.mean())
    assert_close(rows["tail_probability"], rows["mcse"], exact)


def test_the_evidence_of_ordered_variables_has_a_normalised_prior():
    y, gaps = np.array([0.3, 0.9]), np.array([1.0, -1.0])
    with pm.Model() as model:
        means = pm.Data("gap", 1.0) * np.array([0, 1])
        rising = pm.Normal("rising", means, 1, transform=pm.distributions.transforms.ordered)
        pm.Normal("y", rising, 1, observed=y)
    evidence = all_ok(quick_sweep(model, vary={"gap": gaps}).evidence())
    free = stats.norm(0, 2**0.5).logpdf([y[0] + 0 * gaps, y[1] - gaps]).sum(0)
    exact = free + stats.norm.logcdf((gaps + y[1] - y[0]) / 2) - stats.norm.logcdf(gaps / 2**0.5)
    assert_close(evidence["log_evidence"], evidence["mcse"], exact)


def test_the_automatic_sweep_finds_the_constants_and_coordinates_name_the_quantities():
    plan = plan_of(IDIOMS["coordinates"](), design="one-at-a-time")
    assert plan.study.priors == {
        "sd": "HalfNormal(sd_scale)",
        "cuts": "Ordered(Normal(cuts_loc, cuts_scale), 2)",
        "slope": "Normal(slope_loc, slope_scale)",
    }
    assert plan.base["cuts_scale"] == 2 and "effect[c]" in plan.structures[0].shown
    assert [level.site for level in plan.structures[0].model.levels] == ["effect"]


def test_a_draw_as_bambi_stores_it_has_bambis_density():
    bambi_model = bmb.Model("y ~ poly(x, 2) + kind + x:g + (0 + kind | g)", FRAME)
    model = built(
        bambi_model, None, priors={"Intercept": "Normal(1, 2)", "poly(x, 2)[1]": "Flat()"}
    )
    assert not bambi_model.built
    bambi_model.set_priors({"Intercept": bmb.Prior("Normal", mu=1, sigma=2)})
    bambi_model.build()
    inner = bambi_model.backend.model
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pm.pytensorf.pytensor.config, "mode", "FAST_COMPILE")
        raw = pm.sample_prior_predictive(1, inner, [v.name for v in inner.unobserved_RVs], 0)
    raw["posterior"] = raw["prior"]
    draw = {name: value.to_numpy()[0, 0] for name, value in raw["posterior"].data_vars.items()}
    fit = bambi_model.backend._clean_results(raw, True, False)["posterior"]
    values = {name: value.to_numpy()[0, 0] for name, value in fit.data_vars.items()}
    values |= {
        "poly(x, 2)[1]": values["poly(x, 2)"][1],
        "poly(x, 2)[others]": values["poly(x, 2)"][:1],
    }
    assert all(values[name].shape == shape for name, shape in model.value_shapes.items())
    position = run_once(model.position_of, {k: values[k] for k in model.value_shapes}, np.zeros(0))
    exact = stats.norm(draw["mu"], draw["sigma"]).logpdf(Y).sum()
    assert log_parts(model, position)[1] == pytest.approx(exact)


def test_a_walk_is_standardised_and_found_again_from_its_values():
    model = built(IDIOMS["volatility"](), None)
    assert [level.site for level in model.levels] == ["level_walk"]
    values = {"step": np.array(0.3), "level": Y, "nu": np.array(4.0)}
    position = run_once(model.position_of, values, np.zeros(0))
    np.testing.assert_allclose(run_once(model.quantities, position, np.zeros(0)), [0.3, *Y, 4])


def test_a_functions_arguments_are_varied_without_compiling_unless_they_steer_it():
    def model(y, scale, centre, wide):
        with pm.Model() as made:
            sd = pm.Data("sd", scale) * (10 if wide == 1 else 1)
            pm.Normal("y", pm.Normal("mu", centre, sd), pm.Data("noise", 1.0), observed=y)
        return made

    vary = {"scale": [1, 2], "centre": [0, 3], "noise": [1, 4], "wide": [0, 1]}
    plan = plan_of(model, data={"y": Y}, vary=vary)
    assert plan.variants["base"]["full"].compiled_in == ["wide"]
    key = plan.settings[-1].fits["full"]
    exact = stats.norm(3, 20).logpdf(0.5), stats.norm(0.5, 4).logpdf(Y).sum()
    np.testing.assert_allclose(log_parts(key.structure.model, [0.5], key.hyper), exact)


def test_text_reaches_a_formula_as_text(tmp_path):
    FRAME.assign(notes=[1, None] * 12).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "model.py").write_text(
        "import bambi as bmb, pandas as pd\n"
        "def whole(data): return bmb.Model('y ~ kind', data)\n"
        "def columns(y, kind): return whole(pd.DataFrame({'y': y, 'kind': kind}))\n"
        "def gaps(data): return bmb.Model('y ~ notes', data)\n"
    )

    def shown(name):
        study = make_study({"model": f"model.py:{name}", "data": "rows.csv", "vary": {}}, tmp_path)
        return Plan(study).structures[0].shown

    assert shown("whole") == shown("columns") == ["sigma", "kind[mid]", "kind[top]", "Intercept"]
    with pytest.raises(StudyError, match="'notes' could not be read"):
        shown("gaps")


def test_data_that_the_model_would_ignore_are_refused():
    with pytest.raises(StudyError, match="holds its own data"):
        plan_of(IDIOMS["switchpoint"](), vary={}, scenarios={"less": {"data": FRAME[:9]}})


def test_another_process_gets_the_same_model_and_keeps_its_configuration(tmp_path):
    model = built(IDIOMS["mixture"](), None)
    (tmp_path / "model").write_bytes(cloudpickle.dumps(model))
    script = f"""
import pickle, sys, jax, sensitivity.api
assert not {{"pymc", "pytensor", "bambi"}} & set(sys.modules)
from tests.pymc_models.idioms import IDIOMS
from tests.support import built
sent = pickle.load(open({str(tmp_path / "model")!r}, "rb"))
print(sent.identity.name, built(IDIOMS["mixture"](), None).identity.name, jax.config.jax_enable_x64)
import pytensor.link.jax.dispatch
print(jax.config.jax_enable_x64)  # as PyMC's own JAX samplers expect
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_ENABLE_X64": "0"}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=environment
    )
    assert done.stdout.split() == [*[model.identity.name] * 2, "False", "True"], done.stderr
