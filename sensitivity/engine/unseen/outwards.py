"""Follow the density outwards from the extreme draws.

Chains explore a heavy tail slowly, so its draws may look tame. But a moment that is infinite along
one path, with all else held, is infinite.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from priors.parts import coordinates_of
from sensitivity.engine.unseen.batch import Batch, Path

STEPS = np.r_[0, 2.0 ** np.arange(-5, 19)]
_LOG_WIDTHS = np.log(np.gradient(STEPS) * np.r_[0.5, np.ones(len(STEPS) - 1)])
# Special functions are not to be trusted once a quantity is this many times further out.
HORIZON = 1e12
# Beyond that, only a clean power law counts. It is carried on to where a square overflows.
LAW_HORIZON, LARGEST = 1e60, 1e150
LAW_TOLERANCE = 0.02
# A density that falls faster than this power of a quantity has, in effect, come to an end.
ENDING_POWER = 50.0


class Rays(NamedTuple):
    """Some paths at `STEPS` times their directions."""

    paths: list[Path]
    points: Float[np.ndarray, "path step coordinate"]
    log_density: Float[np.ndarray, "path step"]
    sizes: Float[np.ndarray, "path step"]
    """How far the path's quantity is from its median."""


def follow(batch: Batch, paths: list[Path]) -> Rays:
    settings, quantities, starts, directions, _ = map(np.array, zip(*paths, strict=True))
    points = starts[:, None] + STEPS[:, None] * directions[:, None]
    # Quantities that move together share their extreme draw, and so their points.
    lines = [(p.setting, p.start.tobytes(), p.direction.tobytes()) for p in paths]
    place = {line: i for i, line in enumerate(lines)}
    distinct, shared = np.unique([place[line] for line in lines], return_inverse=True)
    at = points[distinct], batch.hyper[settings[distinct]]
    values = batch.values_at(*at)[shared, :, quantities]
    sizes = np.abs(values - batch.columns["median"][settings, quantities, None])
    return Rays(paths, points, batch.programs.log_density(*at)[shared], sizes)


def beyond_the_extremes(batch: Batch, rays: Rays) -> np.ndarray:
    """How far the mean and the mean square beyond an extreme draw exceed their values there, and
    the latter as a ratio. Each quantity gets the worst of its paths."""
    found, paths, sizes = batch.zeros(3), rays.paths, rays.sizes
    # These are polar coordinates in the space of the coordinates that move.
    moving = np.array([[np.count_nonzero(path.direction)] for path in paths])
    logs = rays.log_density + (moving - 1) * np.log1p(STEPS)
    counts = np.isfinite(logs) & (sizes <= HORIZON * sizes[:, :1])
    logs -= logsumexp(np.where(counts, logs + _LOG_WIDTHS, -np.inf), axis=1, keepdims=True)
    weights, near = np.where(counts, np.exp(logs + _LOG_WIDTHS), 0), np.where(counts, sizes, 0)
    mean = np.vecdot(weights, near)
    square = np.vecdot(weights, near**2) + _square_by_power_law(logs, sizes)

    places = tuple(np.array([path[:2] for path in paths]).T)
    # A side that hardly leaves the median can grow many times over, and still not matter.
    start = np.maximum(sizes[:, 0], batch.columns["sd"][places])
    each = mean - sizes[:, 0], square - sizes[:, 0] ** 2, square / start**2
    for worst, own in zip(found, each, strict=True):
        np.fmax.at(worst, places, own)
    return found


def come_to_an_end(batch: Batch, rays: Rays) -> np.ndarray:
    """Which quantities lose their density faster than by any likely power, on all paths that grow.

    That shows nothing where another site could move the end, as a hierarchy's scale does.
    """
    model = batch.programs.model
    lone = {site for part in model.parts if len(part) == 1 for site in part}
    is_tied = ~coordinates_of(model.latent_shapes, lone)
    is_alone = np.array([[not path.direction[is_tied].any()] for path in rays.paths])
    rises = np.log(rays.sizes / rays.sizes[:, :1])
    is_far = np.isfinite(rises) & (rises > np.log(10))
    has_ended = (
        is_far & is_alone & (rays.log_density[:, :1] - rays.log_density > ENDING_POWER * rises)
    )
    places, (ending, lasting) = tuple(np.array([p[:2] for p in rays.paths]).T), batch.zeros(2)
    np.add.at(ending, places, has_ended.any(1))
    np.add.at(lasting, places, is_far.any(1) & ~has_ended.any(1))
    return (ending > 0) & (lasting == 0)


def _square_by_power_law(logs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """What the mean square gains beyond the horizon, as where a likelihood levels off under a
    Cauchy prior. It is 0 unless the last points of a path lie on a law of infinite variance."""
    is_known = np.isfinite(logs) & (sizes <= LAW_HORIZON * sizes[:, :1])
    last = np.maximum(np.cumprod(is_known, 1).sum(1), 4)[:, None] + np.arange(-4, 0)
    log_sizes = np.log(np.take_along_axis(sizes, last, 1))
    per_log_size = np.take_along_axis(logs, last[:, 1:], 1) + np.log(
        np.diff(STEPS[last]) / np.diff(log_sizes)
    )
    before, power = (np.diff(per_log_size) / np.diff(log_sizes[:, 1:]) + 2).T
    log_square = (
        per_log_size[:, -1] + 2 * log_sizes[:, -1] + power * (np.log(LARGEST) - log_sizes[:, -1])
    )
    is_law = (power > 0) & (np.abs(power - before) < LAW_TOLERANCE)
    return np.where(
        is_law & (log_sizes[:, -1] > np.log(HORIZON * sizes[:, 0])), np.exp(log_square), 0
    )
