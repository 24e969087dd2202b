"""Averages of a quantity that a null makes 0 only up to rounding."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats

from tests.support import all_ok, assert_close, normal_evidence, normal_posterior, quick_sweep

Y, PRIOR_SD = 0.8, 20.0


def crossed(y):
    effect = numpyro.sample("effect", dist.Normal(0, PRIOR_SD))
    other = numpyro.sample("other", dist.Normal(0, 1).expand([2]))
    columns = jnp.append(other, -other.sum())
    numpyro.deterministic("cell", 0.3 + jnp.stack([columns, effect - columns]))
    numpyro.sample("y", dist.Normal(effect, 1), obs=y)


def test_a_null_puts_its_mass_exactly_on_the_tie():
    events = {
        "above": "gain > 0",
        "at_least": "gain >= 0",
        "below": "mean(cell[1]) < mean(cell[0])",
        "tiny": "1e-12 * gain > 0",
    }
    result = quick_sweep(
        crossed,
        {"y": Y},
        vary={},
        hypotheses={"null": "effect == 0"},
        quantities={"gain": "mean(cell[1] - cell[0])", **events},
        decisions={"helps": "averaged(P(mean(cell[1] - cell[0]) > 0)) > 0.1"},
    )
    full = 1 / (1 + np.exp(stats.norm.logpdf(Y) - normal_evidence(Y, 1, 0, PRIOR_SD)))
    above = full * normal_posterior(Y, 1, 0, PRIOR_SD).sf(0)
    table = result.averaged().set_index("quantity")
    rows = all_ok(table.loc[list(events)])
    assert_close(rows["mean"], rows["mcse"], [above, above + 1 - full, full - above, above])
    assert table.loc["gain", ["median", "lower"]].tolist() == [0, 0]
    decided = all_ok(result.decisions())
    assert_close(decided["value"], decided["mcse"], above)
