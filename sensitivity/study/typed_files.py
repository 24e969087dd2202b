"""Read Parquet and Feather files. Only the columns that are used get into memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather, parquet, types

from priors.errors import StudyError, first_line
from sensitivity.study.cells import convert
from sensitivity.study.files import PARQUET

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class TypedFile:
    def __init__(self, path: Path) -> None:
        self._path, self._is_parquet = path, path.suffix.lower() in PARQUET
        with self._opened() as file:
            schema = (
                parquet.read_schema(file) if self._is_parquet else pa.ipc.open_file(file).schema
            )
        self.names: list[str] = schema.names

    def column(self, name: str) -> Any:
        def place(position: int) -> str:
            return f"{self._path}, column '{name}', row {position + 1}"

        field, cells = self._read(name)
        if cells.null_count:
            raise StudyError(
                f"{place(pc.index(cells.is_null(), True).as_py())}: the value is missing."
            )
        kind = cells.type
        if types.is_dictionary(kind):
            kind = pa.large_string() if kind.value_type in _TEXT else kind.value_type
            cells = cells.cast(pa.dictionary(pa.int32(), kind))
            if kind in _TEXT:
                is_enum = any(key.startswith(b"_PL_ENUM") for key in field.metadata or ())
                labels = cells.to_pandas()
                return labels.cat.as_ordered() if is_enum else labels.astype(object)
            cells = cells.cast(kind)
        if types.is_temporal(kind) or types.is_struct(kind) or kind in _BYTES:
            raise StudyError(f"{place(0)}: '{cells[0].as_py()}' is not a plain number.")
        if kind in _TEXT:
            return convert(cells.cast(pa.large_string()), place)
        return _as_array(cells)

    def _read(self, name: str) -> tuple[pa.Field, pa.ChunkedArray]:
        if self.names.count(name) > 1:
            raise StudyError(f"{self._path} has two columns named '{name}'.")
        with self._opened() as file:
            if self._is_parquet:
                table = parquet.ParquetFile(file).read([name], use_threads=False)
            else:
                table = feather.read_table(file, [name], use_threads=False)
        if not len(table):
            raise StudyError(f"{self._path} has no rows.")
        return table.field(name), table[name]

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            # Given a name, Arrow would also take it for an address.
            with self._path.open("rb") as file:
                yield file
        except (OSError, pa.ArrowException) as error:
            raise StudyError(
                f"Cannot read the data file {self._path}. {first_line(error)}"
            ) from None


def _as_array(cells: pa.ChunkedArray) -> np.ndarray:
    """Lists of one length become a further axis, with no array for each row on the way."""
    shape, inner = [len(cells)], cells
    while (
        isinstance(inner.type, _LISTS) and len(lengths := pc.list_value_length(inner).unique()) == 1
    ):
        shape, inner = [*shape, lengths[0].as_py()], pc.list_flatten(inner)
    if types.is_integer(inner.type) or types.is_floating(inner.type) or inner.type == pa.bool_():
        return inner.to_numpy().reshape(shape)
    return np.fromiter(cells.to_pylist(), object, len(cells))
