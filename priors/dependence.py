"""Find out which inputs of a traced computation reach which of its outputs."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr

POSITION = "(position)"


def run_once(function: Callable[[Any], Any], argument: Any) -> Any:
    """Evaluate a check on the host, in its float64, with the quickest compilation."""
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        compiled = jax.jit(function).lower(argument).compile({"xla_backend_optimization_level": 0})
        return jax.device_get(compiled(argument))


class Traced:
    """A function of (position, hyper) that returns a dictionary, traced once.

    `reach[key]` holds the varied names that an output depends on, and `POSITION` if it does on
    the position. It errs towards dependence: `0 * x` depends on x.
    """

    def __init__(
        self, function: Callable[[Any, Any], Mapping[Any, Any]], size: int, names: tuple[str, ...]
    ) -> None:
        self.keys: list[Any] = []

        def flat(position: jax.Array, *hyper: jax.Array) -> list[Any]:
            outputs = function(position, hyper)
            self.keys = list(outputs)
            return [jax.numpy.asarray(output) for output in outputs.values()]

        scalar = jax.ShapeDtypeStruct((), float)
        self._closed = jax.make_jaxpr(flat)(
            jax.ShapeDtypeStruct((size,), float), *[scalar] * len(names)
        )
        self.reach: dict[Any, frozenset[str]] = {}
        for key in self.keys:
            _, used = dce_jaxpr(self._closed.jaxpr, [other == key for other in self.keys])
            inputs = zip((POSITION, *names), used, strict=True)
            self.reach[key] = frozenset(name for name, is_used in inputs if is_used)

    def __call__(self, position: jax.Array, hyper: jax.Array) -> dict[Any, jax.Array]:
        outputs = jax.core.eval_jaxpr(self._closed.jaxpr, self._closed.consts, position, *hyper)
        return dict(zip(self.keys, outputs, strict=True))
