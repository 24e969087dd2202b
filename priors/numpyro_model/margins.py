"""The `Margins` of a bound NumPyro model."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.tree_util import Partial
from numpyro.distributions import Distribution

from priors.binding import Binding
from priors.hoisting import example_key
from priors.margins import TIED, VALUES, Margin, shown_site
from priors.numpyro_model import information
from priors.numpyro_model.audit import Audit
from priors.numpyro_model.charts import chart_of
from priors.numpyro_model.density import flatten
from priors.numpyro_model.dependence import POSITION, Traced
from priors.numpyro_model.distributions import describing
from priors.numpyro_model.distributions.reshaping import Elements, all_parts, layers
from priors.numpyro_model.distributions.supports import (
    ends,
    interval,
    is_circular,
    is_interval,
)
from priors.numpyro_model.interception import Message, is_in_scan, unvalidated
from priors.numpyro_model.replacement import Replacer
from priors.numpyro_model.running import Trace, site_shape
from priors.numpyro_model.terms import FREE, is_prior, log_term
from priors.numpyro_model.top_level import TopLevel
from priors.parts import coordinates_of
from priors.prior import Prior, override
from priors.standardising.levels import Level

MOST_ELEMENTS = 100
# More scales than this in one site are a shrinkage prior's local ones, of which data say little.
MOST_SCALES = 4


class NumPyroMargins:
    """See `priors.margins.Margins` for each member. `hoist` is the model's cache of functions."""

    def __init__(
        self, audit: Audit, top: TopLevel, levels: tuple[Level, ...], hoist: Callable[..., Partial]
    ) -> None:
        self._audit, self._density, self._hoist = audit, audit.density, hoist
        density, behind = audit.density, audit.traced.sites
        self.sites: dict[str, Margin] = {}
        self.left_out: dict[str, str] = {}
        self._facts: dict[str, tuple[np.ndarray, int]] = {}
        traced = Traced(self._parents, density)
        self._held = traced.sites["shapes"].union(*(level.scales for level in levels))
        self.held = coordinates_of(density.latent_shapes, self._held)
        factors = [("term", name) for name in audit.prior_factors]
        is_level = {level.site for level in levels}
        for name, fn in top.chosen.items():
            if name in audit.helpers or name in is_level:
                continue
            if reason := self._obstacle(name, fn, traced.sites["all"]):
                self.left_out[name] = reason
                continue
            own = [("term", name), *(key for key in factors if name in behind[key])]
            self.sites[name] = Margin(
                np.flatnonzero(coordinates_of(density.latent_shapes, [name])),
                *self._facts[name],
                frozenset().union(*(audit.traced.reach[key] for key in own)) - {POSITION},
                any(
                    hasattr(part, "mixing_distribution") or hasattr(part, "weights")
                    for part in all_parts(fn)
                ),
                len(own) > 1,
                name in self._held,
            )
        reach = audit.traced.reach["likelihood",]
        if audit.moves_supports:
            reach = Traced(self._likelihood, density).reach["likelihood"]
        self.likelihood_names = reach - {POSITION}

    def _obstacle(self, name: str, fn: Distribution, parents: frozenset[str]) -> str:
        density, audit = self._density, self._audit
        if name not in self._facts:
            is_sampled = name in density.latent_shapes
            return (
                "it lies inside a scan"
                if is_sampled
                else "its reparam is a custom one, or in a scan"
            )
        if is_circular(fn.support):
            return "it is an angle, whose prior lies on a circle"
        if fn.event_shape or not is_interval(fn.support):
            return "its elements have one joint prior"
        size = math.prod(density.latent_shapes[name])
        if size > MOST_SCALES and name in self._held:
            return "the data say too little of each of its many scales"
        if size > MOST_ELEMENTS:
            return f"it has more than {MOST_ELEMENTS} elements"
        is_tied = size > 1 or name in parents or density.discrete
        if name in audit.unnormalised_sites() and is_tied:
            return TIED
        return ""

    def _parents(self, pieces: Any, hyper: Any) -> dict[str, Any]:
        """What reaches the latent sites' priors: at all, and other than as a location."""
        trace, found = self._density.run(pieces, hyper)[0], {"all": 0.0, "shapes": 0.0}
        for name in self._density.latent_shapes:
            fn = layers(trace[name]["fn"])[-1]
            core, size = _core(fn), jnp.size(trace[name]["value"])
            for leaf in jax.tree.leaves(core):
                total = jnp.sum(jnp.asarray(leaf, float))
                found["all"] += total
                found["shapes"] += 0.0 if leaf is vars(core).get("loc") else total
            if not is_in_scan(trace[name]):
                columns = 1 if math.prod(core.batch_shape) == 1 else size
                self._facts[name] = np.ravel(getattr(fn, "kept", np.arange(size))), columns
        self.why_no_information, self.unit, self.information_rows = information.outlook(
            self._density, trace
        )
        return found

    def _likelihood(self, pieces: Any, hyper: Any) -> dict[str, Any]:
        point = jnp.concatenate(pieces[: len(self._density.latent_shapes)])
        sites, factors = self._run(point, hyper)[0].values(), self._density.binding.factors
        terms = (log_term(s) for s in sites if s["type"] == "sample" and not is_prior(s, factors))
        return {"likelihood": sum(terms, 0.0)}

    @property
    def at_position(self) -> Partial:
        return self._hoist("at_position", self._at_position, self._point, self._hyper)

    @property
    def outlines(self) -> Partial:
        return self._hoist("outlines", self._outlines, self._hyper)

    @property
    def log_priors(self) -> Partial:
        values = {name: np.zeros((VALUES, own.columns)) for name, own in self.sites.items()}
        return self._hoist("log_priors", self._log_priors, values, self._point, self._hyper)

    @property
    def log_rest(self) -> Partial:
        return self._hoist("log_rest", self._log_rest, self._point, self._hyper)

    @property
    def quantities(self) -> Partial:
        def reported(point: Any, hyper: Any) -> Any:
            return flatten(self._reported(point, hyper))

        return self._hoist("quantities", reported, self._point, self._hyper)

    @property
    def information(self) -> Partial:
        lower = self._density.latent_shapes.keys() - self.sites.keys() - self._held
        function = partial(information.at_point, self._density, self._run, lower)
        key = example_key()
        return self._hoist("information", function, key, self._point, self._point, self._hyper)

    def widened(self, wide: Mapping[str, tuple[float, float, float, float]]) -> Binding:
        binding, priors = self._density.binding, []
        for name, (low, high, centre, scale) in wide.items():
            fn = dist.Normal(centre, scale)
            if np.isfinite([low, high]).any():
                fn = dist.TransformedDistribution(fn, dist.biject_to(interval(low, high)))
            priors.append(Prior.of(shown_site(name), fn))
        # An element's own prior outlasts a new one for the rest of its site.
        parts = [prior for prior in binding.priors if not prior.covers_one_site]
        parts += [prior for prior in priors if not prior.covers_one_site]
        kept = override(binding.priors, tuple(p for p in priors if p.covers_one_site))
        is_borrowing = any(self.sites[name].has_factors for name in wide)
        return replace(
            binding,
            priors=(*(p for p in kept if p.covers_one_site), *{p.label: p for p in parts}.values()),
            earlier=None if is_borrowing else binding.earlier,
            quantities={},
            predictions={},
            internal=True,
        )

    @property
    def _point(self) -> np.ndarray:
        return np.zeros(self._density.size)

    @property
    def _hyper(self) -> np.ndarray:
        return np.zeros(len(self._density.binding.names))

    def _run(self, point: Any, hyper: Any) -> tuple[Trace, Replacer]:
        from_position = self._density.filler(point)

        def fill(site: Message) -> Any:
            if (own := self.sites.get(site["name"])) is None:
                return from_position(site)
            return point[own.places[0] : own.places[-1] + 1].reshape(site_shape(site))

        return self._density.run_with(hyper, fill)

    def _reported(self, point: Any, hyper: Any) -> dict[str, Any]:
        return self._density.reported(*self._run(point, hyper))

    def _log_factors(self, trace: Trace) -> Any:
        is_used = any(own.has_factors for own in self.sites.values())
        return sum((log_term(trace[name]) for name in self._audit.prior_factors if is_used), 0.0)

    def _sampled_trace(self, position: Any, hyper: Any) -> tuple[Trace, Trace]:
        """The trace at the sampler's position, and for each latent site the one that is sampled."""
        trace = self._density.run(position, hyper)[0]
        return trace, trace

    def _at_position(self, position: Any, hyper: Any) -> tuple[Any, Any, Any]:
        shapes = self._density.latent_shapes

        def both(position: Any) -> tuple[Any, Any]:
            trace, sampled = self._sampled_trace(position, hyper)
            own = [sampled[name] for name in self.sites]
            total = sum(log_term(s) + chart_of(s["fn"]).log_jacobian(s[FREE]) for s in own)
            point = {k: trace[k]["value"] if k in self.sites else sampled[k][FREE] for k in shapes}
            return flatten(point), total + self._log_factors(trace)

        (point, _), pull = jax.vjp(both, position)
        ones = jnp.ones_like(point)
        return point, pull((ones, 0.0))[0], pull((0 * ones, 1.0))[0]

    def _outlines(self, hyper: Any) -> dict[str, tuple[Any, ...]]:
        trace, found = self._density.run(jnp.asarray(self._point), hyper)[0], {}
        for name, own in self.sites.items():
            core, spread = (
                _core(layers(trace[name]["fn"])[-1]),
                partial(_by_column, trace[name], own),
            )
            centres = [spread(centre) for centre in _centres(core)]
            found[name] = *map(spread, ends(core.support)), jnp.stack([spread(0.0), *centres])
        return found

    def _log_priors(self, values: dict[str, Any], point: Any, hyper: Any) -> dict[str, Any]:
        trace, found = self._run(point, hyper)[0], {}
        for name, own in self.sites.items():
            site = trace[name]
            fn, shape = layers(site["fn"])[-1], jnp.shape(site["value"])
            if math.prod(_core(fn).batch_shape) == 1:
                fn, shape = _core(fn), _core(fn).batch_shape

            def log_prior(row: Any, fn: Any = fn, shape: Any = shape, own: Margin = own) -> Any:
                with unvalidated():
                    logs = jnp.ravel(fn.log_prob(row.reshape(shape)))
                if not own.has_factors:
                    return logs
                return logs + self._log_factors(self._run(point.at[own.places].set(row), hyper)[0])

            scale = 1 if site["scale"] is None else jnp.ravel(site["scale"])[0]
            found[name] = scale * jax.vmap(log_prior)(values[name])
        return found

    def _log_rest(self, point: Any, hyper: Any) -> Any:
        total = jnp.zeros(())
        for name, site in self._run(point, hyper)[0].items():
            if site["type"] == "sample" and name not in self.sites:
                total += log_term(site)
                for _, is_met in describing.requirements(site["fn"]):
                    total += jnp.where(is_met, 0.0, jnp.nan)
        return total


def _core(fn: Distribution) -> Distribution:
    return layers(fn.base_dist)[-1] if isinstance(fn, Elements) else fn


def _centres(fn: Distribution) -> Iterator[Any]:
    """The middle of each part that has one: no search would find a narrow part of a mixture."""
    for part in all_parts(fn):
        with suppress(NotImplementedError, AttributeError, ValueError):
            if not part.support.is_discrete:
                centre = jnp.asarray(getattr(part, "loc" if "loc" in vars(part) else "mean"), float)
                # The components of one family lie along the last axis.
                is_stacked = centre.ndim > len(fn.batch_shape)
                yield from jnp.moveaxis(centre, -1, 0) if is_stacked else [centre]


def _by_column(site: Message, own: Margin, value: Any) -> Any:
    fn, value = layers(site["fn"])[-1], jnp.asarray(value, float)
    if value.size == 1:
        return jnp.broadcast_to(value.reshape(1), own.columns)
    if isinstance(fn, Elements):
        return fn.take(value).ravel()
    return jnp.broadcast_to(value, jnp.shape(site["value"])).ravel()
