"""Power-scaling judges a log-normal prior as it would a normal prior on the logarithm."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats

from sensitivity.stats import power_scaling
from tests.support import all_ok, assert_close, quick_sweep


def rates(y):
    vague = numpyro.sample("vague", dist.LogNormal(0, 10))
    firm = numpyro.sample("firm", dist.LogNormal(0, 0.5))
    logs = numpyro.deterministic("logs", jnp.log(jnp.stack([vague, firm])))
    numpyro.sample("y", dist.Normal(logs, 0.7), obs=y)


def test_a_vague_log_normal_prior_is_not_blamed_for_its_change_of_variable():
    result = quick_sweep(rates, {"y": np.array([1.0, 3.0])}, vary={}, power_scaling=True)
    table = all_ok(result.power_scaling()).set_index("quantity")
    vague, firm = table.loc["logs[0]"], table.loc["logs[1]"]
    assert (vague["diagnosis"], vague["responsible"]) == ("none", "")
    assert "change of variable" in vague["reason"]
    assert (firm["diagnosis"], firm["responsible"], firm["reason"]) == (
        "prior-data conflict",
        "firm",
        "",
    )

    # The number stays that of priorsense, which scales the density of the parameter itself.
    variance = 1 / (1 / 0.7**2 + 1 / 10**2)
    exact = stats.norm(variance / 0.7**2, variance**0.5).ppf((np.arange(20_000) + 0.5) / 20_000)
    weights = power_scaling.weights_of(stats.lognorm(10).logpdf(np.exp(exact))[None])
    [[expected]] = power_scaling.to_each(exact[None, None], [weights])
    assert expected > power_scaling.THRESHOLD
    assert_close(vague["prior"], vague["prior_mcse"], expected)
