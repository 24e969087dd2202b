"""Which data sets a simulation draws, and what it refuses to draw. Nothing here is fitted."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from priors.errors import StudyError
from tests.support import (
    SCHOOLS,
    assert_close,
    centred_schools,
    normal_mean,
    simulation_of,
)


def test_kept_rows_stay_and_children_follow_their_truths():
    truths = {"mu": 50, "tau": 0, "theta[3]": -100}
    simulate = {"truths": truths, "keep": ["y[:2]", "y[sigma == 16]"], "replicates": 400}
    scenarios = {"sparse": {"priors": {"theta": "Horseshoe(1)"}}}
    base, sparse = simulation_of(centred_schools, SCHOOLS, simulate, scenarios=scenarios).worlds
    assert sparse.data is base.data
    y = base.data.observed
    assert (y[:, :3] == SCHOOLS["y"][:3]).all()
    assert_close(y[:, 3:].mean(0), SCHOOLS["sigma"][3:] / 20, [-100, 50, 50, 50, 50])


def lagged(y):
    mu = numpyro.sample("mu", dist.Normal(0, 1))
    numpyro.sample("next", dist.Normal(mu * y[:-1], 1), obs=y[1:])


def empirical(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(y.mean(), 1)), 1), obs=y)


def residual(y):
    numpyro.sample("e", dist.Normal(0, 1), obs=y - numpyro.sample("mu", dist.Normal(0, 1)))


def by_factor(y):
    numpyro.factor("fit", -((y - numpyro.sample("mu", dist.Normal(0, 1))) ** 2).sum())


def discounted(y):
    mu = numpyro.sample("mu", dist.Normal(0, 1))
    with numpyro.handlers.scale(scale=0.5):
        numpyro.sample("y", dist.Normal(mu, 1), obs=y)


def flat_scale(y):
    mu = numpyro.sample("mu", dist.Normal(0, 1))
    sd = numpyro.sample("sd", dist.ImproperUniform(dist.constraints.positive, (), ()))
    numpyro.sample("y", dist.Normal(mu, sd), obs=y)


@pytest.mark.parametrize(
    ("model", "simulate", "message"),
    [
        (lagged, {}, "uses 'y' for more than the observed site 'next'"),
        (empirical, {}, "uses 'y' for more than"),
        (residual, {}, "depends on a parameter"),
        (by_factor, {}, "from the factor 'fit'"),
        (discounted, {}, "is scaled"),
        (flat_scale, {}, "cannot draw 'sd' from its prior, which is improper"),
        (flat_scale, {"truths": {"sd": [1, -1]}}, "sd = -1, 'sd' lies outside the support"),
        (flat_scale, {"truths": {"sd": 0}}, "the scale of Normal must be positive"),
        (normal_mean, {"truths": {"muu": 0}}, "Did you mean 'mu'"),
        (normal_mean, {"truths": {"y": 0}}, "'y' is observed"),
        (normal_mean, {"truths": {"mu": [None]}}, "must be a finite number"),
        (normal_mean, {"keep": "y"}, "no observation to draw"),
        (normal_mean, {"replicates": 10**9}, "the limit is"),
    ],
)
def test_what_cannot_be_simulated_is_refused(model, simulate, message):
    with pytest.raises(StudyError, match=message):
        simulation_of(model, {"y": np.array([0.3, -1.2, 0.8])}, {"replicates": 10, **simulate})
