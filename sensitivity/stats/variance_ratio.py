"""Read the likelihood of a hierarchy's scale as that of a balanced normal one, whose tails are exact.

There a sum of squares, over r = 1 + variance / noise, is chi-squared with k degrees of freedom, so

    log L = c - k log(r) / 2 - S / (2 r),  and  G = P(chi-squared > S / r).

Near 0 the likelihood root cannot see that the estimate of the variance might have been negative.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import chdtrc

from sensitivity.stats.curve import Curve

# The log of the noise is sought so far either side of where the likelihood leaves its plateau.
_LOG_NOISES = np.linspace(-4, 5, 181)
LOWEST_LOG, FEWEST_NODES = -10.0, 12


class _Fit(NamedTuple):
    misfit: float
    above: Float[np.ndarray, " node"]


def as_balanced(curve: Curve) -> Float[np.ndarray, "version node"] | None:
    """G, for a site that is an sd, a variance, or the inverse of either. None if no such form fits."""
    if curve.line != (0, np.inf) or curve.plateaus.sum() != 1:
        return None
    sign, nodes = 1 if curve.plateaus[0] else -1, curve.nodes
    used = (nodes == nodes.clip(*curve.edges)) & (curve.logs[0] > LOWEST_LOG)
    if used.sum() < FEWEST_NODES:
        return None
    plateau = curve.logs[0, 0 if sign > 0 else -1]
    change = np.abs(curve.logs[0] - plateau)[used]
    knee = nodes[used][change >= min(1, change.max())][0 if sign > 0 else -1]
    log_variances = min(
        (power * sign * (nodes - knee) for power in (1, 2)),
        key=lambda each: _fitted(each, curve.logs[0], used).misfit,
    )
    fits = [_fitted(log_variances, logs, used) for logs in curve.logs]
    if not all(np.isfinite(fit.misfit) for fit in fits):
        return None
    above = np.array([fit.above for fit in fits])
    return above if sign > 0 else 1 - above


def _fitted(log_variances: np.ndarray, logs: np.ndarray, used: np.ndarray) -> _Fit:
    """Given the noise, the form is linear in c, k and S."""
    log_ratios = np.logaddexp(0, log_variances - _LOG_NOISES[:, None])
    terms = np.stack([np.ones_like(log_ratios), -log_ratios / 2, -np.exp(-log_ratios) / 2], -1)
    # The curve is best known near its top.
    weights = np.exp(logs[used] / 4)
    design, target = terms[:, used] * weights[:, None], logs[used] * weights
    found = np.linalg.pinv(design) @ target
    misfits = ((np.einsum("snp,sp->sn", design, found) - target) ** 2).sum(1)
    misfits = np.where((found[:, 1:] > 0).all(1), misfits, np.inf)
    _, degrees, squares = found[best := misfits.argmin()]
    return _Fit(misfits[best], chdtrc(degrees, squares * np.exp(-log_ratios[best])))
