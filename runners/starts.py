"""Start two chains where the prior is, and two where the data point.

When prior and data conflict there may be a mode near each. Chains that start together would
agree on one of them, and R-hat would pass.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.mcmc.hmc import HMCState
from jax import Array

from runners.randomness import as_key
from runners.target import Target

PRIOR_DRAWS = 16
CLIMB_STEPS = 100
# One climb keeps enough prior to hold the directions that the likelihood leaves nearly flat. The
# other has too little for even a sharp prior to stop it short of distant, heavy-tailed data.
PRIOR_WEIGHTS = (0.02, 1e-9)


def draw_from_prior(target: Target, bits: Array, fallback: Array, hyper: Array) -> Array:
    """One position from the prior, for two words of random bits."""
    return target.draw_prior(as_key(bits), fallback, hyper)


def climb(
    target: Target, start: Array, hyper: Array, prior_weight: Array, steps: Array
) -> tuple[HMCState, Array]:
    """Take `steps` uphill on a posterior with a weakened prior.

    Returns the chain state at the best point, and its log prior. Rprop uses only the gradient's
    signs, so it reaches a value of a million as readily as one of a thousandth.
    """
    optimiser = optax.scale_by_rprop(0.1, eta_plus=1.4, min_step_size=1e-12, max_step_size=1e12)

    def objective(position: Array, weight: Array) -> tuple[Array, Array]:
        log_prior, log_likelihood = target.log_parts(position, hyper)
        return weight * log_prior + log_likelihood, log_prior

    def step(index: Array, carry: tuple) -> tuple:
        position, memory, best, height, _ = carry
        # The last pass evaluates the true posterior, so the program holds one gradient only.
        last = index == steps
        position = jnp.where(last, best, position)
        (value, log_prior), gradient = jax.value_and_grad(objective, has_aux=True)(
            position, jnp.where(last, 1.0, prior_weight)
        )
        usable = jnp.isfinite(value) & jnp.all(jnp.isfinite(gradient))
        best, height = (
            jnp.where(usable & (value > height), *pair)
            for pair in ((position, best), (value, height))
        )
        # The state holds this step; the returned update lags one behind, and overshoots.
        _, memory = optimiser.update(jnp.where(usable, gradient, best - position), memory)
        state = HMCState(position, jnp.where(usable, value, -jnp.inf), gradient)
        return position + memory.prev_updates, memory, best, height, (state, log_prior)

    zero = jnp.zeros((), start.dtype)
    carry = (
        start,
        optimiser.init(start),
        start,
        zero - jnp.inf,
        (HMCState(start, zero, start), zero),
    )
    return jax.lax.fori_loop(0, steps + 1, step, carry)[-1]  # type: ignore[no-any-return]


def choose(log_density: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Pick four starts per setting from its candidates: the prior's draws, then two climbs.

    The prior's densest draw finds the narrow part of a mixture. A chain with no usable candidate
    of its own kind takes the best of all.
    """
    usable = np.isfinite(log_density)
    height = np.where(usable, log_density, -np.inf)
    densest = np.where(usable, log_prior, -np.inf)[:, :PRIOR_DRAWS].argmax(1)
    climbs = np.broadcast_to(PRIOR_DRAWS + np.arange(2), (len(usable), 2))
    chosen = np.column_stack([height[:, :PRIOR_DRAWS].argmax(1), densest, climbs])
    return np.where(np.take_along_axis(usable, chosen, 1), chosen, height.argmax(1)[:, None])
