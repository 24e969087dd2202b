"""Round the draws of long vectors to a fine grid, so that a checkpoint needs ten bits for each.

A fit is made of the rounded draws from the start, so a resumed run has exactly the same ones. The
grid is far below the Monte Carlo error, and the density must show that it is below any ridge too.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from priors.parts import coordinates_of
from sensitivity.engine.programs import Programs
from sensitivity.study.sparing import LARGE

# The grids that are tried at the usual ESS, in steps to a coordinate's sd.
STEPS_PER_SD, USUAL_ESS = (128, 512, 2048), 1000
# If the log density changes by e, no direction's variance grows by more than a share of about e².
MOST_CHANGE = 0.05
TRIED_DRAWS = 128
# A hierarchy's chains usually run to this many times their first length.
USUAL_ROUNDS = 3

Chains = Float[np.ndarray, "chain draw coordinate"]


class Grid(NamedTuple):
    """A coordinate with a step of 0 is exact."""

    origin: Float[np.ndarray, " coordinate"]
    step: Float[np.ndarray, " coordinate"]

    def split(self, chains: Chains) -> tuple[Chains, Int[np.ndarray, "chain draw rounded"]]:
        """The exact coordinates, and the others' places on the grid."""
        own = self.step > 0
        codes = np.rint((chains[..., own] - self.origin[own]) / self.step[own])
        return chains[..., ~own], codes.astype(np.int16)

    def joined(self, exact: Chains, codes: Int[np.ndarray, "chain draw rounded"]) -> Chains:
        own, chains = self.step > 0, np.empty((*codes.shape[:-1], len(self.step)))
        chains[..., ~own], chains[..., own] = exact, self.origin[own] + codes * self.step[own]
        return chains


def stored_bytes(programs: Programs) -> int:
    """About what one setting's positions take in a checkpoint, if it has long vectors; else 0."""
    count = int(long_vectors(programs).sum())
    per_draw = count and count * 10 // 8 + 8 * (programs.model.size - count)
    return USUAL_ROUNDS * programs.draws * per_draw


def long_vectors(programs: Programs) -> Bool[np.ndarray, " coordinate"]:
    shapes = programs.model.latent_shapes
    return coordinates_of(shapes, [s for s, shape in shapes.items() if math.prod(shape) > LARGE])


def rounded(
    programs: Programs, hyper: Float[np.ndarray, " name"], chains: Chains
) -> tuple[Chains, Grid | None]:
    """The chains on the coarsest grid that does no harm, or else as they are."""
    if not (is_long := long_vectors(programs)).any():
        return chains, None
    flat = chains.reshape(-1, chains.shape[-1])
    some = flat[None, np.linspace(0, len(flat) - 1, TRIED_DRAWS).astype(int)]
    origin, spread = flat.mean(0), flat.std(0) * is_long
    finer = math.sqrt(max(programs.rule.effort / USUAL_ESS, 1))
    before = programs.log_density(some, hyper[None])
    for steps in STEPS_PER_SD:
        grid = Grid(origin, spread / (steps * finer))
        fits = (abs(flat - origin).max(0) < np.iinfo(np.int16).max * grid.step) | (spread == 0)
        if not fits.all():
            break
        change = programs.log_density(grid.joined(*grid.split(some)), hyper[None]) - before
        if np.sqrt(np.mean(change**2)) <= MOST_CHANGE / finer:
            return grid.joined(*grid.split(chains)), grid
    return chains, None
