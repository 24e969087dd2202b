"""Moment matching: move a copy of some draws to where they would lie under a tilted density.

The draws and the copy are weighed together: the split proposal of Paananen, Piironen, Bürkner and
Vehtari (2021).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

MOST_STEPS = 8
GRADIENT_DRAWS = 64
# Weights that rest on fewer draws than this look narrow whatever the density is.
LEAST_TO_NARROW = 15

Chains = Float[np.ndarray, "chain draw coordinate"]
Points = Float[np.ndarray, "point coordinate"]
Logs = Float[np.ndarray, "chain draw"]


class Tilt(NamedTuple):
    """The density that is wanted is exp(`log_density` + `gain`). The draws are of the first."""

    log_density: Callable[[Chains], Logs]
    gain: Callable[[Chains], Logs]
    gradients: Callable[[Points], Points]
    """Of the gain, up to its sign."""


class Freedom(NamedTuple):
    """How a copy may be moved."""

    directions: int
    spare_width: tuple[float, float]
    """A copy that is too wide bounds the weights. It is so by a factor between these."""
    may_narrow: bool


class Copies(NamedTuple):
    points: Float[np.ndarray, "copy chain draw coordinate"]
    gains: Float[np.ndarray, "copy chain draw"]
    log_ratios: Float[np.ndarray, "copy chain draw"]
    """Summed over the copies, their exponentials average to the ratio of the two constants."""

    @property
    def effective(self) -> float:
        """The draws that the weights rest on. A half whose move falls short would lose its share
        of the sum, and hide behind the other."""
        halves = np.split(self.log_ratios, [self.log_ratios.shape[1] // 2], 1)
        return float(2 * min(1 / np.sum(softmax(half) ** 2) for half in halves))


def moved_copies(
    draws: Chains, here: Logs, gain: Logs, tilt: Tilt, freedom: Freedom
) -> Iterator[Copies]:
    """The draws with ever better copies. `here` and `gain` are the tilt's at the draws.

    Each half of the chains is moved as the other half suggests. A move that is scored on the draws
    it was fitted to flatters the result, and so does taking the best of several moves.
    """
    halves = slice(len(draws) // 2), slice(len(draws) // 2, None)
    directions = [_directions(tilt, draws[half], freedom.directions) for half in halves]
    points, ratios = draws[None], gain[None]
    for _ in range(MOST_STEPS):
        moved, origins, log_volume = np.empty_like(draws), np.empty_like(draws), np.empty_like(here)
        for fitted, scored, along in zip(halves, halves[::-1], directions, strict=True):
            move = _Move.fit(along, points[:, fitted], ratios[:, fitted], freedom)
            moved[scored], origins[scored] = move(draws[scored]), move.inverse()(draws[scored])
            log_volume[scored] = np.log(move.scale).sum()
        density = np.stack([here, tilt.log_density(moved)])
        of_copy = np.stack([tilt.log_density(origins), here]) - log_volume
        points, gains = np.stack([draws, moved]), np.stack([gain, tilt.gain(moved)])
        ratios = density + gains - np.logaddexp(density, of_copy)
        yield Copies(points, gains, ratios)


def _directions(tilt: Tilt, draws: Chains, most: int) -> Float[np.ndarray, "coordinate direction"]:
    """Combinations of the coordinates that the gain depends on most."""
    points = draws.reshape(-1, draws.shape[-1])
    if points.shape[1] <= most:
        return np.eye(points.shape[1])
    some, spread = points[np.arange(GRADIENT_DRAWS) * len(points) // GRADIENT_DRAWS], points.std(0)
    gradients = np.nan_to_num(tilt.gradients(some) * spread, False, 0, 0, 0)
    _, sizes, rows = np.linalg.svd(gradients, full_matrices=False)
    return (rows[sizes >= 0.01 * sizes[0]][:most] / spread).T


class _Move(NamedTuple):
    """Scale and shift a few scores of each point. The coordinates follow by their regression."""

    centre: Float[np.ndarray, " coordinate"]
    to_scores: Float[np.ndarray, "coordinate score"]
    slopes: Float[np.ndarray, "score coordinate"]
    scale: Float[np.ndarray, " score"]
    shift: Float[np.ndarray, " score"]

    @classmethod
    def fit(
        cls,
        directions: Float[np.ndarray, "coordinate direction"],
        copies: Float[np.ndarray, "copy chain draw coordinate"],
        log_ratios: Float[np.ndarray, "copy chain draw"],
        freedom: Freedom,
    ) -> "_Move":
        """From the first copy's moments to the weighted moments of all."""
        centre, weights = copies[0].mean((0, 1)), softmax(log_ratios).ravel()
        offsets = (copies - centre).reshape(len(weights), -1)
        plain = offsets[: log_ratios[0].size]
        _, sizes, rows = np.linalg.svd(plain @ directions, full_matrices=False)
        whitening = directions @ rows.T * np.sqrt(len(plain)) / sizes
        mean = weights @ (scores := offsets @ whitening)
        variances, axes = np.linalg.eigh((scores - mean).T * weights @ (scores - mean))
        may_narrow = freedom.may_narrow and weights @ weights < 1 / LEAST_TO_NARROW
        sd, to_scores = np.sqrt(np.fmax(variances, 1e-12 if may_narrow else 1)), whitening @ axes
        # The regression is the same under both densities. A long move magnifies its
        # noise, which the far points reduce.
        counts = weights / (weights @ weights) + (np.arange(len(weights)) < len(plain))
        counted = (offsets @ to_scores).T * counts
        slopes = np.linalg.solve(counted @ offsets @ to_scores, counted @ offsets)
        return cls(centre, to_scores, slopes, sd * sd.clip(*freedom.spare_width), mean @ axes)

    def __call__(self, points: Chains) -> Chains:
        scores = (points - self.centre) @ self.to_scores
        return points + (scores * (self.scale - 1) + self.shift) @ self.slopes

    def inverse(self) -> "_Move":
        return self._replace(scale=1 / self.scale, shift=-self.shift / self.scale)
