"""[simulate] refuses an outcome that reaches its own likelihood by another way."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan

from priors.errors import StudyError
from priors.numpyro_model.copies import is_made_from
from sensitivity.study.plan import Plan
from sensitivity.study.simulate import Simulation
from sensitivity.study.spec import make_study

RNG = np.random.default_rng(0)
Y, COUNTS = RNG.normal(size=30), RNG.poisson(4, 30)
LAG = np.r_[0, Y[:-1]]


def checked(model, **data):
    study = {"model": model, "data": data, "vary": {}, "simulate": {"replicates": 10}}
    return Simulation(Plan(make_study(study)))


def regression(x, y):
    numpyro.sample("y", dist.Normal(numpyro.sample("b", dist.Normal()) * x, 1), obs=y)


def from_a_global(y):
    regression(Y[:-1], y[1:])


def looped(y):
    b = numpyro.sample("b", dist.Uniform(-1, 1))

    def step(before, now):
        return numpyro.sample("y", dist.Normal(b * before, 1), obs=now), None

    scan(step, 0.0, jnp.asarray(y))


def test_a_column_of_lags_and_a_global_are_refused():
    with pytest.raises(StudyError, match="uses 'x', which holds that site's own values"):
        checked(regression, x=LAG, y=Y)
    with pytest.raises(StudyError, match="uses an array of the model"):
        checked(from_a_global, y=Y)


def test_the_remedies_are_accepted():
    assert checked(regression, x=LAG, y=np.zeros(30)).truths
    assert checked(looped, y=Y).truths


@pytest.mark.parametrize(
    ("constant", "outcome", "expected"),
    [
        (np.column_stack([np.ones(30), (LAG - LAG.mean()) / LAG.std()]), Y, True),
        (np.where(np.arange(30) % 5, LAG, 0), Y, True),
        (np.log1p(np.r_[0, 0, COUNTS[:-2]]), COUNTS, True),
        (Y + 0.001 * RNG.normal(size=30), Y, False),
        (np.arange(30) % 2, np.arange(30) % 2, False),
        (np.arange(30) // 15, np.arange(30) // 15, False),
        (np.linspace(0, 1, 30), np.linspace(2, 5, 30), False),
    ],
    ids=["matrix", "panel", "log", "good predictor", "alternating", "sorted", "trend"],
)
def test_copies_are_told_from_predictors_and_placeholders(constant, outcome, expected):
    assert is_made_from(constant, outcome) == expected
