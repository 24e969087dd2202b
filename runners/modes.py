"""Weigh the places where chains have been, so that a second mode is neither lost nor overrated."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from runners.arrays import Array, namespace
from runners.kernels import Block
from runners.metric import fisher_scale

# A place may be left if it would change the posterior variance by under exp(-7), about 0.1%.
NEGLIGIBLE = 7.0
# A place seen earlier must be among the draws if it looked at most this much lighter than them.
COMPARABLE = 5.0
LOCATING_DRAWS = 100
MOST_VISITS = 128


class Places(NamedTuple):
    """Where each chain spent a stretch of draws."""

    centre: Float[Array, "setting chain coordinate"]
    scale: Float[Array, "setting chain coordinate"]
    log_mass: Float[Array, "setting chain"]


def locate(block: Block, usual_scale: Float[Array, "setting coordinate"]) -> Places:
    """Estimate the posterior mass around each chain: its typical density times its volume."""
    xp, block = namespace(usual_scale), Block(*(part[:, :, -LOCATING_DRAWS:] for part in block))
    centre = block.position.mean(2)
    position = block.position - centre[:, :, None]
    gradient = block.gradient - block.gradient.mean(2, keepdims=True)
    scale = fisher_scale(position, gradient, usual_scale[:, None])
    # On a straight slope the gradient does not vary, which would suggest an endless volume.
    spread = xp.sqrt(xp.einsum("scnd,scnd->scd", position, position) / position.shape[2])
    scale = xp.minimum(scale, xp.maximum(2 * spread, usual_scale[:, None]))
    return Places(centre, scale, block.log_density.mean(2) + xp.log(scale).sum(-1))


def negligible(places: Places, credit: Array | float = 0.0) -> Bool[Array, "setting chain"]:
    """Which chains sit where too little mass lies to move a mean or a variance, even with
    `credit` added to its logarithm."""
    best = np.arange(len(places.log_mass)), places.log_mass.argmax(1)
    centre, scale, log_mass = (part[best][:, None] for part in places)
    leverage = namespace(scale).log1p((((places.centre - centre) / scale) ** 2).max(-1))
    # The estimate of mass gets noisier with the dimension.
    margin = 2 + 2 * np.sqrt(centre.shape[-1])
    return log_mass - places.log_mass - credit > NEGLIGIBLE + leverage + margin


class Reach(NamedTuple):
    """What a setting's draws cover: their range in each coordinate, and the mass around them."""

    low: Float[Array, "setting coordinate"]
    high: Float[Array, "setting coordinate"]
    log_mass: Float[Array, " setting"]

    def excludes(
        self, positions: Float[Array, "setting place coordinate"]
    ) -> Bool[Array, "setting place"]:
        """Which positions lie beyond the draws by more than half their range, in some coordinate."""
        low, high = self.low[:, None], self.high[:, None]
        return (abs(positions - (low + high) / 2) > high - low).any(-1)


class Visits(NamedTuple):
    """The heaviest places that each setting's chains have seen. An empty slot has no mass."""

    positions: Float[Array, "setting place coordinate"]
    log_mass: Float[Array, "setting place"]

    @classmethod
    def none(cls, like: Float[Array, "setting coordinate"]) -> "Visits":
        xp, (count, size) = namespace(like), like.shape
        return cls(xp.zeros((count, MOST_VISITS, size)), xp.full((count, MOST_VISITS), -np.inf))

    def including(self, places: Places, block: Block) -> "Visits":
        xp = namespace(self.log_mass)
        middle = block.position[:, :, -min(block.position.shape[2], LOCATING_DRAWS) // 2]
        log_mass = xp.concatenate([self.log_mass, places.log_mass], 1)
        kept = np.arange(len(middle))[:, None], xp.argsort(-log_mass, axis=1)[:, :MOST_VISITS]
        return Visits(xp.concatenate([self.positions, middle], 1)[kept], log_mass[kept])

    def missed(self, reach: Reach) -> Bool[Array, "setting place"]:
        """The places that matter and that the draws miss, the heaviest first."""
        is_heavy = self.log_mass > reach.log_mass[:, None] - COMPARABLE
        return reach.excludes(self.positions) & is_heavy
