"""Bridge sampling (Meng and Wong 1996) in unconstrained space, for many settings at once.

The first half of each chain fits a normal proposal, and the second half enters the estimate.
The error is that of Frühwirth-Schnatter (2004), with the chains' autocorrelation counted.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from runners import diagnostics, randomness
from runners.arrays import Array, iterate, namespace, special
from runners.programs import portable
from runners.randomness import Keys
from runners.target import Positions

FOLDS = 4
MAX_ITERATIONS = 100
TOLERANCE = 1e-9
# Above this error the linearisation behind the error itself cannot be trusted.
MAX_ERROR = 0.1

PerSetting = Float[Array, " setting"]
Points = Float[Array, "setting 2 chain half coordinate"]
"""The draws that enter the estimate, and as many from the proposal."""
Logs = Float[Array, "setting 2 chain half"]


def log_evidence(
    positions: Positions, log_density: Callable[[Points], Logs], keys: Keys
) -> tuple[PerSetting, PerSetting]:
    """The log normalising constant of each setting, and its error."""
    points, log_proposal = _proposed(positions, keys)
    return _solved(log_density(points), log_proposal)


@portable
def _proposed(positions: Positions, keys: Keys) -> tuple[Points, Logs]:
    xp, (count, chains, length, size) = namespace(positions), positions.shape
    fitted, used = (half.reshape(count, -1, size) for half in xp.split(positions, 2, axis=2))
    mean, scale = fitted.mean(1, keepdims=True), fitted.std(1, keepdims=True)
    normal = randomness.normal(keys, *used.shape[1:])
    drawn, whitened, volume = normal, (used - mean) / scale, xp.log(scale).sum(2)
    if fitted.shape[1] > size > 1:
        root = xp.linalg.cholesky(_shrunk_covariance((fitted - mean) / scale))
        drawn, whitened = normal @ root.mT, whitened @ xp.linalg.inv(root).mT
        volume += xp.log(xp.einsum("sii->si", root)).sum(1, keepdims=True)
    squares = xp.stack([xp.vecdot(each, each) for each in (whitened, normal)], 1)
    log_proposal = -squares / 2 - volume[..., None] - size / 2 * np.log(2 * np.pi)
    points, shape = xp.stack([used, mean + scale * drawn], 1), (count, 2, chains, length // 2)
    return points.reshape(*shape, size), log_proposal.reshape(shape)


def _shrunk_covariance(
    centred: Float[Array, "setting draw size"],
) -> Float[Array, "setting size size"]:
    """Eigenvectors from most of the draws and eigenvalues from the rest (Lam 2016), averaged.

    This removes the sample covariance's noise in many dimensions, and keeps real collinearity.
    """
    xp, (count, length, size) = namespace(centred), centred.shape
    folds = centred.reshape(count, FOLDS, -1, size)
    held_out = folds.mT @ folds
    vectors = xp.linalg.eigh(held_out.sum(1, keepdims=True) - held_out).eigenvectors
    values = (vectors * (held_out @ vectors)).sum(-2, keepdims=True)
    return (vectors * values @ vectors.mT).sum(1) / length + 1e-13 * np.eye(size)


@portable
def _solved(log_density: Logs, log_proposal: Logs) -> tuple[PerSetting, PerSetting]:
    """Iterate the optimal bridge on log(density / proposal), weighing the draws by their ESS."""
    xp, expit, ratio = (
        namespace(log_density),
        special(log_density).expit,
        log_density - log_proposal,
    )
    # As in the sampler, a point where the density is undefined has none.
    ratio = xp.where(ratio < np.inf, ratio, -np.inf)
    at_draws, at_proposals, count = ratio[:, 0], ratio[:, 1], ratio[0, 0].size
    odds = xp.log(xp.minimum(diagnostics.ess(at_draws), count) / count)

    def terms(estimate: Array) -> tuple[Array, Array]:
        shift = (odds - estimate)[:, None, None]
        return expit(at_proposals + shift), expit(-shift - at_draws)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        (estimate, moving), (forward, backward) = state, terms(state[0])
        change = xp.log(forward.mean((1, 2)) / backward.mean((1, 2))) - odds
        # Each setting stops by itself, so that its result does not depend on its neighbours.
        moving = moving & (abs(change) > TOLERANCE)
        return xp.where(moving, estimate + change, estimate), moving

    start = xp.median(at_draws, axis=(1, 2)), xp.ones(len(ratio), bool)
    estimate, moving = iterate(step, start, lambda state: state[1].any(), MAX_ITERATIONS)
    forward, backward = terms(estimate)
    variance = forward.var((1, 2)) / forward.mean((1, 2)) ** 2 / count
    variance += backward.var((1, 2)) / backward.mean((1, 2)) ** 2 / diagnostics.ess(backward)
    return estimate, xp.where(moving | ~xp.isfinite(variance), np.inf, xp.sqrt(variance))
