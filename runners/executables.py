"""Compile a function for each shape and device that it meets, and make every transfer explicit."""

import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial, update_wrapper
from typing import Any, TypeVar

import jax
import numpy as np

# Summing in a tree takes a third longer, for digits that float64 can spare.
PLAIN_SUMS = {"xla_disable_hlo_passes": "tree_reduction_rewriter"}

T = TypeVar("T")


class Executable:
    """On a CPU, `optimisation` 1 runs as fast as XLA's default and compiles sooner, and 0 suits a
    function that hardly runs."""

    def __init__(
        self,
        function: Callable[..., Any],
        precision: str = "float64",
        tracing: Callable[[], AbstractContextManager[Any]] = nullcontext,
        optimisation: int = 1,
    ) -> None:
        self.jitted, self._tracing = jax.jit(function), tracing
        self._is_double, self._optimisation = precision == "float64", optimisation
        self._compiled: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def compile(self, device: Any, arguments: tuple[Any, ...]) -> Any:
        """Threads that ask for the same program meanwhile wait for that one compilation."""
        leaves, tree = jax.tree.flatten(arguments)
        key = device, tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        if key not in self._compiled:
            with self._lock:
                self._compiled[key] = self._compiled.get(key) or self._build(*key)
        return self._compiled[key]

    def __call__(self, device: Any, *arguments: Any) -> Any:
        compiled = self.compile(device, arguments)
        with self.precision():
            return compiled(*arguments)

    def precision(self) -> AbstractContextManager[Any]:
        return jax.enable_x64(self._is_double)

    def _build(self, device: Any, tree: Any, shapes: tuple[Any, ...]) -> Any:
        specs = [jax.ShapeDtypeStruct(*x) for x in shapes]
        with (
            self.precision(),
            jax.default_matmul_precision("highest"),
            jax.default_device(device),
        ):
            with self._tracing():
                lowered = self.jitted.lower(*tree.unflatten(specs))
            return lowered.compile(self._options(device))

    def _options(self, device: Any) -> dict[str, Any]:
        if device.platform != "cpu":
            return {}
        level = {"xla_backend_optimization_level": self._optimisation}
        return level | PLAIN_SUMS if self._is_double else level


@lru_cache(maxsize=256)
def executable(function: Callable[..., Any], **fixed: Hashable) -> Executable:
    """A function that involves no model, so that all models share its compilations."""
    return Executable(update_wrapper(partial(function, **fixed), function))


def upload(tree: T, device: Any) -> T:
    """Copy a tree's NumPy arrays to a device."""
    with jax.enable_x64(True):
        return jax.tree.map(
            lambda x: x if isinstance(x, jax.Array) else jax.device_put(np.asarray(x), device), tree
        )
