import gc
import os
import signal

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

import sensitivity
from tests.support import SCHOOLS, schools

# As the command does: tracing makes millions of objects, and hardly any garbage in cycles.
gc.set_threshold(100_000)
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # Parallel test processes share the folder above their own.
        folder = tmp_path_factory.getbasetemp()
        patch.setenv(
            "SENSITIVITY_CACHE",
            str(folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder),
        )
        yield


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_interrupts():
    # A shell starts its background jobs with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def schools_result():
    return sensitivity.sweep(
        schools,
        SCHOOLS,
        title="Eight schools",
        vary={"tau_scale": [5, 1, 25], "mu_sd": [5, 25]},
        quantities={"ratio": "mu / tau", "positive": "mu > 0", "huge": "mu > 1000", "two": "2"},
        hypotheses={"no_effect": "mu == 0"},
        decisions={"benefit": "P(mu > 0) > 0.95"},
        report={"goals": "<script>alert(1)</script> costs 5% & $_"},
        focus=["mu", "tau"],
    )
