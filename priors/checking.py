"""Run the small programs that check a model, for which compiling is nearly all the cost."""

from collections.abc import Callable
from typing import Any

import jax

from priors.isolation import isolated


@isolated()
def for_checks(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """Compile a function that hardly runs: on the host, in float64, and as quickly as possible."""
    with jax.enable_x64(True), jax.default_device(_host()):
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
        # As arguments, the data stay out of the cache on disk, and XLA does not calculate with them.
        data = jax.device_get(closed.consts)

        def check(data: Any, arguments: Any) -> Any:
            outputs = jax.core.eval_jaxpr(closed.jaxpr, data, *jax.tree.leaves(arguments))
            return jax.tree.structure(shapes).unflatten(outputs)

        lowered = jax.jit(check).lower(data, example)
        compiled = lowered.compile({"xla_backend_optimization_level": 0})

    def call(*arguments: Any) -> Any:
        with jax.enable_x64(True):
            return jax.device_get(compiled(data, arguments))

    return call


def run_once(function: Callable[..., Any], *arguments: Any) -> Any:
    return for_checks(function, *arguments)(*arguments)


def _host() -> Any:
    """The CPU or, where `JAX_PLATFORMS` leaves that out, the first device."""
    platforms = jax.config.values["jax_platforms"] or "cpu"
    return jax.local_devices(backend="cpu" if "cpu" in platforms.split(",") else None)[0]
