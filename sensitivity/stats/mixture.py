"""Join anchors' draws into one mixture, with self-consistent normalising constants.

This is MBAR (Shirts and Chodera 2008), also known as reverse logistic regression (Geyer 1994).
`log_priors[a, b, i]` is anchor a's log prior at draw i of anchor b.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

# Errors come from the spread over this many stretches of the chains, so they count autocorrelation.
BATCHES = 50
LEAST_OVERLAP = 0.05
_DRAWS_FOR_OVERLAP = 200
_MAX_ITERATIONS = 60


class Mixture(NamedTuple):
    members: np.ndarray
    """Which anchors it holds."""
    log_priors: np.ndarray
    log_constants: np.ndarray
    """Each member's log normalising constant, up to one shared term."""
    log_density: np.ndarray
    """The mixture's log prior, with axes (member, draw)."""
    influence: np.ndarray
    """What each batch of draws adds to the error of each constant: (member, batch)."""


def mixtures(log_priors: np.ndarray) -> list[Mixture]:
    """One mixture for each group of anchors that overlap, directly or through others."""
    ratios, overlap = _pairwise(
        log_priors[..., :: max(1, log_priors.shape[-1] // _DRAWS_FOR_OVERLAP)]
    )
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
        members = np.array(list(guess))
        found.append(
            _solve(members, log_priors[np.ix_(members, members)], np.array(list(guess.values())))
        )
    return [mixture for mixture in found if mixture is not None]


def _pairwise(log_priors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of anchors, a rough log ratio of constants and an overlap between 0 and 1."""
    own = np.einsum("aai->ai", log_priors)
    at_second = log_priors - own
    differences = np.clip(np.concatenate([at_second.swapaxes(0, 1), -at_second], -1), -1e8, 1e8)
    ratios = np.median(differences, -1)
    share = expit(differences - ratios[..., None])
    return ratios, np.nan_to_num(4 * np.mean(share * (1 - share), -1))


def _solve(members: np.ndarray, log_priors: np.ndarray, guess: np.ndarray) -> Mixture | None:
    """Newton's method on: each member accounts for as many draws as it contributed."""
    count, _, length = log_priors.shape
    scaled = log_priors.reshape(count, -1) - guess[:, None]
    peak = scaled.max(0)
    scaled -= peak
    np.exp(scaled, out=scaled)
    shares, correction = np.empty_like(scaled), np.zeros(count)
    for _ in range(_MAX_ITERATIONS):
        factors = np.exp(-correction)
        total = factors @ scaled
        # Each member's share of each draw, but for its factor, which is cheaper to apply to sums.
        np.multiply(scaled, 1 / total, out=shares)
        sums, products = factors * shares.sum(1), np.outer(factors, factors) * (shares @ shares.T)
        # The constants are known only up to a shared term; the last addend pins it.
        curvature = np.diag(sums) - products + length / count
        step = np.linalg.solve(curvature, sums - length)
        if np.abs(step).max() < 1e-6:
            by_batch = factors[:, None] * np.einsum(
                "acbn->ab", shares.reshape(count, count, BATCHES, -1)
            )
            influence = np.linalg.solve(curvature, by_batch - by_batch.mean(1, keepdims=True))
            log_density = (peak + np.log(total * length)).reshape(count, length)
            return Mixture(members, log_priors, guess + correction, log_density, influence)
        correction += step / max(1, np.abs(step).max())
    return None
