"""Run a model that was written for float32 inside a computation in float64, or the reverse.

Most code adapts by itself. JAX's loops, branches and `lax` operations do not: they refuse a
32-bit value beside a 64-bit one. Such a model is run again with the values converted on their
way in. If that fails too, its own arithmetic is left in float32, and only its densities are not.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import ode
from numpyro.distributions import Distribution

from priors.errors import StudyError
from priors.patching import Patches

T = TypeVar("T")

_WIDER = {np.dtype("float32"): np.dtype("float64"), np.dtype("int32"): np.dtype("int64")}
_NARROWER = {wide: narrow for narrow, wide in _WIDER.items()}
_STRICT_OPERATIONS = (
    *("scan", "fori_loop", "while_loop", "cond", "switch", "associative_scan", "custom_root"),
    *("add", "sub", "mul", "div", "rem", "pow", "atan2", "max", "min", "clamp"),
    *("eq", "ne", "lt", "le", "gt", "ge", "select", "select_n", "concatenate", "pad"),
    *("dot", "dot_general", "conv", "conv_general_dilated", "igamma", "igammac", "betainc"),
    *("dynamic_slice", "dynamic_update_slice", "dynamic_update_slice_in_dim"),
    "dynamic_update_index_in_dim",
)


def in_precision(value: Any) -> Any:
    """`value`, with its arrays in the precision that is in force. Itself, if they all are."""
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        # JAX narrows NumPy's arrays by itself.
        if jax.enable_x64.value:
            return value.astype(_WIDER[value.dtype]) if value.dtype in _WIDER else value
        is_wide = isinstance(value, jax.Array) and value.dtype in _NARROWER
        return value.astype(_NARROWER[value.dtype]) if is_wide else value
    if isinstance(value, Distribution):
        if (attributes := in_precision(vars(value))) is not vars(value):
            return _copy_with(value, attributes)
    elif type(value) in (dict, list, tuple):
        parts = list(value.values() if isinstance(value, dict) else value)
        converted = list(map(in_precision, parts))
        if any(new is not old for new, old in zip(converted, parts, strict=True)):
            return type(value)(
                zip(value, converted, strict=True) if isinstance(value, dict) else converted
            )
    return value


def in_a_precision_that_works(run: Callable[[], T]) -> T:
    """Call `run` as it is, then with conversions, then in float32, until its types agree."""
    try:
        with _SOLVERS.applied():
            return run()
    except Exception as error:
        if not _may_be_about_types(error):
            raise
    try:
        with _SOLVERS.applied(), _OPERATIONS.applied():
            return run()
    except Exception as error:
        if not (_may_be_about_types(error) and jax.enable_x64.value):
            raise
    with jax.enable_x64(False):
        return run()


def with_tolerant_density(fn: Any) -> Any:
    """A user's own distribution has code that runs after the model has, and may need the same."""
    if not isinstance(fn, Distribution):
        return fn
    if not type(fn).__module__.startswith(("numpyro.", "priors.")):
        changed = {"log_prob": partial(_log_prob, fn)}
    elif (base := with_tolerant_density(vars(fn).get("base_dist"))) is not vars(fn).get(
        "base_dist"
    ):
        changed = {"base_dist": base}
    else:
        return fn
    return _copy_with(fn, changed)


def _log_prob(fn: Distribution, *arguments: Any) -> Any:
    return in_a_precision_that_works(lambda: in_precision(fn).log_prob(*in_precision(arguments)))


def _copy_with(fn: Distribution, attributes: dict[str, Any]) -> Distribution:
    """Not as a pytree, which would lose the attributes that a user's class does not declare."""
    fn = copy.copy(fn)
    vars(fn).update(attributes)
    return fn


def _may_be_about_types(error: Exception) -> bool:
    return not isinstance(error, StudyError | jax.errors.JAXTypeError | LookupError | NameError)


def _converting_arguments(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    arguments, keywords = jax.tree.map(in_precision, (arguments, keywords))
    return function(*arguments, **keywords)


def _converting_result(function: Callable[..., Any], *arguments: Any) -> Any:
    return jax.tree.map(in_precision, function(*arguments))


def _converting(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Convert what goes into `function`, and what the bodies and branches among that return."""

    def wrapped(leaf: Any) -> Any:
        is_code = callable(leaf) and not isinstance(leaf, type)
        return partial(_converting_result, leaf) if is_code else leaf

    arguments, keywords = jax.tree.map(wrapped, (arguments, keywords))
    return _converting_arguments(function, *arguments, **keywords)


_OPERATIONS = Patches(*((jax.lax, name, _converting) for name in _STRICT_OPERATIONS))
# The solver would not fail: it would round everything to the type of its starting value.
_SOLVERS = Patches(
    (ode.custom_derivatives, "closure_convert", _converting_arguments),
    (ode, "_odeint_wrapper", _converting_arguments),
)
