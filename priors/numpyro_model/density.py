"""Pure functions of (position, hyperparameters) for one model structure.

A position is one flat vector with the unconstrained values of all latent sites.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from priors.binding import Binding
from priors.errors import StudyError
from priors.numpyro_model.charts import chart_of
from priors.numpyro_model.distributions.supports import is_circular
from priors.numpyro_model.interception import Message
from priors.numpyro_model.predictions import predict
from priors.numpyro_model.replacement import PART_OF, Replacer, factor
from priors.numpyro_model.running import Filler, Trace, at_origin, is_latent, run_model, site_shape
from priors.numpyro_model.terms import FREE, counted, is_prior, log_term

EARLIER = "earlier data"

Shapes = dict[str, tuple[int, ...]]


class Density:
    """The posterior of a bound model. Building it traces the model, and compiles nothing."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self.latent_shapes: Shapes = {}
        self.reported_shapes: Shapes = {}
        self.masked: list[str] = []
        self.has_angles = False
        jax.eval_shape(self._measure, np.zeros(len(binding.names)))
        self.size = sum(map(math.prod, self.latent_shapes.values()))

    def log_parts(self, position: Array, hyper: Array) -> tuple[Array, Array]:
        """The log prior, with its Jacobians, and the log likelihood. No constant is dropped."""
        return self.parts_of(self.run(position, hyper)[0], position)

    def parts_of(self, trace: Trace, position: Array) -> tuple[Array, Array]:
        """`log_parts`, from a trace that was run at `position`."""
        free = self._split(position)
        log_prior = log_likelihood = jnp.zeros(())
        for name, site in trace.items():
            if site["type"] != "sample":
                continue
            if is_latent(site):
                log_prior += chart_of(site["fn"]).log_jacobian(free[name])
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

    def quantities(self, position: Array, hyper: Array) -> Array:
        """Every reported value, flattened in the order of `reported_shapes`."""
        # A value that rounds to a bound is shown so. Its logarithm is then not finite, not wrong.
        return flatten(self.reported(*self._run(hyper, self.filler(position, inner=False))))

    def run(self, position: Array, hyper: Array) -> tuple[Trace, Replacer]:
        """Trace the model at a position."""
        trace, replacer = self._run(hyper, self.filler(position))
        for name, free in self._split(position).items():
            trace[name][FREE] = free
        return trace, replacer

    def _run(self, hyper: Array, fill: Filler) -> tuple[Trace, Replacer]:
        binding = self.binding
        trace, replacer = run_model(binding, hyper, fill)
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

    def filler(self, position: Array, inner: bool = True) -> Callable[[Message], Any]:
        """The function that gives each latent site its constrained value at `position`."""
        free = self._split(position)

        def fill(site: Message) -> Any:
            step = site["infer"].get("_scan_current_index")
            own = free[site["name"]] if step is None else free[site["name"]][step]
            chart = chart_of(site["fn"])
            own = jnp.reshape(own, chart.free_shape(site_shape(site)))
            return chart.inner_value(own) if inner else chart.value(own)

        return fill

    def _split(self, position: Array) -> dict[str, Array]:
        """`position` may also be a list that is already cut into the sites' parts."""
        shapes = self.latent_shapes
        sizes = [math.prod(shape) for shape in shapes.values()]
        is_cut = isinstance(position, list) or not sizes
        pieces = list(position) if is_cut else jax.lax.split(position, sizes)
        return dict(zip(shapes, map(jnp.reshape, pieces, shapes.values()), strict=True))

    def _measure(self, hyper: Array) -> None:
        trace, replacer = self._run(hyper, at_origin)
        for name, site in trace.items():
            if is_latent(site):
                self.latent_shapes[name] = chart_of(site["fn"]).free_shape(jnp.shape(site["value"]))
                self.has_angles |= is_circular(site["fn"].support)
                self.masked += [name] if np.ndim(counted(site)) else []
        reported = self.reported(trace, replacer)
        self.reported_shapes = {name: jnp.shape(value) for name, value in reported.items()}

    def reported(self, trace: Trace, replacer: Replacer) -> dict[str, Any]:
        """The sites and derived quantities that go into the tables."""
        values = _site_values(trace)
        scope = replacer.scope | values
        if self.binding.internal:
            values = {name: site["value"] for name, site in trace.items() if is_latent(site)}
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
        return {name: value for name, value in values.items() if name not in self.binding.exclude}


def _from(trace: Trace) -> Filler:
    """A filler that repeats a trace's latent values in another run of the model."""

    def fill(site: Message) -> Any:
        if site["name"] not in trace:
            return at_origin(site)
        step, value = site["infer"].get("_scan_current_index"), trace[site["name"]]["value"]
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
