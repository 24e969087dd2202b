"""Time a fresh process with cold caches, and read its peak memory."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Measurement:
    started: float
    seconds: float
    megabytes: float
    output: str


def measure(*arguments, cache=None, environment=None):
    """Run Python with `arguments`. Compilation caches are empty, unless `cache` is a used folder."""
    # Installed libraries come with their bytecode, and a checkout does not.
    for package in ("priors", "runners", "sensitivity", "benchmarks"):
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = cache or scratch
        caches = {
            "SENSITIVITY_CACHE": str(folder),
            "NUMBA_CACHE_DIR": str(folder),
            "PYTENSOR_FLAGS": f"base_compiledir={folder}",
        }
        started = time.time()
        with subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=ROOT,
            env=os.environ | caches | (environment or {}),
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.time() - started
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise RuntimeError(f"{arguments} failed")
    return Measurement(started, seconds, usage.ru_maxrss / 1024, output)


def write_study(folder, name, job, count, extra=""):
    """The study file and data for a workload on a square grid of `count` priors."""
    (folder / "data.json").write_text(json.dumps({k: v.tolist() for k, v in job.data.items()}))
    axes = "".join(
        f"{axis} = "
        f"{{ base = {base}, range = [{low}, {high}], log = true, n = {round(count**0.5)} }}\n"
        for axis, (low, base, high) in job.ranges.items()
    )
    model = (ROOT / "benchmarks" / "models.py").as_posix()
    (folder / "study.toml").write_text(
        f'model = "{model}:{name}"\ndata = "data.json"\nexclude = {list(job.exclude)}\n'
        f"[vary]\n{axes}{extra}"
    )
    return folder / "study.toml"


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("".join(f"| {' | '.join(map(str, line))} |\n" for line in lines), flush=True)
