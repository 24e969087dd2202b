"""Simulation-based calibration: truths from the prior must rank evenly in their posteriors."""

import argparse
import sys

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats

from tests.support import SCHOOLS, centred_schools, quick_sweep

# A right program fails one model by chance this often.
FALSE_ALARM = 1e-4
X = np.linspace(-1.5, 1.5, 20)


def regression(x, y):
    b = numpyro.sample("b", dist.Normal(0, 1).expand([2]))
    sigma = numpyro.sample("sigma", dist.Exponential(1))
    numpyro.sample("y", dist.StudentT(5, b[0] + b[1] * x, sigma), obs=y)


def borrowing(events, patients):
    components = dist.Beta(jnp.array([20.0, 1]), jnp.array([60.0, 1]))
    choice = dist.Categorical(jnp.array([0.8, 0.2]))
    control = numpyro.sample("control", dist.MixtureSameFamily(choice, components))
    treated = numpyro.sample("treated", dist.Beta(1, 1))
    numpyro.sample("events", dist.Binomial(patients, jnp.stack([control, treated])), obs=events)


def counts(x, y):
    b = numpyro.sample("b", dist.Normal(1, 0.5).expand([2]))
    shape = numpyro.sample("shape", dist.Gamma(3, 0.5))
    numpyro.sample("y", dist.NegativeBinomial2(jnp.exp(b[0] + b[1] * x), shape), obs=y)


MODELS = {
    regression: {"x": X, "y": X},
    borrowing: {"events": np.array([5, 5]), "patients": np.array([30, 60])},
    counts: {"x": X, "y": np.arange(20)},
    centred_schools: SCHOOLS,
}


def complaints(model, data, replicates, method="auto"):
    """What is wrong with the base's rows, where every truth is drawn from its prior."""
    study = {"vary": {}, "simulate": {"replicates": replicates}, "method": method}
    rows = quick_sweep(model, data, **study).recovery()
    scores = {
        "bias": rows["bias"] / rows["bias_mcse"],
        "coverage": (rows["coverage"] - 0.95) / rows["coverage_mcse"],
    }
    p_values = {name: 2 * stats.norm.sf(abs(z)) for name, z in scores.items()}
    p_values["ranks"] = rows["rank_p_value"].to_numpy()
    found = [
        f"{x.quantity} is {x.status}: {x.reason}" for x in rows.itertuples() if x.status != "ok"
    ]
    for name, own in p_values.items():
        is_wrong = own < FALSE_ALARM / len(p_values) / len(rows)
        pairs = zip(rows["quantity"][is_wrong], own[is_wrong], strict=True)
        found += [f"the {name} of {quantity}: p = {p:.1g}" for quantity, p in pairs]
    return found


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.audit.calibration", description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    options, has_failed = parser.parse_args(arguments), False
    for model, data in MODELS.items():
        for method in ("auto", "sample"):
            found = complaints(model, data, options.replicates, method)
            print(f"{model.__name__}, {method}: {'; '.join(found) or 'calibrated'}", flush=True)
            has_failed |= bool(found)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
