"""Power-scaling sensitivity (Kallioinen, Paananen, Bürkner and Vehtari 2023)."""

import numpy as np
from jaxtyping import Float

from runners.arrays import in_tiles
from runners.weights import Weights, normalise
from sensitivity.stats import distance

POWERS = (0.99, 1.01)
THRESHOLD = 0.05


def weights_of(log_terms: Float[np.ndarray, "chain draw"]) -> Weights:
    """A row for each of `POWERS`."""
    return normalise(np.outer(np.subtract(POWERS, 1), log_terms))[0]


def sensitivity(
    draws: Float[np.ndarray, "quantity chain draw"], weights: Weights
) -> Float[np.ndarray, "2 quantity"]:
    """The mean of CJS / |log2 power|, and its error from the spread over half chains."""
    halves = 2 * draws.shape[1]

    def of_tile(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = map(_sensitivity, np.split(flat, halves, 1), np.split(weights, halves, 1))
        return _sensitivity(flat, weights), np.std(list(parts), 0, ddof=1) / np.sqrt(halves)

    return np.concatenate(in_tiles(of_tile, draws.reshape(1, len(draws), -1)))


def _sensitivity(draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = draws.argsort(1)
    widths, plain = (
        np.diff(np.take_along_axis(draws, order, 1)),
        np.arange(1, draws.shape[1]) / draws.shape[1],
    )
    slopes = [
        distance.cjs(plain, ((own[order] / own.sum()).cumsum(1)[:, :-1]).clip(0, 1), widths)[0]
        / abs(np.log2(power))
        for power, own in zip(POWERS, weights, strict=True)
    ]
    return np.asarray(np.mean(slopes, 0))


def diagnosis(prior: float, likelihood: float) -> str:
    if prior < THRESHOLD:
        return "none"
    if np.isnan(likelihood):
        return "sensitivity to the prior"
    return "prior-data conflict" if likelihood >= THRESHOLD else "strong prior, weak likelihood"
