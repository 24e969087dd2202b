"""The sites of a model that are worth standardising, and what the other sites make of each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from priors.graph import Node, Step, evaluate, needed, traced
from priors.hoisting import hoisted
from priors.linear import Shapes
from priors.standardising.description import Described, LocationScale
from priors.standardising.factors import LARGEST_BLOCK, Factor, Follower, Scaling
from priors.standardising.form import Matrix, Prior, Vector, diagonal, product
from priors.standardising.recursions import with_recursions
from priors.standardising.walks import LONGEST_WALK, Walk


@dataclass(frozen=True)
class Blocks:
    """How the flat coordinates of a site are cut into blocks: along `axis`, or one by one."""

    shape: tuple[int, ...]
    axis: int | None

    @property
    def size(self) -> int:
        return 1 if self.axis is None else self.shape[self.axis]

    def cut(self, flat: Any) -> Vector:
        if self.axis is None:
            return [flat]
        lines = flat.reshape(*flat.shape[:-1], -1, self.size, self._stride)
        return [lines[..., i, :].reshape(*flat.shape[:-1], -1) for i in range(self.size)]

    def joined(self, vector: Vector) -> Any:
        if self.axis is None:
            return vector[0]
        xp, leading = vector[0].__array_namespace__(), vector[0].shape[:-1]
        lines = xp.stack([each.reshape(*leading, -1, self._stride) for each in vector], -2)
        return lines.reshape(*leading, -1)

    @property
    def _stride(self) -> int:
        return math.prod(self.shape[(self.axis or 0) + 1 :])


class Level(NamedTuple):
    site: str
    blocks: Blocks
    walk: Walk | None
    parents: frozenset[str]
    """The sites behind its prior, which never include itself or a later level."""
    scales: frozenset[str]
    """Those of them that set its scale."""
    names: frozenset[str]
    """The varied names behind it."""
    prior: Partial
    """(each site's flat coordinates, hyper) -> `Prior`"""


def find_levels(described: Described, shapes: Shapes, names: Sequence[str]) -> tuple[Level, ...]:
    """The sites whose scale depends on other sites, parents first."""
    levels, looped = _levels(described, shapes, names)
    hyper = [np.float64(0.5)] * len(names)
    if looped and (recursive := with_recursions(described, shapes, hyper, looped)):
        levels = _levels(recursive, shapes, names)[0]
    return _parents_first(levels)


def _levels(
    described: Described, shapes: Shapes, names: Sequence[str]
) -> tuple[list[Level], list[str]]:
    """Those sites, and the others whose location seems to depend on themselves."""
    real = jnp.result_type(float)
    pieces = [jax.ShapeDtypeStruct((math.prod(shape),), real) for shape in shapes.values()]
    number, hyper = (jax.ShapeDtypeStruct(shape, real) for shape in ((), (len(names),)))
    inputs, steps, (density, families, noisy) = traced(described, pieces, [number] * len(names))
    behind = {node: frozenset([node]) for node in inputs}
    for step in steps:
        own = frozenset[Node]().union(*(behind.get(each, ()) for each in step.operands))
        behind |= dict.fromkeys(step.results, own)

    def among(nodes: Any, labels: Mapping[Node, str]) -> frozenset[str]:
        found = (each for node in jax.tree.leaves(nodes) for each in behind.get(node, ()))
        return frozenset(labels[each] for each in found if each in labels)

    sites = dict(zip(inputs, shapes, strict=False))
    varied = dict(zip(inputs[len(shapes) :], names, strict=True))
    follower, levels = Follower(needed(steps, [density], (), lambda _: False)[0], behind), []
    for node, site in sites.items():
        if site not in families or not node.aval.size:
            continue
        family, shape = families[site], shapes[site]
        is_child = bool(among(family, sites))
        scaling = follower.scaling(node, shape, is_child) if node.aval.size > 1 else Scaling()
        axis = scaling.axis if family.root is None else len(shape) - 1
        scaling = scaling if scaling.axis in (None, axis) else Scaling()
        blocks, sources = Blocks(shape, axis), [factor.source for factor in scaling.factors]
        parents = among((family, sources), sites)
        along = scaling.summed if family.step is None else len(shape) - 1
        along = along if family.memory is None else 0
        walk = None if along is None else Walk(shape, along, is_steps=family.step is None)
        is_small = blocks.size <= LARGEST_BLOCK and (along is None or shape[along] <= LONGEST_WALK)
        if is_small and site not in parents and (scales := among((family[1:], sources), sites)):
            noise = [scale for term, scale in noisy if site in among(term, sites)]
            noise = noise if len(noise) == 1 and site not in among(noise, sites) else []
            prior = partial(_prior, steps, inputs, family, scaling, noise, blocks, walk)
            parents, moving = (among((family, sources, noise), each) for each in (sites, varied))
            levels.append(
                Level(site, blocks, walk, parents, scales, moving, hoisted(prior, pieces, hyper))
            )
    looped = [
        site
        for site, family in families.items()
        if family.scale is not None and site in among(family.location, sites)
    ]
    return levels, looped


def _parents_first(levels: list[Level]) -> tuple[Level, ...]:
    """Of sites that scale one another, the smallest keeps its coordinates."""
    ordered: list[Level] = []
    while levels:
        waiting = {level.site for level in levels}
        ordered += (ready := [level for level in levels if not level.parents & waiting])
        gone = ready or [min(levels, key=lambda level: math.prod(level.blocks.shape))]
        levels = [level for level in levels if not any(level is each for each in gone)]
    return tuple(ordered)


def _prior(
    steps: list[Step],
    inputs: list[Node],
    family: LocationScale,
    scaling: Scaling,
    noise: list[Node],
    blocks: Blocks,
    walk: Walk | None,
    pieces: list[Any],
    hyper: Any,
) -> Prior:
    wanted, tree = jax.tree.flatten((family, noise, [factor.source for factor in scaling.factors]))
    own = needed(steps, wanted, (), lambda _: False)[0]
    family, noises, sources = tree.unflatten(evaluate(own, inputs, wanted, [*pieces, *hyper]))
    if walk and family.memory is not None:
        location = walk.waves(family.location.ravel()).reshape(walk.shape)
        family = LocationScale(location, family.step * walk.damping(family.memory))

    def cut(values: Any) -> Vector:
        """What all blocks share stays one number."""
        values = jnp.asarray(values, float)
        if values.size == 1:
            return [values.reshape(1)] * blocks.size
        if (
            values.size == blocks.size
            and blocks.axis == len(blocks.shape) - 1
            and values.shape[-1] > 1
        ):
            return list(values.reshape(-1, 1))
        return blocks.cut(jnp.broadcast_to(values, blocks.shape).ravel())

    if family.root is None:
        scale = diagonal(cut(family.scale if family.step is None else family.step))
    else:
        columns = [cut(family.root[..., j]) for j in range(blocks.size)]
        scale = [
            [each[i] if j <= i else None for j, each in enumerate(columns)]
            for i in range(blocks.size)
        ]
    factor = diagonal([jnp.ones(1)] * blocks.size)
    for each, source in zip(scaling.factors, sources, strict=True):
        factor = product(_matrix(each, jnp.ravel(source).astype(float), blocks), factor)
    power = cut(noises[0])[0] ** -2 if noises else jnp.ones(1)
    prior = Prior(cut(family.location), scale, factor, power)
    return prior if family.is_idle is None else _unless(cut(family.is_idle), prior)


def _unless(is_idle: Vector, prior: Prior) -> Prior:
    """Idle elements are standard normal, and the likelihood sees none of them."""

    def rows(matrix: Matrix, on_diagonal: float) -> Matrix:
        return [
            [
                x if x is None else jnp.where(off, on_diagonal * (i == j), x)
                for j, x in enumerate(row)
            ]
            for i, (off, row) in enumerate(zip(is_idle, matrix, strict=True))
        ]

    location = [jnp.where(off, 0, x) for off, x in zip(is_idle, prior.location, strict=True)]
    return Prior(location, rows(prior.scale, 1), rows(prior.factor, 0), prior.power)


def _matrix(factor: Factor, source: Any, blocks: Blocks) -> Matrix:
    def picked(places: np.ndarray, otherwise: float) -> Any:
        places = places[:1] if (places == places[0]).all() else places
        is_all = np.array_equal(places, np.arange(len(source)))
        values = source if is_all else source[np.maximum(places, 0)]
        values = 1 / values if factor.divides else values
        return values if (places >= 0).all() else jnp.where(places >= 0, values, otherwise)

    if factor.places.ndim == 1:
        return diagonal([picked(each, 1.0) for each in blocks.cut(factor.places)])
    rows = blocks.cut(factor.places.T)
    return [
        [picked(each, float(i == j)) for j, each in enumerate(row)] for i, row in enumerate(rows)
    ]
