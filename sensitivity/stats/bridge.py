"""Bridge sampling (Meng and Wong 1996) in unconstrained space, for many settings at once.

The first half of each chain fits a normal proposal, and the second half enters the estimate.
The error is that of Frühwirth-Schnatter (2004), with the chains' autocorrelation counted.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit

from runners import diagnostics

FOLDS = 4
MAX_ITERATIONS = 100
# Above this error the linearisation behind the error itself cannot be trusted.
MAX_ERROR = 0.1


class Proposal:
    """A normal distribution fitted to draws with axes (chain, draw, coordinate)."""

    def __init__(self, draws: np.ndarray) -> None:
        flat = draws.reshape(-1, draws.shape[-1])
        self.mean, self.scale = flat.mean(0), flat.std(0)
        standard = (flat - self.mean) / self.scale
        self.root = None
        if len(flat) > len(self.mean) > 1:
            self.root = np.linalg.cholesky(_shrunk_covariance(standard))

    def draw(self, normal: np.ndarray) -> np.ndarray:
        return np.asarray(
            self.mean + self.scale * (normal if self.root is None else normal @ self.root.T)
        )

    def whiten(self, positions: np.ndarray) -> np.ndarray:
        standard = (positions - self.mean) / self.scale
        return np.asarray(standard if self.root is None else standard @ np.linalg.inv(self.root).T)

    def log_density(self, whitened: np.ndarray) -> np.ndarray:
        volume = np.log(self.scale).sum() + (
            0 if self.root is None else np.log(np.diag(self.root)).sum()
        )
        return np.asarray(
            -0.5 * np.vecdot(whitened, whitened) - volume - len(self.mean) / 2 * np.log(2 * np.pi)
        )


def _shrunk_covariance(centred: np.ndarray) -> np.ndarray:
    """Eigenvectors from most of the draws and eigenvalues from the rest (Lam 2016), averaged.

    This removes the sample covariance's noise in many dimensions, and keeps real collinearity.
    """
    folds = [fold.T @ fold for fold in np.array_split(centred, FOLDS)]
    everything, total = np.sum(folds, 0), np.zeros_like(folds[0])
    for held_out in folds:
        vectors = np.linalg.eigh(everything - held_out).eigenvectors
        total += vectors * np.einsum("ij,ij->j", vectors, held_out @ vectors) @ vectors.T
    return np.asarray(total / len(centred) + 1e-13 * np.eye(len(total)))


def log_evidence(
    positions: np.ndarray,
    log_density: Callable[[np.ndarray], np.ndarray],
    generators: Sequence[np.random.Generator],
) -> tuple[np.ndarray, np.ndarray]:
    """The log normalising constant of each setting, and its error.

    `positions` has axes (setting, chain, draw, coordinate). `log_density` maps an array with
    axes (setting, point, coordinate) to the unnormalised log density of each point.
    """
    count, chains, length, size = positions.shape
    used = positions[:, :, length // 2 :].reshape(count, -1, size)
    points, log_proposal = np.concatenate([used, used], 1), np.empty((count, 2, used.shape[1]))
    for i, generator in enumerate(generators):
        proposal = Proposal(positions[i, :, : length // 2])
        normal = generator.standard_normal(used.shape[1:])
        points[i, len(normal) :] = proposal.draw(normal)
        log_proposal[i] = proposal.log_density(np.stack([proposal.whiten(used[i]), normal]))
    ratio = log_density(points).reshape(log_proposal.shape) - log_proposal
    # As in the sampler, a point where the density is undefined has none.
    ratio = np.where(np.isnan(ratio) | (ratio == np.inf), -np.inf, ratio)
    return _solve(ratio[:, 0].reshape(count, chains, -1), ratio[:, 1])


def _solve(at_draws: np.ndarray, at_proposals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Iterate the optimal bridge on log(density / proposal), weighing the draws by their ESS."""
    count = at_proposals.shape[1]
    estimate = np.median(at_draws, axis=(1, 2))
    odds = np.log(np.minimum(diagnostics.ess(at_draws), count) / count)
    moving = np.ones(len(estimate), bool)
    for _ in range(MAX_ITERATIONS):
        forward = expit(at_proposals + (odds - estimate)[:, None])
        backward = expit((estimate - odds)[:, None, None] - at_draws)
        change = np.log(forward.mean(1) / backward.mean((1, 2))) - odds
        # Each setting stops by itself, so that its result does not depend on its neighbours.
        moving &= np.abs(change) > 1e-9
        estimate = np.where(moving, estimate + change, estimate)
        if not moving.any():
            break
    variance = forward.var(1) / forward.mean(1) ** 2 / count
    variance += backward.var((1, 2)) / backward.mean((1, 2)) ** 2 / diagnostics.ess(backward)
    return estimate, np.where(moving | ~np.isfinite(variance), np.inf, np.sqrt(variance))
