"""Find the columns behind each name that a model or an expression asks of the data."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from priors.errors import UNREAD, StudyError, unknown
from sensitivity.study.sources import (
    FILE_SUFFIXES,
    Column,
    Source,
    as_array,
    is_text,
    open_source,
    snapshot,
    text_column,
)
from sensitivity.study.spec import misplaced

_COLUMN_KEYS = ("column", "columns", "levels")
_ENTRY_KEYS = ("file", *_COLUMN_KEYS)
_STUDY_KEYS = {"title", "design", "focus", "exclude"}

# The argument in which a function that returns a PyMC or Bambi model gets all the columns.
TABLE = "data"

Columns = Mapping[str, str | list[str]]


@dataclass(frozen=True)
class Request:
    """What fills a name: one column, several side by side, or the number of their levels."""

    columns: tuple[Column, ...]
    form: Literal["column", "matrix", "count"] = "column"
    given: Any = None
    """Text as it was given outright, which a model may want untouched."""
    key: str | bool = True
    """The column that says what each row of a second file belongs to, or whether to find one."""


class Data:
    """One set of data: files or frames whose columns fill names, and values given outright."""

    def __init__(
        self, given: Any, columns: Columns, folder: Path | None, wanted: Collection[str]
    ) -> None:
        self._folder, self._columns = folder, columns
        self._wanted = {*wanted, *(c for names in columns.values() for c in np.atleast_1d(names))}
        self.sources: list[Source] = []
        self._entries: dict[str, Any] = {}
        self._opened: dict[Any, Source] = {}
        self._given: dict[str, Column] = {}
        if isinstance(given, Mapping):
            self._entries = dict(given)
            files = self._entries.pop("file", []) if "file" not in wanted else []
            for entry in filter(self._is_recipe, self._entries.values()):
                self._wanted.update(
                    c for key in _COLUMN_KEYS for c in np.atleast_1d(entry.get(key, []))
                )
            self._refuse_misplaced()
            self.sources = [
                self._open(file) for file in (files if isinstance(files, list) else [files])
            ]
        elif given is not None:
            self.sources = [self._open(given)]
        self.is_empty = not (self._entries or self.sources)

    @property
    def names(self) -> list[str]:
        return [*self._entries, *(name for source in self.sources for name in source.names)]

    def is_main(self, source: Source) -> bool:
        return self.sources == [source]

    @property
    def has_second_file(self) -> bool:
        return len(self._opened) > 1

    def requests(self, names: Collection[str]) -> dict[str, Request]:
        """What fills those of `names` that the data has."""
        found = {}
        for name in names:
            if name in self._columns:
                found[name] = self._gather(self._columns[name], self.sources)
            elif name in self._entries:
                found[name] = self._entry(name)
            # With both `n` and `N` asked for, a column `N` is not also `n`.
            elif any(s.find(name) not in (None, *self._wanted - {name}) for s in self.sources):
                found[name] = self._gather(name, self.sources)
        return found

    def table(self) -> dict[str, pd.DataFrame]:
        """The one file or frame, if there is one, as the argument `TABLE`."""
        if len(self.sources) != 1:
            return {}
        (source,), columns, unread = self.sources, {}, {}
        for name in source.names:
            try:
                columns[name] = source.get(name).values
            except StudyError as error:
                # The model may not want this column. If it fails, it says why this is missing.
                unread[name] = f"'{name}' could not be read: {error}".removesuffix(".")
        frame = pd.DataFrame({k: v for k, v in columns.items() if np.ndim(v) == 1})
        frame.attrs[UNREAD] = unread
        return {TABLE: frame}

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
            if isinstance(word, str) and not word.lower().endswith(FILE_SUFFIXES):
                raise StudyError(f"In 'data': {misplaced(key)}")

    def _is_recipe(self, entry: Any) -> bool:
        return isinstance(entry, dict) and (
            self._folder is not None or bool(entry.keys() & _ENTRY_KEYS)
        )

    def _entry(self, name: str) -> Request:
        entry = self._entries[name]
        is_path = self._folder is not None and isinstance(entry, str)
        if is_path and entry.lower().endswith(FILE_SUFFIXES):
            entry = {"file": entry}
        if not self._is_recipe(entry):
            return self._outright(name)
        for key in entry.keys() - {*_ENTRY_KEYS, "key"}:
            raise unknown("key", key, (*_ENTRY_KEYS, "key"), f"in data.{name}")
        sources = [self._open(entry["file"])] if "file" in entry else self.sources
        if "levels" in entry:
            return Request(self._gather(entry["levels"], sources).columns, "count")
        only = sources[0].names[0] if "file" in entry and len(sources[0].names) == 1 else name
        found = self._gather(entry.get("columns", entry.get("column", only)), sources)
        return Request(found.columns, found.form, found.given, entry.get("key", True))

    def _outright(self, name: str) -> Request:
        value = self._entries[name]
        if name not in self._given:
            value = self._entries[name] = snapshot(value)
            # The labels of a series say what its rows belong to, as a key does.
            source = None
            if isinstance(value, pd.Series) and is_text(value.index):
                source = Source(f"the series '{name}'", ["index"], lambda _: value.index)
            self._given[name] = (
                text_column(name, value)
                if is_text(value)
                else Column(name, as_array(value), source)
            )
        is_labels = self._given[name].is_text and is_text(value)
        return Request((self._given[name],), given=value if is_labels else None)

    def _gather(self, wanted: str | list[str], sources: list[Source]) -> Request:
        if isinstance(wanted, list):
            parts = (self._gather(name, sources).columns for name in wanted)
            return Request(tuple(column for part in parts for column in part), "matrix")
        holders = [source for source in sources if source.find(str(wanted)) is not None]
        found = [source.get(str(source.find(str(wanted)))) for source in holders]
        if len(found) > 1:
            # Where the other files have one row for each of its values, it is their key.
            found = [c for c in found if not c.can_be_key or pd.Index(c.values).has_duplicates]
            if len(found) != 1 or not found[0].can_be_key:
                raise StudyError(
                    f"The column '{wanted}' is in both {holders[0].label} and {holders[1].label}."
                )
        if found:
            return Request((found[0],))
        if wanted in self._entries and not self._is_recipe(self._entries[wanted]):
            return self._outright(wanted)
        known = [name for source in sources for name in source.names] or self.names
        raise unknown("column", str(wanted), known, f"in {sources[0].label}" if sources else "")

    def _open(self, file: Any) -> Source:
        identity = Path(file) if isinstance(file, str | Path) else id(file)
        if identity not in self._opened:
            self._opened[identity] = open_source(file, self._folder, self._wanted)
        return self._opened[identity]
