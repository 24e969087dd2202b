"""Verdicts, tipping points, and which prior matters."""

import tomllib

import arviz_stats
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.reparam import LocScaleReparam
from scipy import optimize, stats

import sensitivity
from sensitivity.stats import sobol
from sensitivity.study.decisions import Decision, Estimate
from tests import support
from tests.public_facts import PRIORSENSE
from tests.support import all_ok, assert_close, planned


class Fixed:
    def __init__(self, **columns):
        self.columns = columns

    def statistic(self, column, quantity):
        return Estimate(*self.columns[column])

    def log_bayes_factor(self, numerator, denominator):
        return Estimate(np.log(4) * (1 if numerator == "full" else -1), 0.01)


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ("P(mu > 0) > 0.9", "holds"),
        ("P(mu > 0) > 0.95", "undetermined"),
        ("0.99 < P(mu > 0)", "fails"),
        ("lower(mu) > 0 and upper(mu) < 0.5", "fails"),
        ("lower(mu) > 0 or upper(mu) < 0.5", "holds"),
        ("median(mu) > 0", "undetermined"),
        ("BF(full, null) > 3", "holds"),
        ("BF(null, full) < 1 / 5", "fails"),
        ("ROPE(mu) == accept", "holds"),
        ("ROPE(mu) == reject", "fails"),
        ("ROPE(nu) == undecided", "holds"),
        ("ROPE(xi) == reject", "holds"),
        ("ROPE(edge) == accept", "undetermined"),
    ],
)
def test_verdicts(rule, verdict):
    source = Fixed(
        mean=(0.96, 0.005),
        lower=(0.2, 0.01),
        upper=(0.8, 0.01),
        median=(9, 0.1, "unreliable", "R-hat"),
    )
    rope = {"mu": (-1, 1), "nu": (0, 0.5), "xi": (-0.1, 0.1), "edge": (0.19, 1)}
    assert Decision(rule, rope, ["full", "null"]).assess(source).verdict == verdict


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("Pr(mu > 0) > 0.9", "Did you mean 'P'"),
        ("P(mu > 0) > 95", "compared with 95"),
        ("BF(full, nul) > 3", "Did you mean 'null'"),
        ("ROPE(mu) == accept", r"\[rope\]"),
        ("mu > 0", "Write it like"),
        ("P(mu) > 0.5", "needs an event"),
    ],
)
def test_bad_rules(rule, message):
    with pytest.raises(sensitivity.StudyError, match=message):
        Decision(rule, {}, ["full", "null"])


MARGINS = {
    "benefit": lambda m, s: support.normal_posterior(2.5, 1, m, s).sf(0) - 0.95,
    "clear": lambda m, s: support.normal_posterior(2.5, 1, m, s).ppf(0.025),
    "evidence": lambda m, s: (
        support.normal_evidence(2.5, 1, m, s) - stats.norm.logpdf(2.5) - np.log(3)
    ),
    "act": lambda m, s: (
        1 - (lambda p: p.var() + (p.mean() - 2) ** 2)(support.normal_posterior(2.5, 1, m, s)) / 20
    ),
}


@pytest.fixture(scope="module")
def conjugate():
    return sensitivity.sweep(
        support.normal_mean,
        {"y": 2.5},
        vary={
            "s": {"base": 3, "range": [0.3, 30], "log": True},
            "m": {"base": 0, "range": [-2, 2]},
        },
        hypotheses={"null": "mu == 0"},
        decisions={
            "benefit": "P(mu > 0) > 0.95",
            "clear": "lower(mu) > 0",
            "evidence": "BF(full, null) > 3",
            "act": "mean((mu - 2) ** 2) < mean(20 + 0 * mu)",
        },
    )


