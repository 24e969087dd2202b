"""The marginal density of one coordinate, far out along the ridge that the others form.

In a hierarchy of few groups, the scale has a heavy tail only if the standardised effects shrink as
it grows. Chains seldom follow that narrowing ridge, and no straight line does. Here the other
coordinates are integrated out by Laplace's method, one small step after another. A growth curve
whose limit the data do not reach has such a ridge too.
"""

import itertools
from collections.abc import Iterable, Iterator
from operator import attrgetter

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from runners.target import Hyper
from sensitivity.engine.programs import Programs
from sensitivity.engine.unseen import outwards
from sensitivity.engine.unseen.batch import Batch, Path, far, first_axes
from sensitivity.stats.summaries import has_long_tail

STEPS = 20
# The length of a step, in the coordinate's sd.
STEP = 0.4
# Curvature is a difference of gradients over this share of each coordinate's scale.
NUDGE = 0.01
MOST_COORDINATES = 128
MOST_AXES = 2
# The ridge is rough, so it is compared with the draws only beyond this many robust sds.
FAR = 4.0
# A quantity that is linear in a coordinate gains alike over each stretch, and a scale ever more.
LEAST_GROWTH = 1.5
# A prior that falls faster than this power of a quantity leaves it no tail to speak of.
LIGHT_PRIOR = 6.0
# The variance counts as infinite if the last step of a ridge adds this share of what any does.
ENDLESS = 0.2
# A coordinate is tied to the others if they explain this share of its variance.
TIED, MOST_TIED_COORDINATES, MOST_TIED_AXES = 0.5, 32, 3
# It may be no logarithm, so each of its steps is this much longer than the last.
LENGTHENING = 1.12


def lacking_on_ridges(batch: Batch, rays: outwards.Rays) -> np.ndarray:
    """What the draws lack of the mean and of the variance, and whether the latter is infinite."""
    found = batch.zeros(3)
    if not 1 < batch.programs.model.size <= MOST_COORDINATES:
        return found
    scales = first_axes(_of_scales(batch, rays), MOST_AXES)
    taken = {(path.setting, path.axis) for path in scales}
    tied = (p for p in _of_tied(batch, rays.paths) if (p.setting, p.axis) not in taken)
    if not (walks := scales + first_axes(tied, MOST_TIED_AXES)):
        return found
    hyper, directions = batch.hyper_of(walks), np.array([path.direction for path in walks])
    growth = np.where(np.arange(len(walks)) < len(scales), 1, LENGTHENING)
    draws = [batch.positions[path.setting][::8] for path in walks]
    points, logs = _walk(batch.programs, draws, directions, growth, hyper)
    logs += np.outer(np.log(growth), np.arange(STEPS))
    # From the median on, a ridge holds half of the posterior.
    logs[:, 0] -= np.log(2)
    shares, all_values = softmax(logs, axis=1) / 2, batch.values_at(points, hyper)
    for (i, _, _, direction, _), weights, values in zip(walks, shares, all_values, strict=True):
        progress = batch.positions[i] @ direction
        (drawn, in_draws), (walked, on_ridge) = (
            far(x, *batch.yardstick(i), FAR) for x in (batch.values[i].T, values)
        )
        in_draws *= (progress > np.median(progress))[:, None] / len(drawn)
        on_ridge *= weights[:, None]
        squares = on_ridge * walked**2
        lacking = squares.sum(0) - (in_draws * drawn**2).sum(0)
        shift = np.abs((on_ridge * walked).sum(0) - (in_draws * drawn).sum(0)) * (lacking > 0)
        is_endless = (lacking > 0) & (squares[-1] > ENDLESS * squares.max(0))
        found[:, i] = np.fmax(found[:, i], [shift, lacking, is_endless])
    return found


