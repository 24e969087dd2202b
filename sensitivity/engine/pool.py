"""The draws of anchors that overlap, ready to be weighed."""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from sensitivity.columns import OK
from sensitivity.engine.fit import Fit
from sensitivity.stats import weighted
from sensitivity.stats.mixture import Mixture
from sensitivity.stats.summaries import Kinds

# Anchors' bridge estimates may differ from their mixture's constants by this many errors.
MOST_DISCORD = 6.0
# A setting is weighed on the anchors that hold this share of its weight.
LOCAL_SHARE = 0.95


@dataclass(frozen=True)
class Anchor:
    """A converged setting, thinned to the length that all anchors share."""

    fit: Fit
    positions: np.ndarray
    values: np.ndarray
    efficiency: float
    """The least ESS of the thinned draws, per draw."""


class Neighbourhood(NamedTuple):
    """Some of a pool's anchors, as a mixture of their own."""

    members: np.ndarray
    log_density: np.ndarray
    draws: weighted.PooledDraws
    origins: np.ndarray
    """For each draw, its place in the whole pool."""


class Pool:
    """`values` has axes (quantity, anchor, draw), and `positions` (anchor, draw, coordinate)."""

    def __init__(self, anchors: Sequence[Anchor], mixture: Mixture) -> None:
        self.mixture = mixture
        self.positions = np.stack([anchor.positions for anchor in anchors])
        self.values = np.stack([anchor.values for anchor in anchors], 1)
        self.kinds = Kinds.of(self.values.reshape(len(self.values), mixture.log_density.size))
        self.r_hat, self.tail_k = (
            np.stack([anchor.fit.columns[name][: len(self.values)] for anchor in anchors])
            for name in ("r_hat", "tail_k")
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

    def near(self, log_priors: np.ndarray) -> Neighbourhood:
        """The anchors that matter to some settings, given their log priors at all the draws.

        Any subset of the anchors is a valid mixture, and a small one is weighed much faster.
        """
        log_weights = (log_priors - self.mixture.log_density).reshape(len(log_priors), -1)
        shares = weighted.normalise(log_weights)[0].reshape(log_priors.shape).sum(2)
        order = np.argsort(-shares, axis=1, kind="stable")
        ranked = np.nan_to_num(np.take_along_axis(shares, order, 1))
        members = np.unique(order[ranked.cumsum(1) - ranked < LOCAL_SHARE])
        made: Any = getattr(_LATEST, "made", (None, None))
        pool, latest = made
        if pool is None or pool() is not self or not np.array_equal(latest.members, members):
            latest = self._neighbourhood(members)
            _LATEST.made = weakref.ref(self), latest
        return latest

    def _neighbourhood(self, members: np.ndarray) -> Neighbourhood:
        mixture, length = self.mixture, self.positions.shape[1]
        terms = (
            mixture.log_priors[np.ix_(members, members)]
            - mixture.log_constants[members, None, None]
        )
        draws = weighted.PooledDraws(
            weighted.in_batches(self.values[:, members]), mixture.influence[members]
        )
        origins = weighted.in_batches(length * members[:, None] + np.arange(length)).astype(
            np.int32
        )
        return Neighbourhood(members, logsumexp(terms, 0) + np.log(length), draws, origins)


# Successive chunks often need the same anchors, so each thread keeps its last arrangement.
_LATEST = threading.local()
