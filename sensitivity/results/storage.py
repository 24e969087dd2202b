"""A result as one netCDF file. `docs/results.md` describes the format."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from priors.errors import StudyError, first_line
from runners.interrupts import stop_if_pressed, uninterrupted
from sensitivity.results.disk import ShieldedFile
from sensitivity.results.draws import Draws, Slot

FILE_NAME = "result.nc"
FORMAT_VERSION = 1
_COPIED_AT_ONCE = 2**22
# Draws up to this size are read at once, so that the result no longer depends on its file.
MOST_BYTES_IN_MEMORY = 2**24

Slots = dict[str, dict[int, Slot]]
Contents = tuple[pd.DataFrame, dict[str, pd.DataFrame], dict[str, Any], Draws, Slots]


def write(path: Path, contents: Contents) -> None:
    import h5netcdf

    settings, tables, about, draws, slots = contents
    frames = {"settings": settings} | {f"tables/{name}": table for name, table in tables.items()}
    for kind, each in slots.items():
        rows = [(setting, *slot) for setting, slot in each.items()]
        frames[f"slots/{kind}"] = pd.DataFrame(
            rows, columns=["setting", *Slot._fields], dtype=np.int64
        )
    # Built in memory, the tables cannot meet a full disk. xarray's writer would take a lock on the
    # caller's Dask cluster.
    with h5netcdf.File(image := io.BytesIO(), "w") as file:
        file.attrs.update(format_version=FORMAT_VERSION, about=json.dumps(about))
        for name, frame in frames.items():
            _encode(frame, file.create_group(name))
    path.write_bytes(image.getvalue())
    # The draws may not fit in memory. To HDF5, an interrupt would be a failed write.
    with uninterrupted(), ShieldedFile(path) as shielded, h5netcdf.File(shielded, "r+") as file:
        group = file.create_group("draws")
        group.attrs["identity"] = draws.identity
        for name, vector in (("values", draws.values), ("picks", draws.picks)):
            group.dimensions[f"{name}_index"] = max(vector.size, 1)
            variable = group.create_variable(name, (f"{name}_index",), vector.dtype, fillvalue=None)
            for start in range(0, vector.size, _COPIED_AT_ONCE):
                shielded.check()
                stop_if_pressed()
                part = np.asarray(vector[start : start + _COPIED_AT_ONCE])
                variable[start : start + len(part)] = part


def refuse_newer(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise StudyError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade prior-sensitivity."
        )


def read(path: Path) -> Contents:
    """No file stays open, since Windows would not let it be replaced or deleted."""
    import xarray as xr

    try:
        with (
            path.open("rb") as file,
            xr.open_datatree(file, engine="h5netcdf", decode_cf=False, cache=False) as tree,
        ):
            refuse_newer(path, tree.attrs["format_version"])
            tables = {name: _decode(group) for name, group in tree["tables"].children.items()}
            slots = {
                kind: {row[0]: Slot(*row[1:]) for row in _decode(group).to_numpy().tolist()}
                for kind, group in tree["slots"].children.items()
            }
            draws = _read_draws(path, tree["draws"], os.fstat(file.fileno()))
            return _decode(tree["settings"]), tables, json.loads(tree.attrs["about"]), draws, slots
    except StudyError:
        raise
    except (OSError, KeyError, ValueError) as error:
        raise StudyError(f"There is no readable result at {path}. {first_line(error)}") from None


def _read_draws(path: Path, group: Any, status: os.stat_result) -> Draws:
    identity, vectors = _identity(group, status), (group["values"], group["picks"])
    if sum(vector.nbytes for vector in vectors) <= MOST_BYTES_IN_MEMORY:
        values, picks = (vector.to_numpy() for vector in vectors)
    else:
        values, picks = (_StoredVector(path.absolute(), vector, identity) for vector in vectors)
    return Draws(values, picks, identity)


def _identity(group: Any, status: os.stat_result) -> str:
    """The first release gave draws no identity, so their file's size and time stand for one."""
    return str(group.attrs.get("identity", f"{status.st_size} {status.st_mtime_ns}"))


class _StoredVector:
    """A vector in a result file, which is opened for each slice."""

    def __init__(self, path: Path, vector: Any, identity: str) -> None:
        self._path, self._name, self._identity = path, vector.name, identity
        self.size, self.dtype = vector.size, vector.dtype

    def __getitem__(self, part: slice) -> np.ndarray:
        with self._opened() as group:
            is_same = _identity(group, self._path.stat()) == self._identity
            if not is_same or group[self._name].size < self.size:
                raise StudyError(
                    f"Another result has replaced {self._path} since it was loaded, so its draws "
                    "are gone. Load it again for the new one."
                )
            return np.asarray(group[self._name][part])

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import h5py

        try:
            with h5py.File(self._path, "r", locking=False) as file:
                yield file["draws"]
        except (OSError, KeyError) as error:
            raise StudyError(
                f"The draws of this result were in {self._path}, which can no longer be read. "
                f"{first_line(error)}"
            ) from None


def _encode(frame: pd.DataFrame, group: Any) -> None:
    """Numbers are stored as they are, and text as codes into a list of labels."""
    group.dimensions["row"] = len(frame)
    for number, (name, column) in enumerate(frame.items()):
        attributes, values = {"column": str(name)}, column
        if column.dtype.kind not in "iuf":
            coded = pd.Categorical(
                column, None if column.dtype == "category" else column.dropna().unique()
            )
            codes, labels = coded.codes, coded.categories
            attributes["labels"], values = json.dumps(labels.tolist()), codes.astype(np.int32)
        is_plain = str(name).isidentifier() and name != "row"
        variable = str(name) if is_plain else f"column {number}"
        group.create_variable(variable, ("row",), data=np.asarray(values)).attrs.update(attributes)


def _decode(group: Any) -> pd.DataFrame:
    columns = {}
    for variable in group.data_vars.values():
        values = variable.to_numpy()
        if "labels" in variable.attrs:
            labels = pd.Index(json.loads(variable.attrs["labels"]))
            values = pd.Categorical.from_codes(values, labels)
        columns[variable.attrs["column"]] = values
    return pd.DataFrame(columns, copy=False)
