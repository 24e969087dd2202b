"""The LKJ prior on a covariance's Cholesky factor, with its lower triangle packed row by row."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, biject_to, constraints
from numpyro.distributions.transforms import CorrCholeskyTransform, ParameterFreeTransform

from priors.numpyro_model.distributions.mending import confined_log_prob
from priors.numpyro_model.distributions.supports import ends


def _side(packed: Any) -> int:
    return math.isqrt(2 * packed.shape[-1])


def _packed(sds: Any, correlation: Any) -> jax.Array:
    return (sds[..., None] * correlation)[..., *np.tril_indices(sds.shape[-1])]


def _apart(packed: Any) -> tuple[jax.Array, jax.Array]:
    """The standard deviations, and the Cholesky factor of the correlations."""
    n = _side(packed)
    root = jnp.zeros((*packed.shape[:-1], n, n)).at[..., *np.tril_indices(n)].set(packed)
    sds = jnp.linalg.norm(root, axis=-1)
    return sds, root / sds[..., None]


def _log_stretch(sds: Any, correlation: Any) -> jax.Array:
    """The log Jacobian of `_packed`, in the sds and the entries below the factor's diagonal."""
    diagonal = jnp.diagonal(correlation, axis1=-2, axis2=-1)
    return jnp.sum(np.arange(sds.shape[-1]) * jnp.log(sds) - jnp.log(diagonal), -1)


class PackedCholesky(constraints.ParameterFreeConstraint):
    event_dim = 1

    def __call__(self, packed: Any) -> jax.Array:
        return jnp.all(packed[..., np.cumsum(np.arange(1, _side(packed) + 1)) - 1] > 0, -1)


class _Packing(ParameterFreeTransform):
    """From the log sds, followed by the free coordinates of the correlations."""

    domain, codomain = constraints.real_vector, PackedCholesky()

    def __call__(self, free: Any) -> jax.Array:
        logs, rest = jnp.split(free, [_side(free)], -1)
        return _packed(jnp.exp(logs), CorrCholeskyTransform()(rest))

    def _inverse(self, packed: Any) -> jax.Array:
        sds, correlation = _apart(packed)
        return jnp.concatenate([jnp.log(sds), CorrCholeskyTransform().inv(correlation)], -1)

    def log_abs_det_jacobian(self, free: Any, packed: Any, intermediates: Any = None) -> jax.Array:
        logs, rest = jnp.split(free, [_side(free)], -1)
        correlation = CorrCholeskyTransform()(rest)
        inner = CorrCholeskyTransform().log_abs_det_jacobian(rest, correlation)
        return logs.sum(-1) + inner + _log_stretch(jnp.exp(logs), correlation)


biject_to.register(PackedCholesky, lambda _: _Packing())


class LKJCholeskyCov(Distribution):
    """LKJ correlations among `size` variables, and independent standard deviations from `sd`."""

    arg_constraints = {"concentration": constraints.positive}  # noqa: RUF012
    support = _Packing.codomain
    pytree_data_fields = ("concentration", "sd")
    pytree_aux_fields = ("size",)

    def __init__(self, size: int, concentration: Any, sd: Distribution) -> None:
        low = ends(sd.support)[0]
        if sd.event_shape or (not isinstance(low, jax.core.Tracer) and np.min(low) < 0):
            raise ValueError("the sds need a scalar distribution on positive numbers")
        self.size, self.concentration, self.sd = int(size), concentration, sd
        super().__init__((), (self.size * (self.size + 1) // 2,))

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        sds, correlation = _apart(value)
        lkj = dist.LKJCholesky(self.size, self.concentration).log_prob(correlation)
        return confined_log_prob(self.sd, sds).sum(-1) + lkj - _log_stretch(sds, correlation)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        first, second = jax.random.split(key)
        correlation = dist.LKJCholesky(self.size, self.concentration).sample(first, sample_shape)
        return _packed(self.sd.expand((self.size,)).sample(second, sample_shape), correlation)
