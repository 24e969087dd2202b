"""Fail clearly, and safely, when a file cannot be written."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    """Say where a write failed. The system's own message names a temporary file, or none."""
    try:
        yield
    except OSError as error:
        message = f"Cannot write {place}: {error.strerror or error}"
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from None


class ShieldedFile(io.FileIO):
    """A file for HDF5, which crashes the process once a write has failed.

    The first failure is kept from it, and raised by `check` or when the file is closed.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "r+")
        self._failure: OSError | None = None

    def write(self, content: Any) -> int:
        whole = rest = memoryview(content).cast("B")
        with self._shielding():
            while rest and not self._failure:
                rest = rest[super().write(rest) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self._shielding():
            super().truncate(size)
        return size or 0

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def __exit__(self, *_: object) -> None:
        self.close()
        self.check()

    @contextmanager
    def _shielding(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = self._failure or error
