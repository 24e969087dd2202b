"""What the written files give away, found by searching them for the observations."""

import re

import arviz_stats
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import sensitivity
from sensitivity.cli import main
from sensitivity.results import sharing
from tests import support

Y = np.array([71.3127, 68.9241, 73.6853, 70.4419, 66.7782, 72.1564, 69.5938])
DATA = {"y": Y, "x": np.array([314.159, 271.828, 161.803]), "age": 47.7213}
TYPED = 58.6347
SECRETS = np.r_[Y, DATA["x"], DATA["age"], TYPED]


def model(y, x, age, s=20.0):
    mu = numpyro.sample("mu", dist.Normal(age, s))
    error = numpyro.sample("error", dist.Normal(0, 2.5))
    numpyro.sample("far", dist.Normal(x, 1000))
    numpyro.deterministic("filled", jnp.asarray(x).at[0].set(error))
    numpyro.sample("y", dist.Normal(mu, 3), obs=y)
    numpyro.sample("typed", dist.Normal(error, 100), obs=58.6347)


@pytest.fixture(scope="module")
def result():
    return sensitivity.sweep(
        model,
        DATA,
        vary={"s": [20, 2]},
        quantities={"always": "mu > 0"},
        focus=["filled[1]", "mu"],
        checks={"statistics": ["mean", "max"]},
    )


@pytest.fixture(scope="module")
def saved(result, tmp_path_factory):
    result.save(folder := tmp_path_factory.mktemp("saved"))
    return folder


@pytest.fixture(scope="module")
def shared(saved, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    assert main(["share", str(saved), "--out", str(folder), "--show-priors"]) == 0
    return folder


def found_in(folder):
    """The secrets that some file holds, as a float or as text of six digits."""
    found = set()
    for file in (path for path in folder.rglob("*") if path.is_file()):
        content = file.read_bytes()
        written = np.array([float(x) for x in re.findall(rb"\d{2,3}\.\d{3,}", content)])
        found |= {x for x in SECRETS if x.tobytes() in content or (abs(written - x) < 1e-7).any()}
    return found


def test_a_stored_result_has_its_observed_curve_only_as_finely_as_the_plot(result, saved):
    # The study asked for the maximum.
    assert found_in(saved) & set(Y) == {Y.max()}
    curve = sensitivity.load(saved).plot_predictive(site="y").lines[-1].get_xdata()
    assert 0 < np.abs(np.unique(curve) - np.sort(Y)).max() < np.ptp(Y) / 200


def test_the_pointwise_likelihood_is_for_arviz_and_is_not_stored(result, saved):
    assert result.to_arviz()["log_likelihood"]["y"].shape[2:] == Y.shape
    stored = sensitivity.load(saved).to_arviz()
    assert list(stored["log_likelihood"]) == ["total"]
    assert arviz_stats.psense(stored, var_names="mu", group="likelihood")["mu"] > 0


def test_a_shared_result_holds_no_observation(result, saved, shared):
    assert found_in(saved) >= {*DATA["x"], DATA["age"], TYPED}
    assert {"report.html", "result.nc", "checks.csv"} <= {file.name for file in shared.iterdir()}
    assert not found_in(shared)
    text = re.sub('base64,[^"]*', "", (shared / "report.html").read_text("utf-8"))
    assert result.about["data"]["y"] not in text and "7 values" in text
    assert not any(digest in text for digest in result.about["hashes"].values())
    assert not list(shared.glob("plots/*check*"))
    loaded = sensitivity.load(shared)
    assert loaded.slots.keys() == {"posterior", "prior", "log_prior"}
    assert loaded.checks()["observed"].isna().all()


def test_a_shared_result_keeps_the_answer(result, shared):
    loaded = sensitivity.load(shared)
    for quantity in ("mu", "filled[0]", "always"):
        pd.testing.assert_frame_equal(loaded.rows(quantity), result.rows(quantity))
        np.testing.assert_array_equal(loaded.draws(quantity, 1), result.draws(quantity, 1))
    assert set(loaded.rows("filled[1]")["status"]) == {"withheld"}
    priors = loaded.about["scenarios"]["base"]["priors"]
    assert priors == {"mu": "Normal(…, 20)", "error": "Normal(0, 2.5)", "far": "Normal(…, 1000)"}
    assert "The mean of y is not shown" in str(loaded)
    assert "left out" in loaded.plot_predictive().texts[0].get_text()


def test_sharing_refuses_a_folder_with_observations_in_it(result, saved):
    with pytest.raises(sensitivity.StudyError, match="Share into a new folder"):
        result.share(saved)


def test_reweighted_draws_survive_sharing():
    vary = {"s": np.geomspace(0.3, 10, 100)}
    result = support.quick_sweep(support.normal_mean, {"y": 3.0}, vary=vary, summary_only=True)
    shared = sensitivity.Result(*sharing.without_observations(result))
    assert "reweighted" in set(result.summary()["method"])
    assert all((shared.draws("mu", i) == result.draws("mu", i)).all() for i in range(100))
