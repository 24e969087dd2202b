"""The benchmark's models in NumPyro. The last two arguments of each are the varied ones."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def schools(y, sigma, tau_scale, mu_sd):
    mu = numpyro.sample("mu", dist.Normal(0, mu_sd))
    tau = numpyro.sample("tau", dist.HalfCauchy(tau_scale))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([len(y)]))
    numpyro.sample("y", dist.Normal(mu + tau * z, sigma), obs=y)


def logistic(x, y, slope_sd, intercept_sd):
    intercept = numpyro.sample("intercept", dist.Normal(0, intercept_sd))
    slope = numpyro.sample("slope", dist.Normal(0, slope_sd).expand([x.shape[1]]))
    numpyro.sample("y", dist.Bernoulli(logits=intercept + x @ slope), obs=y)


def multilevel(x, group, y, group_scale, slope_sd):
    mean = numpyro.sample("mean", dist.Normal(0, 10))
    group_sd = numpyro.sample("group_sd", dist.HalfNormal(group_scale))
    slope = numpyro.sample("slope", dist.Normal(0, slope_sd))
    sigma = numpyro.sample("sigma", dist.HalfNormal(1))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([int(group.max()) + 1]))
    numpyro.sample("y", dist.Normal(mean + group_sd * z[group] + slope * x, sigma), obs=y)


def horseshoe(x, y, global_scale, slab_scale):
    """The regularised horseshoe of Piironen and Vehtari (2017), non-centred."""
    sigma = numpyro.sample("sigma", dist.HalfNormal(2))
    tau = numpyro.sample("tau", dist.HalfCauchy(global_scale))
    slab = numpyro.sample("slab", dist.InverseGamma(2, 2 * slab_scale**2))
    local = numpyro.sample("local", dist.HalfCauchy(1).expand([x.shape[1]]))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([x.shape[1]]))
    spread = tau * local
    slope = z * spread * jnp.sqrt(slab / (slab + spread**2))
    numpyro.sample("y", dist.Normal(x @ slope, sigma), obs=y)


def survival(x, time, event, effect_sd, shape_sd):
    """Weibull proportional hazards, with right censoring."""
    shape = numpyro.sample("shape", dist.LogNormal(0, shape_sd))
    level = numpyro.sample("level", dist.Normal(0, 5))
    effect = numpyro.sample("effect", dist.Normal(0, effect_sd).expand([x.shape[1]]))
    log_cumulative = level + x @ effect + shape * jnp.log(time)
    log_hazard = log_cumulative + jnp.log(shape) - jnp.log(time)
    numpyro.factor("time", jnp.sum(event * log_hazard - jnp.exp(log_cumulative)))


def items(correct, difficulty_sd, discrimination_sd):
    """The two-parameter logistic model of item responses."""
    persons, count = correct.shape
    ability = numpyro.sample("ability", dist.Normal(0, 1).expand([persons]))
    difficulty = numpyro.sample("difficulty", dist.Normal(0, difficulty_sd).expand([count]))
    slope = numpyro.sample("slope", dist.LogNormal(0, discrimination_sd).expand([count]))
    logits = slope * (ability[:, None] - difficulty)
    numpyro.sample("correct", dist.Bernoulli(logits=logits), obs=correct)


def radon(county, floor, y, intercept_scale, slope_scale):
    """Varying intercepts and slopes, centred, as textbooks write them."""
    mu_a = numpyro.sample("mu_a", dist.Normal(0, 10))
    mu_b = numpyro.sample("mu_b", dist.Normal(0, 10))
    sigma_a = numpyro.sample("sigma_a", dist.HalfNormal(intercept_scale))
    sigma_b = numpyro.sample("sigma_b", dist.HalfNormal(slope_scale))
    sigma = numpyro.sample("sigma", dist.HalfNormal(1))
    with numpyro.plate("counties", int(county.max()) + 1):
        a = numpyro.sample("a", dist.Normal(mu_a, sigma_a))
        b = numpyro.sample("b", dist.Normal(mu_b, sigma_b))
    numpyro.sample("y", dist.Normal(a[county] + b[county] * floor, sigma), obs=y)


def components(gap_sd, concentration):
    """The share of the upper of two normals, and their means and sds."""
    share = numpyro.sample("share", dist.Beta(concentration, concentration))
    lower = numpyro.sample("lower", dist.Normal(0, 5))
    gap = numpyro.sample("gap", dist.HalfNormal(gap_sd))
    scales = numpyro.sample("scales", dist.LogNormal(0, 0.5).expand([2]))
    return share, jnp.stack([lower, lower + gap]), scales


def mixture(y, gap_sd, concentration):
    share, means, scales = components(gap_sd, concentration)
    with numpyro.plate("rows", len(y)):
        label = numpyro.sample("label", dist.Bernoulli(share))
        numpyro.sample("y", dist.Normal(means[label], scales[label]), obs=y)
