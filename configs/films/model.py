import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import ndtr


def ordered_probit(counts, id, films):
    counts = counts[np.isin(id, films)]
    mean = numpyro.sample("mean", dist.Normal(jnp.full(2, 3.0), 5.0))
    sd = numpyro.sample("sd", dist.LogNormal(jnp.full(2, 0.5), 1.0))
    # The outer thresholds are pinned at 1.5 and 4.5, which sets the scale; gaps fill the rest.
    gaps = numpyro.sample("gaps", dist.Dirichlet(jnp.full(3, 2.0)))
    thresholds = 1.5 + 3 * jnp.concatenate([jnp.zeros(1), jnp.cumsum(gaps)])
    below = ndtr((thresholds - mean[:, None]) / sd[:, None])
    shares = jnp.diff(below, prepend=0.0, append=1.0)
    numpyro.sample("counts", dist.Multinomial(counts.sum(1), shares), obs=counts)
