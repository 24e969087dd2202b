"""Run a bound model once, with given values for its latent sites, and keep its trace."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from numpyro import handlers
from numpyro.distributions import Normal

from priors.binding import Binding
from priors.errors import StudyError
from priors.numpyro_model.charts import chart_of
from priors.numpyro_model.discrete.spans import SPAN, USUAL_CODE, is_discrete, span_of
from priors.numpyro_model.distributions.mending import mending
from priors.numpyro_model.distributions.precision import (
    in_a_precision_that_works,
    in_precision,
    with_tolerant_density,
)
from priors.numpyro_model.distributions.reshaping import unmasked
from priors.numpyro_model.interception import Message, intercepted, is_in_scan
from priors.numpyro_model.replacement import PART_OF, Replacer
from priors.signatures import call_by_name, named_parameters, takes_any_keyword

Trace = dict[str, Message]
Filler = Callable[[Message], Any]


# The key, in an observed site, of the names of the data that it observes unchanged.
ARGUMENTS = "arguments"
# Discrete sites are drawn by the position, so a model with no other latent site is given this one.
SEED = "(seed)"


def run_model(
    binding: Binding, hyper: Any, fill: Filler, observe: Filler | None = None
) -> tuple[Trace, Replacer]:
    """Run the model once; `fill` gives the value of each latent site. `observe` may give an
    observed site another value than the model's, which None leaves."""
    given = {**binding.constants, **{name: hyper[i] for i, name in enumerate(binding.names)}}
    run = partial(_run, binding, given, fill, observe, jax.enable_x64.value)
    trace, replacer = in_a_precision_that_works(run)
    for site in trace.values():
        if site["type"] == "sample":
            site["fn"] = with_tolerant_density(in_precision(site["fn"]))
        site["value"] = in_precision(site["value"])
    return trace, replacer


def _run(
    binding: Binding, given: dict[str, Any], fill: Filler, observe: Filler | None, is_x64: bool
) -> tuple[Trace, Replacer]:
    """`is_x64` is the caller's precision, which may be higher than the one now in force."""
    given, exact, stated = in_precision(given), {}, {}
    parameters = named_parameters(binding.model)
    defaults = {k: v for k, v in parameters.items() if v is not inspect.Parameter.empty}
    takes_all = takes_any_keyword(binding.model)
    arguments = {k: v for k, v in given.items() if takes_all or k in parameters}
    replacer = Replacer(binding, defaults | given)

    def is_kept(site: Message) -> bool:
        return binding.only is None or site["type"] != "sample" or site["name"] in binding.only

    def substitute(site: Message) -> Any:
        _refuse_unsupported(site)
        if observe is not None and site["type"] == "sample" and site["is_observed"]:
            stated[site["name"]] = site["value"]
            return in_precision(observe(site))
        if not is_latent(site):
            return None
        if site["fn"].support.is_discrete:
            site["infer"] = site["infer"] | {SPAN: span_of(site["name"], site["fn"])}
        if site["name"] in binding.padded:
            # Without a density these elements would wander for ever; with one they sum out.
            site["fn"] = unmasked(site["fn"])
        with jax.enable_x64(is_x64):
            exact[site["name"]] = fill(site) if is_kept(site) else at_origin(site)
        return in_precision(exact[site["name"]])

    filling = handlers.substitute(substitute_fn=substitute)
    with intercepted(replacer), mending(), handlers.trace() as trace, filling:
        replacer.returned = call_by_name(binding.model, arguments)
        if any(map(is_discrete, trace.values())) and not any(map(is_continuous, trace.values())):
            numpyro.sample(SEED, Normal(), infer={PART_OF: SEED})
    for name, site in trace.items():
        if site.get("is_observed"):
            own = stated.get(name, site["value"])
            site[ARGUMENTS] = [key for key, value in given.items() if value is own]
        elif is_x64 != jax.enable_x64.value and not is_in_scan(site):
            site["value"] = exact.get(name, site["value"])
    return {name: site for name, site in trace.items() if is_kept(site)}, replacer


def is_latent(site: Message) -> bool:
    return bool(site["type"] == "sample" and not site["is_observed"])


def is_continuous(site: Message) -> bool:
    """Whether it is a latent site that the position holds."""
    return is_latent(site) and not is_discrete(site)


def site_shape(site: Message) -> tuple[int, ...]:
    return tuple(site["fn"].shape(site["kwargs"]["sample_shape"]))


def at_origin(site: Message) -> Any:
    """A filler that puts every site at the origin of its unconstrained space."""
    if is_discrete(site):
        return jnp.broadcast_to(site["infer"][SPAN].value(USUAL_CODE), site_shape(site))
    chart = chart_of(site["fn"])
    return chart.value(jnp.zeros(chart.free_shape(site_shape(site))))


def _refuse_unsupported(site: Message) -> None:
    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise StudyError(
            f"The plate '{site['name']}' is subsampled, which makes the density random. "
            "Remove its subsample_size."
        )
