"""Draws on disk: long vectors of values, and for each setting the place where its own lie."""

import math
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from sensitivity.results.disk import writing_to

STORED_CHAINS = 4
# How many values are in memory at a time, where draws are copied.
COPIED_AT_ONCE = 2**21
PICKS = "picks"
VALUES = {64: "values", 32: "values_float32"}
"""The vector that holds values of so many bits."""
VECTORS = {VALUES[64]: np.float64, VALUES[32]: np.float32, PICKS: np.int32}
UNTHINNED = {"posterior": "unthinned posterior", "prior": "unthinned prior"}
"""Where a large model keeps more draws of a few of a group's quantities."""
_BUFFERED_BYTES = 2**20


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
    bits: int = 64

    @property
    def draw_count(self) -> int:
        return self.pick_count or self.length

    def rows(self, start: int, stop: int) -> "Slot":
        """The slot of those quantities alone."""
        return self._replace(offset=self.offset + start * self.length, quantities=stop - start)

    def pieces(self) -> Iterator["Slot"]:
        """Its quantities, so few at a time that they fit in memory."""
        step = max(COPIED_AT_ONCE // self.length, 1)
        for start in range(0, self.quantities, step):
            yield self.rows(start, min(start + step, self.quantities))


def evenly(length: int, count: int) -> np.ndarray:
    """The places of `count` evenly spaced draws. Chains of equal length get equal shares."""
    return np.arange(count) * length // count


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
        self.size = self._bytes_written = 0
        # The file's own buffer would also serve reads, which are short and scattered.
        self._pending = bytearray()
        self._file = tempfile.TemporaryFile(prefix="sensitivity-")  # noqa: SIM115
        # Closing the buffer would try a failed write again.
        weakref.finalize(self, self._file.raw.close)

    def append(self, values: np.ndarray) -> int:
        start, content = self.size, np.ascontiguousarray(values, self.dtype).data
        if len(self._pending) + content.nbytes > _BUFFERED_BYTES:
            self._flush()
        if content.nbytes > _BUFFERED_BYTES:
            self._write(content)
        else:
            self._pending += content
        self.size += values.size
        return start

    def __getitem__(self, part: slice) -> np.ndarray:
        start, stop, _ = part.indices(self.size)
        if stop * self.dtype.itemsize > self._bytes_written:
            self._flush()
        values = np.empty(stop - start, self.dtype)
        self._file.seek(start * self.dtype.itemsize)
        self._file.readinto(values.data)
        return values

    def _flush(self) -> None:
        self._write(self._pending)
        self._pending.clear()

    def _write(self, content: bytearray | memoryview) -> None:
        with writing_to(f"the draws to the temporary folder {tempfile.gettempdir()} (TMPDIR)"):
            self._file.seek(self._bytes_written)
            count = self._file.write(content)
            self._file.flush()
        self._bytes_written += count


class Draws:
    """Reads slots from any `VECTORS` that can be sliced: arrays, spools or a result file's.

    Vectors with one `identity` hold the same values, though one may have grown longer.
    """

    def __init__(self, vectors: Mapping[str, Any], identity: str) -> None:
        self.vectors, self.identity = vectors, identity
        self._shared: tuple[Slot, np.ndarray] | None = None

    def opened(self) -> AbstractContextManager[object]:
        """Within it, many short reads do not each open a file."""
        return nullcontext()

    def read(self, slot: Slot, quantity: int | None = None) -> np.ndarray:
        """One setting's draws with axes (quantity, chain, draw), or (chain, draw) for one quantity.

        They are float64 however they are stored, and the caller's to change.
        """
        if quantity is not None:
            return self.read(slot.rows(quantity, quantity + 1))[0]
        values = np.empty((slot.quantities, slot.draw_count))
        picks, done = self.picks(slot) if slot.pick_count else slice(None), 0
        for piece in slot._replace(picks=0, pick_count=0).pieces():
            # Reweighted settings come one after another, and read the same block.
            if self._shared is None or self._shared[0] != piece:
                self._shared = piece, self.block(piece)
            values[done : done + piece.quantities] = self._shared[1][:, picks]
            done += piece.quantities
        return values.reshape(slot.quantities, STORED_CHAINS, slot.draw_count // STORED_CHAINS)

    def block(self, slot: Slot) -> np.ndarray:
        """A slot's values as they are stored, with axes (quantity, draw). Do not change them."""
        part = slice(slot.offset, slot.offset + slot.quantities * slot.length)
        return self.part(VALUES[slot.bits], part).reshape(slot.quantities, slot.length)

    def picks(self, slot: Slot) -> np.ndarray:
        return self.part(PICKS, slice(slot.picks, slot.picks + slot.pick_count))

    def part(self, vector: str, part: slice) -> np.ndarray:
        return np.asarray(self.vectors[vector][part])


class DrawWriter(Draws):
    def __init__(self) -> None:
        super().__init__({name: Spool(dtype) for name, dtype in VECTORS.items()}, uuid.uuid4().hex)

    def add(self, values: np.ndarray) -> Slot:
        """Store an array whose first axis is the quantity: as float32 if it is, or else as float64."""
        bits = 32 if values.dtype == np.float32 else 64
        offset = self.vectors[VALUES[bits]].append(values)
        return Slot(offset, len(values), math.prod(values.shape[1:]), bits=bits)

    def add_picks(self, block: Slot, picks: np.ndarray) -> Slot:
        return block._replace(picks=self.vectors[PICKS].append(picks), pick_count=picks.size)


def detached(draws: Draws) -> Draws:
    """The draws in a form that outlasts the process: in memory, if they were in temporary files."""
    if not isinstance(draws, DrawWriter):
        return draws
    return Draws({name: vector[:] for name, vector in draws.vectors.items()}, draws.identity)
