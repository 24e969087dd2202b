"""The same models in PyMC, for nutpie. The varied arguments arrive as `pm.Data`."""

import numpy as np
import pymc as pm


def schools(y, sigma, tau_scale, mu_sd):
    mu = pm.Normal("mu", 0, mu_sd)
    tau = pm.HalfCauchy("tau", tau_scale)
    z = pm.Normal("z", shape=len(y))
    pm.Normal("y", mu + tau * z, sigma, observed=y)


def logistic(x, y, slope_sd, intercept_sd):
    intercept = pm.Normal("intercept", 0, intercept_sd)
    slope = pm.Normal("slope", 0, slope_sd, shape=x.shape[1])
    pm.Bernoulli("y", logit_p=intercept + pm.math.dot(x, slope), observed=y)


def multilevel(x, group, y, group_scale, slope_sd):
    mean = pm.Normal("mean", 0, 10)
    group_sd = pm.HalfNormal("group_sd", group_scale)
    slope = pm.Normal("slope", 0, slope_sd)
    sigma = pm.HalfNormal("sigma", 1)
    z = pm.Normal("z", shape=int(group.max()) + 1)
    pm.Normal("y", mean + group_sd * z[group] + slope * x, sigma, observed=y)


def horseshoe(x, y, global_scale, slab_scale):
    sigma = pm.HalfNormal("sigma", 2)
    tau = pm.HalfCauchy("tau", global_scale)
    slab = pm.InverseGamma("slab", 2, 2 * slab_scale**2)
    local = pm.HalfCauchy("local", 1, shape=x.shape[1])
    z = pm.Normal("z", shape=x.shape[1])
    spread = tau * local
    slope = z * spread * pm.math.sqrt(slab / (slab + spread**2))
    pm.Normal("y", pm.math.dot(x, slope), sigma, observed=y)


def survival(x, time, event, effect_sd, shape_sd):
    shape = pm.LogNormal("shape", 0, shape_sd)
    level = pm.Normal("level", 0, 5)
    effect = pm.Normal("effect", 0, effect_sd, shape=x.shape[1])
    log_cumulative = level + pm.math.dot(x, effect) + shape * np.log(time)
    log_hazard = log_cumulative + pm.math.log(shape) - np.log(time)
    pm.Potential("time", pm.math.sum(event * log_hazard - pm.math.exp(log_cumulative)))


def items(correct, difficulty_sd, discrimination_sd):
    persons, count = correct.shape
    ability = pm.Normal("ability", shape=persons)
    difficulty = pm.Normal("difficulty", 0, difficulty_sd, shape=count)
    slope = pm.LogNormal("slope", 0, discrimination_sd, shape=count)
    pm.Bernoulli("correct", logit_p=slope * (ability[:, None] - difficulty), observed=correct)


def radon(county, floor, y, intercept_scale, slope_scale, centred):
    def effects(name, scale):
        mean, sd = pm.Normal(f"mu_{name}", 0, 10), pm.HalfNormal(f"sigma_{name}", scale)
        if name in centred:
            return pm.Normal(name, mean, sd, shape=int(county.max()) + 1)
        return mean + sd * pm.Normal(name, shape=int(county.max()) + 1)

    a, b = effects("a", intercept_scale), effects("b", slope_scale)
    pm.Normal("y", a[county] + b[county] * floor, pm.HalfNormal("sigma", 1), observed=y)


def mixture(y, gap_sd, concentration):
    share = pm.Beta("share", concentration, concentration)
    lower, gap = pm.Normal("lower", 0, 5), pm.HalfNormal("gap", gap_sd)
    scales = pm.LogNormal("scales", 0, 0.5, shape=2)
    first = pm.math.log(1 - share) + pm.logp(pm.Normal.dist(lower, scales[0]), y)
    second = pm.math.log(share) + pm.logp(pm.Normal.dist(lower + gap, scales[1]), y)
    pm.Potential("y", pm.math.logaddexp(first, second).sum())
