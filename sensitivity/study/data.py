"""Find the value of each name that a model or an expression asks of the data."""

import contextlib
import difflib
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from priors.errors import StudyError, first_line, unknown
from sensitivity.study.sheets import WORKBOOKS, Sheet, convert, plain, read_text
from sensitivity.study.spec import misplaced

_PARQUET = (".parquet", ".pq")
_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", *_PARQUET, *WORKBOOKS)
_ENTRY_KEYS = ("file", "column", "columns", "levels")
_STUDY_KEYS = {"title", "design", "focus", "exclude"}

Columns = Mapping[str, str | list[str]]


class _Source:
    """Named columns, from a file or a frame. Names match whatever their case and spacing."""

    def __init__(self, label: str, names: Collection[str], read: Callable[[str], Any]) -> None:
        self.label, self.names, self._read = label, [name for name in names if name], read

    def find(self, name: str) -> str | None:
        matches = [own for own in self.names if plain(own) == plain(name)]
        if name not in matches and len(set(matches)) > 1:
            raise StudyError(f"'{name}' could be any of the columns {matches} in {self.label}.")
        return name if name in matches else next(iter(matches), None)

    def get(self, name: str) -> Any:
        """A column; text as a categorical, in its own order if it has one and else sorted."""
        value = self._read(name)
        order = _own_order(value)
        if hasattr(value, "to_numpy"):
            value = self._array(name, value.to_numpy())
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "OUT":
            return value
        for row in (row for row, cell in enumerate(value) if not isinstance(cell, str)):
            raise StudyError(
                f"{self.label}, column '{name}', row {row + 1}: the value is missing or not text."
            )
        labels = [_composed(cell) for cell in value]
        spellings: dict[str, str] = {}
        for label in dict.fromkeys(labels):
            first = spellings.setdefault(plain(label).rstrip("."), label)
            if first != label and len(label) > 1:
                raise StudyError(
                    f"{self.label}, column '{name}', row {labels.index(label) + 1} of the data: "
                    f"'{label}' and '{first}' would be two groups. Spell them alike, or clearly apart."
                )
        if order is not None:
            order = list(dict.fromkeys(_composed(str(level)) for level in order))
        return pd.Categorical(labels, order).remove_unused_categories()

    def _array(self, name: str, cells: np.ndarray) -> np.ndarray:
        """A typed column, with its numbers at full width: the square of an 8-bit age overflows."""
        if cells.dtype.kind == "O" and not any(isinstance(cell, str) for cell in cells):
            try:
                is_nested = len(cells) and np.ndim(cells[0])
                cells = np.stack(list(cells)) if is_nested else pd.to_numeric(cells)
            except (ValueError, TypeError):
                raise StudyError(
                    f"{self.label}, column '{name}': the values must be numbers, text, or lists of "
                    f"one length, not such as {cells[0]!r:.60}."
                ) from None
        if cells.dtype.kind == "f":
            return cells.astype(float)
        is_whole = cells.dtype.kind in "iu" and cells.max(initial=0) <= np.iinfo(np.int64).max
        return cells.astype(np.int64) if is_whole else cells


def _own_order(column: Any) -> Any:
    """The levels of a pandas categorical or a Polars enum."""
    levels = getattr(getattr(column, "dtype", None), "categories", None)
    return levels if hasattr(levels, "to_list") else None


def _composed(label: str) -> str:
    """An accented letter may be stored as one character or as two."""
    return unicodedata.normalize("NFC", label)


