"""Start two chains where the prior is, and two where the data point.

When prior and data conflict there may be a mode near each. Chains that start together would
agree on one of them, and R-hat would pass. Vague priors bring another danger: all four starts
may lie in a trap, such as a plateau where a model floors its probabilities. So the summits that
scouting finds are offered to every setting.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Float

from runners import randomness
from runners.arrays import Array, namespace
from runners.batches import fetch
from runners.devices import Hardware
from runners.kernels import HMCState
from runners.programs import Pointwise, portable
from runners.randomness import EXAMPLE_BITS, Keys, as_key, later
from runners.target import Hyper, Target

PRIOR_DRAWS = 16
CLIMB_STEPS, SETTLING_STEPS = 100, 40
# One climb keeps enough prior to hold the directions that the likelihood leaves nearly flat. The
# other has too little for even a sharp prior to stop it short of distant, heavy-tailed data.
WEAK_PRIOR = 0.02
PRIOR_WEIGHTS = (WEAK_PRIOR, 1e-9)
CLIMBS_PER_CALL, CARD_CLIMBS_PER_CALL = 32, 256
# The keys after these are the chains'.
KEYS_USED = 3

Pair = tuple[Array, Array]
Points = Float[Array, "setting *point coordinate"]


class Summits(NamedTuple):
    """Positions, each with the hyperparameters under which it was found."""

    positions: Float[np.ndarray, "summit coordinate"]
    hyper: Float[np.ndarray, "summit name"]

    def take(self, which: Any) -> "Summits":
        return Summits(self.positions[which], self.hyper[which])

    def joined(self, other: "Summits") -> "Summits":
        return Summits(*map(np.concatenate, zip(self, other, strict=True)))


def draw_from_prior(draw_prior: Partial, point: Pair, hyper: Array) -> Array:
    """One position from the prior, for two words of random bits and a fallback."""
    return draw_prior(as_key(point[0]), point[1], hyper)


def _carry(carry: Partial, summit: Pair, hyper: Array) -> Array:
    # A value may be outside this setting's support, or on its edge.
    moved = carry(*summit, hyper)
    return jnp.where(jnp.isfinite(moved), moved, summit[0])


def climb(log_parts: Partial, point: Pair, setting: Pair) -> tuple[HMCState, Array]:
    """Take `steps` uphill on a posterior with a weakened prior.

    Returns the chain state at the best point, and its log prior. Rprop uses only the gradient's
    signs, so it reaches a value of a million as readily as one of a thousandth.
    """
    (start, prior_weight), (hyper, steps) = point, setting
    optimiser = optax.scale_by_rprop(0.1, eta_plus=1.4, min_step_size=1e-12, max_step_size=1e12)

    def objective(position: Array, weight: Array) -> tuple[Array, Array]:
        log_prior, log_likelihood = log_parts(position, hyper)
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
    """Finds states for chains, in calls that suit `width` settings."""

    def __init__(self, target: Target, width: int, lane_bytes: int, hardware: Hardware) -> None:
        self._size, (position, hyper) = target.size, target.example
        lanes = hardware.width(lane_bytes, CARD_CLIMBS_PER_CALL, CLIMBS_PER_CALL)
        lanes = lanes if hardware.is_card else max(lanes, 2 * width)
        at_once = hardware.width(lane_bytes, 2**30, 1)
        draws = lanes if hardware.is_card else width * PRIOR_DRAWS
        example = (EXAMPLE_BITS, position), hyper
        self.drawing = Pointwise(draw_from_prior, target.draw_prior, example, draws, hardware, 0)
        example = (position, 0.0), (hyper, 0)
        self.climbing = Pointwise(
            climb, target.log_parts, example, lanes, hardware, at_once=at_once
        )
        example = (position, hyper), hyper
        self._carrying = target.carry and Pointwise(
            _carry, target.carry, example, lanes, hardware, 0
        )

    def __call__(self, hyper: Hyper, keys: Keys, offered: Summits | None) -> HMCState:
        """The first states, with axes (setting, chain, ...)."""
        drawn = self.draw(hyper, keys, PRIOR_DRAWS)
        if offered is not None:
            drawn = _side_by_side(drawn, self.carried(offered, hyper))
        uniform = _anywhere(keys, shape=(len(PRIOR_WEIGHTS), self._size), stream=2)
        climbed = self.climb(uniform, hyper, CLIMB_STEPS, np.array(PRIOR_WEIGHTS))
        return _choose(self.climb(drawn, hyper), climbed)

    def carried(self, summits: Summits, hyper: Hyper) -> Float[np.ndarray, "setting summit size"]:
        """Where the summits' values lie under other settings."""
        points = tuple(np.tile(part, (len(hyper), 1, 1)) for part in summits)
        return points[0] if self._carrying is None else self._carrying.at(points, fetch(hyper))

    def offered(self, summits: Summits, hyper: Hyper) -> HMCState:
        """The summits after a short climb under each setting's own prior."""
        return self.climb(self.carried(summits, hyper), hyper, SETTLING_STEPS)[0]

    def draw(self, hyper: Hyper, keys: Keys, count: int) -> Points:
        """So many draws from each setting's prior."""
        fallback = _anywhere(keys, shape=(count, self._size), stream=1)
        return _finite(self.drawing.at((_bits(keys, count=count), fallback), hyper), fallback)

    def climb(
        self, positions: Points, hyper: Hyper, steps: int = 0, weights: Any = 1.0
    ) -> tuple[HMCState, Float[Array, "setting *point"]]:
        """`climb` from each position. With no steps, that gives the state there."""
        points = positions, np.broadcast_to(weights, positions.shape[:-1])
        return self.climbing.at(points, (hyper, np.full(len(hyper), steps)))


@portable
def _anywhere(keys: Keys, *, shape: tuple[int, ...], stream: int) -> Points:
    return 4 * randomness.uniform(later(keys, stream), *shape) - 2


@portable
def _bits(keys: Keys, *, count: int) -> Array:
    return randomness.bits(keys, count)


@portable
def _finite(drawn: Points, fallback: Points) -> Points:
    """Draws from a very vague prior can underflow to the edge of the support."""
    xp = namespace(drawn)
    return xp.where(xp.isfinite(drawn), drawn, fallback)


@portable
def _side_by_side(first: Array, second: Array) -> Array:
    return namespace(first).concatenate([first, second], 1)


@portable
def _choose(drawn: tuple[HMCState, Array], climbed: tuple[HMCState, Array]) -> HMCState:
    """Pick four starts per setting from its candidates: the prior's draws, the offered
    summits, then two climbs.

    The prior's densest draw finds the narrow part of a mixture. A chain with no usable candidate
    of its own kind takes the best of all.
    """
    states, log_prior = jax.tree.map(_side_by_side, drawn, climbed)
    xp, settings = namespace(log_prior), np.arange(len(log_prior))[:, None]
    usable = xp.isfinite(states.logdensity)
    height = xp.where(usable, states.logdensity, -np.inf)
    densest = xp.where(usable, log_prior, -np.inf)[:, :PRIOR_DRAWS].argmax(1)
    summit = PRIOR_DRAWS + height[:, PRIOR_DRAWS:-1].argmax(1)
    farthest = xp.full(len(usable), usable.shape[1] - 1)
    chosen = xp.column_stack([height[:, :PRIOR_DRAWS].argmax(1), densest, summit, farthest])
    chosen = xp.where(usable[settings, chosen], chosen, height.argmax(1)[:, None])
    return HMCState(*(part[settings, chosen] for part in states))
