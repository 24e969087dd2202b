"""The benchmark's models, with simulated data and the two prior scales that each one varies."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist


@dataclass(frozen=True)
class Workload:
    model: Callable
    data: dict
    ranges: dict
    """Each varied argument's (low, base, high), on a log scale."""


def schools(y, sigma, tau_scale, mu_sd):
    mu = numpyro.sample("mu", dist.Normal(0, mu_sd))
    tau = numpyro.sample("tau", dist.HalfCauchy(tau_scale))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([len(y)]))
    numpyro.sample("y", dist.Normal(mu + tau * z, sigma), obs=y)


def logistic(x, y, slope_sd, intercept_sd):
    intercept = numpyro.sample("intercept", dist.Normal(0, intercept_sd))
    slope = numpyro.sample("slope", dist.Normal(0, slope_sd).expand([x.shape[1]]))
    numpyro.sample("y", dist.Bernoulli(logits=intercept + x @ slope), obs=y)


def multilevel(x, group, y, group_scale, slope_sd):
    mean = numpyro.sample("mean", dist.Normal(0, 10))
    group_sd = numpyro.sample("group_sd", dist.HalfNormal(group_scale))
    slope = numpyro.sample("slope", dist.Normal(0, slope_sd))
    sigma = numpyro.sample("sigma", dist.HalfNormal(1))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([int(group.max()) + 1]))
    numpyro.sample("y", dist.Normal(mean + group_sd * z[group] + slope * x, sigma), obs=y)


def horseshoe(x, y, global_scale, slab_scale):
    """The regularised horseshoe of Piironen and Vehtari (2017), non-centred."""
    sigma = numpyro.sample("sigma", dist.HalfNormal(2))
    tau = numpyro.sample("tau", dist.HalfCauchy(global_scale))
    slab = numpyro.sample("slab", dist.InverseGamma(2, 2 * slab_scale**2))
    local = numpyro.sample("local", dist.HalfCauchy(1).expand([x.shape[1]]))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([x.shape[1]]))
    spread = tau * local
    slope = z * spread * jnp.sqrt(slab / (slab + spread**2))
    numpyro.sample("y", dist.Normal(x @ slope, sigma), obs=y)


def _schools(rng, scale):
    """Rubin's (1981) eight schools."""
    y, sigma = [28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18]
    data = {"y": np.array(y), "sigma": np.array(sigma)}
    return Workload(schools, data, {"tau_scale": (0.5, 5, 50), "mu_sd": (1, 10, 100)})


def _logistic(rng, scale):
    lags = np.abs(np.subtract.outer(np.arange(25), np.arange(25)))
    x = rng.standard_normal((2000 * scale, 25)) @ np.linalg.cholesky(0.5**lags).T
    y = rng.binomial(1, 1 / (1 + np.exp(0.5 - x @ rng.normal(0, 0.5, 25))))
    ranges = {"slope_sd": (0.05, 1, 10), "intercept_sd": (0.1, 1, 10)}
    return Workload(logistic, {"x": x, "y": y}, ranges)


def _multilevel(rng, scale):
    rows = 919 * scale
    group = np.sort(
        np.r_[np.arange(85), rng.choice(85, rows - 85, p=rng.dirichlet(np.full(85, 0.6)))]
    )
    x = rng.binomial(1, 0.2, rows).astype(float)
    y = rng.normal(1.5 + rng.normal(0, 0.3, 85)[group] - 0.7 * x, 0.75)
    ranges = {"group_scale": (0.05, 1, 5), "slope_sd": (0.1, 1, 10)}
    return Workload(multilevel, {"x": x, "group": group, "y": y}, ranges)


def _horseshoe(rng, scale):
    x = rng.standard_normal((100 * scale, 50))
    y = rng.normal(x[:, :5] @ [2.0, -1.5, 1.0, -0.7, 0.5], 1.0)
    ranges = {"global_scale": (0.002, 0.02, 0.5), "slab_scale": (0.5, 2, 5)}
    return Workload(horseshoe, {"x": x, "y": y}, ranges)


BUILDERS = {
    "schools": _schools,
    "logistic": _logistic,
    "multilevel": _multilevel,
    "horseshoe": _horseshoe,
}


def workload(name, scale=1):
    """Build a workload; `scale` multiplies its data rows."""
    return BUILDERS[name](np.random.default_rng(2027), scale)
