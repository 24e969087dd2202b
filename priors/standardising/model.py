"""A `Model` whose positions have standard coordinates for the sites of its hierarchies."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from priors.model import Model
from priors.parts import merged
from priors.prior import WHEN_FREE
from priors.standardising.form import Form, Likelihood, Prior, Vector
from priors.standardising.levels import Blocks
from priors.standardising.walks import Walk

# An effect is lost in its location when its scale is this many roundings of that, or fewer.
ROUNDINGS = 64
# Each costs a product for every effect, in every gradient.
MOST_RIVALS = 16


class Layout(NamedTuple):
    """Which site a level is, and how its own coordinates are cut up for its `Form`."""

    place: int
    blocks: Blocks
    walk: Walk | None

    def cut(self, own: Any) -> Vector:
        return self.blocks.cut(self.walk.waves(own) if self.walk else own)

    def joined(self, vector: Vector) -> Any:
        flat = self.blocks.joined(vector)
        return self.walk.own(flat) if self.walk else flat


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Coordinates:
    """The map between standard positions and the model's own. Each level has a `Form`."""

    priors: tuple[Partial, ...]
    likelihoods: tuple[Likelihood, ...]
    reference: Any
    """The setting whose values stand in for the `pooled` names', so that pooled settings agree."""
    pooled: tuple[bool, ...] = field(metadata={"static": True})
    sizes: tuple[int, ...] = field(metadata={"static": True})
    layouts: tuple[Layout, ...] = field(metadata={"static": True})
    rivals: tuple[int, ...] = field(metadata={"static": True})
    """The places of the sites whose coordinates are the likelihoods' rivals."""

    @jax.jit
    def own(self, standard: Any, hyper: Any) -> tuple[Any, Any, list[Prior]]:
        """The model's position, the log Jacobian, and each level's prior there."""
        pieces, logs, priors = list(jax.lax.split(standard, self.sizes)), [], []
        for layout, form in self._forms(pieces, hyper):
            vector = layout.blocks.cut(pieces[layout.place])
            pieces[layout.place] = layout.joined(form.own(vector))
            logs.append(_log_jacobian(form, len(vector[0])))
            priors.append(form.prior)
        return jnp.concatenate(pieces), sum(logs), priors

    def standard(self, own: Any, hyper: Any) -> Any:
        pieces = list(jax.lax.split(own, self.sizes))
        found = list(pieces)
        for layout, form in self._forms(pieces, hyper):
            vector = layout.cut(pieces[layout.place])
            found[layout.place] = layout.blocks.joined(form.standard(vector))
        return jnp.concatenate(found)

    def _forms(self, pieces: list[Any], hyper: Any) -> Iterator[tuple[Layout, Form]]:
        """Each is made from `pieces` as they are by then."""
        if all(self.pooled):
            hyper = self.reference
        hyper = jnp.where(np.array(self.pooled, bool), self.reference, hyper)
        rivals = jnp.concatenate([hyper[:0], *(pieces[place] for place in self.rivals)])
        for layout, prior, likelihood in zip(
            self.layouts, self.priors, self.likelihoods, strict=True
        ):
            yield layout, Form.of(prior(pieces, hyper), likelihood.given(rivals))


def _log_jacobian(form: Form, count: int) -> Any:
    """NaN where effects round to their location. The density there would be that of no spread."""
    total = 0.0
    for i, location in enumerate(form.prior.location):
        scale = jnp.abs(form.prior.scale[i][i])
        is_lost = scale < ROUNDINGS * jnp.finfo(scale.dtype).eps * jnp.abs(location)
        logs = jnp.log(scale) * jnp.where(is_lost, jnp.nan, 1.0)
        total += count * logs.mean() - jnp.log(form.root[i][i]).sum()
    return total


