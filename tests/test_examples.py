"""Each example runs as a new user would run it, and shows what it is meant to teach."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sensitivity
from sensitivity.cli import main
from tests.public_facts import PHD_DELAYS
from tests.support import ROOT, assert_close, public_data


@pytest.fixture
def example(tmp_path):
    def run(name, *flags):
        assert main(["init", str(tmp_path), "--example", name]) == 0
        # Fewer simulated data sets teach the same, with larger errors.
        study = tmp_path / "study.toml"
        study.write_text(study.read_text().replace("replicates = 1000", "replicates = 200"))
        assert (
            main(
                [
                    "run",
                    str(tmp_path / "study.toml"),
                    "--out",
                    str(tmp_path / "out"),
                    "--no-report",
                    *map(str, flags),
                ]
            )
            == 0
        )
        return sensitivity.load(tmp_path / "out")

    return run


@pytest.mark.slow
def test_eight_schools(example):
    ranks = (
        example("eight_schools")
        .importance()
        .query("scenario == 'base'")
        .set_index(["quantity", "name"])["total"]
    )
    assert ranks["tau", "tau_scale"] > 0.8 and ranks["mu", "mu_sd"] > 0.8


@pytest.mark.slow
def test_t_test(example):
    result = example("t_test")
    rows = result.bayes_factors().query("setting == 0")
    assert_close(rows["log_bf"], rows["mcse"], np.log([17.25888, 34.41694]))
    assert result.tipping_points()[["below", "above"]].to_numpy().tolist() == [
        ["fails", "holds"],
        ["holds", "fails"],
    ]


@pytest.mark.slow
def test_anova(example):
    result = example("anova")
    data = pd.read_csv(ROOT / "configs" / "anova" / "invented.csv")
    cells = data.groupby(["rest", "method"])["recall"].mean().unstack().to_numpy()
    rows, columns = (cells.mean(axis, keepdims=True) - cells.mean() for axis in (1, 0))
    effects = rows, columns, cells - rows - columns - cells.mean()
    # In a balanced design each effect explains its own share, and the g's alone are left to integrate.
    shares = [72 * np.mean(each**2) / (71 * data["recall"].var()) for each in effects]
    levels = (np.arange(120) + 0.5) / 120
    g = np.meshgrid(*[stats.invgamma(0.5, scale=0.5**2 / 2).ppf(levels)] * 3, sparse=True)
    shrunk = [1 / (1 + count * each) for count, each in zip((36, 24, 12), g, strict=True)]

    def bayes_factor(kept, times=1):
        unexplained = 1 - sum(shares[i] * (1 - shrunk[i]) for i in kept)
        return np.mean(
            math.prod(shrunk[i] ** ((1, 2, 2)[i] / 2) for i in kept) * unexplained**-35.5 * times
        )

    models = [0, 1, 2], [], [0], [1], [0, 1]
    exact = np.array([bayes_factor(kept) for kept in models])
    found = result.model_probabilities().query("setting == 0")
    assert_close(found["posterior_probability"], found["mcse"], exact / exact.sum())
    gains = [np.ptp(rows) * (0 in kept) * bayes_factor(kept, 1 - shrunk[0]) for kept in models]
    found = result.averaged().query("setting == 0 and quantity == 'sleep_gain'")
    assert_close(found["mean"], found["mcse"], sum(gains) / exact.sum())
    tips = result.tipping_points().dropna(subset="value")
    assert {"strategy_matters", "no_interaction"} <= set(tips["decision"])
    assert set(result.averaged()["status"]) == {"ok"}


@pytest.mark.slow
def test_trial(example):
    result = example("trial")
    [tip] = result.tipping_points().dropna(subset="value").itertuples()
    assert 0.1 < tip.lower < tip.value < tip.upper < 0.4
    assert result.decisions().set_index("scenario")["verdict"][
        ["sceptic", "enthusiast"]
    ].tolist() == ["fails", "holds"]
    assert tip.prior_unit == "patients" and 200 < tip.prior_ess < 600
    conflicts = result.conflict().query("site == 'baseline' and finding == 'conflict'")
    assert conflicts["trust"].tolist() == [1]
    rates = result.operating().query("true_log_odds_ratio == 0 and true_baseline == -0.8")
    base, borrowed = rates.iloc[0], rates[rates["trust"] == 1].iloc[0]
    # Under a weak prior, P > 0.95 is all but a one-sided test at 5%.
    assert abs(base["rate"] - 0.05) < 4 * base["mcse"] and borrowed["rate"] > 0.2


@pytest.mark.slow
def test_films(example):
    result = example("films", "--data", public_data("MoviesData.csv"))
    means = result.rows("mean[0]").drop_duplicates("scenario").set_index("scenario")["mean"]
    # This film lies far above the usual, so both informed priors pull it down.
    assert 4 < means["informed"] < means["base"] and means["subsample"] < means["base"]
    assert result.importance().dropna(subset="total")["name"].nunique() == 11


@pytest.mark.slow
def test_sparse_regression(example):
    result = example("sparse_regression")
    idle = result.rows("slope[2]").set_index("scenario")["sd"]
    assert (
        idle["horseshoe"] < idle["base"]
        and result.rows("slope_inclusion[0]")["mean"].iloc[0] > 0.99
    )
    assert len(result.loo().dropna(subset="difference")) == 5


@pytest.mark.slow
def test_phd_delays(example, tmp_path_factory):
    # The checks are of the mean and the sd, so the sufficient statistics serve them too.
    PHD_DELAYS.rebuilt().to_csv(data := tmp_path_factory.mktemp("phd") / "rebuilt.csv", index=False)
    rows = example("phd_delays", "--data", data).checks().query("check == 'prior'")
    assert set(rows.query("finding == 'surprising'")["scenario"]) == {"variance_as_precision"}


def test_the_readme_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1], {})
    assert "It tips at" in capsys.readouterr().out
