"""Say where chains that failed had trouble, of what kind, and what may help.

This is advice, from draws that cannot be trusted. No row is `ok` on its word.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from runners import diagnostics
from runners.chains import GROSS_R_HAT, LOST_MODE, MAX_DIVERGENT_SHARE
from runners.draws import Outcome
from runners.randomness import keys_for
from sensitivity.engine.programs import Programs

POINTS = 128
NAMED_SITES = 3
# A direction is flat if the chains ran far along it, and this many ranges on, the density has fallen
# by a tenth of what a normal's would.
RUNAWAY, BEYOND, FLAT_FALL = 1e4, 10, 100
# A chain with this ESS of its own has explored the place where it is.
SETTLED_ESS = 20
# In a funnel, one coordinate tells this well how steep the density is.
FUNNEL_CORRELATION = 0.6

NOT_FINITE = (
    "The WHAT is not finite for some values of {}: bound the prior to where it is, and keep a log, "
    "root or division from seeing 0, even in the unused branch of a `where`"
)
FLAT = (
    "There is a flat direction in {}: give it a proper prior, or remove what the data cannot tell "
    "from it"
)
MODES = (
    "There are several modes in {}: if they are labels that switch, or signs, order or bound the "
    "site; otherwise narrow its prior to the mode that you mean"
)
FUNNEL = (
    "There is a funnel in {}: write what it scales in non-centred form, or give it a prior with "
    "less weight at the extremes"
)
RIDGE = (
    "The chains creep along a ridge in {}: centre and scale the predictors, or give it a narrower "
    "prior"
)

Points = Float[np.ndarray, "point coordinate"]


class Trouble(NamedTuple):
    advice: str = ""
    """The end of a fault's text."""
    sites: frozenset[str] = frozenset()


def trouble_of(
    programs: Programs,
    hyper: Float[np.ndarray, " name"],
    outcome: Outcome,
    chains: Float[np.ndarray, "chain draw coordinate"] | None,
) -> Trouble:
    """There are no `chains` where none could start."""
    if outcome.fault == LOST_MODE:
        return Trouble()
    setting = _Setting(programs, hyper)
    if chains is None:
        found = setting.not_finite(programs.kernels.starter.draw(hyper[None], keys_for([0]), 16)[0])
    else:
        found = setting.of_chains(outcome, chains)
    return found or Trouble()


def sites_at(programs: Programs, coordinates: np.ndarray) -> list[str]:
    """The latent sites of some coordinates, each once."""
    shapes = programs.model.latent_shapes
    sites = np.repeat(list(shapes), list(map(math.prod, shapes.values())))
    return list(dict.fromkeys(sites[coordinates].tolist()))


class _Setting:
    def __init__(self, programs: Programs, hyper: Float[np.ndarray, " name"]) -> None:
        self._programs, self._hyper = programs, hyper[None]

    def of_chains(self, outcome: Outcome, chains: np.ndarray) -> Trouble | None:
        flat = chains.reshape(-1, chains.shape[-1])
        points = flat[np.linspace(0, len(flat) - 1, POINTS).astype(int)]
        heights, slopes = self._evaluated(points)
        if (direction := self._flat_direction(points, heights)) is not None:
            return self._trouble(FLAT, abs(direction) > abs(direction).max() / 4)
        series = np.moveaxis(chains, -1, 0)
        r_hat = np.nan_to_num(diagnostics.split_r_hat(series), nan=np.inf)
        if (disagree := r_hat > GROSS_R_HAT).any():
            own = np.ascontiguousarray(series[r_hat.argmax()][:, None])
            if (diagnostics.ess(own) > SETTLED_ESS).all():
                return self._trouble(MODES, disagree)
        has_diverged = outcome.divergences >= MAX_DIVERGENT_SHARE * outcome.draws
        if has_diverged and (edge := self.not_finite(2 * points - points.mean(0))):
            return edge
        stiffness = _correlations(points, np.log(((slopes * points.std(0)) ** 2).sum(1)))
        if has_diverged or stiffness.max() > FUNNEL_CORRELATION:
            return self._trouble(FUNNEL, stiffness == stiffness.max())
        ess = np.nan_to_num(diagnostics.ess(series))
        is_slow = ess.min() < self._programs.rule.effort
        return self._trouble(RIDGE, ess <= 2 * ess.min()) if is_slow else None

    def not_finite(self, points: Points) -> Trouble | None:
        heights, slopes = self._evaluated(points)
        if (has_no_slope := ~np.isfinite(slopes).all(0)).any():
            return self._trouble(NOT_FINITE.replace("WHAT", "gradient"), has_no_slope)
        if 0 < (is_lost := ~np.isfinite(heights)).mean() < 1:
            causes = _correlations(points, 1.0 * is_lost)
            return self._trouble(NOT_FINITE.replace("WHAT", "density"), causes == causes.max())
        return None

    def _flat_direction(self, points: Points, heights: np.ndarray) -> np.ndarray | None:
        centred = np.nan_to_num(points - points.mean(0), posinf=0, neginf=0)
        widest = np.linalg.svd(centred, full_matrices=False).Vh[0]
        top, reach = heights.argmax(), BEYOND * np.ptp(centred @ widest)
        if reach < BEYOND * RUNAWAY:
            return None
        widest = np.where(abs(widest) > 1 / RUNAWAY, widest, 0)
        # Data that separate perfectly leave a whole cone flat, which need not hold the widest.
        moves = np.stack([reach * widest, -reach * widest, BEYOND * points[top]])
        is_flat = self._evaluated(points[top] + moves)[0] > heights[top] - FLAT_FALL
        return moves[is_flat.argmax()] if is_flat.any() else None

    def _evaluated(self, points: Points) -> tuple[np.ndarray, Points]:
        state = self._programs.kernels.starter.climb(points, self._hyper)[0]
        return state.logdensity, state.logdensity_grad

    def _trouble(self, text: str, coordinates: Bool[np.ndarray, " coordinate"]) -> Trouble:
        sites = sites_at(self._programs, coordinates)
        named = ", ".join(f"'{site}'" for site in sites[:NAMED_SITES])
        named += " and others" * (len(sites) > NAMED_SITES)
        return Trouble(f". {text.format(named)}", frozenset(sites))


def _correlations(points: Points, response: np.ndarray) -> Float[np.ndarray, " coordinate"]:
    """Their sizes, between each coordinate and the response."""
    covariances = (response - response.mean()) @ points / len(points)
    return np.nan_to_num(abs(covariances) / points.std(0) / response.std())
