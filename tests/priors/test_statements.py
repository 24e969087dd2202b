"""A model's priors, likelihood and source, as a report states them."""

import functools
import linecache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from numpyro.contrib.hsgp.approximation import hsgp_squared_exponential
from numpyro.infer.reparam import LocScaleReparam, TransformReparam

import sensitivity
from sensitivity.analyses.stating import scenario_of, sites_reached, source_code
from sensitivity.results.sharing import without_observations
from sensitivity.study.plan import Plan
from sensitivity.study.spec import make_study
from tests.support import quick_sweep

Y = np.array([0.3, -1.2, 0.8, 2.9])
DATA = {"y": Y, "se": np.array([1.5, 2.5, 3.5, 4.5]), "group": np.array([1, 0, 2, 1])}


def plan_of(model, data=DATA, **study):
    return Plan(make_study({"model": model, "data": data, "vary": {}, **study}))


def statements_of(model, **study):
    found = plan_of(model, **study).structures[0].inspect().statements
    return found.priors | found.likelihood


def centred(y, se, mu_sd=5.0, tau_scale=5.0):
    mu = sample("mu", dist.Normal(0, mu_sd))
    tau = sample("tau", dist.HalfCauchy(tau_scale))
    with numpyro.plate("schools", len(y)):
        theta = sample("theta", dist.Normal(mu, tau))
        sample("obs", dist.Normal(theta, se), obs=y)


decentred = handlers.reparam(centred, config={"theta": LocScaleReparam(0)})


@pytest.mark.parametrize("model", [centred, decentred])
def test_a_hierarchy_is_listed_in_order_with_its_parents(model):
    assert list(statements_of(model).items()) == [
        ("mu", "Normal(0, 5)"),
        ("tau", "HalfCauchy(5)"),
        ("theta", "Normal(mu, tau)"),
        ("obs", "Normal(theta, se)"),
    ]


def test_only_a_copy_of_a_site_is_written_as_the_site():
    def model(y, group):
        sds = sample("sds", dist.HalfNormal(1).expand([3]))
        m = sample("m", dist.Gamma(2, 1))
        sample("floored", dist.Normal(jnp.abs(m), jnp.maximum(m, 1e-9)))
        a = sample("a", dist.Normal(m * jnp.ones(3), sds[2]))
        b = numpyro.deterministic("b", a * sds)
        sample("c", dist.Normal(jnp.take(b, group), sds[:2].sum()))
        shifted = dist.transforms.AffineTransform(m, sds[0])
        with handlers.reparam(config={"d": TransformReparam()}):
            sample("d", dist.TransformedDistribution(dist.Normal(), shifted))
        sample("e", dist.TruncatedNormal(m, 2, high=3))
        sample("f", dist.MultivariateNormal(a, scale_tril=jnp.diag(sds)))
        sample("y", dist.Normal(b[group] + m, np.abs(y) + 1), obs=y)

    assert statements_of(model) == {
        "sds": "HalfNormal(1)",
        "m": "Gamma(2, 1)",
        "floored": "Normal(f(m), f(m))",
        "a": "Normal(m, sds[2])",
        "c": "Normal(b[group], f(sds))",
        "d": "Transformed(Normal(0, 1), AffineTransform(m, sds[0]))",
        "e": "Truncated(Normal(m, 2), high=3)",
        "f": "MultivariateNormal(a, scale_tril=f(sds))",
        "y": "Normal(f(m, b), [4 values])",
    }


def step(rho, noise, before, now):
    level = sample("level", dist.Normal(rho * before, 0.5))
    sample("y", dist.Normal(level, noise), obs=now)
    return level, None


def looped(y, move=step):
    rho, noise = sample("rho", dist.Uniform(-1, 1)), sample("noise", dist.Exponential(2))
    scan(functools.partial(move, rho, noise), 0.0, jnp.asarray(y))


def test_a_scan_is_followed_inside():
    found = statements_of(looped)
    assert (found["level"], found["y"]) == ("Normal(f(rho, level), 0.5)", "Normal(level, noise)")
    inner = handlers.reparam(step, config={"level": LocScaleReparam(0)})
    found = statements_of(functools.partial(looped, move=inner))
    assert found["level"] == "Normal(…)" and "level_decentered" not in found


def test_compound_priors_and_prior_factors_are_listed():
    def model(y):
        b = sample("b", dist.Normal(0, 1).expand([4]))
        sample("soft", dist.Normal(b.sum(), 0.1), obs=0.0)
        sample("y", dist.Normal(b, 1), obs=y)

    priors = {"b": "Horseshoe(global_scale=global_scale)"}
    study = {"priors": priors, "vary": {"global_scale": [0.25, 1]}, "factors": {"soft": "prior"}}
    assert plan_of(model, **study).structures[0].inspect().priors == {
        "b": "Horseshoe(global_scale=0.25)",
        "soft": "Normal(f(b), 0.1)",
    }


