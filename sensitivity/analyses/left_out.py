"""Each observation's density given the others, by importance weights on one posterior's draws.

Where the weights are uneven, a copy of the draws is moved to where they lie without the
observation.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import logsumexp

from runners import diagnostics
from runners.arrays import in_tiles
from runners.weights import most_k, normalise, smoothed
from sensitivity.stats.matching import Chains, Freedom, Points, Tilt, moved_copies

# Matching an observation evaluates all the others too, so large data get the fewest.
MATCHED, MATCHED_TERMS = (20, 200), 400_000
# A term seldom depends on more than four combinations of the coordinates.
FREEDOM = Freedom(directions=4, spare_width=(1.3, 2.0), may_narrow=False)
# Above this k the error of the weights is itself ill estimated, so a better proposal is sought.
GOOD_K = 0.25
# A low k is not believed if the weights rest on fewer draws than this. Where moves cannot reach
# so many, the left-out posterior has a shape of its own, and part of it may lie beyond them all.
LEAST_WEIGHTED_DRAWS = 400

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
    """Weigh the draws, whose term is `own` and log density `here`, together with a moved copy."""
    tilt = Tilt(
        posterior.log_density,
        lambda points: -posterior.terms(points)[observation],
        lambda points: posterior.gradients(points, observation),
    )
    found = None
    for copies in moved_copies(posterior.draws, here, -own, tilt, FREEDOM):
        if not np.isfinite(copies.log_ratios).all():
            break
        found = _estimate(-copies.gains[None], copies.log_ratios[None])
        found = found._replace(effective=np.minimum(found.effective, copies.effective))
        if found.is_good:
            break
    return found
