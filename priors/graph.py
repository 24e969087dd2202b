"""A traced function as one flat list of steps, which can be searched and run in parts."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal
from jax.extend.core.primitives import jit_p

from priors.accesses import opened

LARGE_TABLE = 2**22
_CHEAP = {"add", "sub", "mul", "neg", "abs", "integer_pow", "convert_element_type", "select_n"}
_CHEAP |= {"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"}


@dataclass(eq=False)
class Node:
    """One value of a trace: an input, a constant, or a result of a step."""

    aval: Any
    constant: Any = None
    step: "Step | None" = None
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
class Step:
    primitive: Any
    parameters: dict[str, Any]
    operands: list[Node]
    has_effects: bool = False
    results: list[Node] = field(default_factory=list)

    def add_to(self, steps: list["Step"], avals: Iterable[Any]) -> list[Node]:
        """Append this step, and give its results, which have the types `avals`."""
        steps.append(self)
        moves = self.has_effects or any(each.moves for each in self.operands)
        has_data = any(each.has_data for each in self.operands)
        self.results = [Node(aval, step=self, moves=moves, has_data=has_data) for aval in avals]
        return self.results


def traced(function: Callable[..., Any], *example: Any) -> tuple[list[Node], list[Step], Any]:
    """The flat inputs, the steps, and the function's result with nodes for its arrays."""
    with jax.default_matmul_precision("highest"):
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    inputs = [Node(aval, moves=True) for aval in closed.in_avals]
    steps: list[Step] = []
    outputs = _inline(*opened(closed), inputs, steps)
    return inputs, steps, jax.tree.structure(shapes).unflatten(outputs)


def _inline(
    jaxpr: Any, constants: Sequence[Any], inputs: list[Node], steps: list[Step]
) -> list[Node]:
    """Add a jaxpr's steps, and those of the jitted functions that it calls. Give its outputs."""
    nodes = dict(zip(jaxpr.invars, inputs, strict=True))
    nodes |= {v: _constant(v.aval, x) for v, x in zip(jaxpr.constvars, constants, strict=True)}

    def node_of(atom: Any) -> Node:
        return _constant(atom.aval, atom.val) if isinstance(atom, Literal) else nodes[atom]

    for equation in jaxpr.eqns:
        operands = list(map(node_of, equation.invars))
        avals = [variable.aval for variable in equation.outvars]
        if equation.primitive is jit_p:
            results = _inline(*opened(equation.params["jaxpr"]), operands, steps)
        elif equation.primitive is lax.div_p and _divides_by_data(*operands):
            factors = [operands[0], _reciprocal(operands[1], steps)]
            results = Step(lax.mul_p, {"out_dtype": None}, factors).add_to(steps, avals)
        else:
            step = Step(equation.primitive, equation.params, operands, bool(equation.effects))
            results = step.add_to(steps, avals)
        nodes.update(zip(equation.outvars, results, strict=True))
    return list(map(node_of, jaxpr.outvars))


def _constant(aval: Any, value: Any) -> Node:
    return Node(aval, value, has_data=isinstance(value, jax.Array) or bool(aval.shape))


def _divides_by_data(numerator: Node, divisor: Node) -> bool:
    """XLA turns that into a product if it knows the divisor, which saves a sixth of a small model."""
    is_real = jnp.issubdtype(divisor.aval.dtype, jnp.floating)
    return is_real and numerator.moves and divisor.has_data and not divisor.moves


def _reciprocal(node: Node, steps: list[Step]) -> Node:
    step = Step(lax.integer_pow_p, {"y": -1}, [node])
    if node.step is not None and node.is_broadcast:
        step = replace(node.step, operands=[_reciprocal(node.step.operands[0], steps)])
    return step.add_to(steps, [node.aval])[0]


def needed(
    steps: list[Step],
    outputs: Iterable[Node],
    kept: Collection[Step],
    is_given: Callable[[Node], bool],
) -> tuple[list[Step], list[Node]]:
    """The steps behind `outputs` and `kept`, in order, and the given values that they start from."""
    found = set(kept)
    given: dict[Node, None] = {}
    waiting = [*outputs, *(node for step in kept for node in step.operands)]
    while waiting:
        node = waiting.pop()
        if is_given(node):
            given[node] = None
        elif node.step is not None and node.step not in found:
            found.add(node.step)
            waiting += node.step.operands
    return [step for step in steps if step in found], list(given)


def evaluate(
    steps: list[Step], inputs: list[Node], outputs: list[Node], arguments: Sequence[Any]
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
