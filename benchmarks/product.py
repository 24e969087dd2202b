"""The product against itself: scaling, pooling's overhead, Dask, features, and large studies."""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.counts import write_counts_study
from benchmarks.folder_size import folder_size
from benchmarks.measuring import ROOT, markdown, measure, write_study
from benchmarks.workloads import workload


def run_study(study, *flags):
    with tempfile.TemporaryDirectory() as out:
        return measure("-m", "sensitivity", "run", study, "--out", out, *flags)


def run_workload(name, count, *flags, scale=1):
    with tempfile.TemporaryDirectory() as folder:
        return run_study(
            write_study(Path(folder), name, workload(name, scale), count), "--summary-only", *flags
        )


def pair(label, first, second):
    cells = (f"{each.seconds:.1f} s, {each.megabytes / 1000:.1f} GB" for each in (first, second))
    return [label, *cells, f"{second.seconds / first.seconds:.2f}"]


def scaling():
    sample = ("--method", "sample")
    rows = [
        pair(
            "logistic, 17 sampled priors: 2,000 and 20,000 rows",
            *(run_workload("logistic", 16, *sample, scale=s) for s in (1, 10)),
        ),
        pair(
            "schools: 256 and 2,601 sampled priors",
            *(run_workload("schools", n, *sample) for n in (256, 2601)),
        ),
        pair(
            "logistic, 64 priors, a poor case for pooling: sample and auto",
            run_workload("logistic", 64, *sample),
            run_workload("logistic", 64),
        ),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        study = shutil.copytree(ROOT / "configs" / "t_test", Path(scratch, "t")) / "study.toml"
        text, curves = study.read_text().partition("[decisions]")[0], []
        for points in (4, 400):
            study.write_text(text.replace("n = 100", f"n = {points}"))
            curves.append(run_study(study, "--no-report"))
        rows.append(pair("t-test: Bayes-factor curves of 5 and 401 points", *curves))
    markdown(["Comparison", "First", "Second", "Ratio"], rows)


def next_questions():
    """What conflict, prior sample sizes and their plots add to the default run."""
    rows = []
    for name in ("schools", "multilevel", "horseshoe"):
        with tempfile.TemporaryDirectory() as folder:
            study = write_study(Path(folder), name, workload(name), 1024)
            whole = run_study(study)
            study.write_text(f"{study.read_text()}\n[run]\nconflict = false\nprior_ess = false\n")
            rows.append(pair(name, run_study(study), whole))
    markdown(["1,024 priors, full run", "Without", "With", "Ratio"], rows)


def constants():
    """Rank the constants of an ordered-probit model of six films, found automatically."""
    found = measure("-m", "benchmarks.many_constants")
    print(f"{found.output.strip()}: {found.seconds:.0f} s, {found.megabytes / 1000:.1f} GB\n")


def workers():
    """One core for each worker; the scheduler and the client take what is left."""
    times = []
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
            file, loopback = (
                Path(scratch, "scheduler.json"),
                ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"),
            )

            def start(*arguments, running=running):
                process = subprocess.Popen(list(map(str, arguments)), stderr=subprocess.DEVNULL)
                running.callback(process.kill)

            start(
                sys.executable,
                "-m",
                "distributed.cli.dask_scheduler",
                "--port",
                0,
                "--scheduler-file",
                file,
                *loopback,
            )
            for core in sorted(os.sched_getaffinity(0))[:count]:
                options = ("--scheduler-file", file, "--nthreads", 1, "--no-nanny", *loopback)
                start(
                    "taskset",
                    "-c",
                    core,
                    sys.executable,
                    "-m",
                    "distributed.cli.dask_worker",
                    *options,
                )
            from distributed import Client

            with Client(scheduler_file=file) as client:
                client.wait_for_workers(count)
                times.append(
                    run_workload(
                        "logistic",
                        900,
                        "--method",
                        "sample",
                        "--scheduler",
                        client.scheduler.address,
                    )
                )
    markdown(
        ["Comparison", "Two workers", "One worker", "Ratio"],
        [pair("logistic, 901 sampled priors", *times[::-1])],
    )
    print(measure("-m", "benchmarks.client_load").output)


def features():
    sizes = [(5, 10, 100), (10_000, 10, 100), (5, 1000, 100), (5, 10, 100_000), (10_000, 1000, 100)]
    found = [json.loads(measure("-m", "benchmarks.features", *size).output) for size in sizes]
    header = [
        "Seconds, for settings, quantities, rows",
        *(", ".join(f"{n:,}" for n in size) for size in sizes),
    ]
    steps = dict.fromkeys(itertools.chain(*found))
    markdown(header, [[step, *(f"{each[step]:.1f}" for each in found)] for step in steps])


def print_full_run(quantities, rows):
    """The default command for 5 priors, with evidence, checks and the report."""
    with tempfile.TemporaryDirectory() as folder:
        found = run_study(write_counts_study(Path(folder), 5, quantities, rows))
    print(
        f"5 priors, {quantities:,} quantities, {rows:,} rows, full run: "
        f"{found.seconds:.0f} s, {found.megabytes / 1000:.1f} GB\n",
        flush=True,
    )


def wide_site():
    print_full_run(2 + 50_000, 100)


def many_rows():
    print_full_run(10, 100_000)


def million_rows():
    print_full_run(10, 1_000_000)


if __name__ == "__main__":
    usual, large = (
        (scaling, next_questions, constants, workers, features),
        (folder_size, wide_site, many_rows, million_rows),
    )
    parts = {part.__name__: part for part in (*usual, *large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        default=[part.__name__ for part in usual],
        help=f"{', '.join(parts)}; the last {len(large)} are long, and run only when named",
    )
    for name in parser.parse_args().parts:
        parts[name]()
