"""The shapes in the annotations of `runners` and `stats`, checked at each call of real sweeps."""

import subprocess
import sys

import pytest

from tests import support

CHECKED = """
from pathlib import Path
import beartype, jaxtyping, numpy as np, numpyro, numpyro.distributions as dist, pytest

files = [*Path("runners").glob("*.py"), *Path("sensitivity/stats").glob("*.py")]
shaped = [".".join(f.with_suffix("").parts) for f in files if b"jaxtyping" in f.read_bytes()]
checker = beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))
jaxtyping.install_import_hook(shaped, "__main__.checker")
from runners import diagnostics
from tests.support import quick_sweep

with pytest.raises(jaxtyping.TypeCheckError):
    diagnostics.ess_below(np.zeros((3, 4, 50)), np.zeros(1))


def model(s):
    b = numpyro.sample("b", dist.Normal(0, s).expand([3]))
    numpyro.sample("y", dist.Normal(b.sum() ** 2, 1), obs=0.5)


result = quick_sweep(model, vary={"s": np.linspace(0.1, 0.3, 80)}, power_scaling=True)
pooled = result.summary()
assert "reweighted" in set(pooled["method"]), pooled["reason"][0]
for options in ({"interval": "hdi"}, {"sampler": "vi"}):
    rows = quick_sweep(model, vary={"s": [0.1, 0.2]}, **options).summary()
    assert "failed" not in set(rows["status"]), rows["reason"][0]
given = {"b": result.to_arviz()["posterior"]["b"].to_numpy()}
rows = quick_sweep(model, posterior=given, vary={"s": [0.1, 0.02, 0.2]}).summary()
assert set(rows["method"]) == {"given", "reweighted"}, rows["method"]
"""


@pytest.mark.slow
def test_shapes_are_as_annotated():
    subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", CHECKED], cwd=support.ROOT, check=True
    )
