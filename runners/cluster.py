"""Run tasks on a Dask cluster. Workers need this package, and nothing of the user's."""

import importlib.metadata
import logging
import os
import pickle
import platform
import site
import sys
import sysconfig
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from runners.errors import ClusterError

LOOPBACK = "127.0.0.1"
WAIT_FOR_WORKERS_SECONDS = 3600
_PACKAGES = ("prior-sensitivity", "jax", "jaxlib", "numpyro", "blackjax", "optax", "numpy", "scipy")
_OURS = ("priors", "runners", "sensitivity", "__main__")
_KEPT_PARCELS = 6


@dataclass(frozen=True)
class _Parcel:
    """Stands for a shared value whose bytes the cluster holds under `future`."""

    token: str
    is_lasting: bool
    future: Any = None


class Cluster:
    """The backend for a Dask client."""

    def __init__(self, client: Any) -> None:
        self._client, self._versions = client, versions()
        self._executor = client.get_executor(pure=False)
        client.wait_for_workers(1, timeout=WAIT_FOR_WORKERS_SECONDS)
        try:
            found = client.run(versions)
        except ImportError as error:
            raise ClusterError(
                f"A Dask worker lacks this package or one it needs: {error}."
            ) from None
        for worker, theirs in found.items():
            _refuse_mismatch(self._versions, theirs, worker)
        self._slots, self._asked = 1, 0

    def in_flight(self, task_bytes: int) -> int:
        # Workers may join or leave. Asking costs a round trip, so it is not done every time.
        if self._asked % self._slots == 0:
            with self._connected():
                self._slots, self._asked = max(1, sum(self._client.nthreads().values())), 0
        self._asked += 1
        return 2 * self._slots

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        parcels = [each.future for each in arguments if isinstance(each, _Parcel)]
        plain = [_Parcel(a.token, a.is_lasting) if isinstance(a, _Parcel) else a for a in arguments]
        with self._connected():
            return self._executor.submit(
                _work, self._versions, pickle.dumps((function, plain)), *parcels
            )

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self.submit(function, *arguments).result()
        except ClusterError:
            raise
        except Exception as error:
            raise ClusterError(f"A Dask worker cannot set up the model: {error!r}") from error

    def share(self, value: Any, lasting: bool = False) -> Any:
        # Scattered data dies with its worker; the scheduler can make a task's result again.
        token = uuid.uuid4().hex
        with self._connected():
            future = self._client.submit(bytes, _pickled_with_code(value), key=f"parcel-{token}")
        return _Parcel(token, lasting, future)

    def prepare(self, step: Callable[[], Any]) -> None:
        """Each worker compiles what it needs, when it first needs it."""

    @contextmanager
    def _connected(self) -> Iterator[None]:
        import dask

        try:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "4GB"}):
                yield
        except Exception as error:
            if isinstance(error, OSError) or self._client.status != "running":
                raise ClusterError(f"The Dask scheduler was lost: {error}") from None
            raise


def versions() -> dict[str, str]:
    python = ".".join(platform.python_version_tuple()[:2])
    return {"Python": python} | {name: _version(name) for name in _PACKAGES}


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"  # a checkout can be run where it lies


def _refuse_mismatch(ours: dict[str, str], theirs: dict[str, str], worker: str) -> None:
    if differing := [
        f"{name} {theirs.get(name)} (here {own})"
        for name, own in ours.items()
        if theirs.get(name) != own
    ]:
        raise ClusterError(
            f"The Dask worker {worker} has {', '.join(differing)}. Install the same versions."
        )


def _pickled_with_code(value: Any) -> bytes:
    """Workers cannot import the user's own modules, so those travel with the value."""
    import cloudpickle

    with ExitStack() as undo:
        for name in _users_modules() - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module := sys.modules[name])
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(value))


def _users_modules() -> set[str]:
    """The imported source files that are neither installed nor ours."""
    installed = (
        *site.getsitepackages(),
        site.getusersitepackages(),
        *map(sysconfig.get_path, ("stdlib", "platstdlib")),
    )
    return {
        name
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType) and name.partition(".")[0] not in _OURS
        if isinstance(file := vars(module).get("__file__"), str) and file.endswith(".py")
        if module.__name__ == name and not any(map(Path(file).is_relative_to, installed))
    }


_UNPACKED: dict[bool, OrderedDict[str, Any]] = {True: OrderedDict(), False: OrderedDict()}
_UNPACKING = threading.Lock()


def _work(client_versions: dict[str, str], call: bytes, *contents: bytes) -> Any:
    """Run one task on a worker, opening each parcel only the first time that it is seen."""
    with _UNPACKING:
        if not _UNPACKED[True]:
            _refuse_mismatch(client_versions, versions(), platform.node())
        function, arguments = pickle.loads(call)
        remaining = iter(contents)
        arguments = [_open(a, next(remaining)) if isinstance(a, _Parcel) else a for a in arguments]
    return function(*arguments)


def _open(parcel: _Parcel, content: bytes) -> Any:
    import jax
    from threadpoolctl import threadpool_limits

    opened = _UNPACKED[parcel.is_lasting]
    if parcel.token not in opened:
        with jax.enable_x64(True):
            opened[parcel.token] = pickle.loads(content)
        # As in a local run. The number of threads can change the last digit of a sum.
        threadpool_limits(1)
    opened.move_to_end(parcel.token)
    if len(opened) > _KEPT_PARCELS * (100 if parcel.is_lasting else 1):
        opened.popitem(last=False)
    return opened[parcel.token]


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the user's own cluster, under Dask's own settings for TLS."""
    from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ClusterError(f"Cannot reach the Dask scheduler at {address}: {error}") from None
    with client:
        yield client


def worker_environments(count: int, gpus: int) -> list[dict[str, str]]:
    """One environment per worker. Where there are GPUs, each worker sees one of its own."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = (visible.split(",") if visible else list(map(str, range(gpus))))[: min(count, gpus)]
    return [{"CUDA_VISIBLE_DEVICES": card} for card in cards] or [{}] * count


@contextmanager
def start_local(count: int) -> Iterator[Any]:
    """A client of new worker processes on this machine. Nothing listens beyond loopback."""
    from distributed import Client, LocalCluster

    from runners.devices import local_devices

    platforms = [device.platform for device in local_devices()]
    if "tpu" in platforms:
        raise ClusterError(
            "One process owns a TPU, so workers on this machine cannot use it. Leave out "
            "--workers: one process uses all its chips."
        )
    gpus = platforms.count("gpu")
    with LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        processes=True,
        memory_limit=0,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        worker_dashboard_address=f"{LOOPBACK}:0",
        silence_logs=logging.CRITICAL,
    ) as cluster:
        for name, environment in enumerate(worker_environments(count, gpus)):
            cluster.worker_spec[name] = cluster.new_spec | {
                "options": cluster.new_spec["options"] | {"env": environment}
            }
        cluster.scale(len(cluster.worker_spec))
        with Client(cluster, set_as_default=False) as client:
            yield client
