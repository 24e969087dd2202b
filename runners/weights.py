"""Importance weights: normalising, checking, smoothing and resampling many rows at once."""

import math

import numpy as np
from jaxtyping import Bool, Float, Int

from runners.arrays import Array, exponentiated, namespace, only_where, search
from runners.ordering import largest, ordered

Weights = Float[Array, "row weight"]
PerRow = Float[Array, " row"]

# Log ratios this close differ only by rounding.
TIED = 1e-12
# The fewest values that a Pareto is fitted to.
LEAST_TAIL = 5


def normalise(log_weights: Weights) -> tuple[Weights, PerRow]:
    """Weights that sum to 1, and the log of what they summed to."""
    peak = log_weights.max(1, keepdims=True)
    weights = exponentiated(log_weights - peak)
    total = weights.sum(1, keepdims=True)
    weights *= 1 / total
    return weights, (peak + namespace(total).log(total))[:, 0]


def resample(weights: Weights, count: int) -> Int[Array, "row count"]:
    """Systematic resampling, which keeps the order of the chains."""
    xp = namespace(weights)
    levels = xp.broadcast_to((xp.arange(count) + 0.5) / count, (len(weights), count))
    return xp.minimum(search(weights.cumsum(1), levels), weights.shape[1] - 1)


def pareto_fit(excess: Float[Array, "row n"]) -> tuple[PerRow, PerRow]:
    """The shape and scale of a generalised Pareto, fitted to each row of ascending excesses.

    This is Zhang and Stephens' (2009) estimate, with the weak prior towards 0.5 that PSIS adds.
    """
    xp, length = namespace(excess), excess.shape[1]
    grid_size = 30 + int(np.sqrt(length))
    grid = 1 - np.sqrt(grid_size / (np.arange(1, grid_size + 1) - 0.5))
    quartile = excess[:, int(length / 4 + 0.5) - 1, None]
    with np.errstate(all="ignore"):
        rates = grid / (3 * quartile) + 1 / excess[:, -1:]
        shapes = xp.log1p(-rates[..., None] * excess[:, None]).mean(-1)
        rate = xp.vecdot(rates, normalise(length * (xp.log(-rates / shapes) - shapes - 1))[0])
        shape = xp.log1p(-rate[:, None] * excess).mean(1)
        return (length * shape + 5) / (length + 10), -shape / rate


def tail_k(tail: Float[Array, "row n"]) -> PerRow:
    """The Pareto k of ascending values beyond the first."""
    return pareto_fit(tail[:, 1:] - tail[:, :1])[0]


def most_k(length: int) -> float:
    """The largest Pareto k at which so many weights can be trusted (Vehtari et al. 2024)."""
    return float(min(1 - 1 / np.log10(length), 0.7))


def tail_of(rows: Weights) -> Float[Array, "row n"]:
    """The values that a Pareto is fitted to, after the one at which they start."""
    return largest(rows, _tail_size(rows.shape[1]) + 1)


def _tail_size(length: int) -> int:
    return math.ceil(min(length / 5, 3 * math.sqrt(length)))


def is_stable(weights: Weights) -> Bool[Array, " row"]:
    """Whether Pareto k is low, or else even the largest weight is ordinary. Then k describes a
    tail that carries no weight to speak of."""
    tail, limit = tail_of(weights), most_k(weights.shape[1])
    is_uneven = ~(tail[:, -1] <= 2 * tail[:, 0])
    return only_where(is_uneven, lambda own: tail_k(own) < limit, tail, True)


def smoothed(log_ratios: Weights) -> tuple[Weights, PerRow]:
    """Pareto-smoothed log weights, on the host and up to a constant, and their k.

    Where the likelihood is flat, as under a hinge, ratios tie, and no Pareto fits a tail that starts
    with a tie. Such weights stay as they are, and k describes those above the tie.
    """
    size = _tail_size(log_ratios.shape[1])
    log_weights = np.ascontiguousarray(log_ratios - log_ratios.max(1, keepdims=True))
    logs, places = (each[:, -size - 1 :] for each in ordered(log_weights))
    tail, above = np.exp(logs), (logs[:, 1:] > logs[:, 1:2] + TIED).sum(1)
    k, scale = pareto_fit(tail[:, 1:] - tail[:, :1])
    # The fit divides by the tail's first quartile.
    is_fitted = (above > 0.75 * size + 2) & np.isfinite(k)
    shape, levels = k[is_fitted, None], (np.arange(size) + 0.5) / size
    excess = scale[is_fitted, None] * np.expm1(-shape * np.log1p(-levels)) / shape
    log_weights.flat[places[is_fitted, 1:]] = np.log(np.minimum(tail[is_fitted, :1] + excess, 1))
    for row in np.flatnonzero(~is_fitted):
        is_level, own = tail[row, 1] >= 0.5, tail[row, None, -above[row] - 1 :]
        k[row] = 0 if is_level else tail_k(own)[0] if above[row] >= LEAST_TAIL else np.inf
    return log_weights, np.where(np.isnan(k), np.inf, k)
