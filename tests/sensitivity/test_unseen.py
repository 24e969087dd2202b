"""Looking for what the draws have not seen finds nothing where there is nothing."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

from tests import support
from tests.support import all_ok


@pytest.mark.slow
def test_a_normal_posterior_keeps_its_errors():
    def model(s=1.0):
        level, slope = numpyro.sample("b", dist.Normal(0, s).expand([2]))
        numpyro.deterministic("line", level + slope * jnp.linspace(-2, 2, 8))

    rows = support.quick_sweep(model, {}, vary={"s": np.linspace(1, 2, 40)}).summary()
    # Errors widen to half of what the draws lack, so doubling takes a gap of four of them.
    is_doubled = rows["mcse"] > 2 * rows["sd"] / np.sqrt(rows["ess"])
    all_ok(rows)
    assert not is_doubled.any()
