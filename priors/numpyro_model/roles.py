"""Give each reported site its `Role`, from what it is made of and what is made of it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.graph import Node, Step, traced
from priors.numpyro_model.audit import Audit
from priors.numpyro_model.distributions.reshaping import layers
from priors.numpyro_model.running import is_latent
from priors.numpyro_model.terms import is_prior, log_elements
from priors.numpyro_model.top_level import STANDARDISES, TopLevel, is_standard
from priors.roles import Role
from priors.standardising.levels import Level

# A paper lists the elements of a vector up to this length.
SHORT = 12
_RESHAPING = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "convert_element_type", "copy"}


class _Flow:
    """The model's steps, with a node for each site's value and for each sample site's term."""

    def __init__(self, audit: Audit) -> None:
        density = audit.density
        self.stated: set[str] = set()
        """The sites that the model samples, even where a handler has made them derived."""
        self.reparameterised: set[str] = set()
        self.factorised: set[str] = set()
        """The Cholesky factors."""
        self.row_shapes: set[tuple[int, ...]] = set()

        def run(position: Any, hyper: Any) -> tuple[dict[str, Any], dict[str, Any]]:
            trace, replacer = density.run(position, hyper)
            sampled = {name: site for name, site in trace.items() if site["type"] == "sample"}
            terms = {name: log_elements(site) for name, site in sampled.items()}
            self.stated, self.reparameterised = set(replacer.sampled), set(replacer.stands_for)
            for name, site in sampled.items():
                if not is_prior(site, density.binding.factors):
                    self.row_shapes |= {jnp.shape(site["value"]), terms[name].shape} - {(), (0,)}
                elif is_latent(site) and "Cholesky" in type(layers(site["fn"])[-1]).__name__:
                    self.factorised.add(name)
            values = density.reported(trace, replacer)
            return {name: jnp.asarray(value) for name, value in values.items()}, terms

        sizes = density.size, len(density.binding.names)
        example = (jax.ShapeDtypeStruct((size,), float) for size in sizes)
        _, steps, (self.values, self._terms) = traced(run, *example)
        self._users: dict[Node, list[Step]] = defaultdict(list)
        self._lengths: dict[Node, frozenset[int]] = {}
        for step in steps:
            for node in step.operands:
                self._users[node].append(step)
            lengths = frozenset[int]().union(*map(self._data_lengths, step.operands))
            self._lengths |= dict.fromkeys(step.results, lengths)

    def has_data_along(self, site: str) -> bool:
        """Whether it is computed from a column that is as long as one of its axes."""
        node = self.values[site]
        return not self._data_lengths(node).isdisjoint(node.aval.shape)

    def is_indexed(self, site: str) -> bool:
        return any(step.primitive.name == "gather" for step in self._uses(self.values[site]))

    def is_coefficient(self, site: str) -> bool:
        """Whether it multiplies a matrix of data, other than one that picks a group for each row."""
        node = self.values[site]
        return any(
            not other.moves and _is_design(other, node.aval.size)
            for step in self._uses(node)
            if step.primitive.name in ("dot_general", "mul")
            for other in step.operands
        )

    def leads_to(self, site: str, other: str) -> bool:
        return self.values[other] in self._after(self.values[site])

    def acts_only_through(self, site: str, other: str) -> bool:
        reached = self._after(self.values[site], self.values[other])
        terms = (node for name, node in self._terms.items() if name != site)
        return self.values[other] in reached and reached.isdisjoint(terms)

    def _after(self, start: Node, stop: Node | None = None) -> set[Node]:
        found, waiting = set(), [start]
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                steps = () if node is stop else self._users[node]
                waiting += (result for step in steps for result in step.results)
        return found

    def _uses(self, node: Node) -> Iterable[Step]:
        for step in self._users[node]:
            is_passed_on = step.primitive.name in _RESHAPING
            yield from self._uses(step.results[0]) if is_passed_on else [step]

    def _data_lengths(self, node: Node) -> frozenset[int]:
        if node.constant is None:
            return self._lengths.get(node, frozenset())
        is_column = node.aval.size > 1 and jnp.issubdtype(node.aval.dtype, jnp.number)
        is_column = node.aval.dtype == bool or (is_column and np.ptp(np.asarray(node.constant)))
        return frozenset(node.aval.shape if is_column else ()) - {1}


def _is_design(data: Node, coefficients: int) -> bool:
    while data.step is not None and data.step.primitive.name in _RESHAPING:
        data = data.step.operands[0]
    if data.aval.ndim < 2 or data.aval.size <= coefficients:
        return False
    return data.constant is None or bool((np.count_nonzero(data.constant, axis=-1) > 1).any())


