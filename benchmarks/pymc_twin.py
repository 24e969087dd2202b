"""A workload in PyMC against its twin in NumPyro, at 1,024 priors. The target is 1.5 times.

Each runs in a fresh process with cold caches. The time is that of `sweep`, with translating, checking
and compiling; importing the libraries and writing the PyMC model are left out.
"""

import argparse
import json
import time

from benchmarks.measuring import markdown, measure
from benchmarks.workloads import workload

SIDE = 32
# The other workloads have PyMC models in another form.
TWINS = ["schools", "logistic", "multilevel", "horseshoe", "survival", "items"]


def sweep_once(name, library):
    import sensitivity.api
    from benchmarks import models

    job = workload(name)
    model, data = getattr(models, name), job.data
    if library == "pymc":
        import pymc as pm

        from benchmarks.peers import pymc_models

        with pm.Model() as model:
            varied = {axis: pm.Data(axis, float(base)) for axis, (_, base, _) in job.ranges.items()}
            getattr(pymc_models, name)(**job.data, **varied)
        data = None
    vary = {
        axis: {"base": base, "range": [low, high], "log": True, "n": SIDE}
        for axis, (low, base, high) in job.ranges.items()
    }
    wall, cpu = time.perf_counter(), time.process_time()
    result = sensitivity.sweep(model, data, vary=vary, summary_only=True, progress=False)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(json.dumps([wall, cpu, (result.summary()["status"] == "ok").mean()]))


def compare(name):
    runs = [measure("-m", __spec__.name, name, "--only", each) for each in ("numpyro", "pymc")]
    (wall, cpu, ok), (pymc_wall, pymc_cpu, pymc_ok) = (json.loads(run.output) for run in runs)
    return [
        name,
        *(f"{x:.1f}" for x in (wall, pymc_wall)),
        f"{pymc_wall / wall:.2f}",
        *(f"{x:.1f}" for x in (cpu, pymc_cpu)),
        f"{pymc_cpu / cpu:.2f}",
        f"{ok:.1%}, {pymc_ok:.1%}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=TWINS)
    parser.add_argument("--only", choices=["numpyro", "pymc"], help="time one, in this process")
    options = parser.parse_args()
    if options.only:
        sweep_once(*options.workloads, options.only)
    else:
        seconds = ["NumPyro, s", "PyMC, s", "Ratio", "NumPyro, CPU s", "PyMC, CPU s", "Ratio"]
        markdown(["Workload", *seconds, "Rows ok"], list(map(compare, options.workloads)))
