"""The peers, as an expert would run them: compiled once, on every core, with no needless output."""

import importlib
import json
from typing import Any, NamedTuple, Protocol

import numpy as np

from benchmarks.measuring import ROOT

OPTIONS = ROOT / "benchmarks" / "peer_options.json"
# Imported on demand, so that no peer's time includes another's libraries.
MODULES = {"NumPyro": "numpyro_nuts", "ChEES": "blackjax_chees", "nutpie": "nutpie_nuts"}


class Piece(NamedTuple):
    """What one call adds to a setting's chains."""

    state: Any
    values: np.ndarray
    """Axes (quantity, chain, draw), with the sites in alphabetical order."""
    divergences: int


class Peer(Protocol):
    width: int
    """The most settings that one call takes."""
    draws: int
    """The length of each chain when it is first judged."""
    acceptance: float

    def start(self, hyper: np.ndarray, rng: np.random.Generator) -> Any:
        """A setting's state before warm-up."""

    def advance(self, states: list, count: int, acceptance: float | None = None) -> list[Piece]:
        """Draw `count` more in each chain, after a warm-up if it has an `acceptance` to aim at."""


def tuned_options(peer, name):
    return json.loads(OPTIONS.read_text())[name][peer]


def build(peer, name, options) -> Peer:
    """Compile a peer for the named workload."""
    return importlib.import_module(f"{__name__}.{MODULES[peer]}").Sampler(name, **options)
