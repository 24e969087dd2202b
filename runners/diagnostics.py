"""Convergence diagnostics for many series at once, equal to ArviZ's.

Arrays have axes (..., chain, draw). The definitions are those of Vehtari, Gelman, Simpson,
Carpenter and Bürkner (2021), "Rank-normalization, folding, and localization".
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from runners.ordering import ordered

MAX_R_HAT = 1.01
MIN_TAIL_ESS = 400
# Smaller arrays waste time on calls to NumPy, and larger ones leave the cache.
TILE_VALUES = 300_000
# Most series need only their first few autocorrelations, which dot products give fastest.
_DIRECT_LAGS = (6, 14, 32)


class Convergence(NamedTuple):
    r_hat: np.ndarray
    bulk_ess: np.ndarray
    tail_ess: np.ndarray


def in_tiles(
    function: Callable[..., dict[str, np.ndarray]], *arrays: np.ndarray
) -> dict[str, np.ndarray]:
    """Apply a function of many series to arrays with axes (setting, series, ...), tile by tile."""
    leading = arrays[0].shape[:2]
    flat = [array.reshape(math.prod(leading), *array.shape[2:]) for array in arrays]
    count = max(1, min(len(flat[0]), round(flat[0].size / TILE_VALUES)))
    tiles = zip(*(np.array_split(array, count) for array in flat), strict=True)
    found = [function(*tile) for tile in tiles]
    joined = {
        name: np.concatenate([each[name] for each in found]) if count > 1 else first
        for name, first in found[0].items()
    }
    return {name: each.reshape(*leading, *each.shape[1:]) for name, each in joined.items()}


def split(draws: np.ndarray) -> np.ndarray:
    """Cut each chain in two. An odd chain loses its middle draw."""
    half = draws.shape[-1] // 2
    if draws.shape[-1] % 2:
        draws = np.delete(draws, half, -1)
    return draws.reshape(*draws.shape[:-2], 2 * draws.shape[-2], half)


def split_r_hat(draws: np.ndarray) -> np.ndarray:
    """R-hat over half chains, on the values as they are."""
    halves = split(draws)
    length, means = halves.shape[-1], halves.mean(-1)
    centred = halves - means[..., None]
    within = np.einsum("...cn,...cn->...", centred, centred) / (halves.shape[-2] * (length - 1))
    return np.asarray(np.sqrt(means.var(-1, ddof=1) / within + (length - 1) / length))


def r_hat_ratio(r_hat: np.ndarray, limit: float) -> np.ndarray:
    """How many times as many draws would bring R-hat down to `limit`."""
    return np.asarray((r_hat**2 - 1) / (limit**2 - 1))


def ess(draws: np.ndarray) -> np.ndarray:
    """The effective sample size for the mean, by Geyer's initial monotone sequence."""
    halves = split(draws)
    chains, length = halves.shape[-2:]
    halves = halves.reshape(-1, chains, length)
    # With zeros between the chains, one dot product per lag covers them all.
    centred = np.empty((len(halves), chains, length + _DIRECT_LAGS[-1]))
    centred[..., :length] = halves
    centred[..., length:] = 0
    means = np.einsum("scn->sc", centred) / length
    centred -= means[..., None]
    centred[..., length:] = 0
    between = means.var(-1, ddof=1)
    time, rows = np.ones(len(halves)), np.arange(len(halves))
    covariance = np.empty((len(halves), 0))
    for lags in (*(lags for lags in _DIRECT_LAGS if lags < length - 2), length):
        further = _autocovariance(centred, covariance.shape[1], lags)
        covariance = np.concatenate([covariance, further], axis=1)
        variance = covariance[:, :1] + between[:, None]
        with np.errstate(invalid="ignore", divide="ignore"):
            correlation = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / variance
        correlation[:, 0] = 1
        estimate, ended = _geyer(correlation[:, : min(lags, (length - 1) // 2 * 2)])
        time[rows] = np.where(variance[:, 0] == 0, 1, estimate)
        if ended.all():
            break
        rows, centred, between, covariance = (
            each[~ended] for each in (rows, centred, between, covariance)
        )
    total = chains * length
    return np.asarray(total / np.maximum(time, 1 / np.log10(total))).reshape(draws.shape[:-2])


def _autocovariance(padded: np.ndarray, first: int, end: int) -> np.ndarray:
    """At the lags from `first` up to `end`, averaged over the chains."""
    count, chains, length = padded.shape
    length -= _DIRECT_LAGS[-1]
    if end < length:
        flat = padded.reshape(count, -1)
        shifted = np.lib.stride_tricks.sliding_window_view(flat, flat.shape[1] - end, axis=1)
        sums = np.vecdot(shifted[:, :1], shifted[:, first:end])
    else:
        size = 1 << (2 * length - 1).bit_length()
        spectrum = np.fft.rfft(padded, size)
        sums = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(1), size)[:, first:length]
    return np.asarray(sums / (chains * length))


def _geyer(correlation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The autocorrelation time, and whether the sequence ended within the given lags."""
    even = correlation[:, ::2]
    pairs = even + correlation[:, 1::2]
    stops = ~(pairs > 0)
    ended = stops.any(1)
    last = np.where(ended, stops.argmax(1), pairs.shape[1] - 1)[:, None]
    counted = np.where(np.arange(pairs.shape[1]) < last, np.minimum.accumulate(pairs, 1), 0)
    remainder = np.take_along_axis(even, last, 1)[:, 0]
    remainder = np.where(ended, np.maximum(remainder, 0), remainder)
    return 2 * counted.sum(1) - 1 + remainder, ended


class Ranked:
    """Series with axes (series, chain, draw), sorted once for all that needs their order."""

    def __init__(self, draws: np.ndarray, ascending: np.ndarray | None = None) -> None:
        """Draws that come with their `ascending` values are not sorted, and give no convergence."""
        self.draws = draws
        self.flat = draws.reshape(len(draws), -1)
        self._order: np.ndarray | None
        self.sorted, self._order = ordered(self.flat) if ascending is None else (ascending, None)

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """Linear-interpolation quantiles. `probabilities` is one list, or a row per series."""
        count, length = self.sorted.shape
        index = np.broadcast_to(
            np.clip(probabilities, 0, 1) * (length - 1), (count, probabilities.shape[-1])
        )
        below = np.minimum(np.nan_to_num(index).astype(int), length - 2)
        low, high = (np.take_along_axis(self.sorted, below + step, 1) for step in (0, 1))
        return np.asarray(low + (index - below) * (high - low))

    def ess_below(self, thresholds: np.ndarray) -> np.ndarray:
        """The ESS for the probability of being at or below each series' threshold."""
        return ess(self.draws <= thresholds[:, None, None])

    def convergence(self) -> Convergence:
        """Rank-normalised split R-hat, and the bulk and tail ESS."""
        low, median, high = self.quantiles(np.array([0.05, 0.5, 0.95])).T
        bulk = self._normalised(self.sorted, self._order)
        folded = self._normalised(*ordered(np.abs(self.flat - median[:, None])))
        return Convergence(
            np.fmax(split_r_hat(bulk), split_r_hat(folded)),
            ess(bulk),
            np.minimum(self.ess_below(low), self.ess_below(high)),
        )

    def _normalised(self, ascending: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Replace values by the normal scores of their ranks; ties share their mean rank."""
        length = ascending.shape[1]
        table, scores = _normal_scores(length), np.empty(ascending.size)
        scores[order] = table[::2]
        equals_next = np.zeros(ascending.shape, bool)
        np.equal(ascending[:, 1:], ascending[:, :-1], out=equals_next[:, :-1])
        tied = np.flatnonzero(equals_next)
        starts = np.flatnonzero(np.diff(tied, prepend=-2) > 1)
        firsts, others = tied[starts], np.diff(starts, append=len(tied))
        shared = table[2 * (firsts % length) + others]
        scores[order.take(firsts)] = shared
        scores[order.take(tied + 1)] = shared.repeat(others)
        return scores.reshape(self.draws.shape)


@lru_cache(maxsize=32)
def _normal_scores(length: int) -> np.ndarray:
    """Blom's scores for the ranks 1, 1.5, 2, ... `length`."""
    return np.asarray(ndtri((np.arange(2, 2 * length + 1) / 2 - 3 / 8) / (length + 1 / 4)))


def pareto_k(excess: np.ndarray) -> np.ndarray:
    """The shape of a generalised Pareto fitted to each row of ascending excesses.

    This is Zhang and Stephens' (2009) estimate, with the weak prior towards 0.5 that PSIS adds.
    """
    length = excess.shape[1]
    grid_size = 30 + int(np.sqrt(length))
    grid = 1 - np.sqrt(grid_size / (np.arange(1, grid_size + 1) - 0.5))
    quartile = excess[:, int(length / 4 + 0.5) - 1, None]
    with np.errstate(all="ignore"):
        rates = grid / (3 * quartile) + 1 / excess[:, -1:]
        shapes = np.log1p(-rates[..., None] * excess[:, None]).mean(-1)
        fit = length * (np.log(-rates / shapes) - shapes - 1)
        weights = np.exp(fit - fit.max(1, keepdims=True))
        rate = (rates * weights).sum(1) / weights.sum(1)
        shape = np.log1p(-rate[:, None] * excess).mean(1)
    return np.asarray((length * shape + 5) / (length + 10))
