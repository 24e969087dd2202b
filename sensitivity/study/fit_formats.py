"""Read a finished fit, in the forms that samplers leave it in."""

import glob
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from priors.errors import StudyError, first_line
from priors.model import Labels
from sensitivity.study import cmdstan
from sensitivity.study.cells import plain
from sensitivity.study.files import FOREIGN
from sensitivity.study.sources import Source, open_source

FORMS = (
    "a NumPyro MCMC, an ArviZ DataTree or its netCDF file, CmdStan's CSV files, a table with a "
    "row for each draw, or a dict of arrays with axes (chain, draw, ...)"
)
_NETCDF = (".nc", ".nc4", ".netcdf", ".h5", ".hdf5")
_CHAIN = (".chain", "chain", "chain__")
_ORDER = (".iteration", "iteration", "iter__", ".draw", "draw", "draw__")
# As in b[2,1], b.2.1 or r_county[Cook,Intercept].
_ELEMENT = re.compile(r"(.+?)(?:\[(.+)\]|\.(\d+(?:\.\d+)*)\.?)")
_FROM_ONE = "Elements are counted from 0, so {0}[0] is the first of '{0}', which the fit numbers 1."


@dataclass(frozen=True)
class Stored:
    """A fit as it was found. Each array should have the axes (chain, draw, ...)."""

    origin: str
    arrays: Mapping[str, Any]
    divergences: int = 0
    log_likelihood: Sequence[Any] = ()
    labels: Labels = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def read_fit(fit: Any, folder: Path | None, wanted: Collection[str] | None) -> Stored:
    """Large variables that are not `wanted` may be left unread, as None."""
    if hasattr(fit, "get_samples"):
        return _of_mcmc(fit)
    if hasattr(fit, "runset"):
        fit = list(fit.runset.csv_files)
    if isinstance(fit, str | os.PathLike):
        fit = [fit]
    if isinstance(fit, list | tuple) and fit and all(isinstance(x, str | os.PathLike) for x in fit):
        return _of_files([path for name in fit for path in _paths(name, folder)], wanted)
    if hasattr(fit, "columns"):
        frame = (
            fit.reset_index() if "chain" in getattr(getattr(fit, "index", 0), "names", ()) else fit
        )
        return _of_table(open_source(frame, None, ()), "a table")
    if hasattr(fit, "data_vars") or hasattr(fit, "groups"):
        return _of_tree(fit, "an ArviZ DataTree", wanted)
    if isinstance(fit, Mapping):
        return Stored("arrays", {str(name): array for name, array in fit.items()})
    raise StudyError(f"The posterior must be {FORMS}, not {fit!r:.60}.")


def _of_mcmc(mcmc: Any) -> Stored:
    if getattr(mcmc, "last_state", True) is None:
        raise StudyError("The MCMC object under 'posterior' has no draws. Call its run first.")
    diverging = mcmc.get_extra_fields().get("diverging", 0)
    return Stored("a NumPyro MCMC", mcmc.get_samples(group_by_chain=True), int(np.sum(diverging)))


def _paths(name: str | os.PathLike[str], folder: Path | None) -> list[Path]:
    path = (folder or Path()) / name
    if path.is_file():
        return [path]
    pattern = Path(glob.escape(str(path)), "*.csv") if path.is_dir() else name
    root = None if path.is_dir() else folder
    if not (found := sorted(glob.glob(str(pattern), root_dir=root))):  # noqa: PTH207
        raise StudyError(f"Cannot read the posterior {path}: there is no such file.")
    return [(root or Path()) / each for each in found]


def _of_files(paths: list[Path], wanted: Collection[str] | None) -> Stored:
    if len({path.resolve() for path in paths}) < len(paths):
        raise StudyError("A file is named twice under 'posterior', and would count as two chains.")
    fits = [_of_file(path, wanted) for path in paths]
    first = fits[0]
    if len(fits) == 1:
        return first
    for path, other in zip(paths, fits, strict=True):
        if _layout(other) != _layout(first):
            raise StudyError(
                f"{path} and {paths[0]} differ in their variables or their number of draws, so "
                "they are not chains of one finished fit."
            )
    return replace(
        first,
        origin=f"{len(paths)} files from {paths[0].name} to {paths[-1].name}",
        arrays={
            name: None if array is None else np.concatenate([fit.arrays[name] for fit in fits])
            for name, array in first.arrays.items()
        },
        divergences=sum(fit.divergences for fit in fits),
        log_likelihood=[
            np.concatenate(each) for each in zip(*(f.log_likelihood for f in fits), strict=False)
        ],
    )


def _layout(fit: Stored) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(array)[1:] for name, array in fit.arrays.items()}


