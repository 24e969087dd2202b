"""The distributions that a prior expression may name: NumPyro's, and the few that it lacks."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints, transforms

from priors.errors import StudyError
from priors.numpyro_model.distributions import elicitation, hierarchies, packed
from priors.numpyro_model.distributions.mending import Mixing, Truncation
from priors.numpyro_model.distributions.supports import bounds, hull, intersection, interval
from priors.numpyro_model.distributions.tails import has_cdf


class Flat(dist.ImproperUniform):
    """An improper uniform prior. With no bound it takes the support of the site it replaces."""

    def __init__(self, low: ArrayLike | None = None) -> None:
        super().__init__(interval(low, None), (), ())
        self.keeps_site_support = low is None


class _Truncated(Truncation, Distribution):
    """Truncation of any scalar family with a CDF; NumPyro truncates only a few."""

    pytree_data_fields = ("base_dist", "_support")

    def __init__(self, base: Distribution, low: ArrayLike | None, high: ArrayLike | None) -> None:
        self.base_dist = base
        self._support = intersection(base.support, interval(low, high))
        shapes = (np.shape(bound) for bound in (low, high) if bound is not None)
        super().__init__(np.broadcast_shapes(base.batch_shape, *shapes))


class _Mixture(Mixing, Distribution):
    """A mixture of scalar families, whose supports may differ and whose weights may be 0."""

    arg_constraints = {"weights": constraints.simplex}  # noqa: RUF012
    pytree_data_fields = ("weights", "components", "_support")

    def __init__(self, weights: ArrayLike, components: Sequence[Distribution]) -> None:
        self.weights = jnp.asarray(weights, float)
        self.components = list(components)
        if self.weights.shape != (len(components),):
            raise StudyError("A mixture needs one weight for each of its components.")
        self._support = hull([component.support for component in components])
        super().__init__(np.broadcast_shapes(*(part.batch_shape for part in components)))

    def weighted_parts(self) -> Iterable[tuple[jax.Array, Distribution]]:
        return zip(jnp.log(self.weights), self.components, strict=True)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        choice_key, *keys = jax.random.split(key, len(self.components) + 1)
        shape = self.shape(sample_shape)
        draws = [
            part.expand(shape).sample(k) for part, k in zip(self.components, keys, strict=True)
        ]
        choice = jax.random.categorical(choice_key, jnp.log(self.weights), shape=shape)
        return jnp.choose(choice, draws, mode="clip")


def truncated(
    base_dist: Distribution, low: ArrayLike | None = None, high: ArrayLike | None = None
) -> Distribution:
    """Restrict a scalar family to [low, high], and renormalise it."""
    low, high = bounds(interval(low, high))
    if isinstance(base_dist, dist.LeftTruncatedDistribution.supported_types):
        return dist.TruncatedDistribution(base_dist, low=low, high=high)
    if not has_cdf(base_dist):
        raise StudyError(f"{type(base_dist).__name__} has no CDF, so it cannot be truncated.")
    return _Truncated(base_dist, low, high)


def mixture(weights: Any, components: Sequence[Distribution] | Distribution) -> Distribution:
    """Mix `components`; `weights` is a list that sums to 1, or a Categorical."""
    mixing = weights if isinstance(weights, Distribution) else dist.CategoricalProbs(weights)
    if isinstance(components, Distribution) or components[0].event_shape:
        return dist.Mixture(mixing, components)
    if any(isinstance(part, dist.ImproperUniform) for part in components):
        raise StudyError("A flat component leaves a mixture's weights undefined. Use a wide one.")
    return _Mixture(mixing.probs, components)


def robust_mixture(informed: Distribution, vague: Distribution, weight: ArrayLike) -> Distribution:
    """`weight` on an informed prior, and the rest on a vague one (Schmidli et al. 2014)."""
    return mixture(jnp.array([weight, 1 - jnp.asarray(weight)]), [informed, vague])


def _misplaced_power_prior(*_: Any, **__: Any) -> Distribution:
    raise StudyError(
        "Write PowerPrior(initial, likelihood, data, power) as the whole prior of one site."
    )


def half_student_t(df: ArrayLike, scale: ArrayLike = 1.0) -> Distribution:
    """The positive half of a Student-t centred on 0."""
    return dist.FoldedDistribution(dist.StudentT(df, 0.0, scale))


def _with_spread_keywords(family: Callable[..., Distribution]) -> Callable[..., Distribution]:
    to_scale = {"sd": lambda sd: sd, "variance": jnp.sqrt, "precision": lambda p: 1 / jnp.sqrt(p)}
    to_scale["sigma"] = to_scale["sd"]

    def build(*args: Any, **keywords: Any) -> Distribution:
        if len(keywords.keys() & {"scale", *to_scale}) > 1:
            raise StudyError("Give only one of scale, sd, variance and precision.")
        for name in keywords.keys() & to_scale.keys():
            keywords["scale"] = to_scale[name](keywords.pop(name))
        if "mu" in keywords and "loc" not in keywords:
            keywords["loc"] = keywords.pop("mu")
        return family(*args, **keywords)

    return build


def _exported(module: Any, parent: type) -> dict[str, Callable[..., Any]]:
    members = {name: getattr(module, name) for name in module.__all__ if name[0].isupper()}
    # NumPyro leaves some out of `__all__`, such as OrderedTransform.
    members |= {
        name: member
        for name, member in vars(module).items()
        if name[0].isupper() and isinstance(member, type)
    }
    return {
        name: member
        for name, member in members.items()
        if not isinstance(member, type) or (issubclass(member, parent) and member is not parent)
    }


def is_distribution(value: Any) -> bool:
    return isinstance(value, Distribution)


CONSTRAINTS = {name: getattr(constraints, name) for name in constraints.__all__}
FAMILIES: dict[str, Callable[..., Any]] = {
    **_exported(dist, Distribution),
    **_exported(transforms, transforms.Transform),
    **{
        name: _with_spread_keywords(getattr(dist, name))
        for name in ("Normal", "HalfNormal", "LogNormal", "TruncatedNormal")
    },
    "Elicited": elicitation.elicited,
    "MaxEnt": elicitation.maximum_entropy,
    "RobustMixture": robust_mixture,
    "Horseshoe": hierarchies.horseshoe,
    "RegularisedHorseshoe": hierarchies.regularised_horseshoe,
    "RegularizedHorseshoe": hierarchies.regularised_horseshoe,
    "SpikeAndSlab": functools.partial(hierarchies.spike_and_slab, mixture),
    "LKJCovariance": hierarchies.lkj_covariance,
    "LKJCholeskyCov": packed.LKJCholeskyCov,
    "Ordered": hierarchies.Ordered,
    "PowerPrior": _misplaced_power_prior,
    "Flat": Flat,
    "HalfFlat": functools.partial(Flat, low=0.0),
    "HalfStudentT": half_student_t,
    "Truncated": truncated,
    "TruncatedDistribution": truncated,
    "Mixture": mixture,
    "MixtureGeneral": mixture,
}
