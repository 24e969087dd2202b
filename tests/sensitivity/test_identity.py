"""A stored fit is reused only for the computation that made it."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.experimental import io_callback

import sensitivity
from priors.identity import identify
from runners import chains
from tests.support import ROOT, assert_matches, normal_mean, normal_posterior

EXAMPLE = (np.zeros(()),)
LONG = np.linspace(-1, 1, 400)


def with_rule(y, kind):
    function = kind(lambda x: 2 * x)
    if kind is jax.custom_jvp:
        function.defjvp(lambda x, slope: (2 * x[0], slope[0] * jnp.sum(y * x[0])))
    else:
        function.defvjp(lambda x: (2 * x, x), lambda x, slope: (slope * jnp.sum(y * x),))
    return function


HIDING_PLACES = {
    "constant": lambda y: lambda x: jnp.sum(x * y),
    "JAX array": lambda y: lambda x, y=jnp.asarray(y): jnp.sum(x * y),  # noqa: B008
    "jit": lambda y: lambda x: jax.jit(lambda x: jnp.sum(x * y))(x),
    "scan": lambda y: lambda x: jax.lax.scan(lambda c, _: (jnp.sum(c * y), None), x, length=2)[0],
    "cond": lambda y: lambda x: jax.lax.cond(x > 0, lambda: jnp.sum(x * y), lambda: x),
    "custom_jvp": lambda y: with_rule(y, jax.custom_jvp),
    "custom_vjp": lambda y: with_rule(y, jax.custom_vjp),
}


def name_of(place, y):
    identity = identify(HIDING_PLACES[place](y), EXAMPLE, differentiated=True)
    assert identity.is_complete
    return identity.name


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_one_element_of_a_long_array_changes_the_identity(place):
    y = LONG.copy()
    before = name_of(place, y)
    assert name_of(place, y.copy()) == before
    y[200] += 1
    assert name_of(place, y) != before


@pytest.mark.slow
def test_another_process_finds_the_same_identity():
    code = (
        "from tests.sensitivity.test_identity import *\n"
        "print(*(name_of(place, LONG) for place in HIDING_PLACES))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)
    assert printed.decode().split() == [name_of(place, LONG) for place in HIDING_PLACES]


def test_only_code_outside_jax_leaves_an_identity_incomplete():
    def is_complete(function):
        return identify(function, EXAMPLE).is_complete

    assert is_complete(lambda x: jax.debug.print("{}", x) or x)
    assert is_complete(lambda x: jnp.linalg.cholesky(x * jnp.eye(2)))
    assert not is_complete(jax.jit(lambda x: jax.pure_callback(np.sin, x, x)))
    assert not is_complete(lambda x: io_callback(np.sin, x, x))
    assert not is_complete(lambda x: jax.ffi.ffi_call("kernel", x)(x))


def sweep(model, out, **study):
    return sensitivity.sweep(model, {"y": LONG}, vary={}, out=out, summary_only=True, **study)


def test_changed_earlier_data_is_refused_and_a_changed_quantity_computed_again(
    tmp_path, monkeypatch
):
    weights, earlier = np.ones(400), LONG + 1
    study = {
        "earlier": {"data": {"y": earlier}},
        "quantities": {"scaled": lambda mu: jnp.mean(mu * weights)},
    }
    sweep(normal_mean, tmp_path, **study)
    weights *= 2
    monkeypatch.delattr(chains, "sample")
    rows = sweep(normal_mean, tmp_path, **study).summary().set_index("quantity")
    assert rows["mean"]["scaled"] == pytest.approx(2 * rows["mean"]["mu"])
    earlier += 1
    with pytest.raises(sensitivity.StudyError, match="compiled model"):
        sweep(normal_mean, tmp_path, **study)


@pytest.mark.slow
def test_a_jitted_function_is_traced_again_after_what_it_reads_has_changed(tmp_path):
    shift = [0.0]
    shifted = jax.custom_jvp(jax.jit(lambda mu: mu - shift[0]))
    # The sampler gets its density from this rule, which JAX traces after the model has returned.
    shifted.defjvp(lambda mu, slope: (shifted(*mu), *slope))

    def model(y):
        numpyro.sample("y", dist.Normal(shifted(numpyro.sample("mu", dist.Normal()))), obs=y)

    sweep(model, tmp_path)
    shift[0] = 3.0
    with pytest.raises(sensitivity.StudyError, match="compiled model"):
        sweep(model, tmp_path)
    assert_matches(sweep(model, tmp_path, fresh=True).summary(), normal_posterior(3, 0.05, 0, 1))


@pytest.mark.slow
def test_a_model_with_a_callback_is_sampled_afresh_in_float64(tmp_path):
    shift, types = [0.0], set()

    def on_host(mu):
        types.add(mu.dtype.name)
        return np.asarray(mu) - shift[0]

    @jax.custom_jvp
    def shifted(mu):
        return jax.pure_callback(on_host, mu, mu, vmap_method="expand_dims")

    shifted.defjvp(lambda mu, slope: (shifted(*mu), *slope))

    def model(y):
        numpyro.sample("y", dist.Normal(shifted(numpyro.sample("mu", dist.Normal()))), obs=y)

    for shift[0] in (0.0, 3.0):
        assert_matches(sweep(model, tmp_path).summary(), normal_posterior(shift[0], 0.05, 0, 1))
    assert types == {"float64"}
