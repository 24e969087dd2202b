"""One data set's proposal, which all of a group's priors share, and weighted draws from it.

It is a mixture of t distributions: two for each anchor prior, at the mode near the data and at
the mode near the prior's own peak, and then some that are fitted to weighted draws. These functions
are compiled, and take one data set.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Float, Int

from runners import laplace
from runners.arrays import Array
from runners.randomness import as_key
from runners.starts import WEAK_PRIOR

ANCHORS = 6
BLOCK = 1024
# It is even, so that a chi-square is a sum of logarithms.
FREEDOM = 4
# A prior's peak is sought within so many sds of the data's mode. Probes look further.
FARTHEST_PEAK = 8.0
LEAST_SHARE = 0.1
FEW_COORDINATES = 6


class Group(NamedTuple):
    """Settings that share a likelihood."""

    hyper: Float[Array, "setting name"]
    peaks: Float[Array, "setting coordinate"]
    """Where each prior is densest."""
    anchors: Int[Array, " anchor"]
    nearest: Int[Array, " setting"]
    starts: Float[Array, "anchor coordinate"]


class Mixture(NamedTuple):
    shares: Float[Array, "*set part"]
    centres: Float[Array, "*set part coordinate"]
    spreads: Float[Array, "*set part coordinate coordinate"]


class Probes(NamedTuple):
    """For each setting, the place that the proposal seemed to cover least."""

    positions: Float[Array, "*set setting coordinate"]
    heights: Float[Array, "*set setting"]


class Block(NamedTuple):
    log_weights: Float[Array, "*set setting draw"]
    values: Float[Array, "*set quantity draw"]
    positions: Float[Array, "*set coordinate draw"]
    probed: Float[Array, "*set setting"]
    """The log weight that a draw at the probe would have."""


def locate(parts: Partial, observed: Array, group: Group) -> tuple[Mixture, Probes]:
    """The first proposal. Its last parts have no share yet."""

    def height(position: Array, hyper: Array, prior_weight: Array = 1.0) -> Array:
        log_prior, log_likelihood = parts(position, jnp.concatenate([hyper, observed]))
        return prior_weight * log_prior + log_likelihood

    def summits(hyper: Array, peak: Array, start: Array) -> laplace.Summit:
        def phase(last: tuple[Array, Array], number: Array) -> tuple:
            reach = FARTHEST_PEAK * last[1]
            start = last[0] + (number == 2) * jnp.clip(peak - last[0], -reach, reach)
            weight = jnp.where(number == 0, WEAK_PRIOR, 1.0)
            found = laplace.climb(lambda x: height(x, hyper, weight), start)
            return (found.position, jnp.linalg.norm(found.root, axis=1)), found

        found = jax.lax.scan(phase, (start, jnp.ones_like(start)), jnp.arange(3))[1]
        return jax.tree.map(lambda x: x[1:], found)

    found = jax.vmap(summits)(group.hyper[group.anchors], group.peaks[group.anchors], group.starts)
    masses = found.height + jnp.linalg.slogdet(found.root)[1]
    shares = jnp.where(jnp.isfinite(masses), jnp.fmax(jax.nn.softmax(masses), LEAST_SHARE), 0.0)
    both = Mixture(shares, found.position, found.root @ found.root.mT)
    mixture = jax.tree.map(lambda x: jnp.concatenate([x[:, 0], x[:, 1], x[:, 0]]), both)
    mixture = mixture._replace(shares=mixture.shares.at[-ANCHORS:].set(0.0))

    # A spike of the prior may be too narrow for any draw to hit: try each coordinate at the peak.
    size = group.peaks.shape[1]
    at_peak = jnp.vstack([jnp.eye(size, dtype=bool), jnp.ones(size, bool)])
    points = jnp.where(at_peak, group.peaks[:, None], found.position[group.nearest, :1])
    heights = jax.vmap(jax.vmap(height, (0, None)))(points, group.hyper)
    proposed = _Factored.of(mixture).log_density(points.reshape(-1, size).T)
    worst = jnp.fmax(heights - proposed.reshape(heights.shape), -jnp.inf).argmax(1)
    return mixture, Probes(*(x[jnp.arange(len(worst)), worst] for x in (points, heights)))


def draw_block(
    model: tuple[Partial, Partial, Int[Array, " quantity"]],
    observed: Array,
    proposal: tuple[Mixture, Probes],
    bits: Array,
    hyper: Float[Array, "setting name"],
    *,
    at_once: int,
) -> Block:
    """The likelihood is evaluated once for each draw, and only the prior once for each setting."""
    (parts, quantities, places), (mixture, probes) = model, proposal
    factored, whole = _Factored.of(mixture), jax.vmap(jnp.append, (0, None))(hyper, observed)
    positions = factored.sample(as_key(bits))

    def shared(position: Array) -> tuple[Array, Array]:
        return parts(position, whole[0])[1], quantities(position, whole[0])[places]

    def log_priors(own: Array) -> Array:
        return jax.vmap(lambda position: parts(position, own)[0], 1)(positions)

    log_likelihood, values = jax.lax.map(shared, positions.T, batch_size=at_once)
    proposed = factored.log_density(jnp.hstack([positions, probes.positions.T]))
    log_weights = jax.vmap(log_priors)(whole) + (log_likelihood - proposed[:BLOCK])
    probed = jnp.fmax(probes.heights - proposed[BLOCK:], -jnp.inf)
    return Block(jnp.fmax(log_weights, -jnp.inf), values.T, positions, probed)


class _Factored(NamedTuple):
    shares: Array
    centres: Array
    roots: Array

    @classmethod
    def of(cls, mixture: Mixture) -> "_Factored":
        """A part that is not finite gets no share."""
        roots = jnp.linalg.cholesky(mixture.spreads)
        is_usable = jnp.isfinite(roots.sum((1, 2)) + mixture.centres.sum(1) + mixture.shares)
        shares = jnp.where(is_usable, mixture.shares, 0.0)
        return cls(
            shares / shares.sum(),
            jnp.where(is_usable[:, None], mixture.centres, 0.0),
            jnp.where(is_usable[:, None, None], roots, jnp.eye(roots.shape[1])),
        )

    def sample(self, key: Array) -> Float[Array, "coordinate draw"]:
        first, second = jax.random.split(key)
        uniform = 1 - jax.random.uniform(first, (1 + FREEDOM // 2, BLOCK))
        normal = jax.random.normal(second, (self.centres.shape[1], BLOCK))
        steps = normal * jax.lax.rsqrt(-2 * jnp.log(uniform[1:].prod(0)) / FREEDOM)
        ends = self.shares.cumsum()
        part = (uniform[0] * ends[-1] > ends[:-1, None]).sum(0)
        return self.centres[part].T + (self.roots[part] * steps.T[:, None]).sum(2).T

    def log_density(self, positions: Float[Array, "coordinate draw"]) -> Float[Array, " draw"]:
        size, power = len(positions), FREEDOM + len(positions)
        whitened = _times(
            jnp.linalg.inv(self.roots)[..., None], positions - self.centres[..., None]
        )
        logs = jnp.log(self.shares) - jnp.log(jnp.diagonal(self.roots, 0, 1, 2)).sum(1)
        # Each part's density is a whole power of these, which spares a logarithm and an exponential.
        bases = jnp.exp(logs / power)[:, None] / jnp.sqrt(1 + (whitened**2).sum(1) / FREEDOM)
        total = ((bases / (top := bases.max(0))) ** power).sum(0)
        constant = math.lgamma(power / 2) - math.lgamma(FREEDOM / 2)
        return (
            power * jnp.log(top)
            + jnp.log(total)
            + constant
            - size / 2 * math.log(FREEDOM * math.pi)
        )


def _times(matrices: Array, vectors: Float[Array, "part coordinate draw"]) -> Array:
    """For a few coordinates, sums that XLA can fuse are quicker than its matrix product."""
    if (size := vectors.shape[1]) > FEW_COORDINATES:
        return matrices[..., 0] @ vectors
    return sum(matrices[:, :, i] * vectors[:, None, i] for i in range(size))
