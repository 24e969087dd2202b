"""Pure functions of (position, hyperparameters) for one model structure.

A position is one flat vector with the unconstrained values of all continuous latent sites. The
discrete ones are summed out of the density, and drawn given the position where they are reported.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from priors.binding import Binding
from priors.errors import StudyError
from priors.numpyro_model.charts import chart_of
from priors.numpyro_model.discrete.spans import SPAN, is_discrete
from priors.numpyro_model.discrete.summation import Codes, Discrete, Summation, Terms
from priors.numpyro_model.distributions.supports import is_circular
from priors.numpyro_model.interception import Message, is_in_scan, scan_step
from priors.numpyro_model.notes import Notes, Stored
from priors.numpyro_model.predictions import predict
from priors.numpyro_model.replacement import PART_OF, Replacer, factor
from priors.numpyro_model.running import (
    Filler,
    Trace,
    at_origin,
    is_continuous,
    is_latent,
    run_model,
    site_shape,
)
from priors.numpyro_model.terms import FREE, counted, is_prior, log_elements, log_term
from priors.prior import WHEN_FREE
from priors.ties import with_exact_ties

EARLIER = "earlier data"

Shapes = dict[str, tuple[int, ...]]


class Density:
    """The posterior of a bound model. Building it traces the model, and compiles nothing."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self.latent_shapes: Shapes = {}
        self.value_shapes: Shapes = {}
        self.reported_shapes: Shapes = {}
        self.discrete: dict[str, Discrete] = {}
        self.summation: Summation | None = None
        """How the discrete sites are summed out. `build_density` finds that."""
        self.notes = Notes()
        self.masked: list[str] = []
        self.has_angles = False
        jax.eval_shape(self._measure, np.zeros(len(binding.names)))
        self.size = sum(map(math.prod, self.latent_shapes.values()))

    def log_parts(self, position: Array, hyper: Array) -> tuple[Array, Array]:
        """The log prior, with its Jacobians, and the log likelihood. No constant is dropped."""
        return self.parts_of(self.run(position, hyper)[0], position, hyper)

    def parts_of(self, trace: Trace, position: Array, hyper: Array) -> tuple[Array, Array]:
        """`log_parts`, from a trace that was run at `position`."""
        free = self._split(position)
        log_prior = log_likelihood = jnp.zeros(())
        if self.discrete:
            assert self.summation is not None
            log_prior, log_likelihood = self.summation.log_parts(self.terms_at(position, hyper))
        for name, site in trace.items():
            if is_continuous(site):
                log_prior += chart_of(site["fn"]).log_jacobian(free[name])
            if site["type"] != "sample" or name in self.tied:
                continue
            if is_prior(site, self.binding.factors):
                log_prior += log_term(site)
            else:
                log_likelihood += log_term(site)
        return log_prior, log_likelihood

    def log_terms(self, groups: Iterable[Collection[str]], position: Array, hyper: Array) -> Array:
        """For each group of sites, the sum of their terms, without Jacobians."""
        trace, _ = self.run(position, hyper)
        terms = (
            [log_term(site) for name, site in trace.items() if name in sites] for sites in groups
        )
        return jnp.stack([sum(each, jnp.zeros(())) for each in terms])

    def quantities(self, position: Array, hyper: Array, given_data: bool = True) -> Array:
        """Every reported value, flattened in the order of `reported_shapes`."""
        binding, at = self.binding, (position, hyper, self.draw_codes(position, hyper, given_data))
        is_null = any(prior.fixed for prior in binding.priors)
        # A null puts mass on ties. That matters where it is averaged, or its draws are counted.
        if binding.unaveraged is not None or (is_null and binding.quantities):
            return with_exact_ties(self._quantities, *at)
        return self._quantities(*at)

    def _quantities(self, position: Array, hyper: Array, codes: Codes) -> Array:
        # A value that rounds to a bound is shown so. Its logarithm is then not finite, not wrong.
        return flatten(
            self.reported(*self.run_with(hyper, self.filler(position, codes, inner=False)))
        )

    @property
    def tied(self) -> Collection[str]:
        """The sample sites whose terms depend on discrete latent ones."""
        return self.summation.ties if self.summation else ()

    def tied_terms(
        self, names: Iterable[str], position: Array, hyper: Array, codes: Codes
    ) -> dict[str, Array]:
        trace, _ = self.run(position, hyper, codes)
        return {name: log_elements(trace[name]) for name in names}

    def terms_at(self, position: Array, hyper: Array) -> Terms:
        return partial(self.tied_terms, self.tied, position, hyper)

    def draw_codes(
        self, position: Array, hyper: Array, given_data: bool = True, key: Array | None = None
    ) -> Codes:
        """The discrete sites, given the others. With no key they are a function of the position."""
        if self.summation is None:
            return {}
        key = _key_of(position) if key is None else key
        return self.summation.draw(self.terms_at(position, hyper), key, given_data)

    def run(
        self, position: Array, hyper: Array, codes: Codes | None = None
    ) -> tuple[Trace, Replacer]:
        """Trace the model at a position. A discrete site with no codes takes some fixed value."""
        trace, replacer = self.run_with(hyper, self.filler(position, codes))
        for name, free in self._split(position).items():
            trace[name][FREE] = free
        return trace, replacer

    def observer(self, hyper: Array) -> Filler | None:
        """What gives observed sites other values than the model's own, if anything does."""
        return None

    def run_with(self, hyper: Array, fill: Filler) -> tuple[Trace, Replacer]:
        binding = self.binding
        trace, replacer = run_model(binding, hyper, fill, self.observer(hyper))
        if binding.earlier is not None:
            data, power = binding.earlier
            constants = {**binding.constants, **data}
            # Sites left out of a normalising density must not change the likelihood.
            earlier = replace(binding, constants=constants, only=None)
            sites = run_model(earlier, hyper, _from(trace))[0].values()
            terms = (
                log_term(s)
                for s in sites
                if s["type"] == "sample" and not is_prior(s, binding.factors)
            )
            trace[EARLIER] = factor(
                EARLIER, power.evaluate(replacer.scope) * sum(terms, jnp.zeros(()))
            )
        return trace, replacer

    def filler(
        self, position: Array, codes: Codes | None = None, inner: bool = True
    ) -> Callable[[Message], Any]:
        """The function that gives each latent site its constrained value at `position`."""
        given = self._split(position) | dict(codes or self._codes_in(position))

        def fill(site: Message) -> Any:
            name, step = site["name"], scan_step(site)
            if is_discrete(site) and name not in given:
                return at_origin(site)
            own = given[name] if step is None else jnp.asarray(given[name])[step]
            if is_discrete(site):
                own = own if step is None else jnp.reshape(own, site_shape(site))
                return site["infer"][SPAN].value(own)
            chart = chart_of(site["fn"])
            own = jnp.reshape(own, chart.free_shape(site_shape(site)))
            return chart.inner_value(own) if inner else chart.value(own)

        return fill

    def _split(self, position: Array) -> dict[str, Array]:
        """`position` may also be a list that is already cut into the sites' parts."""
        shapes = self.latent_shapes
        sizes = [math.prod(shape) for shape in shapes.values()]
        is_cut = isinstance(position, list) or not sizes
        pieces = list(position)[: len(sizes)] if is_cut else jax.lax.split(position, sizes)
        return dict(zip(shapes, map(jnp.reshape, pieces, shapes.values()), strict=True))

    def _codes_in(self, position: Array) -> Codes:
        """Such a list may go on with one code for each discrete site."""
        extra = position[len(self.latent_shapes) :] if isinstance(position, list) else ()
        pairs = zip(self.discrete.items(), extra, strict=False)
        return {name: jnp.broadcast_to(code, site.shape) for (name, site), code in pairs}

    def _measure(self, hyper: Array) -> None:
        trace, replacer = self.run_with(hyper, at_origin)
        self.notes = Notes.among(replacer.returned)
        for name, site in trace.items():
            if is_discrete(site):
                span, shape = site["infer"][SPAN], site["value"].shape
                self.discrete[name] = Discrete(span, shape, is_in_scan(site))
            elif is_latent(site):
                self.latent_shapes[name] = chart_of(site["fn"]).free_shape(jnp.shape(site["value"]))
                stored = self.stored(name)
                shape = jnp.shape(trace.get(stored.name, site)["value"])
                self.value_shapes[stored.name] = stored.shape(shape)
                self.has_angles |= is_circular(site["fn"].support)
            self.masked += [name] if is_latent(site) and np.ndim(counted(site)) else []
        reported = self.reported(trace, replacer)
        self.reported_shapes = {name: jnp.shape(value) for name, value in reported.items()}

    def stored(self, site: str) -> Stored:
        return self.notes.stored.get(site, Stored(site))

    def reported(self, trace: Trace, replacer: Replacer) -> dict[str, Any]:
        """The sites and derived quantities that go into the tables."""
        values = _site_values(trace)
        scope = replacer.scope | values
        if self.binding.internal:
            left_out = values if self.binding.unaveraged is None else self.binding.unaveraged
            values = {name: value for name, value in values.items() if name not in left_out} | {
                name: site["value"]
                for name, site in trace.items()
                if is_continuous(site) and not name.endswith(WHEN_FREE)
            }
        for name, prediction in self.binding.predictions.items():
            hyper = [replacer.given[varied] for varied in self.binding.names]
            seed = flatten({name: site["value"] for name, site in trace.items() if is_latent(site)})
            scope[name] = values[name] = predict(
                prediction, self.binding, trace, hyper, _from(trace), seed
            )
        for name, formula in self.binding.quantities.items():
            if name in values:
                raise StudyError(f"The quantity '{name}' has the name of a site. Rename it.")
            scope[name] = values[name] = jnp.asarray(formula.evaluate(scope), float)
        last = (self.binding.internal and self.binding.unaveraged) or ()
        ranks = {name: rank for rank, name in enumerate(self.binding.last, 1)}
        ranks |= {name: len(ranks) + 1 for name in values if ranks and name.startswith("(")}
        names = sorted(values, key=lambda name: (name in last, ranks.get(name, 0)))
        return {name: values[name] for name in names if name not in self.binding.exclude}


