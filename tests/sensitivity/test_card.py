"""The card's layout: on a real one if JAX has it, and otherwise simulated on the CPU."""

import os
import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

from runners import batches, devices
from sensitivity.engine import programs, scheduler, tasks
from tests import support
from tests.support import assert_calibrated, assert_close, assert_matches, quick_sweep

Y = np.linspace(-2, 3, 6)


def means(y, s):
    b = numpyro.sample("b", dist.Normal(0, s).expand([len(y)]))
    numpyro.sample("y", dist.Normal(b, 1), obs=y)


@pytest.fixture(autouse=True)
def on_a_card(monkeypatch):
    monkeypatch.setenv(devices.SIMULATION, "10")
    monkeypatch.setattr(programs, "SMALL_JOB_BYTES", 0)
    monkeypatch.setattr(programs, "LEAST_HELD_JOB", 0)


@pytest.fixture
def moved(monkeypatch):
    """The bytes that each task moves. Any transfer that it does not ask for by name raises."""
    totals, put, get = [], jax.device_put, jax.device_get

    def counted(tree):
        if totals:
            totals[-1] += sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(tree))
        return tree

    def guarded(task):
        def run(*arguments):
            totals.append(0)
            with jax.transfer_guard("disallow"):
                return task(*arguments)

        return run

    monkeypatch.setattr(devices, "THREADS_PER_CARD", 1)
    monkeypatch.setattr(jax, "device_put", lambda x, *place: put(counted(x), *place))
    monkeypatch.setattr(jax, "device_get", lambda x: counted(get(x)))
    for name in ("sample", "reweigh"):
        monkeypatch.setattr(tasks, name, guarded(getattr(tasks, name)))
    return totals


def assert_exact(result, check=assert_close):
    rows, evidence = result.summary(), result.evidence()
    exact = support.normal_posterior(np.tile(Y, len(evidence)), 1, 0, rows["s"])
    assert_matches(rows, exact, check)
    exact = [support.normal_evidence(Y, 1, 0, s).sum() for s in evidence["s"]]
    check(evidence["log_evidence"], evidence["mcse"], exact)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_sampled_draws_stay_on_the_card(monkeypatch, moved, precision):
    monkeypatch.setattr(scheduler, "MOST_DRAW_BYTES", 0)
    monkeypatch.setattr(batches, "LEAST_HELD", 1)
    vary = {"s": np.geomspace(1, 10, 66)}
    result = quick_sweep(means, {"y": Y}, vary=vary, method="sample", precision=precision)
    assert_exact(result, assert_calibrated)
    # The first task has the base, with all its draws. The second has 64 thinned settings.
    assert moved[1] / 64 < 0.25 * 8 * 1600 * len(Y)


@pytest.mark.slow
def test_weights_stay_on_the_card(moved):
    result = quick_sweep(means, {"y": Y}, vary={"s": np.geomspace(0.5, 10, 600)})
    assert (result.diagnostics()["method"] == "reweighted").mean() > 0.9
    assert_exact(result)
    assert sorted(moved)[0] / 256 < 8 * 1600


@pytest.mark.slow
def test_a_skewed_posterior_whose_settings_finish_at_different_times():
    def no_events(shape):
        rate = numpyro.sample("rate", dist.Gamma(shape, 1))
        numpyro.sample("count", dist.Poisson(2 * rate), obs=0)

    shapes = np.geomspace(0.5, 4, 16)
    result = quick_sweep(no_events, vary={"shape": shapes}, summary_only=True)
    assert result.diagnostics()["draws"].nunique() > 1
    assert_matches(result.summary(), stats.gamma(shapes, scale=1 / 3), assert_calibrated)


ON_TWO_CARDS = """
import sys, jax, numpy as np
from runners.executables import Executable
from tests import support

used, find = set(), Executable.compile
Executable.compile = lambda self, device, *rest: used.add(device) or find(self, device, *rest)
y = jax.device_put(np.array(3.0), jax.local_devices()[1])
result = support.quick_sweep(support.normal_mean, {"y": y}, vary={"s": np.arange(1.0, 9)}, out=sys.argv[1])
assert len(used) == 2 and result.about["device"].startswith("2 x")
"""


@pytest.mark.slow
def test_two_cards_share_the_work_wherever_the_data_lie(tmp_path):
    subprocess.run(
        [sys.executable, "-c", ON_TWO_CARDS, tmp_path],
        cwd=support.ROOT,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"},
        check=True,
    )
    rows = pd.read_csv(tmp_path / "summary.csv")
    assert_matches(rows, support.normal_posterior(3, 1, 0, rows["s"]))


@pytest.mark.slow
def test_a_given_fit_is_reweighted_and_starts_the_chains_that_remain():
    def model(m, noise):
        support.normal_mean(1.5, noise, m)

    draws = {"mu": support.normal_posterior(1.5, 1, 0, 1).rvs((4, 1000), random_state=0)}
    study = {"posterior": draws, "vary": {"m": [0, 0.5, 6], "noise": [1, 10]}}
    rows = quick_sweep(model, **study).summary()
    assert set(rows["method"]) == {"given", "reweighted", "sampled"}
    assert_matches(rows, support.normal_posterior(1.5, rows["noise"], rows["m"], 1))
