"""The draws of anchors that overlap, ready to be weighed."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from runners.arrays import Array, namespace
from runners.executables import upload
from runners.programs import portable
from runners.target import Hyper
from runners.weights import normalise
from sensitivity.columns import OK
from sensitivity.engine.fit import TAILS, Fit
from sensitivity.engine.programs import Programs
from sensitivity.stats import weighted
from sensitivity.stats.mixture import Mixture
from sensitivity.stats.summaries import Kinds

# Anchors' bridge estimates may differ from their mixture's constants by this many errors.
MOST_DISCORD = 6.0
# A setting is weighed on the anchors that hold this share of its weight.
LOCAL_SHARE = 0.95
# Draws may be thinned by these factors; a plan is always made on the thinnest.
STRIDES = (4, 2, 1)
PROBES = 16
# A large chunk first tries thinned draws, if they promise this multiple of the ESS asked for.
AMPLE = 2.0
LEAST_THINNED = 32
# A card weighs so many settings in a call, and each takes this many copies of its weights.
CARD_SETTINGS, WEIGHT_COPIES = 256, 12


@dataclass(frozen=True)
class Anchor:
    """A converged setting, thinned to the length that all anchors share."""

    fit: Fit
    hyper: Float[np.ndarray, " name"]
    positions: Float[np.ndarray, "draw coordinate"]
    values: Float[np.ndarray, "quantity draw"]
    efficiency: float
    """The least ESS of the thinned draws, per draw."""


def by_anchor(
    log_weights: Float[Array, "setting anchor draw"],
) -> Float[Array, "setting anchor draw"]:
    """Weights that sum to 1 for each setting."""
    return normalise(log_weights.reshape(len(log_weights), -1))[0].reshape(log_weights.shape)


def forecast_ess(
    weights: Float[Array, "setting anchor draw"],
    efficiency: Float[Array, " anchor"],
    stride: int = 1,
) -> Float[Array, " setting"]:
    """The ESS that anchors of this efficiency promise, if their draws are thinned by `stride`.

    `weights` is for the thinnest draws.
    """
    xp = namespace(weights)
    # Thinning divides the part of the autocorrelation time that is above 1, at least.
    time = 1 / efficiency if stride == 1 else 1 + xp.maximum(1 / efficiency - 1, 0) / stride
    return STRIDES[0] / stride / (xp.vecdot(weights, weights) @ time)


class Neighbourhood(NamedTuple):
    """Some of a pool's anchors, as a mixture of their own. Draws are in the order of batches."""

    positions: Float[Array, "draw coordinate"]
    origins: Int[Array, " draw"]
    """For each draw, its place in the whole pool."""
    log_density: Float[Array, " draw"]
    draws: weighted.PooledDraws
    kinds: Kinds
    inherited: dict[str, Float[Array, "anchor quantity"]]
    offset_influence: Float[Array, " batch"]


