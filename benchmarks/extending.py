"""`Result.extend` against repeating the call with the further priors, in processor seconds.

All calls share one process, as in a notebook, so the repeated one finds its programs on disk.
"""

import argparse
import os
import tempfile
import time
from unittest.mock import patch

import numpy as np
import numpyro
import numpyro.distributions as dist

import sensitivity
from benchmarks.measuring import markdown
from sensitivity.engine import tasks

GROUPS, ROWS = 100, 3000


def multilevel(group, x, y, groups, slope_sd=1.0, spread_scale=1.0):
    slope = numpyro.sample("slope", dist.Normal(0, slope_sd))
    spread = numpyro.sample("spread", dist.HalfNormal(spread_scale))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    with numpyro.plate("groups", groups):
        effect = numpyro.sample("effect", dist.Normal(0, spread))
    numpyro.sample("y", dist.Normal(effect[group] + slope * x, noise), obs=y)


def invented(groups, rows):
    rng = np.random.default_rng(0)
    group, x = np.arange(rows) % groups, rng.normal(size=rows)
    y = rng.normal(0, 0.5, groups)[group] + 0.3 * x + rng.normal(size=rows)
    return {"group": group, "x": x, "y": y, "groups": groups}


def spaced(low, high, count):
    return [1.0, *np.geomspace(low, high, count - 1).tolist()]


STUDIES = {
    "small": (invented(6, 48), {"spread_scale": [1, 0.3, 3], "slope_sd": [1, 0.1]}),
    "large": (
        invented(GROUPS, ROWS),
        {"spread_scale": spaced(0.2, 5, 20), "slope_sd": spaced(0.02, 5, 20)},
    ),
}
ADDED = [10, 20]


def timed(call, *arguments, **options):
    counts, original = [], tasks._draws

    def counted(programs, hyper, *others):
        counts.append(len(hyper))
        return original(programs, hyper, *others)

    start = time.process_time()
    with patch.object(tasks, "_draws", counted):
        result = call(*arguments, progress=False, **options)
    return result, (len(result.settings), sum(counts), round(time.process_time() - start, 1))


def compare(name):
    data, vary = STUDIES[name]
    study = {"decisions": {"large": "median(slope) > 0.28"}}
    result, first = timed(sensitivity.sweep, multilevel, data, vary=vary, **study)
    extended = timed(result.extend, vary={"spread_scale": ADDED})[1]
    vary = vary | {"spread_scale": [*vary["spread_scale"], *ADDED]}
    repeated = timed(sensitivity.sweep, multilevel, data, vary=vary, **study)[1]
    calls = {"the first call": first, "`extend`": extended, "the call again": repeated}
    return [(name, call, *figures) for call, figures in calls.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    with tempfile.TemporaryDirectory() as os.environ["SENSITIVITY_CACHE"]:
        rows = [row for name in parser.parse_args().studies for row in compare(name)]
    markdown(["Study", "Call", "Settings", "Fits sampled", "Processor seconds"], rows)
