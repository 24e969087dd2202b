"""Where the chains of sampled settings ended, as places to look for modes."""

import numpy as np

from runners.starts import Summits
from sensitivity.columns import OK
from sensitivity.engine import geometry
from sensitivity.engine.fit import Fitted
from sensitivity.study.structures import FitKey, Structure

MOST_PLACES = 32


class ChainEnds:
    def __init__(self) -> None:
        self.by_fit: dict[FitKey, np.ndarray] = {}

    def add(self, key: FitKey, result: Fitted) -> None:
        if result.ends is not None:
            # Chains that agree are all in one place.
            chains = slice(1 if result.fit.trust[0] == OK else None)
            self.by_fit[key] = result.ends[chains]

    def for_structure(self, structure: Structure) -> Summits | None:
        """A spread of the places seen under this structure, and under others with the same sites."""
        shapes = list(structure.model.latent_shapes.items())
        keys = [k for k in self.by_fit if list(k.structure.model.latent_shapes.items()) == shapes]
        if len(keys) < 2:
            return None
        # The order must not depend on which chunk arrived first.
        keys.sort(key=lambda key: (key.structure.label, key.row))
        positions = np.concatenate([self.by_fit[key] for key in keys])
        hyper = np.array(
            [key.hyper if key.structure is structure else structure.base for key in keys]
        ).repeat([len(self.by_fit[key]) for key in keys], 0)
        points = np.arcsinh(positions)
        chosen = geometry.spread_out(points, np.median(points, 0)[None], MOST_PLACES)
        return Summits(positions[chosen], hyper[chosen])
