"""Keep compiled programs on disk, so that a second run starts sooner."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
import platformdirs
from jax._src import compilation_cache

VARIABLE = "SENSITIVITY_CACHE"
MAX_BYTES = 2**30
TRIM_EVERY_SECONDS = 600


class _Store:
    """Stands in for JAX's own, which opens a file for every entry whenever it adds one, and never
    replaces an entry that a kill or a full disk cut short. A file's time is that of its last use."""

    def __init__(self, folder: Path) -> None:
        self._path = folder

    def get(self, key: str) -> bytes | None:
        entry = self._path / f"{key}-cache"
        try:
            program = entry.read_bytes()
            compilation_cache.decompress_executable(program)
            os.utime(entry)
        except Exception:  # each of the codecs that JAX may use has errors of its own
            return None
        return program

    def put(self, key: str, program: bytes) -> None:
        draft = self._path / uuid.uuid4().hex
        with suppress(OSError):
            self._trim()
            draft.write_bytes(program)
            draft.replace(self._path / f"{key}-cache")
        draft.unlink(missing_ok=True)

    def _trim(self) -> None:
        """Now and then, remove the files that do not fit, the longest unused first."""
        marker = self._path / "trimmed"
        if marker.exists() and abs(time.time() - marker.stat().st_mtime) < TRIM_EVERY_SECONDS:
            return
        marker.touch()
        files = {}
        for file in self._path.iterdir():
            with suppress(FileNotFoundError):  # another process may be at work here
                files[file] = file.stat()
        total = 0
        for file in sorted(files, key=lambda file: -files[file].st_mtime):
            total += files[file].st_size
            if total > MAX_BYTES:
                file.unlink(missing_ok=True)


def _private_folder() -> Path | None:
    """The cache holds code, and data that was compiled in, so only its owner may open it."""
    chosen = os.environ.get(VARIABLE, platformdirs.user_cache_dir("prior-sensitivity"))
    if chosen in ("", "off"):
        return None
    folder = Path(chosen, "programs")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


@contextmanager
def programs_on_disk() -> Iterator[None]:
    """Switch on JAX's cache for a while, unless the caller has set one up."""
    folder = None if jax.config.values["jax_compilation_cache_dir"] else _private_folder()
    if folder is None:
        yield
        return
    wanted = {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: jax.config.values[name] for name in wanted}
    try:
        _apply(wanted)
        compilation_cache._cache = _Store(folder)
        yield
    finally:
        _apply(before)


def _apply(options: dict[str, object]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
