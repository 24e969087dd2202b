"""Posteriors at the edge of a support, far out in a tail, or on a circle."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.reparam import CircularReparam
from scipy import special, stats

from tests import support
from tests.support import all_ok, assert_close, assert_matches, quick_sweep, slow


def assert_ok_and_close(rows, column, exact):
    all_ok(rows)
    assert_close(rows[column], rows["mcse"], np.asarray(exact))


@pytest.mark.slow
def test_a_reflected_prior_keeps_its_sign():
    priors = {"mu": "TransformedDistribution(HalfNormal(s), AffineTransform(0, -1))"}
    result = quick_sweep(support.normal_mean, {"y": 0.5}, priors=priors, vary={"s": [2, 0.5]})
    s = np.array([2, 0.5])
    free = support.normal_posterior(0.5, 1, 0, s)
    centre, spread = free.mean(), free.std()
    assert_matches(result.summary(), stats.truncnorm(-np.inf, -centre / spread, centre, spread))
    evidence = support.normal_evidence(0.5, 1, 0, s) + np.log(2) + free.logcdf(0)
    assert_ok_and_close(result.evidence(), "log_evidence", evidence)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "name", "claim"), [(14, "b", "p > 0.5"), (26, "a", "p < 0.5")])
def test_a_hypothesis_far_out_in_either_tail(k, name, claim):
    skews = np.array([1, 53.5, 9999])
    result = quick_sweep(
        support.binomial, {"k": k, "n": 40}, vary={name: skews}, hypotheses={"far": claim}
    )
    # Beyond a half, the distance from the end is half of a Beta(skew, 1) variable.
    share = stats.beta(skews[:, None], 1).ppf((np.arange(200_000) + 0.5) / 200_000)
    exact = np.log(stats.binom.pmf(26, 40, share / 2).mean(1))
    assert_ok_and_close(result.evidence().query("hypothesis == 'far'"), "log_evidence", exact)


@pytest.mark.slow
def test_tiny_concentrations_at_either_end():
    vary, scenarios = {"c": [1, 0.1, 0.02]}, {"mirror": {"data": {"k": 20}}}
    result = quick_sweep(
        support.binomial,
        {"k": 0, "n": 20},
        priors={"p": "Beta(c, c)"},
        vary=vary,
        scenarios=scenarios,
    )
    rows = result.summary()
    k, c = np.where(rows["scenario"] == "mirror", 20, 0), rows["c"].to_numpy()
    assert_ok_and_close(rows, "mean", (c + k) / (2 * c + 20))
    assert_ok_and_close(result.evidence(), "log_evidence", stats.betabinom.logpmf(k, 20, c, c))


@pytest.mark.parametrize(
    "degrees", [[7, 2, 1.5, 1], slow(np.linspace(1, 7, 61))], ids=["few", "pooled"]
)
def test_an_infinite_moment_is_never_printed(degrees):
    def separated(df):
        b = numpyro.sample("b", dist.StudentT(df, 0, 2.5))
        numpyro.deterministic("risk", 1 / (1 + jnp.exp(b)))
        numpyro.sample("y", dist.Bernoulli(logits=b * np.array([1.0, 2, 3])), obs=1)

    result = quick_sweep(separated, vary={"df": degrees}, summary_only=True)
    slope, risk = (result.rows(name).query("status == 'ok'") for name in ("b", "risk"))
    assert slope.loc[slope["df"] <= 2, ["mean", "sd"]].isna().all(axis=None)
    t = np.linspace(-5, 30, 20001)
    b = np.sinh(t)
    weights = stats.t(risk[["df"]].to_numpy(), 0, 2.5).pdf(b) * np.cosh(t)
    weights *= special.expit(b[:, None] * [1, 2, 3]).prod(1)
    assert len(risk) > len(degrees) / 2
    assert_close(risk["mean"], risk["mcse"], weights @ special.expit(-b) / weights.sum(1))


@pytest.mark.slow
def test_a_rate_with_no_events_under_a_vague_gamma():
    def model(eps):
        rate = numpyro.sample("rate", dist.Gamma(eps, eps))
        numpyro.sample("events", dist.Poisson(20 * rate), obs=0)

    eps = np.array([1, 0.1, 0.01, 0.003, 0.001])
    result = quick_sweep(model, vary={"eps": list(eps)})
    rows, exact = result.summary(), stats.gamma(eps, scale=1 / (20 + eps))
    assert_ok_and_close(rows, "mean", exact.mean())
    assert_close(rows["sd"], rows["sd_mcse"], exact.std())
    assert_close(rows["upper"], rows["upper_mcse"], exact.ppf(0.975))
    assert_ok_and_close(result.evidence(), "log_evidence", eps * np.log(eps / (20 + eps)))
    assert result.diagnostics()["gradients"].max() < 100_000


@pytest.mark.slow
def test_a_spike_with_a_heavy_tail_has_no_mean():
    def model(shape):
        rate = numpyro.sample("rate", dist.Exponential(1))
        numpyro.sample("ratio", dist.Gamma(shape, rate))

    rows = quick_sweep(model, vary={"shape": [0.05, 0.02, 0.01]}).rows("ratio")
    assert (rows["mean"].isna() | (rows["status"] != "ok")).all()


def test_a_likelihood_that_levels_off_leaves_a_cauchy_prior_its_tail():
    def saturating(se):
        half = numpyro.sample("half", dist.HalfCauchy(100))
        numpyro.sample("y", dist.Normal(1 / (1 + half), se), obs=0.7)

    rows = quick_sweep(saturating, vary={"se": [0.05, 0.01]}, summary_only=True).summary()
    # At the second, the level is exp(-2450): no float can tell that from 0.
    assert rows["mean"].isna().tolist() == [True, False] and set(rows["status"]) == {"ok"}
    assert_close(rows["median"][1], rows["median_mcse"][1], 3 / 7, slack=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [2, 5])
@pytest.mark.parametrize("is_large", [False, True], ids=["sampled", "large and pooled"])
def test_the_scale_of_a_few_groups_keeps_its_tail(groups, is_large):
    def model(y, sigma, mu_sd, tau_scale):
        support.schools(y, sigma, mu_sd=mu_sd, tau_scale=tau_scale)
        if is_large:
            numpyro.sample("others", dist.Normal(0, 1).expand([16]))

    y, sigma = np.array([1, -1.5, 0.4, 2, -0.3])[:groups], np.full(groups, 0.4)
    rows = quick_sweep(
        model,
        {"y": y, "sigma": sigma, "mu_sd": 2.0},
        vary={"tau_scale": np.linspace(1, 3, 100 if is_large else 24)},
        summary_only=True,
    ).rows("tau")
    tau = np.exp(np.linspace(-12, 25, 4000))
    covariances = (0.16 + tau[:, None, None] ** 2) * np.eye(groups) + 4
    logs = -(np.linalg.solve(covariances, y) @ y + np.linalg.slogdet(covariances)[1]) / 2
    weights = special.softmax(
        logs + stats.halfcauchy(0, rows[["tau_scale"]]).logpdf(tau) + np.log(tau), 1
    )
    mean = weights @ tau
    assert set(rows["status"]) == {"ok"} and (rows["method"] == "reweighted").any() == is_large
    # With two groups Pareto k is 1/3. Its estimate passes 0.5 in one run of twenty, and blanks these.
    is_shown = rows["mean"].notna().to_numpy()
    assert (~is_shown).sum() <= (groups == 2) * stats.binom(len(rows), 0.05).isf(0.0005)
    rows, sd = rows[is_shown], np.sqrt(weights @ tau**2 - mean**2)
    assert_close(rows["mean"], rows["mcse"], mean[is_shown])
    assert_close(rows["sd"], rows["sd_mcse"], sd[is_shown])


@pytest.mark.slow
def test_a_growth_curve_keeps_the_tail_of_its_limit():
    """Near a decay of 1 the curve is a line, whose limit only the prior holds."""
    age = np.geomspace(1, 31, 27)
    y = np.random.default_rng(0).normal(2.65 - 0.97 * 0.88**age, 0.12)

    def model(s):
        limit, gain = (numpyro.sample(name, dist.Normal(0, s)) for name in ("limit", "gain"))
        decay = numpyro.sample("decay", dist.Uniform(0.5, 1))
        numpyro.sample("y", dist.Normal(limit - gain * decay**age, 0.12), obs=y)

    widths = np.linspace(8, 12, 6)
    rows = quick_sweep(model, vary={"s": list(widths)}).rows("limit")
    x = np.stack(np.broadcast_arrays(1, -(np.linspace(0.5, 1, 5001)[:, None] ** age)), -1) / 0.12
    variance = np.linalg.inv(x.mT @ x + np.eye(2) / widths[:, None, None, None] ** 2)
    means = np.einsum("sdij,dj->sdi", variance, pull := y / 0.12 @ x)
    weights = special.softmax((np.vecdot(means, pull) + np.linalg.slogdet(variance)[1]) / 2, 1)
    limits, spreads = means[..., 0], variance[..., 0, 0] ** 0.5
    sd = np.sqrt(np.vecdot(weights, limits**2 + spreads**2) - np.vecdot(weights, limits) ** 2)
    z = support.z_scores(rows["sd"], rows["sd_mcse"], sd)
    assert not (abs(z) > support.z_limit(len(z))).any()
    below = np.vecdot(weights, stats.norm(limits, spreads).cdf(rows["median"].to_numpy()[:, None]))
    assert_close(below, 0.5 / np.sqrt(support.all_ok(rows)["ess"]), 0.5)


@pytest.mark.slow
def test_a_light_mode_that_chains_seldom_reach_is_in_the_error():
    y, scales = np.array([-1.2, 1.2, 1.3]), np.linspace(1, 2, 16)

    def outlier(s):
        numpyro.sample("y", dist.Cauchy(numpyro.sample("t", dist.Normal(0.7, s)), 0.2), obs=y)

    rows = (
        quick_sweep(outlier, vary={"s": scales}, summary_only=True)
        .summary()
        .query("status == 'ok'")
    )
    # Draws that barely touch the mode can look heavy-tailed, and then give no sd at all.
    is_blank = rows["reason"].str.contains("too heavy for a mean or sd")
    assert is_blank.mean() < 0.25
    rows = rows[~is_blank]
    t = np.linspace(-12, 12, 8001)
    logs = stats.cauchy(t[:, None], 0.2).logpdf(y).sum(1) + stats.norm(0.7, rows[["s"]]).logpdf(t)
    weights = special.softmax(logs, 1)
    assert_close(rows["sd"], rows["sd_mcse"], np.sqrt(weights @ t**2 - (weights @ t) ** 2))


@pytest.mark.slow
def test_an_angle_crosses_from_pi_to_minus_pi():
    y = np.array([3.0, -3.1, 2.6, -2.8, 2.9])

    @numpyro.handlers.reparam(config={"phi": CircularReparam()})
    def direction(k):
        phi = numpyro.sample("phi", dist.VonMises(2.5, k))
        numpyro.sample("y", dist.VonMises(phi, 4.0), obs=y)

    result = quick_sweep(direction, vary={"k": [1, 5]})
    grid = np.pi * ((np.arange(4000) + 0.5) / 2000 - 1)
    joint = stats.vonmises([[1], [5]], 2.5).pdf(grid) * stats.vonmises(4, grid).pdf(
        y[:, None]
    ).prod(0)
    assert_ok_and_close(result.summary(), "mean", joint @ grid / joint.sum(1))
    assert_ok_and_close(result.evidence(), "log_evidence", np.log(2 * np.pi * joint.mean(1)))


@pytest.mark.slow
def test_imputed_values_are_not_data():
    x, y = np.array([np.nan, 0.5, -1.0, 0.0]), np.array([0.3, 1.0, -1.4, 0.2])

    def model(x, y):
        b = numpyro.sample("b", dist.Normal(0, 1))
        gap = numpyro.sample("gap", dist.Normal(0, 1).mask(False))
        x = numpyro.sample("x", dist.Normal(0, 1), obs=jnp.asarray(x).at[0].set(gap))
        numpyro.sample("y", dist.Normal(b * x, 1), obs=y)

    result = quick_sweep(
        model, {"x": x, "y": y}, vary={}, hypotheses={"null": "b == 0"}, predictive_checks=True
    )
    b = np.linspace(-8, 8, 4001)[:, None]
    likelihood = stats.norm(b * np.nan_to_num(x), np.hypot(1, b * np.isnan(x))).pdf(y).prod(1)
    exact = np.trapezoid(likelihood * stats.norm.pdf(b[:, 0]), b[:, 0]) / stats.norm.pdf(y).prod()
    assert_ok_and_close(result.bayes_factors(), "log_bf", np.log(exact))
    observed = result.checks().query("site == 'x' and statistic == 'mean'")["observed"]
    assert observed.to_numpy() == pytest.approx(np.nanmean(x))
