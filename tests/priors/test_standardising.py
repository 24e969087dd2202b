"""Standard coordinates are a true change of variables, whatever is assumed of the likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam

from priors.checking import run_once
from priors.isolation import isolated
from priors.standardising.form import Likelihood
from priors.standardising.model import Standardised
from tests.support import built

Y, GROUP = np.sin(np.arange(6.0)), np.array([0, 1, 2, 0, 1, 2])


def scale(name="tau", shape=()):
    return numpyro.sample(name, dist.HalfNormal(1).expand(shape))


def observe(mean):
    mean = mean + numpyro.sample("intercept", dist.Normal())
    numpyro.sample("y", dist.Normal(mean, scale("noise")), obs=Y)


def nested():
    top = numpyro.sample("top", dist.StudentT(4, 1, scale()).expand([3]))
    observe(numpyro.sample("low", dist.LogNormal(top[GROUP], scale("inner"))))


def partly_centred():
    with numpyro.handlers.reparam(config={"theta": LocScaleReparam(0.3)}):
        observe(numpyro.sample("theta", dist.Normal(1, scale()).expand([6])))


def decentred():
    with numpyro.handlers.reparam(config={"theta": LocScaleReparam(0)}):
        observe(numpyro.sample("theta", dist.Normal(scale("mean"), scale()).expand([6])))


def by_precision():
    observe(numpyro.sample("z", dist.Normal().expand([6])) / jnp.sqrt(scale()))


def horseshoe():
    z = numpyro.sample("z", dist.Normal().expand([3]))
    observe(np.eye(3)[GROUP] @ (scale() * scale("local", (3,)) * z))


def root():
    return scale(shape=(2,))[:, None] * numpyro.sample("root", dist.LKJCholesky(2))


def correlated():
    both = numpyro.sample("both", dist.MultivariateNormal(1.0, scale_tril=root()).expand([3]))
    observe(both[GROUP, 0] + both[GROUP, 1] * Y[::-1])


def correlated_by_hand():
    both = root() @ numpyro.sample("z", dist.Normal().expand([2, 3]))
    observe(both[0, GROUP] + both[1, GROUP] * Y[::-1])


def walk():
    observe(numpyro.sample("level", dist.GaussianRandomWalk(scale(), 6)))


def walk_by_hand():
    observe(jnp.cumsum(numpyro.sample("z", dist.Normal().expand([6])) * scale()))


def looped(step):
    tau, memory = scale(), numpyro.sample("memory", dist.Uniform(-1, 1))

    def transition(before, _):
        return (numpyro.sample("level", dist.Normal(step(before, memory), tau)),) * 2

    observe(scan(transition, 0.3, None, length=6)[1])


def walk_in_a_loop():
    looped(lambda before, _: before + 0.1)


def autoregression():
    looped(lambda before, memory: 1 + memory * before)


def non_linear_recursion():
    looped(lambda before, memory: memory * jnp.sin(3 * before))


def regression():
    b = numpyro.sample("b", dist.Normal(0, 3).expand([2]))
    observe(b[0] + b[1] * GROUP)


LEVELS = {
    nested: {"top": {"tau"}, "low": {"top", "inner", "noise"}},
    partly_centred: {"theta_decentered": {"tau", "noise"}},
    decentred: {"theta_decentered": {"tau", "noise"}},
    by_precision: {"z": {"tau", "noise"}},
    horseshoe: {"z": {"tau", "local", "noise"}},
    correlated: {"both": {"tau", "root", "noise"}},
    correlated_by_hand: {"z": {"tau", "root", "noise"}},
    walk: {"level": {"tau", "noise"}},
    walk_by_hand: {"z": {"tau", "noise"}},
    walk_in_a_loop: {"level": {"tau", "noise"}},
    autoregression: {"level": {"tau", "memory", "noise"}},
}


def item_responses():
    ability, difficulty = (numpyro.sample(name, dist.Normal().expand([6])) for name in "ad")
    observe(scale("slope", (6,)) * (ability - difficulty))


@pytest.mark.parametrize("function", [regression, item_responses, non_linear_recursion])
def test_other_models_keep_their_coordinates(function):
    assert not built(function, {}).levels


@pytest.mark.parametrize("function", LEVELS, ids=lambda function: function.__name__)
def test_the_map_has_its_inverse_and_its_jacobian(function):
    plain, hyper, rng = built(function, {}), np.zeros(0), np.random.default_rng(0)
    assert {level.site: level.parents for level in plain.levels} == LEVELS[function]

    def informed(flat):
        size, count = np.shape(flat.centre)
        roots = rng.normal(size=(size, size, count))
        information = list(map(list, np.einsum("ikb,jkb->ijb", roots, roots)))
        centre, slope = map(list, rng.normal(size=(2, size, count)))
        coupling = list(rng.normal(size=np.shape(flat.coupling)))
        return Likelihood(centre, slope, information, 0.5, flat.origin + 1, coupling)

    model = Standardised.non_centred(plain, hyper)
    model = model.with_likelihoods(map(informed, model.likelihoods))

    def evaluate(position):
        def own(standard):
            return model.coordinates.own(standard, hyper)[0]

        volume = jnp.linalg.slogdet(jax.jacfwd(own)(position))[1]
        expected = sum(plain.log_parts(own(position), hyper)) + volume
        found = [sum(parts(position, hyper)) for parts in (model.log_parts, model.climbing_parts)]
        return model.coordinates.standard(own(position), hyper), jnp.stack(found) - expected

    position = rng.normal(size=model.size)
    with jax.enable_x64(True), isolated():
        back, errors = run_once(evaluate, position)
    np.testing.assert_allclose(back, position, atol=1e-8)
    np.testing.assert_allclose(errors, 0, atol=1e-8)
