"""How much disk a default run leaves, for a model in the shape of the radon example."""

import json
import tempfile
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.reparam import LocScaleReparam

from benchmarks.measuring import markdown, measure

# The groups, and the rows.
SHAPES = ((85, 919), (85, 5000), (1000, 5000))
PARTS = {
    "Resuming": ".sensitivity/**/*",
    "`result.nc`": "result.nc",
    "CSV files": "*.csv",
    "In all": "**/*",
}


def varying_slopes(group, x, y):
    groups, effects = int(group.max()) + 1, {}
    for name in ("a", "b"):
        mean = numpyro.sample(f"mu_{name}", dist.Normal(0.0, 2.0))
        sd = numpyro.sample(f"sigma_{name}", dist.HalfNormal(1.0))
        with numpyro.handlers.reparam(config={name: LocScaleReparam(0)}):
            effects[name] = numpyro.sample(name, dist.Normal(mean, sd).expand([groups]))
    y_hat = numpyro.deterministic("y_hat", effects["a"][group] + effects["b"][group] * x)
    sigma = numpyro.sample("sigma", dist.Exponential(1.0))
    numpyro.sample("y", dist.Normal(y_hat, sigma), obs=y)


def simulated(groups, rows):
    """Groups of very unequal sizes, and a predictor that is mostly 0."""
    rng = np.random.default_rng(0)
    others = rng.choice(groups, rows - groups, p=rng.dirichlet(np.full(groups, 0.7)))
    group, x = np.r_[np.arange(groups), others], 1.0 * (rng.random(rows) < 0.2)
    a, b = rng.normal([[1.5], [-0.7]], 0.3, (2, groups))
    return {"group": group, "x": x, "y": rng.normal(a[group] + b[group] * x, 0.7)}


def row_for(groups, rows):
    with tempfile.TemporaryDirectory() as scratch:
        study, out = Path(scratch, "study.toml"), Path(scratch, "out")
        data = {name: column.tolist() for name, column in simulated(groups, rows).items()}
        Path(scratch, "data.json").write_text(json.dumps(data))
        model = f"{Path(__file__).as_posix()}:varying_slopes"
        study.write_text(f'model = "{model}"\ndata = "data.json"\n')
        run = measure("-m", "sensitivity", "run", study, "--out", out)
        files = ([f for f in out.glob(pattern) if f.is_file()] for pattern in PARTS.values())
        sizes = [f"{sum(f.stat().st_size for f in own) / 1e6:.0f} MB" for own in files]
    return [f"{groups:,}", f"{rows:,}", *sizes, f"{run.seconds:.0f} s"]


def folder_size(shapes=SHAPES):
    markdown(["Groups", "Rows", *PARTS, "Time"], [row_for(*shape) for shape in shapes])
