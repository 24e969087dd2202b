"""Batches of settings: trees of arrays whose first axis is the setting.

On a CPU the arrays are NumPy's. On a card they are `Held`, and the host sees only their shapes.
`take`, `put` and `fetch` treat both alike, so one piece of code steers the two.
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from runners.devices import Hardware, at_least
from runners.executables import executable, upload

NARROWEST_HELD = 16
# A smaller batch goes to the host, where NumPy is done before a card would have compiled.
LEAST_HELD = 4
LEAST_FILL = 0.75

T = TypeVar("T")


@dataclass(frozen=True)
class Held:
    """`count` rows on a card, in pieces of `widths(count)`. The last is padded with copies."""

    pieces: tuple[jax.Array, ...]
    count: int

    def __len__(self) -> int:
        return self.count

    @property
    def shape(self) -> tuple[int, ...]:
        return self.count, *self.pieces[0].shape[1:]

    @property
    def dtype(self) -> Any:
        return self.pieces[0].dtype

    @property
    def device(self) -> Any:
        return self.pieces[0].device


@lru_cache(maxsize=4096)
def widths(count: int, least: int = NARROWEST_HELD, most: int = 4**15) -> tuple[int, ...]:
    """The fewest of a card's widths that hold so many rows, with little padding."""
    chosen, left = [], count
    while left > 0:
        width = min(max(at_least(left), least), most)
        if width > max(left, least) and count < LEAST_FILL * (count - left + width):
            width //= 4
        chosen.append(width)
        left -= width
    return tuple(chosen)


def padded(rows: np.ndarray, sizes: tuple[int, ...]) -> list[np.ndarray]:
    """Cut rows into pieces of these sizes, repeating the last row to fill the last piece."""
    ends = itertools.accumulate(sizes)
    return [
        rows[end - size : end]
        if end <= len(rows)
        else rows[np.minimum(np.arange(end - size, end), len(rows) - 1)]
        for size, end in zip(sizes, ends, strict=True)
    ]


def device_of(tree: Any) -> Any:
    """The device that has some of a tree's arrays, or None."""
    placed = (x for x in jax.tree.leaves(tree) if isinstance(x, Held | jax.Array))
    return next((x.device for x in placed if not isinstance(x, jax.core.Tracer)), None)


def count_of(batch: Any) -> int:
    return len(jax.tree.leaves(batch)[0])


def hold(batch: T, hardware: Hardware) -> T:
    """Put a batch where its statistics are best computed."""
    if hardware.holds_draws and count_of(batch) >= LEAST_FILL * NARROWEST_HELD:
        return jax.tree.map(lambda x: held(x, hardware.device), batch)
    return batch


def held(rows: Any, device: Any) -> Held:
    if isinstance(rows, Held):
        return rows
    return Held(upload(tuple(padded(rows, widths(len(rows)))), device), len(rows))


def beside(batch: Any, tree: T) -> T:
    """Put arrays that all of a batch's settings share where the batch is."""
    return tree if (device := device_of(batch)) is None else upload(tree, device)


def fetch(tree: T) -> T:
    """Bring a tree's arrays to the host."""
    if device_of(tree) is None:
        return tree
    leaves, structure = jax.tree.flatten(tree)
    arrived = jax.device_get([x.pieces if isinstance(x, Held) else x for x in leaves])
    return structure.unflatten(
        (np.concatenate(new) if len(new) > 1 else new[0])[: len(x)] if isinstance(x, Held) else new
        for x, new in zip(leaves, arrived, strict=True)
    )


def take(batch: T, rows: np.ndarray) -> T:
    """Some of a batch's rows, given by a mask or by ascending numbers."""
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    if len(rows) == count_of(batch):
        return batch
    leaves, structure = jax.tree.flatten(batch)
    gathered = iter(_gathered([x.pieces for x in leaves if isinstance(x, Held)], rows))
    part = structure.unflatten(next(gathered) if isinstance(x, Held) else x[rows] for x in leaves)
    return part if len(rows) >= LEAST_HELD else fetch(part)


def put(batch: T, rows: np.ndarray, part: T) -> T:
    """A new batch, in which these ascending rows are those of `part`."""
    if len(rows) in (0, count := count_of(batch)):
        return part if len(rows) else batch
    sources = np.arange(count)
    if (device := device_of(batch)) is None:
        sources[rows] = count + np.arange(len(rows))
        return jax.tree.map(lambda *both: np.concatenate(both)[sources], batch, fetch(part))
    sources[rows] = sum(widths(count)) + np.arange(len(rows))
    leaves, structure = jax.tree.flatten(batch)
    pairs = zip(leaves, jax.tree.leaves(part), strict=True)
    pieces = [held(old, device).pieces + held(new, device).pieces for old, new in pairs]
    return structure.unflatten(_gathered(pieces, sources))


def _gathered(arrays: list[tuple[jax.Array, ...]], rows: np.ndarray) -> list[Any]:
    if not (arrays and len(rows)):
        return [np.empty((0, *pieces[0].shape[1:]), pieces[0].dtype) for pieces in arrays]
    index = held(rows.astype(np.int32), device := arrays[0][0].device).pieces
    return [Held(pieces, len(rows)) for pieces in executable(_gather)(device, arrays, index)]


def _gather(arrays: list[tuple[jax.Array, ...]], index: tuple[jax.Array, ...]) -> Any:
    return [tuple(jnp.concatenate(pieces)[rows] for rows in index) for pieces in arrays]
