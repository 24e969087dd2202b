"""Conflict p-values, the data agreement criterion and prior effective sample sizes."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import integrate, special, stats

import sensitivity
from tests.sensitivity.appraising import Y, appraised
from tests.support import (
    SCHOOLS,
    all_ok,
    assert_close,
    binomial,
    centred_schools,
    normal_mean,
)

DEATHS = {"treated": [0, 1], "patients": [1157, 1159], "events": [118, 90]}


def of_site(table, site):
    return all_ok(table[table["site"] == site])


def two_sided(tail):
    return 2 * np.minimum(tail, 1 - tail)


def mid_tail(law, count):
    return law.cdf(count) - law.pmf(count) / 2


def trial(treated, patients, events):
    baseline = numpyro.sample("baseline", dist.Normal(0, 1000))
    effect = numpyro.sample("effect", dist.Normal(0, 1))
    numpyro.deterministic("odds_ratio", jnp.exp(effect))
    numpyro.sample(
        "events", dist.Binomial(patients, logits=baseline + effect * treated), obs=events
    )


@pytest.mark.parametrize("base", [3, 0.01])
def test_a_normal_mean_has_its_closed_forms(base):
    """The draws of the second base say nothing of where the data point."""
    vary = {"s": [base, 1, 0.1, 1e-4, 1e4], "m": [0, 1, 4], "se": [2, 1]}
    result = appraised(normal_mean, {"y": Y}, vary=vary, benchmark={"mu": "Normal(0, 5)"})
    rows, worth = all_ok(result.conflict()), all_ok(result.prior_ess())
    m, s, variance = rows["m"], rows["s"], rows["se"] ** 2 / len(Y)
    exact = 2 * stats.norm.sf(abs(Y.mean() - m) / np.sqrt(s**2 + variance))
    assert_close(rows["p_value"], rows["mcse"], exact)
    assert (rows["mcse"] < 0.005 + 0.005 * exact).all()
    assert ((rows["finding"] == "conflict") == (exact < 0.05)).all()
    assert_close(worth["prior_ess"], worth["mcse"], (rows["se"] / s) ** 2)
    np.testing.assert_allclose(worth["upper"] - m, stats.norm.isf(0.025) * s, rtol=1e-3)

    spread = 1 / (1 / variance + 1 / 25)
    centre = spread * Y.mean() / variance

    def divergence(m, s):
        return (np.log(s**2 / spread) + (spread + (centre - m) ** 2) / s**2 - 1) / 2

    assert_close(rows["dac"], rows["dac_mcse"], divergence(m, s) / divergence(0, 5))
    assert set(rows["benchmark"]) == {"Normal(0, 5)"}


def mixture_size(weights, laws):
    """The expected local information ratio of a mixture of betas, for a binomial rate."""

    def term(p):
        shares = np.array(
            [w * stats.beta.pdf(p, *law) for w, law in zip(weights, laws, strict=True)]
        )
        a, b = np.transpose(laws) - 1
        slopes, bends = a / p - b / (1 - p), a / p**2 + b / (1 - p) ** 2
        return (shares @ (bends - slopes**2) + (shares @ slopes) ** 2 / shares.sum()) * p * (1 - p)

    return integrate.quad(term, 0, 1, points=[0.05, 0.2, 0.5])[0]


@pytest.mark.slow
@pytest.mark.parametrize("k", [15, 0])
def test_one_arm_under_a_robust_mixture_has_its_exact_sums(k):
    priors = {"p": "RobustMixture(Beta(12, 48), Beta(1, 1), w)"}
    result = appraised(binomial, {"k": k, "n": 30}, priors=priors, vary={"w": [0.8, 0.2, 0.99, 1]})
    rows, worth = all_ok(result.conflict()), all_ok(result.prior_ess())
    tails = [mid_tail(stats.betabinom(30, *law), k) for law in ((12, 48), (1, 1))]
    exact = two_sided(rows["w"] * tails[0] + (1 - rows["w"]) * tails[1])
    assert_close(rows["p_value"], rows["mcse"], exact)
    sizes = [mixture_size([w, 1 - w], [(12, 48), (1, 1)]) for w in rows["w"]]
    assert_close(worth["prior_ess"], worth["mcse"], sizes)
    assert sizes[-1] == pytest.approx(60) and (worth["mcse"] < 0.01 * worth["prior_ess"]).all()


@pytest.mark.slow
def test_a_beta_is_worth_its_counts_and_a_power_prior_adds_to_them():
    scenarios = {
        "written": {"priors": {"p": "PowerPrior(Beta(2, 3), Binomial(4000, p), 1700, a0)"}},
        "earlier": {"earlier": {"data": {"k": 17, "n": 40}, "power": "a0"}},
    }
    vary = {"a": [2, 0.5, 1.1], "a0": [0.5, 0]}
    data = {"k": 9, "n": 20, "b": 3}
    result = appraised(binomial, data, vary=vary, scenarios=scenarios)
    worth, rows = result.prior_ess(), all_ok(result.conflict())
    borrowed = worth["a0"].fillna(0) * np.where(worth["scenario"] == "written", 4000, 40)
    a, b = worth["a"].fillna(2) + borrowed * 0.425, 3 + borrowed * 0.575
    assert_close(rows["p_value"], rows["mcse"], two_sided(mid_tail(stats.betabinom(20, a, b), 9)))
    assert (worth["status"] == np.where(a > 1, "ok", "withheld")).all()
    assert worth["prior_ess"][a < 1].isna().all()
    assert_close(worth["prior_ess"][a > 1], worth["mcse"][a > 1], (a + b)[a > 1])


@pytest.fixture(scope="module")
def deaths():
    priors = {
        "keen": "Normal(-0.8, 0.1)",
        "robust": "RobustMixture(Normal(-0.8, 0.1), Normal(0, 2), 0.9)",
        "harm": "HalfNormal(0.3)",
    }
    return appraised(
        trial,
        DEATHS,
        priors={"effect": "Normal(0, s)"},
        vary={"s": [1, 0.1]},
        scenarios={name: {"priors": {"effect": prior}} for name, prior in priors.items()},
        decisions={"benefit": "P(odds_ratio < 1) > 0.95"},
        power_scaling=True,
    )


@pytest.mark.slow
def test_two_arms_have_the_exact_sums_given_all_deaths(deaths):
    """Given their total, the deaths in one arm do not depend on the baseline, however vague."""
    effect, counts = np.linspace(-12, 12, 9601) + 0.00125, np.arange(209)
    logs = stats.hypergeom(2316, 1159, 208).logpmf(counts) + np.outer(effect, counts)
    tail = special.softmax(logs, 1) @ np.heaviside(90 - counts, 0.5)
    keen = stats.norm.pdf(effect, -0.8, 0.1)
    densities = [stats.norm.pdf(effect, 0, 1), stats.norm.pdf(effect, 0, 0.1), keen]
    densities += [
        0.9 * keen + 0.1 * stats.norm.pdf(effect, 0, 2),
        stats.halfnorm.pdf(effect, 0, 0.3),
    ]
    rows = of_site(deaths.conflict(), "effect")
    exact = two_sided(np.array(densities) @ tail / np.sum(densities, 1))
    assert_close(rows["p_value"], rows["mcse"], exact)
    assert rows["finding"].tolist() == ["compatible"] * 2 + ["conflict", "compatible", "conflict"]
    assert set(of_site(deaths.conflict(), "baseline")["finding"]) == {"compatible"}
    dac = rows["dac"].to_numpy()
    assert dac[0] < dac[3] < dac[2] and dac[0] < 1 < dac[2] and dac[4] == np.inf


@pytest.mark.slow
def test_the_answer_names_the_conflict_and_what_the_tipping_prior_is_worth(deaths):
    [line] = [line for line in str(deaths).splitlines() if "conflict" in line]
    assert (
        "effect is in conflict with the data only under keen or harm, most of all under keen"
        in line
    )
    [row] = deaths.tipping_points().itertuples()
    s, odds = row.value, 118 / 1039
    # 1 / (p q) = 2 + odds + 1 / odds, and the mean of exp(effect) is exp(s^2 / 2).
    variance = (2 + odds + 1 / odds) / 1157 + (2 + (odds + 1 / odds) * np.exp(s**2 / 2)) / 1159
    assert row.prior_ess == pytest.approx(2316 * variance / s**2, rel=0.02)
    assert (row.prior_unit, row.prior_of) == ("patients", "odds_ratio")
    assert row.prior_upper == pytest.approx(np.exp(1.96 * s), rel=1e-3)
    assert "patients, and puts 95% of odds_ratio between 0.6" in str(deaths)


@pytest.mark.slow
def test_the_tables_are_saved_plotted_and_reported(deaths, tmp_path):
    deaths.save(tmp_path)
    loaded = sensitivity.load(tmp_path)
    assert loaded.conflict().equals(deaths.conflict()) and str(loaded) == str(deaths)
    assert (tmp_path / "prior_ess.csv").exists()
    assert "effect" in loaded.plot_conflict().get_xlabel()
    assert "patients" in loaded.plot_prior_ess("effect", "s").get_ylabel()
    page = loaded.report(tmp_path).read_text()
    assert "Prior-data conflict." in page and "Worth, in patients" in page


@pytest.mark.slow
def test_each_prior_is_scaled_alone_and_the_answer_cries_no_conflict():
    def two_means(y):
        first = numpyro.sample("first", dist.Normal(0, 100))
        second = numpyro.sample("second", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(jnp.stack([first, second])), obs=y)

    result = appraised(two_means, {"y": [1.5, 1.5]}, power_scaling=True)
    first, second = all_ok(result.power_scaling()).to_dict("records")
    assert (first["responsible"], second["responsible"]) == ("", "second")
    assert second["prior of second"] == pytest.approx(second["prior"], rel=0.01)
    assert second["prior of first"] < 0.001 and second["diagnosis"] == "prior-data conflict"
    assert "conflict" not in str(result) and "by the prior for second" in str(result)


@pytest.mark.slow
def test_a_regression_with_unknown_noise_and_a_vector():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(14, 3)) @ np.triu(np.ones((3, 3)))
    y = rng.normal(x @ [1.0, -1, 0.5], 0.7)

    def model(x, y, s):
        b = numpyro.sample("b", dist.Normal(0, s).expand([3]))
        sigma = numpyro.sample("sigma", dist.LogNormal(0, 30))
        numpyro.sample("y", dist.Normal(x @ b, sigma), obs=y)

    scenarios = {"noisy": {"priors": {"sigma": "LogNormal(0.2, 0.1)"}}}
    vary = {"s": [1000, 1, 0.3]}
    result = appraised(model, {"x": x, "y": y}, vary=vary, scenarios=scenarios)
    estimate, [squares] = np.linalg.lstsq(x, y)[:2]
    unit = np.diag(np.linalg.inv(x.T @ x))
    z = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)[:, None]
    rows = of_site(result.conflict(), "b")[:3]
    tails = [
        stats.t(11, estimate, np.sqrt(unit * squares / 11)).cdf(s * z).mean(0) for s in rows["s"]
    ]
    assert_close(rows["p_value"], rows["mcse"], 1 - (1 - two_sided(np.array(tails)).min(1)) ** 3)
    assert rows["element"].iloc[-1] == f"b[{two_sided(tails[-1]).argmin()}]"
    noisy = of_site(result.conflict(), "sigma")[-1:]
    tail = stats.chi2(11).sf(squares / np.exp(0.2 + 0.1 * z) ** 2).mean()
    assert_close(noisy["p_value"], noisy["mcse"], two_sided(tail))
    worth, noise = of_site(result.prior_ess(), "b"), squares / stats.chi2(11).median()
    assert_close(worth["prior_ess"], worth["mcse"], 14 * unit.max() * noise / worth["s"] ** 2)


@pytest.mark.slow
def test_a_hierarchys_scale_near_zero_is_no_conflict():
    vary = {"tau_scale": [5, 0.01, 2000], "mu_sd": [100]}
    result = appraised(centred_schools, SCHOOLS, vary=vary)
    rows, y = of_site(result.conflict(), "tau"), SCHOOLS["y"]
    assert rows["finding"].tolist() == ["compatible", "compatible", "conflict"]
    levels = (np.arange(2000) + 0.5) / 2000

    # Given tau, Cochran's Q is exactly chi-squared.
    taus = np.geomspace(1e-3, 1e4, 300)
    weights = 1 / (SCHOOLS["sigma"] ** 2 + taus[:, None] ** 2)
    means = (weights * y).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
    confidence = stats.chi2.sf((weights * (y - means) ** 2).sum(1), len(y) - 1)
    tails = [
        np.interp(stats.halfcauchy.ppf(levels, 0, s), taus, confidence).mean()
        for s in rows["tau_scale"]
    ]
    assert_close(rows["p_value"], rows["mcse"], two_sided(np.array(tails)))
    worth = result.prior_ess()
    assert (worth["status"] == np.where(worth["site"] == "tau", "withheld", "ok")).all()
    assert "not ok" not in str(result)


@pytest.mark.slow
def test_information_is_simulated_for_other_likelihoods():
    def robust(y):
        mu = numpyro.sample("mu", dist.Normal(0, 2))
        numpyro.sample("y", dist.StudentT(4, mu, 0.5), obs=y)

    worth = all_ok(appraised(robust, {"y": Y}).prior_ess())
    assert_close(worth["prior_ess"], worth["mcse"], 0.5**2 * 7 / 5 / 2**2)
    assert worth["mcse"][0] < 0.05 * worth["prior_ess"][0]


@pytest.mark.slow
def test_each_arm_and_a_rate_have_their_exact_sums():
    def model(y, arm, exposure, counts):
        p = numpyro.sample("p", dist.Beta(jnp.array([20.0, 3]), jnp.array([30.0, 2])))
        rate = numpyro.sample("rate", dist.Gamma(8, 4))
        numpyro.sample("y", dist.Bernoulli(p[arm]), obs=y)
        numpyro.sample("counts", dist.Poisson(rate * exposure), obs=counts)

    data = {"y": np.repeat([1, 0, 1, 0], [4, 16, 9, 6]), "arm": np.repeat([0, 1], [20, 15])}
    data |= {"exposure": [1, 2, 0.5], "counts": [0, 1, 1]}
    result = appraised(model, data, priors={"p[1]": "Beta(30, 2)"})
    rows, worth = (
        all_ok(x).set_index("site").loc[["p", "p[1]", "rate"]]
        for x in (result.conflict(), result.prior_ess())
    )
    laws = stats.betabinom(20, 20, 30), stats.betabinom(15, 30, 2), stats.nbinom(8, 4 / 7.5)
    assert_close(
        rows["p_value"], rows["mcse"], two_sided(np.array([*map(mid_tail, laws, [4, 9, 2])]))
    )
    assert_close(worth["prior_ess"], worth["mcse"], [50, 32, 4 / np.mean(data["exposure"])])


@pytest.mark.slow
def test_a_multinomial_of_many_trials_has_its_exact_information():
    def model(counts):
        p = numpyro.sample("p", dist.Beta(20, 30))
        genotypes = jnp.stack([p**2, 2 * p * (1 - p), (1 - p) ** 2])
        numpyro.sample("counts", dist.Multinomial(100_000, genotypes), obs=counts)

    worth = all_ok(appraised(model, {"counts": [16_000, 48_000, 36_000]}).prior_ess())
    # Each genotype is two trials of an allele.
    assert_close(worth["prior_ess"], worth["mcse"], 25)
