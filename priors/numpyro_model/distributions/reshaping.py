"""Fit a distribution to a site's shape, or cut it down to some of the site's elements."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions import Distribution
from numpyro.distributions.constraints import Constraint

from priors.errors import StudyError
from priors.numpyro_model.distributions.supports import (
    bounds,
    elementary,
    intersection,
    interval,
    point_inside,
)

_WRAPPERS = (dist.Independent, dist.ExpandedDistribution, dist.MaskedDistribution)


def layers(fn: Distribution) -> list[Distribution]:
    """A distribution and everything under its reshaping and masking wrappers, outermost first."""
    return [fn, *layers(fn.base_dist)] if isinstance(fn, _WRAPPERS) else [fn]


def components(fn: Distribution) -> list[Distribution]:
    """The distributions that `fn` is made of."""
    members = (m for v in vars(fn).values() for m in (v if isinstance(v, list | tuple) else [v]))
    return [member for member in members if isinstance(member, Distribution)]


def all_parts(fn: Distribution) -> list[Distribution]:
    """It, its components, and theirs."""
    return [fn, *(part for component in components(fn) for part in all_parts(component))]


def unmasked(fn: Distribution) -> Distribution:
    """The same distribution with no element masked."""
    core = layers(fn)[-1]
    return spread_over(core, fn.shape(), "").to_event(fn.event_dim - core.event_dim)


def with_still_edges(fn: Distribution) -> Distribution:
    """A count's distribution, with no gradient through a rate of 0 or a probability of 0 or 1.

    In `Poisson(present * rate)` that gradient is infinite, and its product with 0 is NaN.
    """
    changed = {}
    if isinstance(fn, _WRAPPERS):
        changed["base_dist"] = with_still_edges(fn.base_dist)
    for name, top in (("rate", np.inf), ("probs", 1)):
        if isinstance(value := vars(fn).get(name), jax.core.Tracer) and fn.support.is_discrete:
            is_edge = (value == 0) | (value == top)
            changed[name] = jnp.where(is_edge, jax.lax.stop_gradient(value), value)
    fn = copy.copy(fn)
    vars(fn).update(changed)
    return fn


def is_improper(fn: Distribution) -> bool:
    """Whether some element has a flat density with no normalising constant."""
    if isinstance(fn, dist.ImproperUniform | dist.MaskedDistribution):
        return True
    return isinstance(inner := getattr(fn, "base_dist", None), Distribution) and is_improper(inner)


def lacks_constant(fn: Distribution) -> bool:
    """Whether a family, or one that it is made of, says that its density does not integrate to 1."""
    return any(getattr(part, "lacks_constant", False) for part in all_parts(fn))


def broadcasts(shape: tuple[int, ...], onto: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(onto), strict=False)
    return len(shape) <= len(onto) and all(size in (1, wanted) for size, wanted in pairs)


def sample_if_possible(fn: Distribution, key: Any) -> Any:
    """A draw, or None if the family says that it has no sampler, or none without another library."""
    try:
        return fn.sample(key)
    except (NotImplementedError, ImportError):
        return None


def spread_over(fn: Distribution, shape: tuple[int, ...], label: str) -> Distribution:
    """Broadcast `fn` until its draws have `shape`."""
    split = len(shape) - fn.event_dim
    if split >= 0 and shape[split:] == fn.event_shape and broadcasts(fn.batch_shape, shape[:split]):
        return fn.expand(shape[:split])
    raise StudyError(f"The prior for '{label}' has shape {fn.shape()}, where {shape} is needed.")


def elementwise(fn: Distribution, label: str) -> Distribution:
    """The scalar distribution under `fn`, if its elements are independent."""
    *wrappers, core = layers(fn)
    masked = any(isinstance(wrapper, dist.MaskedDistribution) for wrapper in wrappers)
    if (masked or isinstance(core, dist.ImproperUniform)) and not elementary(fn.support).event_dim:
        if not any(np.ndim(getattr(wrapper, "_mask", False)) for wrapper in wrappers):
            return dist.ImproperUniform(elementary(fn.support), (), ())
    elif not core.event_shape:
        return core
    raise StudyError(
        f"The elements of '{label}' have a joint prior ({type(core).__name__}), so one of them "
        "cannot be replaced or fixed alone. Replace the whole site."
    )


class Elements(Distribution):
    """The elements at flat positions `kept` of a scalar distribution broadcast to `full_shape`."""

    def __init__(self, scalar: Distribution, full_shape: tuple[int, ...], kept: np.ndarray) -> None:
        self.base_dist, self.full_shape, self.kept = scalar, full_shape, kept
        self._support = interval(*jax.tree.map(self.take, bounds(scalar.support)))
        super().__init__(kept.shape)

    def take(self, full: ArrayLike) -> jax.Array:
        return jnp.broadcast_to(full, self.full_shape).ravel()[self.kept]

    def log_prob(self, value: ArrayLike, intermediates: Any = None) -> jax.Array:
        filler = jnp.broadcast_to(point_inside(self.base_dist.support), self.full_shape)
        full = jnp.ravel(filler).at[self.kept].set(value).reshape(self.full_shape)
        return self.take(self.base_dist.log_prob(full))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self.take(self.base_dist.expand(self.full_shape).sample(key))


class Bounded(Distribution):
    """A scalar distribution on a narrower support, and not renormalised.

    Dividing by its own mass would condition each site in turn; a hypothesis restricts the joint
    prior, so one constant for the whole region is found separately.
    """

    def __init__(self, base: Distribution, limits: list[Constraint]) -> None:
        self.base_dist, self._support = base, intersection(base.support, *limits)
        low, high = bounds(self._support)
        self.is_empty = False if low is None or high is None else low >= high
        super().__init__(base.batch_shape)

    def log_prob(self, value: ArrayLike, intermediates: Any = None) -> jax.Array:
        return jnp.where(self.is_empty, -jnp.inf, self.base_dist.log_prob(value))
