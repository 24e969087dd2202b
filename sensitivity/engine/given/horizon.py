"""Look beyond the given draws, for mass that another prior puts where no weight can show it.

A vague component that joins a narrow prior leaves the weights nearly equal, and may yet hold much
of the posterior. So the base's density is taken once along lines out of the draws. Each other
prior then needs only its own density there.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import logsumexp

from priors.model import Model
from priors.parts import coordinates_of
from runners.weights import Weights, normalise
from sensitivity.engine.given.carrying import Logs, Points

MOST_LINES = 24
_ALONG = np.linspace(-6, 6, 61)
STEPS = np.sinh(_ALONG)
"""In sds of the line's coordinate."""
# These take a coordinate to within rounding of its bounds, or far along the real line.
EXTREMES = np.array([5, 15, 30, 1e3, 1e12])
# The weights' own diagnostics speak for ratios up to this multiple of the largest that they saw.
COVERED = 4.0
# So many draws' worth of the base's mass may lie beyond all its draws.
UNSEEN_DRAWS = 3
# What is unseen may be this share of the error of a tail's probability, and of a variance.
MOST_MASS, MOST_VARIANCE = 0.15, 1.0
# A likelihood that is extrapolated is taken to curve by this much less than it seems to.
LESS_CURVED = 0.03

WIDENS = "its prior allows values that the base's does not"
BEYOND = "its prior may put weight far beyond the draws"

OnLines = Float[np.ndarray, "line step"]


class Horizon(NamedTuple):
    axes: Int[np.ndarray, " line"]
    """The coordinate that leads each line. The others follow by their regression."""
    points: Points
    """Those of the lines, and then any at which the base has no density."""
    log_mass: OnLines
    """The base's."""
    below: OnLines
    """A setting's log weight is its varied prior less this."""
    draws: int

    def faults(
        self, log_priors: Float[np.ndarray, "setting point"], log_weights: Weights, at: Points
    ) -> list[str]:
        """For each setting, from its varied prior at `points` and its weights on the draws `at`."""
        on_lines, barred = np.split(log_priors, [self.below.size], 1)
        lines = self.points[: self.below.size].reshape(*self.below.shape, -1)
        places, drawn = lines[np.arange(len(lines)), :, self.axes], at[:, self.axes]
        is_seen = (places >= drawn.min(0)[:, None]) & (places <= drawn.max(0)[:, None])

        def scaled(logs: np.ndarray) -> np.ndarray:
            logs = np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf)
            return logs - logsumexp(np.where(is_seen, logs, -np.inf), -1, keepdims=True)

        base = scaled(self.log_mass)
        new = scaled(self.log_mass + on_lines.reshape(-1, *self.below.shape) - self.below)
        highest = np.fmax.reduce(np.where(is_seen, new - base, -np.inf), -1, keepdims=True)
        beyond = logsumexp(np.where(is_seen, -np.inf, base), -1, keepdims=True)
        limit = np.fmin(0, np.log(UNSEEN_DRAWS / self.draws) - beyond)
        share = np.fmax(1 - COVERED * np.exp(highest + base - new), 0)
        unseen = np.where(is_seen, 0, np.nan_to_num(share * np.exp(np.minimum(new + limit, 50))))

        weights, centre = normalise(log_weights)[0], drawn.mean(0)
        mean = weights @ (drawn - centre)
        variance = weights @ (drawn - centre) ** 2 - mean**2
        squares = (places - (centre + mean)[..., None]) ** 2 / variance[..., None]
        noise = np.sqrt(np.vecdot(weights, weights))[:, None]
        is_beyond = (unseen.sum(-1) > MOST_MASS * noise) | (
            np.vecdot(unseen, squares) > MOST_VARIANCE * noise
        )
        widens = (barred > -np.inf).any(1)
        return np.where(widens, WIDENS, np.where(is_beyond.any(1), BEYOND, "")).tolist()


def lines_through(
    model: Model, sites: Collection[str], draws: Points
) -> tuple[Int[np.ndarray, " line"], Points]:
    """Along coordinates of these sites, each of which gets its share."""
    centred = draws - draws.mean(0)
    spread, axes = centred.std(0), list[int]()
    for site in (site for site in model.latent_shapes if site in sites):
        own = np.flatnonzero(coordinates_of(model.latent_shapes, [site]) & (spread > 0))
        count = min(len(own), max(1, MOST_LINES // len(sites)))
        axes += own[np.linspace(0, len(own) - 1, count).astype(int)].tolist()
    slopes = (centred[:, axes] / spread[axes]).T @ centred / len(draws)
    points = draws.mean(0) + STEPS[:, None] * slopes[:, None]
    return np.array(axes, int), points.reshape(-1, draws.shape[1])


def extremes_of(model: Model, sites: Collection[str], draw: np.ndarray) -> Points:
    """A draw with one site at a time taken towards the ends of its support."""
    own = np.array([coordinates_of(model.latent_shapes, [site]) for site in sorted(sites)])
    ends = np.r_[-EXTREMES, EXTREMES][:, None, None]
    return np.where(own.reshape(-1, len(draw)), ends, draw).reshape(-1, len(draw))


def log_mass_of(log_density: Logs, has_likelihood: bool) -> OnLines:
    """Draws alone leave the likelihood to be extrapolated: as the normal that takes the prior to
    their mean and sd, or with no curvature if that would be convex."""
    heights = log_density.reshape(-1, len(STEPS)).copy()
    for line in () if has_likelihood else heights:
        if (is_near := (abs(STEPS) < 2.2) & np.isfinite(line)).sum() > 3:
            curvature, slope, _ = np.polyfit(STEPS[is_near], line[is_near], 2)
            line += min(LESS_CURVED - 0.5 - curvature, 0) * STEPS**2 - slope * STEPS
    return heights + np.log(np.cosh(_ALONG))
