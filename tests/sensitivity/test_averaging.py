"""All the hypotheses at once: their probabilities, inclusion Bayes factors and averaged estimates."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import sensitivity
from priors.errors import StudyError
from priors.isolation import isolated
from runners.executables import Executable
from sensitivity.stats.averaging import averaged
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.odds import Weights
from sensitivity.stats.quality import Rule
from sensitivity.stats.sketch import Sketch, knot_levels
from sensitivity.study.decisions import Decision
from sensitivity.study.joint import Hypotheses, Joint
from sensitivity.study.plan import Plan
from sensitivity.study.spec import make_study
from sensitivity.study.subsets import closed_subsets
from tests import support
from tests.support import all_ok, assert_calibrated, assert_close, quick_sweep, z_scores

LEVELS = {"median": 0.5, "lower": 0.025, "upper": 0.975}
EFFECTS = ["a", "b", "a:b"]
MODELS = {"full": [0, 1, 2], "null": [], "a": [0], "b": [1], "a + b": [0, 1]}
RNG = np.random.default_rng(3)
X = RNG.normal(0.3, 1, (30, 2))
X = np.column_stack([X, X.prod(1), np.ones(30)])
Y = X @ [0.45, 0.35, 0.15, 1] + RNG.normal(size=30)


def linear(x, y, s=1.0):
    effects = [numpyro.sample(name, dist.Normal(0, s)) for name in EFFECTS]
    mean = numpyro.sample("intercept", dist.Normal(0, 2))
    numpyro.sample("y", dist.Normal(mean + sum(x[:, i] * effects[i] for i in range(3)), 1), obs=y)


def linear_exact(s):
    """Each model's probability, and the mean and sd of each site under it."""
    logs, (means, sds) = [], np.zeros((2, len(MODELS), 4))
    for i, kept in enumerate(MODELS.values()):
        x, variance = X[:, [*kept, 3]], np.array([s**2] * len(kept) + [4])
        logs.append(stats.multivariate_normal(cov=x * variance @ x.T + np.eye(30)).logpdf(Y))
        covariance = np.linalg.inv(x.T @ x + np.diag(1 / variance))
        means[i, [*kept, 3]], sds[i, [*kept, 3]] = covariance @ x.T @ Y, np.diag(covariance) ** 0.5
    return special.softmax(logs), means, sds


def mixture(shares, means, sds):
    """The estimates of a mixture of normals, some of which have no spread."""
    mean = shares @ means
    found = {"mean": mean, "sd": (shares @ (sds**2 + (means - mean) ** 2)) ** 0.5}
    for name, level in LEVELS.items():

        def excess(x, level=level):
            return shares @ special.ndtr((x - means) / np.maximum(sds, 1e-30)) - level

        found[name] = round(optimize.brentq(excess, -50, 50, xtol=1e-13), 10)
    return found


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


def planned(model, data, **study):
    return Plan(make_study({"model": model, "data": data, "vary": {}, **study}))


def test_which_nulls_share_a_structure_and_a_fit():
    def model(y, s=1.0):
        a = numpyro.sample("a", dist.Normal(0, s))
        b = numpyro.sample("b", dist.Normal(0, 1).expand([2]))
        flat = numpyro.sample("flat", dist.ImproperUniform(dist.constraints.real, (), ()))
        numpyro.sample("y", dist.Normal(a + b + flat, 1), obs=y)

    claims = {
        "a": "a == 0",
        "last": "b[-1] == 2",
        "b": "b == 0",
        "flat": "flat == 0",
        "tie": "b[0] == a",
    }
    plan = planned(model, {"y": np.ones(2)}, vary={"s": [1, 2]}, hypotheses=claims)
    first, second = (setting.fits for setting in plan.settings)
    assert [name for name in claims if first[name].structure is first["a"].structure] == [
        "a",
        "last",
        "b",
    ]
    assert [name for name in first if first[name] == second[name]] == ["a"]
    assert {k: set(first) - free for k, free in plan.hypotheses["base"].free.items()} == {
        "a": {"a"},
        "b[1]": {"last", "b"},
        "b": {"b"},
        "flat": {"flat"},
        "b[0]": {"tie", "b"},
    }


