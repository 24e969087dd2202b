"""Recognise sites that a loop samples step by step, as x[t] ~ Normal(a[t] + φ x[t - 1], s).

A trace shows only that such a site depends on itself. With the site at 0 and at 1, the model gives
a and φ as functions of the other sites.
"""

import math
from collections.abc import Collection
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.checking import for_checks
from priors.linear import Shapes
from priors.standardising.description import Described, Description, LocationScale


def with_recursions(
    described: Described, shapes: Shapes, hyper: list[Any], candidates: Collection[str]
) -> Described | None:
    """The description with those candidates that are autoregressions, if any are."""
    rng = np.random.default_rng(0)
    pieces = [rng.uniform(-0.5, 0.5, math.prod(shape)) for shape in shapes.values()]
    tried = for_checks(described, pieces, hyper)
    anywhere, sites, moved = tried(pieces, hyper), [], set[int]()
    for site in candidates:
        zero, one = (tried(_set(pieces, shapes, [site], x), hyper) for x in (0, 1))
        own, (start, memory) = anywhere.families[site], _linear(np, zero, one, site, shapes[site])
        values = pieces[list(shapes).index(site)].reshape(shapes[site])
        expected = start[1:] + memory * values[:-1]
        is_linear = _agree(np.broadcast_to(own.location, shapes[site])[1:], expected)
        if is_linear and memory.any() and _agree(own.scale, zero.families[site].scale):
            sites.append(site)
            pairs = zip(anywhere.noisy, zero.noisy, strict=True)
            moved |= {i for i, (here, there) in enumerate(pairs) if not _agree(here[1], there[1])}
    return partial(_described, described, shapes, sites, moved) if sites else None


def _described(
    described: Described,
    shapes: Shapes,
    sites: list[str],
    moved: set[int],
    pieces: list[Any],
    hyper: list[Any],
) -> Description:
    """`moved` has the places of the noises that depend on the `sites`."""

    @cache
    def at(value: int, *held: str) -> Description:
        return described(_set(pieces, shapes, held, value), hyper)

    density, families, noisy = described(pieces, hyper)
    for site in sites:
        zero, one = at(0, site), at(1, site)
        start, memory = _linear(jnp, zero, one, site, shapes[site])
        # An explosive path would swamp the values that the data allow.
        memory = jnp.clip(memory, -1, 1)
        step = jnp.broadcast_to(zero.families[site].scale, shapes[site])
        step = jnp.sqrt(jnp.mean(step**2, 0))
        families[site] = LocationScale(_mean_path(start, memory), step=step, memory=memory)
    at_zero = at(0, *sites).noisy
    noisy = [(term, at_zero[i][1]) for i, (term, _) in enumerate(noisy) if i not in moved]
    return Description(density, families, noisy)


def _linear(
    xp: Any, zero: Description, one: Description, site: str, shape: tuple[int, ...]
) -> tuple[Any, Any]:
    """a and φ."""
    start, unit = (xp.broadcast_to(each.families[site].location, shape) for each in (zero, one))
    return start, unit[-1] - start[-1]


def _mean_path(start: Any, memory: Any) -> Any:
    def step(before: Any, own: Any) -> tuple[Any, Any]:
        return (own + memory * before,) * 2

    return jax.lax.scan(step, jnp.zeros_like(start[0]), start)[1]


def _set(pieces: list[Any], shapes: Shapes, sites: Collection[str], value: int) -> list[Any]:
    pairs = zip(shapes, pieces, strict=True)
    return [np.full(x.shape, value, x.dtype) if site in sites else x for site, x in pairs]


def _agree(first: Any, second: Any) -> bool:
    return bool(np.allclose(first, second, rtol=1e-4, atol=1e-5))
