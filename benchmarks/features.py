"""Time each command and public method at one size: settings, quantities and data rows."""

import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import sensitivity
from sensitivity.cli import main

MODEL = """
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

def counts(x, y, points, slope_sd, level_sd):
    level = numpyro.sample("level", dist.Normal(0, level_sd))
    slope = numpyro.sample("slope", dist.Laplace(0, slope_sd))
    numpyro.deterministic("curve", jnp.exp(level + slope * jnp.linspace(-2, 2, points)))
    numpyro.sample("y", dist.Poisson(jnp.exp(level + slope * x)), obs=y)
"""
STUDY = """
model = "model.py:counts"
data = {{ file = "data.csv", points = {points} }}
focus = ["slope", "level"]
hypotheses = {{ flat = "slope == 0" }}
decisions = {{ rising = "P(slope > 0) > 0.95" }}
[vary]
slope_sd = {{ base = 1, range = [0.05, 5], log = true, n = {side} }}
level_sd = {{ base = 2, range = [0.5, 10], log = true, n = {side} }}
"""


def time_everything(folder, settings, quantities, rows):
    rng, times, study = np.random.default_rng(0), {}, folder / "study.toml"
    x = rng.normal(size=rows)
    data = np.column_stack([x, rng.poisson(np.exp(1 + 0.15 * x))])
    np.savetxt(folder / "data.csv", data, ["%.5f", "%d"], ",", header="x,y", comments="")
    (folder / "model.py").write_text(MODEL)
    study.write_text(STUDY.format(points=quantities - 2, side=round(settings**0.5)))

    def timed(label, *steps):
        """Record the slowest of the steps."""
        for step in steps:
            start = time.perf_counter()
            with contextlib.redirect_stdout(io.StringIO()):
                value = step()
            if isinstance(value, plt.Axes):
                value.figure.savefig(io.BytesIO())
            times[label] = max(times.get(label, 0), time.perf_counter() - start)
        return value

    timed("`check`", lambda: main(["check", str(study)]))
    result = timed("`run` or `sweep`", lambda: sensitivity.run(study))
    timed("slowest table", *(lambda name=name: result.table(name) for name in result.tables))
    timed("printing the answer", lambda: str(result))
    timed(
        "`plot_density`, `plot_cdf`",
        lambda: result.plot_density("slope"),
        lambda: result.plot_cdf("slope"),
    )
    timed(
        "slowest other plot",
        lambda: result.plot_estimate("slope"),
        lambda: result.plot_estimate("slope", result.varied),
        lambda: result.plot_ranks("slope"),
        *(
            result.plot_bayes_factors,
            result.plot_model_probabilities,
            result.plot_importance,
            result.plot_predictive,
        ),
    )
    timed("`to_arviz`", lambda: result.to_arviz(3))
    timed("`save`", lambda: result.save(folder / "out"))
    loaded = timed("`load`", lambda: sensitivity.load(folder / "out"))
    page = timed("`report`", lambda: loaded.report(folder / "out"))
    return times | {"size of the report, MB": page.stat().st_size / 1e6}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(time_everything(Path(scratch), *map(int, sys.argv[1:]))))
