"""Subsets of a logistic regression's slopes, with the nulls sharing a compilation or not.

`python -m benchmarks.subsets MODELS shared|apart` prints the processor time of one cold run.
"""

import itertools
import os
import sys
import time

import numpy as np
import numpyro
import numpyro.distributions as dist

import sensitivity


def logistic(x, y, s=1.0):
    intercept = numpyro.sample("intercept", dist.Normal(0, 2))
    slope = numpyro.sample("slope", dist.Normal(0, s).expand([x.shape[1]]))
    numpyro.sample("y", dist.Bernoulli(logits=intercept + x @ slope), obs=y)


def nulls(models, is_shared):
    """The smallest subsets of slopes to fix. A hypothesis with a `keep` is compiled by itself."""
    sizes = range(1, 6)
    subsets = (each for size in sizes for each in itertools.combinations(range(5), size))
    return {
        str(fixed): {
            "condition": " and ".join(f"slope[{i}] == 0" for i in fixed),
            "keep": [] if is_shared else ["intercept"],
        }
        for fixed in itertools.islice(subsets, models - 1)
    }


if __name__ == "__main__":
    os.environ["SENSITIVITY_CACHE"] = "off"
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 5))
    y = rng.binomial(1, 1 / (1 + np.exp(-x @ [0.6, 0.3, 0.2, 0, 0])))
    hypotheses, started = nulls(int(sys.argv[1]), sys.argv[2] == "shared"), time.process_time()
    result = sensitivity.sweep(
        logistic, {"x": x, "y": y}, vary={"s": [1, 0.5, 2]}, hypotheses=hypotheses, progress=False
    )
    share = np.mean(result.averaged()["status"] == "ok")
    print(f"{time.process_time() - started:.1f} s, with {share:.0%} of averaged rows ok")
