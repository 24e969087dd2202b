"""Integrate the density along lines through ordinary draws, to find mass that chains seldom reach.

A line gives the posterior of one coordinate given the others, so only what all lines show counts.
"""

import numpy as np
from scipy.special import softmax

from sensitivity.engine.unseen.batch import Batch, Path, first_axes

MOST_AXES = 4
# Lines and draws are compared beyond this many robust sds.
FAR = 2.0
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
    log_mass = batch.programs.log_density(points, hyper) + np.log(np.cosh(_ALONG))
    weights = softmax(np.where(np.isfinite(log_mass), log_mass, -np.inf), axis=-1)[:, :, None]
    values, settings = batch.values_at(points, hyper), [line.setting for line in lines]
    for i in set(settings):
        own = np.equal(settings, i)
        drawn, crossed = (batch.far(i, each, FAR) for each in (batch.values[i].T, values[own]))
        shifts, squares, below, above = (
            weights[own] @ on_lines - in_draws.mean(0)
            for on_lines, in_draws in zip(_parts(*crossed), _parts(*drawn), strict=True)
        )
        is_beyond = (crossed[0] > drawn[0].max(0)) | (crossed[0] < drawn[0].min(0))
        # Lines that show less than the draws do have only missed what other coordinates add.
        shifts = np.where(squares > 0, np.abs(shifts), 0)
        each = shifts, squares, below, above, weights[own] @ (is_beyond * crossed[1])
        found[:, i] = np.fmax.reduce(np.stack(each).min(2)[:, :, 0], axis=1, initial=0)
    return found


def _parts(offsets: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """What each far point adds to the mean, the variance, the mass below and the mass above."""
    return counts * offsets, counts * offsets**2, counts * (offsets < 0), counts * (offsets > 0)


def _points(positions: np.ndarray, axis: int | None) -> np.ndarray:
    """Points with axes (line, point, coordinate), through draws that are low, middling and high
    along the axis. If the other coordinates follow it, the lines then disagree."""
    some = positions[::4]
    through = some[some[:, axis].argsort()[np.arange(1, 4) * len(some) // 4]]
    points, (low, middle, high) = through[:, None].repeat(len(_ALONG), 1), through[:, axis]
    points[..., axis] = middle + (high - low) / 2 * np.sinh(_ALONG)
    return points
