"""1,000 nearby priors from a given fit of a regression with 100,000 rows.

The draws are exact. The time for the base alone is that of checking them, and is taken from the
same run. The likelihood's evaluations are counted where the programs that hold it are called.
"""

import argparse
import time
from unittest.mock import patch

import numpy as np
import numpyro
import numpyro.distributions as dist

import sensitivity
from benchmarks.measuring import markdown
from sensitivity.engine.given import reaching
from sensitivity.engine.programs import Programs

ROWS, SLOPES, NOISE = 100_000, 10, 30.0


def regression(x, y, m=0.0, s=0.3):
    b = numpyro.sample("b", dist.Normal(m, s).expand([x.shape[1]]))
    numpyro.sample("y", dist.Normal(x @ b, NOISE), obs=y)


def exact(x, y, m, s):
    covariance = np.linalg.inv(x.T @ x / NOISE**2 + np.eye(SLOPES) / s**2)
    return covariance @ (x.T @ y / NOISE**2 + m / s**2), covariance


def main(summary_only):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, SLOPES))
    y = x @ rng.normal(0, 0.3, SLOPES) + rng.normal(0, NOISE, ROWS)
    draws = rng.multivariate_normal(*exact(x, y, 0.0, 0.3), (4, 1000))
    marks, points = {}, []

    def mark(name):
        marks.setdefault(name, (time.perf_counter(), time.process_time(), sum(points)))

    def weighed(*arguments, original=reaching.Reacher._weighed):
        mark("checked")
        yield from original(*arguments)
        mark("reweighted")

    def counted(original):
        def call(programs, positions, hyper):
            points.append(positions[..., 0].size)
            return original(programs, positions, hyper)

        return call

    vary = {
        "m": {"base": 0.0, "range": [-0.05, 0.05], "n": 25},
        "s": {"base": 0.3, "range": [0.25, 0.4], "n": 40, "log": True},
    }
    with (
        patch.object(reaching.Reacher, "_weighed", weighed),
        patch.object(Programs, "log_density", counted(Programs.log_density)),
        patch.object(Programs, "slopes", counted(Programs.slopes)),
    ):
        mark("start")
        result = sensitivity.sweep(
            regression,
            {"x": x, "y": y},
            posterior={"b": draws},
            vary=vary,
            summary_only=summary_only,
        )
        mark("end")

    stages = {
        "Reading and checking the draws": ("start", "checked"),
        "The 1,000 priors": ("checked", "reweighted"),
        "The tables" + ", power-scaling and predictive checks" * (not summary_only): (
            "reweighted",
            "end",
        ),
    }
    rows = [(name, *np.subtract(marks[b], marks[a]).round(1)) for name, (a, b) in stages.items()]
    markdown(
        ["Stage", "Seconds", "Processor seconds", "Points at which the density is asked"], rows
    )
    first = result.rows("b[0]")
    truth = [exact(x, y, m, s)[0][0] for m, s in first[["m", "s"]].to_numpy()[::50]]
    worst = np.abs((first["mean"][::50] - truth) / first["mcse"][::50]).max()
    print(first.groupby(["method", "status"]).size().to_dict(), f"largest z of b[0]: {worst:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--summary-only", action="store_true")
    main(parser.parse_args().summary_only)
