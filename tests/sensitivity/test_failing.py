"""A model that cannot be fitted ends soon, and says where and why."""

import time

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

from runners import progress
from sensitivity.engine import programs, scheduler
from tests.support import assert_matches, normal_posterior, quick_sweep, slow


def bystander(s):
    numpyro.sample("y0", dist.Normal(numpyro.sample("fine", dist.Normal(0, s)), 1), obs=0.5)


def flat(s=1.0):
    bystander(s)
    a, b = (numpyro.sample(n, dist.ImproperUniform(dist.constraints.real, (), ())) for n in "ab")
    numpyro.sample("y", dist.Normal(a + b, 1), obs=2.0)


def funnel(s=1.0):
    bystander(s)
    v = numpyro.sample("v", dist.Normal(0, 4))
    numpyro.sample("x", dist.SoftLaplace(0, jnp.exp(v)).expand([10]))


def signs(s=1.0):
    bystander(s)
    t = numpyro.sample("t", dist.Normal(0, 2).expand([7]))
    numpyro.sample("y", dist.Normal(t**2, 0.3), obs=9 * np.ones(7))


def unused_branch(s=1.0):
    bystander(s)
    x = numpyro.sample("x", dist.Normal())
    numpyro.sample("y", dist.Normal(jnp.where(x > 0, jnp.sqrt(x), -jnp.sqrt(-x)), 1), obs=1.0)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (flat, "flat direction in 'a', 'b':"),
        slow(funnel, "funnel in 'v':"),
        slow(signs, "several modes in 't':"),
        (unused_branch, "gradient is not finite for some values of 'x':"),
    ],
)
def test_the_reason_names_the_site_and_the_trouble(model, words):
    result = quick_sweep(model, vary={}, summary_only=True)
    assert words in str(result)
    if model is not unused_branch:
        assert_matches(result.rows("fine"), normal_posterior(0.5, 1, 0, 1))


@pytest.mark.slow
def test_only_what_the_trouble_cannot_reach_is_spared(tmp_path):
    study = {"vary": {"s": [1, 3]}, "quantities": {"both": "fine + t[0]"}, "out": tmp_path}
    result = quick_sweep(signs, **study)
    fine = result.rows("fine")
    assert_matches(fine, normal_posterior(0.5, 1, 0, [1, 3]))
    assert abs(fine["shift"].iloc[1] - 0.2 / 0.5**0.5) < 5 * fine["shift_noise"].iloc[1]
    assert set(result.rows("both")["status"]) == set(result.evidence()["status"]) == {"unreliable"}
    pd.testing.assert_frame_equal(fine, quick_sweep(signs, **study).rows("fine"))


@pytest.mark.slow
def test_trouble_in_a_site_that_is_not_reported_still_spoils_the_checks():
    result = quick_sweep(signs, vary={}, exclude=["t"], predictive_checks=True)
    checks = result.checks().query("check == 'posterior'")
    assert set(checks["status"]) == set(result.diagnostics()["status"]) == {"unreliable"}
    assert set(result.summary()["status"]) == {"ok"}


@pytest.mark.slow
def test_the_rest_wait_for_a_base_that_works(monkeypatch, tmp_path):
    monkeypatch.setattr(scheduler, "MOST_HOPELESS_BYTES", 0)
    monkeypatch.setattr(programs, "CPU_SETTINGS_PER_CALL", 1)
    study = {"vary": {"s": [1, 2, 3]}, "out": tmp_path}
    stopped = quick_sweep(signs, **study, importance=True, predictive_checks=True)
    assert stopped.rows("t[0]")["status"].tolist() == ["unreliable"] + ["failed"] * 2
    assert "keep_going" in str(stopped)
    stopped.report(tmp_path / "page.html")
    again = quick_sweep(signs, **study, importance=True, predictive_checks=True, keep_going=True)
    assert set(again.rows("t[0]")["status"]) == {"unreliable"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["prior", "likelihood"])
def test_a_jacobian_written_as_a_factor(kind):
    """Alone it rises without end, and a climb that ignores the prior would follow it."""

    def model(a):
        log_rate = numpyro.sample("log_rate", dist.ImproperUniform(dist.constraints.real, (), ()))
        rate = numpyro.deterministic("rate", jnp.exp(log_rate))
        numpyro.factor("jacobian", log_rate)
        numpyro.sample("as_prior", dist.Gamma(a, 1), obs=rate)
        numpyro.sample("y", dist.Gamma(2, rate), obs=1e-12)

    factors = {"jacobian": kind, "as_prior": "prior"}
    result = quick_sweep(model, vary={"a": [2, 5]}, factors=factors, summary_only=True)
    assert_matches(result.rows("rate"), stats.gamma([4, 7]))


def test_a_log_gets_lines_while_a_fit_takes_long(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    written, deadline = "", time.monotonic() + 60
    with progress.progress_bar(1200, None) as advance:
        advance(3)
        while "3 of 1,200 fits done" not in written and time.monotonic() < deadline:
            time.sleep(0.01)
            written += capsys.readouterr().err
    assert "3 of 1,200 fits done" in written and "\r" not in written
