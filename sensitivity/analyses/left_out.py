"""Each observation's density given the others, by importance weights on one posterior's draws.

Where the weights are uneven, a copy of the draws is moved to where they lie without the
observation: the split proposal of Paananen, Piironen, Bürkner and Vehtari (2021).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import logsumexp, softmax

from runners import diagnostics
from runners.arrays import in_tiles
from runners.weights import most_k, normalise, smoothed

# Matching an observation evaluates all the others too, so large data get the fewest.
MATCHED, MATCHED_TERMS = (20, 200), 400_000
MATCHING_STEPS = 8
# A term seldom depends on more combinations of the coordinates than this.
MOST_DIRECTIONS = 4
GRADIENT_DRAWS = 64
# A copy that is too wide bounds the weights. It is so by a factor between these.
SPARE_WIDTH = (1.3, 2.0)
# Above this k the error of the weights is itself ill estimated, so a better proposal is sought.
GOOD_K = 0.25
# A low k is not believed if the weights rest on fewer draws than this. Where moves cannot reach
# so many, the left-out posterior has a shape of its own, and part of it may lie beyond them all.
LEAST_WEIGHTED_DRAWS = 400

Chains = Float[np.ndarray, "chain draw coordinate"]
Points = Float[np.ndarray, "point coordinate"]
PerObservation = Float[np.ndarray, " observation"]


class Posterior(NamedTuple):
    draws: Chains
    log_density: Callable[[Chains], Float[np.ndarray, "chain draw"]]
    terms: Callable[[Chains], Float[np.ndarray, "observation chain draw"]]
    """The log likelihood of each observation."""
    gradients: Callable[[Points, int], Points]
    """Of one observation's term."""


class LeftOut(NamedTuple):
    elpd: PerObservation
    influence: Float[np.ndarray, "observation chain draw"]
    """Each draw's part in the error of `elpd`."""
    k: PerObservation
    effective: PerObservation
    """The number of draws that the weights rest on."""

    @property
    def are_even(self) -> Bool[np.ndarray, " observation"]:
        return self.effective >= 0.9 * self.influence[0].size

    @property
    def is_good(self) -> Bool[np.ndarray, " observation"]:
        return self.are_even | (self.k <= GOOD_K) & (self.effective >= LEAST_WEIGHTED_DRAWS)

    @property
    def is_stable(self) -> Bool[np.ndarray, " observation"]:
        return (self.k <= most_k(self.influence[0].size)) & (self.effective >= LEAST_WEIGHTED_DRAWS)

    @property
    def mcse(self) -> float:
        """The error of the sum. All observations share the draws, so their noise is correlated.

        Uneven weights mostly miss part of their tail, and so flatter an observation by about k²
        of its noise. That bias does not cancel in the sum.
        """
        total, uneven = self.influence.sum(0), ~self.are_even
        biases = self.k[uneven].clip(0, 1) ** 2 * np.sqrt((self.influence[uneven] ** 2).sum((1, 2)))
        square = np.sum(total**2) + biases.sum() ** 2
        return float(np.sqrt(square * total.size / diagnostics.ess(total[None])[0]))


