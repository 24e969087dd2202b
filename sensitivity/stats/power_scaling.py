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


def to_each(
    draws: Float[np.ndarray, "quantity chain draw"], weights: list[Weights]
) -> Float[np.ndarray, "term quantity"]:
    """`sensitivity` to several terms, without its error."""
    flat = draws.reshape(1, len(draws), -1)
    return np.concatenate(in_tiles(lambda own: _sensitivities(own, weights), flat))


def _sensitivities(draws: np.ndarray, terms: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    order = draws.argsort(1)
    widths = np.diff(np.take_along_axis(draws, order, 1))
    plain = np.arange(1, draws.shape[1]) / draws.shape[1]

    def slope(power: float, weights: np.ndarray) -> np.ndarray:
        shares = (weights[order] / weights.sum()).cumsum(1)[:, :-1].clip(0, 1)
        return distance.cjs(plain, shares, widths)[0] / abs(np.log2(power))

    return tuple(np.mean(list(map(slope, POWERS, weights)), 0) for weights in terms)


def _sensitivity(draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _sensitivities(draws, [weights])[0]


def diagnosis(prior: float, likelihood: float) -> str:
    if prior < THRESHOLD:
        return "none"
    if np.isnan(likelihood):
        return "sensitivity to the prior"
    return "prior-data conflict" if likelihood >= THRESHOLD else "strong prior, weak likelihood"
