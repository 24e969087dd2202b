"""Discrete latent sites."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan
from numpyro.distributions.transforms import OrderedTransform
from scipy.special import expit

from tests.audit.idioms.catalogue import idiom


def two_kinds(rng):
    return {"y": rng.normal(np.where(rng.random(120) < 0.35, -2, 2), 0.9)}


@idiom(two_kinds)
def ordered_mixture(y):
    weights = numpyro.sample("weights", dist.Dirichlet(2 * jnp.ones(2)))
    spaced = dist.TransformedDistribution(dist.Normal(0, 3).expand([2]), OrderedTransform())
    locs = numpyro.sample("locs", spaced)
    scale = numpyro.sample("scale", dist.LogNormal(0, 1))
    with numpyro.plate("data", len(y)):
        kind = numpyro.sample("kind", dist.Categorical(weights), infer={"enumerate": "parallel"})
        numpyro.sample("obs", dist.Normal(locs[kind], scale), obs=y)


def bursts(rng):
    return {"counts": rng.poisson(np.where((rng.random(100) < 0.15).cumsum() % 2, 9, 2))}


@idiom(bursts)
def quiet_and_busy(counts):
    moves = numpyro.sample("moves", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
    quiet = numpyro.sample("quiet", dist.Gamma(2, 1))
    extra = numpyro.sample("extra", dist.Gamma(5, 1))

    def transition(before, count):
        state = numpyro.sample(
            "state", dist.Categorical(moves[before]), infer={"enumerate": "parallel"}
        )
        numpyro.sample("count", dist.Poisson(quiet + extra * state), obs=count)
        return state, None

    scan(transition, 0, counts)


def surveys(rng):
    forest = rng.normal(size=80)
    is_there = rng.random(80) < expit(0.4 + forest)
    return {"forest": forest, "seen": rng.binomial(1, 0.45 * is_there[:, None], (80, 4))}


@idiom(surveys)
def occupancy(forest, seen):
    a = numpyro.sample("a", dist.Normal(0, 1.5))
    b = numpyro.sample("b", dist.Normal(0, 1))
    p = numpyro.sample("p", dist.Beta(2, 2))
    with numpyro.plate("sites", len(seen), dim=-2):
        z = numpyro.sample(
            "z", dist.Bernoulli(logits=a + b * forest[:, None]), infer={"enumerate": "parallel"}
        )
        with numpyro.plate("visits", seen.shape[1], dim=-1):
            numpyro.sample("seen", dist.Bernoulli(dist.util.clamp_probs(z * p)), obs=seen)


def accidents(rng):
    return {"disasters": rng.poisson(np.where(np.arange(80) < 33, 3.1, 0.9))}


@idiom(accidents)
def change_point(disasters):
    early = numpyro.sample("early", dist.Exponential(1))
    late = numpyro.sample("late", dist.Exponential(1))
    switch = numpyro.sample(
        "switch", dist.DiscreteUniform(0, len(disasters) - 1), infer={"enumerate": "parallel"}
    )
    with numpyro.plate("years", len(disasters)) as year:
        numpyro.sample("obs", dist.Poisson(jnp.where(year < switch, early, late)), obs=disasters)
