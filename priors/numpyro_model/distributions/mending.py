"""Put right the NumPyro families whose support or normaliser is not the one that they describe.

Each class here has the name and the constructor of the one that it stands in for.
"""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.distribution import COERCIONS
from numpyro.distributions.transforms import AbsTransform, ComposeTransform

from priors.numpyro_model.distributions.reshaping import components
from priors.numpyro_model.distributions.supports import (
    bounds,
    elementary,
    ends,
    hull,
    image,
    intersection,
    interval,
    is_interval,
    point_inside,
)
from priors.numpyro_model.distributions.tails import has_cdf, log_mass


def confined_log_prob(fn: Distribution, value: Any) -> Array:
    """The log density, and -inf outside the support, where many families give a finite one."""
    if not is_interval(fn.support) or all(end is None for end in bounds(fn.support)):
        return fn.log_prob(value)
    inside = elementary(fn.support)(jnp.asarray(value))
    # A value outside the support would put NaN into the gradient, even if unselected.
    log_prob = fn.log_prob(jnp.where(inside, value, point_inside(fn.support)))
    return jnp.where(inside.all(tuple(range(-fn.event_dim, 0))), log_prob, -jnp.inf)


class Truncation:
    """For a family, `base_dist`, that is cut down to `support`."""

    base_dist: Distribution
    support: Constraint

    def _log_kept(self) -> Array:
        return log_mass(self.base_dist, *bounds(self.support))

    def log_mass(self, low: Any, high: Any) -> Array:
        inside = bounds(intersection(self.support, interval(low, high)))
        return log_mass(self.base_dist, *inside) - self._log_kept()

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self.base_dist.log_prob(value) - self._log_kept()


class LeftTruncatedDistribution(Truncation, dist.LeftTruncatedDistribution):
    pass


class RightTruncatedDistribution(Truncation, dist.RightTruncatedDistribution):
    pass


class TwoSidedTruncatedDistribution(Truncation, dist.TwoSidedTruncatedDistribution):
    pass


class TransformedDistribution(dist.TransformedDistribution):
    """NumPyro takes the last map's codomain for the support, whatever the maps start from."""

    @property
    def is_onto_the_line(self) -> bool:
        supports = (self.base_dist.support, *(t.codomain for t in self.transforms))
        return all(elementary(support) is constraints.real for support in supports)

    @property
    def _is_elementwise(self) -> bool:
        spaces = (space for t in self.transforms for space in (t.domain, t.codomain))
        return all(map(is_interval, (self.base_dist.support, *spaces))) and not any(
            t.domain.event_dim for t in self.transforms
        )

    @property
    def support(self) -> Constraint:
        if self.is_onto_the_line or not self._is_elementwise:
            return super().support
        support = image(self.base_dist.support, self.transforms)
        return constraints.independent(support, self.event_dim) if self.event_dim else support

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        log_prob = super().log_prob(value, intermediates)
        is_known = all(type(t).__module__.startswith("numpyro.") for t in self.transforms)
        if (self._is_elementwise and is_known) or not is_interval(self.base_dist.support):
            return log_prob
        # No interval is sure to describe this support, so it is tested where the maps start.
        inside = self.base_dist.support(ComposeTransform(self.transforms).inv(value))
        return jnp.where(inside.all(tuple(range(log_prob.ndim, inside.ndim))), log_prob, -jnp.inf)


class Mixing:
    """For a mixture of separate components, each of which counts only on its own support."""

    def weighted_parts(self) -> Iterable[tuple[Array, Distribution]]:
        """Each component, after its log weight."""
        raise NotImplementedError

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return _added([w + confined_log_prob(part, value) for w, part in self.weighted_parts()])

    def log_mass(self, low: Any, high: Any) -> Array:
        return _added([w + log_mass(part, low, high) for w, part in self.weighted_parts()])


def _added(logs: list[Array]) -> Array:
    return jax.nn.logsumexp(jnp.stack(jnp.broadcast_arrays(*logs)), axis=0)


class MixtureGeneral(Mixing, dist.MixtureGeneral):
    """NumPyro takes the first component's support for that of all."""

    @property
    def support(self) -> Constraint:
        supports = [part.support for part in self.component_distributions]
        if self.event_dim or not all(map(is_interval, supports)):
            return super().support
        return supports[0] if all(each is supports[0] for each in supports) else hull(supports)

    def weighted_parts(self) -> Iterable[tuple[Array, Distribution]]:
        weights = jnp.moveaxis(jax.nn.log_softmax(self.mixing_distribution.logits), -1, 0)
        return zip(weights, self.component_distributions, strict=True)


class MixtureSameFamily(dist.MixtureSameFamily):
    """Transformed components can differ in their supports."""

    @property
    def support(self) -> Constraint:
        support = self.component_distribution.support
        low, high = ends(support)
        if self.event_dim or not (jnp.ndim(low) or jnp.ndim(high)):
            return support
        return interval(jnp.atleast_1d(low).min(-1), jnp.atleast_1d(high).max(-1))

    def _mixed(self, logs: Array) -> Array:
        return jax.nn.logsumexp(jax.nn.log_softmax(self.mixing_distribution.logits) + logs, -1)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        each = jnp.expand_dims(value, self.mixture_dim)
        return self._mixed(confined_log_prob(self.component_distribution, each))

    def log_mass(self, low: Any, high: Any) -> Array:
        each = jax.tree.map(lambda end: jnp.expand_dims(end, -1), (low, high))
        return self._mixed(log_mass(self.component_distribution, *each))


