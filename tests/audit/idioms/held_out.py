"""Ten models that were written once the samplers were tuned, and that they were not tuned on."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import expit, softmax

from tests.audit.idioms.catalogue import idiom


def marriages(rng):
    age = rng.normal(size=50)
    marriage = rng.normal(-0.7 * age, 0.7)
    return {"age": age, "marriage": marriage, "rate": rng.normal(-0.6 * age, 0.8)}


@idiom(marriages)
def divorce(marriage=None, age=None, rate=None):
    a = numpyro.sample("a", dist.Normal(0.0, 0.2))
    by_marriage = by_age = 0.0
    if marriage is not None:
        by_marriage = numpyro.sample("bM", dist.Normal(0.0, 0.5)) * marriage
    if age is not None:
        by_age = numpyro.sample("bA", dist.Normal(0.0, 0.5)) * age
    sigma = numpyro.sample("sigma", dist.Exponential(1.0))
    mu = numpyro.deterministic("mu", a + by_marriage + by_age)
    numpyro.sample("obs", dist.Normal(mu, sigma), obs=rate)


def applicants(rng):
    dept, male, applied = np.arange(12) // 2, np.arange(12) % 2, rng.integers(25, 800, 12)
    logits = rng.normal(-0.5, 1.3, 6)[dept] + rng.normal(-0.15, 0.4, 6)[dept] * male
    admitted = rng.binomial(applied, expit(logits))
    return {"dept": dept, "male": male, "applied": applied, "admitted": admitted}


@idiom(applicants)
def admissions(dept, male, applied, admitted):
    means = numpyro.sample("means", dist.Normal(0, jnp.array([4.0, 1.0])))
    sigma = numpyro.sample("sigma", dist.HalfNormal(jnp.ones(2)))
    root = numpyro.sample("root", dist.LKJCholesky(2, concentration=2))
    z = numpyro.sample("z", dist.Normal(jnp.zeros((len(np.unique(dept)), 2)), 1))
    v = jnp.dot(sigma[..., jnp.newaxis] * root, z.T).T
    logits = means[0] + v[dept, 0] + (means[1] + v[dept, 1]) * male
    numpyro.sample("admitted", dist.Binomial(applied, logits=logits), obs=admitted)


def manuscripts(rng):
    return {"copied": (rng.random(365) > 0.2) * rng.poisson(1, 365)}


@idiom(manuscripts)
def monks(copied):
    drinking = numpyro.sample("drinking", dist.Normal(-1.5, 1))
    working = numpyro.sample("working", dist.Normal(1, 0.5))
    days = dist.ZeroInflatedPoisson(jax.nn.sigmoid(drinking), jnp.exp(working))
    numpyro.sample("copied", days, obs=copied)


def societies(rng):
    places, people = rng.uniform(0, 4, (10, 2)), np.exp(rng.uniform(7, 12.5, 10))
    distance = np.linalg.norm(places[:, None] - places, axis=-1)
    effects = rng.multivariate_normal(np.zeros(10), 0.1 * np.exp(-(distance**2)))
    tools = rng.poisson(3 * people**0.26 * np.exp(effects))
    return {"distance": distance, "people": people, "tools": tools}


@idiom(societies)
def islands(distance, people, tools):
    a = numpyro.sample("a", dist.Exponential(1))
    b = numpyro.sample("b", dist.Exponential(1))
    g = numpyro.sample("g", dist.Exponential(1))
    etasq = numpyro.sample("etasq", dist.Exponential(2))
    rhosq = numpyro.sample("rhosq", dist.Exponential(0.5))
    cov = etasq * jnp.exp(-rhosq * distance**2) + 0.01 * jnp.eye(len(tools))
    k = numpyro.sample("k", dist.MultivariateNormal(jnp.zeros(len(tools)), cov))
    numpyro.sample("tools", dist.Poisson(a * people**b / g * jnp.exp(k)), obs=tools)


def patients(rng):
    patient, weeks = np.arange(360) // 9, rng.uniform(-5, 90, 360).round()
    line = rng.normal(2800, 780, 40)[patient] + rng.normal(-4, 5, 40)[patient] * weeks
    return {"patient": patient, "weeks": weeks, "capacity": rng.normal(line, 135)}


@idiom(patients)
def lung_decline(patient, weeks, capacity=None):
    mu_a = numpyro.sample("mu_a", dist.Normal(0.0, 500.0))
    sigma_a = numpyro.sample("sigma_a", dist.HalfNormal(100.0))
    mu_b = numpyro.sample("mu_b", dist.Normal(0.0, 3.0))
    sigma_b = numpyro.sample("sigma_b", dist.HalfNormal(3.0))
    with numpyro.plate("patients", len(np.unique(patient))):
        a = numpyro.sample("a", dist.Normal(mu_a, sigma_a))
        b = numpyro.sample("b", dist.Normal(mu_b, sigma_b))
    sigma = numpyro.sample("sigma", dist.HalfNormal(100.0))
    with numpyro.plate("data", len(patient)):
        numpyro.sample("obs", dist.Normal(a[patient] + b[patient] * weeks, sigma), obs=capacity)


def sea_cows(rng):
    age = np.geomspace(1, 31, 27)
    return {"age": age, "length": rng.normal(2.65 - 0.97 * 0.86**age, 0.1)}


# A decay above 1 brings further modes and funnels, and the usual 256 priors take most of an hour.
@idiom(sea_cows, design="sobol", size=8, importance=False)
def growth_curve(age, length):
    adult = numpyro.sample("adult", dist.Normal(0, 10))
    gain = numpyro.sample("gain", dist.Normal(0, 10))
    decay = numpyro.sample("decay", dist.Uniform(0.5, 1))
    precision = numpyro.sample("precision", dist.Gamma(0.001, 0.001))
    numpyro.sample("length", dist.Normal(adult - gain * decay**age, precision**-0.5), obs=length)


def clustered(rng):
    shocks, variance = [], 0.25
    for normal in rng.normal(size=200):
        shocks.append(np.sqrt(variance) * normal)
        variance = 0.1 + 0.4 * shocks[-1] ** 2 + 0.4 * variance
    return {"returns": 0.1 + np.array(shocks)}


@idiom(clustered)
def garch(returns):
    mu = numpyro.sample("mu", dist.Normal(0, 1))
    floor = numpyro.sample("floor", dist.HalfNormal(1))
    reaction = numpyro.sample("reaction", dist.Uniform(0, 1))
    persistence = numpyro.sample("persistence", dist.Uniform(0, 1 - reaction))

    def step(variance, value):
        return floor + reaction * (value - mu) ** 2 + persistence * variance, variance

    variances = jax.lax.scan(step, jnp.asarray(0.25), returns)[1]
    numpyro.sample("returns", dist.Normal(mu, jnp.sqrt(variances)), obs=returns)


def careers(rng):
    x = np.column_stack([np.ones(200), rng.normal(size=(200, 2))])
    shares = softmax(x @ rng.normal(size=(3, 3)), axis=1)
    return {"x": x, "choice": rng.multinomial(1, shares).argmax(1)}


@idiom(careers)
def multi_logit(x, choice):
    beta = numpyro.sample("beta", dist.Normal(0, 5).expand([x.shape[1], 3]).to_event(2))
    with numpyro.plate("people", len(x)):
        numpyro.sample("choice", dist.Categorical(logits=x @ beta), obs=choice)


def diagnoses(rng):
    is_ill = rng.random((45, 1)) < 0.4
    return {"votes": (is_ill ^ (rng.random((45, 5)) < rng.uniform(0.05, 0.3, 5))).astype(int)}


@idiom(diagnoses)
def raters(votes):
    prevalence = numpyro.sample("prevalence", dist.Beta(3, 3))
    with numpyro.plate("raters", votes.shape[1]):
        sensitivity = numpyro.sample("sensitivity", dist.Beta(8, 2))
        specificity = numpyro.sample("specificity", dist.Beta(8, 2))
    with numpyro.plate("cases", len(votes), dim=-2):
        ill = numpyro.sample("ill", dist.Bernoulli(prevalence), infer={"enumerate": "parallel"})
        with numpyro.plate("raters", votes.shape[1]):
            says_ill = jnp.where(ill, sensitivity, 1 - specificity)
            numpyro.sample("votes", dist.Bernoulli(says_ill), obs=votes)


def schooling(rng):
    level = rng.integers(0, 6, 250)
    mean = np.exp(1.5 - 0.8 * np.r_[0, np.cumsum([0.4, 0.1, 0.1, 0.3, 0.1])][level])
    return {"level": level, "absences": rng.negative_binomial(3, 3 / (3 + mean))}


@idiom(schooling)
def ordered_predictor(level, absences):
    a = numpyro.sample("a", dist.Normal(1, 1))
    b = numpyro.sample("b", dist.Normal(0, 1))
    delta = numpyro.sample("delta", dist.Dirichlet(jnp.repeat(2.0, 5)))
    phi = numpyro.sample("phi", dist.Exponential(1))
    climbed = jnp.cumsum(jnp.pad(delta, (1, 0)))[level]
    numpyro.sample("absences", dist.NegativeBinomial2(jnp.exp(a + b * climbed), phi), obs=absences)
