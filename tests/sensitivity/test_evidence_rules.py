"""When evidence and Bayes factors are defined, and when they are withheld."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

from tests import support
from tests.support import assert_close, quick_sweep


def test_other_data_and_unshared_flat_priors_get_no_bayes_factor():
    result = quick_sweep(
        support.normal_mean,
        {"y": 1.0},
        scenarios={"new_data": {"data": {"y": 2.0}}, "flat": {"priors": {"mu": "Flat()"}}},
    )
    evidence, factors = result.evidence(), result.bayes_factors()
    assert evidence["status"].tolist() == ["ok", "ok", "withheld"]
    assert_close(
        evidence["log_evidence"][:2], evidence["mcse"][:2], support.normal_evidence([1, 2], 1, 0, 1)
    )
    assert factors["status"].tolist() == ["ok", "withheld", "withheld"]
    assert "different data" in factors["reason"][1] and "improper" in factors["reason"][2]
    assert factors["bf"][1:].isna().all()


@pytest.mark.slow
def test_a_null_on_one_element_and_a_rival_on_other_values():
    def model(y):
        b = numpyro.sample("b", dist.Normal(0, 2).expand([2]))
        numpyro.sample("y", dist.Normal(b, 1), obs=y)

    y = np.array([1.0, 3.0])
    hypotheses = {"second_is_zero": "b[1] == 0", "logs": lambda y: model(np.log(y))}
    factors = quick_sweep(model, {"y": y}, hypotheses=hypotheses, vary={}).bayes_factors()
    exact = stats.norm(0, 5**0.5).logpdf(3) - stats.norm.logpdf(3)
    assert factors["numerator"].tolist()[:2] == ["full", "logs"]
    assert_close(factors["log_bf"][0], factors["mcse"][0], exact)
    assert factors["status"].tolist()[:2] == ["ok", "withheld"]