def test_no_verdict_is_wrong(conjugate):
    rows = conjugate.decisions()
    exact = np.array([MARGINS[row.decision](row.m, row.s) for row in rows.itertuples()])
    assert (exact[rows["verdict"] == "holds"] > 0).all() and (
        exact[rows["verdict"] == "fails"] < 0
    ).all()
    assert (rows["verdict"] == "undetermined").mean() < 0.1
    assert set(conjugate.summary()["quantity"]) == {"mu"}
    assert "benefit holds at the base but fails where" in str(conjugate).splitlines()[0]


def test_tipping_points_match_closed_forms(conjugate):
    rows = conjugate.tipping_points()
    tips = rows.dropna(subset="value").query("name == 's'")
    assert tips["decision"].tolist() == ["benefit", "clear", "evidence", "evidence"]
    all_ok(rows)
    for row in tips.itertuples():
        exact = optimize.brentq(
            lambda s, row=row: MARGINS[row.decision](0, s), row.value / 1.6, row.value * 1.6
        )
        assert_close(row.value, (row.upper - row.lower) / 3.92, exact)
        assert row.upper / row.lower < 1.3
    assert tips.iloc[-1][["range_low", "range_high"]].tolist() == pytest.approx(
        tips["value"].iloc[-2:].tolist()
    )
    assert rows.query("decision == 'act'")["finding"].str.startswith("holds throughout").all()


def test_the_nearest_overturning_prior(conjugate):
    u, v = np.meshgrid(*[np.linspace(0, 1, 801)] * 2)
    distances, rows = np.hypot(u - 0.5, v - 0.5), conjugate.nearest_prior().set_index("decision")
    for name in ("benefit", "evidence"):
        row, exact = rows.loc[name], distances[MARGINS[name](4 * u - 2, 0.3 * 100**v) < 0].min()
        # The direction is noisy too, which can only lengthen the distance, in second order.
        assert_close(
            row["distance"], (row["upper"] - row["lower"]) / 3.92, exact, slack=0.01 * exact
        )
    assert np.isnan(rows.loc["act", "distance"])


@pytest.mark.slow
@support.unweighed_modes()
def test_a_search_through_unreliable_priors_does_not_read_as_robustness():
    result = support.quick_sweep(
        support.heavy_conflict, vary={"m": [0, 40]}, decisions={"small": "mean(mu) < 100"}
    )
    for table in (result.tipping_points(), result.nearest_prior()):
        assert table["status"].tolist() == ["unreliable"]


def test_sobol_indices_match_quadrature(conjugate):
    u = (np.arange(400) + 0.5) / 400
    m, s = np.meshgrid(4 * u - 2, 0.3 * 100**u)
    surfaces = {
        "mu": support.normal_posterior(2.5, 1, m, s).mean(),
        "log BF(full, null)": MARGINS["evidence"](m, s),
    }
    for quantity, values in surfaces.items():
        rows = conjugate.importance().set_index("quantity").loc[quantity]
        first = np.array([values.mean(1).var(), values.mean(0).var()]) / values.var()
        assert rows["name"].tolist() == ["s", "m"] and (rows["total_mcse"] < 0.05).all()
        assert_close(rows["first_order"], rows["first_order_mcse"], first)
        assert_close(rows["total"], rows["total_mcse"], 1 - first[::-1])
    assert conjugate.plot_importance("mu").get_yticklabels()[0].get_text() == "s"


def test_sobol_indices_of_the_ishigami_function_among_idle_names():
    points = stats.qmc.Sobol(12, rng=0).random(1024)
    x = np.pi * (2 * points.T - 1)
    noise = np.random.default_rng(0).normal(0, 0.5, 1024)
    values = np.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * np.sin(x[1]) ** 2 + noise
    found = sobol.indices(points, [None] * 12, values[:, None], np.array([0.5]), seed=0)
    assert_close(
        found.first_order[0], found.first_order_error[0], [0.3139, 0.4424, *[0] * 10], slack=1e-4
    )
    assert_close(
        found.total[0], found.total_error[0], [0.5576, 0.4424, 0.2437, *[0] * 9], slack=1e-4
    )


