"""Replay a traced computation, and record each index as the model wrote it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

READ, WRITE, ONE_HOT = "read", "write", "one-hot"

# These move numbers about without changing them.
REARRANGING = (
    *("broadcast_in_dim", "concatenate", "convert_element_type", "copy", "device_put"),
    *("reshape", "squeeze", "stack"),
)


@dataclass(frozen=True)
class Access:
    """One axis that an operation indexes."""

    kind: str
    size: int
    operand: int
    """Which of the operation's inputs holds the index."""
    component: int | None = None
    """Where along that input's last axis, if it holds the indices of several axes."""
    axis: int = 0
    is_guarded: bool = False
    """Whether the model says what an index outside the axis is to give."""


def accesses(equation: JaxprEqn) -> list[Access]:
    name, parameters = equation.primitive.name, equation.params
    if name == "jit" and parameters["name"] == "_one_hot":
        rows, (shape,) = equation.invars[0].aval.shape, (v.aval.shape for v in equation.outvars)
        size = next((n for n, m in zip(shape, rows, strict=False) if n != m), shape[-1])
        return [Access(ONE_HOT, size, 0)]
    if name in ("dynamic_slice", "dynamic_update_slice"):
        is_read, shape = name == "dynamic_slice", equation.invars[0].aval.shape
        widths = parameters["slice_sizes"] if is_read else equation.invars[1].aval.shape
        # A wider window is commonly left to stop at the edge.
        return [
            Access(READ if is_read else WRITE, size, axis + 2 - is_read, axis=axis)
            for axis, (size, width) in enumerate(zip(shape, widths, strict=True))
            if width == 1
        ]
    if name != "gather" and not name.startswith("scatter"):
        return []
    is_read, numbers = name == "gather", parameters["dimension_numbers"]
    axes = numbers.start_index_map if is_read else numbers.scatter_dims_to_operand_dims
    shape = equation.invars[0].aval.shape
    if not is_read:
        return [Access(WRITE, shape[axis], 1, i, axis) for i, axis in enumerate(axes)]
    # `vmap` turns a plain index into a gather that clips, but collapses no axis.
    is_clipped = (
        parameters["mode"] == jax.lax.GatherScatterMode.CLIP and numbers.collapsed_slice_dims
    )
    is_guarded = bool(is_clipped) or parameters["fill_value"] == 0
    return [
        Access(READ, shape[axis], 1, i, axis, is_guarded)
        for i, axis in enumerate(axes)
        if parameters["slice_sizes"][axis] == 1
    ]


