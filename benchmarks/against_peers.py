"""The product beside its peers, from process start to a passing table. See docs/performance.md.

Timings are kept in a file, so the steps can be run apart. The tables are always printed from it.
"""

import argparse
import importlib.util
from functools import partial
from pathlib import Path

from benchmarks.measuring import ROOT
from benchmarks.peers import MODULES
from benchmarks.results import BASELINE, PRODUCT, Results, fastest_peer
from benchmarks.tables import print_tables
from benchmarks.timing import JOBS, POOLED_JOBS, baseline_runs, peer_runs, product_runs
from benchmarks.workloads import BUILDERS

STEPS = ("peers", "baseline", "product")


def installed_peers():
    has_nutpie = all(map(importlib.util.find_spec, ("nutpie", "pymc")))
    return [peer for peer in MODULES if has_nutpie or peer != "nutpie"]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(BUILDERS))
    parser.add_argument(
        "--time", nargs="*", choices=STEPS, default=STEPS, help="with none, only print the tables"
    )
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--peers", nargs="+", choices=MODULES, default=installed_peers())
    parser.add_argument("--repeats", type=int, default=1, help="the tables show the median")
    parser.add_argument("--file", type=Path, default=ROOT / "out" / "bench.json")
    return parser.parse_args()


def time_workload(name, options, results):
    def record(who, timing):
        print(f"Timing {name}: {who}", flush=True)
        results.store(name, who, [timing() for _ in range(options.repeats)])

    if "peers" in options.time:
        for peer in options.peers:
            record(peer, partial(peer_runs, peer, name, options.jobs))
    pooled = [job for job in POOLED_JOBS if job in options.jobs]
    if "baseline" in options.time and pooled:
        sampler = fastest_peer(results.runs(name, pooled[0]))
        if sampler is None:
            raise SystemExit(f"The baseline uses the fastest peer: time the peers on {name} first.")
        record(BASELINE, partial(baseline_runs, sampler, name))
    if "product" in options.time:
        record(PRODUCT, partial(product_runs, name, options.jobs))


def main():
    options = parse_arguments()
    results = Results(options.file)
    for name in options.workloads:
        time_workload(name, options, results)
    print_tables(results, options.workloads, options.jobs)


if __name__ == "__main__":
    main()
