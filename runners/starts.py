"""Start two chains where the prior is, and two where the data point.

When prior and data conflict there may be a mode near each. Chains that start together would
agree on one of them, and R-hat would pass. Vague priors bring another danger: all four starts
may lie in a trap, such as a plateau where a model floors its probabilities. So the summits that
scouting finds are offered to every setting.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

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
WEAK_PRIOR = 0.02
PRIOR_WEIGHTS = (WEAK_PRIOR, 1e-9)
CLIMBS_PER_CALL = 32


class Summits(NamedTuple):
    """Positions, each with the hyperparameters under which it was found."""

    positions: np.ndarray
    hyper: np.ndarray

    def take(self, which: Any) -> "Summits":
        return Summits(self.positions[which], self.hyper[which])

    def joined(self, other: "Summits") -> "Summits":
        return Summits(*map(np.concatenate, zip(self, other, strict=True)))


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
        lanes = hardware.width(2 * target.evaluation_bytes, CLIMBS_PER_CALL, CLIMBS_PER_CALL)
        self.climbing = Program(
            partial(climb, target),
            (position, hyper, 0.0, np.int32(0)),
            max(2 * width, lanes),
            hardware,
        )
        self._carrying = target.carry and Program(
            target.carry, (position, hyper, hyper), self.climbing.width, hardware, optimisation=0
        )

    def __call__(
        self, hyper: np.ndarray, generators: Sequence[np.random.Generator], offered: Summits | None
    ) -> HMCState:
        """States with axes (setting, chain, ...)."""
        count, size = len(hyper), self._target.size
        drawn = self.draw(hyper.repeat(PRIOR_DRAWS, 0), generators, PRIOR_DRAWS)
        if offered is not None:
            drawn = np.concatenate([drawn, self.carried(offered, hyper)], 1)
        uniform = np.stack([rng.uniform(-2, 2, (2, size)) for rng in generators])
        states, log_prior = jax.tree.map(
            lambda *parts: np.concatenate(parts, 1),
            self.climb(drawn, hyper[:, None], 0, 1.0),
            self.climb(uniform, hyper[:, None], CLIMB_STEPS, np.array(PRIOR_WEIGHTS)),
        )
        chosen = _choose(states.logdensity, log_prior)
        return HMCState(*(part[np.arange(count)[:, None], chosen] for part in states))

    def carried(self, summits: Summits, hyper: np.ndarray) -> np.ndarray:
        """Where the summits' values lie under other settings, with axes (setting, summit, ...)."""
        count = len(summits.positions)
        positions, sources = (np.tile(part, (len(hyper), 1)) for part in summits)
        if self._carrying is not None:
            moved = self._carrying(positions, sources, hyper.repeat(count, 0))
            # A value may be outside this setting's support, or on its edge.
            positions = np.where(np.isfinite(moved), moved, positions)
        return positions.reshape(len(hyper), count, -1)

    def draw(
        self, hyper: np.ndarray, generators: Sequence[np.random.Generator], each: int
    ) -> np.ndarray:
        """Draws from the prior with axes (generator, draw, ...). `hyper` has a row for every one."""
        shape = (each, self._target.size)
        fallback = np.concatenate([rng.uniform(-2, 2, shape) for rng in generators])
        bits = np.concatenate([random_bits(rng, each) for rng in generators])
        drawn = self.drawing(bits, fallback, hyper)
        # Draws from a very vague prior can underflow to the edge of the support.
        return np.where(np.isfinite(drawn), drawn, fallback).reshape(len(generators), *shape)

    def states(self, positions: np.ndarray, hyper: np.ndarray, steps: int = 0) -> HMCState:
        """Chain states near positions with axes (setting, chain, coordinate)."""
        return self.climb(positions, hyper[:, None], steps, 1.0)[0]

    def climb(
        self, positions: np.ndarray, hyper: np.ndarray, steps: int, weights: Any
    ) -> tuple[HMCState, np.ndarray]:
        """`climb` from positions with any leading axes, to which the other arguments broadcast."""
        *leading, size = positions.shape
        count = math.prod(leading)
        reached = self.climbing(
            positions.reshape(count, size),
            np.broadcast_to(hyper, (*leading, hyper.shape[-1])).reshape(count, hyper.shape[-1]),
            np.broadcast_to(weights, leading).ravel(),
            np.full(count, steps),
        )
        return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), reached)  # type: ignore[no-any-return]


def _choose(log_density: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """Pick four starts per setting from its candidates: the prior's draws, the offered
    summits, then two climbs.

    The prior's densest draw finds the narrow part of a mixture. A chain with no usable candidate
    of its own kind takes the best of all.
    """
    usable = np.isfinite(log_density)
    height = np.where(usable, log_density, -np.inf)
    densest = np.where(usable, log_prior, -np.inf)[:, :PRIOR_DRAWS].argmax(1)
    summit = PRIOR_DRAWS + height[:, PRIOR_DRAWS:-1].argmax(1)
    farthest = np.full(len(usable), usable.shape[1] - 1)
    chosen = np.column_stack([height[:, :PRIOR_DRAWS].argmax(1), densest, summit, farthest])
    return np.where(np.take_along_axis(usable, chosen, 1), chosen, height.argmax(1)[:, None])
