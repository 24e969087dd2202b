"""See each of a model's statements before any of NumPyro's effect handlers does.

An ordinary handler wraps the model, so it comes too late for a site under `reparam` and never
sees inside `scan`. NumPyro has no hook for an innermost handler. While a model is traced, the
function that passes statements to the handlers is therefore wrapped.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax.numpy as jnp
from numpyro import handlers, primitives
from numpyro.distributions import Distribution

from priors.isolation import MODEL_LOCK, isolated, own_traces

Message = dict[str, Any]

send: Callable[[Message], Message] = primitives.apply_stack


@contextmanager
def unvalidated() -> Iterator[None]:
    """Switch off NumPyro's validation. It fails on traced bounds and passes traced parameters,
    so designs and supports are checked here instead."""
    with MODEL_LOCK, isolated(), own_traces():
        before, Distribution._validate_args = Distribution._validate_args, False
        try:
            yield
        finally:
            Distribution._validate_args = before


@contextmanager
def intercepted(receive: Callable[[Message], Message]) -> Iterator[None]:
    """Route statements to `receive`, which passes them on with `send`."""

    def receive_own(message: Message) -> Message:
        # Handlers write into `infer`, and a model may give many sites the same dictionary.
        if "infer" in message:
            message["infer"] = dict(message["infer"])
        return receive(message)

    with unvalidated():
        before, primitives.apply_stack = primitives.apply_stack, receive_own
        try:
            yield
        finally:
            primitives.apply_stack = before


def active(*kinds: type) -> list[Any]:
    """The handlers of these kinds around the current statement, innermost first."""
    return [handler for handler in reversed(primitives._PYRO_STACK) if isinstance(handler, kinds)]


def hidden(*kinds: type) -> AbstractContextManager[None]:
    """Keep handlers of these kinds from seeing the statements sent meanwhile."""
    return exchanged(kinds, lambda _: None)


@contextmanager
def exchanged(kinds: tuple[type, ...], other: Callable[[Any], Any]) -> Iterator[None]:
    """For a while, put `other(handler)`, or nothing for None, in place of each such handler."""
    stack = primitives._PYRO_STACK
    before = list(stack)
    after = (other(handler) if isinstance(handler, kinds) else handler for handler in before)
    stack[:] = [handler for handler in after if handler is not None]
    try:
        yield
    finally:
        stack[:] = before


def is_in_scan(site: Message) -> bool:
    """Whether a site of a trace is the stack of a scan's steps."""
    return bool(site.get("_control_flow_done"))


def scan_step(site: Message) -> Any:
    """The step at which a statement is made inside a scan, and otherwise None."""
    return site["infer"].get("_scan_current_index")


def at_step(values: Any, site: Message) -> Any:
    """A site's part of the values that a scan stacks."""
    step = scan_step(site)
    if step is None:
        return values
    own, shape = jnp.asarray(values)[step], site["fn"].shape(site["kwargs"]["sample_shape"])
    return own.reshape(shape) if own.size == math.prod(shape) else own


def full_name(message: Message) -> str:
    """The name that a site will have in the trace, with the prefixes of enclosing scopes."""
    name = message["name"]
    for scope in active(handlers.scope):
        name = f"{scope.prefix}{scope.divider}{name}"
    return str(name)
