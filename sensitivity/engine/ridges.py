"""The marginal density of one coordinate, far out along the ridge that the others form.

In a hierarchy of few groups, the scale has a heavy tail only if the standardised effects shrink as
it grows. Chains seldom follow that narrowing ridge, and no straight line does. Here the other
coordinates are integrated out by Laplace's method, one small step after another.
"""

import numpy as np

from runners.starts import Starter

STEPS = 20
# The length of a step, in the coordinate's sd.
STEP = 0.4
# Curvature is a difference of gradients over this share of each coordinate's scale.
NUDGE = 0.01
MOST_COORDINATES = 128


def follow_ridges(
    starter: Starter, draws: list[np.ndarray], directions: np.ndarray, hyper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Walk from each median, along an axis given by a row of `directions`.

    Returns the ridge's points and their log marginal density, with axes (ridge, step, ...). The
    density is -inf from wherever the other coordinates have no clear optimum.
    """
    count, size = directions.shape
    is_free = directions == 0
    here, scale = (np.stack([f(own, axis=0) for own in draws]) for f in (np.median, np.std))
    stride, drift = STEP * np.sign(directions) * scale, np.zeros((count, size))
    points, logs = np.empty((count, STEPS, size)), np.empty((count, STEPS))
    pairs, is_clear = is_free[:, :, None] & is_free[:, None], np.ones(count, bool)
    for step in range(STEPS):
        nudged = here[:, None] + np.vstack([np.zeros(size), NUDGE * np.eye(size)]) * scale[:, None]
        states = starter.states(nudged, hyper)
        slopes = np.nan_to_num(states.logdensity_grad * (scale * is_free)[:, None], False, 0, 0, 0)
        bends = (slopes[:, :1] - slopes[:, 1:]) / NUDGE
        values, vectors = np.linalg.eigh(np.where(pairs, (bends + bends.mT) / 2, np.eye(size)))
        is_clear &= (values > 0).all(1) & np.isfinite(states.logdensity).all(1)
        values = np.where(is_clear[:, None], values, 1)
        along = (slopes[:, :1] @ vectors)[:, 0] * is_clear[:, None]
        points[:, step] = here + scale * (vectors @ (along / values)[..., None])[..., 0]
        log_volume = np.log(scale).sum(1, where=is_free) - np.log(values).sum(1) / 2
        height = states.logdensity[:, 0] + np.vecdot(along, along / values) / 2
        logs[:, step] = np.where(is_clear, height + log_volume, -np.inf)
        drift = (points[:, step] - points[:, step - 1]) * is_free if step else drift
        here = points[:, step] + (stride + drift) * is_clear[:, None]
        scale = scale * np.sqrt(np.vecdot(vectors, vectors / values[:, None]))
    return points, logs