class Data:
    """A study's data: files or frames whose columns fill names, and values given outright."""

    def __init__(
        self, given: Any, columns: Columns, folder: Path | None, wanted: Collection[str]
    ) -> None:
        self._folder, self._columns = folder, columns
        self._wanted = {*wanted, *(c for names in columns.values() for c in np.atleast_1d(names))}
        self._sources: list[_Source] = []
        self._entries: dict[str, Any] = {}
        self._cache: dict[str, Any] = {}
        self.levels: dict[str, list[str]] = {}
        """The labels behind the codes of each text column that is used."""
        if isinstance(given, Mapping):
            self._entries = dict(given)
            files = self._entries.pop("file", []) if "file" not in wanted else []
            for entry in filter(self._is_recipe, self._entries.values()):
                self._wanted.update(
                    c for key in _ENTRY_KEYS[1:] for c in np.atleast_1d(entry.get(key, []))
                )
            self._refuse_misplaced()
            self._sources = [
                self._open(file) for file in (files if isinstance(files, list) else [files])
            ]
        elif given is not None:
            self._sources = [self._open(given)]
        self.is_empty = not (self._entries or self._sources)

    @property
    def names(self) -> list[str]:
        return [*self._entries, *(name for source in self._sources for name in source.names)]

    def select(self, names: Collection[str], coded_like: "Data | None" = None) -> dict[str, Any]:
        """The values of those of `names` that the data has. Text becomes integer codes."""
        for name in set(names) - self._cache.keys():
            if name in self._columns:
                value = self._gather(self._columns[name], self._sources)
            elif name in self._entries:
                value = self._entry(name)
            # With both `n` and `N` asked for, a column `N` is not also `n`.
            elif any(
                source.find(name) not in (None, *self._wanted - {name}) for source in self._sources
            ):
                value = self._gather(name, self._sources)
            else:
                continue
            if isinstance(value, pd.Categorical):
                self.levels[name] = list(value.categories)
                value = (coded_like or self).like(name, list(value))
            self._cache[name] = value
        if coded_like is not None:
            for name in set(names) - self._cache.keys():
                raise unknown("column", name, self.names, "in the earlier data")
        return {name: self._cache[name] for name in names if name in self._cache}

    def like(self, name: str, value: Any) -> Any:
        """Other values for `name`: as an array if it is one, and with the same codes for text."""
        if name not in self.levels:
            return (
                np.atleast_1d(_numeric(value))
                if np.ndim(self._cache.get(name, 0))
                else _numeric(value)
            )
        labels = np.array([_composed(str(label)) for label in np.atleast_1d(value)])
        codes = pd.Index(self.levels[name]).get_indexer(labels)
        for label in labels[codes < 0]:
            raise unknown("level", str(label), self.levels[name], f"of '{name}'")
        return codes

    def refuse_misspelt(self, unfilled: Collection[str]) -> None:
        """Refuse a value that nothing asks for while an argument of a similar name goes without."""
        for name in self._entries.keys() - self._wanted:
            if difflib.get_close_matches(
                str(name).lower(), [n.lower() for n in unfilled], cutoff=0.6
            ):
                raise unknown("data key", name, unfilled, "(the model has no such argument)")

    def _refuse_misplaced(self) -> None:
        """In TOML, a key that is typed below [data] belongs to it, and would go unnoticed."""
        for key in sorted(_STUDY_KEYS - self._wanted) if self._folder is not None else ():
            words = self._entries.get(key)
            word = words[0] if isinstance(words, list) and words else words
            if isinstance(word, str) and not word.lower().endswith(_FILE_SUFFIXES):
                raise StudyError(f"In 'data': {misplaced(key)}")

    def _is_recipe(self, entry: Any) -> bool:
        return isinstance(entry, dict) and (
            self._folder is not None or bool(entry.keys() & _ENTRY_KEYS)
        )

    def _entry(self, name: str) -> Any:
        entry = self._entries[name]
        if (
            self._folder is not None
            and isinstance(entry, str)
            and entry.lower().endswith(_FILE_SUFFIXES)
        ):
            entry = {"file": entry}
        if not self._is_recipe(entry):
            return _numeric(entry)
        for key in entry.keys() - set(_ENTRY_KEYS):
            raise unknown("key", key, _ENTRY_KEYS, f"in data.{name}")
        sources = [self._open(entry["file"])] if "file" in entry else self._sources
        if "levels" in entry:
            return len(np.unique(self._gather(entry["levels"], sources)))
        only = sources[0].names[0] if "file" in entry and len(sources[0].names) == 1 else name
        return self._gather(entry.get("columns", entry.get("column", only)), sources)

    def _gather(self, wanted: str | list[str], sources: list[_Source]) -> Any:
        if isinstance(wanted, list):
            parts = [self._gather(name, sources) for name in wanted]
            for name, part in zip(wanted, parts, strict=True):
                if isinstance(part, pd.Categorical) and len(part.categories) > 2:
                    raise StudyError(
                        f"The column '{name}' is text with several levels, so it cannot join a "
                        "matrix."
                    )
            return np.column_stack([getattr(part, "codes", part) for part in parts])
        found = [
            (source, own) for source in sources if (own := source.find(str(wanted))) is not None
        ]
        if len(found) > 1:
            raise StudyError(
                f"The column '{wanted}' is in both {found[0][0].label} and {found[1][0].label}."
            )
        if found:
            return found[0][0].get(found[0][1])
        if wanted in self._entries and not self._is_recipe(self._entries[wanted]):
            return _numeric(self._entries[wanted])
        known = [name for source in sources for name in source.names] or self.names
        raise unknown("column", str(wanted), known, f"in {sources[0].label}" if sources else "")

    def _open(self, file: Any) -> _Source:
        if hasattr(file, "columns"):
            names = {str(name): name for name in file.columns}
            return _Source("the frame", names, lambda name: file[names[name]])
        if not isinstance(file, str | Path):
            raise StudyError(
                f"Data must be a file name, a table of values or a frame, not {file!r:.60}."
            )
        path = (self._folder or Path()) / file
        if re.search(r"[\b\t\n\f\r]", str(file)):
            raise StudyError(f"Write the path {file!r} with / in place of each backslash.")
        if path.suffix.lower() in _PARQUET:
            return _parquet(path)
        if path.suffix.lower() != ".json":
            sheet = Sheet(path, self._wanted)
            return _Source(sheet.label, sheet.names, sheet.column)
        try:
            values = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            raise StudyError(f"Cannot read {path} as JSON: {error}.") from None
        if not isinstance(values, dict):
            raise StudyError(f'{path} must hold one object, such as {{"y": [1, 2]}}.')
        return _Source(
            str(path), values, lambda name: _from_json(values[name], f"{path}, '{name}'")
        )


