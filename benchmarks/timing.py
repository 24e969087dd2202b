"""Time the product, a peer or the baseline on a workload, from process start to a table."""

import json
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pyarrow import csv

from benchmarks.measuring import CORES, measure, write_study
from benchmarks.peers import tuned_options
from benchmarks.workloads import workload

# The priors that each job varies; a grid has the base besides.
JOBS = {"five": 5, "again": 5, "sample": 256, "1k": 1024, "full": 1024, "16k": 16_384}
POOLED_JOBS = ("1k", "16k")
# The settings from which a peer's time for a larger job is scaled.
SUBSETS = {"schools": 256, "survival": 64, "mixture": 64, "horseshoe": 12}
USUAL_SUBSET = 32


@dataclass(frozen=True)
class Run:
    seconds: float
    passing: float
    """The share of rows that meet the quality rule."""
    megabytes: float | None = None
    """Peak memory, unless the time is scaled from a subset."""
    refitted: float | None = None
    """The share of settings that the baseline could not weight."""


def time_product(name, count, *flags, cache=None):
    """One `sensitivity run` on a grid of `count` priors, with the command's `flags`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        study = write_study(folder, name, workload(name), count)
        found = measure(
            "-m", "sensitivity", "run", study, "--out", folder / "out", *flags, cache=cache
        )
        only_status = csv.ConvertOptions(include_columns=["status"])
        # A child's peak memory starts at this process's, so the table is read piece by piece.
        statuses = Counter()
        for rows in csv.open_csv(folder / "out" / "summary.csv", convert_options=only_status):
            statuses.update(rows["status"].to_pylist())
    return Run(found.seconds, statuses["ok"] / statuses.total(), found.megabytes)


def product_runs(name, jobs):
    runs = {}
    if {"five", "again"} & set(jobs):
        with tempfile.TemporaryDirectory() as cache:
            for job in ("five", "again"):
                runs[job] = time_product(name, JOBS[job], "--summary-only", cache=cache)
    if "sample" in jobs:
        flags = "--summary-only", "--method", "sample"
        runs["sample"] = time_product(name, JOBS["sample"], *flags)
    for job in (*POOLED_JOBS, "full"):
        if job in jobs:
            runs[job] = time_product(
                name, JOBS[job], *([] if job == "full" else ["--summary-only"])
            )
    return runs


def peer_runs(peer, name, jobs, **changes):
    """5 priors as measured, and larger designs scaled. `changes` replace tuned options."""
    options, runs = tuned_options(peer, name) | changes, {}
    larger = [job for job in ("sample", *POOLED_JOBS) if job in jobs]
    subset = max(SUBSETS.get(name, USUAL_SUBSET), CORES * options.get("width", 1))
    with tempfile.TemporaryDirectory() as cache:
        for job in ("five", "again") if "again" in jobs else ("five",):
            count = subset if larger and job == "five" else 0
            arguments = peer, name, json.dumps(options), count, Path(cache, "summary.csv")
            started, report = _report("benchmarks.peers", arguments, cache)
            five = report["five"]
            runs[job] = Run(five["done_at"] - started, five["passing"], five["megabytes"])
            if count:
                runs |= _scaled(larger, report["ready_at"] - started, **report["subset"])
    return runs


def baseline_runs(peer, name):
    """The pooled jobs by weights from the base, which `peer` fits and refits."""
    refits = SUBSETS.get(name, USUAL_SUBSET) // 2
    arguments = peer, name, json.dumps(tuned_options(peer, name)), refits
    with tempfile.TemporaryDirectory() as cache:
        started, report = _report("benchmarks.peers.baseline", arguments, cache)
    return _scaled(POOLED_JOBS, report.pop("ready_at") - started, **report)


def _report(module, arguments, cache):
    """When the script started, and what it printed. It keeps every program, as the product does."""
    jax_cache = {
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    found = measure("-m", module, *arguments, cache=cache, environment=jax_cache)
    return found.started, json.loads(found.output.splitlines()[-1])


def _scaled(jobs, start_up, seconds_each, **shares):
    return {job: Run(start_up + seconds_each * (JOBS[job] + 1), **shares) for job in jobs}
