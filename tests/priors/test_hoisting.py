"""A hoisted function is the same function, and its programs hold none of its data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.ode import odeint
from jax.scipy.special import gammaln, xlogy

from priors.hoisting import hoisted
from priors.isolation import isolated, own_traces

X = np.array([0.3, -0.2, 0.9])
ONE, OTHER = np.random.default_rng(0).uniform(0.5, 2.5, (2, 40))


@pytest.fixture(autouse=True)
def as_a_model_runs():
    with jax.enable_x64(True), isolated(), own_traces():
        yield


def looped(step, x):
    return lax.scan(lambda total, each: (jnp.sin(step(total * each)), None), 1.0, x)[0]


def weighted(y):
    return jax.jit(lambda x: jnp.mean(x * y))


def with_rule(y, kind):
    """The rule is deliberately not the derivative, so that losing it shows."""
    function = kind(lambda x, y: jnp.sum(x * y))
    if kind is jax.custom_jvp:
        function.defjvp(lambda at, slope: (function(*at), at[1].max() * slope[0]))
    else:
        function.defvjp(lambda x, y: (function(x, y), y), lambda y, slope: (y.max() * slope, None))
    return lambda x: function(x[0], y)


HIDING_PLACES = {
    "constant": lambda y: lambda x: jnp.sum(x[0] * y),
    "JAX array": lambda y: lambda x, y=jnp.asarray(y): jnp.sum(x[0] * y),  # noqa: B008
    "index": lambda y: lambda x: jnp.sum(x[y.astype(int)] * jnp.take(x, y.astype(int))),
    "divisor": lambda y: lambda x: jnp.sum(x[:, None] / jnp.broadcast_to(y, (3, 40))),
    "mask": lambda y: lambda x: jnp.sum(jnp.where(y > 1, x[0], 0.0)),
    "library's rule": lambda y: lambda x: jnp.sum(xlogy(y, x[0])),
    "jit": lambda y: lambda x: weighted(y)(x[0]),
    "scan": lambda y: lambda x: looped(lambda z: jnp.mean(z * y), x),
    "jit in a scan": lambda y: lambda x: looped(weighted(y), x),
    "jit in a branch": lambda y: lambda x: lax.cond(x[0] > 0, weighted(y), jnp.sin, x[1]),
    "checkpoint": lambda y: lambda x: jax.checkpoint(weighted(y))(x[0]),
    "odeint": lambda y: lambda x: jnp.sum(odeint(lambda z, t, k: -k * z, y, jnp.arange(2.0), x[0])),
    "custom_jvp": lambda y: with_rule(y, jax.custom_jvp),
    "custom_vjp": lambda y: with_rule(y, jax.custom_vjp),
    "key": lambda y: lambda x, key=jax.random.key(1): x @ jax.random.choice(key, y, (3,)),  # noqa: B008
}

value_and_slope = jax.jit(jax.value_and_grad(lambda x, function: function(x)))


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_one_program_serves_two_sets_of_data(place):
    functions = [HIDING_PLACES[place](y) for y in (ONE, OTHER)]
    first, second = (hoisted(function, X) for function in functions)
    assert {type(leaf) for leaf in jax.tree.leaves(first)} == {np.ndarray}
    lowered = value_and_slope.lower(X, first)
    assert lowered.as_text() == value_and_slope.lower(X, second).as_text()
    exchanged = jax.tree.structure(first).unflatten(jax.tree.leaves(second))
    found, expected = lowered.compile()(X, exchanged), jax.jit(jax.value_and_grad(functions[1]))(X)
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-12)


def test_a_rule_may_close_over_data():
    function = jax.custom_jvp(lambda x: jnp.sum(x[0] * ONE))
    function.defjvp(lambda x, slope: (function(*x), jnp.sum(slope[0][0] * OTHER)))
    value, slope = value_and_slope(X, hoisted(function, X))
    np.testing.assert_allclose([value, *slope], [X[0] * ONE.sum(), OTHER.sum(), 0, 0])


def test_work_on_data_alone_is_done_once_and_broadcasts_stay_small():
    def function(x):
        return jnp.sum(x[:, None] * jnp.broadcast_to(gammaln(jnp.log(ONE) + 1), (3, 40)))

    found = hoisted(function, X)
    text = value_and_slope.lower(X, found).as_text()
    assert "lgamma" not in text and "stablehlo.log" not in text
    assert [leaf.size for leaf in jax.tree.leaves(found)] == [40]


def test_a_large_table_of_indicators_is_not_stored():
    group = np.arange(10_000) % 1000
    found = hoisted(lambda x: jnp.sum(jax.nn.one_hot(group, 1000) * x[0]), X)
    assert sum(leaf.size for leaf in jax.tree.leaves(found)) == len(group)
    assert found(X) == pytest.approx(len(group) * X[0])


def test_large_data_are_not_copied():
    [leaf] = jax.tree.leaves(hoisted(HIDING_PLACES["constant"](ONE), X))
    assert np.shares_memory(leaf, ONE)


def test_effects_happen_at_each_call_and_never_before():
    seen = []

    def function(x):
        jax.debug.callback(lambda total: seen.append(float(total)), jnp.sum(ONE))
        return x

    found = hoisted(function, X)
    assert not seen
    found(X), found(X)
    jax.effects_barrier()
    assert seen == pytest.approx([ONE.sum()] * 2)


def test_a_call_that_would_lose_digits_or_elements_is_refused():
    found = hoisted(HIDING_PLACES["constant"](ONE), X)
    with pytest.raises(TypeError, match="shape"):
        found(np.zeros(4))
    with jax.enable_x64(False), pytest.raises(TypeError, match="float64"):
        found(X)