def test_templates_hold_a_name_only_where_it_is_the_parameter():
    def model(y, s=1.0, t=1.0, same=1.0, noise=1.0, df=3, kind="normal"):
        a = sample("a", dist.Normal(1.0, s * jnp.ones(2)))
        b = sample("b", dist.Normal(a[0], t))
        # At the base, this is equal to the name.
        c = sample("c", dist.Normal(s, same**2))
        d = sample("d", (dist.Normal if kind == "normal" else dist.Cauchy)(0, t))
        e = sample("e", dist.Normal(0, 1))
        sample("y", dist.StudentT(int(df), b + c + d + e, noise), obs=y)

    vary = {name: [1.0, 2.0] for name in ("s", "t", "same", "noise", "w")}
    vary |= {"df": [3, 5], "kind": ["normal", "cauchy"]}
    plan = plan_of(model, vary=vary, priors={"e": "Laplace(0, 2 * w)"}, design="one-at-a-time")
    assert scenario_of(plan, "base")["templates"] == {
        "a": "Normal(1, s)",
        "b": "Normal(a[0], t)",
        "e": "Laplace(0, 2 * w)",
    }
    assert sites_reached(plan) == {
        "s": ["a", "c"],
        "t": ["b", "d"],
        "same": ["c"],
        "noise": [],
        "w": ["e"],
        "df": [],
        "kind": ["d"],
    }


def test_a_shared_result_masks_data_in_the_likelihood_and_in_templates():
    def model(y, s=3.0):
        sample("y", dist.Normal(sample("m", dist.Normal(y.max(), s)), y.std()), obs=y)

    result = quick_sweep(model, DATA, vary={"s": [3.0, 6.0]}, summary_only=True)
    assert result.about["scenarios"]["base"]["templates"] == {"m": "Normal(2.9, s)"}
    assert result.about["axes"]["s"]["sites"] == ["m"] and result.about["is_source_whole"]
    scenario = sensitivity.Result(*without_observations(result)).about["scenarios"]["base"]
    assert scenario["templates"] == {"m": "Normal(…, s)"}
    assert scenario["likelihood"] == {"y": "Normal(m, …)"}


@jax.jit
def link(x):
    return jnp.tanh(x)


def effect(name):
    return sample(name, dist.Normal())


def unused():
    return effect("never")


def general(y, scale):
    sample("y", dist.Normal(link(effect("m")), scale), obs=y)


particular = functools.partial(general, scale=2.0)


def wrapper(y, se):
    return handlers.reparam(centred, config={"theta": LocScaleReparam(0)})(y, se)


class Regression:
    def __init__(self):
        self.part = effect

    def __call__(self, y):
        sample("y", dist.Normal(self.part("m"), 1), obs=y)


def from_a_library(y):
    curve = hsgp_squared_exponential(jnp.arange(4.0), 1.0, 1.0, 5.0, 3)
    sample("y", dist.Normal(curve, 1), obs=y)


def log_likelihood(m, y):
    return -((y - link(m)) ** 2).sum()


@pytest.mark.parametrize(
    ("model", "starts", "is_whole"),
    [
        (wrapper, ["def wrapper", "def centred"], True),
        (decentred, ["def centred", "decentred = handlers.reparam"], True),
        (particular, ["def general", "@jax.jit\ndef link", "def effect", "particular ="], True),
        (Regression(), ["class Regression", "def effect"], True),
        (looped, ["def looped", "def step"], True),
        (from_a_library, ["def from_a_library"], False),
    ],
)
def test_the_source_has_all_of_the_users_code_and_no_other(model, starts, is_whole):
    code = plan_of(model).structures[0].model.code
    assert len(code.sources) == len(starts) and code.is_whole == is_whole
    assert code.sources[0].startswith(starts[0])
    assert all(any(text.startswith(start) for text in code.sources) for start in starts)


def test_a_log_likelihood_is_its_own_source():
    model = sensitivity.from_log_likelihood(log_likelihood, {"m": ()})
    code = plan_of(model, priors={"m": "Normal(0, 1)"}).structures[0].model.code
    assert code.is_whole and [text.count("def ") for text in code.sources] == [1, 1]


def test_cells_of_a_notebook_have_a_source_and_a_string_has_none(monkeypatch):
    cells = {
        "<cell-1>": "def part():\n    return sample('m', dist.Normal())\n",
        "<cell-2>": "def model(y):\n    sample('y', dist.Normal(part(), 1), obs=y)\n",
    }
    scope = {"sample": sample, "dist": dist}
    for name, text in cells.items():
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), scope)
    assert plan_of(scope["model"]).structures[0].model.code == (tuple(cells.values())[::-1], True)
    exec(cells["<cell-1>"], scope)
    assert plan_of(scope["model"]).structures[0].model.code == ((cells["<cell-2>"],), False)


def test_a_model_file_brings_its_helpers_from_beside_it(tmp_path):
    head = "import numpyro\nimport numpyro.distributions as dist\n"
    helper = "def level():\n    return numpyro.sample('m', dist.Normal())\n"
    model = "def model(y):\n    numpyro.sample('y', dist.Normal(priors.level(), 1), obs=y)\n"
    (tmp_path / "priors.py").write_text(head + helper)
    (tmp_path / "model.py").write_text(f"{head}import priors\n{model}")
    assert source_code(plan_of(f"{tmp_path}/model.py:model")) == ((model, helper), True)
