import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.handlers import reparam
from numpyro.infer.reparam import LocScaleReparam


@reparam(config={"a": LocScaleReparam(0), "b": LocScaleReparam(0)})
def radon(county, floor, log_radon=None):
    mu_a = numpyro.sample("mu_a", dist.Normal(0, 5))
    sigma_a = numpyro.sample("sigma_a", dist.HalfNormal(1))
    mu_b = numpyro.sample("mu_b", dist.Normal(0, 1))
    sigma_b = numpyro.sample("sigma_b", dist.HalfNormal(1))
    with numpyro.plate("counties", len(np.unique(county))):
        a = numpyro.sample("a", dist.Normal(mu_a, sigma_a))
        b = numpyro.sample("b", dist.Normal(mu_b, sigma_b))
    sigma = numpyro.sample("sigma", dist.Exponential(1))
    fitted = numpyro.deterministic("fitted", a[county] + b[county] * floor)
    with numpyro.plate("homes", len(county)):
        numpyro.sample("obs", dist.Normal(fitted, sigma), obs=log_radon)
