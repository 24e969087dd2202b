"""Draws on disk: one long vector of values, and for each setting the place where its own lie."""

import math
import tempfile
import uuid
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sensitivity.results.disk import writing_to

STORED_CHAINS = 4


class Slot(NamedTuple):
    """A block of values with axes (quantity, draw); the draws are four chains, one after another.

    A reweighted setting shares its block with others. Its `pick_count` draws are chosen by the
    indices that start at `picks`.
    """

    offset: int
    quantities: int
    length: int
    picks: int = 0
    pick_count: int = 0


def by_site(block: np.ndarray, shapes: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
    """Cut a block with axes (quantity, draw) into arrays with axes (draw, ...). Rows may be left over."""
    pieces = np.split(block, np.cumsum([math.prod(shape) for shape in shapes.values()]))
    return {
        name: piece.T.reshape(block.shape[1], *shape)
        for (name, shape), piece in zip(shapes.items(), pieces, strict=False)
    }


class Spool:
    """A vector in a temporary file, which grows at its end and is read by slices."""

    def __init__(self, dtype: type) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.size = 0
        self._file = tempfile.TemporaryFile(prefix="sensitivity-")  # noqa: SIM115
        # Closing the buffer would try a failed write again.
        weakref.finalize(self, self._file.raw.close)

    def append(self, values: np.ndarray) -> int:
        start = self.size
        with writing_to(f"the draws to the temporary folder {tempfile.gettempdir()} (TMPDIR)"):
            self._file.seek(start * self.dtype.itemsize)
            self._file.write(np.ascontiguousarray(values, self.dtype).data)
            self._file.flush()
        self.size += values.size
        return start

    def __getitem__(self, part: slice) -> np.ndarray:
        start, stop, _ = part.indices(self.size)
        values = np.empty(stop - start, self.dtype)
        self._file.seek(start * self.dtype.itemsize)
        self._file.readinto(values.data)
        return values


class Draws:
    """Reads slots from any two vectors that can be sliced, on disk or in a result file.

    Vectors with one `identity` hold the same values, though one may have grown longer.
    """

    def __init__(self, values: Any, picks: Any, identity: str) -> None:
        self.values, self.picks, self.identity = values, picks, identity
        self._last: tuple[slice, np.ndarray] | None = None

    def read(self, slot: Slot, quantity: int | None = None) -> np.ndarray:
        """One setting's draws with axes (quantity, chain, draw), or (chain, draw) for one quantity."""
        first, count = (0, slot.quantities) if quantity is None else (quantity, 1)
        part = slice(slot.offset + first * slot.length, slot.offset + (first + count) * slot.length)
        if self._last is None or self._last[0] != part:
            self._last = part, np.asarray(self.values[part]).reshape(count, slot.length)
        block = self._last[1]
        if slot.pick_count:
            block = block[:, np.asarray(self.picks[slot.picks : slot.picks + slot.pick_count])]
        chains = block.reshape(count, STORED_CHAINS, -1).copy()
        return chains if quantity is None else chains[0]


class DrawWriter(Draws):
    def __init__(self) -> None:
        super().__init__(Spool(np.float64), Spool(np.int32), uuid.uuid4().hex)

    def add(self, values: np.ndarray) -> Slot:
        """Store an array whose first axis is the quantity."""
        return Slot(self.values.append(values), len(values), values[0].size)

    def add_picks(self, block: Slot, picks: np.ndarray) -> Slot:
        return block._replace(picks=self.picks.append(picks), pick_count=picks.size)
