"""Climb to a mode by Newton's method, and give the normal approximation there."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from runners.arrays import Array

MOST_STEPS = 40
# A climb ends when a full step would gain less than half of this in log density.
CLOSE_ENOUGH = 0.02
LEAST_REACH = 1e-9
# No direction is taken to be flatter than this, beside the coordinates' own curvatures.
LEAST_CURVATURE = 1e-8


class Summit(NamedTuple):
    position: Float[Array, " coordinate"]
    height: Float[Array, ""]
    root: Float[Array, "coordinate coordinate"]
    """Times its transpose, the covariance."""
    step: Float[Array, " coordinate"]
    gain: Float[Array, ""]


def climb(log_density: Callable[[Array], Array], start: Float[Array, " coordinate"]) -> Summit:
    """Curvatures count by their size, so every step leads uphill. One that fails is cut short."""

    def slope(position: Array) -> tuple[Array, tuple[Array, Array]]:
        height, gradient = jax.value_and_grad(log_density)(position)
        return gradient, (height, gradient)

    def step(carry: tuple[Summit, Array, Array]) -> tuple[Summit, Array, Array]:
        best, reach, count = carry
        position = best.position + reach * best.step
        hessian, (height, gradient) = jax.jacfwd(slope, has_aux=True)(position)
        whitened = (root := _root(-hessian)).T @ gradient
        trial = Summit(position, height, root, root @ whitened, whitened @ whitened)
        is_better = (height > best.height) & jnp.isfinite(height + trial.gain)
        best = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), trial, best)
        return best, jnp.where(is_better, jnp.minimum(1.0, 4 * reach), reach / 5), count + 1

    def is_climbing(carry: tuple[Summit, Array, Array]) -> Array:
        best, reach, count = carry
        return (best.gain > CLOSE_ENOUGH) & (reach > LEAST_REACH) & (count < MOST_STEPS)

    infinity = jnp.asarray(jnp.inf, start.dtype)
    first = Summit(start, -infinity, jnp.eye(len(start)), jnp.zeros_like(start), infinity)
    return jax.lax.while_loop(is_climbing, step, (first, jnp.ones(()), 0))[0]


def _root(curvature: Array) -> Array:
    own = jnp.abs(jnp.diag(curvature))
    scale = jnp.where(own > 0, jax.lax.rsqrt(own), 1.0)
    sizes, axes = jnp.linalg.eigh(curvature * scale * scale[:, None])
    return scale[:, None] * axes * jax.lax.rsqrt(jnp.maximum(jnp.abs(sizes), LEAST_CURVATURE))
