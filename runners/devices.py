"""Where programs run: this machine's CPU or its cards, and in which precision."""

import itertools
import math
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from runners.errors import DeviceError

SIMULATION = "SENSITIVITY_SIMULATED_CARD_GB"
# A CPU gains from width only until a call's arrays leave its cache.
CPU_CACHE_BYTES = 200_000
# One thread computes on a card while another stores what came back from it.
THREADS_PER_CARD = 2
SHARE_PER_THREAD = 0.35
ASSUMED_CARD_BYTES = 8 * 10**9

_THREAD, _THREAD_NUMBERS = threading.local(), itertools.count()


@dataclass(frozen=True)
class Hardware:
    devices: tuple[Any, ...]
    precision: str = "float64"
    card_bytes: int | None = None
    """The memory of each card; None on a CPU."""
    holds_draws: bool = False
    """Whether draws stay on the card, and their statistics are computed there."""
    tracing: Callable[[], AbstractContextManager[Any]] = nullcontext
    """The context in which programs are traced and lowered."""

    @classmethod
    def local(cls, precision: str | None = None) -> "Hardware":
        """All local devices, in float64 unless they are TPUs or float32 is asked for."""
        devices = local_devices()
        precision = precision or ("float32" if devices[0].platform == "tpu" else "float64")
        if (platform := devices[0].platform) != "cpu":
            # Statistics need float64, which a TPU lacks in part.
            return cls(devices, precision, min(map(_memory_of, devices)), platform != "tpu")
        if gigabytes := os.environ.get(SIMULATION):
            return cls(devices, precision, int(float(gigabytes) * 1e9), True)
        return cls(devices[:1], precision)

    @classmethod
    def host(cls) -> "Hardware":
        """The CPU, unless JAX was told not to start it."""
        if "cpu" not in (jax.config.jax_platforms or "cpu").split(","):
            return cls.local()
        return cls(tuple(jax.local_devices(backend="cpu")[:1]))

    @property
    def is_card(self) -> bool:
        return self.card_bytes is not None

    @property
    def device(self) -> Any:
        """The calling thread's own. Threads are dealt to the cards in turn."""
        if len(self.devices) == 1 or threading.current_thread() is threading.main_thread():
            return self.devices[0]
        if not hasattr(_THREAD, "number"):
            _THREAD.number = next(_THREAD_NUMBERS)
        return self.devices[_THREAD.number % len(self.devices)]

    @property
    def threads(self) -> int:
        return THREADS_PER_CARD * len(self.devices) if self.is_card else core_count()

    def in_float64(self) -> "Hardware":
        """The place for weights, evidence and reported values."""
        place = Hardware.host() if self.devices[0].platform == "tpu" else self
        return replace(place, precision="float64", tracing=self.tracing)

    def width(self, lane_bytes: float, lanes: int, cpu_limit: int) -> int:
        """How many of `lanes` inputs to put in one call, if each needs `lane_bytes`.

        A card's widths are powers of four, so that few are ever compiled.
        """
        if self.card_bytes is None:
            return max(1, min(int(CPU_CACHE_BYTES / lane_bytes), cpu_limit, lanes))
        fitting = max(1.0, SHARE_PER_THREAD * self.card_bytes / lane_bytes)
        return int(min(4 ** math.floor(math.log2(fitting) / 2), at_least(lanes)))


def at_least(lanes: int) -> int:
    """The narrowest of a card's widths that holds so many lanes."""
    return int(4 ** math.ceil(math.log2(max(lanes, 4)) / 2))


def local_devices() -> tuple[Any, ...]:
    """Start JAX. Left to the first array, its failure would look like one of the user's model."""
    try:
        return tuple(jax.local_devices())
    except (RuntimeError, AssertionError) as error:
        raise DeviceError(
            f"JAX cannot start with JAX_PLATFORMS={jax.config.jax_platforms or ''}. Unset that "
            f"variable, or install this package's cuda or tpu extra. {error}".strip()
        ) from None


def _memory_of(device: Any) -> int:
    return int((device.memory_stats() or {}).get("bytes_limit", ASSUMED_CARD_BYTES))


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
