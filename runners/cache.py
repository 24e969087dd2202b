"""Keep compiled programs on disk, so that a second run starts sooner."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
import platformdirs
from filelock import FileLock
from jax._src.compilation_cache import decompress_executable
from jax.experimental.compilation_cache import compilation_cache

VARIABLE = "SENSITIVITY_CACHE"
MAX_BYTES = 2**30
LOCK_SECONDS = 10
# Some file systems round times down by this much.
TIME_STEP_SECONDS = 2


def _private_folder() -> Path | None:
    """The cache holds code, and data that was compiled in, so only its owner may open it."""
    chosen = os.environ.get(VARIABLE, platformdirs.user_cache_dir("prior-sensitivity"))
    if chosen in ("", "off"):
        return None
    folder = Path(chosen, "programs")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _remove_damaged(folder)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def _remove_damaged(folder: Path) -> None:
    """JAX writes an entry in place, and never replaces one that a kill or a full disk cut short."""
    marker, now = folder / "checked", time.time() - TIME_STEP_SECONDS
    since = marker.stat().st_mtime if marker.exists() else 0
    for entry in folder.glob("*-cache"):
        stamp = entry.with_name(f"{entry.name.removesuffix('-cache')}-atime")
        if not _is_whole(entry, stamp, since):
            # Another process may be writing it, under JAX's own lock.
            with FileLock(folder / ".lockfile", timeout=LOCK_SECONDS):
                if not _is_whole(entry, stamp, since):
                    entry.unlink(missing_ok=True)
                    stamp.unlink(missing_ok=True)
    marker.touch()
    os.utime(marker, (now, now))


def _is_whole(entry: Path, stamp: Path, since: float) -> bool:
    """Only entries that were written or read `since` the last check are unpacked."""
    try:
        if max(entry.stat().st_mtime, stamp.stat().st_mtime) >= since:
            decompress_executable(entry.read_bytes())
    except Exception:  # each of the codecs that JAX may use has errors of its own
        return False
    return True


@contextmanager
def programs_on_disk() -> Iterator[None]:
    """Switch on JAX's cache for a while, unless the caller has set one up."""
    folder = None if jax.config.values["jax_compilation_cache_dir"] else _private_folder()
    if folder is None:
        yield
        return
    wanted = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": MAX_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: jax.config.values[name] for name in wanted}
    try:
        _apply(wanted)
        yield
    finally:
        _apply(before)


def _apply(options: dict[str, object]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
