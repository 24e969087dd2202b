"""Make the arrays that a function closes over into an argument.

A model needs concrete data while it is traced: it takes shapes from them, and hands them to NumPy.
So it is traced once, and the trace is cut in two. The part that depends on arrays alone runs
once, here, and its results become the data of the other part.

Two things stay compiled in. Single numbers do, because XLA simplifies `x ** 2.0` and `x / 3.0`.
So do the arrays that a custom rule for a gradient closes over, because JAX traces rules later.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal
from jax.extend.core.primitives import jit_p
from jax.tree_util import Partial

from priors.accesses import opened
from priors.checking import run_once
from priors.isolation import isolated

LARGE_TABLE = 2**22
_CHEAP = {"add", "sub", "mul", "neg", "abs", "integer_pow", "convert_element_type", "select_n"}
_CHEAP |= {"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"}


@dataclass(eq=False)
class _Node:
    """One value of a trace: an input, a constant, or a result of a step."""

    aval: Any
    constant: Any = None
    step: "_Step | None" = None
    moves: bool = False
    """Whether it may differ between calls."""
    has_data: bool = False

    @property
    def is_hoisted(self) -> bool:
        is_key = jax.dtypes.issubdtype(self.aval.dtype, jax.dtypes.extended)
        return self.has_data and not (self.moves or is_key or self.is_spread)

    @cached_property
    def is_spread(self) -> bool:
        """Whether XLA can make it from smaller arrays where it is used, without storing it: a
        broadcast, or a large table such as `group[:, None] == levels`."""
        if self.step is None or self.step.primitive.name not in _CHEAP:
            return self.is_broadcast
        size, sources = self.aval.size, (each for each in self.step.operands if each.has_data)
        return size > LARGE_TABLE and all(x.is_spread or x.aval.size < size for x in sources)

    @property
    def is_broadcast(self) -> bool:
        return self.step is not None and self.step.primitive is lax.broadcast_in_dim_p


@dataclass(eq=False)
class _Step:
    primitive: Any
    parameters: dict[str, Any]
    operands: list[_Node]
    has_effects: bool = False
    results: list[_Node] = field(default_factory=list)

    def add_to(self, steps: list["_Step"], avals: Iterable[Any]) -> list[_Node]:
        """Append this step, and give its results, which have the types `avals`."""
        steps.append(self)
        moves = self.has_effects or any(each.moves for each in self.operands)
        has_data = any(each.has_data for each in self.operands)
        self.results = [_Node(aval, step=self, moves=moves, has_data=has_data) for aval in avals]
        return self.results


@isolated()
def hoisted(function: Callable[..., Any], *example: Any) -> Partial:
    """`function` of arrays shaped like `example`, with its data as the leaves of a pytree.

    It is traced in the precision that is in force, and keeps that.
    """
    with jax.default_matmul_precision("highest"):
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    inputs = [_Node(aval, moves=True) for aval in closed.in_avals]
    steps: list[_Step] = []
    outputs = _inline(*opened(closed), inputs, steps)
    effects = [step for step in steps if step.has_effects]
    moving, data = _needed(steps, outputs, effects, lambda node: node.is_hoisted)
    tree = jax.tree.structure(shapes)

    def model_function(values: Sequence[Any], *arguments: Any) -> Any:
        cast = map(_as_traced, inputs, jax.tree.leaves(arguments))
        return tree.unflatten(_evaluate(moving, [*data, *inputs], outputs, [*values, *cast]))

    # Under `jit`, all the programs that use the function share its trace and those of its gradient.
    return Partial(jax.jit(model_function), _values_of(data, steps))


def _inline(
    jaxpr: Any, constants: Sequence[Any], inputs: list[_Node], steps: list[_Step]
) -> list[_Node]:
    """Add a jaxpr's steps, and those of the jitted functions that it calls. Give its outputs."""
    nodes = dict(zip(jaxpr.invars, inputs, strict=True))
    nodes |= {v: _constant(v.aval, x) for v, x in zip(jaxpr.constvars, constants, strict=True)}

    def node_of(atom: Any) -> _Node:
        return _constant(atom.aval, atom.val) if isinstance(atom, Literal) else nodes[atom]

    for equation in jaxpr.eqns:
        operands = list(map(node_of, equation.invars))
        avals = [variable.aval for variable in equation.outvars]
        if equation.primitive is jit_p:
            results = _inline(*opened(equation.params["jaxpr"]), operands, steps)
        elif equation.primitive is lax.div_p and _divides_by_data(*operands):
            factors = [operands[0], _reciprocal(operands[1], steps)]
            results = _Step(lax.mul_p, {"out_dtype": None}, factors).add_to(steps, avals)
        else:
            step = _Step(equation.primitive, equation.params, operands, bool(equation.effects))
            results = step.add_to(steps, avals)
        nodes.update(zip(equation.outvars, results, strict=True))
    return list(map(node_of, jaxpr.outvars))


