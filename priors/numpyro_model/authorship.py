"""Which code makes a model's sample statements, as the call stack shows while it runs."""

import contextlib
import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import jax
import numpy as np
import numpyro

from priors.numpyro_model.density import Density
from priors.numpyro_model.interception import Message
from priors.numpyro_model.running import at_origin, run_model
from priors.signatures import call_by_name
from priors.source_code import OURS, Code, Listing

_JAX, _NUMPYRO = (Path(library.__path__[0]) for library in (jax, numpyro))
# These pass statements on, where NumPyro's other modules may make statements of their own.
_PASSING = (
    *OURS,
    f"{_JAX}{os.sep}",
    *(str(_NUMPYRO / part) for part in ("primitives", "handlers", "infer/reparam")),
    str(_NUMPYRO / "contrib/control_flow"),
    contextlib.__file__,
)


def code_of(density: Density) -> Code:
    binding = density.binding
    listing, is_shown = Listing(binding.model, [f"{_NUMPYRO}{os.sep}"]), list[bool]()

    def note(_: Message) -> None:
        frames = [each for each in _stack() if not each.f_code.co_filename.startswith(_PASSING)]
        found = [listing.add_code(f.f_code, f.f_globals, f.f_locals.values()) for f in frames[::-1]]
        is_shown.extend(found[-1:])

    def fill(site: Message) -> Any:
        note(site)
        return at_origin(site)

    def run(hyper: jax.Array) -> None:
        run_model(binding, hyper, fill, note)

    jax.eval_shape(run, np.zeros(len(binding.names)))
    if density.notes.source is not None:
        # The statements were read from another library's model, which writes them out itself.
        written = density.notes.source
        return Code((*listing.sources, *filter(None, [written])), bool(written))
    return Code(listing.sources, bool(listing.sources) and all(is_shown))


def _stack() -> Iterator[FrameType]:
    """Innermost first, up to the call of the model."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not call_by_name.__code__:
        yield frame
        frame = frame.f_back
