"""Keep compiled programs on disk, so that a second run starts sooner."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

VARIABLE = "SENSITIVITY_CACHE"
MAX_BYTES = 2**30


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