def _rivals(model: Model) -> dict[str, int]:
    """The smallest sites that share data with a hierarchy and are no part of it, with their sizes."""
    within = {site for level in model.levels for site in (level.site, *level.parents)}
    beside = frozenset[str]().union(*(part for part in model.parts if part & within)) - within
    # A switched site's coordinates say nothing of its value while it is fixed.
    beside -= {site for site in beside if site.endswith(WHEN_FREE)}
    sizes = {s: math.prod(shape) for s, shape in model.latent_shapes.items() if s in beside}
    sites = sorted(sizes, key=sizes.__getitem__)
    totals = itertools.accumulate(sizes[site] for site in sites)
    return {s: sizes[s] for s, total in zip(sites, totals, strict=True) if total <= MOST_RIVALS}


class Standardised:
    """See `priors.model.Model` for each member. The facts and the identities are those of `plain`."""

    def __init__(
        self,
        plain: Model,
        reference: np.ndarray,
        likelihoods: Iterable[Likelihood],
        precision: str = "float64",
    ) -> None:
        self.plain, self.reference, self.likelihoods = plain, reference, tuple(likelihoods)
        self._precision, levels, sites = precision, plain.levels, list(plain.latent_shapes)
        moving = frozenset().union(*(level.names for level in levels)) - plain.prior_only
        self.moves_supports = plain.moves_supports or bool(moving)
        # A rival moves the standard coordinates of every level.
        tied = [[*_rivals(plain), *(level.site for level in levels)]] if _rivals(plain) else []
        self.parts = merged([*plain.parts, *tied])
        self.coordinates = Coordinates(
            tuple(level.prior for level in levels),
            jax.tree.map(partial(np.array, dtype=precision), self.likelihoods),
            np.array(reference, precision),
            tuple(name not in moving for name in plain.names),
            tuple(map(math.prod, plain.latent_shapes.values())),
            tuple(Layout(sites.index(level.site), level.blocks, level.walk) for level in levels),
            tuple(map(sites.index, _rivals(plain))),
        )

    @classmethod
    def non_centred(cls, plain: Model, reference: np.ndarray) -> "Standardised":
        origin = np.zeros(sum(_rivals(plain).values()))

        def flat(blocks: Blocks) -> Likelihood:
            zeros = blocks.cut(np.zeros(math.prod(blocks.shape)))
            coupling = [np.outer(origin, each) for each in zeros]
            return Likelihood(zeros, zeros, [zeros] * blocks.size, np.zeros(()), origin, coupling)

        return cls(plain, reference, (flat(level.blocks) for level in plain.levels))

    def __reduce__(self) -> tuple[Any, ...]:
        return Standardised, (self.plain, self.reference, self.likelihoods, self._precision)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.plain, name)
        assert not isinstance(found, Partial), f"{name} would be given standard positions"
        return found

    @property
    def arrays(self) -> list[np.ndarray]:
        """All that `with_arrays` needs to give these coordinates again."""
        return jax.tree.leaves((self.reference, self.likelihoods))

    def with_arrays(self, arrays: list[np.ndarray]) -> "Standardised":
        leaves, tree = jax.tree.flatten((self.reference, self.likelihoods))
        # An empty array loses its shape in a list.
        shaped = map(np.reshape, arrays, map(np.shape, leaves))
        return Standardised(self.plain, *tree.unflatten(shaped))

    def with_likelihoods(self, likelihoods: Iterable[Likelihood]) -> "Standardised":
        return Standardised(self.plain, self.reference, likelihoods)

    def in_precision(self, precision: str) -> "Standardised":
        plain = self.plain.in_precision(precision)
        return Standardised(plain, self.reference, self.likelihoods, precision)

    @cached_property
    def log_parts(self) -> Partial:
        return Partial(_log_parts, self.coordinates, self.plain.log_parts)

    @cached_property
    def climbing_parts(self) -> Partial:
        return Partial(_climbing_parts, self.coordinates, self.plain.log_parts)

    @cached_property
    def quantities(self) -> Partial:
        return self._of_position(self.plain.quantities)

    @cached_property
    def prior_quantities(self) -> Partial:
        return self._of_position(self.plain.prior_quantities)

    @cached_property
    def draw_prior(self) -> Partial:
        return self.draw_prior_given(())

    @cached_property
    def carry(self) -> Partial:
        return Partial(_carried, self.coordinates, self.plain.carry)

    @cached_property
    def position_of(self) -> Partial:
        return Partial(_located, self.coordinates, self.plain.position_of)

    @property
    def share_inside(self) -> Partial:
        return self.plain.share_inside

    @cached_property
    def pointwise_likelihood(self) -> Partial:
        return self._of_position(self.plain.pointwise_likelihood)

    @cached_property
    def shown_data(self) -> Partial:
        return self._of_position(self.plain.shown_data)

    @cached_property
    def replicate(self) -> Partial:
        return Partial(_replicated, self.coordinates, self.plain.replicate)

    @cached_property
    def prior_replicate(self) -> Partial:
        if self.plain.prior_replicate is self.plain.replicate:
            return self.replicate
        return Partial(_replicated, self.coordinates, self.plain.prior_replicate)

    def log_terms(self, groups: Iterable[Collection[str]]) -> Partial:
        return self._of_position(self.plain.log_terms(groups))

    def draw_prior_given(self, sites: Collection[str]) -> Partial:
        return Partial(_drawn, self.coordinates, self.plain.draw_prior_given(sites))

    def top_level_log_priors(self, hyper: np.ndarray) -> Partial:
        return self._of_position(self.plain.top_level_log_priors(hyper))

    def top_level_log_jacobians(self, hyper: np.ndarray) -> Partial:
        return self._of_position(self.plain.top_level_log_jacobians(hyper))

    def log_parts_given_draw(self, hyper: np.ndarray) -> Partial:
        return self._of_position(self.plain.log_parts_given_draw(hyper))

    def at_margins(self, hyper: np.ndarray) -> Partial:
        return self._of_position(self.plain.at_margins(hyper))

    def _of_position(self, function: Partial) -> Partial:
        return Partial(_evaluated, self.coordinates, function)