def _of_scales(batch: Batch, rays: outwards.Rays) -> Iterable[Path]:
    """The paths on which a quantity grows ever faster, and its prior does not cut it off."""
    paths, stretch = rays.paths, np.isin(outwards.STEPS, (0, 1))
    ends, rise = rays.points[:, stretch], np.diff(np.log(rays.sizes[:, stretch]))[:, 0]
    first, second = np.diff(rays.sizes[:, np.isin(outwards.STEPS, (0, 1, 2))]).T
    is_scale = (rise > 0) & ~(second <= LEAST_GROWTH * first) & [p.axis is not None for p in paths]
    if is_scale.any():
        starter = batch.programs.kernels.starter
        log_priors = starter.climb(ends[is_scale], batch.hyper_of(paths)[is_scale])[1]
        is_scale[is_scale] = -np.diff(log_priors)[:, 0] < LIGHT_PRIOR * rise[is_scale]
    return itertools.compress(paths, is_scale)


def _of_tied(batch: Batch, paths: list[Path]) -> Iterator[Path]:
    """The paths along a tied coordinate, in settings where one such has a long tail."""
    if batch.programs.model.size > MOST_TIED_COORDINATES:
        return
    for setting, own in itertools.groupby(paths, attrgetter("setting")):
        draws = batch.positions[setting]
        inflation = np.diag(np.linalg.pinv(np.nan_to_num(np.corrcoef(draws.T)), hermitian=True))
        is_tied = inflation > 1 / (1 - TIED)
        if is_tied.any() and has_long_tail(np.sort(draws.T[is_tied])).any():
            yield from (path for path in own if path.axis is not None and is_tied[path.axis])


def _walk(
    programs: Programs,
    draws: list[Float[np.ndarray, "draw coordinate"]],
    directions: Float[np.ndarray, "ridge coordinate"],
    growth: Float[np.ndarray, " ridge"],
    hyper: Hyper,
) -> tuple[Float[np.ndarray, "ridge step coordinate"], Float[np.ndarray, "ridge step"]]:
    """Walk from each median along its direction, which is an axis, in steps that grow by a factor.

    Returns the ridge's points and their log marginal density, which is -inf from wherever the other
    coordinates have no clear optimum.
    """
    count, size = directions.shape
    is_free = directions == 0
    here, scale = (np.stack([f(own, axis=0) for own in draws]) for f in (np.median, np.std))
    stride, drift = STEP * np.sign(directions) * scale, np.zeros((count, size))
    points, logs = np.empty((count, STEPS, size)), np.empty((count, STEPS))
    pairs, is_clear = is_free[:, :, None] & is_free[:, None], np.ones(count, bool)
    for step in range(STEPS):
        nudged = here[:, None] + np.vstack([np.zeros(size), NUDGE * np.eye(size)]) * scale[:, None]
        heights, gradients = programs.slopes(nudged, hyper)
        slopes = np.nan_to_num(gradients * (scale * is_free)[:, None], False, 0, 0, 0)
        bends = (slopes[:, :1] - slopes[:, 1:]) / NUDGE
        values, vectors = np.linalg.eigh(np.where(pairs, (bends + bends.mT) / 2, np.eye(size)))
        is_clear &= (
            (values > 0).all(1) & np.isfinite(heights).all(1) & np.isfinite(gradients).all((1, 2))
        )
        values = np.where(is_clear[:, None], values, 1)
        along = (slopes[:, :1] @ vectors)[:, 0] * is_clear[:, None]
        points[:, step] = here + scale * (vectors @ (along / values)[..., None])[..., 0]
        log_volume = np.log(scale).sum(1, where=is_free) - np.log(values).sum(1) / 2
        height = heights[:, 0] + np.vecdot(along, along / values) / 2
        logs[:, step] = np.where(is_clear, height + log_volume, -np.inf)
        drift = (points[:, step] - points[:, step - 1]) * is_free if step else drift
        stride, drift = (each * growth[:, None] for each in (stride, drift))
        here = points[:, step] + (stride + drift) * is_clear[:, None]
        scale = scale * np.sqrt(np.vecdot(vectors, vectors / values[:, None]))
    return points, logs
