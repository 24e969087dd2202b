"""Run tasks side by side, and hand back each result as it arrives."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from runners.devices import Hardware, core_count

# Enough to keep an accelerator busy while other threads run the diagnostics.
ACCELERATOR_THREADS = 4
PROGRESS_DELAY_SECONDS = 2


@dataclass(frozen=True)
class Task:
    """A call to make, and what to do with its finished future in the calling thread."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    finish: Callable[[Future[Any]], None]


class Backend(Protocol):
    """Somewhere to run tasks."""

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]: ...

    def share(self, value: Any) -> Any:
        """A stand-in for an argument that many tasks take."""

    def prepare(self, step: Callable[[], Any]) -> None:
        """Start on something that tasks will need, if that helps here."""


class Threads:
    """One thread per core. Compiled programs and NumPy release the interpreter's lock."""

    def __init__(self, pool: ThreadPoolExecutor, slots: int) -> None:
        self._pool, self.slots = pool, slots

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._pool.submit(function, *arguments)

    def share(self, value: Any) -> Any:
        return value

    def prepare(self, step: Callable[[], Any]) -> None:
        self._pool.submit(step)


@contextmanager
def local_threads(hardware: Hardware) -> Iterator[Backend]:
    slots = core_count() if hardware.is_cpu else min(core_count(), ACCELERATOR_THREADS)
    pool = ThreadPoolExecutor(slots, "sensitivity")
    try:
        with threadpool_limits(1):
            yield Threads(pool, slots)
    finally:
        pool.shutdown(cancel_futures=True)


def run_all(backend: Backend, tasks: Iterable[Task]) -> None:
    """Run tasks with few in flight, so that memory does not grow with their number."""
    running: dict[Future[Any], Task] = {}

    def drain(limit: Callable[[], int]) -> None:
        while len(running) > limit():
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                running.pop(future).finish(future)

    try:
        for task in tasks:
            running[backend.submit(task.function, *task.arguments)] = task
            drain(lambda: 2 * backend.slots)
        drain(lambda: 0)
    finally:
        for future in running:
            future.cancel()


def progress_bar(total: int, wanted: bool | None) -> "tqdm[Any]":
    """A bar with the time left. By default it shows in a terminal or notebook, on long runs."""
    if wanted is None:
        wanted = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        total=total,
        disable=not wanted,
        delay=PROGRESS_DELAY_SECONDS,
        unit=" fits",
        leave=False,
        smoothing=0.1,
    )
