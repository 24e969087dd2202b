"""Weigh the places where chains have been, so that a second mode is neither lost nor overrated."""

from typing import NamedTuple

import numpy as np

from runners.kernels import Block
from runners.metric import fisher_scale

# A place may be left if it would change the posterior variance by under exp(-7), about 0.1%.
NEGLIGIBLE = 7.0
# A place seen earlier must be among the draws if it looked at most this much lighter than them.
COMPARABLE = 5.0
LOCATING_DRAWS = 100


class Places(NamedTuple):
    """Where each chain spent a stretch of draws. The axes start with (setting, chain)."""

    centre: np.ndarray
    scale: np.ndarray
    log_mass: np.ndarray


def locate(block: Block, usual_scale: np.ndarray) -> Places:
    """Estimate the posterior mass around each chain: its typical density times its volume."""
    block = Block(*(part[:, :, -LOCATING_DRAWS:] for part in block))
    centre = block.position.mean(2)
    position = block.position - centre[:, :, None]
    gradient = block.gradient - block.gradient.mean(2, keepdims=True)
    scale = fisher_scale(position, gradient, usual_scale[:, None])
    # On a straight slope the gradient does not vary, which would suggest an endless volume.
    spread = np.sqrt(np.einsum("scnd,scnd->scd", position, position) / position.shape[2])
    scale = np.minimum(scale, np.maximum(2 * spread, usual_scale[:, None]))
    return Places(centre, scale, block.log_density.mean(2) + np.log(scale).sum(-1))


def negligible(places: Places, credit: np.ndarray | float = 0.0) -> np.ndarray:
    """Which chains sit where too little mass lies to move a mean or a variance, even with
    `credit` added to its logarithm."""
    best = np.arange(len(places.log_mass)), places.log_mass.argmax(1)
    centre, scale, log_mass = (part[best][:, None] for part in places)
    leverage = np.log1p((((places.centre - centre) / scale) ** 2).max(-1))
    # The estimate of mass gets noisier with the dimension.
    margin = 2 + 2 * np.sqrt(centre.shape[-1])
    return np.asarray(log_mass - places.log_mass - credit > NEGLIGIBLE + leverage + margin)


class Span(NamedTuple):
    """The least and the greatest of a setting's draws, in each coordinate."""

    low: np.ndarray
    high: np.ndarray

    def excludes(self, positions: np.ndarray) -> np.ndarray:
        """Which positions lie beyond the draws by more than half their range, in some coordinate."""
        middle = (self.low + self.high) / 2
        return np.asarray((np.abs(positions - middle) > self.high - self.low).any(-1))


class Landmarks:
    """The places that one setting's chains have visited, each with a state to return to."""

    def __init__(self) -> None:
        self._visits: list[list[np.ndarray]] = []

    def remember(self, places: Places, block: Block, row: int) -> None:
        middle = -min(block.position.shape[2], LOCATING_DRAWS) // 2
        state = (part[row, :, middle].copy() for part in block[:3])
        self._visits.append([places.log_mass[row].copy(), *state])

    def take_missed(self, span: Span, log_mass: float) -> list[np.ndarray] | None:
        """Remove and return the state at the heaviest place that matters and that the draws miss."""
        self._visits = [list(map(np.concatenate, zip(*self._visits, strict=True)))]
        mass, *state = self._visits[0]
        candidates = np.flatnonzero(span.excludes(state[0]) & (mass > log_mass - COMPARABLE))
        if not candidates.size:
            return None
        heaviest = candidates[mass[candidates].argmax()]
        mass[heaviest] = -np.inf
        return [part[heaviest] for part in state]
