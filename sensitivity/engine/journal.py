"""Finished chunks on disk, so that a run can go on where it stopped, or grow.

A chunk is a NumPy archive of fits. Each fit has a key that names everything it depends on.
"""

import json
import math
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from priors.errors import StudyError
from priors.identity import digest
from runners.chains import Outcome
from sensitivity.engine.fit import Evidence, Fit
from sensitivity.results.folder import Folder, read_json
from sensitivity.results.storage import FORMAT_VERSION, refuse_newer

_CHUNK_NAME = re.compile(r"[0-9a-f]{32}\.npz")
_DAMAGE = (
    OSError,
    ValueError,
    KeyError,
    EOFError,
    NotImplementedError,
    RuntimeError,
    zipfile.BadZipFile,
)


@dataclass
class Entry:
    """A fit, with its positions if it was sampled or its picks if it was reweighted. `report`
    names the quantities and the evidence that were computed of it."""

    fit: Fit
    draws: np.ndarray | None
    report: str = ""


class Journal:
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

    def first_anchors(self, group: str, sampled: list[int]) -> list[int]:
        """The rows that a pooled group found sampled when it was first seen.

        They are written down, so that an interrupted run takes the same path when it goes on.
        """
        if group not in self._manifest["anchors"]:
            self._update("anchors", {group: sampled})
        return list(self._manifest["anchors"][group])

    def __contains__(self, key: str) -> bool:
        return key in self._files

    def read(self, keys: list[str]) -> dict[str, Entry]:
        """Those of the entries that are there and whole; the archive's checksums tell."""
        entries: dict[str, Entry] = {}
        for path in {self._files[key] for key in keys if key in self._files}:
            try:
                with np.load(path) as archive:
                    fits = json.loads(archive["fits"].tobytes())
                    columns, draws = archive["columns"], archive["draws"]
                entries |= {key: _decode(fits[key], columns, draws) for key in keys if key in fits}
            except _DAMAGE:
                path.unlink(missing_ok=True)
        return entries

    def write(self, entries: Mapping[str, Entry]) -> None:
        fits, columns, draws = {}, _Packer(), _Packer()
        for key, entry in entries.items():
            fit = entry.fit
            fits[key] = {
                "method": fit.method,
                "report": entry.report,
                "flags": list(fit.flags.items()),
                "evidence": vars(fit.evidence),
                "outcome": vars(fit.outcome),
                "names": list(fit.columns),
                "columns": columns.add(np.array(list(fit.columns.values()))),
                "draws": None if entry.draws is None else draws.add(entry.draws),
            }
        text = np.frombuffer(json.dumps(fits).encode(), np.uint8)
        path = self._chunks / f"{digest(*entries)}.npz"
        with self._folder.replacing(path) as partial:
            np.savez(partial, fits=text, columns=columns.joined(), draws=draws.joined())
        self._files |= dict.fromkeys(entries, path)

    def _update(self, section: str, values: Mapping[str, Any]) -> None:
        self._manifest[section] |= values
        self._folder.write_json(self._path, self._manifest)


class _Packer:
    """Joins many arrays into one vector, since each member of an archive costs time."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []
        self._size = 0

    def add(self, array: np.ndarray) -> list[int]:
        """The array's start in the vector, followed by its shape."""
        self._parts.append(array.ravel())
        self._size += array.size
        return [self._size - array.size, *array.shape]

    def joined(self) -> np.ndarray:
        return np.concatenate(self._parts or [[]])


def _unpacked(vector: np.ndarray, start: int, *shape: int) -> np.ndarray:
    return vector[start : start + math.prod(shape)].reshape(shape)


def _decode(record: dict[str, Any], columns: np.ndarray, draws: np.ndarray) -> Entry:
    fit = Fit(
        dict(zip(record["names"], _unpacked(columns, *record["columns"]), strict=True)),
        {place: tuple(flag) for place, flag in record["flags"]},
        Evidence(**record["evidence"]),
        Outcome(**record["outcome"]),
        record["method"],
    )
    return Entry(fit, record["draws"] and _unpacked(draws, *record["draws"]), record["report"])
