"""Run the small programs that check a model, for which compiling is nearly all the cost."""

from collections.abc import Callable
from typing import Any

import jax

from priors.isolation import isolated


@isolated()
def for_checks(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """Compile a function that hardly runs: on the host, in float64, and as quickly as possible."""
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        compiled = jax.jit(function).lower(*example).compile({"xla_backend_optimization_level": 0})

    def call(*arguments: Any) -> Any:
        with jax.enable_x64(True):
            return jax.device_get(compiled(*arguments))

    return call


def run_once(function: Callable[..., Any], *arguments: Any) -> Any:
    return for_checks(function, *arguments)(*arguments)