class Pool:
    """`values` has axes (quantity, anchor, draw), and `positions` (anchor, draw, coordinate).

    `served` is the number of settings that it is for.
    """

    def __init__(self, anchors: Sequence[Anchor], mixture: Mixture, served: int) -> None:
        self.mixture, self.served = mixture, served
        self.hyper = np.stack([anchor.hyper for anchor in anchors])
        self.positions = np.stack([anchor.positions for anchor in anchors])
        self.values = np.stack([anchor.values for anchor in anchors], 1)
        self.efficiency = np.array([anchor.efficiency for anchor in anchors])
        self.inherited = {
            name: np.stack([anchor.fit[name][: len(self.values)] for anchor in anchors])
            for name in ("r_hat", *TAILS)
        }

        # The mixture gives evidence up to one term. The anchors' bridge estimates supply it.
        bridges = [anchor.fit.evidence for anchor in anchors]
        usable = np.array([each.status == OK for each in bridges])
        offsets = np.where(usable, [each.value for each in bridges] - mixture.log_constants, 0)
        errors = np.where(usable, [each.error for each in bridges], 0)
        shares = usable / (errors**2 + weighted.batch_variance(mixture.influence.T) + 1e-20)
        shares /= shares.sum()
        self.offset, self.offset_error = shares @ offsets, float(np.linalg.norm(shares * errors))
        self.offset_influence = shares @ mixture.influence
        drift = weighted.batch_variance((mixture.influence - self.offset_influence).T)
        allowed = MOST_DISCORD * np.sqrt(errors**2 + self.offset_error**2 + drift) + 1e-9
        self.is_discordant = bool((usable & (np.abs(offsets - self.offset) > allowed)).any())

    def width(self, programs: Programs) -> int:
        """The settings that a card weighs in every call; 0 on a CPU, where any number will do."""
        lane_bytes = 8 * (WEIGHT_COPIES * self.mixture.log_density.size + self.values.size // 4)
        lanes = min(self.served, CARD_SETTINGS)
        return programs.exact.holds_draws and programs.exact.width(lane_bytes, lanes, 0)

    def neighbourhoods(self, programs: Programs, hyper: Hyper) -> Iterator[Neighbourhood]:
        """The draws to try some settings on, the cheapest first.

        Any subset of the anchors is a valid mixture, and a CPU weighs a small one much faster. A
        card takes them all, since each subset would need a compilation.
        """
        members, stride = np.arange(len(self.hyper)), 1
        if not programs.exact.holds_draws:
            probes = hyper[np.unique(np.linspace(0, len(hyper) - 1, PROBES).astype(int))]
            members, stride = self._near(programs, probes)
        for each in dict.fromkeys([stride if len(hyper) >= LEAST_THINNED else 1, 1]):
            if members.size:
                yield self._remembered(programs, members, each)

    def _near(self, programs: Programs, hyper: Hyper) -> tuple[np.ndarray, int]:
        """The anchors that matter to some settings, and how far their draws may be thinned."""
        log_priors = programs.varied_prior(hyper, self.positions[:, :: STRIDES[0]])
        weights = by_anchor(log_priors - self.mixture.log_density[:, :: STRIDES[0]])
        shares, enough = weights.sum(2), AMPLE * programs.rule.effort
        order = np.argsort(-shares, axis=1, kind="stable")
        ranked = np.nan_to_num(np.take_along_axis(shares, order, 1))
        members = np.unique(order[ranked.cumsum(1) - ranked < LOCAL_SHARE])
        fitting = (
            s for s in STRIDES if (forecast_ess(weights, self.efficiency, s) >= enough).all()
        )
        return members, next(fitting, 1)

    def _remembered(self, programs: Programs, members: np.ndarray, stride: int) -> Neighbourhood:
        """Successive chunks often need the same anchors, so each thread keeps its last."""
        name = weakref.ref(self), members.tobytes(), stride
        if getattr(_LATEST, "name", None) != name:
            _LATEST.name = _LATEST.made = None
            _LATEST.made, _LATEST.name = self._arrange(programs, members, stride), name
        return _LATEST.made

    def _arrange(self, programs: Programs, members: np.ndarray, stride: int) -> Neighbourhood:
        length, everything = self.positions.shape[1], (self.positions, self.values)
        origins = length * members[:, None] + np.arange(0, length, stride)
        origins = weighted.in_batches(origins).astype(np.int32)
        if programs.exact.holds_draws:
            everything = upload(everything, programs.exact.device)
        positions, values = _gathered(*everything, origins)
        inherited = {name: each[members] for name, each in self.inherited.items()}
        log_priors = programs.varied_prior(self.hyper[members], positions)
        constants, influence = self.mixture.log_constants[members], self.mixture.influence[members]
        density, draws, kinds = _arranged(log_priors, constants, values, influence)
        local = Neighbourhood(
            positions, origins, density, draws, kinds, inherited, self.offset_influence
        )
        return upload(local, positions.device) if programs.exact.holds_draws else local


_LATEST = threading.local()


@portable
def _gathered(positions: Array, values: Array, origins: Array) -> tuple[Array, Array]:
    flat = positions.reshape(-1, positions.shape[-1])
    return flat.take(origins, axis=0), values.reshape(len(values), len(flat)).take(origins, axis=1)


@portable
def _arranged(log_priors: Array, log_constants: Array, values: Array, influence: Array) -> Any:
    log_priors -= log_constants[:, None]
    log_density = normalise(log_priors.T)[1] + np.log(log_priors.shape[1] / len(log_priors))
    return log_density, weighted.PooledDraws.of(values, influence), Kinds.of(values)
