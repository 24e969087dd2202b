"""Find each peer's cheapest options at which its median setting meets the quality rule.

Each candidate runs once with many draws, and is then cut back to the fewest that pass. The
winners go to peer_options.json, which the benchmark reads.
"""

import json
import sys
import time

import numpy as np

from benchmarks.measuring import ROOT
from benchmarks.peers import PEERS, run, table
from benchmarks.workloads import BUILDERS, workload

OPTIONS = ROOT / "benchmarks" / "peer_options.json"
DRAWS = (200, 250, 300, 400, 500, 650, 800, 1000, 1300, 1600, 2000, 2500)
STARTS = {
    "NumPyro": {"warmup": 150, "acceptance": 0.8, "dense": False, "layout": "map"},
    "nutpie": {"warmup": 150, "acceptance": 0.8, "adaptation": "diag"},
}
ALTERNATIVES = {
    "acceptance": (0.9,),
    "dense": (True,),
    "adaptation": ("low_rank",),
    "warmup": (75, 300),
    "layout": ("chains", "vmap"),
}
# The horseshoe diverges at any ordinary step size, and a dense metric needs far more warm-up.
HARD = {"warmup": 300, "acceptance": 0.99}
HARD_ALTERNATIVES = {
    "acceptance": (0.97,),
    "adaptation": ("draw_diag",),
    "warmup": (150,),
    "layout": ("chains",),
}


def cost(peer, options, settings):
    """The seconds per setting at the fewest draws that pass, and those draws."""
    start = time.time()
    results = run(peer, settings, lambda *result: result)
    seconds = (time.time() - start) / len(settings)
    steps = np.sum([steps.sum(0) for *_, steps in results], 0).cumsum()
    for draws in (draws for draws in DRAWS if draws <= options["draws"]):
        passing = [
            table(values[..., :draws], divergent[:, :draws])[:, -1].all()
            for values, divergent, _ in results
        ]
        if np.mean(passing) >= 0.5:
            return seconds * steps[options["warmup"] + draws - 1] / steps[-1], draws
    return np.inf, DRAWS[-1]


def tune(peer_name, name):
    """Change one option at a time, and keep each change that helps."""
    is_hard = name == "horseshoe"
    settings = workload(name).subset({"schools": 64, "horseshoe": 4}.get(name, 10))
    best, least, peer = (
        STARTS[peer_name] | (HARD if is_hard else {}) | {"draws": 1600},
        np.inf,
        None,
    )
    alternatives = HARD_ALTERNATIVES if is_hard else ALTERNATIVES
    if name in ("multilevel", "items"):
        # From 89 dimensions, with a short warm-up, NumPyro's dense metric is 40 times slower.
        alternatives = alternatives | {"dense": ()}
    for change in [
        {},
        *({key: value} for key, values in alternatives.items() if key in best for value in values),
    ]:
        longer = next((draws for draws in DRAWS if draws > best["draws"]), DRAWS[-1])
        options = best | change | {"draws": longer}
        if peer_name == "nutpie" and peer is not None:
            peer.options = options
        else:
            peer = PEERS[peer_name](name, **options)
        seconds, draws = cost(peer, options, settings)
        print(f"{name} {peer_name} {options}: {seconds:.3f} s at {draws} draws", flush=True)
        if seconds < least or least == np.inf:
            best, least = options | {"draws": draws}, seconds
    return best


if __name__ == "__main__":
    chosen = json.loads(OPTIONS.read_text()) if OPTIONS.exists() else {}
    for workload_name in sys.argv[1:] or BUILDERS:
        chosen[workload_name] = {peer_name: tune(peer_name, workload_name) for peer_name in PEERS}
        OPTIONS.write_text(json.dumps(chosen, indent=2) + "\n")
