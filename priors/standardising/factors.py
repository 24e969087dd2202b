"""Find, in a traced density, what a site that is non-centred by hand gets multiplied by.

The site is followed through rearrangements and products, as in `mean + sd * z[group]` or `L @ z`.
A wrong finding costs speed and nothing else, since any factor gives valid coordinates.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from priors.checking import run_once
from priors.graph import Node, Step, evaluate, needed

LARGEST_BLOCK = 4
_REARRANGING = {"reshape", "broadcast_in_dim", "squeeze", "transpose", "rev", "copy"}
_REARRANGING |= {"slice", "dynamic_slice", "gather", "convert_element_type"}

Places = Callable[[], jnp.ndarray]
"""For each element of a node, the flat place that it came from. Few are ever computed."""


class Factor(NamedTuple):
    """Element i of a site is multiplied by `source.flat[places[i]]`, unless that place is -1."""

    source: Node
    places: np.ndarray
    """For a matrix, a place for each element of i's block."""
    divides: bool = False


class Scaling(NamedTuple):
    factors: tuple[Factor, ...] = ()
    axis: int | None = None
    """That of the site along which a matrix mixes it."""
    summed: int | None = None
    """That along which it is the steps of a walk."""


class _Term(NamedTuple):
    """A node whose elements are the site's, scaled."""

    places: Places
    scaling: Scaling = Scaling()
    has_offset: bool = False


class Follower:
    """`inputs` has, for each node that moves, the input nodes behind it."""

    def __init__(self, steps: list[Step], inputs: Mapping[Node, frozenset[Node]]) -> None:
        self._steps, self._inputs = steps, inputs

    def scaling(self, site: Node, shape: tuple[int, ...], is_child: bool) -> Scaling:
        """Only a child of other sites is followed past them in a sum, as when it is partly centred.
        In `slope * (ability - difficulty)`, the slope is the scale of neither."""
        terms, longest = {site: _Term(partial(_numbered, site))}, list[Scaling]()
        for step in self._steps:
            behind = [site in self._inputs.get(each, ()) for each in step.operands]
            if sum(behind) != 1 or not (term := terms.get(step.operands[behind.index(True)])):
                continue
            is_sum = step.primitive.name in ("add", "sub")
            if is_sum and not is_child and all(map(self._counts, step.operands)):
                continue
            if after := self._followed(term, step, behind.index(True), shape):
                terms[step.results[0]] = after
                if after.scaling is not term.scaling:
                    longest = [*(s for s in longest if s is not term.scaling), after.scaling]
        return _merged([each for each in longest if each.factors])

    def _is_switch(self, node: Node) -> bool:
        """Whether it is made of run-time numbers alone. They have no axis, and every site has one."""
        return node.moves and not any(each.aval.shape for each in self._inputs.get(node, ()))

    def _counts(self, node: Node) -> bool:
        """Whether it moves. A `reparam` that undoes all centring still subtracts `0 * location`."""
        step = self._origin(node)[0].step
        factors = step.operands if step and step.primitive.name == "mul" else []
        constants = (self._origin(each)[0].constant for each in factors)
        return node.moves and all(each is None or np.any(each) for each in constants)

    def _followed(self, term: _Term, step: Step, side: int, shape: tuple[int, ...]) -> _Term | None:
        name = step.primitive.name
        if _rearranges(step):
            return term._replace(places=partial(self._moved, step, term.places))
        if name == "cumsum" and not step.parameters["reverse"]:
            lines = np.moveaxis(run_once(term.places), step.parameters["axis"], -1)
            return term._replace(scaling=term.scaling._replace(summed=_axis_of(lines, shape)))
        if name == "select_n" and side and self._is_switch(step.operands[0]):
            return term
        if name not in ("add", "sub", "mul", "div", "dot_general"):
            return None
        other, result = step.operands[1 - side], step.results[0].aval.shape
        if name == "dot_general":
            return self._mixed(term, step, side, shape) if other.moves else None
        spread = term._replace(places=lambda: jnp.broadcast_to(term.places(), result))
        if name in ("add", "sub"):
            return None if term.scaling.factors else spread._replace(has_offset=True)
        # A difference over a scale is a density's doing, and no effect.
        if name == "div" and (side or term.has_offset):
            return None
        if not other.moves:
            return spread
        source, origins = self._origin(other)
        own, theirs = run_once(lambda: (spread.places(), jnp.broadcast_to(origins(), result)))
        if (places := _table(own, theirs, math.prod(shape))) is None:
            return None
        factors = *term.scaling.factors, Factor(source, places, name == "div")
        return spread._replace(scaling=term.scaling._replace(factors=factors))

    def _mixed(self, term: _Term, step: Step, side: int, shape: tuple[int, ...]) -> _Term | None:
        """After a product with small square matrices."""
        (summed, batch), matrix = step.parameters["dimension_numbers"], step.operands[1 - side]
        size = math.prod(matrix.aval.shape[axis] for axis in summed[1 - side])
        count = math.prod(matrix.aval.shape[axis] for axis in batch[1 - side])
        if not (1 < size <= LARGEST_BLOCK and matrix.aval.size == count * size**2):
            return None
        source, origins = self._origin(matrix)

        def in_rows(places: np.ndarray, side: int) -> np.ndarray:
            ends = *batch[side], *summed[side]
            free = [axis for axis in range(places.ndim) if axis not in ends]
            return places.transpose(*batch[side], *free, *summed[side]).reshape(count, -1, size)

        own, theirs = run_once(lambda: (term.places(), origins()))
        own, theirs = in_rows(own, side), in_rows(theirs, 1 - side)
        axis = _axis_of(own, shape)
        theirs = np.broadcast_to(theirs[:, None], (*own.shape, size))
        places = _table(own, theirs, math.prod(shape))
        if axis is None or places is None or term.scaling.axis not in (None, axis):
            return None
        result = (own.mT if side else own).reshape(step.results[0].aval.shape)
        factors = *term.scaling.factors, Factor(source, places)
        return _Term(lambda: jnp.asarray(result), Scaling(factors, axis))

    def _origin(self, node: Node) -> tuple[Node, Places]:
        """The node that this one is a rearrangement of."""
        if node.step is None or not _rearranges(node.step):
            return node, partial(_numbered, node)
        source, places = self._origin(node.step.operands[0])
        return source, partial(self._moved, node.step, places)

    def _moved(self, step: Step, places: Places) -> jnp.ndarray:
        own, _ = needed(self._steps, step.operands[1:], [step], lambda n: n is step.operands[0])
        return evaluate(own, step.operands[:1], step.results, [places()])[0]


