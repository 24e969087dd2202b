"""All the hypotheses at once: their probabilities, inclusion Bayes factors and averaged estimates."""

from collections import Counter

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, special, stats

import sensitivity
from runners.executables import Executable
from tests import support
from tests.sensitivity.averages import EFFECTS, LEVELS, X, Y, linear, mixture
from tests.support import all_ok, assert_calibrated, assert_close, quick_sweep

MODELS = {"full": [0, 1, 2], "null": [], "a": [0], "b": [1], "a + b": [0, 1]}


def linear_exact(s):
    """Each model's probability, and the mean and sd of each site under it."""
    logs, (means, sds) = [], np.zeros((2, len(MODELS), 4))
    for i, kept in enumerate(MODELS.values()):
        x, variance = X[:, [*kept, 3]], np.array([s**2] * len(kept) + [4])
        logs.append(stats.multivariate_normal(cov=x * variance @ x.T + np.eye(30)).logpdf(Y))
        covariance = np.linalg.inv(x.T @ x + np.diag(1 / variance))
        means[i, [*kept, 3]], sds[i, [*kept, 3]] = covariance @ x.T @ Y, np.diag(covariance) ** 0.5
    return special.softmax(logs), means, sds


def assert_estimates(rows, exact, check=assert_close):
    """A quantile with no error must be a null's value exactly."""
    exact = pd.DataFrame(exact, index=all_ok(rows).index)
    for name in exact:
        error = rows["mcse" if name == "mean" else f"{name}_mcse"]
        assert (rows[name] == exact[name])[error == 0].all()
        assert_close(rows[name], error, exact[name], slack=1e-12)
        if (is_smooth := ~exact[name].isin([0, 0.3, 0.5])).any():
            check(rows[name][is_smooth], error[is_smooth], exact[name][is_smooth])


def assert_linear(result, check):
    exact = [linear_exact(s) for s in result.settings["s"]]
    shares = np.array([each[0] for each in exact])
    rows = all_ok(result.model_probabilities())
    assert rows["hypothesis"][:5].tolist() == list(MODELS)
    check(rows["posterior_probability"], rows["mcse"], shares.ravel())
    is_free = np.array([[i in kept for i in range(3)] for kept in MODELS.values()])
    rows = all_ok(result.inclusion())
    assert rows["effect"][:3].tolist() == EFFECTS
    odds = special.logit(shares @ is_free) - special.logit(is_free.mean(0))
    check(rows["log_bf"], rows["mcse"], odds.ravel())
    estimates = [mixture(w, m[:, i], s[:, i]) for w, m, s in exact for i in range(4)]
    assert_estimates(result.averaged(), estimates, check)


def subsets_of_linear(count, **study):
    vary = {"s": {"base": 1, "range": [0.2, 5], "log": True, "n": count}}
    return quick_sweep(linear, {"x": X, "y": Y}, vary=vary, subsets=EFFECTS, **study)


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    built, build = Counter(), Executable._build

    def counting(self, *arguments):
        built[self] += 1
        return build(self, *arguments)

    folder = tmp_path_factory.mktemp("subsets")
    rules = {
        "wins": "probability(a + b) > 0.3",
        "interacts": "inclusion('a:b') > 1",
        "adds": "BF(a + b, a) > 1",
        "positive": "averaged(P(a > 0)) > 0.9",
        "clear": "averaged(lower(b)) > 0",
    }
    study = {"decisions": rules, "tipping_points": False, "out": folder}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Executable, "_build", counting)
        result = subsets_of_linear(31, **study)
    return result, study, Counter(each.jitted.__name__ for each in built.elements())


def test_a_linear_models_subsets_with_calibrated_errors(sampled):
    assert_linear(sampled[0], assert_calibrated)


def test_four_nulls_compile_once(sampled):
    # Each program is compiled for the full model, and for all the nulls.
    assert max(sampled[2].values()) == 2, sampled[2]


@pytest.mark.slow
def test_pooled_subsets():
    result = subsets_of_linear(200)
    assert (result.averaged()["method"] == "reweighted").mean() > 0.8
    assert_linear(result, assert_close)


def test_decisions_read_the_tables(sampled):
    result = sampled[0]
    rows = dict(list(all_ok(result.decisions()).groupby("decision")))
    for name, table, query, column in (
        ("wins", "model_probabilities", "hypothesis == 'a + b'", "posterior_probability"),
        ("interacts", "inclusion", "effect == 'a:b'", "bf"),
        ("adds", "bayes_factors", "denominator == 'a'", "bf"),
        ("clear", "averaged", "quantity == 'b'", "lower"),
    ):
        np.testing.assert_allclose(rows[name]["value"], result.table(table).query(query)[column])
    exact = [linear_exact(s) for s in result.settings["s"]]
    positive = [w @ special.ndtr((m[:, 0] - 1e-9) / (s[:, 0] + 1e-30)) for w, m, s in exact]
    assert_close(rows["positive"]["value"], rows["positive"]["mcse"], positive)
    # The interval ends on the null's value, which is not above it.
    assert (rows["clear"]["value"] == 0).any() and set(rows["clear"]["verdict"]) == {"fails"}