class LeftCensoredDistribution(dist.LeftCensoredDistribution):
    """NumPyro floors the probability of a censored value, here and in the next two."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        fn = self.base_dist
        return jnp.where(self.censored, log_mass(fn, None, value), fn.log_prob(value))


class RightCensoredDistribution(dist.RightCensoredDistribution):
    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        fn = self.base_dist
        return jnp.where(self.censored, log_mass(fn, value, None), fn.log_prob(value))


class IntervalCensoredDistribution(dist.IntervalCensoredDistribution):
    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        fn, (low, high) = self.base_dist, jnp.moveaxis(jnp.asarray(value), -1, 0)
        is_left, is_right, _, is_double, is_point = self._get_censoring_masks(value)
        point = fn.log_prob(jnp.where(is_point, low, point_inside(fn.support)))
        low, high = jnp.where(is_left, -jnp.inf, low), jnp.where(is_right, jnp.inf, high)
        # Where a case does not apply it gets a probability above 0, which has a gradient.
        between = log_mass(fn, jnp.where(is_point | is_double, -jnp.inf, low), high)
        outside = jnp.logaddexp(
            log_mass(fn, None, jnp.where(is_double, low, jnp.inf)), log_mass(fn, high, None)
        )
        return jnp.select([is_point, is_double], [point, outside], between)


class BernoulliLogits(dist.BernoulliLogits):
    """NumPyro's density is right, but its guards against infinite logits can double a gradient's cost."""

    def log_prob(self, value: Any) -> Array:
        is_up, value = self.logits >= 0, jnp.asarray(value, jnp.result_type(self.logits, float))
        slope = jnp.where(is_up, value - 1, value)
        tail = jnp.log1p(jnp.exp(jnp.where(is_up, -self.logits, self.logits)))
        return jnp.where(slope == 0, 0, slope * self.logits) - tail


_RENORMALISED: dict[type, type] = {
    getattr(dist, mend.__name__): mend
    for mend in (
        *(LeftTruncatedDistribution, RightTruncatedDistribution, TwoSidedTruncatedDistribution),
        *(LeftCensoredDistribution, RightCensoredDistribution, IntervalCensoredDistribution),
    )
}
_MENDS: dict[type, type] = {
    dist.TransformedDistribution: TransformedDistribution,
    dist.BernoulliLogits: BernoulliLogits,
    dist.MixtureGeneral: MixtureGeneral,
    dist.MixtureSameFamily: MixtureSameFamily,
}


def mended(fn: Any) -> Any:
    """The same distribution, with it and each of its parts put right. All else passes through."""
    if not isinstance(fn, Distribution):
        return fn
    if type(fn) in (dist.TransformedDistribution, dist.FoldedDistribution, TransformedDistribution):
        fn = _with_folds_apart(fn)
    kind = _mend_for(fn)
    parts = {id(part): mended(part) for part in components(fn)}
    if kind is type(fn) and all(id(part) == before for before, part in parts.items()):
        return fn
    new: Any = object.__new__(kind)
    for name, old in vars(fn).items():
        is_many = isinstance(old, list | tuple)
        vars(new)[name] = (
            type(old)(parts.get(id(x), x) for x in old) if is_many else parts.get(id(old), old)
        )
    return new


def _with_folds_apart(fn: Distribution) -> Distribution:
    """NumPyro joins nested maps into one chain, in which a fold counts only one of its two sides."""
    is_fold = [isinstance(transform, AbsTransform) for transform in fn.transforms]
    if not any(is_fold) or (len(is_fold) == 1 and type(fn) is dist.FoldedDistribution):
        return fn
    nested = fn.base_dist
    for transform, folds in zip(fn.transforms, is_fold, strict=True):
        kind = dist.FoldedDistribution if folds else dist.TransformedDistribution
        inner, nested = nested, object.__new__(kind)
        vars(nested).update(vars(fn), base_dist=inner, transforms=[transform])
    return nested


def _mend_for(fn: Distribution) -> type:
    kind: Any = type(fn)
    if kind in _RENORMALISED:
        return _RENORMALISED[kind] if has_cdf(fn.base_dist) else kind
    if kind in _MENDS or kind.support is not dist.TransformedDistribution.support:
        return _MENDS.get(kind, kind)
    return _derived(kind)


@functools.cache
def _derived(kind: type) -> type:
    """A family that is defined as a transformed one, and leaves its support to NumPyro."""
    is_plain = kind.log_prob is dist.TransformedDistribution.log_prob  # type: ignore[attr-defined]
    return type(kind.__name__, (kind, TransformedDistribution), {}) if is_plain else kind


@contextmanager
def mending() -> Iterator[None]:
    """Mend normalisers as families are made, for a model that calls `log_prob` itself."""

    def make(kind: type, args: Any, keywords: Any) -> Any:
        return mended(type.__call__(kind, *args, **keywords)) if kind in _RENORMALISED else None

    COERCIONS.append(make)
    try:
        yield
    finally:
        COERCIONS.remove(make)