def _evaluated(coordinates: Coordinates, function: Partial, position: Any, hyper: Any) -> Any:
    return function(coordinates.own(position, hyper)[0], hyper)


def _log_parts(coordinates: Coordinates, log_parts: Partial, position: Any, hyper: Any) -> Any:
    own, log_jacobian, _ = coordinates.own(position, hyper)
    log_prior, log_likelihood = log_parts(own, hyper)
    return log_prior + log_jacobian, log_likelihood


def _climbing_parts(coordinates: Coordinates, log_parts: Partial, position: Any, hyper: Any) -> Any:
    """Where effects can fit every row, the likelihood grows without end as the noise shrinks, and
    in these coordinates a climb would follow it. So that growth is counted as the prior's."""
    own, log_jacobian, priors = coordinates.own(position, hyper)
    log_prior, log_likelihood = log_parts(own, hyper)
    pairs = zip(priors, coordinates.likelihoods, strict=True)
    shrunk = sum(prior.power.sum() * likelihood.noise for prior, likelihood in pairs)
    growth = position.size / 2 * jnp.log1p(shrunk)
    return log_prior + log_jacobian + growth, log_likelihood - growth


def _replicated(
    coordinates: Coordinates, replicate: Partial, key: Any, position: Any, hyper: Any
) -> Any:
    return replicate(key, coordinates.own(position, hyper)[0], hyper)


def _drawn(coordinates: Coordinates, draw: Partial, key: Any, fallback: Any, hyper: Any) -> Any:
    return coordinates.standard(draw(key, coordinates.own(fallback, hyper)[0], hyper), hyper)


def _located(coordinates: Coordinates, position_of: Partial, values: Any, hyper: Any) -> Any:
    return coordinates.standard(position_of(values, hyper), hyper)


def _carried(
    coordinates: Coordinates, carry: Partial, position: Any, source: Any, hyper: Any
) -> Any:
    return coordinates.standard(carry(coordinates.own(position, source)[0], source, hyper), hyper)