@pytest.mark.slow
def test_nothing_is_ranked_where_nothing_moves():
    vary = {"s": [10, 20, 40], "m": [0, 1, 2]}
    result = support.quick_sweep(
        support.normal_mean, {"y": 1.0, "se": 0.01}, vary=vary, importance=True
    )
    rows = result.importance()
    assert rows["total"].isna().all() and rows["reason"].str.contains("noise").all()


def test_constants_are_found_and_standardising_sites_left_out():
    def model(x, y):
        b = numpyro.sample("b", dist.Normal(0, 1).expand([2]))
        cuts = numpyro.sample("cuts", dist.Normal(jnp.array([-1.0, 1.0]), 2))
        tau = numpyro.sample("tau", dist.TruncatedNormal(1, 2, low=0))
        z = numpyro.sample("z", dist.Normal(0, 1).expand([3]))
        with numpyro.handlers.reparam(config={"u": LocScaleReparam(0)}):
            u = numpyro.sample("u", dist.Normal(0, tau))
        numpyro.sample("y", dist.Poisson(jnp.exp(x @ b + tau * z + u + cuts.sum())), obs=y)

    study = {"model": model, "data": {"x": np.ones((3, 2)), "y": [1, 2, 3]}}
    plan = planned(**study, vary=None)
    assert list(plan.axes) == [
        "b_loc",
        "b_scale",
        "cuts_loc_0",
        "cuts_loc_1",
        "cuts_scale",
        "tau_loc",
        "tau_scale",
    ]
    assert plan.axes["cuts_loc_0"].limits == (-3, 1) and plan.axes["b_scale"].limits == (0.25, 4)
    assert set(plan.automatic["left_out"]) == {"z", "u", "u_decentered"}
    assert plan.notes() == []
    edited = planned(**study | tomllib.loads(plan.automatic["block"]))
    assert edited.table().equals(plan.table())


def test_a_rival_keeps_its_own_prior_when_constants_are_found():
    rival = {"wide": lambda y: support.normal_mean(y, s=9.0)}
    plan = planned(support.normal_mean, {"y": 1.0}, hypotheses=rival, vary=None)
    assert plan.settings[0].fits["wide"].structure.inspect().priors == {"mu": "Normal(0, 9)"}


@pytest.mark.slow
def test_power_scaling_finds_the_conflict_that_arviz_finds():
    def model(y):
        mu, sigma = (
            numpyro.sample("mu", dist.Normal(0, 1)),
            numpyro.sample("sigma", dist.HalfNormal(2.5)),
        )
        numpyro.sample("y", dist.Normal(mu, sigma), obs=y)

    result = support.quick_sweep(model, PRIORSENSE.rebuilt(), vary={}, power_scaling=True)
    rows, tree = result.power_scaling(), result.to_arviz()
    assert (
        rows["diagnosis"].tolist() == ["prior-data conflict"] * 2 and rows["pareto_k"].notna().all()
    )
    for group in ("prior", "likelihood"):
        theirs = arviz_stats.psense(tree, group=group)
        # ArviZ smooths the weights' tail, which moves the result by a little.
        assert rows[group].tolist() == pytest.approx(
            [theirs[name].item() for name in ("mu", "sigma")], rel=0.03
        )


@pytest.mark.slow
def test_power_scaling_does_not_depend_on_the_parameterisation():
    # With tau held away from 0, the centred form has no funnel and can be sampled.
    study = {
        "priors": {"tau": "LogNormal(1.8, 0.4)"},
        "vary": {},
        "ess": 4000,
        "power_scaling": True,
    }
    rows = [
        support.quick_sweep(model, support.SCHOOLS, **study).power_scaling()[:2]
        for model in (support.schools, support.centred_schools)
    ]
    assert {*rows[0]["status"], *rows[1]["status"]} == {"ok"}
    for group in ("prior", "likelihood"):
        assert_close(
            rows[0][group], np.hypot(*(each[f"{group}_mcse"] for each in rows)), rows[1][group]
        )
