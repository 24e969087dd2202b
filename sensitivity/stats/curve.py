"""The likelihood of one number, with all else integrated out, from draws and their gradients.

Given the number, the mean gradient over the other parameters is the slope of its log likelihood,
whatever its prior was. So the curve is the integral of the gradients, in the order of the draws.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from sensitivity.stats.line import Line

NODES, BATCHES = 256, 8
_REACH = 3.2
# The slope at an edge is fitted to this share of the draws.
EDGE_SHARE, LEAST_AT_EDGE = 0.005, 12
# An edge lies on a plateau if the slope has fallen to this share of the usual one, and of 1 / sd.
FLAT = 0.1


class Curve(NamedTuple):
    line: Line
    nodes: Float[np.ndarray, " node"]
    logs: Float[np.ndarray, "version node"]
    """From all the draws, and then without each batch of them."""
    edges: Float[np.ndarray, " 2"]
    """Of the draws. Beyond them the curve is extrapolated."""
    plateaus: Bool[np.ndarray, " 2"]
    """Whether it has levelled off at each edge, as that of a hierarchy's scale may near 0."""


def jackknife(versions: np.ndarray) -> np.ndarray:
    """The error of a number that has a `Curve`'s versions along its last axis."""
    return np.asarray(versions[..., 1:].std(-1) * np.sqrt(BATCHES - 1))


def steadied(
    positions: Float[np.ndarray, "draw coordinate"],
    gradients: Float[np.ndarray, "draw coordinate"],
    places: np.ndarray,
) -> Float[np.ndarray, "draw place"]:
    """The gradients along lines on which the other coordinates follow as they do in the posterior.

    Their conditional mean is the same, and under a normal posterior they have no noise about it.
    Each half of the draws takes its lines from the other.
    """
    halves = np.array_split(np.arange(len(positions)), 2)
    found = []
    for own, other in (halves, halves[::-1]):
        centred = positions[other] - positions[other].mean(0)
        covariance = centred.T @ centred[:, places]
        found.append(gradients[own] @ (covariance / covariance[places, np.arange(len(places))]))
    return np.concatenate(found)


def curve_of(
    line: Line, draws: Float[np.ndarray, " draw"], candidates: Float[np.ndarray, "candidate draw"]
) -> Curve:
    """`draws` are on the line, chain after chain. Of the gradients, the least noisy kind is used."""
    order, sd = draws.argsort(kind="stable"), draws.std()
    batches, draws, candidates = order * BATCHES // len(draws), draws[order], candidates[:, order]
    slopes = candidates[((np.diff(candidates) * np.diff(draws)) ** 2).sum(1).argmin()]
    centre = np.median(draws)
    ends = np.arcsinh((np.ravel(line.limits) - centre) / (2 * sd)).clip(-_REACH, _REACH)
    nodes = centre + 2 * sd * np.sinh(np.linspace(*ends, NODES))
    slope, bend = np.abs(_at_edges(draws, slopes))
    plateaus = slope + bend * sd < FLAT * min(1 / sd, np.abs(slopes).mean())
    kept = (batches != batch for batch in range(-1, BATCHES))
    logs = np.array([_integral(draws[own], slopes[own], nodes, plateaus) for own in kept])
    return Curve(line, nodes, logs - logs.max(1, keepdims=True), draws[[0, -1]], plateaus)


def _at_edges(draws: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The slope and the curvature, at each edge."""
    count, found = max(LEAST_AT_EDGE, int(EDGE_SHARE * len(draws))), []
    for edge, own in ((draws[0], slice(count)), (draws[-1], slice(-count, None))):
        x, y = draws[own] - draws[own].mean(), slopes[own]
        bend = x @ y / max(x @ x, 1e-300)
        found.append((y.mean() + bend * (edge - draws[own].mean()), bend))
    return np.transpose(found)


def _integral(
    draws: np.ndarray, slopes: np.ndarray, nodes: np.ndarray, plateaus: np.ndarray
) -> np.ndarray:
    heights = np.r_[0, (np.diff(draws) * (slopes[1:] + slopes[:-1]) / 2).cumsum()]
    inside = nodes.clip(draws[0], draws[-1])
    left = draws.searchsorted(inside, "right") - 1
    last = (inside - draws[left]) * (slopes[left] + np.interp(inside, draws, slopes)) / 2
    beyond = nodes - inside
    slope, bend = (_at_edges(draws, slopes) * ~plateaus)[:, (beyond > 0).astype(int)]
    return np.asarray(heights[left] + last + beyond * (slope + np.minimum(bend, 0) * beyond / 2))
