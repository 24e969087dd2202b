"""Put the rows of a second file in the order of the column that they belong to."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from priors.errors import StudyError
from sensitivity.study.levels import Levels, present
from sensitivity.study.sources import Column, Source, label_of


@dataclass(frozen=True)
class Join:
    """A second file's `key` column names values of the column `by`."""

    key: Column
    by: Column
    by_rows: bool = False
    """Whether the file is to follow the rows of `by`, and not its codes."""

    @property
    def is_ambiguous(self) -> bool:
        """With one row for each group, only the model can tell a group's value from a row's."""
        return _is_unique(self.by) and len(self.by.values) == len(self.key.values)

    @property
    def is_one_to_many(self) -> bool:
        return _is_unique(self.key) and not _is_unique(self.by)

    @property
    def is_parallel(self) -> bool:
        """The same repeating column, row for row, shows more values of the same observations."""
        return not _is_unique(self.key) and np.array_equal(self.key.values, self.by.values)

    def rows(self, levels: Levels | None) -> np.ndarray:
        """`levels` are those of `by`, unless it reaches the model as numbers."""
        keys = pd.Index([label_of(key) for key in self.key.values])
        for key in keys[keys.duplicated()]:
            raise self._refusal(f"has two rows for '{key}'")
        if self.by_rows or levels is not None:
            wanted = self.by.values if levels is None or self.by_rows else levels.labels
        else:
            # The model subtracts the first id, or else ranks those that it meets.
            ids, used = np.sort(self.key.values), np.unique(self.by.values)
            is_counted = ids[0] in (0, 1) and ids[-1] - ids[0] == len(ids) - 1
            wanted = np.union1d(ids, used) if is_counted else used
        rows = keys.get_indexer([label_of(value) for value in wanted])
        for position in np.flatnonzero(rows < 0):
            raise self._refusal(f"has no row for '{label_of(wanted[position])}'")
        return rows

    def _refusal(self, problem: str) -> StudyError:
        return StudyError(
            f"{self.key.place}, {problem}. It needs one row for each value of '{self.by.name}'. "
            "To take its rows as they stand, add key = false to its entry under [data]."
        )


def join_by_name(source: Source, used: Mapping[Column, Collection[str]]) -> Join | None:
    """The join on a column that has the same name in `source` and in the rest of the `used` data."""
    joins = []
    for by, names in used.items():
        own = (source.find(name) for name in (by.name, *names)) if by.source is not source else ()
        for key in _keys(source, filter(None, own)):
            shared, theirs, is_unique = present(key) & present(by), present(by), _is_unique(key)
            if key in used:
                # The model knows what each row is of, so a file that does not match is its affair.
                is_key = is_unique and shared == theirs == present(key) and not _is_unique(by)
            else:
                is_key = 2 * len(shared) >= len(theirs) and 2 * len(present(key)) > len(key.values)
                is_key &= not Join(key, by).is_parallel
            joins += [((is_unique, len(shared)), Join(key, by))] if is_key else []
    return max(joins, key=lambda pair: pair[0])[1] if joins else None


def join_by_values(source: Source, by: Column, used: Collection[Column]) -> Join | None:
    """For a file that the model has shown to hold one row for each value of `by`."""
    named = source.find(by.name)
    keys = _keys(source, filter(None, [named, *(source.names if by.is_text else ())]))
    shared = {k: len(present(k) & present(by)) for k in keys if k not in used or _is_unique(k)}
    best = max(shared, key=lambda key: shared[key], default=None)
    if best is None or not (shared[best] or best.name == named):
        return None
    return None if Join(best, by).is_parallel else Join(best, by)


def join_on(source: Source, name: str, used: Collection[Column]) -> Join:
    """The join on the key that a study names."""
    key = next(_keys(source, filter(None, [source.find(name)])), None)
    if key is None:
        raise StudyError(f"{source.label} has no full column '{name}' of labels or ids for a key.")
    shares = {
        by: (len(present(by) & present(key)) / len(present(by) | present(key)))
        for by in used
        if by.source is not source
    }
    if not any(shares.values()):
        raise StudyError(f"{key.place}, matches no column that the model uses.")
    return Join(key, max(shares, key=lambda by: shares[by]))


def join_of_rows(source: Source, main: Source) -> Join | None:
    """The join on an id that names each row of both files, whether or not the model uses it."""
    for key in _keys(source, filter(main.find, source.names)):
        for by in _keys(main, filter(None, [main.find(key.name)])):
            if _is_unique(key) and _is_unique(by) and present(key) == present(by):
                return Join(key, by, by_rows=True)
    return None


def _keys(source: Source, names: Iterable[str]) -> Iterator[Column]:
    for name in dict.fromkeys(names):
        try:
            column = source.get(name)
        except StudyError:
            continue  # a column that the model does not use may hold anything
        if column.can_be_key:
            yield column


def _is_unique(column: Column) -> bool:
    return pd.Index(column.values).is_unique
