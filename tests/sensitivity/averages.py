"""A linear model with three effects, and the exact estimates of a mixture of normals."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import optimize, special

LEVELS = {"median": 0.5, "lower": 0.025, "upper": 0.975}
EFFECTS = ["a", "b", "a:b"]
RNG = np.random.default_rng(3)
X = RNG.normal(0.3, 1, (30, 2))
X = np.column_stack([X, X.prod(1), np.ones(30)])
Y = X @ [0.45, 0.35, 0.15, 1] + RNG.normal(size=30)


def linear(x, y, s=1.0):
    effects = [numpyro.sample(name, dist.Normal(0, s)) for name in EFFECTS]
    mean = numpyro.sample("intercept", dist.Normal(0, 2))
    numpyro.sample("y", dist.Normal(mean + sum(x[:, i] * effects[i] for i in range(3)), 1), obs=y)


def mixture(shares, means, sds):
    """The estimates of a mixture of normals, some of which have no spread."""
    mean = shares @ means
    found = {"mean": mean, "sd": (shares @ (sds**2 + (means - mean) ** 2)) ** 0.5}
    for name, level in LEVELS.items():

        def excess(x, level=level):
            return shares @ special.ndtr((x - means) / np.maximum(sds, 1e-30)) - level

        found[name] = round(optimize.brentq(excess, -50, 50, xtol=1e-13), 10)
    return found
