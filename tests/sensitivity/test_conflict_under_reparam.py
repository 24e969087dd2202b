"""Conflict and worth of top-level sites that the model's `reparam` samples in other coordinates."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.reparam import LocScaleReparam, TransformReparam
from scipy import stats

from tests.support import all_ok, assert_close, built, quick_sweep

Y = np.array([0.9, 1.8, 0.2, 1.4, 1.1, 0.7])


@numpyro.handlers.reparam(config={"mu": LocScaleReparam(0), "rate": TransformReparam()})
def two_means(y, m=0.0, s=1.0):
    mu = numpyro.sample("mu", dist.Normal(m, s))
    rate = numpyro.sample("rate", dist.LogNormal(m, s))
    numpyro.sample("y", dist.Normal(mu, 2), obs=y)
    numpyro.sample("again", dist.Normal(jnp.log(rate), 2), obs=y)


def test_they_have_the_closed_forms_of_a_normal_mean():
    """The base is so narrow that the data are read under a wider prior."""
    vary = {"s": [0.1, 0.5, 0.8], "m": [0.5, 4]}
    result = quick_sweep(two_means, {"y": Y}, vary=vary, conflict=True, prior_ess=True)
    rows, worth = all_ok(result.conflict()), all_ok(result.prior_ess())
    assert set(rows["site"]) == set(worth["site"]) == {"mu", "rate"}
    exact = 2 * stats.norm.sf(abs(Y.mean() - rows["m"]) / np.sqrt(rows["s"] ** 2 + 4 / len(Y)))
    assert_close(rows["p_value"], rows["mcse"], exact)
    # The log-normal's factor 1 / x lowers its curvature in x by 1 / x².
    assert_close(
        worth["prior_ess"], worth["mcse"], 4 * (worth["s"] ** -2 - (worth["site"] == "rate"))
    )


@numpyro.handlers.reparam(config=dict.fromkeys(["mu", "many"], LocScaleReparam(0)))
def with_many(y):
    mu = numpyro.sample("mu", dist.Normal(1, 2))
    many = numpyro.sample("many", dist.Normal(3, 5).expand([101]))
    numpyro.sample("y", dist.Normal(mu + many.mean(), 1), obs=y)


def test_a_position_gives_the_stated_values_and_their_slopes():
    model, hyper = built(with_many, {"y": Y}), np.zeros(0)
    margins, position = model.margins(hyper), np.full(102, 0.5)
    assert list(margins.sites) == ["mu"] and list(margins.left_out) == ["many"]
    with jax.enable_x64(True):
        point, stretch, slope = map(np.asarray, margins.at_position(position, hyper))
        reported = np.asarray(margins.quantities(point, hyper))
        expected = np.asarray(model.quantities(position, hyper))
    assert point.tolist() == [2.0] + [5.5] * 101
    assert (stretch[0], slope[0]) == (2, -0.5)
    np.testing.assert_array_equal(reported, np.where(expected == 0.5, np.nan, expected))