def _of_file(path: Path, wanted: Collection[str] | None) -> Stored:
    suffix = path.suffix.lower()
    if suffix in _NETCDF:
        import xarray

        try:
            with xarray.open_datatree(path, engine="h5netcdf") as tree:
                return _of_tree(tree, path.name, wanted)
        except OSError as error:
            raise StudyError(f"Cannot read {path} as netCDF. {first_line(error)}") from None
    if suffix in FOREIGN or suffix == ".json":
        raise StudyError(f"Cannot read the posterior {path}. It must be {FORMS}.")
    if suffix == ".csv" and cmdstan.is_output(path):
        return _of_cmdstan(path)
    return _of_table(open_source(path, None, (*_CHAIN, *_ORDER, *(wanted or ()))), path.name)


def _of_tree(tree: Any, origin: str, wanted: Collection[str] | None) -> Stored:
    def group(name: str) -> dict[str, Any]:
        variables = getattr(getattr(tree, name, None), "data_vars", {})
        return {str(key): value for key, value in variables.items()}

    def ordered(variable: Any) -> Any:
        if not {"chain", "draw"} <= set(variable.dims):
            raise StudyError(
                f"In {origin}, '{variable.name}' has the dimensions {variable.dims}, and needs "
                "chain and draw among them."
            )
        return variable.transpose("chain", "draw", ...)

    if not (variables := group("posterior") or dict(getattr(tree, "data_vars", {}))):
        raise StudyError(f"There is no posterior group in {origin}.")
    read = {k: ordered(v) for k, v in variables.items() if wanted is None or k in wanted}
    labels: Labels = {
        name: {
            axis: list(map(str, variable[dimension].values))
            for axis, dimension in enumerate(variable.dims[2:])
            if variable[dimension].dtype.kind in "OUT"
        }
        for name, variable in read.items()
    }
    terms = group("log_likelihood").values() if wanted is None else ()
    return Stored(
        origin,
        dict.fromkeys(variables) | {name: each.to_numpy() for name, each in read.items()},
        int(np.sum(np.asarray(group("sample_stats").get("diverging", 0)))),
        [ordered(each).to_numpy() for each in terms],
        labels,
    )


def _of_cmdstan(path: Path) -> Stored:
    arrays = cmdstan.read_draws(path)
    vectors = [name for name, array in arrays.items() if array.ndim > 2]
    notes = tuple(_FROM_ONE.format(name) for name in vectors[:1])
    return Stored(path.name, arrays, int(np.sum(arrays.get("divergent__", 0))), notes=notes)


def _of_table(table: Source, origin: str) -> Stored:
    """A row for each draw, as R's `as_draws_df` and coda's `as.matrix` give."""
    if ".log_weight" in table.names:
        raise StudyError(f"The draws in {table.label} have weights. Resample them first.")
    columns = {name: table.get(name).values for name in table.names}
    chain, order = (
        next((own for name in names for own in columns if own.lower() == name), None)
        for names in (_CHAIN, _ORDER)
    )
    count = len(next(iter(columns.values()), ()))
    chains = pd.factorize(columns[chain], sort=True)[0] if chain else np.zeros(count, int)
    if len(set(sizes := np.bincount(chains).tolist())) != 1:
        raise StudyError(f"The chains in {table.label} differ in length: {sizes[:8]}.")
    rows = np.lexsort([columns[order] if order and chain else np.arange(count), chains])
    elements: dict[str, dict[tuple[str, ...], np.ndarray]] = {}
    for name, values in columns.items():
        if name.lower() in (*_CHAIN, *_ORDER) or plain(name) == plain("Unnamed: 0"):
            continue
        if isinstance(values, pd.Categorical):
            values = np.full(count, np.nan)
        if np.ndim(values) != 1:
            raise StudyError(f"In {table.label}, the column '{name}' must hold one number a row.")
        parts = _ELEMENT.fullmatch(name)
        index = () if not parts else parts[2].split(",") if parts[2] else parts[3].split(".")
        # R's names may hold dots and colons, which no expression could refer to.
        site = re.sub(r"\W", "_", parts[1] if parts else name)
        own = elements.setdefault(site, {})
        if (key := tuple(map(str.strip, index))) in own or any(len(k) != len(key) for k in own):
            raise StudyError(f"In {table.label}, '{name}' clashes with another column of '{site}'.")
        own[key] = values[rows].reshape(len(sizes), -1)
    arrays, from_one = {}, []
    labels: Labels = {}
    for site, own in elements.items():
        axes = [_axis(list(dict.fromkeys(axis))) for axis in zip(*own, strict=True)]
        places = [{label: i for i, label in enumerate(axis)} for axis in axes]
        arrays[site] = np.full((len(sizes), sizes[0], *map(len, axes)), np.nan)
        for key, values in own.items():
            arrays[site][:, :, *map(dict.get, places, key)] = values
        labels[site] = {i: axis for i, axis in enumerate(axes) if not axis[0].isdecimal()}
        from_one += [site] * any(axis[0] == "1" for axis in axes)
    notes = tuple(_FROM_ONE.format(site) for site in from_one[:1])
    divergences = int(np.sum(arrays.get("divergent__", 0)))
    return Stored(origin, arrays, divergences, labels=labels, notes=notes)


def _axis(labels: list[str]) -> list[str]:
    return sorted(labels, key=int) if all(map(str.isdecimal, labels)) else labels
