"""Compile a function once, and map it over any number of inputs on the local devices."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.sharding import Mesh, PartitionSpec

# A CPU gains from width only until a call's arrays leave its cache.
CPU_CACHE_BYTES = 200_000
# The share of an accelerator's memory for one call; several threads may each have one in flight.
ACCELERATOR_SHARE = 0.1


@dataclass(frozen=True)
class Hardware:
    """Where programs run, and in which precision."""

    devices: tuple[Any, ...]
    precision: str = "float64"
    tracing: Callable[[], AbstractContextManager[Any]] = nullcontext
    """The context in which programs are traced and lowered."""

    @classmethod
    def local(cls, precision: str | None = None) -> "Hardware":
        """All local devices, in float64 unless they are TPUs or float32 is asked for."""
        devices = tuple(jax.local_devices())
        return cls(devices, precision or ("float32" if devices[0].platform == "tpu" else "float64"))

    @classmethod
    def host(cls) -> "Hardware":
        return cls(tuple(jax.local_devices(backend="cpu")[:1]))

    @property
    def is_cpu(self) -> bool:
        return bool(self.devices[0].platform == "cpu")

    def in_float64(self) -> "Hardware":
        """The place for weights, evidence and reported values. TPUs lack a whole float64."""
        devices = Hardware.host().devices if self.devices[0].platform == "tpu" else self.devices
        return replace(self, devices=devices, precision="float64")

    def width(self, lane_bytes: float, lanes: int, cpu_limit: int) -> int:
        """How many of `lanes` inputs to put in one call, if each needs `lane_bytes`."""
        if self.is_cpu:
            fitting = min(CPU_CACHE_BYTES / lane_bytes, cpu_limit)
        else:
            memory = min(device.memory_stats()["bytes_limit"] for device in self.devices)
            fitting = ACCELERATOR_SHARE * memory / lane_bytes
        count = len(self.devices)
        return count * max(1, min(int(fitting), math.ceil(lanes / count)))

    @contextmanager
    def active(self) -> Iterator[None]:
        """Apply the precision, in this thread only."""
        with jax.enable_x64(self.precision == "float64"), jax.default_matmul_precision("highest"):
            yield


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def working_bytes(jaxpr: Jaxpr) -> int:
    """An upper estimate of the memory for one evaluation: all intermediates, none reused."""
    total = 0
    for equation in jaxpr.eqns:
        inner = sum(map(working_bytes, jaxprs_in_params(equation.params)))
        own = sum(8 * math.prod(getattr(out.aval, "shape", ())) for out in equation.outvars)
        total += inner * equation.params.get("length", 1) if inner else own
    return max(total, 8)


class Program:
    """`function` under `jax.vmap` at one fixed width, sharded over the hardware's devices.

    `example` holds the arguments of one lane. A call takes NumPy arrays with a leading axis of
    any length, and returns the same; its first `shared` arguments go whole to every lane. On a
    CPU, `optimisation` 1 runs as fast as XLA's default and compiles sooner, and 0 suits a
    program that hardly runs.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        example: tuple[Any, ...],
        width: int,
        hardware: Hardware,
        *,
        shared: int = 0,
        optimisation: int = 1,
    ) -> None:
        self.width, self.hardware, self._shared = width, hardware, shared
        self._options: dict[str, Any] = {}
        if hardware.is_cpu:
            self._options["xla_backend_optimization_level"] = optimisation
            if hardware.precision == "float64":
                # Summing in a tree takes a third longer, for digits that float64 can spare.
                self._options["xla_disable_hlo_passes"] = "tree_reduction_rewriter"
        is_mapped = [index >= shared for index in range(len(example))]
        mapped = jax.vmap(function, [0 if each else None for each in is_mapped])
        if len(hardware.devices) > 1:
            lanes, mesh = PartitionSpec("lanes"), Mesh(np.array(hardware.devices), ("lanes",))
            specs = tuple(lanes if each else PartitionSpec() for each in is_mapped)
            mapped = jax.shard_map(
                mapped, mesh=mesh, in_specs=specs, out_specs=lanes, check_vma=False
            )
        self.jitted = jax.jit(mapped)
        self._example, self._lanes = example, width
        self._dtypes = [spec.dtype for spec in jax.tree.leaves(self.arguments[shared:])]
        self._compiled: tuple[Any, int] | None = None
        self._lock = threading.RLock()

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The shapes and types of a call."""
        lanes = [(self._lanes,) * (index >= self._shared) for index in range(len(self._example))]
        return tuple(
            jax.tree.map(partial(self._abstract, each), x)
            for each, x in zip(lanes, self._example, strict=True)
        )

    def compile(self) -> tuple[Any, int]:
        """Compile on first use. Threads that arrive meanwhile wait for that one compilation."""
        with self._lock, self.hardware.active(), jax.default_device(self.hardware.devices[0]):
            while self._compiled is None:
                try:
                    with self.hardware.tracing():
                        lowered = self.jitted.lower(*self.arguments)
                    self._compiled = lowered.compile(self._options), self._lanes
                except jax.errors.JaxRuntimeError as error:
                    self._shrink(self._lanes, error)
            return self._compiled

    def _shrink(self, width: int, error: Exception) -> None:
        """Halve the lanes of a call if it ran out of memory; raise any other error."""
        devices = len(self.hardware.devices)
        if "RESOURCE_EXHAUSTED" not in str(error) or width == devices:
            raise error
        with self._lock:
            if self._lanes == width:
                self._lanes, self._compiled = width // devices // 2 * devices, None

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments[self._shared :])
        count, outputs, start = len(leaves[0]), [], 0
        while start < count:
            compiled, width = self._compiled or self.compile()
            lanes: Any = slice(start, start + width)
            if start + width > count:
                lanes = np.minimum(np.arange(start, start + width), count - 1)
            chunk = [np.asarray(x[lanes], t) for x, t in zip(leaves, self._dtypes, strict=True)]
            try:
                with self.hardware.active():
                    result = compiled(*arguments[: self._shared], *structure.unflatten(chunk))
                    parts, shape = jax.tree.flatten(result)
                    outputs.append([np.asarray(part) for part in parts])
                start += width
            except jax.errors.JaxRuntimeError as error:
                self._shrink(width, error)
        joined = (np.concatenate(parts)[:count] for parts in zip(*outputs, strict=True))
        return shape.unflatten([x.astype(float) if x.dtype == np.float32 else x for x in joined])

    def _abstract(self, lanes: tuple[int, ...], leaf: Any) -> jax.ShapeDtypeStruct:
        dtype = np.asarray(leaf).dtype
        wanted = self.hardware.precision if dtype.kind == "f" else dtype
        return jax.ShapeDtypeStruct((*lanes, *np.shape(leaf)), wanted)
