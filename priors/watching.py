"""Follow data through NumPy, whose work is over before JAX records anything."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from priors.errors import StudyError

Names = frozenset[str]

UNTRACKED = "(untracked)"
"""Stands for the origin of an index that was made out of sight, as after `np.asarray`."""

_EQUALITIES = (np.equal, np.not_equal)
# NumPy's other functions count, sort or search, so codes are no numbers to them.
_KEEPING_NUMBERS = (
    *(np.column_stack, np.stack, np.hstack, np.vstack, np.concatenate, np.vander, np.outer),
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.repeat, np.tile, np.clip, np.round),
)


@dataclass
class Watch:
    """What NumPy did with a model's data, of which those in `coded` stand for text."""

    coded: Collection[str] = ()
    shift: tuple[Names, int] = (frozenset(), 0)
    """The negative integers made from these arguments lie so much lower in memory. NumPy's
    arithmetic still gets the true values, so the change shows where they index."""
    negatives: dict[str, int] = field(default_factory=dict)
    """For each argument that gave negative integers, the lowest."""
    numbers: list[tuple[Names, np.ndarray]] = field(default_factory=list)
    """The arrays that were calculated from codes."""
    lookups: set[tuple[str, Names, int, int]] = field(default_factory=set)
    """An argument, the arguments behind an array that it indexed, the axis, and its length."""
    untracked: list[np.ndarray] = field(default_factory=list)
    """The indices of unknown origin that counted from the end of an argument."""
    equated: set[Names] = field(default_factory=set)
    """The arguments whose codes were tested for equality with one another."""
    compared_with_text: dict[str, str] = field(default_factory=dict)
    ran_out_of_range: bool = False

    def over(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """The same data, with its NumPy arrays watched."""
        return {
            name: self.wrap(value, Names([name]), Names([name]).intersection(self.coded))
            for name, value in data.items()
        }

    def wrap(self, value: Any, origin: Names, codes: Names) -> Any:
        if type(value) is tuple:
            return tuple(self.wrap(each, origin, codes) for each in value)
        if type(value) is dict:
            return {key: self.wrap(each, origin, codes) for key, each in value.items()}
        if type(value) is not np.ndarray or value.dtype.kind not in "biuf":
            return value
        self.numbers += [(codes, value)] if codes else []
        if value.dtype.kind == "i" and (lowest := int(value.min(initial=0))) < 0:
            self.negatives = dict.fromkeys(origin, lowest) | self.negatives
            if self.shift[0] & origin:
                value = np.where(value < 0, value.astype(np.int64) - self.shift[1], value)
        array = value.view(_Watched)
        array.watch, array.origin, array.codes = self, origin, codes
        return array


class _Watched(np.ndarray):
    """An array that knows the arguments that it was made from, and whose codes it carries."""

    watch: Watch
    origin: Names
    codes: Names

    def __array_finalize__(self, parent: Any) -> None:
        self.__dict__ = dict(getattr(parent, "__dict__", {}))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        result = getattr(ufunc, method)(*_plain(inputs), **_plain(options))
        codes = _union("codes", inputs)
        self.watch.equated |= {codes} if ufunc in _EQUALITIES else set()
        # A test for one level, or one that no level decides, does not depend on their order.
        is_test = isinstance(result, np.ndarray) and result.dtype.kind == "b"
        if is_test and (ufunc in _EQUALITIES or result.all() or not result.any()):
            codes = frozenset()
        if method == "__call__" and isinstance(result, np.signedinteger):
            result = np.asarray(result)
        return self.watch.wrap(result, _union("origin", inputs), codes)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if function is np.take and len(inputs) == 2 and options.keys() <= {"axis"}:
            table, axis = np.asanyarray(inputs[0]), options.get("axis")
            if axis is None:
                return table.ravel()[inputs[1]]
            return table[(*[slice(None)] * (axis % table.ndim), inputs[1])]
        if function is np.isin:
            self._note_text(inputs)
        result = function(*_plain(inputs), **_plain(options))
        codes = _union("codes", inputs) if function in _KEEPING_NUMBERS else frozenset()
        return self.watch.wrap(result, _union("origin", inputs), codes)

    def __getitem__(self, key: Any) -> Any:
        parts = tuple(map(self._tracked, key if isinstance(key, tuple) else (key,)))
        for axis, (part, size) in enumerate(zip(parts, self.shape, strict=False)):
            if isinstance(part, _Watched) and part.dtype.kind in "iu":
                self.watch.lookups |= {(name, self.origin, axis, size) for name in part.origin}
        try:
            result = super().__getitem__(parts)
        except IndexError as error:
            self.watch.ran_out_of_range = True
            if not (names := _union("origin", parts)):
                raise
            raise StudyError(
                f"{quoted(names)} cannot index {quoted(self.origin)}: {error}. "
                "An index is a whole number, counted from 0."
            ) from None
        if self.codes and isinstance(result, np.ndarray):
            self.watch.numbers.append((self.codes, _plain(result)))
        # A loop over the rows takes its indices one at a time.
        is_index = isinstance(result, np.signedinteger)
        return self._element(result) if is_index else result

    def __hash__(self) -> int:
        return hash(_plain(self)[()])

    def __eq__(self, other: Any) -> Any:
        self._note_text([self, other])
        return super().__eq__(other)

    def __ne__(self, other: Any) -> Any:
        self._note_text([self, other])
        return super().__ne__(other)

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return self.watch.wrap(_plain(self).astype(*arguments, **options), self.origin, self.codes)

    def _element(self, number: Any) -> Any:
        element = np.asarray(number).view(_Watched)
        element.__array_finalize__(self)
        return element

    def _tracked(self, index: Any) -> Any:
        if type(index) is not np.ndarray or index.dtype.kind != "i" or index.min(initial=0) >= 0:
            return index
        self.watch.untracked.append(index)
        return self.watch.wrap(index, frozenset([UNTRACKED]), frozenset())

    def _note_text(self, operands: Any) -> None:
        """NumPy finds every code unequal to any text, and says nothing."""
        for leaf in jax.tree.leaves(operands):
            if isinstance(leaf, str) or (isinstance(leaf, np.ndarray) and leaf.dtype.kind == "U"):
                names = _union("codes", operands)
                self.watch.compared_with_text |= dict.fromkeys(names, str(leaf))


def quoted(names: Collection[str]) -> str:
    return " with ".join(f"'{name}'" for name in sorted(names))


def _union(attribute: str, tree: Any) -> Names:
    watched = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, _Watched))
    return Names().union(*(getattr(leaf, attribute) for leaf in watched))


def _plain(tree: Any) -> Any:
    def true_values(leaf: Any) -> Any:
        if not isinstance(leaf, _Watched):
            return leaf
        array, (names, shift) = leaf.view(np.ndarray), leaf.watch.shift
        is_shifted = names & leaf.origin and array.dtype.kind == "i" and (array < 0).any()
        return np.where(array < 0, array + shift, array) if is_shifted else array

    return jax.tree.map(true_values, tree)