class _Casting:
    def __init__(self, audit: Audit, top: TopLevel, levels: Collection[Level]) -> None:
        density, self._flow = audit.density, _Flow(audit)
        self._behind, self._top = audit.sites_behind, top
        self._latent = density.latent_shapes | {k: s.shape for k, s in density.discrete.items()}
        self._shapes = self._latent | density.reported_shapes
        self._own = density.binding.quantities.keys() | density.binding.predictions.keys()
        self._derived = [
            site for site in density.reported_shapes if site not in (*self._latent, *self._own)
        ]
        standardising = {site for site, why in top.left_out.items() if why == STANDARDISES}
        self._standardising = {
            site
            for site in standardising & self._latent.keys()
            if site in self._flow.reparameterised
            or not (site in self._flow.values and self._flow.is_coefficient(site))
        }
        # A standard normal vector is a hierarchy's effects only if other sites scale it.
        self._effects = (self._standardising - self._flow.reparameterised).union(
            (level.site for level in levels),
            (s for s in self._latent if audit.traced.sites.get(("term", s), frozenset()) - {s}),
        )
        self._local_scales = {
            scale
            for level in levels
            for scale in level.scales
            if self._size(scale) == self._size(level.site) > SHORT
        }

    def role(self, site: str) -> Role:
        if site in self._own:
            return "population"
        if self._is_auxiliary(site):
            return "auxiliary"
        if self._size(site) == 1:
            return "population"
        if site in self._derived and site not in self._flow.stated and self._is_fitted(site):
            return "fitted"
        is_long, has_effects = self._size(site) > SHORT, self._has_effects(site)
        if self._flow.is_coefficient(site):
            return "group" if is_long and has_effects else "population"
        is_matrix = self._is_square(site) and not self._flow.is_indexed(site)
        return "group" if has_effects or (is_long and not is_matrix) else "population"

    def _is_auxiliary(self, site: str) -> bool:
        flow = self._flow
        if site in flow.reparameterised or site in self._standardising | self._local_scales:
            return True
        if site not in self._latent:
            sources = self._vectors_behind(site)
            return self._size(site) > SHORT and bool(sources) and sources <= self._local_scales
        made = [other for other in self._derived if site in self._behind[other]]
        if site in flow.factorised:
            return any(self._is_square(m) and self._behind[m] == {site} for m in made)
        if site not in self._top.chosen or not is_standard(self._top.chosen[site]):
            return False
        # One standard normal number may be an effect size, unless it gets a location and a scale.
        least = 3 if self._size(site) == 1 else 1
        return any(
            self._shapes[other] == self._shapes[site]
            and len(self._behind[other]) >= least
            and not flow.has_data_along(other)
            and flow.acts_only_through(site, other)
            and (least == 1 or site in self._top.scaled)
            for other in made
        )

    def _is_fitted(self, site: str) -> bool:
        flow, shape = self._flow, self._shapes[site]
        if flow.is_coefficient(site) or flow.is_indexed(site):
            return False
        is_long, has_data = self._size(site) > SHORT, flow.has_data_along(site)
        if not any(
            rows == shape[: len(rows)] or math.prod(rows) == self._size(site)
            for rows in flow.row_shapes
        ):
            # Rows that are held out, or a grid of new inputs.
            lengths = {length for each in self._latent.values() for length in each}
            return is_long and has_data and max(shape) not in lengths
        # A walk has one step fewer than it has values.
        own = [
            source
            for source in self._vectors_behind(site)
            if self._size(source) >= self._size(site) - 1
            and not (source in flow.values and flow.is_coefficient(source))
        ]
        if not own:
            return has_data or is_long
        return has_data and all(self._is_shown_before(source, site) for source in own)

    def _is_shown_before(self, source: str, site: str) -> bool:
        """Whether the latent values are reported as effects already, on their way to `site`."""
        flow = self._flow
        if source in flow.values and source not in self._standardising:
            return True
        others = (o for o in self._derived if o != site and source in self._behind[o])
        return any(
            flow.values[o] is not flow.values[site] and flow.leads_to(o, site) for o in others
        )

    def _has_effects(self, site: str) -> bool:
        """Whether it lies along an axis of a hierarchy's effects."""
        lengths = set(self._shapes[site]) - {1}
        return any(
            abs(self._size(source) - self._size(site)) <= 1 or max(self._latent[source]) in lengths
            for source in self._vectors_behind(site) & self._effects
        )

    def _vectors_behind(self, site: str) -> set[str]:
        sources = {site} if site in self._latent else self._behind[site]
        return {source for source in sources if math.prod(self._latent[source]) > 1}

    def _is_square(self, site: str) -> bool:
        shape = self._shapes[site]
        return len(shape) == 2 and shape[0] == shape[1]

    def _size(self, site: str) -> int:
        return math.prod(self._shapes[site])


def find_roles(audit: Audit, top: TopLevel, levels: Collection[Level]) -> dict[str, Role]:
    casting = _Casting(audit, top, levels)
    return {site: casting.role(site) for site in audit.density.reported_shapes}
