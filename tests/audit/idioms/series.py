"""Time series and smooth functions."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan

from tests.audit.idioms.catalogue import idiom


def drifting(rng):
    return {"y": rng.normal(rng.normal(0, 0.3, 100).cumsum(), 0.6)}


@idiom(drifting)
def local_level(y):
    drift = numpyro.sample("drift", dist.HalfNormal(1))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    level = numpyro.sample("level", dist.GaussianRandomWalk(drift, num_steps=len(y)))
    numpyro.sample("y", dist.Normal(level, noise), obs=y)


@idiom(drifting)
def summed_steps(y):
    start = numpyro.sample("start", dist.Normal(0, 2))
    drift = numpyro.sample("drift", dist.HalfNormal(1))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    with numpyro.plate("time", len(y)):
        steps = numpyro.sample("steps", dist.Normal(0, 1))
    numpyro.sample("y", dist.Normal(start + jnp.cumsum(drift * steps), noise), obs=y)


@idiom(drifting)
def state_space(y):
    start = numpyro.sample("start", dist.Normal(0, 2))
    drift = numpyro.sample("drift", dist.HalfNormal(1))
    noise = numpyro.sample("noise", dist.HalfNormal(1))

    def transition(before, observed):
        level = numpyro.sample("level", dist.Normal(before, drift))
        numpyro.sample("y", dist.Normal(level, noise), obs=observed)
        return level, None

    scan(transition, start, y)


def daily(rng):
    return {"returns": np.exp(rng.normal(0, 0.08, 150).cumsum()) * rng.standard_t(10, 150)}


@idiom(daily)
def volatility(returns):
    step = numpyro.sample("step", dist.Exponential(10.0))
    s = numpyro.sample("s", dist.GaussianRandomWalk(scale=step, num_steps=jnp.shape(returns)[0]))
    nu = numpyro.sample("nu", dist.Gamma(2, 0.1))
    return numpyro.sample("r", dist.StudentT(df=nu, loc=0.0, scale=jnp.exp(s)), obs=returns)


def echoing(rng):
    y = [0.0, 0.0]
    for shock in rng.normal(0.5, 1, 120):
        y.append(0.6 * y[-1] - 0.3 * y[-2] + shock)
    return {"y": np.array(y)}


@idiom(echoing)
def autoregression(y):
    alpha = numpyro.sample("alpha", dist.Normal(0, 1).expand([2]))
    const = numpyro.sample("const", dist.Normal(0, 1))
    sigma = numpyro.sample("sigma", dist.HalfNormal(1))

    def transition(carry, _):
        mean = const + alpha[0] * carry[0] + alpha[1] * carry[1]
        return (numpyro.sample("y", dist.Normal(mean, sigma)), carry[0]), None

    with numpyro.handlers.condition(data={"y": jnp.asarray(y[2:])}):
        scan(transition, (y[1], y[0]), jnp.arange(len(y) - 2))


def wiggly(rng):
    x = np.linspace(-1, 1, 25)
    return {"x": x, "y": rng.normal(x + np.sin(4 * x), 0.15)}


@idiom(wiggly)
def gaussian_process(x, y):
    variance = numpyro.sample("variance", dist.LogNormal(0.0, 1.0))
    noise = numpyro.sample("noise", dist.LogNormal(-3.0, 1.0))
    length = numpyro.sample("length", dist.InverseGamma(5.0, 3.0))
    kernel = variance * jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2)
    kernel += (noise + 1e-6) * jnp.eye(x.shape[0])
    numpyro.sample("y", dist.MultivariateNormal(jnp.zeros(x.shape[0]), kernel), obs=y)
