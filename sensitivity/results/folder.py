"""An output folder: used by one run at a time, and holding files that are whole or absent.

It lists a fingerprint of each file that it writes, and replaces or moves no other.
"""

import hashlib
import itertools
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from priors.errors import StudyError
from runners.interrupts import uninterrupted
from sensitivity.results import seal
from sensitivity.results.disk import writing_to

STATE = ".sensitivity"
SUPERSEDED = "superseded"
PAGE = "report.html"
_FINGERPRINTED_BYTES = 2**22


class Folder:
    """Enter it to take the lock, which the system releases if the process dies.

    Files listed in another `ledger` are not a run's, so a run neither replaces nor moves them.
    """

    def __init__(self, path: str | os.PathLike[str], ledger: str = "written") -> None:
        self.path = Path(path)
        self.state = self.path / STATE
        self._scratch, self._ledger = self.state / "partial", self.state / f"{ledger}.json"
        self._lock = FileLock(self.state / "lock", timeout=0, thread_local=False)
        self._stage, self._is_runs = self._scratch / "staged", ledger == "written"
        self.staged: dict[str, str] = {}
        """The fingerprint of each file that waits for `publish`."""

    def __enter__(self) -> Self:
        try:
            self.state.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise StudyError(
                f"Another run is using {self.path}. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise StudyError(f"Cannot use {self.path} for the results: {error.strerror}.") from None
        shutil.rmtree(self._scratch, ignore_errors=True)
        with writing_to(self.path):
            self._stage.mkdir(parents=True)
        self._written: dict[str, list[str]] = read_json(self._ledger)
        if self._is_runs and seal.stamp_in(self.path / PAGE) is not None:
            self._written[PAGE] = [_fingerprint(self.path / PAGE)]
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._lock.release()

    def claim(self, names: Iterable[str]) -> None:
        """Refuse to go on if one of these names is taken by somebody else's file."""
        for name in names:
            if not self._is_ours(name):
                _claim_alone(self.path / name)

    def written_in(self, subfolder: str) -> list[str]:
        """The names that earlier runs wrote there."""
        return [name for name in self._written if name.startswith(f"{subfolder}/")]

    def own_files(self) -> dict[str, str]:
        """The fingerprint of each file that is still as it was written."""
        return {n: _fingerprint(self.path / n) for n in self._written if self._is_ours(n)}

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a path to write to. It takes the place of `name` in `publish`."""
        self.claim([name])
        with writing_to(self.path / name):
            (self._stage / name).parent.mkdir(exist_ok=True)
            yield self._stage / name
        self.staged[name] = _fingerprint(self._stage / name)

    def place_of(self, name: str) -> Path:
        """Where the newest file of that name lies for now."""
        return (self._stage if name in self.staged else self.path) / name

    def publish(self, stale: Sequence[str] = ()) -> None:
        """Put the written files in place of the `stale`, and keep those that nothing replaces.

        All stale files leave before a new one arrives, so even a kill neither loses nor mixes any.
        """
        with uninterrupted():
            own = self.own_files()
            # Both versions are ours, since the process may die on either side of the renaming.
            for name, new in self.staged.items():
                self._written[name] = [own.get(name, new), new]
            self.write_json(self._ledger, self._written)
            places = (self.path / SUPERSEDED / str(number) for number in itertools.count(1))
            aside = next(place for place in places if not os.path.lexists(place))
            moves = [(self.path / name, aside / name) for name in stale]
            moves += [(self._stage / name, self.path / name) for name in self.staged]
            try:
                with writing_to(self.path):
                    _move_all(moves)
                for name in self.staged.keys() & stale:
                    (aside / name).unlink()
            finally:
                for file in (place / name for name in stale for place in (aside, self.path)):
                    self._remove_empty_parents(file)
            if set(stale) - self.staged.keys():
                logging.getLogger("sensitivity").warning(
                    "Files of another run, which this one does not replace, are now in %s.", aside
                )
            self.staged = {}

    @contextmanager
    def replacing(self, final: Path) -> Iterator[Path]:
        """Yield a path to write to. It takes the place of `final` when the block ends."""
        partial = self._scratch / final.name
        with writing_to(final):
            yield partial
            partial.replace(final)

    def write_json(self, path: Path, content: object) -> None:
        with self.replacing(path) as partial:
            partial.write_text(json.dumps(content), "utf-8")

    def _remove_empty_parents(self, file: Path) -> None:
        for parent in itertools.takewhile(lambda parent: parent != self.path, file.parents):
            if parent.is_dir() and not parent.is_symlink() and not any(parent.iterdir()):
                parent.rmdir()

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        is_inside = path.resolve().is_relative_to(self.path.resolve()) and not path.is_symlink()
        return is_inside and path.is_file() and _fingerprint(path) in self._written.get(name, ())


def _claim_alone(path: Path) -> None:
    if os.path.lexists(path) and seal.stamp_in(path) is None:
        raise StudyError(
            f"{path} was not written by this program, or has been changed since. Move it away, "
            "or choose another folder."
        )


def write_alone(path: Path, make: Callable[[], bytes]) -> None:
    """Write a sealed page, whole or not at all, and leave nothing beside it."""
    _claim_alone(path)
    content = make()
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (partial := Path(scratch, PAGE)).write_bytes(content)
            partial.replace(path)


def read_json(path: Path) -> dict:
    """One of the folder's own records; empty if it is not there yet."""
    try:
        return dict(json.loads(path.read_text("utf-8")))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise StudyError(f"{path} is damaged. Choose another folder for the results.") from None


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """If one move fails, as on Windows for a file that is open, those to free names are undone."""
    with ExitStack() as undo:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            is_free = not target.exists()
            source.replace(target)
            if is_free:
                undo.callback(target.replace, source)
        undo.pop_all()


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_FINGERPRINTED_BYTES)
    return f"{path.stat().st_size} {hashlib.sha256(start).hexdigest()}"