def test_a_switched_density_is_the_nulls_own_times_a_standard_normal():
    def model(y):
        tau = numpyro.sample("tau", dist.HalfCauchy(2))
        rows = numpyro.sample("rows", dist.ZeroSumNormal(0.1 + tau, (3,)))
        with numpyro.plate("column", 3):
            slope = numpyro.sample("slope", dist.Laplace(1, 3))
        numpyro.sample("y", dist.Normal(rows + slope * jnp.sqrt(tau), 1), obs=y)

    # Each with the coordinates that it leaves idle. The first lies on the edge of its support.
    claims = {"tau == 0": [0], "rows == 0": [1, 2], "slope[1] == 2 and tau == 0.5": [0, 4]}
    data, position = {"y": np.array([1.0, -2, 0.5])}, np.linspace(-1, 2, 6)
    fits = planned(model, data, hypotheses={text: text for text in claims}).settings[0].fits
    for text, idle in claims.items():
        key, own = fits[text], planned(model, data, hypotheses={"h": text}).structures[1]
        assert key.structure.switches and not own.switches
        with jax.enable_x64(True), isolated():
            parts = key.structure.model.log_parts
            found, slope = jax.value_and_grad(lambda x, k=key, f=parts: sum(f(x, k.hyper)))(
                position
            )
            exact = sum(own.model.log_parts(np.delete(position, idle), own.base))
        assert float(found) == pytest.approx(float(exact) + stats.norm.logpdf(position[idle]).sum())
        np.testing.assert_allclose(np.asarray(slope)[idle], -position[idle])


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"subsets": ["a", "c"]}, "'c' in subsets"),
        ({"subsets": ["a", "a"]}, "overlap"),
        ({"subsets": [f"b{i}" for i in range(40)]}, "more than 128 models"),
        (
            {"subsets": list("abcdefg"), "vary": {"s": {"range": [1, 2], "n": 9000}}},
            "1,000,000 fits",
        ),
        ({"subsets": {"a": ["b"], "b": ["a"]}}, "circle"),
        ({"subsets": {"a": ["bb"], "b": []}}, "'bb' in subsets"),
        ({"subsets": ["a", "b"], "hypotheses": {"null": "a > 0"}}, "two models"),
        ({"subsets": ["a"], "prior_probabilities": {"nul": 0.5}}, "'nul'"),
        ({"subsets": ["a"], "prior_probabilities": {"null": 1}}, "at least two"),
        ({"subsets": ["a"], "prior_probabilities": {"null": -1}}, "greater than or equal to 0"),
        ({"subsets": ["a"], "prior_probabilities": {"null": 50}}, "adds up to 50"),
        ({"prior_probabilities": {"full": 1}}, r"needs \[hypotheses\]"),
        ({"decisions": {"d": "probability(full) > 0.5"}}, r"needs \[hypotheses\]"),
        ({"subsets": ["a"], "decisions": {"d": "inclusion(b) > 3"}}, "some hypothesis fixes"),
        ({"subsets": ["a"], "decisions": {"d": "probability(null) > 3"}}, "a probability is"),
        ({"subsets": ["a"], "decisions": {"d": "averaged(a) > 0"}}, "needs a statistic"),
    ],
)
def test_refusals(study, message):
    with pytest.raises(StudyError, match=message):
        planned(linear, {"x": X, "y": Y}, **study)


def test_interactions_keep_their_main_effects():
    pairs = {"ab": "ab", "ac": "ac", "bc": "bc"}
    three_way = {"a": "", "b": "", "c": "", **pairs, "abc": list(pairs)}
    # The number of hierarchical models of three factors.
    assert len(set(closed_subsets(three_way))) == 19


def joint_of(evidences, prior=None):
    names = "abcdef"[: len(evidences)]
    prior = dict(zip(names, prior or [1 / len(names)] * len(names), strict=True))
    return Joint(Hypotheses(prior, {"effect": frozenset("a")}, Rule(1000)), [evidences])


