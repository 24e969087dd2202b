"""Models, data and assertions that several test files share."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import sensitivity
from runners.cache import programs_on_disk
from sensitivity.study.plan import Plan
from sensitivity.study.simulate import Simulation
from sensitivity.study.spec import FULL, make_study

ROOT = Path(__file__).parents[1]
SCHOOLS = {
    "y": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
    "sigma": np.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
}


def slow(*values, **options):
    """One case of a parametrised test that `make test` leaves to `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def quick_sweep(*arguments, **study):
    """A sweep without the extras that a test does not look at."""
    extras = ("importance", "power_scaling", "predictive_checks", "conflict", "prior_ess")
    extras = dict.fromkeys(extras, False)
    return sensitivity.sweep(*arguments, **extras | study)


def planned(model, data=None, **study):
    """The `Plan` of a study, which varies nothing unless told to. `vary=None` is automatic."""
    fields = {"model": model, "data": data, "vary": {}, **study}
    with programs_on_disk():
        return Plan(make_study({name: x for name, x in fields.items() if x is not None}))


def simulation_of(model, data, simulate, **study):
    return Simulation(planned(model, data, simulate=simulate, **study))


def built(model, data, **study):
    """The `Model` of a study's base."""
    return planned(model, data, **study).settings[0].fits[FULL].structure.model


def all_ok(table):
    assert (table["status"] == "ok").all(), table["reason"].unique()
    return table


def unweighed_modes():
    """A context in which separate modes stay `unreliable`, as they do in a large model."""
    return patch("sensitivity.engine.weighing.MOST_COORDINATES", 0)


def public_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data file {name} is not in ../shared/data")
    return path


def z_limit(count):
    """The size that the largest of `count` z-scores exceeds once in 2,000 runs.

    Errors are estimated, so the scores follow a t distribution.
    """
    return stats.t.isf(0.00025 / count, 40)


def z_scores(estimate, error, exact, slack=0.0):
    """As a plain array, because pandas would skip NaN in the maximum and the means."""
    estimate, error, exact, slack = (np.asarray(x, float) for x in (estimate, error, exact, slack))
    return (estimate - exact) / np.hypot(error, slack)


def assert_close(estimate, error, exact, slack=0.0):
    """`slack` is the reference's own standard error, or its rounding."""
    z = z_scores(estimate, error, exact, slack)
    assert z.size
    assert np.abs(z).max() < z_limit(z.size), f"z-scores reach {np.abs(z).max():.1f}"


def assert_calibrated(estimate, error, exact):
    """Independent z-scores have unit spread. The 0.1 allows for errors being estimates."""
    assert_close(estimate, error, exact)
    z = z_scores(estimate, error, exact)
    assert abs(np.sqrt(np.mean(z**2)) - 1) < 0.1 + 3.5 / np.sqrt(2 * z.size)
    assert abs(z.mean()) < 0.1 + 3.5 / np.sqrt(z.size)


def assert_matches(rows, posterior, check=assert_close, mass=0.95):
    """Hold summary rows against a frozen SciPy distribution with one entry per row."""
    check(all_ok(rows)["mean"], rows["mcse"], posterior.mean())
    check(rows["sd"], rows["sd_mcse"], posterior.std())
    for name, level in {"median": 0.5, "lower": (1 - mass) / 2, "upper": (1 + mass) / 2}.items():
        check(rows[name], rows[f"{name}_mcse"], posterior.ppf(level))


def assert_same_tables(first, second):
    for name in first.tables:
        pd.testing.assert_frame_equal(first.table(name), second.table(name), check_exact=True)


def normal_mean(y, se=1.0, m=0.0, s=1.0):
    mu = numpyro.sample("mu", dist.Normal(m, s))
    numpyro.sample("y", dist.Normal(mu, se), obs=y)


def normal_posterior(y, se, m, s):
    precision = 1 / np.asarray(s) ** 2 + 1 / se**2
    return stats.norm((m / np.asarray(s) ** 2 + y / se**2) / precision, precision**-0.5)


def normal_evidence(y, se, m, s):
    return stats.norm(m, np.hypot(s, se)).logpdf(y)


def binomial(k, n, a=1.0, b=1.0):
    p = numpyro.sample("p", dist.Beta(a, b))
    numpyro.sample("k", dist.Binomial(n, p), obs=k)


def schools(y, sigma, mu_sd=5.0, tau_scale=5.0):
    mu = numpyro.sample("mu", dist.Normal(0, mu_sd))
    tau = numpyro.sample("tau", dist.HalfCauchy(tau_scale))
    with numpyro.plate("school", len(y)):
        z = numpyro.sample("z", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(mu + tau * z, sigma), obs=y)


def centred_schools(y, sigma, mu_sd=5.0, tau_scale=5.0):
    mu = numpyro.sample("mu", dist.Normal(0, mu_sd))
    tau = numpyro.sample("tau", dist.HalfCauchy(tau_scale))
    with numpyro.plate("school", len(y)):
        theta = numpyro.sample("theta", dist.Normal(mu, tau))
        numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


def schools_exact(mu_sd, tau_scale):
    """By quadrature over tau, with mu and the schools' effects integrated in closed form."""
    y, log_tau = SCHOOLS["y"], np.linspace(-14, 8, 4000)
    tau = np.exp(log_tau)
    variance = SCHOOLS["sigma"] ** 2 + tau[:, None] ** 2
    precision = (1 / variance).sum(1) + 1 / mu_sd**2
    mu = (y / variance).sum(1) / precision
    log_weight = stats.norm(0, np.sqrt(variance)).logpdf(y).sum(1) + precision * mu**2 / 2
    log_weight += stats.halfcauchy(0, tau_scale).logpdf(tau) + log_tau
    weight = np.exp(log_weight) / np.sqrt(precision) / mu_sd
    evidence = np.log(np.trapezoid(weight, log_tau))
    return {
        "mu": np.average(mu, weights=weight),
        "tau": np.average(tau, weights=weight),
        "median_tau": np.interp(0.5, (weight.cumsum() - weight / 2) / weight.sum(), tau),
        "evidence": evidence,
    }


def heavy_conflict(m):
    """One observation 0 with Student-t error, under a Student-t prior at m: the mean is m / 2."""
    mu = numpyro.sample("mu", dist.StudentT(5, m, 0.5))
    numpyro.sample("y", dist.StudentT(5, mu, 0.5), obs=0.0)
