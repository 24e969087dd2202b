"""Join anchors' draws into one mixture, with self-consistent normalising constants.

This is MBAR (Shirts and Chodera 2008), also known as reverse logistic regression (Geyer 1994).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from runners.arrays import Array, exponentiated, iterate, namespace, special
from runners.batches import fetch
from runners.programs import portable

# Errors come from the spread over this many stretches of the chains, so they count autocorrelation.
BATCHES = 50
LEAST_OVERLAP = 0.05
_DRAWS_FOR_OVERLAP = 200
_MAX_ITERATIONS = 60
_TOLERANCE = 1e-6

LogPriors = Float[Array, "anchor anchor draw"]
"""The first anchor's log prior at each draw of the second."""


class Mixture(NamedTuple):
    members: Int[np.ndarray, " member"]
    """Which anchors it holds."""
    log_constants: Float[np.ndarray, " member"]
    """Each member's log normalising constant, up to one shared term."""
    log_density: Float[np.ndarray, "member draw"]
    """The mixture's log prior."""
    influence: Float[np.ndarray, "member batch"]
    """What each batch of draws adds to the error of each constant."""


def mixtures(log_priors: LogPriors) -> list[Mixture]:
    """One mixture for each group of anchors that overlap, directly or through others."""
    ratios, overlap = fetch(_pairwise(log_priors))
    found, left = [], np.ones(len(ratios), bool)
    while left.any():
        # Grow a spanning tree along the best overlaps; its ratios are the first guess.
        guess = {int(left.argmax()): 0.0}
        while True:
            left[list(guess)] = False
            links = overlap[list(guess)] * left
            parent, child = np.unravel_index(links.argmax(), links.shape)
            if links[parent, child] < LEAST_OVERLAP:
                break
            known = list(guess)[parent]
            guess[int(child)] = guess[known] + ratios[known, child]
        members = np.array(sorted(guess))
        start = np.array([guess[member] for member in members])
        is_solved, *solution = fetch(_solve(log_priors, members, start))
        found += [Mixture(members, *solution)] if is_solved else []
    return found


@portable
def _pairwise(
    log_priors: LogPriors,
) -> tuple[Float[Array, "anchor anchor"], Float[Array, "anchor anchor"]]:
    """For each pair of anchors, a rough log ratio of constants and an overlap between 0 and 1."""
    xp = namespace(log_priors)
    log_priors = log_priors[..., :: max(1, log_priors.shape[-1] // _DRAWS_FOR_OVERLAP)]
    at_second = log_priors - xp.einsum("aai->ai", log_priors)
    first, second = np.triu_indices(len(log_priors))
    differences = xp.concatenate([at_second[second, first], -at_second[first, second]], -1)
    differences = xp.sort(xp.clip(differences, -1e8, 1e8))
    middle = differences.shape[1] // 2
    ratios = (differences[:, middle - 1] + differences[:, middle]) / 2
    share = special(ratios).expit(differences - ratios[:, None])
    overlap = xp.nan_to_num(4 * xp.mean(share * (1 - share), -1))
    pair = np.zeros((len(log_priors),) * 2, int)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    return ratios[pair] * (1 - 2 * np.tri(len(pair))), overlap[pair]


class _Newton(NamedTuple):
    correction: Float[Array, " member"]
    step: Float[Array, " member"]
    total: Float[Array, " draws"]
    curvature: Float[Array, "member member"]


@portable
def _solve(log_priors: LogPriors, members: Array, guess: Array) -> tuple[Array, ...]:
    """Newton's method on: each member accounts for as many draws as it contributed."""
    xp, count, length = namespace(log_priors), len(members), log_priors.shape[2]
    if count < len(log_priors):
        log_priors = log_priors[members[:, None], members]
    scaled = log_priors.reshape(count, -1) - guess[:, None]
    peak = scaled.max(0)
    scaled -= peak
    scaled = exponentiated(scaled)

    def at(correction: Array) -> _Newton:
        factors = xp.exp(-correction)
        total = factors @ scaled
        # Each member's share of each draw, but for its factor, which is cheaper to apply to sums.
        shares = scaled * (1 / total)
        sums, products = factors * shares.sum(1), xp.outer(factors, factors) * (shares @ shares.T)
        # The constants are known only up to a shared term; the last addend pins it.
        curvature = xp.diag(sums) - products + length / count
        return _Newton(correction, xp.linalg.solve(curvature, sums - length), total, curvature)

    found = iterate(
        lambda now: at(now.correction + now.step / xp.maximum(1, abs(now.step).max())),
        at(xp.zeros(count)),
        lambda now: abs(now.step).max() >= _TOLERANCE,
        _MAX_ITERATIONS,
    )
    scaled *= 1 / found.total
    by_batch = xp.einsum("acbn->ab", scaled.reshape(count, count, BATCHES, -1))
    by_batch *= xp.exp(-found.correction)[:, None]
    return (
        abs(found.step).max() < _TOLERANCE,
        guess + found.correction,
        (peak + xp.log(found.total * length)).reshape(count, length),
        xp.linalg.solve(found.curvature, by_batch - by_batch.mean(1, keepdims=True)),
    )
