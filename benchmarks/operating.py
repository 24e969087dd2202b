"""Operating characteristics of a logistic trial, against a NumPyro loop that compiles once."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS

from benchmarks.measuring import CORES, markdown, measure

PATIENTS, PRIORS = 200, 32
TRUTHS = [0.0, 0.25, 0.5, 0.75, 1.0]
THRESHOLD = 0.975
# One short chain of NUTS, which gives about the effective draws of our first look.
WARMUP, DRAWS = 300, 1000
TIMED_FITS = 40

STUDY = f"""
model = "{Path(__file__).resolve().as_posix()}:trial"
data = "data.json"
focus = ["effect"]

[vary]
effect_sd = {{ base = 2, range = [0.1, 2], log = true, n = {PRIORS} }}

[decisions]
benefit = "P(effect > 0) > {THRESHOLD}"

[simulate]
truths = {{ intercept = [-0.5], slope = [0.5], effect = {TRUTHS} }}
"""


def trial(treated, covariate, response, effect_sd=2.0):
    intercept = numpyro.sample("intercept", dist.Normal(0, 2.5))
    slope = numpyro.sample("slope", dist.Normal(0, 2.5))
    effect = numpyro.sample("effect", dist.Normal(0, effect_sd))
    logits = intercept + slope * covariate + effect * treated
    numpyro.sample("response", dist.Bernoulli(logits=logits), obs=response)


def data_at(effect, seed):
    treated, covariate = np.arange(PATIENTS) % 2, np.random.default_rng(0).normal(size=PATIENTS)
    noise = np.random.default_rng([1, seed]).logistic(size=PATIENTS)
    response = (-0.5 + 0.5 * covariate + effect * treated > noise).astype(int)
    return {"treated": treated, "covariate": covariate, "response": response}


def time_ours(replicates):
    """The whole command with cold caches, and the table that it wrote."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, data = Path(scratch), data_at(0.5, 0)
        (folder / "data.json").write_text(json.dumps({k: v.tolist() for k, v in data.items()}))
        (folder / "study.toml").write_text(f"{STUDY}replicates = {replicates}\n")
        run = measure("-m", "sensitivity", "run", folder / "study.toml", "--out", folder / "out")
        return run, pd.read_csv(folder / "out" / "operating.csv")


def seconds_per_nuts_fit():
    """Warm-up and sampling in one jitted call, whose arguments are the data and the prior."""

    @jax.jit
    def fit(key, data, effect_sd):
        chain = MCMC(NUTS(trial), num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
        chain.run(key, **data, effect_sd=effect_sd)
        return (chain.get_samples()["effect"] > 0).mean() > THRESHOLD

    sds = np.geomspace(0.1, 2, TIMED_FITS)
    jobs = [(jax.random.key(i), data_at(TRUTHS[i % 5], i), sd) for i, sd in enumerate(sds)]
    fit(*jobs[0]).block_until_ready()
    start = time.perf_counter()
    for job in jobs:
        fit(*job).block_until_ready()
    return (time.perf_counter() - start) / len(jobs)


def time_operating(replicates=1000):
    """Each job, what was measured, and the aim. The loop is taken to scale perfectly over cores."""
    run, table = time_ours(replicates)
    fits = len(table) * replicates
    job = f"{len(table) // len(TRUTHS)} priors x {len(TRUTHS)} truths x {replicates:,} replicates"
    passing = (table["status"] == "ok").mean()
    yield job, f"{run.seconds:.0f} s, {run.megabytes:,.0f} MB; {passing:.0%} of rows pass", "120 s"
    # One small chain at a time is slower on a card than on a core.
    peer = measure("-m", "benchmarks.operating", "--peer", environment={"JAX_PLATFORMS": "cpu"})
    each = float(peer.output)
    for count in sorted({1, CORES}):
        ratio = f"{fits * each / count / run.seconds:.1f}x; it takes {1e3 * each:.1f} ms a fit"
        yield f"Against NumPyro's loop, on {count} of {CORES} cores", ratio, "20x"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operating", description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--peer", action="store_true", help="print only NumPyro's seconds a fit")
    options = parser.parse_args()
    if options.peer:
        print(seconds_per_nuts_fit())
    else:
        markdown(["Job", "Measured", "Aim"], list(time_operating(options.replicates)))
