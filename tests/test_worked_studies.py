"""Each worked study runs as it is written, draws its pictures, and shows what its text says."""

import re

import numpy as np
import pytest
from scipy import special, stats

from tests.manual import STUDIES, run_page
from tests.support import assert_close


@pytest.fixture
def worked(tmp_path):
    def run(name):
        variables, pictures = run_page(name, tmp_path)
        assert pictures and all((STUDIES / each.name).exists() for each in pictures)
        return variables

    return run


@pytest.mark.slow
def test_a_finished_fit(worked, tmp_path):
    found = worked("finished-fit")
    assert "the estimate of LD50 is robust" in str(found["result"])
    assert not (tmp_path / ".sensitivity").exists()
    alpha, log_beta = np.meshgrid(np.linspace(-9, 9, 601), np.linspace(-4, 6, 601))
    logs = stats.norm(0, 2).logpdf(alpha)
    for dose, deaths in zip(*found["data"].values(), strict=True):
        logs += stats.binom.logpmf(deaths, 5, special.expit(alpha + np.exp(log_beta) * dose))
    rows = found["more"].rows("beta")
    weights = [np.exp(logs) * stats.norm(np.log(s), 0.5).pdf(log_beta) for s in rows["slope"]]
    assert_close(
        rows["mean"], rows["mcse"], [np.average(np.exp(log_beta), weights=w) for w in weights]
    )
    factors = found["more"].bayes_factors()[1:]
    exact = np.log(np.sum(weights, (1, 2))[1:] / weights[0].sum())
    assert_close(factors["log_bf"], factors["mcse"], exact)


@pytest.mark.slow
def test_a_trial_that_borrows(worked):
    result = worked("borrowing")["result"]
    [tip] = result.tipping_points().itertuples()
    assert f"holds at the base but fails where weight is below {tip.value:.3g}" in str(result)
    # The posterior odds of the two components are linear in the weight's odds.
    control, effect = np.meshgrid(np.linspace(-3, 1, 801), np.linspace(-3, 2, 1000) + 0.002)
    joint = stats.binom.pmf(33, 100, special.expit(control)) * stats.norm.pdf(effect)
    joint *= stats.binom.pmf(23, 100, special.expit(control + effect)) * ((effect < 0) - 0.975)
    ends = special.logit([0.36, 0.48])
    earlier = (joint * stats.norm(ends.mean(), np.ptp(ends) / 3.92).pdf(control)).sum()
    vague = (joint * stats.norm(-1, 1.5).pdf(control)).sum()
    assert_close(tip.value, (tip.upper - tip.lower) / 3.92, vague / (vague - earlier), slack=0.01)
    rates = result.operating().query("true_control == -0.8").set_index("weight")["rate"]
    assert rates[0] < 0.06 < rates[0.8] < 0.2 < rates[1]


@pytest.mark.slow
def test_a_multilevel_model(worked, tmp_path):
    found = worked("multilevel")
    result, out = found["result"], tmp_path / "out"
    assert result.focus == ["mu_a", "sigma_a", "mu_b", "sigma_b", "sigma"]
    assert found["conflict"].loc[[0, found["worst"]], "finding"].tolist() == [
        "compatible",
        "conflict",
    ]
    assert "residual SD are robust" in str(result) and "floor effect is sensitive" in str(result)
    assert "b[Ashbrook]" in result.quantities
    assert sum(file.stat().st_size for file in out.rglob("*") if file.is_file()) < 100e6
    page = re.sub('base64,[^"]*', "", (out / "report.html").read_text("utf-8"))
    assert "Normal(mu_a, sigma_a)" in page and not re.search(r"_decentered|etting \d", page)
