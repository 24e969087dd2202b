"""Integrate the density along lines through ordinary draws, to find mass that chains seldom reach.

A line gives the posterior of one coordinate given the others, so only what all lines show counts.
"""

import numpy as np
from scipy.special import softmax

from sensitivity.engine.unseen.batch import Batch, Path, first_axes

MOST_AXES = 4
# A line's points lie at sinh of these, in the coordinate's spread, on either side of its median.
_ALONG = np.linspace(-7, 7, 95)


def lacking_on_lines(batch: Batch, paths: list[Path]) -> np.ndarray:
    """What the draws lack of the far part of the mean, of the variance, and of the mass below and
    above; and the mass that lies beyond them all."""
    found = batch.zeros(5)
    if not (lines := first_axes(paths, MOST_AXES)):
        return found
    points = np.stack([_points(batch.positions[line.setting], line.axis) for line in lines])
    hyper = batch.hyper_of(lines)
    log_mass = batch.evaluator.log_density(points, hyper) + np.log(np.cosh(_ALONG))
    weights = softmax(np.where(np.isfinite(log_mass), log_mass, -np.inf), axis=-1)[:, :, None]
    values, settings = batch.evaluator.quantities(points, hyper), [line.setting for line in lines]
    for i in set(settings):
        own, drawn = np.equal(settings, i), batch.far(i, batch.values[i].T)
        crossed, shares = batch.far(i, values[own]), weights[own]
        is_beyond = (crossed > drawn.max(0)) | (crossed < drawn.min(0))
        shifts = np.abs(shares @ crossed - drawn.mean(0)).min(1)
        squares = (shares @ crossed**2 - np.mean(drawn**2, 0)).min(1)
        # Lines that show less than the draws do have only missed what other coordinates add.
        sides = ((shares @ (s * crossed > 0) - np.mean(s * drawn > 0, 0)).min(1) for s in (-1, 1))
        each = np.where(squares > 0, shifts, 0), squares, *sides, (shares @ is_beyond).min(1)
        found[:, i] = np.fmax.reduce(np.stack(each)[:, :, 0], axis=1, initial=0)
    return found


def _points(positions: np.ndarray, axis: int | None) -> np.ndarray:
    """Points with axes (line, point, coordinate), through draws that are low, middling and high
    along the axis. If the other coordinates follow it, the lines then disagree."""
    some = positions[::4]
    through = some[some[:, axis].argsort()[np.arange(1, 4) * len(some) // 4]]
    points, (low, middle, high) = through[:, None].repeat(len(_ALONG), 1), through[:, axis]
    points[..., axis] = middle + (high - low) / 2 * np.sinh(_ALONG)
    return points
