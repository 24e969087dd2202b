"""Finished chunks on disk, so that a run can go on where it stopped, or grow.

A chunk is a NumPy archive of fits. Each fit has a key that names everything it depends on.
"""

import json
import math
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from priors.errors import StudyError
from priors.identity import digest
from runners.draws import Outcome
from sensitivity.engine.fit import Fit, Fitted
from sensitivity.engine.rounding import Grid
from sensitivity.results.folder import Folder, read_json
from sensitivity.results.storage import FORMAT_VERSION, refuse_newer
from sensitivity.stats.estimate import Estimate
from sensitivity.study.sparing import LARGE

_CHUNK_NAME = re.compile(r"[0-9a-f]{32}\.npz")
_DAMAGE = (
    OSError,
    ValueError,
    KeyError,
    EOFError,
    NotImplementedError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


class Entry(NamedTuple):
    result: Fitted
    summaries: str
    """Names the quantities and the evidence that were computed of the draws."""


class Checkpoint:
    def __init__(self, folder: Folder, fresh: bool) -> None:
        self._folder, self._chunks = folder, folder.state / "chunks"
        self._path = folder.state / "study.json"
        self._chunks.mkdir(exist_ok=True)
        files = sorted(path for path in self._chunks.iterdir() if _CHUNK_NAME.fullmatch(path.name))
        for path in (*files, self._path) if fresh else ():
            path.unlink(missing_ok=True)
        self._manifest = read_json(self._path) or {
            "format_version": FORMAT_VERSION,
            "inputs": {},
            "anchors": {},
        }
        refuse_newer(folder.path, self._manifest["format_version"])
        self._files: dict[str, Path] = {}
        for path in files if not fresh else ():
            try:
                with np.load(path) as archive:
                    self._files |= dict.fromkeys(json.loads(archive["fits"].tobytes()), path)
            except _DAMAGE:
                path.unlink()

    def insist_on(self, inputs: Mapping[str, str]) -> None:
        """Refuse to go on if any of these named fingerprints differs from an earlier run's."""
        before = self._manifest["inputs"]
        changed = [name for name, value in inputs.items() if before.get(name, value) != value]
        # A change of data or code also changes the compiled model; name the cause.
        causes = [name for name in changed if not name.startswith("the compiled")] or changed[:1]
        if causes and self._files:
            raise StudyError(
                f"Since the run in {self._folder.path}, there is a change in {', '.join(causes)}, "
                "so its draws cannot be reused. Start afresh with --fresh (fresh=True in Python), "
                "or choose another folder."
            )
        self._update("inputs", inputs)

    def coordinates(self, model: str, fit: Callable[[], Any]) -> Any:
        """The arrays behind a model's coordinates. Its stored positions are in these."""
        if model not in self._manifest.setdefault("coordinates", {}):
            self._update("coordinates", {model: [each.tolist() for each in fit()]})
        return list(map(np.array, self._manifest["coordinates"][model]))

    def first_anchors(self, group: str, sampled: list[int]) -> list[int]:
        """The rows that a pooled group found sampled when it was first seen.

        They are written down, so that an interrupted run takes the same path when it goes on.
        """
        if group not in self._manifest["anchors"]:
            self._update("anchors", {group: sampled})
        return list(self._manifest["anchors"][group])

    @property
    def has_fits(self) -> bool:
        return bool(self._files)

    def __contains__(self, key: str) -> bool:
        return key in self._files

    def read(self, keys: list[str]) -> dict[str, Entry]:
        """Those of the entries that are there and whole; the archive's checksums tell."""
        entries: dict[str, Entry] = {}
        for path in {self._files[key] for key in keys if key in self._files}:
            try:
                with np.load(path) as archive:
                    vectors = dict(archive)
                fits = json.loads(vectors["fits"].tobytes())
                entries |= {key: _decode(fits[key], vectors) for key in keys if key in fits}
            except _DAMAGE:
                path.unlink(missing_ok=True)
        return entries

    def write(self, results: Mapping[str, Fitted], summaries: str) -> None:
        # Arrays of a kind are joined, since each member of an archive costs time.
        arrays, sizes, fits = defaultdict(list), Counter[str](), {}
        for key, result in results.items():
            fit, places = result.fit, {}
            for name, array in _arrays(result).items():
                places[name] = sizes[name], array.shape
                arrays[name].append(array)
                sizes[name] += array.size
            facts = list(fit.flags.items()), fit.evidence, fit.outcome, fit.method
            fits[key] = *facts, result.is_compared, summaries, places
        vectors = {name: np.concatenate(parts, None) for name, parts in arrays.items()}
        vectors["fits"] = np.frombuffer(json.dumps(fits).encode(), np.uint8)
        is_large = any(each.grid or len(each.fit["mean"]) > LARGE for each in results.values())
        path = self._chunks / f"{digest(list(results))}.npz"
        with self._folder.replacing(path) as partial:
            _save(partial, vectors, zipfile.ZIP_DEFLATED if is_large else zipfile.ZIP_STORED)
        self._files |= dict.fromkeys(results, path)

    def _update(self, section: str, values: Mapping[str, Any]) -> None:
        self._manifest[section] |= values
        self._folder.write_json(self._path, self._manifest)


def _save(path: Path, vectors: Mapping[str, np.ndarray], compression: int) -> None:
    """NumPy's own compression takes five times as long, and gains little more."""
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        for name, vector in vectors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, vector)


def _arrays(result: Fitted) -> dict[str, np.ndarray]:
    found = {name: getattr(result, name) for name in ("positions", "ends", "picks", "unthinned")}
    # Values can be made again from positions.
    found["values"] = result.values if result.positions is None else None
    found |= {"table": result.fit.table, "sketch": result.fit.sketch}
    if result.grid and result.positions is not None:
        found["positions"], codes = result.grid.split(result.positions)
        # The high bytes hardly vary, and compress well apart from the low ones.
        found |= {"high": (codes >> 8).astype(np.int8), "low": codes.astype(np.uint8)}
        found["grid"] = np.stack(result.grid)
    return {name: array for name, array in found.items() if array is not None}


def _decode(record: list[Any], vectors: Mapping[str, np.ndarray]) -> Entry:
    flags, evidence, outcome, method, is_compared, summaries, places = record
    arrays = {
        name: vectors[name][start : start + math.prod(shape)].reshape(shape)
        for name, (start, shape) in places.items()
    }
    flags = {place: tuple(flag) for place, flag in flags}
    fit = Fit(arrays.pop("table"), flags, Estimate(*evidence), Outcome(*outcome), method)
    fit.sketch = arrays.pop("sketch", None)
    if grid := Grid(*arrays.pop("grid")) if "grid" in arrays else None:
        codes = 256 * arrays.pop("high").astype(np.int16) + arrays.pop("low")
        arrays["positions"] = grid.joined(arrays["positions"], codes)
    return Entry(Fitted(fit, **arrays, is_compared=is_compared, grid=grid), summaries)
