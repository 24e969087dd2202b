"""A model with its data and replacement priors: everything that one compilation depends on."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from numpyro import handlers
from numpyro.distributions import biject_to

from priors.errors import StudyError
from priors.interception import Message, intercepted
from priors.prior import Formula, Prior, named_parameters
from priors.replacement import Replacer, Shapes
from priors.reshaping import unmasked

Trace = dict[str, Message]
Filler = Callable[[Message], Any]


@dataclass(frozen=True, eq=False)
class Binding:
    """A model structure. The numbers in `names` arrive at run time, as the vector `hyper`.

    `constants` holds the data and every other value that is known when the model is compiled.
    `shapes` has the shape of each site that a prior targets. `padded` names the latent sites
    whose masked elements affect nothing.
    """

    model: Callable[..., Any]
    constants: Mapping[str, Any]
    names: tuple[str, ...] = ()
    priors: tuple[Prior, ...] = ()
    shapes: Shapes = field(default_factory=dict)
    quantities: Mapping[str, Formula] = field(default_factory=dict)
    exclude: frozenset[str] = frozenset()
    factors: Mapping[str, str] = field(default_factory=dict)
    padded: frozenset[str] = frozenset()

    def run(self, hyper: Any, fill: Filler) -> tuple[Trace, Replacer]:
        """Run the model once; `fill` gives the value of each latent site."""
        given = {**self.constants, **{name: hyper[i] for i, name in enumerate(self.names)}}
        parameters = named_parameters(self.model)
        defaults = {k: v for k, v in parameters.items() if v is not inspect.Parameter.empty}
        if not takes_any_keyword(self.model):
            arguments = {name: value for name, value in given.items() if name in parameters}
        else:
            arguments = given
        replacer = Replacer(self.priors, self.shapes, defaults | given)

        def substitute(site: Message) -> Any:
            _refuse_unsupported(site)
            if is_latent(site) and site["name"] in self.padded:
                # Without a density these elements would wander for ever; with one they sum out.
                site["fn"] = unmasked(site["fn"])
            return fill(site) if is_latent(site) else None

        with intercepted(replacer):
            model = handlers.substitute(self.model, substitute_fn=substitute)
            return handlers.trace(model).get_trace(**arguments), replacer


def takes_any_keyword(model: Callable[..., Any]) -> bool:
    parameters = inspect.signature(model).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def is_latent(site: Message) -> bool:
    return bool(site["type"] == "sample" and not site["is_observed"])


def site_shape(site: Message) -> tuple[int, ...]:
    return tuple(site["fn"].shape(site["kwargs"]["sample_shape"]))


def at_origin(site: Message) -> Any:
    """A filler that puts every site at the origin of its unconstrained space."""
    transform = biject_to(site["fn"].support)
    return transform(jnp.zeros(transform.inverse_shape(site_shape(site))))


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
