"""Make values that are equal but for rounding exactly equal.

Under a null, a difference of means may be 0 in algebra and ±1e-16 in floats, which would put half
of that model's mass above 0. So each value carries a bound on its own rounding error (a running
error analysis). A sum that cancels to within its bound is 0, and two values within their bounds
compare as equal. A value that is merely tiny has a tinier bound.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxprs_in_params

from priors.accesses import counts_in_scan, opened
from priors.graph import Step, needed, traced

_SUMS = {"add", "add_any", "sub", "reduce_sum", "cumsum", "scatter-add", "dot_general"}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
# What the other steps give for equal values: a / a, and the logarithm of that.
_NEUTRAL = {"div": 1.0, "log": 0.0}
# These only move their operands' elements, so they move the bounds likewise.
_MOVES = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "split"}
_MOVES |= {"concatenate", "stack", "unstack", "pad", "gather", "dynamic_slice", "select_n"}


class _Rounded(NamedTuple):
    value: Any
    bound: Any = None
    """None for an input, a constant, or what is no float."""

    @property
    def error(self) -> Any:
        return jnp.zeros_like(self.value) if self.bound is None else self.bound


def with_exact_ties(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, for a function that closes over no traced value."""
    given = list(map(_Rounded, jax.tree.leaves(arguments)))
    found, tree = _run(function, arguments, given)
    return tree.unflatten([each.value for each in found])


def _run(
    function: Callable[..., Any], example: Sequence[Any], given: Sequence[_Rounded]
) -> tuple[list[_Rounded], Any]:
    inputs, steps, result = traced(function, *example)
    outputs, tree = jax.tree.flatten(result)
    known = dict(zip(inputs, given, strict=True))

    def of(node: Any) -> _Rounded:
        return known[node] if node in known else _Rounded(_constant(node))

    effects = [step for step in steps if step.has_effects]
    for step in needed(steps, outputs, effects, lambda _: False)[0]:
        known.update(zip(step.results, _take(step, list(map(of, step.operands))), strict=True))
    return list(map(of, outputs)), tree


def _constant(node: Any) -> Any:
    is_number = isinstance(node.constant, float)
    return jnp.asarray(node.constant, node.aval.dtype) if is_number else node.constant


def _take(step: Step, operands: list[_Rounded]) -> list[_Rounded]:
    name, values = step.primitive.name, [each.value for each in operands]
    if name == "scan":
        return _scan(step, operands)
    if name in _COMPARISONS and _is_float(values[0]):
        first, second = operands
        is_tie = abs(first.value - second.value) <= first.error + second.error
        values[0] = jnp.where(is_tie, second.value, first.value)
    results = _apply(step, *values)
    if not any(map(_is_float, results)) or not any(map(_is_float, values)):
        return list(map(_Rounded, results))
    if name in _MOVES:
        errors = (each.error if _is_float(each.value) else each.value for each in operands)
        return list(map(_Rounded, results, _apply(step, *errors)))
    if name in _SUMS:
        return [_settled(results[0], _bound_of_sum(step, operands), 0.0)]
    bounds = [_eps(each) * abs(each) if _is_float(each) else None for each in results]
    for place in (place for place, each in enumerate(operands) if each.bound is not None):
        for i, change in enumerate(_changes(step, values, place, operands[place].bound)):
            bounds[i] = None if bounds[i] is None else bounds[i] + _finite(abs(change))
    if name in _NEUTRAL:
        return [_settled(results[0], bounds[0], _NEUTRAL[name])]
    return list(map(_capped, results, bounds))


def _apply(step: Step, *values: Any) -> list[Any]:
    result = step.primitive.bind(*values, **step.primitive.get_bind_params(step.parameters))
    return list(result) if step.primitive.multiple_results else [result]


