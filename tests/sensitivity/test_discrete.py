"""Sweeps of models with discrete latent sites, against closed forms and quadrature."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import sensitivity
from tests import discrete_models as models
from tests.support import all_ok, assert_calibrated, assert_close, quick_sweep

RANDOM = np.random.default_rng(0)
Y = RANDOM.normal(np.where(RANDOM.random(30) < 0.4, 2, -1), 1)
WEIGHTS = (np.arange(2000) + 0.5) / 2000
PARTS = np.stack(
    [np.outer(1 - WEIGHTS, stats.norm.pdf(Y, -1)), np.outer(WEIGHTS, stats.norm.pdf(Y, 2))]
)
ROWS = np.log(PARTS.sum(0))


def rows_of(table, quantity):
    return table[table["quantity"].str.fullmatch(rf"{quantity}(\[.*\])?")]


def mixture_weights(a):
    """The log of prior times likelihood on the grid, for each setting."""
    return (
        stats.beta(np.asarray(a)[:, None], 2).logpdf(WEIGHTS) + ROWS.sum(1) - np.log(len(WEIGHTS))
    )


def by_hand(y, a=2.0):
    weight = numpyro.sample("weight", dist.Beta(a, 2))
    mixing = dist.Categorical(jnp.stack([1 - weight, weight]))
    numpyro.sample("y", dist.MixtureSameFamily(mixing, dist.Normal(jnp.array([-1.0, 2.0]))), obs=y)


@pytest.fixture(scope="module")
def mixture():
    return sensitivity.sweep(
        models.mixture,
        {"y": Y},
        vary={"a": {"base": 2, "range": [1, 8], "n": 60}},
        quantities={"together": "z[0] == z[1]"},
        scenarios={"by_hand": {"model": by_hand, "values": {"a": 2}}},
        importance=False,
    )


@pytest.mark.slow
def test_a_mixture_is_pooled_and_its_labels_are_right(mixture):
    table = all_ok(mixture.summary()).query("scenario == 'base'")
    weight, labels = rows_of(table, "weight"), rows_of(table, "z")
    assert (weight["method"] == "reweighted").sum() > 30
    posterior, shares = softmax(mixture_weights(weight["a"]), 1), PARTS[1] / PARTS.sum(0)
    assert_close(weight["mean"], weight["mcse"], posterior @ WEIGHTS)
    exact = stats.bernoulli((posterior @ shares).ravel())
    assert_close(labels["mean"], labels["mcse"], exact.mean())
    assert_close(labels["sd"], labels["sd_mcse"], exact.std())
    for name, level in {"lower": 0.025, "median": 0.5, "upper": 0.975}.items():
        assert_close(labels[name], labels[f"{name}_mcse"], exact.ppf(level), slack=1e-9)
    together, same = rows_of(table, "together"), shares[:, :2].prod(1) + (1 - shares[:, :2]).prod(1)
    assert_close(together["mean"], together["mcse"], posterior @ same)


@pytest.mark.slow
def test_a_mixture_has_the_evidence_of_quadrature(mixture):
    table = mixture.evidence().query("scenario == 'base'")
    full = all_ok(table.query("hypothesis == 'full'"))
    logs = mixture_weights(full["a"])
    assert_close(full["log_evidence"], full["mcse"], logsumexp(logs, 1))


@pytest.mark.slow
def test_a_mixture_has_the_loo_and_power_scaling_of_its_sum(mixture):
    logs, loo = mixture_weights([2])[0], all_ok(mixture.loo())
    exact = (logsumexp(logs) - logsumexp(logs[:, None] - ROWS, 0)).sum()
    assert_close(loo["elpd"], loo["mcse"], exact)
    ours = rows_of(all_ok(mixture.power_scaling()), "weight")
    theirs = quick_sweep(by_hand, {"y": Y}, vary={}, power_scaling=True).power_scaling()
    for name in ("prior", "likelihood"):
        errors = ours[f"{name}_mcse"], theirs[f"{name}_mcse"]
        assert_close(ours[name], errors[0], theirs[name], errors[1])


@pytest.mark.slow
def test_a_change_point_has_its_closed_form():
    counts = np.array([4, 5, 4, 1, 3, 4, 2, 1, 0, 2, 1, 0])
    result = quick_sweep(
        models.change_point,
        {"counts": counts},
        vary={"rate": [0.5, 0.2, 1.5]},
        hypotheses={"at_1858": "year == 1858", "late": "year >= 1858"},
        decisions={"recent": "P(year > 1856) > 0.5"},
    )
    rate, before = np.array([[0.5], [0.2], [1.5]]), np.arange(len(counts))
    early = np.cumsum(counts) - counts
    logs = 2 * np.log(rate) - gammaln(counts + 1).sum()
    for total, length in ((early, before), (counts.sum() - early, len(counts) - before)):
        logs = logs + gammaln(total + 1) - (total + 1) * np.log(rate + length)
    posterior, table = softmax(logs, 1), all_ok(result.summary())
    for name, means in {"year": 1851 + before, "early": (early + 1) / (rate + before)}.items():
        rows = rows_of(table, name)
        assert_close(rows["mean"], rows["mcse"], (posterior * means).sum(1))
    decisions, evidence = all_ok(result.decisions()), all_ok(result.evidence())
    assert_close(decisions["value"], decisions["mcse"], posterior[:, 6:].sum(1))
    for name, years in {"full": logs, "at_1858": logs[:, 7:8], "late": logs[:, 7:]}.items():
        rows = evidence[evidence["hypothesis"] == name]
        assert_close(rows["log_evidence"], rows["mcse"], logsumexp(years, 1, 1 / years.shape[1]))


@pytest.mark.slow
def test_hidden_states_have_calibrated_errors():
    y, spreads = np.array([0.2, 1.9, 1.1, 0.4, 1.5, -0.3, 0.9, 2.2]), np.geomspace(0.5, 3, 12)
    result = quick_sweep(models.hidden_markov, {"y": y}, vary={"s": spreads.tolist()})
    paths, gaps = np.array(list(itertools.product([0, 1], repeat=len(y)))), 8 * WEIGHTS
    moves = np.log([[0.8, 0.2], [0.3, 0.7]])[np.pad(paths, ((0, 0), (1, 0)))[:, :-1], paths]
    logs = moves.sum(1) + stats.norm.logpdf(y, gaps[:, None, None] * paths).sum(2)
    logs = logs + stats.halfnorm.logpdf(gaps, 0, spreads[:, None])[..., None]
    posterior, table = softmax(logs, (1, 2)), all_ok(result.summary())
    gap, states = rows_of(table, "gap"), rows_of(table, "x")
    assert_close(gap["mean"], gap["mcse"], posterior.sum(2) @ gaps)
    assert_calibrated(states["mean"], states["mcse"], (posterior.sum(1) @ paths).ravel())


@pytest.mark.slow
def test_a_discrete_site_alone_with_its_own_prior_varied():
    shares = np.geomspace(0.1, 1e-5, 50)
    result = sensitivity.sweep(
        models.diagnosis,
        {"positive": 3},
        priors={"ill": "Bernoulli(share)"},
        vary={"share": shares.tolist()},
        importance=False,
    )
    joint = np.stack([(1 - shares) * 0.2**3, shares * 0.9**3])
    table, evidence = all_ok(result.summary()), all_ok(result.evidence())
    assert set(table["quantity"]) == {"ill"}
    assert_close(table["mean"], table["mcse"], joint[1] / joint.sum(0))
    assert_close(evidence["log_evidence"], evidence["mcse"], np.log(joint.sum(0)))
    assert (all_ok(result.power_scaling())[["prior", "likelihood"]] > 0.01).all(axis=None)
    # The prior's replicates must not know the data. A tie with the observed 3 counts half.
    checks = all_ok(result.checks()).query("setting == 0 and statistic == 'mean'")
    ill = np.array([shares[0], table["mean"][0]])
    ill[1] = joint[1, 0] / joint[:, 0].sum()
    assert checks["check"].tolist() == ["prior", "posterior"]
    assert_close(
        checks["tail_probability"], checks["mcse"], (ill * 0.9**3 + (1 - ill) * 0.2**3) / 2
    )


@pytest.mark.slow
def test_sites_inside_and_outside_a_scan_share_their_mark():
    mark = {"enumerate": "parallel"}

    def model():
        first = numpyro.sample("first", dist.Bernoulli(0.3), infer=mark)

        def step(before, _):
            return numpyro.sample("x", dist.Bernoulli(0.2 + 0.5 * before), infer=mark), None

        last, _ = scan(step, first, None, length=2)
        numpyro.sample("y", dist.Bernoulli(0.1 + 0.8 * last), obs=1)

    evidence = all_ok(quick_sweep(model, vary={}).evidence())
    exact = 0.1 + 0.8 * (0.2 + 0.5 * (0.2 + 0.5 * 0.3))
    assert_close(evidence["log_evidence"], evidence["mcse"], np.log(exact))
    assert mark == {"enumerate": "parallel"}


def unbounded():
    numpyro.sample("y", dist.Normal(numpyro.sample("n", dist.Poisson(3)), 1), obs=2.0)


def all_tied():
    n = numpyro.sample("n", dist.Bernoulli(0.5).expand([40]))
    numpyro.sample("y", dist.Normal(n.sum(), 1), obs=2.0)


def moving_support():
    n = numpyro.sample("n", dist.Bernoulli(0.5))
    numpyro.sample("y", dist.Normal(numpyro.sample("x", dist.Uniform(0, 1 + n)), 1), obs=2.0)


def crossed():
    n = numpyro.sample("n", dist.Bernoulli(0.5).expand([30, 1]))
    m = numpyro.sample("m", dist.Bernoulli(0.5).expand([30]))
    numpyro.sample("y", dist.Normal(n + m, 1), obs=np.ones((30, 30)))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (unbounded, "no finite range"),
        (all_tied, r"2\^40"),
        (moving_support, "support of 'x'"),
        (crossed, "plates that cross"),
    ],
)
def test_what_cannot_be_summed_is_refused(model, words):
    with pytest.raises(sensitivity.StudyError, match=words):
        quick_sweep(model, vary={})
