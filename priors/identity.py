"""Name a computation by everything in it, in the same way in every process."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

import priors
from priors.accesses import opened
from priors.isolation import isolated

_CALLS_OUT = {"pure_callback", "io_callback", "buffer_callback", "ffi_call"}
_PRINTS = {"debug_callback", "debug_print"}
# JAX's own kernels, which its version identifies.
_KNOWN_KERNEL = re.compile(
    r"lapack_|cpu_\w+_ffi$|cu[a-z]*_|hip[a-z]*_|mhlo\.|stablehlo\.|xla\.|[A-Z][A-Za-z]+$"
)
_LIBRARIES = (*jax.__path__, *priors.__path__)


@dataclass(frozen=True)
class Identity:
    name: str
    is_complete: bool
    """False if code outside JAX takes part, so that equal names do not prove equal results."""


def digest(*parts: object) -> str:
    """A key for values that are arrays, or have a faithful `repr`."""
    hashed = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        hashed.update(np.ravel(part).view(np.uint8) if is_array else repr(part).encode())
    return hashed.hexdigest()[:32]


def identify(
    function: Callable[..., Any],
    example: tuple[Any, ...],
    differentiated: bool = False,
    libraries: Sequence[str] = (),
) -> Identity:
    """The identity of a function of these arguments in float64, on any device and at any width.

    XLA's text has every operation, but leaves out large constants, callbacks and gradient rules.
    The rules of code under the folders `libraries` are known by its version.
    """
    with jax.enable_x64(True), isolated():
        traced = jax.jit(function).trace(*example)
        text = traced.lower().as_text()
        jaxprs = list(_nested(traced.jaxpr))
    equations = [equation for each in jaxprs for equation in opened(each)[0].eqns]
    primitives = {equation.primitive.name for equation in equations}
    is_complete = primitives.isdisjoint(_CALLS_OUT) and all(
        _KNOWN_KERNEL.match(kernel) or ("callback" in kernel and primitives & _PRINTS)
        for kernel in re.findall(r'custom_call @"?([\w.$]+)', text)
    )
    constants = [constant for each in jaxprs for constant in _constants(each)]
    constants += jax.tree.leaves(example)
    digests = {key: _digest_of(c) for key, c in {id(c): c for c in constants}.items()}
    name = digest(text, [digests[id(constant)] for constant in constants])
    if differentiated and any(_has_users_rule(each, libraries) for each in equations):
        try:
            slope = identify(jax.value_and_grad(function), example)
        except Exception:  # the user's rule is at fault, and sampling reports how
            return Identity(name, is_complete=False)
        name, is_complete = digest(name, slope.name), is_complete and slope.is_complete
    return Identity(name, is_complete)


def _nested(value: Any) -> Iterator[Any]:
    """Every jaxpr in `value`, with its constants where it has any."""
    if isinstance(value, Jaxpr | ClosedJaxpr):
        yield value
        value = [each for equation in opened(value)[0].eqns for each in equation.params.values()]
    if isinstance(value, tuple | list):
        for each in value:
            yield from _nested(each)


def _constants(jaxpr: Any) -> Iterator[Any]:
    yield from opened(jaxpr)[1]
    operands = (atom for equation in opened(jaxpr)[0].eqns for atom in equation.invars)
    for atom in (*operands, *opened(jaxpr)[0].outvars):
        if isinstance(atom, Literal):
            yield atom.val


def _digest_of(constant: Any) -> str:
    if jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key):
        constant = jax.random.key_data(constant)
    return digest(np.asarray(constant))


def _has_users_rule(equation: Any, libraries: Sequence[str]) -> bool:
    if not equation.primitive.name.startswith(("custom_jvp", "custom_vjp")):
        return False
    source = opened(equation.params["call_jaxpr"])[0].debug_info.func_filename
    return not (source or "").startswith((*_LIBRARIES, *libraries))
