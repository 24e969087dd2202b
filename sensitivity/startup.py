"""Shorten the command's start, which is most of a small run. The library itself does none of this."""

import gc
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# SciPy's `from numpy import *` loads these, and the first loads pytest if that is installed.
_UNUSED = ("testing", "f2py")


@contextmanager
def quick_imports() -> Iterator[None]:
    """What is imported lives to the end, so looking for garbage in it only costs time."""
    gc.disable()
    try:
        for name in _UNUSED:
            _load_when_used(name)
        yield
    finally:
        # This moves every object to the oldest generation, which is seldom searched.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


def _load_when_used(name: str) -> None:
    import numpy

    spec = None if f"numpy.{name}" in sys.modules else importlib.util.find_spec(f"numpy.{name}")
    if spec and spec.loader:
        spec.loader = importlib.util.LazyLoader(spec.loader)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        setattr(numpy, name, module)
