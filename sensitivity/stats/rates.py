"""Rates and means over simulated replicates, with errors that allow for each fit's own noise.

Replicates with equal data share a fit, and so its noise. `which` gives each replicate's fit.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import chdtrc, ndtr

Replicates = Float[np.ndarray, " replicate"]
Which = Int[np.ndarray, " replicate"]

# A test of uniformity needs this many replicates for each of its bins.
LEAST_PER_BIN = 5


class Rate(NamedTuple):
    value: float
    error: float
    unclear: int
    """The replicates whose margin is within its noise."""
    unknown: int
    """Those that have no margin."""
    doubt: float
    """The part of the error that more replicates would not reduce."""


def rate(margins: Replicates, which: Which, certainty: float) -> Rate:
    """How often a margin is positive. Each is given in its own errors, or is NaN if unknown.

    An unknown replicate counts as half, and adds that half to the error. An unclear one counts by
    its sign. Such signs err both ways and all but cancel, unless the margins crowd at zero.
    """
    count, sizes = len(margins), np.abs(margins)
    unknown, is_unclear = int(np.isnan(margins).sum()), sizes <= certainty
    holds, fails = (margins > 0).sum(), (margins < 0).sum()
    value = (count + holds - fails) / (2 * count)
    # Two more replicates of each kind keep the error above zero (Agresti and Coull 1998).
    shrunk = (value * count + 2) / (count + 4)
    variance = shrunk * (1 - shrunk) / (count + 4)

    repeats = np.bincount(which[is_unclear])
    wrong = ndtr(-sizes[is_unclear]).sum() + (repeats * (repeats - 1)).sum() / 4
    is_near = (sizes > certainty) & (sizes <= 2 * certainty)
    chance = 2 * math.sqrt((repeats**2).sum() + is_near.sum())
    crowd = max(0.0, is_unclear.sum() - is_near.sum() - chance)
    doubt = (unknown + crowd) / 2 / count
    error = math.sqrt(variance + wrong / count**2 + doubt**2)
    return Rate(float(value), error, int(is_unclear.sum()), unknown, float(doubt))


def mean(values: Replicates, errors: Replicates, which: Which) -> tuple[float, float]:
    """The mean and its error. An unknown replicate might be as far out as any that is known."""
    is_known = np.isfinite(values) & np.isfinite(errors)
    if (count := is_known.sum()) < 2:
        return math.nan, math.nan
    known, errors, which = values[is_known], errors[is_known], which[is_known]
    # The spread already holds the noise of fits that are not shared.
    shared = (np.bincount(which, errors) ** 2).sum() - (errors**2).sum()
    doubt = (1 - is_known.mean()) * np.abs(known - known.mean()).max()
    variance = known.var(ddof=1) / count + max(shared, 0.0) / count**2 + doubt**2
    return float(known.mean()), math.sqrt(variance)


def uniformity(true: Replicates, quantiles: Float[np.ndarray, "replicate level"]) -> float:
    """The chi-square p-value of the truths' ranks among evenly spaced posterior quantiles.

    This is simulation-based calibration (Talts et al. 2018). Ties leave it undefined.
    """
    is_known, bins = np.isfinite(quantiles).all(1), quantiles.shape[1] + 1
    true, quantiles = true[is_known, None], quantiles[is_known]
    if len(true) < LEAST_PER_BIN * bins or (true == true[0]).all() or (true == quantiles).any():
        return math.nan
    counts, expected = np.bincount((true > quantiles).sum(1), minlength=bins), len(true) / bins
    return float(chdtrc(bins - 1, ((counts - expected) ** 2).sum() / expected))