@given(
    st.lists(st.tuples(st.floats(-2000, 2000), st.floats(0, 0.1)), min_size=2, max_size=6),
    st.floats(-1e4, 1e4),
)
def test_probabilities_add_up_and_are_never_certain(evidences, shift):
    joint, moved = (joint_of([Estimate(x + by, e) for x, e in evidences]) for by in (0, shift))
    values, errors = np.array([joint.probability(name)[0][:2] for name in joint.names]).T
    assert values.sum() == pytest.approx(1) and (errors > 0).all()
    np.testing.assert_allclose(moved.weights.shares[0], values, rtol=1e-6, atol=1e-300)
    [odds] = joint.log_inclusion("effect")
    others = special.logsumexp([x for x, _ in evidences[1:]]) - np.log(len(evidences) - 1)
    assert odds.value == pytest.approx(evidences[0][0] - others, abs=1e-9)


def test_a_doubtful_evidence_spoils_only_what_it_could_change():
    def statuses(third):
        joint = joint_of([Estimate(0, 0.01), Estimate(1, 0.01), third])
        return [joint.probability(name)[0].status for name in "abc"]

    assert statuses(Estimate(-40, 0.2, "unreliable", "why")) == ["ok", "ok", "unreliable"]
    assert statuses(Estimate(-8, 0.2, "unreliable", "why")) == ["unreliable"] * 3
    assert statuses(Estimate.missing("failed", "why")) == ["failed"] * 3


def exact_parts(shares, means, sds, rule):
    knots = means[:, None] + sds[:, None] * special.ndtri(knot_levels(rule.ess, rule.tail))
    sketch = Sketch(knots[None], np.full((1, len(sds), 3), 1000.0), np.zeros((1, len(sds)), bool))
    parts = {"mean": means, "median": means, "sd": sds, "mcse": sds / 32, "sd_mcse": sds / 45}
    weights = Weights(shares[None], 0.01 * shares[None], shares[None])
    found = averaged(weights, {name: each[None] for name, each in parts.items()}, sketch, rule)
    return {name: each[0] for name, each in found.items()}


@given(
    st.lists(
        st.tuples(st.floats(0.01, 1), st.integers(-3, 3), st.sampled_from([0, 1e-6, 0.5, 1, 4])),
        min_size=1,
        max_size=5,
    )
)
def test_a_sketch_loses_less_than_the_error(parts):
    shares, means, sds = np.array(parts, float).T
    shares /= shares.sum()
    found = exact_parts(shares, means, sds, Rule(1000))
    for name, exact in mixture(shares, means, sds).items():
        error = found["mcse" if name == "mean" else f"{name}_mcse"]
        assert abs(z_scores(found[name], error, exact, slack=1e-9)) < 3


@pytest.mark.parametrize(("null", "ends"), [(0.0, (1.04, 4.96)), (0.5, (0, 4.28)), (0.99, (0, 0))])
def test_the_shortest_interval_beside_a_fixed_value(null, ends):
    parts = np.array([[1 - null, null], [3, 0], [1, 0]])
    found = exact_parts(*parts, Rule(1000, "hdi"))
    assert (found["lower"], found["upper"]) == pytest.approx(ends, abs=0.03)


class Known:
    """A source with a null of probability 0.2, and a full model with 0.99 of its mass above 0."""

    hypotheses = Hypotheses({"full": 0.5, "null": 0.5}, {"mu": frozenset(["full"])}, Rule(1000))

    def log_evidence(self, hypothesis):
        return Estimate(np.log(4) * (hypothesis == "full"), 0.001)

    def mean_under(self, hypothesis, quantity):
        means = {"(mu > 0)": (0.99, 0), "(mu <= 0.0)": (0.01, 1), "(mu < 0.0)": (0.01, 0)}
        return Estimate(means[quantity][hypothesis == "null"], 1e-4)

    def averaged(self, column, quantity):
        return Estimate(0.0)


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ("probability(null) > 0.19", "holds"),
        ("probability(null) > 0.2", "undetermined"),
        ("probability(null) > probability(full)", "fails"),
        ("3 < inclusion(mu) < 5", "holds"),
        ("averaged(P(mu > 0)) > 0.8", "fails"),
        ("averaged(lower(mu)) > 0", "fails"),
        ("averaged(lower(mu)) >= 0", "holds"),
        ("averaged(lower(mu)) < 0", "fails"),
        ("0 >= averaged(lower(mu))", "holds"),
    ],
)
def test_rules_on_all_the_models(rule, verdict):
    assert Decision(rule, {}, ["full", "null"]).assess(Known()).verdict == verdict
