"""Turn a random walk into waves, which the data inform one by one.

Each step of a walk moves all that follows it, so the likelihood couples them. The steps' eigenbasis
undoes that where all times are equally well observed. The steps stay independent in it.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

# The basis is a dense matrix.
LONGEST_WALK = 1000


@dataclass(frozen=True)
class Walk:
    """A site that is walks along one axis, or else their steps. Both maps keep volume."""

    shape: tuple[int, ...]
    axis: int
    is_steps: bool

    def waves(self, flat: Any) -> Any:
        return self._along(flat, _bases(self.shape[self.axis], self.is_steps)[0])

    def own(self, waves: Any) -> Any:
        return self._along(waves, _bases(self.shape[self.axis], self.is_steps)[1])

    def damping(self, memory: Any) -> Any:
        """Each wave's sd in an autoregression along the first axis, over its sd in a walk. That is
        exact but for the last time."""
        length, *others = self.shape
        frequencies = np.pi * (2 * np.arange(length) + 1) / (2 * length + 1)
        walks = (2 - 2 * np.cos(frequencies)).reshape(-1, *[1] * len(others)).astype(memory.dtype)
        return memory.__array_namespace__().sqrt(walks / ((1 - memory) ** 2 + memory * walks))

    def _along(self, flat: Any, matrix: np.ndarray) -> Any:
        axis, shaped = self.axis - len(self.shape), flat.reshape(*flat.shape[:-1], *self.shape)
        moved = shaped.swapaxes(axis, -1) @ matrix.astype(flat.dtype)
        return moved.swapaxes(axis, -1).reshape(flat.shape)


@lru_cache(maxsize=4)
def _bases(length: int, is_steps: bool) -> tuple[np.ndarray, np.ndarray]:
    odd = 2 * np.arange(length) + 1
    basis = np.cos(np.pi * np.outer(odd, odd) / (4 * length + 2)) * 2 / np.sqrt(2 * length + 1)
    if is_steps:
        return basis, basis
    return -np.diff(basis, axis=0, append=0), basis.cumsum(1)
