"""Write files into an output folder, each one whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from priors.errors import StudyError


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StudyError(f"Cannot use {self.path} for the results: {error.strerror}.") from None

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a path to write to. It takes the place of `name` when the block ends."""
        final = self.path / name
        final.parent.mkdir(exist_ok=True)
        partial = final.with_name(f".partial-{final.name}")
        try:
            yield partial
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)
