"""Convergence diagnostics for many series at once, equal to ArviZ's.

Arrays have axes (..., chain, draw). The definitions are those of Vehtari, Gelman, Simpson,
Carpenter and Bürkner (2021), "Rank-normalization, folding, and localization".
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

MAX_R_HAT = 1.01
MIN_TAIL_ESS = 400
# Most series need only their first few autocorrelations, which dot products give fastest.
_DIRECT_LAGS = (10, 32)


class Convergence(NamedTuple):
    r_hat: np.ndarray
    bulk_ess: np.ndarray
    tail_ess: np.ndarray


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


def ess(draws: np.ndarray) -> np.ndarray:
    """The effective sample size for the mean, by Geyer's initial monotone sequence."""
    halves = split(draws)
    chains, length = halves.shape[-2:]
    halves = halves.reshape(-1, chains, length)
    means = halves.mean(-1)
    between = means.var(-1, ddof=1)
    # With zeros between the chains, one dot product per lag covers them all.
    centred = np.zeros((len(halves), chains, length + _DIRECT_LAGS[-1]))
    np.subtract(halves, means[..., None], out=centred[..., :length])
    time, rows = np.ones(len(halves)), np.arange(len(halves))
    for lags in (*(lags for lags in _DIRECT_LAGS if lags < length - 2), length):
        covariance = _autocovariance(centred, lags)
        variance = covariance[:, :1] + between[:, None]
        with np.errstate(invalid="ignore", divide="ignore"):
            correlation = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / variance
        correlation[:, 0] = 1
        estimate, ended = _geyer(correlation[:, : min(lags, (length - 1) // 2 * 2)])
        time[rows] = np.where(variance[:, 0] == 0, 1, estimate)
        rows, centred, between = rows[~ended], centred[~ended], between[~ended]
        if not rows.size:
            break
    total = chains * length
    return np.asarray(total / np.maximum(time, 1 / np.log10(total))).reshape(draws.shape[:-2])


def _autocovariance(padded: np.ndarray, lags: int) -> np.ndarray:
    count, chains, length = padded.shape
    length -= _DIRECT_LAGS[-1]
    if lags < length:
        flat = padded.reshape(count, -1)
        shifted = np.lib.stride_tricks.sliding_window_view(flat, flat.shape[1] - lags, axis=1)
        sums = np.vecdot(shifted[:, :1], shifted[:, :lags])
    else:
        size = 1 << (2 * length - 1).bit_length()
        spectrum = np.fft.rfft(padded, size)
        sums = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(1), size)[:, :length]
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

    def __init__(self, draws: np.ndarray) -> None:
        self.draws = draws
        self.flat = draws.reshape(len(draws), -1)
        self.sorted = np.sort(self.flat, axis=1)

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
        order = _flat_order(self.flat, "quicksort")
        bulk = self._normalised(self.sorted, order)
        distance = np.abs(self.sorted - median[:, None])
        # Sorted values fold into two runs, which a merge sort joins in linear time.
        refolded = _flat_order(distance, "stable")
        folded = self._normalised(distance.ravel()[refolded], order.ravel()[refolded])
        return Convergence(
            np.fmax(split_r_hat(bulk), split_r_hat(folded)),
            ess(bulk),
            np.minimum(self.ess_below(low), self.ess_below(high)),
        )

    def _normalised(self, ascending: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Replace values by the normal scores of their ranks; ties share their mean rank."""
        length = ascending.shape[1]
        is_first = np.ones(ascending.shape, bool)
        np.not_equal(ascending[:, 1:], ascending[:, :-1], out=is_first[:, 1:])
        firsts = np.flatnonzero(is_first)
        ties = np.diff(firsts, append=ascending.size)
        ranks = np.broadcast_to(np.arange(0, 2 * length, 2), ascending.shape)[is_first] + ties - 1
        scores = np.empty(ascending.size)
        scores[order.ravel()] = _normal_scores(length).take(ranks).repeat(ties)
        return scores.reshape(self.draws.shape)


def _flat_order(rows: np.ndarray, kind: str) -> np.ndarray:
    order = np.argsort(rows, axis=1, kind=kind)  # type: ignore[call-overload]
    return np.asarray(order + rows.shape[1] * np.arange(len(rows))[:, None])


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
