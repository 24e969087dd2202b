"""Power-scaling sensitivity (Kallioinen, Paananen, Bürkner and Vehtari 2023)."""

import numpy as np

from runners.weights import is_stable, normalise, tail_k, tail_of
from sensitivity.stats import distance

POWERS = (0.99, 1.01)
THRESHOLD = 0.05


def sensitivity(
    draws: np.ndarray, log_terms: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """The mean of CJS / |log2 power| for each quantity, its error, the weights' Pareto k, and
    whether they are stable.

    `draws` has axes (quantity, chain, draw), and `log_terms` (chain, draw). The error comes from
    the spread over half chains.
    """
    pieces = 2 * draws.shape[1]
    weights = normalise(np.outer(np.subtract(POWERS, 1), log_terms))[0]
    whole = _sensitivity(draws.reshape(len(draws), -1), weights)
    parts = zip(
        np.split(draws.reshape(len(draws), -1), pieces, 1),
        np.split(weights, pieces, 1),
        strict=True,
    )
    error = np.std([_sensitivity(*part) for part in parts], 0, ddof=1) / np.sqrt(pieces)
    return (
        whole,
        error,
        float(np.fmax.reduce(tail_k(tail_of(weights)))),
        bool(is_stable(weights).all()),
    )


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
    return "prior-data conflict" if likelihood >= THRESHOLD else "strong prior, weak likelihood"
