"""Restricted priors, priors with factors, and published Bayes factors."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.scipy.special import log_ndtr
from scipy import special, stats

from sensitivity.analyses.evidence import probabilities
from tests import support
from tests.public_facts import SLEEP_DIFFERENCES
from tests.support import all_ok, assert_close, planned, public_data, quick_sweep, slow


def assert_factors(result, exact):
    rows = result.bayes_factors()
    all_ok(rows)
    assert_close(rows["log_bf"], rows["mcse"], exact, slack=5e-4)


@pytest.mark.slow
def test_sleep():
    """The Bayes factors of the R package BayesFactor."""

    def t_test(d):
        variance = numpyro.sample(
            "variance", dist.ImproperUniform(dist.constraints.positive, (), ())
        )
        numpyro.factor("jeffreys", -jnp.log(variance))
        delta = numpyro.sample("delta", dist.Cauchy(0, 0.5**0.5))
        numpyro.sample("d", dist.Normal(delta * variance**0.5, variance**0.5), obs=d)

    hypotheses = {"null": "delta == 0", "positive": "delta > 0"}
    result = quick_sweep(
        t_test,
        {"d": SLEEP_DIFFERENCES},
        vary={},
        hypotheses=hypotheses,
        factors={"jeffreys": "prior"},
    )
    assert_factors(result, np.log([17.25888, 34.41694]))
    assert set(result.evidence()["status"]) == {"withheld"}


@pytest.mark.slow
def test_turtles():
    """The Bayes factor of Sinharay and Stern (2005)."""

    def survival(x, y, clutch=None):
        a = numpyro.sample("a", dist.Normal(0, 10**0.5).expand([2]))
        score = a[0] + a[1] * x
        if clutch is not None:
            share = numpyro.sample("share", dist.Uniform(0, 1))  # its odds have density (1 + v)^-2
            z = numpyro.sample("z", dist.Normal(0, 1).expand([clutch.max()]))
            score += jnp.sqrt(share / (1 - share)) * z[clutch - 1]
        numpyro.sample("y", dist.Bernoulli(logits=log_ndtr(score) - log_ndtr(-score)), obs=y)

    result = quick_sweep(
        lambda x, y: survival(x, y),
        public_data("turtles.csv"),
        vary={},
        hypotheses={"clutches": survival},
    )
    assert_factors(result, np.log(1.273))


def test_regions_stay_accurate_when_the_data_point_away():
    regions = {"negative": (-np.inf, 0), "small": (-0.1, 0.1), "squared": (7, 9)}
    result = quick_sweep(
        support.normal_mean,
        {"y": 8.0, "m": 2.0},
        vary={"s": [3, 6]},
        quantities={"gap": "(mu - 8) ** 2"},
        hypotheses={
            "point": "mu == 0",
            "negative": "mu < 0",
            "small": "-0.1 < mu < 0.1",
            "squared": "gap < 1",
        },
    )
    exact = []
    for s in (3, 6):
        full = support.normal_evidence(8, 1, 2, s) - stats.norm.logpdf(8)
        posterior, prior = support.normal_posterior(8, 1, 2, s), stats.norm(2, s)
        exact += [
            full,
            *(
                full + np.log(np.diff(posterior.cdf(r)) / np.diff(prior.cdf(r)))[0]
                for r in regions.values()
            ),
        ]
    assert_factors(result, exact)


@pytest.mark.slow
def test_order_and_equality():
    def groups(y):
        a = numpyro.sample("a", dist.Normal(0.5, 2))
        b = numpyro.sample("b", dist.Normal(jnp.array([0.0, -1.0]), 2))
        numpyro.sample("y", dist.Normal(jnp.array([a, *b]), 1), obs=y)

    y, centres = np.array([2.0, -2.0, 1.0]), np.array([0.5, 0, -1])
    hypotheses = {"equal": "b[0] == a", "order": "a < b[0]", "chain": "b[0] < b[1] < a"}
    result = quick_sweep(groups, {"y": y}, vary={}, hypotheses=hypotheses)
    each, posterior = (
        support.normal_evidence(y, 1, centres, 2),
        support.normal_posterior(y, 1, centres, 2),
    )

    def rising(means, sd, order):
        steps = np.diff(np.eye(3)[order], axis=0)
        return np.log(
            stats.multivariate_normal(-steps @ means, sd**2 * steps @ steps.T).cdf(
                np.zeros(len(steps))
            )
        )

    equal = stats.multivariate_normal([0.5, 0.5], 4 + np.eye(2)).logpdf(y[:2]) + each[2]
    shares = [
        rising(posterior.mean(), 0.8**0.5, order) - rising(centres, 2, order)
        for order in ([0, 1], [1, 2, 0])
    ]
    assert_factors(result, each.sum() - equal + np.array([0, *shares]))


@pytest.mark.slow
def test_ties_and_orders_in_any_spelling():
    y, se = np.array([1.2, 0.1, 0.3]), 0.25

    def groups(y):
        m = numpyro.sample("m", dist.Normal(0, 1).expand([3]))
        numpyro.sample("y", dist.Normal(m, se), obs=y)

    hypotheses = {
        "tie": "m[1] == m[2]",
        "first": "m[1] == m[2] > m[0]",
        "second": "m[0] < m[-1] and m[2] == m[1]",
        "between": "m[0] < m[2] < m[1]",
        "above the mean": "m[1] > mean(m) - 0.5",
    }
    rows = quick_sweep(groups, {"y": y}, vary={}, hypotheses=hypotheses).evidence()
    all_ok(rows)
    each = support.normal_posterior(y, se, 0, 1)
    mean, sd = each.mean(), each.std()[0]
    pair = support.normal_posterior(y[1:].mean(), se / 2**0.5, 0, 1)
    full = support.normal_evidence(y, se, 0, 1)
    tie = full[0] + stats.multivariate_normal(cov=1 + se**2 * np.eye(2)).logpdf(y[1:])
    ordered = (
        tie + np.log(2) + stats.norm.logcdf((pair.mean() - mean[0]) / np.hypot(pair.std(), sd))
    )
    x = np.linspace(-2, 3, 2001)[:, None]
    between = np.trapezoid(each.pdf(x)[:, 2] * each.cdf(x)[:, 0] * each.sf(x)[:, 1], x[:, 0])
    gaps = np.array([(mean[1] - mean.mean() + 0.5) / sd, 0.5]) / (2 / 3) ** 0.5
    exact = full.sum() + np.r_[0, np.log(6 * between), -np.diff(stats.norm.logcdf(gaps))]
    assert_close(rows["log_evidence"], rows["mcse"], [exact[0], tie, ordered, ordered, *exact[1:]])


def test_a_bound_that_another_site_moves_is_simulated():
    def pair(s):
        numpyro.sample("wide", dist.Normal(0, s))
        numpyro.sample("narrow", dist.Normal(0, 1e-3))

    for sign in "<>":
        # The share is 0 or 1 at almost every draw, so a few draws can make it look constant.
        model = (
            planned(pair, vary={"s": [9]}, hypotheses={"h": f"narrow {sign} wide"})
            .structures[1]
            .model
        )
        assert model.bounded == ("narrow",) and not model.has_fixed_region


def test_the_bargs_figures_and_swapping_sides():
    found = probabilities(np.log([10, 0.1]), 0.95)
    assert found["min_prior_probability"][0] == pytest.approx(0.655, abs=5e-4)
    assert 1 - found["min_prior_probability_denominator"][1] == pytest.approx(0.345, abs=5e-4)
    assert found["min_prior_probability"] == pytest.approx(
        found["min_prior_probability_denominator"][::-1]
    )
    assert found["posterior_at_0.25"] == pytest.approx(1 - found["posterior_at_0.75"][::-1])


@pytest.mark.slow
def test_swapping_two_hypotheses_inverts_their_bayes_factor():
    claims = {"low": "mu == 0", "high": "mu == 2"}
    first, second = (
        quick_sweep(support.normal_mean, {"y": 1.7}, vary={}, hypotheses=dict(order))
        .bayes_factors()
        .iloc[1]
        for order in (claims.items(), reversed(claims.items()))
    )
    assert (first["numerator"], second["numerator"]) == ("high", "low")
    assert first["log_bf"] == pytest.approx(-second["log_bf"]) == pytest.approx(1.4)
    assert first["min_prior_probability"] == pytest.approx(
        second["min_prior_probability_denominator"]
    )


def borrowing(k, n, a0):
    p = numpyro.sample("p", dist.Beta(1, 1))
    with numpyro.handlers.scale(scale=a0):
        numpyro.sample("earlier", dist.Binomial(40, p), obs=12)
    numpyro.sample("k", dist.Binomial(n, p), obs=k)


@pytest.mark.parametrize(
    "study",
    [
        slow({"model": borrowing, "factors": {"earlier": "prior"}}),
        slow(
            {
                "model": support.binomial,
                "priors": {"p": "PowerPrior(Beta(1, 1), Binomial(40, p), 12, a0)"},
            }
        ),
        {"model": support.binomial, "earlier": {"data": {"k": 12, "n": 40}, "power": "a0"}},
    ],
    ids=["scaled site", "PowerPrior", "earlier data"],
)
def test_borrowing_at_a_varied_power(study):
    result = quick_sweep(
        data={"k": 9, "n": 15}, vary={"a0": [0, 0.1, 0.5, 1]}, predictive_checks=True, **study
    )
    rows = result.evidence()
    a, b = 1 + 12 * rows["a0"], 1 + 28 * rows["a0"]
    all_ok(rows)
    assert_close(rows["log_evidence"], rows["mcse"], stats.betabinom(15, a, b).logpmf(9))
    support.assert_matches(result.rows("p"), stats.beta(a + 9, b + 6))
    prior = result.draws("p", 3, "prior")
    assert_close(prior.mean(), prior.std() / np.sqrt(prior.size / 2), 13 / 42)


@pytest.mark.slow
def test_an_unclassified_power_is_asked_about():
    result = quick_sweep(borrowing, {"k": 9, "n": 15}, vary={"a0": [0.5, 1]})
    for table in (result.evidence(), result.bayes_factors()):
        assert (
            set(table["status"]) == {"withheld"}
            and table["reason"].str.contains('earlier = "prior"').all()
        )


@pytest.mark.slow
def test_with_no_data_the_evidence_is_1():
    def priors_only():
        numpyro.sample("correlation", dist.LKJCholesky(3, 2.0))
        numpyro.sample("shares", dist.Dirichlet(jnp.array([1.0, 2, 3])))
        numpyro.sample("bounded", dist.TruncatedNormal(1, 2, low=0, high=2))
        numpyro.sample("cuts", dist.ImproperUniform(dist.constraints.ordered_vector, (), (3,)))

    hypotheses = {"upper": "bounded > 1.5"}
    rows = quick_sweep(
        priors_only, vary={}, priors={"cuts": "Ordered(Normal(0, 2), 3)"}, hypotheses=hypotheses
    ).evidence()
    all_ok(rows)
    assert_close(rows["log_evidence"], rows["mcse"], 0)


@pytest.mark.slow
def test_200_dimensions():
    def model(y):
        x = numpyro.sample("x", dist.Normal(0, 1).expand([200]))
        numpyro.sample("y", dist.Normal(x + x.mean(), 1), obs=y)

    y, mixing = special.ndtri(np.linspace(0.01, 0.99, 200)), np.eye(200) + 1 / 200
    [row] = quick_sweep(model, {"y": y}, vary={}).evidence().itertuples()
    assert row.status in ("ok", "unreliable")
    if row.status == "ok":
        assert_close(
            row.log_evidence,
            row.mcse,
            stats.multivariate_normal(cov=mixing @ mixing + np.eye(200)).logpdf(y),
        )


@pytest.mark.slow
@pytest.mark.parametrize(("k", "possible"), [(3, []), (0, ["never"]), (10, ["always"])])
def test_a_null_that_the_data_rule_out_has_no_finite_evidence(k, possible):
    hypotheses = {"never": "p == 0", "always": "p == 1"}
    result = quick_sweep(support.binomial, {"k": k, "n": 10}, vary={}, hypotheses=hypotheses)
    rows = result.evidence().set_index("hypothesis").drop("full")
    assert rows.index[rows["status"] == "ok"].tolist() == possible
    assert (rows.loc[possible, "log_evidence"].abs() < 1e-9).all()
