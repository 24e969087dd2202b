"""Each reported site's role follows from the model's structure, whatever it is named."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, factor, handlers, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam

from priors.binding import Binding
from priors.numpyro_model.front_end import build

RANDOM = np.random.default_rng(0)
ROWS, GROUPS = 40, 15
GROUP, X, Y = np.arange(ROWS) % GROUPS, RANDOM.normal(size=(ROWS, ROWS)), RANDOM.normal(size=ROWS)


def normal(name, *shape, loc=0.0, scale=1.0):
    return sample(name, dist.Normal(loc, scale).expand(shape))


def positive(name, *shape):
    return sample(name, dist.HalfNormal(1.0).expand(shape))


def observe(mean):
    sample("y", dist.Normal(mean, 1.0), obs=Y[: len(mean)])


@handlers.reparam(config={"a": LocScaleReparam(0)})
def radon():
    a = normal("a", GROUPS, loc=normal("mu"), scale=positive("tau"))
    b = normal("b", GROUPS, scale=positive("spread"))
    observe(deterministic("y_hat", a[GROUP] + b[GROUP] * X[0]))


def schools():
    mu, tau = normal("mu"), positive("tau")
    theta = deterministic("theta", mu + tau * normal("z", 8))
    deterministic("next", mu + tau * normal("z_next"))
    observe(deterministic("p", jnp.tanh(theta)))


def meta_regression():
    observe(deterministic("theta", normal("slope") * X[0] + positive("tau") * normal("z", ROWS)))


def overdispersed():
    effects = deterministic("effects", positive("tau") * normal("z", ROWS))
    observe(deterministic("mean", normal("slope") * X[0] + effects))


def square_regression():
    beta = deterministic("beta", normal("scaled", ROWS, scale=2.0) / X.std(0))
    factor("fit", dist.Normal(deterministic("mean", X @ beta), 1.0).log_prob(Y))


def unpooled():
    a, slopes = normal("a", GROUPS, scale=5.0), normal("slopes", 3)
    deterministic("curve", slopes[0] * np.linspace(0, 1, 50))
    delta, sigma = normal("delta"), positive("sigma")
    observe(a[GROUP] + sigma * (X[:, :3] @ slopes) + deterministic("shift", delta * sigma))


def correlated():
    root = sample("root", dist.LKJCholesky(4, 2.0))
    deterministic("correlation", root @ root.T)
    effects = deterministic("effects", normal("z", GROUPS, 4) @ (positive("sds", 4) * root.T))
    observe((effects[GROUP] * X[:, :4]).sum(1))


def horseshoe():
    beta = deterministic("beta", normal("z", 20) * positive("local", 20) * positive("overall"))
    observe(X[:, :20] @ beta)


def series():
    scale = positive("scale")

    def step(last, y):
        level = sample("level", dist.Normal(last, scale))
        sample("y", dist.Normal(deterministic("mean", level + 0.1 * y), 1.0), obs=y)
        return level, None

    scan(step, 0.0, jnp.asarray(Y))


EXPECTED = {
    radon: {"group": "a b", "auxiliary": "a_decentered", "fitted": "y_hat"},
    schools: {"group": "theta p", "auxiliary": "z z_next"},
    meta_regression: {"group": "theta", "auxiliary": "z"},
    overdispersed: {"group": "effects", "auxiliary": "z", "fitted": "mean"},
    square_regression: {"group": "scaled", "fitted": "mean"},
    unpooled: {"group": "a", "fitted": "curve"},
    correlated: {"group": "effects", "auxiliary": "z root"},
    horseshoe: {"group": "beta", "auxiliary": "z local"},
    series: {"group": "level", "fitted": "mean"},
}


@pytest.mark.parametrize("model", EXPECTED, ids=lambda model: getattr(model, "fn", model).__name__)
def test_roles(model):
    built = build(Binding(model, {}), np.zeros(0), {})
    others = {site: role for role, sites in EXPECTED[model].items() for site in sites.split()}
    assert built.roles(np.zeros(0)) == dict.fromkeys(built.reported_shapes, "population") | others
