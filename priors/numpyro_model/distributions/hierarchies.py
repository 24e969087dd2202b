"""Priors that bring latent sites or quantities of their own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.constraints import Constraint

from priors.numpyro_model.distributions.reshaping import layers

Sample = Callable[[str, Distribution], Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Hierarchy:
    """`build(sample, shape)` gives the site's value, and named values to report beside it."""

    build: Callable[[Sample, Shape], tuple[Any, dict[str, Any]]]


def horseshoe(global_scale: Any = 1.0, slab_scale: Any = None, slab_df: Any = 4.0) -> Hierarchy:
    """The horseshoe (Carvalho, Polson and Scott 2010), non-centred. With a `slab_scale` it is
    regularised (Piironen and Vehtari 2017): large coefficients feel a Student-t slab."""

    def build(sample: Sample, shape: Shape) -> tuple[Any, dict[str, Any]]:
        overall = sample("global", dist.HalfCauchy(global_scale))
        spread = overall * sample("local", dist.HalfCauchy(1.0).expand(shape))
        if slab_scale is not None:
            slab = sample("slab", dist.InverseGamma(slab_df / 2, slab_df / 2 * slab_scale**2))
            spread *= jax.lax.rsqrt(1 + spread**2 / slab)
        return spread * sample("z", dist.Normal().expand(shape)), {"global": overall}

    return Hierarchy(build)


def regularised_horseshoe(
    global_scale: Any = 1.0, slab_scale: Any = 2.0, slab_df: Any = 4.0
) -> Hierarchy:
    return horseshoe(global_scale, slab_scale, slab_df)


def spike_and_slab(
    mixture: Callable[..., Distribution], inclusion: Any, spike: Any, slab: Any
) -> Hierarchy:
    """A narrow and a wide normal (George and McCulloch 1993). The indicators are summed out; the
    mean of `inclusion` is the posterior probability of the slab."""

    def build(sample: Sample, shape: Shape) -> tuple[Any, dict[str, Any]]:
        narrow, wide = dist.Normal(0.0, spike), dist.Normal(0.0, slab)
        value = sample(
            "value", mixture(jnp.array([1 - inclusion, inclusion]), [narrow, wide]).expand(shape)
        )
        odds = jax.scipy.special.logit(inclusion) + wide.log_prob(value) - narrow.log_prob(value)
        return value, {"inclusion": jax.nn.sigmoid(odds)}

    return Hierarchy(build)


def lkj_covariance(concentration: Any, sd: Distribution) -> Hierarchy:
    """A covariance matrix from LKJ correlations and independent standard deviations."""

    def build(sample: Sample, shape: Shape) -> tuple[Any, dict[str, Any]]:
        sds = sample("sd", sd.expand(shape[:-1]))
        root = sds[..., None] * sample(
            "correlation", dist.LKJCholesky(shape[-1], concentration).expand(shape[:-2])
        )
        return root @ root.mT, {"sd": sds}

    return Hierarchy(build)


class Ordered(Distribution):
    """`size` independent draws, on the real line or above 0, given that they rise.

    Where they are alike, that is the law of sorted draws. Otherwise it `lacks_constant`.
    """

    pytree_data_fields = ("element",)
    pytree_aux_fields = ("_support",)

    def __init__(self, element: Distribution, size: int) -> None:
        support = rising(element.support)
        if element.event_shape or support is None:
            raise ValueError("Ordered takes a scalar distribution on the real line, or above 0")
        self.element, self._support = element, support
        *batch, size = np.broadcast_shapes(element.batch_shape, (int(size),))
        super().__init__(tuple(batch), (size,))

    @property
    def lacks_constant(self) -> bool:
        return math.prod(layers(self.element)[-1].batch_shape[-1:]) > 1

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        return self.element.log_prob(value).sum(-1) + math.lgamma(self.event_shape[0] + 1)

    def sample(self, key: Any, sample_shape: Shape = ()) -> jax.Array:
        return jnp.sort(self.element.expand(self.shape(sample_shape)).sample(key), axis=-1)


def rising(support: Constraint) -> Constraint | None:
    """The rising vectors whose elements have this support, if NumPyro has them."""
    known = (
        (constraints.real, constraints.ordered_vector),
        (constraints.positive, constraints.positive_ordered_vector),
        (constraints.nonnegative, constraints.positive_ordered_vector),
    )
    return next((vectors for each, vectors in known if support is each), None)
