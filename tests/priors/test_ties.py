"""What is 0 or equal in algebra is so in floats, and what is merely tiny stays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import helmert

from priors.ties import with_exact_ties

DRAWS = np.random.default_rng(0).normal(size=(200, 3))
REPEATS = np.tile(np.arange(3), 400)


def cells(x):
    """Two rows with one mean."""
    return 20 + x[0] + jnp.outer(np.array([1, -1]), x[1:] @ helmert(3))


def gain(x):
    return jnp.mean(cells(x)[1] - cells(x)[0])


def running_gain(x):
    return jax.lax.scan(lambda total, pair: (total + pair[1] - pair[0], total), 0.0, cells(x).T)[0]


def means(x):
    return cells(x).mean(1)


def evaluated(function):
    """As it is, and with exact ties."""
    with jax.enable_x64(True):
        both = jax.jit(jax.vmap(lambda x: (function(x), with_exact_ties(function, x))))(DRAWS)
        return [np.asarray(each) for each in both]


TIES = {
    "difference": (gain, 0),
    "above": (lambda x: gain(x) > 0, False),
    "at least": (lambda x: gain(x) >= 0, True),
    "below another": (lambda x: means(x)[0] < means(x)[1], False),
    "equal after a function": (lambda x: jnp.exp(means(x)[0]) == jnp.exp(means(x)[1]), True),
    "ratio": (lambda x: means(x)[0] / means(x)[1], 1),
    "log ratio": (lambda x: jnp.log(means(x)[0] / means(x)[1]), 0),
    "reciprocal": (lambda x: 1 / abs(gain(x)), np.inf),
    "long sums": (lambda x: cells(x)[0, REPEATS].sum() - cells(x)[1, REPEATS].sum(), 0),
    "contrast": (lambda x: np.repeat([1, -1], 3) / 3 @ cells(x).ravel(), 0),
    "loop": (running_gain, 0),
}


@pytest.mark.parametrize("name", TIES)
def test_a_tie_is_exact(name):
    function, exact = TIES[name]
    plain, mended = evaluated(function)
    assert (plain != exact).any()
    assert (mended == exact).all()


def oscillation(x):
    def step(last, _):
        return (last[1], 1.6 * last[1] - 0.95 * last[0]), last[1]

    return jax.lax.scan(step, (x[0], x[1]), length=300)[1]


def outside_jax(x):
    return jax.pure_callback(np.sinh, jax.typeof(x), 2 * x, vmap_method="expand_dims") - 1


UNTIED = {
    "tiny rates": lambda x: 1e-12 * jnp.exp(x[0]) - 1e-12 * jnp.exp(x[1]),
    "tiny risk": lambda x: 1 - jnp.exp(-1e-12 * (1 + x[0] ** 2)),
    "tiny event": lambda x: 1e-200 * x[0] > 0,
    "tiny gain": lambda x: gain(x) + 1e-12 * x[0],
    "small gap between large values": lambda x: 1e9 + jnp.exp(x[0]) > 1e9,
    "infinite": lambda x: jnp.log(0 * x[0] ** 2) + x[1],
    "oscillation": oscillation,
    "outside JAX": outside_jax,
    "algebra": lambda x: jnp.sort(jnp.linalg.solve(jnp.eye(3) + jnp.outer(x, x), x)),
}


@pytest.mark.parametrize("name", UNTIED)
def test_other_values_are_kept(name):
    plain, mended = evaluated(UNTIED[name])
    exact = 1e-12 * DRAWS[:, 0] if name == "tiny gain" else plain
    np.testing.assert_allclose(mended, exact, rtol=1e-9)
