"""The draws of anchors that overlap, ready to be weighed."""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sensitivity.columns import OK
from sensitivity.engine.fit import Fit
from sensitivity.stats import weighted
from sensitivity.stats.mixture import Mixture
from sensitivity.stats.summaries import Kinds

# Anchors' bridge estimates may differ from their mixture's constants by this many errors.
MOST_DISCORD = 6.0
# A setting is weighed on the anchors that hold this share of its weight.
LOCAL_SHARE = 0.95
# Draws may be thinned by these factors; a plan is always made on the thinnest.
STRIDES = (4, 2, 1)


@dataclass(frozen=True)
class Anchor:
    """A converged setting, thinned to the length that all anchors share."""

    fit: Fit
    positions: np.ndarray
    values: np.ndarray
    efficiency: float
    """The least ESS of the thinned draws, per draw."""


def forecast_ess(weights: np.ndarray, efficiency: np.ndarray, stride: int = 1) -> np.ndarray:
    """The ESS that anchors of this efficiency promise, if their draws are thinned by `stride`.

    `weights` is for the thinnest draws, with axes (setting, anchor, draw).
    """
    # Thinning divides the part of the autocorrelation time that is above 1, at least.
    time = 1 / efficiency if stride == 1 else 1 + np.maximum(1 / efficiency - 1, 0) / stride
    return np.asarray(STRIDES[0] / stride / (np.vecdot(weights, weights) @ time))


class Neighbourhood(NamedTuple):
    """Some of a pool's anchors, as a mixture of their own. Draws are in the order of batches."""

    members: np.ndarray
    stride: int
    log_density: np.ndarray
    draws: weighted.PooledDraws
    origins: np.ndarray
    """For each draw, its place in the whole pool."""
    positions: np.ndarray


class Pool:
    """`values` has axes (quantity, anchor, draw), and `positions` (anchor, draw, coordinate)."""

    def __init__(self, anchors: Sequence[Anchor], mixture: Mixture) -> None:
        self.mixture = mixture
        self.positions = np.stack([anchor.positions for anchor in anchors])
        self.values = np.stack([anchor.values for anchor in anchors], 1)
        self.kinds = Kinds.of(self.values.reshape(len(self.values), mixture.log_density.size))
        self.efficiency = np.array([anchor.efficiency for anchor in anchors])
        self.r_hat, self.tail_k, self.widened = (
            np.stack([anchor.fit.columns[name][: len(self.values)] for anchor in anchors])
            for name in ("r_hat", "tail_k", "widened")
        )

        # The mixture gives evidence up to one term. The anchors' bridge estimates supply it.
        bridges = [anchor.fit.evidence for anchor in anchors]
        usable = np.array([estimate.status == OK for estimate in bridges])
        offsets = np.where(
            usable, [estimate.log for estimate in bridges] - mixture.log_constants, 0
        )
        errors = np.where(usable, [estimate.mcse for estimate in bridges], 0)
        shares = usable / (errors**2 + weighted.batch_variance(mixture.influence.T) + 1e-20)
        shares /= shares.sum()
        self.offset, self.offset_error = shares @ offsets, float(np.linalg.norm(shares * errors))
        self.offset_influence = shares @ mixture.influence
        drift = weighted.batch_variance((mixture.influence - self.offset_influence).T)
        allowed = MOST_DISCORD * np.sqrt(errors**2 + self.offset_error**2 + drift) + 1e-9
        self.is_discordant = bool((usable & (np.abs(offsets - self.offset) > allowed)).any())

    def near(self, log_priors: np.ndarray, enough_ess: float) -> tuple[np.ndarray, int]:
        """The anchors that matter to some settings, and how far their draws may be thinned.

        `log_priors` is at the thinnest draws. Any subset of the anchors is a valid mixture, and a
        small one is weighed much faster.
        """
        weights = weighted.by_anchor(log_priors - self.mixture.log_density[:, :: STRIDES[0]])
        shares = weights.sum(2)
        order = np.argsort(-shares, axis=1, kind="stable")
        ranked = np.nan_to_num(np.take_along_axis(shares, order, 1))
        members = np.unique(order[ranked.cumsum(1) - ranked < LOCAL_SHARE])
        fitting = (
            s for s in STRIDES if (forecast_ess(weights, self.efficiency, s) >= enough_ess).all()
        )
        return members, next(fitting, 1)

    def neighbourhood(self, members: np.ndarray, stride: int) -> Neighbourhood:
        made: Any = getattr(_LATEST, "made", (None, None))
        pool, latest = made
        is_same = pool is not None and pool() is self and latest.stride == stride
        if not (is_same and np.array_equal(latest.members, members)):
            latest = self._arrange(members, stride)
            _LATEST.made = weakref.ref(self), latest
        return latest

    def _arrange(self, members: np.ndarray, stride: int) -> Neighbourhood:
        mixture, (_, length, size) = self.mixture, self.positions.shape
        kept = np.arange(0, length, stride)
        terms = mixture.log_priors[..., ::stride][np.ix_(members, members)]
        terms -= mixture.log_constants[members, None, None]
        log_totals = weighted.normalise(terms.reshape(len(members), -1).T)[1] + np.log(len(kept))
        log_density = weighted.in_batches(log_totals.reshape(len(members), -1))
        origins = weighted.in_batches(length * members[:, None] + kept).astype(np.int32)
        values = self.values.reshape(len(self.values), mixture.log_density.size).take(origins, 1)
        draws = weighted.PooledDraws(values, mixture.influence[members])
        positions = self.positions.reshape(-1, size).take(origins, 0)
        return Neighbourhood(members, stride, log_density, draws, origins, positions)


# Successive chunks often need the same anchors, so each thread keeps its last arrangement.
_LATEST = threading.local()
