"""A model with its data and replacement priors: everything that one compilation depends on."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import handlers

from priors.charts import chart_of
from priors.errors import StudyError
from priors.interception import Message, intercepted
from priors.mending import mending
from priors.precision import in_a_precision_that_works, in_precision, with_tolerant_density
from priors.prior import Bound, Formula, Prior
from priors.replacement import Replacer, Shapes
from priors.reshaping import unmasked
from priors.signatures import call_by_name, named_parameters, takes_any_keyword

Trace = dict[str, Message]
Filler = Callable[[Message], Any]


# The name of the quantity that is 1 where the counted part of a hypothesis holds.
COUNTED = "(condition)"
# The key, in an observed site, of the names of the data that it observes unchanged.
ARGUMENTS = "arguments"


@dataclass(frozen=True, eq=False)
class Binding:
    """A model structure. The numbers in `names` arrive at run time, as the vector `hyper`."""

    model: Callable[..., Any]
    constants: Mapping[str, Any]
    """The data, and every other value that is known when the model is compiled."""
    names: tuple[str, ...] = ()
    priors: tuple[Prior, ...] = ()
    shapes: Shapes = field(default_factory=dict)
    """The shapes of the sites as the model has them."""
    quantities: Mapping[str, Formula] = field(default_factory=dict)
    exclude: frozenset[str] = frozenset()
    factors: Mapping[str, str] = field(default_factory=dict)
    bounds: tuple[Bound, ...] = ()
    padded: frozenset[str] = frozenset()
    """The latent sites whose masked elements affect nothing."""
    only: frozenset[str] | None = None
    """If given, every other sample site is left out of the density."""
    earlier: tuple[Mapping[str, Any], Formula] | None = None
    """Other data and a power: their likelihood, raised to it, is a factor of the prior."""
    predictions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    internal: bool = False
    """Whether only evidence is wanted, so that the latent sites are all there is to watch."""

    def run(self, hyper: Any, fill: Filler) -> tuple[Trace, Replacer]:
        """Run the model once; `fill` gives the value of each latent site."""
        given = {**self.constants, **{name: hyper[i] for i, name in enumerate(self.names)}}
        run = partial(self._run, given, fill, jax.enable_x64.value)
        trace, replacer = in_a_precision_that_works(run)
        for site in trace.values():
            if site["type"] == "sample":
                site["fn"] = with_tolerant_density(in_precision(site["fn"]))
            site["value"] = in_precision(site["value"])
        return trace, replacer

    def _run(self, given: dict[str, Any], fill: Filler, is_x64: bool) -> tuple[Trace, Replacer]:
        """`is_x64` is the caller's precision, which may be higher than the one now in force."""
        given, exact = in_precision(given), {}
        parameters = named_parameters(self.model)
        defaults = {k: v for k, v in parameters.items() if v is not inspect.Parameter.empty}
        takes_all = takes_any_keyword(self.model)
        arguments = {k: v for k, v in given.items() if takes_all or k in parameters}
        replacer = Replacer(self.priors, self.bounds, self.shapes, defaults | given)

        def is_kept(site: Message) -> bool:
            return self.only is None or site["type"] != "sample" or site["name"] in self.only

        def substitute(site: Message) -> Any:
            _refuse_unsupported(site)
            if not is_latent(site):
                return None
            if site["name"] in self.padded:
                # Without a density these elements would wander for ever; with one they sum out.
                site["fn"] = unmasked(site["fn"])
            with jax.enable_x64(is_x64):
                exact[site["name"]] = fill(site) if is_kept(site) else at_origin(site)
            return in_precision(exact[site["name"]])

        with intercepted(replacer), mending():
            model = partial(call_by_name, self.model, arguments)
            trace = handlers.trace(handlers.substitute(model, substitute_fn=substitute)).get_trace()
        for name, site in trace.items():
            if site.get("is_observed"):
                site[ARGUMENTS] = [key for key, value in given.items() if value is site["value"]]
            elif is_x64 != jax.enable_x64.value and not site.get("_control_flow_done"):
                site["value"] = exact.get(name, site["value"])
        return {name: site for name, site in trace.items() if is_kept(site)}, replacer


def is_latent(site: Message) -> bool:
    return bool(site["type"] == "sample" and not site["is_observed"])


def site_shape(site: Message) -> tuple[int, ...]:
    return tuple(site["fn"].shape(site["kwargs"]["sample_shape"]))


def at_origin(site: Message) -> Any:
    """A filler that puts every site at the origin of its unconstrained space."""
    chart = chart_of(site["fn"])
    return chart.value(jnp.zeros(chart.free_shape(site_shape(site))))


def _refuse_unsupported(site: Message) -> None:
    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise StudyError(
            f"The plate '{site['name']}' is subsampled, which makes the density random. "
            "Remove its subsample_size."
        )
    if is_latent(site) and site["fn"].support.is_discrete:
        raise StudyError(
            f"The site '{site['name']}' is a discrete latent variable, which gradient-based chains "
            "cannot sample. If it is data, pass it in; otherwise sum it out, for example with "
            "numpyro.distributions.Mixture."
        )
