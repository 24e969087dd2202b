"""Each model with its simulated data."""

import importlib
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MODULES = ("hierarchies", "series", "labels", "regressions", "held_out")


class Idiom(NamedTuple):
    model: Callable
    simulate: Callable
    decentred: tuple[str, ...]
    """The sites that NUTS needs non-centred, for the reference run."""
    study: dict
    """What is given to `sweep` besides the model and the data."""

    @property
    def is_held_out(self):
        return self.model.__module__.endswith("held_out")

    @property
    def data(self):
        return self.simulate(np.random.default_rng(zlib.crc32(self.simulate.__name__.encode())))


_IDIOMS = {}


def idiom(simulate, decentred=(), **study):
    def register(model):
        _IDIOMS[model.__name__] = Idiom(model, simulate, decentred, study)
        return model

    return register


def idioms():
    for module in MODULES:
        importlib.import_module(f"{__package__}.{module}")
    return _IDIOMS
