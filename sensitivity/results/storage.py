"""A result as one netCDF file. `docs/results.md` describes the format."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from priors.errors import StudyError, first_line
from runners.interrupts import stop_if_pressed, uninterrupted
from sensitivity.results.about import About
from sensitivity.results.disk import ShieldedFile
from sensitivity.results.draws import COPIED_AT_ONCE, VECTORS, Draws, Slot

FILE_NAME = "result.nc"
FORMAT_VERSION = 2
# Draws up to this size are read at once, so that the result no longer depends on its file.
MOST_BYTES_IN_MEMORY = 2**24
_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable."

Slots = dict[str, dict[int, Slot]]
Contents = tuple[pd.DataFrame, dict[str, pd.DataFrame], About, Draws, Slots]


def write(path: Path, contents: Contents) -> None:
    # netCDF-4 is HDF5 with named dimensions. h5netcdf takes five times as long over each variable,
    # and xarray's writer would take a lock on the caller's Dask cluster.
    import h5py

    settings, tables, about, draws, slots = contents
    frames = {kind: _slot_table(each) for kind, each in slots.items()}
    # Built in memory, the tables cannot meet a full disk.
    with h5py.File(image := io.BytesIO(), "w", track_order=True) as file:
        file.attrs.update(format_version=FORMAT_VERSION, about=json.dumps(about))
        _encode(settings, file.create_group("settings", track_order=True))
        for parent, each in (("tables", tables), ("slots", frames)):
            group = file.create_group(parent, track_order=True)
            for name, frame in each.items():
                _encode(frame, group.create_group(name, track_order=True))
    path.write_bytes(image.getbuffer())
    image.close()
    # The draws may not fit in memory. To HDF5, an interrupt would be a failed write.
    with uninterrupted(), ShieldedFile(path) as shielded, h5py.File(shielded, "r+") as file:
        group = file.create_group("draws", track_order=True)
        group.attrs["identity"] = draws.identity
        for name, vector in draws.vectors.items():
            dimension = _add_dimension(group, f"{name}_index", vector.size)
            variable = _add_variable(group, name, dimension, vector.dtype)
            for start in range(0, vector.size, COPIED_AT_ONCE):
                shielded.check()
                stop_if_pressed()
                part = slice(start, min(start + COPIED_AT_ONCE, vector.size))
                variable[part] = draws.part(name, part)


def _slot_table(slots: dict[int, Slot]) -> pd.DataFrame:
    rows = [(setting, *slot) for setting, slot in slots.items()]
    return pd.DataFrame(rows, columns=["setting", *Slot._fields], dtype=np.int64)


def _add_dimension(group: Any, name: str, length: int) -> Any:
    """To netCDF, a length of 0 means unlimited."""
    dimension = group.create_dataset(name, (length,), "f4", maxshape=None if length else (None,))
    dimension.make_scale(f"{_ONLY_A_DIMENSION}{length:10}")
    return dimension


def _add_variable(group: Any, name: str, dimension: Any, dtype: np.dtype) -> Any:
    limit = None if len(dimension) else (None,)
    variable = group.create_dataset(name, dimension.shape, dtype, maxshape=limit)
    variable.dims[0].attach_scale(dimension)
    return variable


def refuse_newer(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise StudyError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade prior-sensitivity."
        )


def read(path: Path) -> Contents:
    """No file stays open, since Windows would not let it be replaced or deleted."""
    # xarray would take ten times as long, most of it to work out dimensions.
    import h5py

    try:
        with path.open("rb") as file, h5py.File(file, "r") as root:
            refuse_newer(path, np.asarray(root.attrs["format_version"]).item())
            tables = {name: _decode(group) for name, group in root["tables"].items()}
            # Version 1 lacks the last field of a slot, whose default is right for it.
            slots = {
                kind: {row[0]: Slot(*row[1:]) for row in _decode(group).to_numpy().tolist()}
                for kind, group in root["slots"].items()
            }
            draws = _read_draws(path, root["draws"], os.fstat(file.fileno()))
            return _decode(root["settings"]), tables, json.loads(root.attrs["about"]), draws, slots
    except StudyError:
        raise
    except (OSError, KeyError, ValueError) as error:
        raise StudyError(f"There is no readable result at {path}. {first_line(error)}") from None


def _read_draws(path: Path, group: Any, status: os.stat_result) -> Draws:
    identity = _identity(group, status)
    # Version 1 has no vector of float32.
    vectors = {name: group[name] for name in VECTORS if name in group}
    if sum(vector.nbytes for vector in vectors.values()) <= MOST_BYTES_IN_MEMORY:
        return Draws({name: vector[:] for name, vector in vectors.items()}, identity)
    extents = {name: _Extent(vector.size, vector.dtype) for name, vector in vectors.items()}
    return _StoredDraws(path.absolute(), extents, identity)


def _identity(group: Any, status: os.stat_result) -> str:
    """The first release gave draws no identity, so their file's size and time stand for one."""
    return str(group.attrs.get("identity", f"{status.st_size} {status.st_mtime_ns}"))


class _Extent(NamedTuple):
    size: int
    dtype: np.dtype


class _StoredDraws(Draws):
    """The draws in a result file, which is open only while they are being read."""

    def __init__(self, path: Path, extents: dict[str, _Extent], identity: str) -> None:
        super().__init__(extents, identity)
        self._path, self._datasets = path, dict[str, Any]()

    def part(self, vector: str, part: slice) -> np.ndarray:
        with self.opened(), self._reading():
            return np.asarray(self._datasets[vector][part])

    @contextmanager
    def opened(self) -> Iterator[None]:
        import h5py

        with ExitStack() as closing:
            if not self._datasets:
                with self._reading():
                    file = closing.enter_context(h5py.File(self._path, "r", locking=False))
                    self._datasets = self._own_datasets(file["draws"])
                closing.callback(self._datasets.clear)
            yield

    def _own_datasets(self, group: Any) -> dict[str, Any]:
        if _identity(group, self._path.stat()) != self.identity or any(
            group[name].size < extent.size for name, extent in self.vectors.items()
        ):
            raise StudyError(
                f"Another result has replaced {self._path} since it was loaded, so its draws "
                "are gone. Load it again for the new one."
            )
        return {name: group[name] for name in self.vectors}

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError) as error:
            raise StudyError(
                f"The draws of this result were in {self._path}, which can no longer be read. "
                f"{first_line(error)}"
            ) from None


def _encode(frame: pd.DataFrame, group: Any) -> None:
    """Numbers are stored as they are, and text as codes into a list of labels."""
    rows = _add_dimension(group, "row", len(frame))
    for number, (name, column) in enumerate(frame.items()):
        attributes, values = {"column": str(name)}, column
        if column.dtype.kind not in "iuf":
            coded = pd.Categorical(
                column, None if column.dtype == "category" else column.dropna().unique()
            )
            codes, labels = coded.codes, coded.categories
            attributes["labels"], values = json.dumps(labels.tolist()), codes
        is_plain = str(name).isidentifier() and name != "row"
        values = np.asarray(values)
        variable = _add_variable(
            group, name if is_plain else f"column {number}", rows, values.dtype
        )
        variable[:] = values
        variable.attrs.update(attributes)


def _decode(group: Any) -> pd.DataFrame:
    columns = {}
    for variable in (variable for variable in group.values() if "column" in variable.attrs):
        values = variable[:]
        if "labels" in variable.attrs:
            labels = pd.Index(json.loads(variable.attrs["labels"]))
            values = pd.Categorical.from_codes(values, labels)
        columns[variable.attrs["column"]] = values
    return pd.DataFrame(columns, copy=False)
