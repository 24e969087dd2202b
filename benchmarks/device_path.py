"""What a sweep asks of the host, when the card's layout runs on simulated devices.

Every compiled call is waited for, and the calling thread's processor time inside it is left out, as
is that of compiling. What remains would be all the time that an infinitely fast card takes.
"""

import argparse
import json
import os
import resource
import sys
import tempfile
import threading
import time
import tracemalloc
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks.measuring import markdown, measure

KINDS = {"Sampled": "sample", "Pooled": "auto"}


class Meter:
    """Counts by wrapping the few places where the host meets a device."""

    def __init__(self):
        self.totals, self.compiled, self._lock = Counter(), Counter(), threading.Lock()
        self._inside = threading.local()

    def add(self, **amounts):
        with self._lock:
            self.totals.update(amounts)

    def timing(self, function, sign):
        """Count a function's processor time for the host, or take it off again."""

        def timed(*arguments, **options):
            depth = getattr(self._inside, "sign", -1)
            self._inside.sign, start = sign, time.thread_time()
            try:
                return function(*arguments, **options)
            finally:
                self._inside.sign = depth
                self.add(host_seconds=(time.thread_time() - start) * (sign - depth) / 2)

        return timed

    def watching(self):
        import jax

        from runners import batches, executables, programs
        from sensitivity.engine import scheduler, tasks
        from sensitivity.engine.programs import Programs

        call, put, get = jax.stages.Compiled.__call__, jax.device_put, jax.device_get
        compile_, run_lanes, weighted = (
            jax.stages.Lowered.compile,
            programs.Program.__call__,
            tasks._weighted,
        )

        def moved(tree):
            self.add(bytes=sum(getattr(x, "nbytes", 0) for x in jax.tree.leaves(tree)))
            return tree

        def compiling(lowered, *options):
            start = time.perf_counter()
            compiled = compile_(lowered, *options)
            self.add(programs=1, compile_seconds=time.perf_counter() - start)
            return compiled

        def lanes(program, *batch, **options):
            found = run_lanes(program, *batch, **options)
            if len(batch) == 6:  # a block of transitions
                count, is_held = len(batch[0]), batches.device_of(batch) is not None
                width = sum(batches.widths(count) if is_held else program.widths(count))
                self.add(chain_lanes=width, useful_chain_lanes=count)
            return found

        def weighing(*arguments):
            draws = weighted(*arguments)
            self.add(weight_lanes=len(draws.log_weights), useful_weight_lanes=len(draws.rows))
            return draws

        def fetching(tree):
            self.add(round_trips=1)
            return moved(get(tree))

        stack = ExitStack()
        for owner, name, replacement in [
            (jax, "device_put", lambda x, *place: put(moved(x), *place)),
            (jax, "device_get", fetching),
            (
                jax.stages.Compiled,
                "__call__",
                self.timing(lambda *a: jax.block_until_ready(call(*a)), -1),
            ),
            (jax.stages.Lowered, "compile", compiling),
            (programs.Program, "__call__", lanes),
            (tasks, "_weighted", weighing),
            (executables.Executable, "_build", self.timing(executables.Executable._build, -1)),
            (Programs, "__init__", self.timing(Programs.__init__, -1)),
            (scheduler.Scheduler, "solve", self.timing(scheduler.Scheduler.solve, 1)),
            *(
                (tasks, name, self.timing(getattr(tasks, name), 1))
                for name in ("sample", "reweigh", "unknown_modes")
            ),
        ]:
            stack.enter_context(patch.object(owner, name, replacement))
        return stack


def sweep(options):
    """One sweep in this process. Prints its counts."""
    import sensitivity
    from benchmarks import models
    from benchmarks.workloads import workload

    job, meter = workload(options.workload), Meter()
    data = {name: values[: options.rows] for name, values in job.data.items()}
    side = round(options.priors**0.5)
    vary = {
        name: {"base": base, "range": [low, high], "log": True, "n": side}
        for name, (low, base, high) in job.ranges.items()
    }
    extras = dict.fromkeys(
        ("importance", "tipping_points", "power_scaling", "predictive_checks"), False
    )
    with tempfile.TemporaryDirectory() as out, meter.watching():
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        if options.memory:
            tracemalloc.start()
        model = getattr(models, options.workload)
        result = sensitivity.sweep(model, data, vary=vary, method=options.method, out=out, **extras)
        meter.add(disk=sum(path.stat().st_size for path in Path(out).rglob("*") if path.is_file()))
    fits = result.diagnostics()
    meter.add(settings=len(fits), sampled=int((fits["method"] == "sampled").sum()))
    meter.add(ok=int((result.evidence()["status"] == "ok").sum()))
    meter.add(memory=resident + tracemalloc.get_traced_memory()[1] if options.memory else 0)
    meter.add(process=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
    print(json.dumps(meter.totals))


def describe(found):
    def share(kind):
        lanes = found.get(f"{kind}_lanes")
        return f"{found[f'useful_{kind}_lanes'] / lanes:.0%}" if lanes else ""

    return {
        "Settings, of them sampled, and `ok`": "{settings:,}; {sampled:,}; {ok:,}".format(**found),
        "Host CPU for each setting": f"{1000 * found['host_seconds'] / found['settings']:.2f} ms",
        "Bytes between host and device": f"{found['bytes'] / 1e9:.2f} GB",
        "Blocking round trips": f"{found['round_trips']:,}",
        "Lanes of chains that do useful work": share("chain"),
        "Lanes of weights that do": share("weight"),
        "Host memory": f"{found['memory'] / 1e9:.1f} GB" if found["memory"] else "",
        "The process, with the simulated cards": f"{found['process'] / 1e9:.1f} GB",
        "On disk": f"{found['disk'] / 1e9:.2f} GB",
        "Programs compiled": "{programs}, in {compile_seconds:.0f} s".format(**found),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="logistic")
    parser.add_argument("--priors", type=int, default=10_000)
    parser.add_argument("--rows", type=int, help="keep only so many rows of the data")
    parser.add_argument("--cards", type=int, default=1)
    parser.add_argument("--gigabytes", default="80", help="the memory of each card")
    parser.add_argument(
        "--memory", action="store_true", help="trace allocations, which slows the host"
    )
    parser.add_argument(
        "--method", choices=KINDS.values(), help="run one kind, and print raw counts"
    )
    options = parser.parse_args()
    os.environ |= {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(options.cards),
        "SENSITIVITY_SIMULATED_CARD_GB": options.gigabytes,
    }
    if options.method:
        return sweep(options)
    runs = [
        measure("-m", __spec__.name, *sys.argv[1:], "--method", kind) for kind in KINDS.values()
    ]
    columns = [describe(json.loads(run.output.splitlines()[-1])) for run in runs]
    return markdown(["", *KINDS], [[row, *(each[row] for each in columns)] for row in columns[0]])


if __name__ == "__main__":
    main()