def _constant(aval: Any, value: Any) -> _Node:
    return _Node(aval, value, has_data=isinstance(value, jax.Array) or bool(aval.shape))


def _divides_by_data(numerator: _Node, divisor: _Node) -> bool:
    """XLA turns that into a product if it knows the divisor, which saves a sixth of a small model."""
    is_real = jnp.issubdtype(divisor.aval.dtype, jnp.floating)
    return is_real and numerator.moves and divisor.has_data and not divisor.moves


def _reciprocal(node: _Node, steps: list[_Step]) -> _Node:
    step = _Step(lax.integer_pow_p, {"y": -1}, [node])
    if node.step is not None and node.is_broadcast:
        step = replace(node.step, operands=[_reciprocal(node.step.operands[0], steps)])
    return step.add_to(steps, [node.aval])[0]


def _needed(
    steps: list[_Step],
    outputs: Iterable[_Node],
    kept: Collection[_Step],
    is_given: Callable[[_Node], bool],
) -> tuple[list[_Step], list[_Node]]:
    """The steps behind `outputs` and `kept`, in order, and the given values that they start from."""
    found = set(kept)
    given: dict[_Node, None] = {}
    waiting = [*outputs, *(node for step in kept for node in step.operands)]
    while waiting:
        node = waiting.pop()
        if is_given(node):
            given[node] = None
        elif node.step is not None and node.step not in found:
            found.add(node.step)
            waiting += node.step.operands
    return [step for step in steps if step in found], list(given)


def _evaluate(
    steps: list[_Step], inputs: list[_Node], outputs: list[_Node], arguments: Sequence[Any]
) -> list[Any]:
    values = dict(zip(inputs, arguments, strict=True))
    for step in steps:
        primitive = step.primitive
        operands = (values.get(node, node.constant) for node in step.operands)
        result = primitive.bind(*operands, **primitive.get_bind_params(step.parameters))
        values.update(
            zip(step.results, result if primitive.multiple_results else [result], strict=True)
        )
    return [values.get(node, node.constant) for node in outputs]


def _values_of(data: list[_Node], steps: list[_Step]) -> tuple[np.ndarray, ...]:
    derived = [node for node in data if node.step is not None]
    own, sources = _needed(steps, derived, (), lambda node: node.is_hoisted and node.step is None)
    derive = partial(_evaluate, own, sources, derived)
    found = run_once(derive, list(map(_array, sources))) if derived else []
    values = dict(zip(derived, found, strict=True))
    return tuple(np.asarray(values[node]) if node.step else _array(node) for node in data)


def _array(node: _Node) -> np.ndarray:
    return np.asarray(node.constant, node.aval.dtype)


def _as_traced(node: _Node, argument: Any) -> Any:
    aval = node.aval
    if jax.dtypes.canonicalize_dtype(aval.dtype, allow_extended_dtype=True) != aval.dtype:
        raise TypeError("This function was traced in float64. Call it with 64-bit types on.")
    if jnp.shape(argument) != aval.shape:
        raise TypeError(f"Expected an argument of shape {aval.shape}, not {jnp.shape(argument)}.")
    return argument if argument.dtype == aval.dtype else argument.astype(aval.dtype)
