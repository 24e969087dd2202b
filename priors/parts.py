"""Split a posterior into parts that are independent of one another."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from priors.linear import Shapes


def merged(groups: Iterable[Collection[str]]) -> tuple[frozenset[str], ...]:
    """Join the groups that share a member."""
    found: list[frozenset[str]] = []
    for group in filter(None, groups):
        touching = [each for each in found if not each.isdisjoint(group)]
        found = [
            *(each for each in found if each not in touching),
            frozenset(group).union(*touching),
        ]
    return tuple(found)


def coordinates_of(shapes: Shapes, sites: Collection[str]) -> np.ndarray:
    """Marks these sites' places in a flat vector."""
    flags = np.array([site in sites for site in shapes], bool)
    return flags.repeat([math.prod(shape) for shape in shapes.values()])


class Part:
    """As much of a `Model` as a sampler needs, with all but some of its parts held at `anchor`."""

    def __init__(self, whole: Any, sites: frozenset[str], anchor: np.ndarray) -> None:
        self._whole, self._sites, self._anchor = whole, sites, anchor
        self._places = np.flatnonzero(coordinates_of(whole.latent_shapes, sites))
        self.size = len(self._places)
        self.latent_shapes = {s: shape for s, shape in whole.latent_shapes.items() if s in sites}
        self.parts = tuple(each for each in whole.parts if each <= sites)
        fixed = anchor, self._places.astype(np.int32)
        self.log_parts, self.climbing_parts, self.quantities = (
            Partial(_evaluated, function, *fixed)
            for function in (whole.log_parts, whole.climbing_parts, whole.quantities)
        )
        self.draw_prior = Partial(_drawn, whole.draw_prior, *fixed)
        self.carry = Partial(_carried, whole.carry, *fixed)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._whole, name)
        assert not isinstance(found, Partial), f"{name} would be given part of a position"
        return found

    def in_precision(self, precision: str) -> "Part":
        return Part(
            self._whole.in_precision(precision), self._sites, self._anchor.astype(precision)
        )


def _evaluated(function: Partial, anchor: Any, places: Any, position: Any, *rest: Any) -> Any:
    return function(jnp.asarray(anchor).at[places].set(position), *rest)


def _drawn(draw: Partial, anchor: Any, places: Any, key: Any, fallback: Any, hyper: Any) -> Any:
    return draw(key, jnp.asarray(anchor).at[places].set(fallback), hyper)[places]


def _carried(carry: Partial, anchor: Any, places: Any, *rest: Any) -> Any:
    return _evaluated(carry, anchor, places, *rest)[places]
