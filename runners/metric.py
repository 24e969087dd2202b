"""Fit the sampler's metric to draws and their gradients.

The fit minimises the Fisher divergence to a standard normal (Seyboldt, Carlson and Carpenter's
estimator, as in nutpie): the geometric mean of the draws' covariance and the inverse covariance
of the gradients. It is exact for a Gaussian from any spread of points, even before the chains
have converged, which is what makes a short warm-up enough.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from runners.arrays import Array, namespace

DENSE_UP_TO = 40
LOW_RANK = 8
RIDGE = 1e-7
# A low-rank correction smaller than this factor in variance is mostly noise.
LEAST_CORRECTION = 1.5
LEAST_CAUTIOUS_CORRECTION = 100

Centred = Float[Array, "*setting draw coordinate"]
Scales = Float[Array, "*setting coordinate"]


class Metric(NamedTuple):
    """The covariance diag(scale) (I + U (diag(variances) - I) U') diag(scale), U = directions."""

    scale: Scales
    directions: Float[Array, "*setting coordinate rank"]
    variances: Float[Array, "*setting rank"]


def diagonal(scale: Scales) -> Metric:
    xp, (*leading, size) = namespace(scale), scale.shape
    rank = size if size <= DENSE_UP_TO else LOW_RANK
    return Metric(scale, xp.zeros((*leading, size, rank)), xp.ones((*leading, rank)))


def fisher_scale(draws: Centred, gradients: Centred, fallback: Array) -> Scales:
    xp = namespace(draws)
    ratio = xp.einsum("...nd,...nd->...d", draws, draws)
    ratio = ratio / xp.einsum("...nd,...nd->...d", gradients, gradients)
    return xp.where((ratio > 0) & xp.isfinite(ratio), ratio**0.25, fallback)


def fit(draws: Centred, gradients: Centred, previous: Scales, cautious: bool) -> Metric:
    """Fit one metric for each setting.

    A `cautious` metric follows the draws' covariance. Gradients describe the usual curvature,
    which misleads where a coordinate is stiff only now and then.
    """
    xp, (_, length, size) = namespace(draws), draws.shape
    spread = xp.sqrt(xp.mean(draws**2, axis=1))
    spread = xp.where((spread > 0) & xp.isfinite(spread), spread, previous)
    # Where the density is flat the gradients say nothing, and the draws' spread must do.
    scale = spread if cautious else fisher_scale(draws, gradients, spread)
    x, g = (
        xp.clip(xp.nan_to_num(a), -1e50, 1e50)
        for a in (draws / scale[:, None], gradients * scale[:, None])
    )
    if size > DENSE_UP_TO:
        return _low_rank(x, g, scale, LEAST_CAUTIOUS_CORRECTION if cautious else LEAST_CORRECTION)
    if length < 2 * size:
        return diagonal(scale)
    values, vectors = xp.linalg.eigh(_covariance(x)) if cautious else _geometric_mean(x, g)
    return Metric(scale, vectors, xp.clip(values, 1e-12, 1e12))


def variances(metric: Metric) -> Scales:
    """The diagonal of the metric's covariance."""
    excess = (metric.directions**2 @ (metric.variances - 1)[..., None])[..., 0]
    return metric.scale**2 * (1 + excess)


def coloured(
    metric: Metric, standard: Float[Array, "*point coordinate"]
) -> Float[Array, "*point coordinate"]:
    """Give standard normal points the covariance of one setting's metric."""
    along = (namespace(metric.variances).sqrt(metric.variances) - 1) * (
        standard @ metric.directions
    )
    return metric.scale * (standard + along @ metric.directions.T)


def _covariance(centred: Centred) -> Float[Array, "*setting coordinate coordinate"]:
    product = centred.mT @ centred / centred.shape[1]
    level = namespace(centred).einsum("sii->s", product) / product.shape[-1]
    return product + (RIDGE * level + 1e-100)[:, None, None] * np.eye(product.shape[-1])


def _geometric_mean(x: Centred, g: Centred) -> tuple[Array, Array]:
    """The eigenvalues and vectors of the S that solves S cov(g) S = cov(x)."""
    xp = namespace(x)
    root = xp.linalg.cholesky(_covariance(x))
    values, vectors = xp.linalg.eigh(root.mT @ _covariance(g) @ root)
    values = xp.maximum(values, 1e-15 * values[:, -1:] + 1e-300)
    half = root @ vectors / values[:, None] ** 0.25
    values, vectors = xp.linalg.eigh(half @ half.mT)
    return xp.clip(values, 1e-12, 1e12), vectors


def _low_rank(x: Centred, g: Centred, scale: Scales, least: float) -> Metric:
    """Correct the directions along which the draws, or the gradients, are widest."""
    # Directions come from one half and their variances from the other, or noise would be chosen.
    xp, half = namespace(x), x.shape[1] // 2
    leading = [_leading_directions(a[:, :half]) for a in (x, g)]
    basis = xp.linalg.qr(xp.concatenate(leading, axis=-1)).Q
    values, vectors = _geometric_mean(x[:, half:] @ basis, g[:, half:] @ basis)
    order = xp.argsort(-xp.abs(xp.log(values)), axis=1)[:, :LOW_RANK]
    values = xp.take_along_axis(values, order, 1)
    values = xp.where(xp.abs(xp.log(values)) > np.log(least), values, 1.0)
    return Metric(scale, basis @ xp.take_along_axis(vectors, order[:, None], 2), values)


def _leading_directions(a: Centred) -> Float[Array, "*setting coordinate rank"]:
    """Approximate the first principal axes by subspace iteration, from evenly spaced rows."""
    basis = a[:, np.linspace(0, a.shape[1] - 1, LOW_RANK).astype(int)].mT
    for _ in range(3):
        basis = namespace(a).linalg.qr(a.mT @ (a @ basis)).Q
    return basis
