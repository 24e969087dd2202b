"""An output folder: used by one run at a time, and holding files that are whole or absent.

It lists a fingerprint of each file that it writes, and replaces or deletes no other.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from priors.errors import StudyError

STATE = ".sensitivity"
_FINGERPRINTED_BYTES = 2**22


class Folder:
    """Enter it to take the lock, which the system releases if the process dies.

    Files listed in another `ledger` are not a run's, so a run neither replaces nor deletes them.
    """

    def __init__(self, path: str | os.PathLike[str], ledger: str = "written") -> None:
        self.path = Path(path)
        self.state = self.path / STATE
        self._scratch, self._ledger = self.state / "partial", self.state / f"{ledger}.json"
        self._lock = FileLock(self.state / "lock", timeout=0, thread_local=False)
        self._fresh: set[str] = set()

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
        self._scratch.mkdir()
        self._written: dict[str, list[str]] = read_json(self._ledger)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def claim(self, names: Iterable[str]) -> None:
        """Refuse to go on if one of these names is taken by somebody else's file."""
        for name in names:
            if os.path.lexists(self.path / name) and not self._is_ours(name):
                raise StudyError(
                    f"{self.path / name} was not written by this program, or has been changed "
                    "since. Move it away, or choose another folder."
                )

    def written_in(self, subfolder: str) -> list[str]:
        """The names that earlier runs wrote there."""
        return [name for name in self._written if name.startswith(f"{subfolder}/")]

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a path to write to. It takes the place of `name` when the block ends."""
        self.claim([name])
        (self.path / name).parent.mkdir(exist_ok=True)
        with self.replacing(self.path / name) as partial:
            yield partial
            # Both versions are ours, since the process may die on either side of the renaming.
            self._written[name] = [*self._written.get(name, [])[-1:], _fingerprint(partial)]
            self.write_json(self._ledger, self._written)
        self._fresh.add(name)

    @contextmanager
    def replacing(self, final: Path) -> Iterator[Path]:
        partial = self._scratch / final.name
        try:
            yield partial
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)

    def write_json(self, path: Path, content: object) -> None:
        with self.replacing(path) as partial:
            partial.write_text(json.dumps(content), "utf-8")

    def remove_stale(self, among: Iterable[str] | None = None) -> None:
        """Delete what an earlier run wrote and this one did not, which would mislead."""
        for name in set(self._written if among is None else among) - self._fresh:
            if self._is_ours(name):
                (self.path / name).unlink()

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        is_inside = path.resolve().is_relative_to(self.path.resolve()) and not path.is_symlink()
        return is_inside and path.is_file() and _fingerprint(path) in self._written.get(name, ())


def read_json(path: Path) -> dict:
    """One of the folder's own records; empty if it is not there yet."""
    try:
        return dict(json.loads(path.read_text("utf-8")))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise StudyError(f"{path} is damaged. Choose another folder for the results.") from None


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_FINGERPRINTED_BYTES)
    return f"{path.stat().st_size} {hashlib.sha256(start).hexdigest()}"
