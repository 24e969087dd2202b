"""An ordered-probit model of six films' simulated ratings, with a prior for each parameter."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import ndtr

import sensitivity


def ratings(counts):
    films = range(len(counts))
    mean = jnp.array([numpyro.sample(f"mean_{i}", dist.Normal(3, 5)) for i in films])
    sd = jnp.array([numpyro.sample(f"sd_{i}", dist.LogNormal(0.5, 1)) for i in films])
    inner = [numpyro.sample(f"threshold_{k}", dist.Normal(k + 0.5, 0.5)) for k in (2, 3)]
    below = ndtr((jnp.array([1.5, *inner, 4.5]) - mean[:, None]) / sd[:, None])
    shares = jnp.maximum(jnp.diff(below, prepend=0.0, append=1.0), 1e-12)
    numpyro.sample("counts", dist.Multinomial(counts.sum(1), shares), obs=counts)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    latent = rng.normal(rng.uniform(3, 4.5, (6, 1)), rng.uniform(1.2, 2.5, (6, 1)), (6, 300))
    stars = np.digitize(latent, [1.5, 2.4, 3.4, 4.5])
    result = sensitivity.sweep(ratings, {"counts": np.array([np.bincount(row) for row in stars])})
    ranks, methods = result.importance(), result.diagnostics()["method"].value_counts().to_dict()
    print(
        f"{len(result.varied)} constants, {methods}, {np.mean(ranks['status'] == 'ok'):.0%} of "
        "ranks ok"
    )
