"""Weigh the places where chains have been, so that a second mode is neither lost nor overrated."""

from typing import NamedTuple

import numpy as np

from runners.kernels import Block
from runners.metric import fisher_scale

# A place may be left if it would change the posterior variance by under exp(-7), about 0.1%.
NEGLIGIBLE = 7.0
# A place seen earlier must be among the draws if it looked at most this much lighter than them.
COMPARABLE = 5.0


class Places(NamedTuple):
    """Where each chain spent a stretch of draws. The axes start with (setting, chain)."""

    centre: np.ndarray
    scale: np.ndarray
    log_mass: np.ndarray


def locate(block: Block, usual_scale: np.ndarray) -> Places:
    """Estimate the posterior mass around each chain: its typical density times its volume."""
    centre = block.position.mean(2)
    gradient = block.gradient - block.gradient.mean(2, keepdims=True)
    scale = fisher_scale(block.position - centre[:, :, None], gradient, usual_scale[:, None])
    # On a straight slope the gradient does not vary, which would suggest an endless volume.
    scale = np.minimum(scale, np.maximum(2 * block.position.std(2), usual_scale[:, None]))
    return Places(centre, scale, block.log_density.mean(2) + np.log(scale).sum(-1))


def negligible(places: Places) -> np.ndarray:
    """Which chains sit where too little mass lies to move a mean or a variance."""
    best = np.arange(len(places.log_mass)), places.log_mass.argmax(1)
    centre, scale, log_mass = (part[best][:, None] for part in places)
    leverage = np.log1p((((places.centre - centre) / scale) ** 2).max(-1))
    # The estimate of mass gets noisier with the dimension.
    margin = 2 + 2 * np.sqrt(centre.shape[-1])
    return np.asarray(log_mass - places.log_mass > NEGLIGIBLE + leverage + margin)


class Landmarks:
    """The places that one setting's chains have visited, each with a state to return to."""

    def __init__(self) -> None:
        self._visits: list[tuple[np.ndarray, ...]] = []

    def remember(self, places: Places, block: Block, row: int) -> None:
        last = (part[row, :, -1].copy() for part in block[:3])
        self._visits.append((places.log_mass[row], places.centre[row], *last))

    def missed(self, draws: np.ndarray, log_mass: float) -> tuple[np.ndarray, ...] | None:
        """The state at the heaviest place that lies far outside the draws and matters."""
        mass, centre, *state = map(np.concatenate, zip(*self._visits, strict=True))
        low, high = draws.min((0, 1)), draws.max((0, 1))
        outside = (np.abs(centre - (low + high) / 2) > high - low).any(1)
        candidates = np.flatnonzero(outside & (mass > log_mass - COMPARABLE))
        if not candidates.size:
            return None
        return tuple(part[candidates[mass[candidates].argmax()]] for part in state)
