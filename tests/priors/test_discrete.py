"""Summed-out densities, and draws of discrete sites, against a sum over every combination."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from priors.checking import run_once
from priors.isolation import isolated
from priors.numpyro_model.charts import chart_of
from tests import discrete_models as models
from tests.support import built, slow

Y = np.array([0.3, 2.2, -1.0, 1.4, 2.9])
SEEN = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0], [0, 0, 0]])
CASES = {
    models.gaussian_mixture: {"y": Y * [1, 1, 1, 1, 20]},
    models.change_point: {"counts": np.array([4, 5, 3, 1, 0, 1])},
    models.occupancy: {"seen": SEEN},
    models.zero_inflated: {"counts": np.array([0, 3, 0, 1])},
    models.abundance: {"counts": np.array([0, 3, 1])},
    models.dawid_skene: {"annotators": np.array([0, 1, 1]), "annotations": SEEN},
    models.mace: {"annotations": np.array([[0, 2], [1, 1]])},
    models.padded_sequences: {
        "sequences": SEEN[[[0, 1, 2], [2, 0, 1]]],
        "lengths": np.array([3, 2]),
    },
    models.factorial: {"y": Y[:3]},
    models.second_order: {"y": Y},
    models.markov_loop: {"y": Y[:4]},
    models.capture_recapture: {"history": SEEN[[0, 2, 0]]},
    models.selection: {"x": np.sin(np.arange(15.0)).reshape(5, 3), "y": Y},
    models.by_subject: {"subject": np.array([2, 0, 0, 1, 2]), "y": Y},
    models.gaps: {"x": np.array([1, -1, 0, -1, 1]), "y": Y},
}
QUICK = models.gaussian_mixture, models.change_point, models.markov_loop
DRAWS = 4000


def by_brute_force(model, position):
    """Every combination of the discrete sites' values, and NumPyro's own terms under each."""
    density, hyper = model.density, np.zeros(0)
    sites = density.discrete
    ranges = [range(s.span.size) for s in sites.values() for _ in range(math.prod(s.shape))]
    flat = np.array(list(itertools.product(*ranges)))
    ends = np.cumsum([math.prod(site.shape) for site in sites.values()])[:-1]
    codes = {
        name: each.reshape(-1, *site.shape)
        for (name, site), each in zip(sites.items(), np.split(flat, ends, 1), strict=True)
    }

    def terms(own):
        trace = density.run(position, hyper, own)[0]
        found = {}
        for name, site in trace.items():
            if site["type"] == "sample":
                logs = site["fn"].log_prob(site["value"]) * (
                    1 if site["scale"] is None else site["scale"]
                )
                is_count = isinstance(
                    getattr(site["fn"], "base_dist", site["fn"]), dist.BinomialProbs
                )
                found[name] = (
                    jnp.where(site["fn"].support(site["value"]), logs, -np.inf)
                    if is_count
                    else logs
                )
        return found

    return flat, jax.tree.map(np.asarray, jax.jit(jax.vmap(terms))(codes))


@pytest.mark.parametrize(
    "function",
    [each if each in QUICK else slow(each) for each in CASES],
    ids=lambda function: function.__name__,
)
@pytest.mark.filterwarnings("ignore:Out-of-support")
def test_sums_draws_and_left_out_terms_are_those_of_every_combination(function):
    model = built(function, CASES[function])
    density, hyper = model.density, np.zeros(0)
    position = np.random.default_rng(1).uniform(-0.8, 0.8, model.size)

    def ours(position, keys):
        def drawn(key):
            codes = density.draw_codes(position, hyper, key=key)
            return jnp.concatenate([codes[name].ravel() for name in density.discrete])

        total = jax.value_and_grad(lambda x: sum(model.log_parts(x, hyper)))(position)
        continuous = density.run(position, hyper)[0]
        jacobian = sum(
            chart_of(continuous[name]["fn"]).log_jacobian(continuous[name]["free"])
            for name in model.latent_shapes
        )
        return total, jacobian, model.pointwise_likelihood(position, hyper), jax.vmap(drawn)(keys)

    with jax.enable_x64(True), isolated():
        combinations, terms = by_brute_force(model, position)
        keys = jax.random.split(jax.random.key(0), DRAWS)
        (total, slope), jacobian, pointwise, drawn = run_once(ours, position, keys)
    elements = np.hstack([each.reshape(len(each), -1) for each in terms.values()])
    joint = elements.sum(1)
    assert total - jacobian == pytest.approx(logsumexp(joint), abs=1e-9)
    assert np.isfinite(slope).all()

    starts = dict(zip(terms, np.cumsum([0, *(t[0].size for t in terms.values())]), strict=False))
    for name, found in pointwise.items():
        columns = starts[name] + np.arange(found.size)
        without = [logsumexp(np.delete(elements, i, 1).sum(1)) for i in columns]
        np.testing.assert_allclose(found.ravel(), logsumexp(joint) - np.array(without), atol=1e-8)

    sizes = combinations.max(0) + 1
    counts = np.bincount(np.ravel_multi_index(drawn.T, sizes), minlength=len(joint))
    expected = DRAWS * softmax(joint)
    assert not counts[expected < 1e-9].any()
    # Rare combinations share a cell.
    cells = np.where(expected < 5, expected.argmax(), np.arange(len(joint)))
    counts, expected = (np.bincount(cells, each) for each in (counts, expected))
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 0.0005 / len(
        CASES
    )
