"""Fit the sampler's metric to draws and their gradients.

The fit minimises the Fisher divergence to a standard normal (Seyboldt, Carlson and Carpenter's
estimator, as in nutpie): the geometric mean of the draws' covariance and the inverse covariance
of the gradients. It is exact for a Gaussian from any spread of points, even before the chains
have converged, which is what makes a short warm-up enough.
"""

import numpy as np

from runners.kernels import Metric

DENSE_UP_TO = 40
LOW_RANK = 8
RIDGE = 1e-7
# A low-rank correction smaller than this factor in variance is mostly noise.
LEAST_CORRECTION = 1.5
LEAST_CAUTIOUS_CORRECTION = 100


def rank(size: int) -> int:
    """How many directions the metric corrects, beyond scaling each coordinate."""
    return size if size <= DENSE_UP_TO else LOW_RANK


def identity(count: int, size: int) -> Metric:
    return Metric(
        np.ones((count, size)), np.zeros((count, size, rank(size))), np.ones((count, rank(size)))
    )


def fisher_scale(draws: np.ndarray, gradients: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Each coordinate's scale, from centred arrays with axes (..., draw, coordinate)."""
    ratio = np.einsum("...nd,...nd->...d", draws, draws)
    ratio = ratio / np.einsum("...nd,...nd->...d", gradients, gradients)
    return np.where((ratio > 0) & np.isfinite(ratio), ratio**0.25, fallback)


def fit(draws: np.ndarray, gradients: np.ndarray, previous: np.ndarray, cautious: bool) -> Metric:
    """Fit one metric per setting, from centred arrays with axes (setting, draw, coordinate).

    A `cautious` metric follows the draws' covariance. Gradients describe the usual curvature,
    which misleads where a coordinate is stiff only now and then.
    """
    count, length, size = draws.shape
    spread = np.sqrt(np.mean(draws**2, axis=1))
    spread = np.where((spread > 0) & np.isfinite(spread), spread, previous)
    # Where the density is flat the gradients say nothing, and the draws' spread must do.
    scale = spread if cautious else fisher_scale(draws, gradients, spread)
    x, g = (
        np.clip(np.nan_to_num(a), -1e50, 1e50)
        for a in (draws / scale[:, None], gradients * scale[:, None])
    )
    if size > DENSE_UP_TO:
        return _low_rank(x, g, scale, LEAST_CAUTIOUS_CORRECTION if cautious else LEAST_CORRECTION)
    if length < 2 * size:
        return identity(count, size)._replace(scale=scale)
    values, vectors = np.linalg.eigh(_covariance(x)) if cautious else _geometric_mean(x, g)
    return Metric(scale, vectors, np.clip(values, 1e-12, 1e12))


def variances(metric: Metric) -> np.ndarray:
    """The diagonal of the metric's covariance."""
    excess = np.einsum("sdr,sr->sd", metric.directions**2, metric.variances - 1)
    return np.asarray(metric.scale**2 * (1 + excess))


def _covariance(centred: np.ndarray) -> np.ndarray:
    product = centred.mT @ centred / centred.shape[1]
    level = np.einsum("sii->s", product) / product.shape[-1]
    return product + (RIDGE * level + 1e-100)[:, None, None] * np.eye(product.shape[-1])


def _geometric_mean(x: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and vectors of the S that solves S cov(g) S = cov(x)."""
    root = np.linalg.cholesky(_covariance(x))
    values, vectors = np.linalg.eigh(root.mT @ _covariance(g) @ root)
    values = np.maximum(values, 1e-15 * values[:, -1:] + 1e-300)
    half = root @ vectors / values[:, None] ** 0.25
    values, vectors = np.linalg.eigh(half @ half.mT)
    return np.clip(values, 1e-12, 1e12), vectors


def _low_rank(x: np.ndarray, g: np.ndarray, scale: np.ndarray, least: float) -> Metric:
    """Correct the directions along which the draws, or the gradients, are widest."""
    # Directions come from one half and their variances from the other, or noise would be chosen.
    half = x.shape[1] // 2
    leading = [_leading_directions(a[:, :half]) for a in (x, g)]
    basis = np.linalg.qr(np.concatenate(leading, axis=-1)).Q
    values, vectors = _geometric_mean(x[:, half:] @ basis, g[:, half:] @ basis)
    order = np.argsort(-np.abs(np.log(values)), axis=1)[:, :LOW_RANK]
    values = np.take_along_axis(values, order, 1)
    values = np.where(np.abs(np.log(values)) > np.log(least), values, 1.0)
    return Metric(scale, basis @ np.take_along_axis(vectors, order[:, None], 2), values)


def _leading_directions(a: np.ndarray) -> np.ndarray:
    """Approximate the first principal axes by subspace iteration, from evenly spaced rows."""
    basis = a[:, np.linspace(0, a.shape[1] - 1, LOW_RANK).astype(int)].mT
    for _ in range(3):
        basis = np.linalg.qr(a.mT @ (a @ basis)).Q
    return basis
