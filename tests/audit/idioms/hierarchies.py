"""Varying effects, centred and not."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.reparam import LocScaleReparam
from scipy.special import expit

from tests.audit.idioms.catalogue import idiom
from tests.support import SCHOOLS


def schools(_):
    return SCHOOLS


@idiom(schools, decentred=("theta",))
def eight_schools(sigma, y=None):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("J", len(sigma)):
        theta = numpyro.sample("theta", dist.Normal(mu, tau))
        numpyro.sample("obs", dist.Normal(theta, sigma), obs=y)


def houses(rng):
    shares = rng.lognormal(0, 1.1, 85)
    county = np.sort(np.r_[np.arange(85), rng.choice(85, 834, p=shares / shares.sum())])
    floor = (rng.random(919) < 0.17).astype(int)
    mean = rng.normal(1.5, 0.32, 85)[county] + rng.normal(-0.65, 0.25, 85)[county] * floor
    return {"county": county, "floor": floor, "log_radon": rng.normal(mean, 0.72)}


@idiom(houses, decentred=("a", "b"))
def radon(county, floor, log_radon=None):
    mu_a = numpyro.sample("mu_a", dist.Normal(0.0, 10.0))
    sigma_a = numpyro.sample("sigma_a", dist.HalfNormal(1.0))
    mu_b = numpyro.sample("mu_b", dist.Normal(0.0, 10.0))
    sigma_b = numpyro.sample("sigma_b", dist.HalfNormal(1.0))
    with numpyro.plate("counties", len(np.unique(county))):
        a = numpyro.sample("a", dist.Normal(mu_a, sigma_a))
        b = numpyro.sample("b", dist.Normal(mu_b, sigma_b))
    sigma = numpyro.sample("sigma", dist.HalfNormal(1.0))
    with numpyro.plate("data", len(county)):
        numpyro.sample("obs", dist.Normal(a[county] + b[county] * floor, sigma), obs=log_radon)


def visits(rng):
    effects = rng.multivariate_normal([3.5, -1], [[1, -0.35], [-0.35, 0.25]], 20)
    cafe, afternoon = np.arange(200) // 10, np.arange(200) % 2
    wait = rng.normal(effects[cafe, 0] + effects[cafe, 1] * afternoon, 0.5)
    return {"cafe": cafe, "afternoon": afternoon, "wait": wait}


@idiom(visits)
def cafes(cafe, afternoon, wait):
    a = numpyro.sample("a", dist.Normal(5, 2))
    b = numpyro.sample("b", dist.Normal(-1, 0.5))
    sigma_cafe = numpyro.sample("sigma_cafe", dist.Exponential(1).expand([2]))
    sigma = numpyro.sample("sigma", dist.Exponential(1))
    rho = numpyro.sample("rho", dist.LKJ(2, 2))
    cov = jnp.outer(sigma_cafe, sigma_cafe) * rho
    both = numpyro.sample("both", dist.MultivariateNormal(jnp.stack([a, b]), cov).expand([20]))
    numpyro.sample("wait", dist.Normal(both[cafe, 0] + both[cafe, 1] * afternoon, sigma), obs=wait)


def pulls(rng):
    actor, treatment = np.arange(504) // 72, np.arange(504) % 4
    logits = rng.normal(0.3, 1.2, (7, 1)) + rng.normal(0, 0.5, (7, 4))
    pulled = rng.binomial(1, expit(logits[actor, treatment]))
    return {"actor": actor, "treatment": treatment, "pulled": pulled}


@idiom(pulls)
def chimpanzees(actor, treatment, pulled):
    g = numpyro.sample("g", dist.Normal(0, 1), sample_shape=(4,))
    sigma = numpyro.sample("sigma", dist.Exponential(1), sample_shape=(4,))
    root = numpyro.sample("root", dist.LKJCholesky(4, 2))
    z = numpyro.sample("z", dist.Normal(0, 1), sample_shape=(4, 7))
    alpha = ((sigma[..., None] * root) @ z).T
    logits = g[treatment] + alpha[actor, treatment]
    numpyro.sample("pulled", dist.Binomial(logits=logits), obs=pulled)


def tanks(rng):
    density = np.repeat([10, 25, 35], 16)
    return {"density": density, "survived": rng.binomial(density, expit(rng.normal(1.3, 1.6, 48)))}


@idiom(tanks)
def tadpoles(density, survived):
    a_bar = numpyro.sample("a_bar", dist.Normal(0, 1.5))
    sigma = numpyro.sample("sigma", dist.Exponential(1))
    a = numpyro.sample("a", dist.Normal(a_bar, sigma), sample_shape=density.shape)
    numpyro.sample("survived", dist.Binomial(density, logits=a), obs=survived)


def seasons(rng):
    return {"at_bats": np.full(18, 45), "hits": rng.binomial(45, rng.beta(16, 44, 18))}


@idiom(seasons)
def baseball(at_bats, hits=None):
    m = numpyro.sample("m", dist.Uniform(0, 1))
    kappa = numpyro.sample("kappa", dist.Gamma(2, 0.05))
    with numpyro.plate("players", at_bats.shape[0]):
        phi = numpyro.sample("phi", dist.Beta(m * kappa, (1 - m) * kappa))
        return numpyro.sample("obs", dist.Binomial(at_bats, probs=phi), obs=hits)


def sparse(rng):
    x = rng.normal(size=(100, 20))
    return {"x": x, "y": rng.normal(x[:, :3] @ [2, -1, 0.5], 0.05)}


@idiom(sparse)
def horseshoe(x, y):
    lambdas = numpyro.sample("lambdas", dist.HalfCauchy(jnp.ones(x.shape[1])))
    tau = numpyro.sample("tau", dist.HalfCauchy(jnp.ones(1)))
    unscaled = numpyro.sample("unscaled", dist.Normal(0.0, jnp.ones(x.shape[1])))
    betas = numpyro.deterministic("betas", tau * lambdas * unscaled)
    precision = numpyro.sample("precision", dist.Gamma(3.0, 1.0))
    numpyro.sample("y", dist.Normal(jnp.dot(x, betas), 1.0 / jnp.sqrt(precision)), obs=y)


def states(rng):
    age, error = rng.normal(size=50), rng.uniform(0.15, 1.1, 50)
    return {"age": age, "error": error, "rate": rng.normal(rng.normal(-0.6 * age, 0.6), error)}


@idiom(states, decentred=("true_rate",))
def measurement_error(age, error, rate):
    a = numpyro.sample("a", dist.Normal(0, 0.2))
    b = numpyro.sample("b", dist.Normal(0, 0.5))
    sigma = numpyro.sample("sigma", dist.Exponential(1))
    true_rate = numpyro.sample("true_rate", dist.Normal(a + b * age, sigma))
    numpyro.sample("rate", dist.Normal(true_rate, error), obs=rate)


def overdispersed(rng):
    x = rng.normal(size=150)
    return {"x": x, "count": rng.poisson(np.exp(rng.normal(1 + 0.5 * x, 0.4)))}


@idiom(overdispersed)
def row_effects(x, count):
    coefs = numpyro.sample("coefs", dist.Normal(0, 2).expand([2]).to_event(1))
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    decentred = numpyro.handlers.reparam(config={"noise": LocScaleReparam(0)})
    with numpyro.plate("rows", len(x)), decentred:
        noise = numpyro.sample("noise", dist.Normal(0, spread))
        numpyro.sample("count", dist.Poisson(jnp.exp(coefs[0] + coefs[1] * x + noise)), obs=count)


def pupils(rng):
    school, room = np.arange(30) // 3, np.arange(240) // 8
    means = rng.normal(rng.normal(50, 4, 10)[school], 3)
    return {"school": school, "room": room, "score": rng.normal(means[room], 8)}


@idiom(pupils, decentred=("of_school", "of_room"))
def nested_classrooms(school, room, score):
    mean = numpyro.sample("mean", dist.Normal(50, 20))
    sds = numpyro.sample("sds", dist.HalfNormal(10).expand([3]))
    with numpyro.plate("schools", school.max() + 1):
        of_school = numpyro.sample("of_school", dist.StudentT(5, mean, sds[0]))
    with numpyro.plate("rooms", len(school)):
        of_room = numpyro.sample("of_room", dist.Normal(of_school[school], sds[1]))
    numpyro.sample("score", dist.Normal(of_room[room], sds[2]), obs=score)
