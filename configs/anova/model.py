import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.linalg import helmert

FLAT = dist.ImproperUniform(dist.constraints.real, (), ())


def effects(name, contrasts, r):
    """Effects in sds that sum to 0. Their contrasts are multivariate Cauchy, with scale r."""
    size = len(contrasts)
    prior = dist.MultivariateStudentT(1, jnp.zeros(size), r * jnp.eye(size))
    return numpyro.sample(name, prior) @ contrasts


def two_way(recall, rest, method, r=0.5):
    # Jeffreys' priors. Every model shares them, so they cancel.
    mean = numpyro.sample("mean", FLAT)
    sigma = numpyro.deterministic("sigma", jnp.exp(numpyro.sample("log_sigma", FLAT)))
    rows, columns = helmert(2), helmert(3)
    sizes = (
        effects("sleep", rows, r)[:, None]
        + effects("strategy", columns, r)
        + effects("interaction", np.kron(rows, columns), r).reshape(2, 3)
    )
    cell = numpyro.deterministic("cell", mean + sigma * sizes)
    numpyro.sample("recall", dist.Normal(cell[rest, method], sigma), obs=recall)
