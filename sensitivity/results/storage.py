"""A result as one netCDF file. `docs/results.md` describes the format."""

import json
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from priors.errors import StudyError, first_line
from sensitivity.results.draws import Draws, Slot

FILE_NAME = "result.nc"
FORMAT_VERSION = 1
_ENGINE: Any = "h5netcdf"
_COPIED_AT_ONCE = 2**22

Slots = dict[str, dict[int, Slot]]
Contents = tuple[pd.DataFrame, dict[str, pd.DataFrame], dict[str, Any], Draws, Slots]


def write(path: Path, contents: Contents) -> None:
    import h5netcdf
    import xarray as xr

    settings, tables, about, draws, slots = contents
    frames = {"settings": settings} | {f"tables/{name}": table for name, table in tables.items()}
    for kind, each in slots.items():
        rows = [(setting, *slot) for setting, slot in each.items()]
        frames[f"slots/{kind}"] = pd.DataFrame(
            rows, columns=["setting", *Slot._fields], dtype=np.int64
        )
    groups = {name: xr.Dataset(_encode(frame)) for name, frame in frames.items()}
    groups["/"] = xr.Dataset(attrs={"format_version": FORMAT_VERSION, "about": json.dumps(about)})
    xr.DataTree.from_dict(groups).to_netcdf(path, engine=_ENGINE)
    # xarray would hold all the draws in memory to write them.
    with h5netcdf.File(path, "a") as file:
        group = file.create_group("draws")
        for name, vector in (("values", draws.values), ("picks", draws.picks)):
            group.dimensions[f"{name}_index"] = max(vector.size, 1)
            variable = group.create_variable(name, (f"{name}_index",), vector.dtype, fillvalue=None)
            for start in range(0, vector.size, _COPIED_AT_ONCE):
                part = np.asarray(vector[start : start + _COPIED_AT_ONCE])
                variable[start : start + len(part)] = part


def refuse_newer(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise StudyError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade prior-sensitivity."
        )


def read(path: Path) -> Contents:
    import xarray as xr

    with ExitStack() as opened:
        try:
            # An open file keeps its contents, even if another result later takes its name.
            file = opened.enter_context(path.open("rb"))
            tree = xr.open_datatree(file, engine=_ENGINE, decode_cf=False, cache=False)
            opened.callback(tree.close)
            version = tree.attrs["format_version"]
        except (OSError, KeyError, ValueError) as error:
            raise StudyError(
                f"There is no readable result at {path}. {first_line(error)}"
            ) from None
        refuse_newer(path, version)
        draws = Draws(tree["draws"]["values"].variable, tree["draws"]["picks"].variable)
        # HDF5 crashes if it is left to close a Python file after the interpreter has ended.
        weakref.finalize(draws, opened.pop_all().close)
    tables = {name: _decode(group) for name, group in tree["tables"].children.items()}
    slots = {
        kind: {row[0]: Slot(*row[1:]) for row in _decode(group).to_numpy().tolist()}
        for kind, group in tree["slots"].children.items()
    }
    return _decode(tree["settings"]), tables, json.loads(tree.attrs["about"]), draws, slots


def _encode(frame: pd.DataFrame) -> dict[str, Any]:
    """Numbers are stored as they are, and text as codes into a list of labels."""
    variables = {}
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
        variables[variable] = "row", np.asarray(values), attributes
    return variables


def _decode(group: Any) -> pd.DataFrame:
    columns = {}
    for variable in group.data_vars.values():
        values = variable.to_numpy()
        if "labels" in variable.attrs:
            labels = pd.Index(json.loads(variable.attrs["labels"]))
            values = pd.Categorical.from_codes(values, labels)
        columns[variable.attrs["column"]] = values
    return pd.DataFrame(columns, copy=False)
