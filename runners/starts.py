"""Start two chains where the prior is, and two where the data point.

When prior and data conflict there may be a mode near each. Chains that start together would
agree on one of them, and R-hat would pass. Vague priors bring another danger: all four starts
may lie in a trap, such as a plateau where a model floors its probabilities. So the best place that
many climbs find under the base prior is offered to every setting.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.mcmc.hmc import HMCState
from jax import Array

from runners.devices import Hardware, Program
from runners.randomness import EXAMPLE_BITS, as_key, random_bits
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


class Starter:
    """Finds the first states of the chains, for `width` settings in a call."""

    def __init__(self, target: Target, width: int, hardware: Hardware) -> None:
        self._target, (position, hyper) = target, target.example
        self.drawing = Program(
            partial(draw_from_prior, target),
            (EXAMPLE_BITS, position, hyper),
            width * PRIOR_DRAWS,
            hardware,
            optimisation=0,
        )
        self.climbing = Program(
            partial(climb, target), (position, hyper, 0.0, np.int32(0)), width * 2, hardware
        )

    def __call__(self, hyper: np.ndarray, generators: Sequence[np.random.Generator]) -> HMCState:
        """States with axes (setting, chain, ...)."""
        count, size = len(hyper), self._target.size
        drawn = self._draw(hyper, generators)
        scouted = np.broadcast_to(self._scouted, (count, 1, size))
        uniform = np.stack([rng.uniform(-2, 2, (2, size)) for rng in generators])
        states, log_prior = jax.tree.map(
            lambda *parts: np.concatenate(parts, 1),
            self._climb(np.concatenate([drawn, scouted], 1), hyper, 0, PRIOR_WEIGHTS[:1]),
            self._climb(uniform, hyper, CLIMB_STEPS, PRIOR_WEIGHTS),
        )
        chosen = _choose(states.logdensity, log_prior)
        return HMCState(*(part[np.arange(count)[:, None], chosen] for part in states))

    @cached_property
    def _scouted(self) -> np.ndarray:
        """The highest point reached from the base prior's median and from its draws."""
        base = self._target.base[None]
        drawn = self._draw(base, [np.random.default_rng(0)])
        origins = np.concatenate([np.median(drawn, 1, keepdims=True), drawn[:, 1:]], 1)
        reached, _ = self._climb(origins, base, CLIMB_STEPS, PRIOR_WEIGHTS[:1])
        return np.asarray(reached.position[0, reached.logdensity[0].argmax()])

    def _draw(self, hyper: np.ndarray, generators: Sequence[np.random.Generator]) -> np.ndarray:
        shape = (PRIOR_DRAWS, self._target.size)
        fallback = np.concatenate([rng.uniform(-2, 2, shape) for rng in generators])
        bits = np.concatenate([random_bits(rng, PRIOR_DRAWS) for rng in generators])
        drawn = self.drawing(bits, fallback, hyper.repeat(PRIOR_DRAWS, 0))
        # Draws from a very vague prior can underflow to the edge of the support.
        return np.where(np.isfinite(drawn), drawn, fallback).reshape(len(hyper), *shape)

    def _climb(
        self, positions: np.ndarray, hyper: np.ndarray, steps: int, weights: Sequence[float]
    ) -> tuple[HMCState, np.ndarray]:
        count, each, size = positions.shape
        reached = self.climbing(
            positions.reshape(-1, size),
            hyper.repeat(each, 0),
            np.resize(weights, count * each),
            np.full(count * each, steps),
        )
        return jax.tree.map(lambda x: x.reshape(count, each, *x.shape[1:]), reached)  # type: ignore[no-any-return]


def _choose(log_density: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Pick four starts per setting from its candidates: the prior's draws, the scouted
    point, then two climbs.

    The prior's densest draw finds the narrow part of a mixture. A chain with no usable candidate
    of its own kind takes the best of all.
    """
    usable = np.isfinite(log_density)
    height = np.where(usable, log_density, -np.inf)
    densest = np.where(usable, log_prior, -np.inf)[:, :PRIOR_DRAWS].argmax(1)
    summit = PRIOR_DRAWS + height[:, PRIOR_DRAWS:-1].argmax(1)
    farthest = np.full(len(usable), PRIOR_DRAWS + 2)
    chosen = np.column_stack([height[:, :PRIOR_DRAWS].argmax(1), densest, summit, farthest])
    return np.where(np.take_along_axis(usable, chosen, 1), chosen, height.argmax(1)[:, None])
