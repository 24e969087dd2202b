import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

FLAT = dist.ImproperUniform(dist.constraints.real, (), ())


def effects(name, shape, sigma, r):
    """Effects that sum to 0 over each factor, with a Cauchy prior of scale r on their size in sds."""
    g = numpyro.sample(f"g_{name}", dist.InverseGamma(0.5, r**2 / 2))
    return numpyro.sample(name, dist.ZeroSumNormal(sigma * jnp.sqrt(g), shape))


def two_way(recall, rest, method, r=0.5):
    # Jeffreys' priors. Every model shares them, so they cancel.
    mean = numpyro.sample("mean", FLAT)
    sigma = numpyro.deterministic("sigma", jnp.exp(numpyro.sample("log_sigma", FLAT)))
    sleep = effects("sleep", (2,), sigma, r)
    strategy = effects("strategy", (3,), sigma, r)
    interaction = effects("interaction", (2, 3), sigma, r)
    expected = mean + sleep[rest] + strategy[method] + interaction[rest, method]
    numpyro.sample("recall", dist.Normal(expected, sigma), obs=recall)