def _parquet(path: Path) -> _Source:
    import polars as pl

    try:
        frame = pl.read_parquet(path.read_bytes())
    except (OSError, pl.exceptions.PolarsError) as error:
        raise StudyError(f"Cannot read the data file {path}. {first_line(error)}") from None

    if frame.is_empty():
        raise StudyError(f"{path} has no rows.")

    def column(name: str) -> Any:
        def place(position: int) -> str:
            return f"{path}, column '{name}', row {position + 1}"

        cells = frame[name]
        for position in cells.is_null().arg_true():
            raise StudyError(f"{place(position)}: the value is missing.")
        if cells.dtype.is_temporal() or cells.dtype in (pl.Struct, pl.Binary):
            raise StudyError(f"{place(0)}: '{cells[0]}' is not a plain number.")
        if cells.dtype.is_integer():
            return np.array(cells.to_list())  # NumPy has no type for Parquet's widest
        return convert(cells, place) if cells.dtype == pl.String else cells

    return _Source(str(path), frame.columns, column)


def _numeric(value: Any) -> Any:
    """Lists of numbers and series become arrays. All else reaches the model untouched."""
    if isinstance(value, list) or (hasattr(value, "to_numpy") and not hasattr(value, "columns")):
        try:
            array = np.asarray(value)
            if array.dtype.kind == "O" and not any(isinstance(cell, str) for cell in array.flat):
                array = array.astype(float)
        except (ValueError, TypeError):
            return value
        return array if array.dtype.kind in "biuf" else value
    return value


def _from_json(value: Any, label: str) -> Any:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    if not isinstance(value, list) or isinstance(value := _numeric(value), np.ndarray):
        return value
    if not any(isinstance(cell, list | dict) for cell in value):
        # Stan writes "NaN" and "Inf" as text, among numbers.
        gap = "NaN" if any(isinstance(cell, int | float) for cell in value) else "null"
        cells = (gap if cell is None else str(cell) for cell in value)
        return convert(cells, lambda position: f"{label}, value {position + 1}")
    try:
        return np.array(value, float)
    except (ValueError, TypeError):
        raise StudyError(f"{label} is not a rectangular array of numbers.") from None
