"""Make the arrays that a function closes over into an argument.

A model needs concrete data while it is traced: it takes shapes from them, and hands them to NumPy.
So it is traced once, and the trace is cut in two. The part that depends on arrays alone runs
once, here, and its results become the data of the other part.

Two things stay compiled in. Single numbers do, because XLA simplifies `x ** 2.0` and `x / 3.0`.
So do the arrays that a custom rule for a gradient closes over, because JAX traces rules later.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from priors.checking import run_once
from priors.graph import Node, Step, evaluate, needed, traced
from priors.isolation import isolated


@isolated()
def hoisted(function: Callable[..., Any], *example: Any) -> Partial:
    """`function` of arrays shaped like `example`, with its data as the leaves of a pytree.

    It is traced in the precision that is in force, and keeps that.
    """
    inputs, steps, result = traced(function, *example)
    outputs, tree = jax.tree.flatten(result)
    effects = [step for step in steps if step.has_effects]
    moving, data = needed(steps, outputs, effects, lambda node: node.is_hoisted)

    def model_function(values: Sequence[Any], *arguments: Any) -> Any:
        cast = map(_as_traced, inputs, jax.tree.leaves(arguments))
        return tree.unflatten(evaluate(moving, [*data, *inputs], outputs, [*values, *cast]))

    # Under `jit`, all the programs that use the function share its trace and those of its gradient.
    return Partial(jax.jit(model_function), _values_of(data, steps))


def example_key() -> jax.ShapeDtypeStruct:
    """For tracing a function of a random key, whichever kind the caller has made JAX's default."""
    return jax.eval_shape(partial(jax.random.key, 0, impl="threefry2x32"))


def _values_of(data: list[Node], steps: list[Step]) -> tuple[np.ndarray, ...]:
    derived = [node for node in data if node.step is not None]
    own, sources = needed(steps, derived, (), lambda node: node.is_hoisted and node.step is None)
    derive = partial(evaluate, own, sources, derived)
    found = run_once(derive, list(map(_array, sources))) if derived else []
    values = dict(zip(derived, found, strict=True))
    return tuple(np.asarray(values[node]) if node.step else _array(node) for node in data)


def _array(node: Node) -> np.ndarray:
    return np.asarray(node.constant, node.aval.dtype)


def _as_traced(node: Node, argument: Any) -> Any:
    aval = node.aval
    if jax.dtypes.canonicalize_dtype(aval.dtype, allow_extended_dtype=True) != aval.dtype:
        raise TypeError("This function was traced in float64. Call it with 64-bit types on.")
    if jnp.shape(argument) != aval.shape:
        raise TypeError(f"Expected an argument of shape {aval.shape}, not {jnp.shape(argument)}.")
    return argument if argument.dtype == aval.dtype else argument.astype(aval.dtype)
