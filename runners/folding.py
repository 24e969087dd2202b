"""Lay a posterior's modes on top of one another, so that chains need not cross between them.

This is the Warp-U transformation (Wang, Jones and Meng 2022). Each mode k has an affine map from a
standard z, and claims a share r_k(x) of every point. Then z has the density

    sum over k of  density(x_k) r_k(x_k) |root_k|,  where x_k = centre_k + root_k z,

with the posterior's normalising constant. Drawing k by its term gives a draw x_k of the posterior.
That holds for any maps: poor ones only make the terms overlap less.
"""

import threading
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from runners.arrays import Array, row_by_row, special
from runners.census import Mode
from runners.ensemble import Kernels
from runners.target import Hyper, Target


class Fold(NamedTuple):
    centres: Float[Array, "mode coordinate"]
    roots: Float[Array, "mode coordinate coordinate"]
    inverses: Float[Array, "mode coordinate coordinate"]
    log_volumes: Float[Array, " mode"]
    heights: Float[Array, " mode"]

    @classmethod
    def of(cls, modes: list[Mode]) -> "Fold":
        centres, roots, heights = map(np.array, zip(*modes, strict=True))
        volumes = np.linalg.slogdet(roots)[1]
        return cls(centres, roots, np.linalg.inv(roots), volumes, heights - heights.max())

    def unfolded(
        self, folded: Float[Array, "point coordinate"]
    ) -> tuple[Float[Array, "mode point coordinate"], Float[Array, "mode point"]]:
        """Each mode's positions, and what its terms add to the log density there."""

        def log_claims(own: Array) -> Array:
            whitened = (own - self.centres[:, None]) @ self.inverses.mT
            return special(own).logsumexp(self.heights[:, None] - (whitened**2).sum(-1) / 2, axis=0)

        positions = self.centres[:, None] + folded @ self.roots.mT
        own = (self.heights + self.log_volumes)[:, None] - (folded**2).sum(-1) / 2
        return positions, own - row_by_row(log_claims, positions)


class Folding:
    """The kernels for the folded densities of a target. A fold goes in with the hyperparameters."""

    def __init__(self, kernels: Kernels) -> None:
        self._plain, self._made, self._lock = kernels, dict[int, Kernels](), threading.Lock()

    def prepared(self, fold: Fold, hyper: Hyper) -> tuple[Kernels, Hyper]:
        # Modes that claim nothing fill the count up to a power of two, so that few are compiled.
        count = 1 << ((modes := len(fold.heights)) - 1).bit_length()
        fold = Fold(*(np.resize(part, (count, *part.shape[1:])) for part in fold))
        fold.heights[modes:] = -1e30
        parts = hyper[0], *fold
        packed = np.concatenate(parts, None)[None]
        with self._lock:
            if count not in self._made:
                plain, shapes = self._plain, tuple(map(np.shape, parts))
                log_parts = Partial(partial(_log_parts, shapes), plain.target.log_parts)
                target = Target(plain.target.size, packed, log_parts, Partial(_standard))
                cost = count * plain.gradient_bytes
                self._made[count] = Kernels(
                    target, plain.hardware.width(cost, 1, 1), cost, plain.hardware
                )
        return self._made[count], packed


def _log_parts(
    shapes: tuple[tuple[int, ...], ...], log_parts: Partial, folded: Array, packed: Array
) -> tuple[Array, Array]:
    pieces = jax.lax.split(packed, [int(np.prod(shape)) for shape in shapes])
    hyper, *fold = map(jnp.reshape, pieces, shapes)
    positions, logs = Fold(*fold).unfolded(folded[None])
    terms = logs[:, 0] + jnp.add(*jax.vmap(log_parts, (0, None))(positions[:, 0], hyper))
    return jnp.zeros((), terms.dtype), jax.nn.logsumexp(terms)


def _standard(key: Array, fallback: Array, _: Array) -> Array:
    return jax.random.normal(key, fallback.shape, fallback.dtype)
