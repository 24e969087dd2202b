"""Probabilities of models, averages and decisions on them, from known evidences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from sensitivity.stats.averaging import averaged
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.odds import Weights
from sensitivity.stats.quality import Rule
from sensitivity.stats.sketch import Sketch, knot_levels
from sensitivity.study.decisions import Decision
from sensitivity.study.joint import Hypotheses, Joint
from tests.sensitivity.averages import mixture
from tests.support import z_scores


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
