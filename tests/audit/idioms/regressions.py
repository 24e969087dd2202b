"""Regressions with no hierarchy."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions.transforms import OrderedTransform

from tests.audit.idioms.catalogue import idiom


def ratings(rng):
    x = rng.normal(size=150)
    return {"x": x, "y": np.digitize(0.8 * x + rng.logistic(size=150), [-1.5, 0, 1.2])}


@idiom(ratings)
def ordinal(x, y):
    b = numpyro.sample("b", dist.Normal(0, 5))
    spaced = dist.TransformedDistribution(dist.Normal(0, 1).expand([3]), OrderedTransform())
    cuts = numpyro.sample("cuts", spaced)
    with numpyro.plate("obs", x.shape[0]):
        numpyro.sample("y", dist.OrderedLogistic(x * b, cuts), obs=y)


def species(rng):
    brain = rng.normal(size=29)
    milk = rng.normal(0.5 * brain, 0.8)
    return {"brain": np.where(np.arange(29) % 3 == 0, np.nan, brain), "milk": milk}


@idiom(species)
def imputation(brain, milk):
    a = numpyro.sample("a", dist.Normal(0, 0.5))
    nu = numpyro.sample("nu", dist.Normal(0, 0.5))
    b = numpyro.sample("b", dist.Normal(0, 0.5))
    sigma_brain = numpyro.sample("sigma_brain", dist.Exponential(1))
    sigma = numpyro.sample("sigma", dist.Exponential(1))
    gaps = np.nonzero(np.isnan(brain))[0]
    filled = numpyro.sample("filled", dist.Normal(0, 1).expand([len(gaps)]).mask(False))
    brain = jnp.asarray(brain).at[gaps].set(filled)
    numpyro.sample("brain", dist.Normal(nu, sigma_brain), obs=brain)
    numpyro.sample("milk", dist.Normal(a + b * brain, sigma), obs=milk)