def leave_each_out(posterior: Posterior) -> tuple[PerObservation, LeftOut]:
    """The fitted and the left-out log density of each observation that no mask hides."""
    terms = posterior.terms(posterior.draws)
    counted = np.flatnonzero(terms.any((1, 2)))
    terms = terms[counted]
    fitted, whole = in_tiles(_unmatched, terms[None])
    found = LeftOut(*(column[0] for column in whole))
    if found.is_good.all():
        return fitted[0], found
    # Weights that look good are often those whose tail went unseen. Keeping just them would flatter
    # the sum, so the choice goes by the spread of the terms, which hardly depends on the tail.
    uneven, here = np.flatnonzero(~found.are_even), posterior.log_density(posterior.draws)
    order = np.lexsort((-terms[uneven].var((1, 2)), found.is_stable[uneven]))
    for i in uneven[order][: np.clip(MATCHED_TERMS // len(terms), *MATCHED)]:
        if matched := _match_moments(posterior, counted[i], terms[i], here):
            for column, [value] in zip(found, matched, strict=True):
                column[i] = value
    return fitted[0], found


def _unmatched(
    terms: Float[np.ndarray, "observation chain draw"],
) -> tuple[PerObservation, LeftOut]:
    fitted = logsumexp(terms, axis=(1, 2)) - np.log(terms[0].size)
    return fitted, _estimate(terms[:, None], -terms[:, None])


def _estimate(
    terms: Float[np.ndarray, "observation copy chain draw"],
    log_ratios: Float[np.ndarray, "observation copy chain draw"],
) -> LeftOut:
    flat, ratios = (each.reshape(len(terms), -1) for each in (terms, log_ratios))
    log_weights, ks = np.zeros_like(flat), np.full(len(flat), np.inf)
    if (is_finite := np.isfinite(ratios).all(1)).any():
        log_weights[is_finite], ks[is_finite] = smoothed(ratios[is_finite])
    weights, log_total = normalise(log_weights)
    shares, log_predicted = normalise(log_weights + flat)
    influence = (shares - weights).reshape(terms.shape).sum(1)
    return LeftOut(log_predicted - log_total, influence, ks, 1 / np.vecdot(weights, weights))


def _match_moments(
    posterior: Posterior,
    observation: int,
    own: Float[np.ndarray, "chain draw"],
    here: Float[np.ndarray, "chain draw"],
) -> LeftOut | None:
    """Weigh the draws, whose term is `own` and log density `here`, together with a moved copy.

    Each half of the chains is moved as the other half suggests. A move that is scored on the draws
    it was fitted to flatters every observation, and so does taking the best of several moves.
    """
    draws, found = posterior.draws, None
    halves = slice(len(draws) // 2), slice(len(draws) // 2, None)
    directions = [_directions(posterior, observation, draws[half]) for half in halves]
    points, ratios = draws[None], -own[None]
    for _ in range(MATCHING_STEPS):
        moved, origins, log_volume = np.empty_like(draws), np.empty_like(draws), np.empty_like(own)
        for fitted, scored, along in zip(halves, halves[::-1], directions, strict=True):
            move = _Move.fit(along, points[:, fitted], ratios[:, fitted])
            moved[scored], origins[scored] = move(draws[scored]), move.inverse()(draws[scored])
            log_volume[scored] = np.log(move.scale).sum()
        density = np.stack([here, posterior.log_density(moved)])
        of_copy = np.stack([posterior.log_density(origins), here]) - log_volume
        terms = np.stack([own, posterior.terms(moved)[observation]])
        points, ratios = np.stack([draws, moved]), density - terms - np.logaddexp(density, of_copy)
        if not np.isfinite(ratios).all():
            break
        # A half whose move falls short would lose its share of the sum, and hide behind the other.
        least = min(1 / np.sum(softmax(ratios[:, half]) ** 2) for half in halves)
        found = _estimate(terms[None], ratios[None])
        if (found := found._replace(effective=np.minimum(found.effective, 2 * least))).is_good:
            break
    return found


def _directions(
    posterior: Posterior, observation: int, draws: Chains
) -> Float[np.ndarray, "coordinate direction"]:
    """Combinations of the coordinates that the observation's term depends on most."""
    points = draws.reshape(-1, draws.shape[-1])
    if points.shape[1] <= MOST_DIRECTIONS:
        return np.eye(points.shape[1])
    some, spread = points[np.arange(GRADIENT_DRAWS) * len(points) // GRADIENT_DRAWS], points.std(0)
    gradients = np.nan_to_num(posterior.gradients(some, observation) * spread, False, 0, 0, 0)
    _, sizes, rows = np.linalg.svd(gradients, full_matrices=False)
    return (rows[sizes >= 0.01 * sizes[0]][:MOST_DIRECTIONS] / spread).T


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
    ) -> "_Move":
        """From the first copy's moments to the weighted moments of all."""
        centre, weights = copies[0].mean((0, 1)), softmax(log_ratios).ravel()
        offsets = (copies - centre).reshape(len(weights), -1)
        plain = offsets[: log_ratios[0].size]
        _, sizes, rows = np.linalg.svd(plain @ directions, full_matrices=False)
        whitening = directions @ rows.T * np.sqrt(len(plain)) / sizes
        mean = weights @ (scores := offsets @ whitening)
        variances, axes = np.linalg.eigh((scores - mean).T * weights @ (scores - mean))
        sd, to_scores = np.sqrt(np.fmax(variances, 1)), whitening @ axes
        # The regression is the same with and without the observation. A long move magnifies its
        # noise, which the far points reduce.
        counts = weights / (weights @ weights) + (np.arange(len(weights)) < len(plain))
        counted = (offsets @ to_scores).T * counts
        slopes = np.linalg.solve(counted @ offsets @ to_scores, counted @ offsets)
        return cls(centre, to_scores, slopes, sd * sd.clip(*SPARE_WIDTH), mean @ axes)

    def __call__(self, points: Chains) -> Chains:
        scores = (points - self.centre) @ self.to_scores
        return points + (scores * (self.scale - 1) + self.shift) @ self.slopes

    def inverse(self) -> "_Move":
        return self._replace(scale=1 / self.scale, shift=-self.shift / self.scale)
