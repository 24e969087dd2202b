"""A Poisson regression with a hypothesis and a decision, as a study of any size."""

import numpy as np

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


def write_counts_study(folder, settings, quantities, rows):
    """All but two of the quantities are the elements of one deterministic site."""
    rng, study = np.random.default_rng(0), folder / "study.toml"
    x = rng.normal(size=rows)
    data = np.column_stack([x, rng.poisson(np.exp(1 + 0.15 * x))])
    np.savetxt(folder / "data.csv", data, ["%.5f", "%d"], ",", header="x,y", comments="")
    (folder / "model.py").write_text(MODEL)
    study.write_text(STUDY.format(points=quantities - 2, side=round(settings**0.5)))
    return study
