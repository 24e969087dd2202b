"""The quadrature matches closed forms, above all at the extremes."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

from tests.audit.generator import generate
from tests.audit.laws import Affine, Exp, Family, Mixture, Sigmoid, Truncated
from tests.audit.reference import LEVELS, answers
from tests.audit.study import Hypothesis, Quantity, Simplex, Site, Study
from tests.support import ROOT, normal_evidence, normal_posterior

NO_NEWS = Family("Normal", 0, 1)


def solve(law, likelihood=NO_NEWS, y=0.0, **others):
    return answers(Study((Site("t", law),), likelihood, {"y": np.array([y])}, **others), {})


def assert_exact(found, exact):
    """Within the error that the quadrature states. A number that it withholds fails."""
    assert abs(found.value - exact) <= 3 * found.error + 1e-8 * abs(exact) + 1e-300, (found, exact)


def assert_summary(found, exact):
    assert_exact(found["mean"], exact.mean())
    assert_exact(found["sd"], exact.std())
    for column, level in LEVELS.items():
        assert_exact(found[column], exact.ppf(level))


@pytest.mark.parametrize(("m", "s", "se"), [(0, 1, 1), (0, 1e6, 1e-3), (40, 1e-3, 0.1)])
def test_normal_mean(m, s, se):
    found = solve(Family("Normal", m, s), Family("Normal", "t", se), 3.0)
    assert_summary(found.summary["t"], normal_posterior(3, se, m, s))
    assert_exact(found.evidence["full"], normal_evidence(3, se, m, s))


@pytest.mark.parametrize("k", [0, 7, 20])
@pytest.mark.parametrize("a", [0.005, 1, 5000])
def test_mass_within_rounding_of_either_bound(a, k):
    found = solve(Family("Beta", a, a), Family("Binomial", 20, "t"), k)
    posterior = stats.beta(a + k, a + (20 - k))
    assert_exact(found.evidence["full"], stats.betabinom.logpmf(k, 20, a, a))
    assert_exact(found.summary["t"]["mean"], posterior.mean())
    assert_exact(found.summary["t"]["sd"], posterior.std())


@pytest.mark.parametrize(
    ("law", "exact"),
    [
        (Affine(Family("Gamma", 0.3, 2), 1, 3), stats.gamma(0.3, 1, 1.5)),
        (Affine(Family("Beta", 2, 0.5), 1, -2), stats.beta(0.5, 2, -1, 2)),
        (Exp(Affine(NO_NEWS, 1, -2)), stats.lognorm(2, scale=np.e)),
        (Sigmoid(Family("Logistic", 0, 1)), stats.uniform()),
        (Truncated(NO_NEWS, 12, 13), stats.truncnorm(12, 13)),
        (Truncated(NO_NEWS, high=-9), stats.truncnorm(-np.inf, -9)),
        (Truncated(Family("Exponential", 2), 500), stats.expon(500, 0.5)),
        (Family("StudentT", 2.5, 1, 3), stats.t(2.5, 1, 3)),
    ],
    ids=lambda each: getattr(each, "text", ""),
)
def test_priors_alone(law, exact):
    found = solve(law)
    assert_summary(found.summary["t"], exact)
    assert_exact(found.evidence["full"], stats.norm.logpdf(0))


@pytest.mark.parametrize(("df", "infinite"), [(1, {"mean", "sd"}), (2, {"sd"}), (2.2, set())])
def test_infinite_moments(df, infinite):
    found = solve(Family("StudentT", df, 0, 2.5), Family("BernoulliLogits", "t"), 1).summary["t"]
    assert {column for column, each in found.items() if not np.isfinite(each.value)} == infinite
    assert all(np.isinf(found[column].value) for column in infinite)


def test_a_narrow_spike_beside_a_slab():
    law = Mixture(0.3, Family("Normal", 0.7, 1e-4), Family("Normal", 0, 100))
    parts = normal_evidence(2, 1, np.array([0.7, 0]), np.array([1e-4, 100]))
    found = solve(law, Family("Normal", "t", 1), 2.0)
    assert_exact(found.evidence["full"], special.logsumexp(parts, b=[0.3, 0.7]))


def test_a_far_tail_as_a_hypothesis():
    far = {"far": Hypothesis((("t",),), low=40)}
    found = solve(NO_NEWS, Family("Normal", "t", 1), 1.0, hypotheses=far).evidence["far"]
    odds = normal_posterior(1, 1, 0, 1).logsf(40) - stats.norm.logsf(40)
    assert_exact(found, normal_evidence(1, 1, 0, 1) + odds)


def test_ties_orders_and_differences():
    y, (a, b, c) = np.array([4.0, 0.1, 0.3]), ("m[0]", "m[1]", "m[2]")
    study = Study(
        (Site("m", NO_NEWS, 3),),
        Family("Normal", "m[g]", 1),
        {"g": np.arange(3), "y": y},
        hypotheses={"order": Hypothesis(((a,), (b,))), "both": Hypothesis(((a,), (b, c)))},
        quantities={"gap": Quantity("m[0] - m[1]")},
    )
    found, each = answers(study, {}), normal_evidence(y, 1, 0, 1)
    tied = each[0] + stats.multivariate_normal(cov=1 + np.eye(2)).logpdf(y[1:])
    order = stats.norm.logcdf((y[1] - y[0]) / 2)
    both = stats.norm.logcdf((y[1:].sum() / 3 - y[0] / 2) / np.sqrt(1 / 3 + 1 / 2))
    assert_exact(found.evidence["order"], each.sum() + np.log(2) + order)
    assert_exact(found.evidence["both"], tied + np.log(2) + both)
    assert_summary(found.summary["gap"], stats.norm((y[0] - y[1]) / 2))


def test_a_sparse_dirichlet():
    counts, prior = np.array([9, 0, 0]), np.array([0.5, 0.01, 0.02])
    site, likelihood = Simplex.of("p", prior.tolist(), True), Family("Multinomial", 9, "p")
    found = answers(Study((site,), likelihood, {"y": counts[None]}), {})
    assert_exact(found.evidence["full"], stats.dirichlet_multinomial.logpmf(counts, prior, 9))
    for i, mean in enumerate(stats.dirichlet.mean(prior + counts)):
        assert_exact(found.summary[f"p[{i}]"]["mean"], mean)


def test_it_does_not_vouch_for_mass_beyond_its_reach():
    found = solve(Family("LogNormal", 0, 200))
    assert np.isnan([found.evidence["full"].value, found.summary["t"]["median"].value]).all()


def test_generated_priors_integrate_to_one():
    for study in (study for study in map(generate, range(200)) if len(study.sites) == 1):
        for law in set(study.coordinates.values()):
            alone = Study((Site("t", law),), NO_NEWS, {"y": np.zeros(1)})
            found = answers(alone, study.settings[-1]).evidence["full"]
            # Heavier tails than the quadrature can reach are left to the likelihood.
            assert not abs(found.value - stats.norm.logpdf(0)) > 1e-5 + 3 * found.error, law


def test_a_study_is_the_same_in_another_process_which_needs_no_jax():
    program = (
        "import sys; from tests.audit import generator, reference;"
        "[print(generator.generate(n)) for n in range(60)]; assert 'jax' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert printed == "".join(f"{generate(n)}\n" for n in range(60))