def _settled(value: Any, bound: Any, neutral: float) -> _Rounded:
    """A value that is taken to be the neutral one is exact from there on."""
    is_neutral = abs(value - neutral) <= _finite(bound)
    return _capped(jnp.where(is_neutral, neutral, value), jnp.where(is_neutral, 0, bound))


def _capped(value: Any, bound: Any) -> _Rounded:
    """A worst case grows without limit in a recursion that oscillates, though the error does not.
    So half of a value's digits are always trusted."""
    if bound is None:
        return _Rounded(value)
    return _Rounded(value, _finite(jnp.minimum(bound, _eps(value) ** 0.5 * abs(value))))


def _bound_of_sum(step: Step, operands: list[_Rounded]) -> Any:
    """A sum of n terms is off by at most n roundings of the sum of their sizes."""
    name, shape, options = step.primitive.name, step.operands[0].aval.shape, step.parameters
    if name == "dot_general":
        count = math.prod(shape[axis] for axis in options["dimension_numbers"][0][0])
        first, second = operands
        [bound] = _apply(step, abs(first.value), _widened(second, count))
        if first.bound is not None:
            bound += _apply(step, first.bound, abs(second.value))[0]
        return bound
    if name == "scatter-add":
        count = step.operands[2].aval.size
    else:
        axes = [options["axis"]] if name == "cumsum" else options.get("axes", ())
        count = math.prod(shape[axis] for axis in axes)
    terms = [_widened(each, count) for each in operands]
    return terms[0] + terms[1] if name == "sub" else _apply(step, *terms)[0]


def _widened(term: _Rounded, roundings: int) -> Any:
    if not _is_float(term.value):
        return term.value
    own = roundings * _eps(term.value) * abs(term.value)
    return own if term.bound is None else own + term.bound


def _changes(step: Step, values: list[Any], place: int, by: Any) -> list[Any]:
    """How far the results move with one operand. A call outside JAX has no derivative to tell."""

    def of_operand(value: Any) -> list[Any]:
        return _apply(step, *values[:place], value, *values[place + 1 :])

    if step.has_effects or _calls_out(step.primitive, step.parameters):
        return []
    try:
        return jax.jvp(of_operand, [values[place]], [by])[1]
    except (NotImplementedError, TypeError, ValueError):
        return []


def _calls_out(primitive: Any, parameters: dict[str, Any]) -> bool:
    """A custom rule for reverse gradients fails forwards only when it is compiled."""
    inner = (each for program in jaxprs_in_params(parameters) for each in program.eqns)
    is_opaque = "callback" in primitive.name or "custom_vjp" in primitive.name
    return is_opaque or any(_calls_out(each.primitive, each.params) for each in inner)


def _scan(step: Step, operands: list[_Rounded]) -> list[_Rounded]:
    """The same loop, with the bounds carried beside the values."""
    program, constants = opened(step.parameters["jaxpr"])
    fixed, carried = counts_in_scan(program, step.operands, step.results)
    body = partial(jax.core.eval_jaxpr, program, constants)

    def filled(values: list[_Rounded]) -> list[_Rounded]:
        return [x._replace(bound=x.error) if _is_float(x.value) else x for x in values]

    def turn(state: list[_Rounded], own: list[_Rounded]) -> tuple[list[_Rounded], list[_Rounded]]:
        given = [*operands[:fixed], *state, *own]
        found = _run(body, [each.value for each in given], given)[0]
        return filled(found[:carried]), found[carried:]

    start, rows = filled(operands[fixed : fixed + carried]), operands[fixed + carried :]
    length, is_reversed = step.parameters["length"], step.parameters["reverse"]
    last, stacked = lax.scan(turn, start, rows, length, is_reversed)
    return [*last, *stacked]


def _is_float(value: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(value).dtype, jnp.floating))


def _eps(value: Any) -> float:
    return float(jnp.finfo(jax.typeof(value).dtype).eps)


def _finite(bound: Any) -> Any:
    return jnp.where(bound < jnp.inf, bound, 0)
