"""Pure functions of (position, hyperparameters) for one model structure.

A position is one flat vector with the unconstrained values of all latent sites.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import biject_to

from priors.binding import Binding, Trace, at_origin, is_latent, site_shape
from priors.errors import StudyError
from priors.interception import Message
from priors.replacement import PART_OF, Replacer
from priors.supports import elementary
from priors.terms import counted, is_prior, log_term

REJECTION_TRIES = 32

Shapes = dict[str, tuple[int, ...]]


class Density:
    """The posterior of a bound model. Building it traces the model, and compiles nothing."""

    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self.latent_shapes: Shapes = {}
        self.reported_shapes: Shapes = {}
        self.reportable: list[str] = []
        self.masked: list[str] = []
        jax.eval_shape(self._measure, np.zeros(len(binding.names)))
        self.size = sum(map(math.prod, self.latent_shapes.values()))

    def log_parts(self, position: Array, hyper: Array) -> tuple[Array, Array]:
        """The log prior, with its Jacobians, and the log likelihood. No constant is dropped."""
        return self.parts_of(self.run(position, hyper)[0], position)

    def parts_of(self, trace: Trace, position: Array) -> tuple[Array, Array]:
        """`log_parts`, from a trace that was run at `position`."""
        free = self._unflatten(position)
        log_prior = log_likelihood = jnp.zeros(())
        for name, site in trace.items():
            if site["type"] != "sample":
                continue
            if is_latent(site):
                transform = biject_to(site["fn"].support)
                value = jnp.reshape(site["value"], transform.forward_shape(free[name].shape))
                log_prior += jnp.sum(transform.log_abs_det_jacobian(free[name], value))
            if is_prior(site, self.binding.factors):
                log_prior += log_term(site)
            else:
                log_likelihood += log_term(site)
        return log_prior, log_likelihood

    def log_terms(self, sites: Collection[str], position: Array, hyper: Array) -> Array:
        """The sum of some sites' terms, without Jacobians."""
        trace, _ = self.run(position, hyper)
        return sum((log_term(site) for name, site in trace.items() if name in sites), jnp.zeros(()))

    def quantities(self, position: Array, hyper: Array) -> Array:
        """Every reported value, flattened in the order of `reported_shapes`."""
        return _flatten(self.reported(*self.run(position, hyper)))

    def draw_prior(self, key: Array, fallback: Array, hyper: Array) -> Array:
        """A position from the prior. Sites that cannot be drawn take theirs from `fallback`."""
        from_fallback = self.filler(fallback)

        def fill(site: Message) -> Any:
            site_key = jax.random.fold_in(key, list(self.latent_shapes).index(site["name"]))
            if (step := site["infer"].get("_scan_current_index")) is not None:
                site_key = jax.random.fold_in(site_key, step)
            return _draw(site, site_key, from_fallback(site))

        trace, _ = self.binding.run(hyper, fill)
        sites = {name: trace[name] for name in self.latent_shapes}
        return _flatten({k: biject_to(s["fn"].support).inv(s["value"]) for k, s in sites.items()})

    def run(self, position: Array, hyper: Array) -> tuple[Trace, Replacer]:
        """Trace the model at a position."""
        return self.binding.run(hyper, self.filler(position))

    def filler(self, position: Array) -> Callable[[Message], Any]:
        """The function that gives each latent site its constrained value at `position`."""
        free = self._unflatten(position)

        def fill(site: Message) -> Any:
            step = site["infer"].get("_scan_current_index")
            own = free[site["name"]] if step is None else free[site["name"]][step]
            transform = biject_to(site["fn"].support)
            return transform(own.reshape(transform.inverse_shape(site_shape(site))))

        return fill

    def _unflatten(self, position: Array) -> dict[str, Array]:
        shapes = self.latent_shapes
        sizes = [math.prod(shape) for shape in shapes.values()]
        pieces = jax.lax.split(position, sizes) if sizes else []
        return dict(zip(shapes, map(jnp.reshape, pieces, shapes.values()), strict=True))

    def _measure(self, hyper: Array) -> None:
        trace, replacer = self.binding.run(hyper, at_origin)
        for name, site in trace.items():
            if is_latent(site):
                transform = biject_to(site["fn"].support)
                self.latent_shapes[name] = tuple(transform.inverse_shape(jnp.shape(site["value"])))
                self.masked += [name] if np.ndim(counted(site)) else []
        self.reportable = [*_site_values(trace), *self.binding.quantities]
        reported = self.reported(trace, replacer)
        self.reported_shapes = {name: jnp.shape(value) for name, value in reported.items()}

    def reported(self, trace: Trace, replacer: Replacer) -> dict[str, Any]:
        """The sites and derived quantities that go into the tables."""
        values = _site_values(trace)
        scope = replacer.scope | values
        for name, formula in self.binding.quantities.items():
            if name in values:
                raise StudyError(f"The quantity '{name}' has the name of a site. Rename it.")
            scope[name] = values[name] = jnp.asarray(formula.evaluate(scope), float)
        return {name: value for name, value in values.items() if name not in self.binding.exclude}


def _site_values(trace: Trace) -> dict[str, Any]:
    return {
        name: site["value"]
        for name, site in trace.items()
        if site["type"] == "deterministic" or (is_latent(site) and PART_OF not in site["infer"])
    }


def _flatten(values: dict[str, Any]) -> Array:
    return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(jnp.asarray(v)) for v in values.values())])


def _draw(site: Message, key: Array, fallback: Array) -> Any:
    fn = site["fn"]
    try:
        return fn.sample(key, site["kwargs"]["sample_shape"])
    except (NotImplementedError, ImportError):
        pass
    # A truncated family with no inverse CDF is drawn by rejection from the family under it.
    base = fn
    while hasattr(base, "base_dist"):
        base = base.base_dist
    try:
        tries = base.expand(fallback.shape).sample(key, (REJECTION_TRIES,))
        inside = jnp.broadcast_to(elementary(fn.support)(tries), tries.shape)
    except (NotImplementedError, ImportError, ValueError):
        return fallback
    first = jnp.take_along_axis(tries, inside.argmax(0)[None], 0)[0]
    return jnp.where(inside.any(0), first, fallback)
