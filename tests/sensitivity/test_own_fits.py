"""The caller's own NumPyro fits and a sweep can share arrays, in any order and precision."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax._src import callback, dtypes
from numpyro.infer.util import log_density
from scipy import stats

from tests.support import assert_matches, quick_sweep, slow


def shared_state():
    functions = (dtypes.canonicalize_value, callback.emit_python_callback, jax.lax.scan)
    return functions, dict(vars(callback.pure_callback_p)), dict(jax.config.values)


@pytest.mark.parametrize(
    ("own_x64", "precision"), [(False, "float64"), slow(False, "float32"), slow(True, "float32")]
)
def test_arrays_from_everywhere_serve_both_sides(own_x64, precision):
    x, noise, y = np.random.default_rng(0).normal(size=(3, 300))
    sd, weights, order, low = 1 + noise**2, np.ones(300), np.arange(300), np.full(1, -50.0)
    scaled = jax.jit(lambda b: b * weights)

    def general(y, table, x, unit, order=order):
        b = numpyro.sample("b", dist.Uniform(low, 50))
        mean = scaled(b)[order] * x * unit * table["parts"][0]
        with numpyro.handlers.scale(scale=weights):
            numpyro.sample("y", dist.Normal(mean, sd), obs=y)

    model = functools.partial(general, unit=weights)
    data = {"y": y, "x": x, "table": {"parts": (weights,)}}

    def own_program():
        """Like a sampler's, it holds on to the converted arrays."""
        with jax.enable_x64(own_x64):
            program = jax.jit(jax.grad(lambda b: log_density(model, (), data, {"b": b})[0]))
            slope = program(jnp.zeros(1))
        assert slope.dtype == ("float64" if own_x64 else "float32")
        assert slope[0] == pytest.approx(np.sum(x * y / sd**2), rel=1e-4)
        return program

    kept, before = [own_program()], shared_state()
    result = quick_sweep(
        model,
        data,
        vary={},
        precision=precision,
        earlier={"data": data},
        quantities={"same": lambda b: jnp.mean(b * weights)},
        predictive_checks=not own_x64,
    )
    assert shared_state() == before
    kept.append(own_program())
    information = np.sum(x**2 / sd**2)
    exact = stats.norm(np.sum(x * y / sd**2) / information, (2 * information) ** -0.5)
    assert_matches(result.summary(), exact)