def count_accesses(jaxpr: Any) -> int:
    return sum(
        len(accesses(equation)) + sum(map(count_accesses, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def opened(program: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr and its constants, whether or not it is closed."""
    return getattr(program, "jaxpr", program), getattr(program, "consts", ())


def body_of(equation: JaxprEqn) -> Any:
    """The program of a call or a scan, which has the equation's own inputs and outputs."""
    body = equation.params.get("jaxpr", equation.params.get("call_jaxpr"))
    is_call = body is not None and len(opened(body)[0].invars) == len(equation.invars)
    return body if is_call and equation.primitive.name != "reduce" else None


def scan_counts(equation: JaxprEqn) -> tuple[int, int]:
    """How many of a scan's inputs are fixed, and how many are then carried."""
    return counts_in_scan(opened(equation.params["jaxpr"])[0], equation.invars, equation.outvars)


def counts_in_scan(body: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[int, int]:
    # JAX's releases state these counts differently. What is scanned over has one more axis.
    carried = _same_ranks(outputs, body.outvars)
    return _same_ranks(inputs, body.invars) - carried, carried


class _Value(NamedTuple):
    array: Any
    written: Any = None
    """An index before JAX narrowed it, and counted its negative values from the end."""

    @property
    def as_written(self) -> Any:
        return self.array if self.written is None else self.written


class Replay:
    """`redirects` gives, by an access's number, the index that replaces those outside the axis."""

    def __init__(self, redirects: Mapping[int, Any] | None = None) -> None:
        self._redirects = redirects or {}
        self.accesses: list[Access] = []
        self.indices: list[Any] = []

    def run(self, jaxpr: Any, constants: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        outputs = self._run(jaxpr, constants, [_Value(each) for each in inputs])
        return [output.array for output in outputs]

    def _run(
        self, jaxpr: Any, constants: Sequence[Any], inputs: Sequence[_Value], name: Any = None
    ) -> list[_Value]:
        values = dict(zip(jaxpr.constvars, map(_Value, constants), strict=True))
        values |= zip(jaxpr.invars, inputs, strict=True)
        makers: dict[Any, JaxprEqn] = {}

        def of(variable: Any) -> _Value:
            return _Value(variable.val) if isinstance(variable, Literal) else values[variable]

        for equation in jaxpr.eqns:
            operands = list(map(of, equation.invars))
            for access in accesses(equation):
                operands[access.operand] = self._record(access, operands[access.operand])
            outputs = self._apply(equation, operands)
            if _counts_from_end(equation, makers):
                outputs = [_Value(outputs[0].array, operands[1].as_written)]
            elif (name, equation.params.get("name")) == (
                "_take",
                "_where",
            ):  # the same, in JAX 0.10
                outputs = [_Value(outputs[0].array, operands[2].as_written)]
            values |= zip(equation.outvars, outputs, strict=True)
            makers |= dict.fromkeys(equation.outvars, equation)
        return list(map(of, jaxpr.outvars))

    def _record(self, access: Access, index: _Value) -> _Value:
        part = ... if access.component is None else (..., access.component)
        written, target = (
            jnp.asarray(index.as_written)[part],
            self._redirects.get(len(self.indices)),
        )
        self.accesses.append(access)
        self.indices.append(written)
        if target is None:
            return index
        array, is_outside = jnp.asarray(index.array), (written < 0) | (written >= access.size)
        moved = jnp.where(is_outside, target.astype(array.dtype), array[part])
        return _Value(array.at[part].set(moved), index.written)

    def _apply(self, equation: JaxprEqn, operands: list[_Value]) -> list[_Value]:
        primitive, arrays = equation.primitive, [operand.array for operand in operands]
        if primitive.name == "scan":
            return list(map(_Value, self._scan(equation, arrays)))
        if primitive.name == "cond":
            # Every branch runs, and one that is not taken then changes nothing.
            results = [self.run(*opened(each), arrays[1:]) for each in equation.params["branches"]]
            return [_Value(jax.lax.select_n(arrays[0], *c)) for c in zip(*results, strict=True)]
        if (body := body_of(equation)) is not None:
            return self._run(*opened(body), operands, equation.params.get("name"))
        result = primitive.bind(*arrays, **equation.params)
        if primitive.multiple_results:
            return list(map(_Value, result))
        if primitive.name == "convert_element_type":
            is_index = jnp.issubdtype(result.dtype, jnp.integer)
            return [_Value(result, _wide(operands[0].as_written) if is_index else None)]
        if primitive.name in REARRANGING and any(each.written is not None for each in operands):
            written = [_wide(each.as_written) for each in operands]
            return [_Value(result, primitive.bind(*written, **equation.params))]
        return [_Value(result)]

    def _scan(self, equation: JaxprEqn, arrays: list[Any]) -> list[Any]:
        body, constants = opened(equation.params["jaxpr"])
        count, carried = scan_counts(equation)
        fixed, unscanned, first = arrays[:count], count + carried, len(self.indices)

        def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], Any]:
            del self.accesses[first:], self.indices[first:]  # a body may be traced twice
            outputs = self.run(body, constants, [*fixed, *carry, *row])
            return outputs[:carried], (outputs[carried:], self.indices[first:])

        last, (stacked, self.indices[first:]) = jax.lax.scan(
            step,
            arrays[len(fixed) : unscanned],
            arrays[unscanned:],
            length=equation.params["length"],
            reverse=equation.params["reverse"],
        )
        return [*last, *stacked]


def _wide(index: Any) -> Any:
    """A cast makes 0 of NaN, and of the lowest integer, which is what NumPy has made of NaN."""
    return jnp.where(
        jnp.isnan(index), jnp.iinfo(jnp.int64).min, jnp.asarray(index).astype(jnp.int64)
    )


def _same_ranks(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))


def _counts_from_end(equation: JaxprEqn, makers: Mapping[Any, JaxprEqn]) -> bool:
    """Whether this is JAX's `select(i < 0, i, i + size)`. A remainder ends in the same way."""
    if equation.primitive.name != "select_n" or len(equation.invars) != 3:
        return False
    plain, shifted = (
        None if isinstance(v, Literal) else makers.get(v) for v in equation.invars[1:]
    )
    if shifted is None or shifted.primitive.name != "add":
        return False
    ours, theirs = equation.invars[1], shifted.invars[0]
    is_same = ours is theirs or (isinstance(ours, Literal) and isinstance(theirs, Literal))
    return is_same and (plain is None or plain.primitive.name != "rem")
