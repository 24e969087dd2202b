"""Test whether draws come from a density that is known up to a constant.

For a smooth field f, E[f · ∇log p + div f] = 0 under p (Stein's identity). Constant fields test
that the gradient averages zero, and linear ones its covariance with the draws. That screens
thousands of fields at once, but fails where the density jumps, or the gradient has heavy tails. So
a suspect is confirmed by a finite move T along its field: under any density, the chances that
Metropolis would accept T and its inverse have the same mean. Both lie between 0 and 1.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from runners import diagnostics
from sensitivity.stats.noise import noise_multiple

# Right draws are refused by this chance, at most. The kinds of field share it equally.
FALSE_ALARM, KINDS = 0.001, 5
BATCHES = 40
# A field is tried if its gradient's score reaches this share of the limit.
SCREEN = 0.7
MOST_CROSSED = 200
# A move changes the log density by about this much, and no scale by more than the second.
USUAL_CHANGE, MOST_STRETCH = 0.5, 0.3

Chains = Float[np.ndarray, "chain draw coordinate"]
Halves = Float[np.ndarray, "2 draw coordinate"]


class Misfit(NamedTuple):
    aspect: str
    """What is wrong with the draws."""
    coordinates: Int[np.ndarray, " coordinate"]
    """Those that show it, the worst first."""
    score: float
    """In Monte Carlo errors."""


class _Field(NamedTuple):
    """`direction`, times the coordinate `along` if there is one. Each half has its own."""

    direction: Float[np.ndarray, "2 1 coordinate"]
    along: int | None


@np.errstate(all="ignore")
def misfit(
    draws: Chains,
    heights: Float[np.ndarray, "chain draw"],
    gradients: Chains,
    log_density: Callable[[Chains], Float[np.ndarray, "chain draw"]],
) -> Misfit | None:
    """`heights` and `gradients` are the log density's at the draws, whose number is even."""
    centre, spread = draws.mean((0, 1)), draws.std((0, 1))
    spread = np.where(spread > 0, spread, 1)
    points = ((draws - centre) / spread).reshape(2, -1, len(centre))
    slopes = np.nan_to_num(gradients * spread, posinf=0, neginf=0).reshape(points.shape)

    def acceptance(moved: Halves, log_jacobian: np.ndarray) -> np.ndarray:
        gain = log_density(centre + spread * moved.reshape(draws.shape)) - heights
        gain = np.nan_to_num(gain.reshape(2, -1) + log_jacobian, nan=-np.inf)
        return np.exp(np.minimum(gain, 0)).reshape(heights.shape)

    for aspect, scores, fields in _screens(points, slopes):
        limit, scores = noise_multiple(KINDS * scores.size, FALSE_ALARM), np.nan_to_num(abs(scores))
        if scores.max() < SCREEN * limit:
            continue
        worst = np.unravel_index(scores.argmax(), scores.shape)
        coordinates, field = fields(*worst)
        gap = np.subtract(*(acceptance(*move) for move in _moves(field, points, slopes)))
        score = abs(gap.mean()) / gap.std() * np.sqrt(diagnostics.ess(gap[None])[0])
        if score > limit:
            others = np.argsort(-scores)[: np.sum(scores > limit)] if scores.ndim == 1 else []
            return Misfit(aspect, np.array([*coordinates, *others], int), float(score))
    return None


def _screens(
    points: Halves, slopes: Halves
) -> Iterator[tuple[str, np.ndarray, Callable[..., tuple[list[int], _Field]]]]:
    """Each kind of field: what it tests, its scores, and the coordinates and field behind each.

    A wrong term moves only its own coordinates' gradients, so those kinds come first.
    """
    size = points.shape[-1]

    def axis(i: int) -> np.ndarray:
        return np.broadcast_to(1.0 * (np.arange(size) == i), (2, 1, size))

    yield "location", _scores(slopes), lambda i: ([i], _Field(axis(i), None))
    yield "spread", _scores(slopes * points + 1), lambda i: ([i], _Field(axis(i), i))

    # Along a ridge, each coordinate's gradient is mostly noise, so the others follow it by their
    # regression. That is taken from the other half, or it would fit the noise.
    other = points[::-1] / np.sqrt(points.shape[1])
    along = np.stack([np.linalg.multi_dot([g, x.T, x]) for g, x in zip(slopes, other, strict=True)])
    own = (other**2).sum(1, keepdims=True)

    def ridge(i: int) -> np.ndarray:
        return other[:, None, :, i] @ other

    yield "location", _scores(along), lambda i: ([i], _Field(ridge(i), None))
    yield "spread", _scores(along * points + own), lambda i: ([i], _Field(ridge(i), i))

    some = np.unique(np.linspace(0, size - 1, min(size, MOST_CROSSED)).astype(int))
    products = _batches(slopes[..., some]).mT @ _batches(points[..., some])
    scores = _of_batches(products) * (1 - np.eye(len(some)))
    yield "correlation", scores, lambda i, k: ([some[i], some[k]], _Field(axis(some[i]), some[k]))


def _batches(terms: Halves) -> Float[np.ndarray, "batch member coordinate"]:
    flat = terms.reshape(-1, terms.shape[-1])
    return flat[len(flat) % BATCHES :].reshape(BATCHES, -1, flat.shape[1])


def _scores(terms: Halves) -> Float[np.ndarray, " coordinate"]:
    return _of_batches(_batches(terms).sum(1))


def _of_batches(sums: np.ndarray) -> np.ndarray:
    return sums.mean(0) / sums.std(0, ddof=1) * np.sqrt(BATCHES)


def _moves(field: _Field, points: Halves, slopes: Halves) -> list[tuple[Halves, np.ndarray]]:
    """The points moved along a field and by the inverse, each with its log Jacobian."""
    flow, divergence = field.direction, np.zeros((2, 1))
    if field.along is not None:
        flow, divergence = flow * points[..., field.along, None], flow[..., field.along]
    rate = np.median(abs(np.vecdot(flow, slopes) + divergence))
    step = min(USUAL_CHANGE / rate, MOST_STRETCH / abs(divergence).max(), 1.0)
    stretch = 1 + step * divergence
    return [
        (points + step * flow, np.log(stretch)),
        (points - step * flow / stretch[..., None], -np.log(stretch)),
    ]
