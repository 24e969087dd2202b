"""Models that were written for float32 have the density and the gradient that they mean."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import lax
from jax.experimental.ode import odeint
from jax.lax import scan as imported_scan
from numpyro.contrib import control_flow
from scipy import stats

from priors.binding import Binding
from priors.checking import run_once
from priors.numpyro_model.density import Density
from tests.support import (
    assert_close,
    assert_matches,
    normal_evidence,
    normal_posterior,
    quick_sweep,
)

ZERO, ONE, COUNT = jnp.zeros((), "float32"), jnp.ones((), "float32"), jnp.zeros((), "int32")
STEPS, TIMES = jnp.ones(3, "float32"), jnp.array([0, 3], "float32")


def add_up(scan, m, start=ZERO):
    return scan(lambda total, step: (total + m * step, None), start, STEPS)[0]


@jax.custom_jvp
def tripled_outside(m):
    declared = jax.ShapeDtypeStruct(m.shape, jnp.float32)
    return jax.pure_callback(lambda m: 3 * np.asarray(m), declared, m)


tripled_outside.defjvp(lambda primals, slopes: (tripled_outside(*primals), 3 * slopes[0]))

TRIPLINGS = {
    "scan": lambda m: add_up(lax.scan, m),
    "stated type": lambda m: add_up(lax.scan, m, jnp.zeros((), jnp.float32)),
    "NumPyro's scan": lambda m: add_up(control_flow.scan, m),
    "jitted": jax.jit(lambda m: add_up(lax.scan, m)),
    "fori_loop": lambda m: lax.fori_loop(0, 3, lambda _, total: total + m, ZERO),
    "while_loop": lambda m: (
        m * lax.while_loop(lambda n: n < 3, lambda n: n + jnp.array([1]).sum(), COUNT)
    ),
    "cond": lambda m: lax.cond(m > -50, lambda: 3 * m, lambda: ZERO),
    "switch": lambda m: lax.switch(1, [lambda _: ZERO, lambda m: 3 * m], m),
    "mixed operands": lambda m: lax.mul(m, 3 * ONE),
    "update": lambda m: lax.dynamic_update_slice(STEPS, m * jnp.ones(3), (COUNT,)).sum(),
    "odeint's start": lambda m: odeint(lambda y, t, m: m, ZERO, jnp.array([0.0, 3]), m)[1],
    "odeint's times": lambda m: odeint(lambda y, t, m: m, 0 * m, TIMES, m)[1],
    "odeint's both": lambda m: odeint(lambda y, t: m + 0 * y, ZERO, TIMES)[1],
    "callback": tripled_outside,
}


def model_with(triple):
    def model(y, s=1.0):
        mu = numpyro.sample("mu", dist.Normal(0, s))
        numpyro.sample("y", dist.Normal(triple(mu), 1), obs=y)

    return model


def density_and_slope(model, data, at):
    with jax.enable_x64(True):
        density = Density(Binding(model, data))
    total = jax.value_and_grad(lambda x: sum(density.log_parts(x, np.zeros(0))))
    values, slopes = run_once(jax.vmap(total), np.array([[at]]))
    return values[0], slopes[0, 0]


def tripled_exactly(mu, y):
    return stats.norm.logpdf([mu, y - 3 * mu]).sum(), 3 * y - 10 * mu


@pytest.mark.parametrize("name", TRIPLINGS)
def test_the_density_keeps_float64(name):
    found = density_and_slope(model_with(TRIPLINGS[name]), {"y": 2.0}, 0.3)
    np.testing.assert_allclose(found, tripled_exactly(0.3, 2.0), rtol=1e-12)


def test_code_that_cannot_be_converted_runs_in_float32():
    found = density_and_slope(model_with(lambda m: add_up(imported_scan, m)), {"y": 2.0}, 0.3)
    np.testing.assert_allclose(found, tripled_exactly(0.3, 2.0), rtol=1e-6)


def test_a_users_own_distribution_may_be_written_for_float32():
    class Tripled(dist.Distribution):
        support = dist.constraints.real

        def __init__(self, mu):
            self.mu = mu
            super().__init__()

        def log_prob(self, value):
            return dist.Normal(add_up(lax.scan, self.mu)).log_prob(value)

    def model(y):
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("row", 1):
            numpyro.sample("y", Tripled(mu), obs=y)

    found = density_and_slope(model, {"y": np.array([2.0])}, 0.3)
    np.testing.assert_allclose(found, tripled_exactly(0.3, 2.0), rtol=1e-12)


def test_large_counts_in_32_bits_lose_no_digits():
    trials, hits = jnp.array([3_000_000], "int32"), jnp.array([1_500_700], "int32")

    def model():
        numpyro.sample(
            "k", dist.Binomial(trials, logits=numpyro.sample("b", dist.Normal())), obs=hits
        )

    exact = stats.norm.logpdf(0) + stats.binom.logpmf(1_500_700, 3_000_000, 0.5)
    assert density_and_slope(model, {}, 0.0)[0] == pytest.approx(exact, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("scan", [control_flow.scan, imported_scan])
def test_a_sweep_of_a_float32_model_is_right_with_its_evidence_and_checks(scan):
    result = quick_sweep(
        model_with(lambda m: add_up(scan, m)),
        {"y": jnp.array([6.0], "float32")},
        vary={"s": [1, 3]},
        predictive_checks=True,
    )
    s, evidence = np.array([1, 3]), result.evidence()
    assert_matches(result.summary(), normal_posterior(2, 1 / 3, 0, s))
    exact = normal_evidence(6, 1, 0, 3 * s)
    assert_close(evidence["log_evidence"], evidence["mcse"], exact)
    assert len(result.table("checks"))


def test_latent_sites_inside_a_float32_scan():
    def model(y):
        def step(level, y):
            level = numpyro.sample("level", dist.Normal(level, 1))
            return level, numpyro.sample("y", dist.Normal(level, 1), obs=y)

        control_flow.scan(step, ZERO, y)

    value, _ = density_and_slope(model, {"y": np.array([2.0], "float32")}, 0.3)
    assert value == pytest.approx(stats.norm.logpdf([0.3, 1.7]).sum(), rel=1e-12)
