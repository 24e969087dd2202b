"""Open a data file or a frame, as named columns."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from priors.errors import StudyError
from sensitivity.study.cells import convert, plain
from sensitivity.study.files import ARROW, FOREIGN, PARQUET, WORKBOOKS, read_text
from sensitivity.study.sheets import Sheet

FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", *PARQUET, *ARROW, *WORKBOOKS, *FOREIGN)


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: Any
    """Text is a categorical, which may have unused levels."""
    source: "Source | None" = None
    has_order: bool = False
    """Whether somebody chose the order of its levels."""

    @property
    def is_text(self) -> bool:
        return isinstance(self.values, pd.Categorical)

    @property
    def can_be_key(self) -> bool:
        """Whether it is a row of labels, or of whole numbers."""
        values = self.values
        is_row = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iuf"
        return self.is_text or bool(is_row and (values == np.round(values)).all())

    @property
    def place(self) -> str:
        return f"{self.source.label}, column '{self.name}'" if self.source else f"'{self.name}'"


class Source:
    """Named columns, from a file or a frame. Names match whatever their case and spacing."""

    def __init__(self, label: str, names: Collection[str], read: Callable[[str], Any]) -> None:
        self.label, self.names, self._read = label, [name for name in names if name], read
        self._columns: dict[str, Column] = {}

    def find(self, name: str) -> str | None:
        matches = [own for own in self.names if plain(own) == plain(name)]
        if name not in matches and len(set(matches)) > 1:
            raise StudyError(f"'{name}' could be any of the columns {matches} in {self.label}.")
        return name if name in matches else next(iter(matches), None)

    def get(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._column(name)
        return self._columns[name]

    def _column(self, name: str) -> Column:
        value = cells = self._read(name)
        if hasattr(value, "to_numpy"):
            cells = self._array(name, value.to_numpy())
        elif isinstance(value, np.ndarray):
            cells = self._array(name, value)
        if not isinstance(cells, np.ndarray) or cells.dtype.kind not in "OUT":
            return Column(name, cells, self)
        for row in (row for row, cell in enumerate(cells) if not isinstance(cell, str)):
            raise StudyError(
                f"{self.label}, column '{name}', row {row + 1}: the value is missing or not text."
            )
        return text_column(name, value, self)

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
        return cells.astype(np.int64) if is_whole else cells.copy()


def text_column(name: str, text: Any, source: Source | None = None) -> Column:
    """Labels, with the levels of a pandas categorical or a Polars enum, and else sorted ones."""
    codes, found = pd.factorize(np.asarray(text, object))
    labels = [label_of(label) for label in found]
    dtype, order = getattr(text, "dtype", None), sorted(set(labels))
    has_order = hasattr(getattr(dtype, "categories", None), "to_list")
    if dtype is not None and has_order:
        own = list(dict.fromkeys(map(label_of, dtype.categories)))
        # `astype("category")` sorts what it finds, which says no more than the text does.
        has_order, order = getattr(dtype, "ordered", True) or own != order, own
    values = pd.Categorical.from_codes(pd.Index(order).get_indexer(labels)[codes], order)
    return Column(name, values, source, has_order)


def is_text(value: Any) -> bool:
    """Whether a value given outright is a row of labels."""
    is_row = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) == 1
    return is_row and len(value) > 0 and all(isinstance(cell, str) for cell in value)


def label_of(value: Any) -> str:
    """An accented letter may be stored as one character or as two, and an id as 7 or 7.0."""
    is_whole = isinstance(value, float) and value.is_integer()
    return unicodedata.normalize("NFC", str(int(value) if is_whole else value))


def open_source(file: Any, folder: Path | None, wanted: Collection[str]) -> Source:
    if hasattr(file, "columns"):
        # Grouping a pandas frame leaves the groups' labels in its index.
        index = getattr(getattr(file, "index", None), "name", None)
        frame = file if index is None or index in file.columns else file.reset_index()
        names = {str(name): name for name in frame.columns}
        return Source("the frame", names, lambda name: frame[names[name]])
    if not isinstance(file, str | Path):
        raise StudyError(
            f"Data must be a file name, a table of values or a frame, not {file!r:.60}."
        )
    path = (folder or Path()) / file
    if re.search(r"[\b\t\n\f\r]", str(file)):
        raise StudyError(f"Write the path {file!r} with / in place of each backslash.")
    if path.suffix.lower() in PARQUET + ARROW:
        from sensitivity.study.typed_files import TypedFile

        typed = TypedFile(path)
        return Source(str(path), typed.names, typed.column)
    if path.suffix.lower() != ".json":
        sheet = Sheet(path, wanted)
        return Source(sheet.label, sheet.names, sheet.column)
    try:
        values = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise StudyError(f"Cannot read {path} as JSON: {error}.") from None
    if not isinstance(values, dict):
        raise StudyError(f'{path} must hold one object, such as {{"y": [1, 2]}}.')
    return Source(str(path), values, lambda name: _from_json(values[name], f"{path}, '{name}'"))


def as_array(value: Any) -> Any:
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


def snapshot(value: Any) -> Any:
    """`value` with its arrays copied: a result fits further settings after the caller has gone on."""
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        return value.copy()
    if type(value) is dict:
        return {key: snapshot(part) for key, part in value.items()}
    return type(value)(map(snapshot, value)) if type(value) in (list, tuple) else value


def _from_json(value: Any, label: str) -> Any:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    if not isinstance(value, list) or isinstance(value := as_array(value), np.ndarray):
        return value
    if not any(isinstance(cell, list | dict) for cell in value):
        # Stan writes "NaN" and "Inf" as text, among numbers.
        gap = "NaN" if any(isinstance(cell, int | float) for cell in value) else "null"
        cells = [gap if cell is None else str(cell) for cell in value]
        return convert(
            pa.array(cells, pa.string()), lambda position: f"{label}, value {position + 1}"
        )
    try:
        return np.array(value, float)
    except (ValueError, TypeError):
        raise StudyError(f"{label} is not a rectangular array of numbers.") from None