def _key_of(position: Array) -> Array:
    """A key from the position's bits. Whole numbers add up alike in any order, and on any device."""
    # Two programs that compute a position may differ in its last bits.
    rounded = jax.lax.reduce_precision(position, exponent_bits=11, mantissa_bits=36)
    bits = jax.lax.bitcast_convert_type(rounded, jnp.uint32).ravel()
    odd = np.random.default_rng(0).integers(2**32, size=(2, bits.size), dtype=np.uint32) | 1
    return jax.random.wrap_key_data((odd * bits).sum(1, dtype=jnp.uint32), impl="threefry2x32")


def _from(trace: Trace) -> Filler:
    """A filler that repeats a trace's latent values in another run of the model."""

    def fill(site: Message) -> Any:
        if site["name"] not in trace:
            return at_origin(site)
        step, value = scan_step(site), trace[site["name"]]["value"]
        if step is not None or jnp.shape(value) != site_shape(site):
            raise StudyError(
                f"The site '{site['name']}' follows the rows of the data, so the model cannot be "
                "run on other data with the same latent values."
            )
        return value

    return fill


def _site_values(trace: Trace) -> dict[str, Any]:
    return {
        name: site["value"]
        for name, site in trace.items()
        if site["type"] == "deterministic" or (is_latent(site) and PART_OF not in site["infer"])
    }


def flatten(values: dict[str, Any]) -> Array:
    return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(jnp.asarray(v)) for v in values.values())])
