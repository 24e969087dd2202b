"""Integrate the density along lines through ordinary draws, to find mass that chains seldom reach.

A line gives the posterior of one coordinate given the others, so only what all lines show counts.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from runners.arrays import in_tiles
from sensitivity.engine.unseen.batch import Batch, Path, far, first_axes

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
        median, robust_sd = batch.yardstick(i)
        *drawn, lowest, highest = in_tiles(
            _of_draws, batch.values[i][None], median[None, :, None], robust_sd[None, :, None]
        )
        offsets, counts = far(values[own].mT, median[:, None], robust_sd[:, None], FAR)
        shares = counts * weights[own]
        shifts, squares, below, above = np.stack(_parts(offsets, shares)) - np.stack(drawn)[:, None]
        is_beyond = (offsets > highest.T) | (offsets < lowest.T)
        # Lines that show less than the draws do have only missed what other coordinates add.
        shifts = np.where(squares > 0, np.abs(shifts), 0)
        each = shifts, squares, below, above, np.vecdot(shares, is_beyond)
        found[:, i] = np.fmax.reduce(np.stack(each).min(2), axis=1, initial=0)
    return found


def _of_draws(
    values: Float[np.ndarray, "quantity draw"], median: np.ndarray, robust_sd: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Their `_parts`, and then their lowest and highest offsets."""
    offsets, counts = far(values, median, robust_sd, FAR)
    return *_parts(offsets, counts / values.shape[1]), offsets.min(1), offsets.max(1)


def _parts(
    offsets: Float[np.ndarray, "*rows point"], shares: Float[np.ndarray, "*rows point"]
) -> list[Float[np.ndarray, "*rows"]]:
    """What the far points add to the mean, the variance, the mass below and the mass above."""
    return [np.vecdot(shares, each) for each in (offsets, offsets**2, offsets < 0, offsets > 0)]


def _points(
    positions: Float[np.ndarray, "draw coordinate"], axis: int | None
) -> Float[np.ndarray, "line point coordinate"]:
    """Through draws that are low, middling and high along the axis. If the other coordinates
    follow it, the lines then disagree."""
    some = positions[::4]
    through = some[some[:, axis].argsort()[np.arange(1, 4) * len(some) // 4]]
    points, (low, middle, high) = through[:, None].repeat(len(_ALONG), 1), through[:, axis]
    points[..., axis] = middle + (high - low) / 2 * np.sinh(_ALONG)
    return points
