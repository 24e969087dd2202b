"""A simulated prior probability has one error for all data sets, which no replicates average out."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

from runners.devices import Hardware
from runners.mapping import backend_for
from sensitivity.analyses.analysis import Options, solving
from sensitivity.analyses.operating import operating_tables
from sensitivity.engine import marginals
from sensitivity.study.plan import Plan
from sensitivity.study.simulate import Simulation
from sensitivity.study.spec import make_study

SHARE_DRAWS, REPLICATES, NOISE, THRESHOLD = 256, 400, 1.0, 1.0


def on_the_odds(y):
    mu = numpyro.sample("mu", dist.Normal(0, 1))
    numpyro.deterministic("odds", jnp.exp(mu))
    numpyro.sample("y", dist.Normal(mu, NOISE), obs=y)


@pytest.mark.slow
def test_a_rate_counts_the_error_of_a_regions_prior_probability(monkeypatch):
    monkeypatch.setattr(marginals, "SHARE_DRAWS", (SHARE_DRAWS,))
    study = {"model": on_the_odds, "data": {"y": 0.0}, "vary": {}, "hypotheses": {"up": "odds > 1"}}
    study["decisions"] = {"up": f"BF(up, full) > {THRESHOLD}"}
    study["simulate"] = {"truths": {"mu": 0.0}, "replicates": REPLICATES}
    simulation, hardware = Simulation(Plan(make_study(study))), Hardware.local()
    with (
        solving(simulation.plan, Options(), []) as scheduler,
        backend_for(hardware, None) as backend,
    ):
        tables, _ = operating_tables(scheduler, simulation, backend, hardware, False)
    [row] = tables["operating"].itertuples()

    def rate(log_threshold):
        """The Bayes factor is 2 P(mu > 0 | y)."""
        least = stats.norm.ppf(np.exp(log_threshold) / 2) * NOISE * np.hypot(1, NOISE)
        return stats.norm.sf(least / NOISE)

    error = SHARE_DRAWS**-0.5
    shared = (rate(-2 * error) - rate(2 * error)) / 4
    alone, flips = 0.5 / REPLICATES**0.5, 4 * shared * REPLICATES
    assert row.status == "ok" and abs(row.rate - rate(0)) < 4 * row.mcse
    # The shared part is counted from the replicates that it flips.
    assert abs(np.sqrt(row.mcse**2 - alone**2) / shared - 1) < 3 / flips**0.5
