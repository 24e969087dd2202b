"""Run tasks side by side, and hand back each result as it arrives."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from runners.cluster import Cluster, ClusterError
from runners.devices import Hardware, core_count
from runners.interrupts import is_interrupted

# Enough to keep an accelerator busy while other threads run the diagnostics.
ACCELERATOR_THREADS = 4
PROGRESS_DELAY_SECONDS = 2

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    """A call to make, and what to do with its finished future in the calling thread.

    `finish` gives the tasks to run in its place, if it failed.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    finish: Callable[[Future[Any]], Iterable["Task"]]


class Backend(Protocol):
    """Somewhere to run tasks."""

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]: ...

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of a quick call, made where tasks run."""

    def share(self, value: Any, lasting: bool = False) -> Any:
        """A stand-in for an argument that many tasks take, if `lasting` for the whole run."""

    def prepare(self, step: Callable[[], Any]) -> None:
        """Start on something that tasks will need, if that helps here."""


class Threads:
    """One thread per core. Compiled programs and NumPy release the interpreter's lock."""

    def __init__(self, pool: ThreadPoolExecutor, slots: int) -> None:
        self._pool, self.slots = pool, slots

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._pool.submit(function, *arguments)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def share(self, value: Any, lasting: bool = False) -> Any:
        return value

    def prepare(self, step: Callable[[], Any]) -> None:
        self._pool.submit(step)


@contextmanager
def backend_for(hardware: Hardware, client: Any) -> Iterator[Backend]:
    """The Dask client's cluster, or else threads on this machine."""
    slots = core_count() if hardware.is_cpu else min(core_count(), ACCELERATOR_THREADS)
    pool = ThreadPoolExecutor(slots, "sensitivity")
    try:
        with threadpool_limits(1):
            yield Threads(pool, slots) if client is None else Cluster(client)
    finally:
        # A running task cannot be stopped, and may take minutes. Ctrl-C does not wait for it.
        pool.shutdown(wait=not is_interrupted(), cancel_futures=True)


def outcome_of(future: Future[T]) -> T | Exception:
    """A task's result, or the exception that another try might avoid."""
    try:
        return future.result()
    except CancelledError:
        raise ClusterError(
            "The Dask scheduler was lost, or it cancelled the run's tasks."
        ) from None
    except ClusterError:
        raise
    except Exception as error:
        return error


def run_all(backend: Backend, tasks: Iterable[Task]) -> None:
    """Run tasks with few in flight, so that memory does not grow with their number."""
    running: dict[Future[Any], Task] = {}
    waiting, retries = iter(tasks), deque[Task]()
    try:
        while True:
            for _ in range(2 * backend.slots - len(running)):
                if task := retries.popleft() if retries else next(waiting, None):
                    running[backend.submit(task.function, *task.arguments)] = task
            if not running:
                return
            # The time limit lets workers that join meanwhile be put to use.
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                retries.extend(running.pop(future).finish(future))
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
