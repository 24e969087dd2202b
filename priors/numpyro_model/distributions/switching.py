"""A prior that a run-time switch can set aside, so that point nulls share one program."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from priors.errors import StudyError
from priors.numpyro_model.distributions.mending import mended
from priors.numpyro_model.distributions.reshaping import is_improper, lacks_constant, layers
from priors.numpyro_model.distributions.supports import elementary

# Other families above 0 have charts of their own, or mass too near 0 to do without one.
_POSITIVE = (dist.HalfNormal, dist.HalfCauchy, dist.Exponential)


class Switched(Distribution):
    """`base`, except where `is_idle`. There the value reaches nothing, and has a density that is
    standard normal in its free coordinates. That integrates to 1, so the evidence is the null's."""

    def __init__(self, base: Distribution, is_idle: ArrayLike) -> None:
        self.base_dist, self.is_idle, self._support = base, is_idle, base.support
        self._idle = _standard(base)
        super().__init__(base.batch_shape, base.event_shape)

    def log_prob(self, value: ArrayLike, intermediates: Any = None) -> jax.Array:
        return jnp.where(self.is_idle, self._idle.log_prob(value), self.base_dist.log_prob(value))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        idle, own = (
            fn.expand(self.batch_shape).sample(key, sample_shape)
            for fn in (self._idle, self.base_dist)
        )
        return jnp.where(jnp.expand_dims(self.is_idle, range(-self.event_dim, 0)), idle, own)


def _standard(fn: Distribution) -> Distribution:
    family, support = layers(fn)[-1], elementary(fn.support)
    if not (is_improper(fn) or lacks_constant(fn)):
        if support is constraints.real:
            return dist.Normal().expand(fn.event_shape).to_event(fn.event_dim)
        if isinstance(family, dist.ZeroSumNormal) and family.event_shape == fn.event_shape:
            return mended(dist.ZeroSumNormal(1.0, fn.event_shape))
        if isinstance(family, _POSITIVE):
            return dist.LogNormal().expand(fn.event_shape).to_event(fn.event_dim)
    raise StudyError(f"A switch cannot set aside a prior of the family {type(family).__name__}.")
