import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def paired(first, second, r=0.5**0.5):
    # A flat prior on log sigma is Jeffreys' prior. Every hypothesis shares it, so it cancels.
    log_sigma = numpyro.sample("log_sigma", dist.ImproperUniform(dist.constraints.real, (), ()))
    sigma = numpyro.deterministic("sigma", jnp.exp(log_sigma))
    delta = numpyro.sample("delta", dist.Cauchy(0, r))
    numpyro.sample("difference", dist.Normal(delta * sigma, sigma), obs=second - first)
