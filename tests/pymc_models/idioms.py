"""Models as the tutorials of PyMC and Bambi write them, on small simulated data."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms

rng = np.random.default_rng(14)
N = 24
X, GROUP = rng.normal(1, 1, N), np.arange(N) % 4
Y, COUNTS = rng.normal(1 + X, 1), rng.poisson(3, N) * (np.arange(N) % 5 > 0)
FRAME = pd.DataFrame(
    {
        "y": Y,
        "x": X,
        "g": np.array(list("abcd"))[GROUP],
        "kind": np.array(["low", "mid", "top"])[np.arange(N) // 8],
        "k": COUNTS,
        "n": COUNTS + 3,
        "time": np.exp(Y / 3),
        "status": np.where(GROUP == 0, "right", "none"),
    }
)


def scalar_families():
    a = pm.Gamma("a", 3, 10)
    pm.Normal("normal", 1, tau=a)
    pm.HalfNormal("half_normal", a)
    pm.Cauchy("cauchy", 1, a)
    pm.HalfCauchy("half_cauchy", 5)
    pm.StudentT("t", nu=a + 2, mu=1, sigma=2)
    pm.HalfStudentT("half_t", nu=4, sigma=a)
    pm.Exponential("exponential", a, shape=2)
    pm.Exponential("by_scale", scale=3)
    pm.Gamma("by_moments", mu=a, sigma=2)
    pm.InverseGamma("inverse_gamma", 3, a)
    pm.Beta("beta", 2, a)
    pm.Uniform("uniform", -1, a)
    pm.LogNormal("log_normal", 1, a)
    pm.Laplace("laplace", 1, a)
    pm.Logistic("logistic", 1, a)
    pm.Gumbel("gumbel", 1, a)
    pm.Weibull("weibull", 2, a)
    pm.Pareto("pareto", 3, a)
    pm.TruncatedNormal("truncated_normal", 1, a, lower=0)
    pm.Truncated("truncated", pm.Exponential.dist(a), lower=1, upper=4)
    pm.Flat("flat")
    pm.HalfFlat("half_flat")
    pm.Poisson("counts", a, observed=COUNTS)
    pm.Binomial("successes", COUNTS + 3, logit_p=a, observed=COUNTS)


def other_families():
    a = pm.Wald("a", 2, 3)
    b = pm.Triangular("b", lower=0, c=1, upper=3)
    c = pm.Normal("c", 1, 2, transform=transforms.log)
    d = pm.Kumaraswamy("d", 2, 3)
    pm.SkewNormal("y", mu=a, sigma=b, alpha=c, observed=Y)
    pm.NegativeBinomial("k", mu=a, alpha=b, observed=COUNTS)
    pm.ZeroInflatedPoisson("zip", d, a, observed=COUNTS)
    pm.HurdleGamma("hurdle", psi=d, alpha=a, beta=b, observed=COUNTS * 0.5)
    pm.Exponential("with_zeros", a, observed=COUNTS * 0.5)


def mixture():
    w = pm.Dirichlet("w", np.ones(3))
    mu = pm.Normal("mu", [-1, 0, 1], 5, transform=transforms.ordered)
    sd = pm.HalfNormal("sd", 2, shape=3, transform=transforms.ordered, initval=[1, 2, 3])
    pm.NormalMixture("y", w, mu, sd, observed=Y)


def censoring():
    mu, sd = pm.Normal("mu"), pm.HalfNormal("sd")
    upper = np.where(Y > 2, 2, np.inf)
    pm.Censored("y", pm.Normal.dist(mu * X, sd), -np.inf, upper, observed=np.minimum(Y, 2))
    pm.Truncated("z", pm.Normal.dist(mu, sd), lower=-9, upper=9, observed=Y)
    pm.Bernoulli("probit", pm.math.invprobit(mu * X / 3), observed=Y > 2)


def correlated_effects():
    sd = pm.Exponential.dist(1.0)
    root, _, _ = pm.LKJCholeskyCov("root", n=3, eta=2.0, sd_dist=sd)
    effects = pm.MvNormal("effects", np.zeros(3), chol=root, shape=(4, 3))
    z = pm.Normal("z", shape=(3, 4))
    more = pm.Deterministic("more", pt.dot(root, z).T)
    pm.Normal("y", effects[GROUP, 0] + more[GROUP, 1] * X, 1, observed=Y)


def correlations():
    pm.LKJCorr("correlations", n=3, eta=2)


def volatility():
    step = pm.Exponential("step", 10)
    start = pm.Normal.dist(0, 100)
    level = pm.GaussianRandomWalk("level", mu=0.1, sigma=step, init_dist=start, shape=N)
    pm.StudentT("y", nu=pm.Exponential("nu", 0.1), lam=pm.math.exp(-2 * level), observed=Y)


def autoregression():
    rho, sd = pm.Normal("rho", 0, 0.5, shape=2), pm.HalfNormal("sd")
    pm.AR("y", rho, sigma=sd, constant=True, init_dist=pm.Normal.dist(0, 5), observed=Y)


def smoothing():
    keep = pm.Beta("keep", 2, 2)
    levels = pytensor.scan(
        lambda y, last, keep: keep * last + (1 - keep) * y,
        sequences=[pt.as_tensor(Y[:-1])],
        outputs_info=[pt.zeros((), "float64")],
        non_sequences=[keep],
        return_updates=False,
    )
    pm.Normal("y", levels, 1, observed=Y[1:])


def gaussian_process():
    kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
    noise = pm.HalfNormal("noise")
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X[:, None], Y, sigma=noise)
    basis = pm.gp.HSGP(m=[5], c=1.5, cov_func=kernel)
    pm.Poisson("k", pm.math.exp(basis.prior("f", X[:, None])), observed=COUNTS)


def missing_data():
    x = pm.Normal("x", pm.Normal("mean"), 1, observed=np.where(GROUP == 1, np.nan, X))
    pm.Normal("y", pm.Normal("slope") * x, 1, observed=Y)
    pairs = np.column_stack([X, np.where(GROUP == 2, np.nan, Y)])
    pm.MvNormal("pairs", pm.Normal("centre", shape=2), [[1, 0.5], [0.5, 2]], observed=pairs)


def switchpoint():
    year = pm.DiscreteUniform("year", 0, N - 1)
    rate = pm.math.switch(
        year >= np.arange(N), pm.Exponential("early", 1), pm.Exponential("late", 1)
    )
    pm.Poisson("k", rate, observed=COUNTS)


def coordinates():
    pm.modelcontext(None).add_coords({"g": list("abcd"), "row": range(N)})
    group, x = pm.Data("group", GROUP, dims="row"), pm.Data("x", X, dims="row")
    effect = pm.ZeroSumNormal("effect", pm.HalfNormal("sd"), dims="g")
    cuts = pm.Normal("cuts", 0, 2, shape=2, transform=transforms.ordered, initval=[-1, 1])
    eta = pm.Deterministic("eta", effect[group] + pm.Normal("slope") * x, dims="row")
    pm.OrderedLogistic("y", eta, cuts, observed=COUNTS % 3, dims="row")
    pm.Potential("penalty", -pm.math.sum(effect**4))


def own_density():
    shares = pm.Beta("shares", 2, 3, shape=2, transform=transforms.ordered, initval=[0.2, 0.6])
    rate = pm.CustomDist("rate", logp=lambda x: -x, transform=transforms.log, initval=1.0)
    pm.CustomDist("y", rate, dist=lambda r, size: pm.Normal.dist(r, size=size) * 2, observed=Y)
    pm.Multinomial(
        "k", 6, pt.concatenate([shares / 2, 1 - shares.sum()[None] / 2]), observed=[1, 2, 3]
    )


def built(function):
    def make():
        with pm.Model() as model:
            function()
        return model

    return make


def formula(text, family="gaussian"):
    ordered = FRAME.assign(kind=pd.Categorical(FRAME["kind"], ordered=True))
    return lambda: bmb.Model(text, ordered, family=family)


IDIOMS = {
    function.__name__: built(function)
    for function in (
        *(scalar_families, other_families, mixture, censoring, correlated_effects, correlations),
        *(volatility, autoregression, smoothing, gaussian_process, missing_data, switchpoint),
        *(coordinates, own_density),
    )
} | {
    "group_terms": formula("y ~ poly(x, 2) + kind + (x + kind | g)"),
    "binomial": formula("p(k, n) ~ x + (1 | g)", "binomial"),
    "categorical": formula("kind ~ x + g", "categorical"),
    "cumulative": formula("kind ~ x", "cumulative"),
    "survival": formula("censored(time, status) ~ x", "weibull"),
    "distributional": formula(bmb.Formula("y ~ x", "sigma ~ x")),
}
