"""A real scheduler and worker processes on loopback, in folders of their own."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import psutil
import pytest
from distributed import Client

import sensitivity
from runners import cluster
from tests import support
from tests.support import assert_same_tables

MODEL = """
import numpyro
import numpyro.distributions as dist
from helpers import spread

def model(y, s, se):
    import late
    mu = numpyro.sample("mu", dist.Normal(late.CENTRE, s))
    numpyro.sample("y", dist.Normal(mu, spread(se)), obs=y)
"""
STUDY = """
model = "model.py:model"
data = { y = [3.0, 2.0] }
hypotheses = { null = "mu == 0" }
[vary]
se = [1, 2]
s = { base = 1, range = [0.3, 10], log = true, n = 70 }
[run]
importance = false
power_scaling = false
predictive_checks = false
"""


def write_study(folder):
    folder.mkdir(exist_ok=True)
    files = {
        "model.py": MODEL,
        "study.toml": STUDY,
        "helpers.py": "def spread(x):\n    return 2 * x",
        "late.py": "CENTRE = 0.5",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder / "study.toml"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return sensitivity.run(write_study(tmp_path_factory.mktemp("study")))


@contextmanager
def process(folder, *arguments):
    with subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as started:
        try:
            yield started
        finally:
            children = (
                psutil.Process(started.pid).children(recursive=True)
                if started.poll() is None
                else []
            )
            for each in (*children, started):
                each.kill()


@contextmanager
def scheduler(folder):
    options = (
        "--host",
        "127.0.0.1",
        "--port",
        0,
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "s.json",
    )
    with (
        process(folder, "distributed.cli.dask_scheduler", *options) as started,
        Client(scheduler_file=folder / "s.json", timeout=60) as client,
    ):
        yield started, client


def worker(folder):
    options = (
        "--scheduler-file",
        "s.json",
        "--nthreads",
        1,
        "--no-nanny",
        "--host",
        "127.0.0.1",
        "--dashboard-address",
        "127.0.0.1:0",
    )
    return process(folder, "distributed.cli.dask_worker", *options)


def chunks(out):
    return len(list(out.glob(".sensitivity/chunks/*")))


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
def test_workers_may_die_and_join_and_never_see_the_users_files(local, tmp_path):
    out, results, study = tmp_path / "out", [], write_study(tmp_path / "study")
    with scheduler(tmp_path) as (_, client), worker(tmp_path) as first:
        run = threading.Thread(
            target=lambda: results.append(sensitivity.run(study, out=out, client=client)),
            daemon=True,
        )
        run.start()
        wait_for(lambda: chunks(out) >= 2)
        first.kill()
        for name in ("helpers.py", "late.py", "model.py"):
            (study.parent / name).rename(study.parent / f"{name}.gone")
        with worker(tmp_path):
            run.join(300)
            assert_same_tables(results[0], local)

            # A module that only this process can import, and a function as from a notebook.
            rows = sensitivity.sweep(
                lambda s: support.normal_mean(3.0, s=s),
                vary={"s": [1, 2]},
                client=client,
                summary_only=True,
            ).summary()
            support.assert_matches(rows, support.normal_posterior(3, 1, 0, rows["s"]))


@pytest.mark.slow
def test_the_command_goes_on_after_each_kill_and_listens_on_loopback_only(local, tmp_path):
    out = tmp_path / "out"
    command = ("sensitivity", "run", write_study(tmp_path / "study"), "--out", out, "--no-report")
    for count, stop in ((1, signal.SIGKILL), (6, signal.SIGINT)):
        with process(tmp_path, *command) as run:
            wait_for(lambda count=count: chunks(out) >= count)
            run.send_signal(stop)
            assert run.wait(60) in (-signal.SIGKILL, 130)
    with process(tmp_path, *command, "--workers", 2) as run:
        before = chunks(out)
        wait_for(lambda: chunks(out) > before)
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        listening = {
            c.laddr.ip for each in family for c in each.net_connections() if c.status == "LISTEN"
        }
        assert listening == {"127.0.0.1"}
        assert run.wait(300) == 0
    assert_same_tables(sensitivity.load(out), local)


def test_a_client_in_this_process_gives_the_same_exact_rows():
    def sweep(**options):
        return support.quick_sweep(support.normal_mean, {"y": 3.0}, vary={"s": [1, 2]}, **options)

    with Client(processes=False, n_workers=2, dashboard_address=None) as client:
        result = sweep(client=client)
    support.assert_matches(result.summary(), support.normal_posterior(3, 1, 0, [1, 2]))
    assert_same_tables(result, sweep())


def test_other_versions_are_named(monkeypatch):
    # Only a new worker compares them, and another test may have made a worker of this process.
    monkeypatch.setitem(cluster._UNPACKED, True, {})
    with pytest.raises(cluster.ClusterError, match=r"has jax .* \(here 0\.1\)"):
        cluster._work(cluster.versions() | {"jax": "0.1"}, b"")


def test_one_worker_for_each_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert cluster.worker_environments(8, 2) == [
        {"CUDA_VISIBLE_DEVICES": "3"},
        {"CUDA_VISIBLE_DEVICES": "5"},
    ]
    assert cluster.worker_environments(2, 0) == [{}, {}]
