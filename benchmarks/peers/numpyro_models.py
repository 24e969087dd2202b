"""The forms that an expert would give a peer, where the workload's own would hold it back."""

from functools import partial

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from benchmarks import models


def radon(county, floor, y, intercept_scale, slope_scale, centred):
    """The effects that are not named in `centred` are non-centred."""

    def effects(name, scale):
        mean = numpyro.sample(f"mu_{name}", dist.Normal(0, 10))
        sd = numpyro.sample(f"sigma_{name}", dist.HalfNormal(scale))
        with numpyro.plate("counties", int(county.max()) + 1):
            if name in centred:
                return numpyro.sample(name, dist.Normal(mean, sd))
            return mean + sd * numpyro.sample(name, dist.Normal(0, 1))

    a, b = effects("a", intercept_scale), effects("b", slope_scale)
    sigma = numpyro.sample("sigma", dist.HalfNormal(1))
    numpyro.sample("y", dist.Normal(a[county] + b[county] * floor, sigma), obs=y)


def mixture(y, gap_sd, concentration):
    share, means, scales = models.components(gap_sd, concentration)
    lower, upper = (dist.Normal(means[k], scales[k]).log_prob(y) for k in (0, 1))
    numpyro.factor("y", jnp.logaddexp(jnp.log1p(-share) + lower, jnp.log(share) + upper))


def best_form(name, **form):
    return partial(globals().get(name) or getattr(models, name), **form)
