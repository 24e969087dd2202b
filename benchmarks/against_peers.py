"""The product beside its peers, from process start to a table. See docs/performance.md."""

import argparse
import importlib.util
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measuring import CORES, ROOT, markdown, measure, write_study
from benchmarks.workloads import BUILDERS, workload

SUBSETS = {"schools": 256, "horseshoe": 8}
SUBSET = 32
# The horseshoe's 256 sampled priors take the product minutes, so it is timed on fewer and scaled.
SAMPLED = {"horseshoe": 25}
JOBS = {"five": 5, "again": 5, "sample": 256, "1k": 1024, "16k": 16_384}
TITLES = {
    "five": "Default, 5 priors",
    "again": "Default, 5 priors, the product's second run",
    "sample": 'method = "sample", 256 priors',
    "draws": "The same runs; the ratio is of effective draws per second",
    "1k": "Default, 1,024 priors",
    "16k": "Default, 16,384 priors",
}


@dataclass(frozen=True)
class Run:
    who: str
    seconds: float
    passing: float
    ess: float
    megabytes: float

    def speed(self, job):
        """Rows that fail earn nothing."""
        return self.passing * (self.ess if job == "draws" else 1) / self.seconds


def time_product(name, count, *flags, cache=None):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        study = write_study(folder, name, workload(name), count)
        found = measure(
            "-m", "sensitivity", "run", study, "--out", folder / "out", *flags, cache=cache
        )
        rows = pl.read_csv(folder / "out" / "summary.csv", columns=["setting", "ess", "status"])
    ess = rows.group_by("setting").agg(pl.col("ess").min())["ess"].median()
    return Run("product", found.seconds, (rows["status"] == "ok").mean(), ess, found.megabytes)


def product_runs(name, jobs):
    runs = {}
    with tempfile.TemporaryDirectory() as cache:
        runs |= {
            job: time_product(name, 5, "--summary-only", cache=cache) for job in ("five", "again")
        }
    if "sample" in jobs:
        count = SAMPLED.get(name, 256)
        run = time_product(name, count, "--summary-only", "--method", "sample")
        fixed = runs["five"].seconds - runs["again"].seconds if count < 256 else 0
        seconds = fixed + (run.seconds - fixed) * 257 / (count + 1)
        runs["sample"] = Run("product", seconds, run.passing, run.ess, run.megabytes)
    return runs | {
        job: time_product(name, JOBS[job], "--summary-only") for job in jobs if job.endswith("k")
    }


def peer_runs(peer, name, options):
    """One process: start-up and 5 priors as measured, and larger designs scaled from a subset."""
    count = max(SUBSETS.get(name, SUBSET), CORES * options.get("width", 1))
    with tempfile.NamedTemporaryFile() as out:
        found = measure("-m", "benchmarks.peers", peer, name, json.dumps(options), count, out.name)
    report = json.loads(found.output.splitlines()[-1])
    fixed, runs = report["ready_at"] - found.started, {}
    for job, size in JOBS.items():
        part = report["five" if size == 5 else "subset"]
        seconds = fixed + part["seconds"] * (1 if size == 5 else (size + 1) / count)
        runs[job] = Run(peer, seconds, part["passing"], part["ess"], found.megabytes)
    return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(BUILDERS))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument(
        "--no-full-run", action="store_true", help="skip the run with evidence and report"
    )
    parser.add_argument(
        "--vmap-width", type=int, help="vmap NumPyro over this many priors, as on a GPU"
    )
    options = parser.parse_args()
    tuned = json.loads((ROOT / "benchmarks" / "peer_options.json").read_text())
    installed = [
        "NumPyro",
        *(["nutpie"] if all(map(importlib.util.find_spec, ("nutpie", "pymc"))) else []),
    ]
    wide = (
        {"NumPyro": {"layout": "vmap", "width": options.vmap_width}} if options.vmap_width else {}
    )
    ours, theirs, full = {}, {}, {}
    for name in options.workloads:
        print(f"Timing {name} beside {' and '.join(installed)}", flush=True)
        theirs[name] = [
            peer_runs(peer, name, tuned[name][peer] | wide.get(peer, {})) for peer in installed
        ]
        ours[name] = product_runs(name, options.jobs)
        if "1k" in options.jobs and not options.no_full_run:
            full[name] = time_product(name, 1024).seconds
        for job in options.jobs:
            runs = [ours[name][job], *(runs[job] for runs in theirs[name])]
            print(f"  {job}: {'; '.join(map(repr, runs))}", file=sys.stderr, flush=True)

    def cell(run):
        return f"{run.seconds:,.1f} s, {run.passing:.0%}, {run.megabytes / 1000:.1f} GB"

    for title in [*options.jobs, *["draws"] * ("sample" in options.jobs)]:
        job, rows, ratios = "sample" if title == "draws" else title, [], []
        for name, own in ours.items():
            ratios.append(
                own[job].speed(title) / max(runs[job].speed(title) for runs in theirs[name])
            )
            beside = [f"{full[name]:.1f} s"] if job == "1k" and full else []
            rows.append(
                [
                    name,
                    cell(own[job]),
                    *beside,
                    *(cell(runs[job]) for runs in theirs[name]),
                    f"{ratios[-1]:.1f}x",
                ]
            )
        header = [
            "Workload",
            "Product",
            *(["Full run"] if job == "1k" and full else []),
            *installed,
            "Ratio",
        ]
        rows.append(
            [
                "geometric mean",
                *[""] * (len(header) - 2),
                f"**{np.exp(np.log(ratios).mean()):.1f}x**",
            ]
        )
        print(f"\n{TITLES[title]} (time, share of rows that pass, peak memory)\n")
        markdown(header, rows)


if __name__ == "__main__":
    main()