@pytest.mark.slow
def test_a_resumed_run_and_a_shared_copy_have_the_same_tables(sampled, tmp_path):
    result, study, _ = sampled
    support.assert_same_tables(result, subsets_of_linear(31, **study))
    result.share(tmp_path)
    shared = sensitivity.load(tmp_path)
    for name in ("model_probabilities", "inclusion", "averaged"):
        pd.testing.assert_frame_equal(shared.table(name), result.table(name))
        assert (tmp_path / f"{name}.csv").exists()
    plots = {path.stem for path in (tmp_path / "plots").iterdir()}
    assert {"models", "inclusion", "averaged_a", "bayes_factor_a_b_over_a"} <= plots
    paper = (tmp_path / "tables.md").read_text("utf-8")
    best = linear_exact(1)[0].max()
    assert f"| {best:.2f}"[:-1] in paper.partition("among them all")[2] and " from 0.5" not in paper
    assert "Of 5 models, the most probable" in repr(shared)


def test_a_normal_mean_with_a_point_null_and_its_tipping_point():
    result = quick_sweep(
        support.normal_mean,
        {"y": 2.5},
        vary={"s": {"base": 2, "range": [1, 100], "log": True, "n": 5}},
        hypotheses={"null": "mu == 0.3"},
        prior_probabilities={"null": 0.6},
        quantities={"inverse": "1 / mu", "undefined": "1 / (mu - 0.3)"},
        decisions={"moved": "averaged(median(mu)) > 0.3"},
    )

    def exact(s):
        odds = support.normal_evidence(2.5, 1, 0, s) - stats.norm.logpdf(2.2) + np.log(0.4 / 0.6)
        return special.expit(odds), support.normal_posterior(2.5, 1, 0, s)

    shares, posterior = exact(result.settings["s"].to_numpy())
    rows = all_ok(result.model_probabilities()).query("hypothesis == 'full'")
    assert_close(rows["posterior_probability"], rows["mcse"], shares)
    np.testing.assert_allclose(result.inclusion()["log_bf"], result.bayes_factors()["log_bf"])
    rows = dict(list(result.averaged().groupby("quantity")))
    parts = zip(shares, posterior.mean(), posterior.std(), strict=True)
    estimates = [mixture(*np.array([[w, 1 - w], [m, 0.3], [s, 0]])) for w, m, s in parts]
    assert_estimates(rows["mu"], estimates)
    assert all_ok(rows["inverse"])["median"].notna().all()
    assert rows["inverse"]["mean"].iloc[:2].isna().all()
    assert set(rows["undefined"]["status"]) == {"withheld"}
    tips = all_ok(result.tipping_points())
    roots = [
        optimize.brentq(lambda s: exact(s)[0] * exact(s)[1].sf(0.3) - 0.5, *ends)
        for ends in ((1, 2), (2, 100))
    ]
    assert_close(tips["value"], (tips["upper"] - tips["lower"]) / 3.92, roots)


@pytest.mark.slow
def test_a_binomial():
    result = quick_sweep(
        support.binomial, {"k": 14, "n": 20}, vary={"a": [1, 3]}, hypotheses={"fair": "p == 0.5"}
    )
    a, x = result.settings["a"].to_numpy(), np.linspace(0, 1, 20_001)[:, None]
    odds, full = (
        stats.betabinom(20, a, 1).pmf(14) / stats.binom.pmf(14, 20, 0.5),
        stats.beta(a + 14, 7),
    )
    rows = all_ok(result.inclusion())
    assert_close(rows["log_bf"], rows["mcse"], np.log(odds))
    cdf = (odds * full.cdf(x) + (x >= 0.5)) / (odds + 1)
    mean, square = ((odds * full.moment(k) + 0.5**k) / (odds + 1) for k in (1, 2))
    exact = {name: x[(cdf >= level).argmax(0), 0] for name, level in LEVELS.items()}
    assert_estimates(result.averaged(), exact | {"mean": mean, "sd": (square - mean**2) ** 0.5})


@pytest.mark.slow
def test_two_directions_make_up_the_full_model_and_a_rival_has_no_average():
    def rival(y):
        numpyro.sample("y", dist.Normal(1, 1), obs=y)

    result = quick_sweep(
        support.normal_mean,
        {"y": 1.0},
        vary={},
        hypotheses={"null": "mu == 0", "up": "mu > 0", "down": "mu < 0"},
        prior_probabilities={"full": 0, "null": 2, "up": 1, "down": 1},
    )
    evidences = np.exp([support.normal_evidence(1, 1, 0, 1), *stats.norm.logpdf([1, 0])])
    shares = evidences[:2] / evidences[:2].sum()
    assert_estimates(result.averaged(), [mixture(shares, *np.array([[0.5, 0], [0.5**0.5, 0]]))])
    claims = {"null": "mu == 0", "rival": rival}
    result = quick_sweep(support.normal_mean, {"y": 1.0}, vary={}, hypotheses=claims)
    rows = all_ok(result.inclusion())
    assert_close(rows["log_bf"], rows["mcse"], np.log(evidences[0] / evidences[1:].mean()))
    assert set(result.averaged()["reason"]) == {"under 'rival', the model has no such quantity"}
