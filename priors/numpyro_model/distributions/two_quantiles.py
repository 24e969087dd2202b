"""The Gamma or Beta distribution with two given quantiles, which may be traced.

This runs in every evaluation of a density, where inverting an incomplete beta function would cost
far more than the model. But on the log or logit scale both families have the log density
a·s(t) + b·u(t). So s and u are tabulated once, and each of Newton's steps is one weighted sum.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logit, ndtri

_STEPS, _NODES = 14, 96
# Keeps exp(t) finite in float32, far beyond where a Gamma distribution has any mass.
_FARTHEST = 60.0


def _rules() -> tuple[np.ndarray, np.ndarray]:
    """Nodes and log weights below 0 (double exponential), from 0 to 1 (Gauss), and above 1."""
    grid, step = np.linspace(-3.1, 6.5, _NODES, retstep=True)
    tail = np.exp(grid - np.exp(-grid)) / 4
    of_tail = step * tail * (1 + np.exp(-grid))
    middle, of_middle = np.polynomial.legendre.leggauss(_NODES)
    nodes = np.stack([-tail, (1 + middle) / 2, 1 + tail])
    return nodes, np.log([of_tail, of_middle / 2, of_tail])


@partial(jax.jit, static_argnums=0)
def parameters(family: str, quantiles: Any, probabilities: Any) -> Any:
    """The two parameters as NumPyro takes them, or NaN where no such member was found."""
    if family == "InverseGamma":
        return parameters("Gamma", 1 / quantiles, 1 - probabilities)
    is_beta, (nodes, log_weights) = family == "Beta", _rules()
    order = jnp.argsort(probabilities)
    low, high = (logit if is_beta else jnp.log)(quantiles[order])
    shares = probabilities[order]
    scale = (high - low) / jnp.diff(ndtri(shares))[0]
    centre = low - scale * ndtri(shares[0])
    t = low + (high - low) * nodes
    if is_beta:
        statistics = jax.nn.log_sigmoid(jnp.stack([t, -t]))
        at_centre = jax.nn.log_sigmoid(jnp.stack([centre, -centre]))
        statistics -= at_centre[:, None, None]
        start = -at_centre[::-1] - 2 * jnp.log(scale)
    else:
        statistics = jnp.stack([t - centre, -jnp.expm1(jnp.minimum(t - centre, _FARTHEST))])
        at_centre, start = jnp.array([0.0, -1.0]), jnp.full(2, -2 * jnp.log(scale))
    wanted = jnp.log(jnp.stack([shares[0], 1 - shares[1]]) / (shares[1] - shares[0]))

    def improved(logs: Any, _: None) -> tuple[Any, Any]:
        """Match the log odds of each tail against the middle."""
        terms = jnp.exp(logs)[:, None, None] * statistics
        log_masses = terms.sum(0) + log_weights
        peaks = log_masses.max(1)
        masses = jnp.exp(log_masses - peaks[:, None])
        totals, means = peaks + jnp.log(masses.sum(1)), (terms * masses).sum(2) / masses.sum(1)
        miss = totals[::2] - totals[1] - wanted
        (p, q), (r, s) = (means[:, ::2] - means[:, 1:2]).T
        step = jnp.stack([s * miss[0] - q * miss[1], p * miss[1] - r * miss[0]]) / (p * s - q * r)
        return logs - step / jnp.maximum(1, abs(step).max()), (abs(miss).max(), totals)

    logs, (misses, totals) = jax.lax.scan(improved, start, length=_STEPS)
    a, b = found = jnp.exp(logs)
    # The three sums must add up to the known constant, which shows that the nodes sufficed.
    known = [gammaln(a), *((gammaln(b), -gammaln(a + b)) if is_beta else [-a * logs[1]])]
    summed = jax.nn.logsumexp(totals[-1]) + jnp.log(high - low) + (found * at_centre).sum()
    eps = jnp.finfo(found.dtype).eps
    slack = 30 * eps**0.5 + 10 * eps * sum(map(abs, known))
    is_found = (misses[-1] < slack) & (abs(summed - sum(known)) < slack)
    return jnp.where(is_found, found if is_beta else jnp.stack([a, b / jnp.exp(centre)]), jnp.nan)
