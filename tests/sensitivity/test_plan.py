"""How a study becomes settings, and how bad input is refused. Nothing here samples."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

from sensitivity import StudyError
from tests.support import SCHOOLS, binomial, normal_mean, planned, schools


def plan(model=schools, data=SCHOOLS, **study):
    return planned(model, data, **study)


def discrete():
    numpyro.sample("switch", dist.Poisson(0.5))


def subsampled():
    with numpyro.plate("rows", 10, subsample_size=5):
        numpyro.sample("x", dist.Normal(0, 1))


def derived(y=None):
    sigma = numpyro.sample("sigma", dist.HalfNormal(1))
    numpyro.sample("y", dist.Normal(0, numpyro.deterministic("twice", 2 * sigma)), obs=y)


def broken():
    raise KeyError("oops")


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"prior": {}}, "Unknown key 'prior'. Did you mean 'priors'"),
        ({"run": {"sead": 1}}, "'run'.*Did you mean 'seed'"),
        ({"run": {"mass": 95}}, "run.mass.*less than 1"),
        ({"design": "sobel"}, "Did you mean 'sobol'"),
        ({"design": "sobol"}, "need a size"),
        ({"focus": "mu, tau"}, "Unknown quantity 'mu, tau'"),
        ({"checks": {"statistics": "min(y), max(y)"}}, "must give one number"),
        ({"decisions": {"d": "P(exp(mu)) > 0.9"}}, "P needs an event"),
        ({"decisions": {"d": "P(-mu) > 0.9"}}, "P needs an event"),
        ({"decisions": {"d": f"mean(mu) > 0{' ' * 10_000}and sd(mu) < 1"}}, "10,000 characters"),
        ({"priors": {"tua": "HalfNormal(1)"}}, "Unknown site 'tua'.*Did you mean 'tau'"),
        ({"priors": {"mu": "Normall(0, 1)"}}, "Did you mean 'Normal'"),
        ({"priors": {"mu": "Normal(0, mu_s)"}}, "Unknown name 'mu_s'.*Did you mean 'mu_sd'"),
        ({"priors": {"mu": "Normal(tau, 1)"}}, "Unknown name 'tau'"),
        ({"priors": {"mu": "Normal(0, -1)"}}, "scale of Normal must be positive"),
        ({"priors": {"mu": "Poisson(1)"}}, "discrete"),
        ({"priors": {"mu": "3"}}, "not a distribution"),
        ({"priors": {"y": "Normal(0, 1)"}}, "'y' is observed"),
        ({"priors": {"z[8]": "Normal(0, 1)"}}, "counted from 0"),
        ({"priors": {"z": "Normal([0, 1], 1)"}}, r"shape \(2,\)"),
        ({"priors": {"z[1]": "Flat()", "z[1], mu": "Normal(0, 1)"}}, "two priors"),
        ({"vary": {"tau_scal": [1, 2]}}, "Did you mean 'tau_scale'.*changes nothing"),
        ({"vary": {"tau": [1, 2]}}, "is a site"),
        ({"vary": {"mu_sd": [1, 2]}, "priors": {"mu": "Normal(0, 1)"}}, "'mu_sd' changes nothing"),
        ({"vary": {"sd": [1, 2]}, "priors": {"mu": "Normal(0, sd)"}}, "prior_sd"),
        ({"vary": {"tau_scale": [1, 2, -3]}}, "'tau'.*when tau_scale = -3"),
        ({"vary": {"a": [1, -0.5]}, "priors": {"tau": "Gamma(a, 1)"}}, "when a = -0.5"),
        ({"vary": {"a": [1, 9]}, "priors": {"mu": "Uniform(a, 5)"}}, "lower bound.*a = 9"),
        ({"vary": {"v": [1, -1]}, "priors": {"mu": "Normal(0, variance=v)"}}, "v = -1"),
        (
            {
                "vary": {"w": [0.5, 2]},
                "priors": {"mu": "Mixture([w, 1 - w], [Normal(0, 1), Normal(0, 9)])"},
            },
            "w = 2",
        ),
        ({"vary": {"mu_sd": {"range": [0, 1], "log": True}}}, "above 0"),
        ({"vary": {"mu_sd": [1, np.nan]}}, "finite"),
        ({"vary": {"mu_sd": ["1", "2"]}}, "mu_sd is the text '1', not a number"),
        ({"vary": {"focus": ["mu"]}}, "move it above the first"),
        ({"earlier": {"data": SCHOOLS, "power": -1}}, "'earlier'.*at least 0"),
        ({"focus": ["muu"]}, "Did you mean 'mu'"),
        ({"exclude": ["zz"]}, "Did you mean 'z'"),
        ({"quantities": {"q": "mu + tao"}}, "Did you mean 'tau'"),
        ({"scenarios": {"s": {"values": {"mu_s": 1}}}}, "Did you mean 'mu_sd'"),
        ({"scenarios": {"s": {"priors": {"muu": "Flat()"}}}}, "Did you mean 'mu'"),
        ({"hypotheses": {"h": "muu == 0"}}, "Did you mean 'mu'"),
        (
            {"data": {"y": SCHOOLS["y"], "sigmas": SCHOOLS["sigma"]}},
            "'sigma'.*Did you mean 'sigmas'",
        ),
        ({"data": SCHOOLS | {"y": [1.0, np.nan] * 4}}, r"non-finite.*y\[1\] is nan"),
        ({"model": binomial, "data": {"k": 11, "n": 10}}, "must lie in its support"),
        ({"model": discrete, "data": None}, "'switch' is a discrete latent"),
        ({"model": subsampled, "data": None}, "'rows' is subsampled"),
        ({"model": derived, "data": {"score": 1.0}}, "Nothing fills the model's argument 'y'"),
        ({"model": derived, "data": {"y": 1.0}, "hypotheses": {"h": "twice == 1"}}, "derived"),
        ({"model": derived, "data": {"y": 1.0}, "priors": {"sigma": "Normal(0, 1)"}}, "Truncated"),
        ({"model": broken, "data": None}, "line .*test_plan.py. KeyError"),
    ],
)
def test_bad_input_names_its_cause(study, message):
    with pytest.raises(StudyError, match=message):
        plan(**study)


def test_masked_and_unused_gaps_are_accepted():
    def model(y, unused):
        mu = numpyro.sample("mu", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(mu, 1).mask(~np.isnan(y)), obs=y)

    assert plan(model, {"y": np.array([1.0, np.nan]), "unused": np.inf}).settings


def test_scenarios_cross_only_the_names_that_they_use():
    made = plan(
        vary={"tau_scale": [5, 1, 25], "mu_sd": [5, 1]},
        scenarios={
            "sceptic": {"priors": {"mu": "Normal(0, 1)"}},
            "pinned": {"values": {"mu_sd": 2}},
        },
        hypotheses={"null": "mu == 0"},
    )
    table = made.table().set_index("scenario")
    assert table.index.value_counts().to_dict() == {"base": 6, "sceptic": 3, "pinned": 3}
    assert table.loc["sceptic", "mu_sd"].isna().all() and (table.loc["pinned", "mu_sd"] == 2).all()
    assert [len(structure.hyper) for structure in made.structures] == [9, 3, 3]


def test_a_base_off_the_grid_adds_one_setting_and_a_note():
    made = plan(
        priors={"tau": "HalfNormal(t)"},
        vary={"t": {"base": 3, "range": [1, 2], "n": 2}, "mu_sd": [7]},
    )
    assert made.table()["t"].tolist() == [3, 1, 2]
    assert made.notes() == [
        "The base prior for tau is HalfNormal(3); the model's code has HalfCauchy(5).",
        "The base has mu_sd = 7; the model's code has 5.0.",
    ]


def test_an_explicit_table_of_settings():
    table = pd.DataFrame({"m": [0, 1, 1], "s": [1.0, 1.0, 3.0]})
    assert plan(normal_mean, {"y": 1.0}, design=table).table()[["m", "s"]].equals(table)


def test_a_value_that_sets_a_shape_makes_one_structure_each():
    def spline(knots, scale, link, frame):
        assert link == "log" and isinstance(frame, pd.DataFrame)
        numpyro.sample("w", dist.Normal(jnp.zeros(knots), scale))

    made = plan(
        spline, {"link": "log", "frame": pd.DataFrame()}, vary={"knots": [2, 4], "scale": [1, 2, 3]}
    )
    assert [(s.model.size, len(s.hyper)) for s in made.structures] == [(2, 3), (4, 3)]


def test_ordered_cutpoints_are_varied_automatically():
    def ordinal(y):
        ordered = dist.transforms.OrderedTransform()
        prior = dist.TransformedDistribution(dist.Normal(0, 1).expand([2]), ordered)
        numpyro.sample("y", dist.OrderedLogistic(0.0, numpyro.sample("c", prior)), obs=y)

    made = planned(ordinal, {"y": [0, 1, 2]}, vary=None)
    assert list(made.axes) == ["c_loc", "c_scale"]


def test_residuals_of_one_model_are_the_same_data():
    def residual(y, offset=0.0, form="plain"):
        mu, s = numpyro.sample("mu", dist.Normal()), numpyro.sample("s", dist.HalfNormal())
        values = y if form == "plain" else np.log(y)
        numpyro.sample("e", dist.Normal(0, s), obs=values - offset - mu)

    made = plan(
        residual,
        {"y": [1.0, 2.0]},
        vary={"offset": [0, 1]},
        hypotheses={"null": "mu == 0", "rival": lambda y: residual(2 * y)},
        scenarios={"logs": {"values": {"form": "log"}}},
    )
    base, shifted, logs, _ = (setting.fits for setting in made.settings)
    assert all(fits["full"].has_data_of(fits["null"]) for fits in (base, shifted, logs))
    others = base["rival"], shifted["full"], shifted["null"], logs["null"]
    assert not any(map(base["full"].has_data_of, others))
