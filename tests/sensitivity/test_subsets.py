"""How many hypotheses are planned, and which are refused. Nothing here samples."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

from priors.errors import StudyError
from priors.isolation import isolated
from sensitivity.study.subsets import closed_subsets
from tests.sensitivity.averages import X, Y, linear
from tests.support import planned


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


@pytest.mark.slow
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