def _rearranges(step: Step) -> bool:
    is_real = jnp.issubdtype(step.results[0].aval.dtype, jnp.floating) if step.results else False
    is_fixed = not any(each.moves for each in step.operands[1:])
    return step.primitive.name in _REARRANGING and is_real and is_fixed


def _numbered(node: Node) -> jnp.ndarray:
    return jnp.arange(node.aval.size, dtype=float).reshape(node.aval.shape)


def _table(own: np.ndarray, theirs: np.ndarray, size: int) -> np.ndarray | None:
    """What each of a site's elements is paired with; None if one is paired with several."""
    if not (own.size and np.isfinite(own).all() and np.isfinite(theirs).all()):
        return None
    table = np.full((size, *theirs.shape[own.ndim :]), -1)
    table[own.astype(int)] = theirs
    return table if np.array_equal(table[own.astype(int)], theirs) else None


def _axis_of(blocks: np.ndarray, shape: tuple[int, ...]) -> int | None:
    """The site's axis that each of the blocks is a whole line along."""
    for axis in np.flatnonzero(np.equal(shape, blocks.shape[-1])).tolist():
        along = blocks // math.prod(shape[axis + 1 :]) % shape[axis]
        is_line = (np.diff(blocks) == math.prod(shape[axis + 1 :])).all()
        if is_line and (along == np.arange(shape[axis])).all():
            return int(axis)
    return None


def _merged(scalings: list[Scaling]) -> Scaling:
    """Each element takes the factors of the first use that scales it."""
    if mixed := [each for each in scalings if each.axis is not None]:
        return mixed[0]
    factors, is_taken = list[Factor](), np.False_
    for each in scalings:
        if (is_new := (each.factors[-1].places >= 0) & ~is_taken).any():
            factors += [f._replace(places=np.where(is_new, f.places, -1)) for f in each.factors]
            is_taken = is_taken | is_new
    sums = (each.summed for each in scalings if each.summed is not None)
    return Scaling(tuple(factors), summed=next(sums, None))
