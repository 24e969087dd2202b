"""Convergence diagnostics for many series at once, equal to ArviZ's.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021),
"Rank-normalization, folding, and localization".
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy.special import ndtri

from runners.arrays import Array, is_eager, namespace, running_min
from runners.ordering import scored

MAX_R_HAT = 1.01
MIN_TAIL_ESS = 400
# Most series need only their first few autocorrelations, which dot products give fastest.
_DIRECT_LAGS = (6, 14, 32)

Series = Float[Array, "series chain draw"]


class Convergence(NamedTuple):
    r_hat: Float[Array, "*series"]
    ess: Float[Array, "*series"]
    tail_ess: Float[Array, "*series"]


def split(draws: Shaped[Array, "*series chain draw"]) -> Shaped[Array, "*series halves half"]:
    """Cut each chain in two. An odd chain loses its middle draw."""
    half = draws.shape[-1] // 2
    if draws.shape[-1] % 2:
        draws = namespace(draws).delete(draws, half, -1)
    return draws.reshape(*draws.shape[:-2], 2 * draws.shape[-2], half)


def split_r_hat(draws: Float[Array, "*series chain draw"]) -> Float[Array, "*series"]:
    """R-hat over half chains, on the values as they are."""
    xp, halves = namespace(draws), split(draws)
    length, means = halves.shape[-1], halves.mean(-1)
    centred = halves - means[..., None]
    within = xp.einsum("...cn,...cn->...", centred, centred) / (halves.shape[-2] * (length - 1))
    return xp.sqrt(means.var(-1, ddof=1) / within + (length - 1) / length)


def r_hat_ratio(r_hat: Float[Array, "*series"], limit: float) -> Float[Array, "*series"]:
    """How many times as many draws would bring R-hat down to `limit`."""
    return (r_hat**2 - 1) / (limit**2 - 1)


def ess(draws: Shaped[Array, "*series chain draw"]) -> Float[Array, "*series"]:
    """The effective sample size for the mean, by Geyer's initial monotone sequence."""
    xp, halves = namespace(draws), split(draws)
    chains, length = halves.shape[-2:]
    centred = halves.reshape(-1, chains, length).astype(float)
    means = xp.einsum("scn->sc", centred) / length
    centred -= means[..., None]
    lags = [lags for lags in _DIRECT_LAGS if lags < length - 2 and is_eager(draws)]
    # With zeros between the chains, one dot product for each lag covers them all.
    centred = xp.concatenate([centred, xp.zeros((len(centred), chains, _DIRECT_LAGS[-1]))], 2)
    time = _time(centred, means.var(-1, ddof=1), xp.zeros((len(centred), 0)), [*lags, length])
    total = chains * length
    return (total / xp.maximum(time, 1 / np.log10(total))).reshape(draws.shape[:-2])


def _time(padded: Array, between: Array, covariance: Array, lags: list[int]) -> Array:
    """The autocorrelation time. Only the series that need them get the further `lags`."""
    xp, length = namespace(padded), lags[-1]
    further = _autocovariance(padded, covariance.shape[1], lags[0])
    covariance = xp.concatenate([covariance, further], axis=1)
    variance = covariance[:, :1] + between[:, None]
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / variance
    correlation = xp.where(np.arange(lags[0]) == 0, 1, correlation)
    time, ended = _geyer(correlation[:, : min(lags[0], (length - 1) // 2 * 2)])
    if len(lags) > 1 and not ended.all():
        time[~ended] = _time(padded[~ended], between[~ended], covariance[~ended], lags[1:])
    return xp.where(variance[:, 0] == 0, 1, time)


def _autocovariance(padded: Array, first: int, end: int) -> Float[Array, "series lag"]:
    """At the lags from `first` up to `end`, averaged over the chains."""
    xp, (count, chains, length) = namespace(padded), padded.shape
    length -= _DIRECT_LAGS[-1]
    if end < length:
        flat = padded.reshape(count, -1)
        shifted = np.lib.stride_tricks.sliding_window_view(flat, flat.shape[1] - end, axis=1)
        sums = np.vecdot(shifted[:, :1], shifted[:, first:end])
    else:
        size = 1 << (2 * length - 1).bit_length()
        spectrum = xp.fft.rfft(padded, size)
        sums = xp.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(1), size)[:, first:length]
    return sums / (chains * length)


def _geyer(
    correlation: Float[Array, "series lag"],
) -> tuple[Float[Array, " series"], Bool[Array, " series"]]:
    """The autocorrelation time, and whether the sequence ended within the given lags."""
    xp, even = namespace(correlation), correlation[:, ::2]
    pairs = even + correlation[:, 1::2]
    stops = ~(pairs > 0)
    ended = stops.any(1)
    last = xp.where(ended, stops.argmax(1), pairs.shape[1] - 1)
    counted = xp.where(np.arange(pairs.shape[1]) < last[:, None], running_min(pairs), 0)
    remainder = even[xp.arange(len(even)), last]
    remainder = xp.where(ended, xp.maximum(remainder, 0), remainder)
    return 2 * counted.sum(1) - 1 + remainder, ended


def quantiles(
    ascending: Float[Array, "series n"], levels: Float[Array, "... level"]
) -> Float[Array, "series level"]:
    """Linear-interpolation quantiles. `levels` is one list, or a row for each series."""
    xp, length = namespace(ascending), ascending.shape[1]
    index = xp.clip(levels, 0, 1) * (length - 1)
    below = xp.minimum(xp.nan_to_num(index).astype(int), length - 2)
    series = xp.arange(len(ascending))[:, None]
    low, high = ascending[series, below], ascending[series, below + 1]
    return low + (index - below) * (high - low)


def ess_below(draws: Series, thresholds: Float[Array, " series"]) -> Float[Array, " series"]:
    """The ESS for the probability of being at or below each series' threshold."""
    return ess(draws <= thresholds[:, None, None])


def convergence(draws: Series) -> Convergence:
    """Rank-normalised split R-hat, and the bulk and tail ESS."""
    xp, flat = namespace(draws), draws.reshape(len(draws), -1)
    scores = _normal_scores(flat.shape[1])
    ascending, bulk = scored(flat, scores)
    low, high = quantiles(ascending, np.array([0.05, 0.95])).T
    # Rounded as ArviZ's is, since that decides whether the two middle values tie when folded.
    median = (ascending[:, (flat.shape[1] - 1) // 2] + ascending[:, flat.shape[1] // 2]) / 2
    folded = scored(xp.abs(flat - median[:, None]), scores)[1]
    bulk, folded = bulk.reshape(draws.shape), folded.reshape(draws.shape)
    return Convergence(
        xp.fmax(split_r_hat(bulk), split_r_hat(folded)),
        ess(bulk),
        xp.minimum(ess_below(draws, low), ess_below(draws, high)),
    )


@lru_cache(maxsize=32)
def _normal_scores(length: int) -> np.ndarray:
    """Blom's scores for the ranks 1, 1.5, 2, ... `length`."""
    return np.asarray(ndtri((np.arange(2, 2 * length + 1) / 2 - 3 / 8) / (length + 1 / 4)))
