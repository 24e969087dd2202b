"""PyTensor's JAX backend, one operation at a time, and with JAX's configuration left alone."""

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorConstant, TensorType
from pytensor.tensor.elemwise import Elemwise

from priors.errors import StudyError

_PACKAGE = "pytensor.link.jax.dispatch"
_private: dict[str, ModuleType] = {}
# No shape or slice has more entries.
_LONGEST_SHAPE = 32
_LONGEST_NAME = 60

# The backend stacks the terms of a sum or product, and has no gradient or no code for the others.
_OWN: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: reduce(jnp.add, terms),
    "Mul": lambda *factors: reduce(jnp.multiply, factors),
    "Softplus": jax.nn.softplus,
    "Log1mexp": lambda x: jax.nn.log1mexp(-x),
    "Erfcx": jax.scipy.special.erfcx,
    "PosDefMatrix": lambda x: jnp.isfinite(jnp.linalg.cholesky(x)).all((-2, -1)),
}


@contextmanager
def _backend() -> Iterator[ModuleType]:
    """Importing it switches JAX to 64 bits, which PyMC's own JAX samplers rely on. So unless the
    caller has imported it, the switch is undone and the import is forgotten: theirs will be the first.
    """
    if _PACKAGE in sys.modules:
        yield sys.modules[_PACKAGE]
        return
    before = jax.enable_x64.get_global()
    sys.modules.update(_private)
    try:
        yield importlib.import_module(_PACKAGE)
    finally:
        _private.update(
            {n: sys.modules.pop(n) for n in list(sys.modules) if n.startswith(_PACKAGE)}
        )
        if jax.enable_x64.get_global() != before:
            jax.config.update("jax_enable_x64", before)


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def in_jax(node: Apply, values: Sequence[Any]) -> Sequence[Any]:
    """The outputs of a node, some of whose inputs are traced."""
    if isinstance(node.op, CheckAndRaise):
        return values[:1]
    op = node.op.scalar_op if isinstance(node.op, Elemwise) else node.op
    operands = [_operand(value, is_first=i == 0) for i, value in enumerate(values)]
    if own := _OWN.get(type(op).__name__):
        return [own(*operands)]
    inputs = map(_constant_if_shape, node.inputs, values)
    node = Apply(node.op, list(inputs), [output.type() for output in node.outputs])
    try:
        with _backend() as backend:
            function = backend.jax_funcify(op, node=node)
            found = function(*(x if _is_array(x) else backend.jax_typify(x) for x in operands))
    except NotImplementedError as error:
        name = str(op) if len(str(op)) < _LONGEST_NAME else type(op).__name__
        raise StudyError(
            f"The model uses the operation {name}, which PyTensor cannot run in JAX. Write that "
            "part with other operations, or register it with jax_funcify."
        ) from error
    return [found] if len(node.outputs) == 1 else found


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | jax.Array)


def _operand(value: Any, is_first: bool) -> Any:
    """Whole numbers stay concrete, for shapes and indices, unless they are what is indexed."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if not value.ndim:
        return value.item()
    # PyTensor gives a small constant a small type, in which JAX would go on calculating.
    value = value.astype({"f": float, "i": int, "u": int}.get(value.dtype.kind, bool), copy=False)
    return jnp.asarray(value) if is_first or value.dtype.kind == "f" else value


def _constant_if_shape(variable: Variable, value: Any) -> Variable:
    """The backend accepts a shape only if it can see its value in the graph."""
    is_small = isinstance(value, np.ndarray) and value.size <= _LONGEST_SHAPE
    if is_small and value.dtype.kind in "iu" and isinstance(variable.type, TensorType):
        return TensorConstant(variable.type, value.astype(variable.type.dtype))
    return variable
