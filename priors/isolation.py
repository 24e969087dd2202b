"""Keep what JAX remembers of the caller's work apart from ours, which has another precision.

JAX converts a NumPy array once, and finds the result again by the array's address for as long as
any traced function holds it, whatever the precision and the contents are by then. It likewise
keeps the trace of a jitted function, with the globals that this saw. And it runs callbacks on
threads of its own, which know nothing of ours being in float64.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax._src import api, callback, dtypes
from jax.extend.core.primitives import jit_p

from priors.patching import Patches

# A library's handler stack belongs to the process, so only one thread may run a model.
MODEL_LOCK = threading.RLock()

_TRACE_KEY = jax.make_user_context()
_generation = 0
_thread = threading.local()


def forget_traces() -> None:
    """From now on, trace the user's jitted functions anew: what they read may have changed."""
    global _generation
    _generation += 1


@contextmanager
def own_traces() -> Iterator[None]:
    """For running the user's code: it meets no trace from before `forget_traces`.

    The samplers stay outside, so that a second study need not trace JAX's own functions again.
    """
    with _TRACE_KEY(_generation):
        yield


@contextmanager
def isolated() -> Iterator[None]:
    """For tracing and lowering anything that holds the user's arrays or callbacks."""
    if _PATCHES.is_applied:
        yield
        return
    _thread.views = {}
    try:
        with _PATCHES.applied():
            yield
    finally:
        del _thread.views


def _convert_a_view(convert: Callable[[Any], Any], value: Any) -> Any:
    """A view has an address of its own. One for each array keeps a program's constants shared."""
    if not isinstance(value, np.ndarray) or hasattr(value, "aval"):
        return convert(value)
    key = id(value), jax.enable_x64.value
    if key not in _thread.views:
        _thread.views[key] = value, value.view()
    return convert(_thread.views[key][1])


def _call_with_own_rules(
    call: Callable[..., Any], function: Any, /, *arguments: Any, **keywords: Any
) -> Any:
    """JAX traces a rule for a gradient long after the model has run, and takes its value too."""
    if _TRACE_KEY.value is not None:
        attributes, function = vars(function), object.__new__(type(function))
        vars(function).update(attributes)
        for name in ("jvp", "fwd", "bwd"):
            if rule := attributes.get(name):
                setattr(function, name, own_traces()(rule))
    return call(function, *arguments, **keywords)


def _expose_constants(bind: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """A jitted function keeps the arrays that it closes over to itself. Inlined, it hands them to
    the loop or branch around it, and that to the whole trace, where they can be hoisted."""
    closed = options["jaxpr"]
    if _TRACE_KEY.value is not None and closed.consts:
        return jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *operands)
    return bind(*operands, **options)


def _declare_float64(bind: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """A callback that is handed float64 answers in float64, as the rule for its gradient will."""
    if any(jax.typeof(operand).dtype == np.float64 for operand in operands):
        options["result_avals"] = tuple(
            aval.update(dtype=np.dtype(float)) if aval.dtype == np.float32 else aval
            for aval in options["result_avals"]
        )
    return bind(*operands, **options)


def _bind_pure_callback(bind: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """Chains run under `vmap`, which a model that was written for one chain need not foresee."""
    options["vmap_method"] = options["vmap_method"] or "sequential"
    return _declare_float64(bind, *operands, **options)


def _emit_in_this_precision(
    emit: Callable[..., Any],
    context: Any,
    function: Callable[..., Any],
    token: Any,
    operands: Any,
    operand_avals: Any,
    result_avals: Any,
    **options: Any,
) -> Any:
    def as_declared(*arguments: Any) -> tuple[np.ndarray, ...]:
        pairs = zip(function(*arguments), result_avals, strict=True)
        return tuple(np.asarray(x).astype(aval.dtype, casting="same_kind") for x, aval in pairs)

    callbacks, is_x64 = context.module_context.host_callbacks, jax.enable_x64.value
    first = len(callbacks)
    emitted = emit(context, as_declared, token, operands, operand_avals, result_avals, **options)

    def in_this_precision(host_function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with jax.enable_x64(is_x64), isolated(), own_traces():
                return host_function(*arguments)

        return call

    callbacks[first:] = [in_this_precision(f) if callable(f) else f for f in callbacks[first:]]
    return emitted


_PATCHES = Patches(
    (dtypes, "canonicalize_value", _convert_a_view),
    (api, "canonicalize_value", _convert_a_view),
    (jax.custom_jvp, "__call__", _call_with_own_rules),
    (jax.custom_vjp, "__call__", _call_with_own_rules),
    (jit_p, "bind", _expose_constants),
    (callback.pure_callback_p, "bind", _bind_pure_callback),
    (callback.io_callback_p, "bind", _declare_float64),
    (callback, "emit_python_callback", _emit_in_this_precision),
)
