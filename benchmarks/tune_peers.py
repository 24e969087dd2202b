"""Find each peer's cheapest options for a passing table, by processor time.

The search starts from peer_options.json, changes one option at a time, and writes back each
change that helps.
"""

import argparse
import json
import math
import time

from threadpoolctl import threadpool_limits

from benchmarks.peers import MODULES, OPTIONS, build, tuned_options
from benchmarks.peers.fitting import fit_together
from benchmarks.workloads import BUILDERS, workload

SETTINGS = {"schools": 96, "survival": 24, "multilevel": 12, "horseshoe": 4, "mixture": 24}
USUAL_SETTINGS = 6
# A smaller saving is as likely to be noise.
LEAST_SAVING = 0.05
# Each option's values in order; the search walks to neighbours while that helps.
LADDERS = {
    "centred": ("", "a", "ab"),
    "chains": (4, 8, 16, 32, 64),
    "acceptance": (0.65, 0.8, 0.9, 0.97, 0.99),
    "warmup": (50, 75, 150, 300, 600),
    "learning_rate": (0.025, 0.08, 0.25),
    "adaptation": ("draw_diag", "diag", "low_rank"),
    "dense": (False, True),
    "radius": (0.5, 2),
    "vmap_chains": (False, True),
    "width": (1, 4),
    "draws": (800, 1000, 1200, 1600, 2000, 2600, 3200, 4000, 5200, 6400, 8000),
}


def cost(peer_name, name, options, limit=math.inf):
    """Processor seconds for each passing table. It gives up once they must exceed `limit`."""
    settings = workload(name).subset(SETTINGS.get(name, USUAL_SETTINGS))
    peer, passing = build(peer_name, name, options), 0
    start = time.process_time()
    for first in range(0, len(settings), peer.width):
        fits = fit_together(peer, settings[first : first + peer.width], first)
        passing += sum(fit.table.passes.all() for fit in fits)
        seconds = time.process_time() - start
        if seconds > limit * len(settings):
            return math.inf
    return seconds / passing if passing else math.inf


def store(peer_name, name, options):
    chosen = json.loads(OPTIONS.read_text())
    chosen[name][peer_name] = options
    OPTIONS.write_text(json.dumps(chosen, indent=2) + "\n")


def tune(peer_name, name, keys):
    best = tuned_options(peer_name, name)
    least = cost(peer_name, name, best)
    print(f"{name}, {peer_name}: {least:.3f} s with {best}")
    for key in (key for key in keys if key in best):
        place = LADDERS[key].index(best[key])
        for values in (LADDERS[key][:place][::-1], LADDERS[key][place + 1 :]):
            for value in values:
                seconds = cost(peer_name, name, best | {key: value}, least)
                print(f"  {key} = {value}: {seconds:.3f} s", flush=True)
                if seconds >= (1 - LEAST_SAVING) * least:
                    break
                best, least = best | {key: value}, seconds
                store(peer_name, name, best)
            if best[key] != LADDERS[key][place]:
                break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(BUILDERS))
    parser.add_argument("--peers", nargs="+", choices=MODULES, default=list(MODULES))
    parser.add_argument("--options", nargs="+", choices=LADDERS, default=list(LADDERS))
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for workload_name in arguments.workloads:
            for each in arguments.peers:
                tune(each, workload_name, arguments.options)
