"""Fit a level's Gaussian likelihood to the gradients at some points, block by block."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from priors.standardising.form import Likelihood

# A likelihood's peak counts as at most this many of its sds from the effects.
MOST_SURPRISE = 4.0

Vectors = Float[np.ndarray, "point block component"]
Matrices = Float[np.ndarray, "block component component"]


class Misfit(NamedTuple):
    """How the true slope in the effects differs from a `Likelihood`'s. It is 0 where unknown."""

    effects: Vectors
    rivals: Float[np.ndarray, "point rival"]
    power: Float[np.ndarray, "point 1"]
    slope: Vectors
    moved: Vectors
    """A small step in the effects."""
    change: Vectors
    """What that does to the difference."""
    crossing: Float[np.ndarray, "rival point block component"]
    """The rate at which each rival changes it."""


def corrected(known: Likelihood, misfit: Misfit) -> Likelihood:
    # Points count by the variance that they leave the effects, beside that of the noise.
    counted = misfit.moved * misfit.power[..., None]
    weights = (misfit.moved * counted).sum(-1, keepdims=True) + 1e-300
    weights /= weights.sum(0)
    before, origin = np.moveaxis(np.array(known.information), -1, 0), misfit.rivals.mean(0)
    spread, response = (
        np.einsum("pba,pbc->bac", counted, x) for x in (misfit.moved, misfit.change)
    )
    information = _regressed(before, spread, response)
    coupling = np.stack(known.coupling, -1) + (weights * misfit.crossing).sum(1)
    shifts = np.einsum("pr,rbc->pbc", misfit.rivals - origin, coupling)

    slope = misfit.slope + np.stack(known.given(misfit.rivals).slope, -1) - shifts
    slope -= np.vecdot(before, (misfit.effects - np.transpose(known.centre))[:, :, None])
    centre, slope = ((weights * each).sum(0) for each in (misfit.effects, slope))
    at_points = slope + shifts - np.vecdot(information, (misfit.effects - centre)[:, :, None])
    least = (weights * at_points**2).sum(0) / MOST_SURPRISE**2 * np.median(misfit.power)
    lacking = np.maximum(least - np.einsum("bii->bi", information), 0)
    information += lacking[..., None] * np.eye(centre.shape[-1])
    found = Likelihood(
        centre=list(centre.T),
        slope=list(slope.T),
        information=list(map(list, np.moveaxis(information, 0, -1))),
        noise=1 / np.median(misfit.power),
        origin=origin,
        coupling=list(np.moveaxis(coupling, -1, 0)),
    )
    finite: Likelihood = jax.tree.map(lambda x: np.nan_to_num(x, posinf=0, neginf=0), found)
    return finite


def strengthened(likelihood: Likelihood, by: float) -> Likelihood:
    """With so many times the information."""
    rates = jax.tree.map(lambda each: by * each, (likelihood.information, likelihood.coupling))
    slope = [min(by, 1) * each for each in likelihood.slope]
    return likelihood._replace(slope=slope, information=rates[0], coupling=rates[1])


def _regressed(before: Matrices, spread: Matrices, response: Matrices) -> Matrices:
    """The new information, with no negative eigenvalue. It is found in units of the effects'
    spread, since their components may differ greatly in size."""
    unit = np.sqrt(np.einsum("bii->bi", spread))[..., None] + 1e-100
    spread = spread / unit / unit.mT + 1e-9 * np.eye(spread.shape[-1])
    found = before * unit * unit.mT - np.linalg.solve(spread, response / unit) * unit.mT
    values, vectors = np.linalg.eigh(np.nan_to_num(found + found.mT, posinf=0, neginf=0) / 2)
    return (vectors * np.maximum(values, 0)[:, None] @ vectors.mT) / unit / unit.mT
