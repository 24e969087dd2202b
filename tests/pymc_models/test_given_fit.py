"""A fit of a PyMC model, given as the DataTree that PyMC returns."""

import numpy as np
import pytest
from arviz_base import from_dict

from sensitivity import StudyError
from tests.support import assert_matches, normal_posterior, quick_sweep

pm = pytest.importorskip("pymc")


def test_a_fit_is_checked_and_reweighted():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=1.5)
    draws = normal_posterior(1.5, 1, 0, 1).rvs((4, 1000), random_state=np.random.default_rng(0))
    study = {"posterior": from_dict({"posterior": {"mu": draws}}), "priors": {"mu": "Normal(0, s)"}}
    rows = quick_sweep(model, vary={"s": [1, 0.1, 10]}, **study).summary()
    assert rows["method"].tolist() == ["given", "reweighted", "reweighted"]
    assert_matches(rows, normal_posterior(1.5, 1, 0, rows["s"]))
    with pytest.raises(StudyError, match="of 'mu' is off"):
        quick_sweep(model, vary={"s": [2, 1]}, **study)
