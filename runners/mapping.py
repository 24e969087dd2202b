"""Run tasks side by side, and hand back each result as it arrives."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from threadpoolctl import threadpool_limits

from runners.cluster import Cluster
from runners.devices import Hardware
from runners.errors import ClusterError
from runners.interrupts import is_interrupted

RETRIES = 2
HOST_BYTES = 10**9


class Task(NamedTuple):
    """The call `function(*shared, items)`. `label` is for the caller, and stays here."""

    function: Callable[..., Any]
    shared: tuple[Any, ...]
    items: Sequence[Any]
    label: Any = None
    retries: int = RETRIES


class Backend(Protocol):
    """Somewhere to run tasks."""

    def in_flight(self, task_bytes: int) -> int:
        """How many tasks to have submitted at once, if each holds so much of a host's memory."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]: ...

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of a quick call, made where tasks run."""

    def share(self, value: Any, lasting: bool = False) -> Any:
        """A stand-in for an argument that many tasks take, if `lasting` for the whole run."""

    def prepare(self, step: Callable[[], Any]) -> None:
        """Start on something that tasks will need, if that helps here."""


class Threads:
    """Compiled programs and NumPy release the interpreter's lock, so threads run side by side."""

    def __init__(self, pool: ThreadPoolExecutor, slots: int) -> None:
        self._pool, self._slots = pool, slots

    def in_flight(self, task_bytes: int) -> int:
        return max(1, min(2 * self._slots, HOST_BYTES // task_bytes))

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
    slots = hardware.threads
    pool = ThreadPoolExecutor(slots, "sensitivity")
    try:
        with threadpool_limits(1):
            yield Threads(pool, slots) if client is None else Cluster(client)
    finally:
        # A running task cannot be stopped, and may take minutes. Ctrl-C does not wait for it.
        pool.shutdown(wait=not is_interrupted(), cancel_futures=True)


def completed(
    backend: Backend, tasks: Iterable[Task], task_bytes: int = 1
) -> Iterator[tuple[Task, Any]]:
    """Each task with its result, or with the exception that it kept raising.

    A task that fails is tried in halves. So one that ran out of memory fits, and an item that
    breaks it takes no other down. Few are in flight, so that memory does not grow with their number.
    """
    running: dict[Future[Any], Task] = {}
    waiting, again = iter(tasks), deque[Task]()
    try:
        while True:
            for _ in range(backend.in_flight(task_bytes) - len(running)):
                if task := again.popleft() if again else next(waiting, None):
                    running[backend.submit(task.function, *task.shared, task.items)] = task
            if not running:
                return
            # The time limit lets workers that join meanwhile be put to use.
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                task, result = running.pop(future), _outcome_of(future)
                if not isinstance(result, Exception) or not task.retries:
                    yield task, result
                elif half := len(task.items) // 2:
                    again += (
                        task._replace(items=x) for x in (task.items[:half], task.items[half:])
                    )
                else:
                    again.append(task._replace(retries=task.retries - 1))
                del future, result
    finally:
        for future in running:
            future.cancel()


def _outcome_of(future: Future[Any]) -> Any:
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
        # Its frames would keep the task's arrays, and their memory.
        return error.with_traceback(None)
