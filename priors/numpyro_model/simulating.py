"""A model whose observations arrive at run time, so that one compilation fits any data set."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from priors.isolation import isolated
from priors.linear import Shapes
from priors.model import Model
from priors.numpyro_model.density import Density
from priors.numpyro_model.discrete.planning import plan_summation
from priors.numpyro_model.interception import Message, at_step
from priors.numpyro_model.model import NumPyroModel
from priors.numpyro_model.replacement import Replacer
from priors.numpyro_model.running import Filler, Trace
from priors.simulated import cut


def density_of(model: Model) -> Density:
    assert isinstance(model, NumPyroModel)
    return model.density


def as_observed(values: Any, site: Message) -> Any:
    """Counts and codes may serve as indices. A placeholder of whole numbers must round nothing."""
    support = site["fn"].support
    is_whole = support is not None and not constraints.is_dependent(support) and support.is_discrete
    return jnp.asarray(values).astype(int if is_whole else float)


class Observing(Density):
    """A density in which these sites have other `values` than the model gives them."""

    def __init__(self, plain: Density, values: Mapping[str, Any], wanted: Collection[str]) -> None:
        """Only the `wanted` sites are reported."""
        vars(self).update(vars(plain))
        self.values = values
        self.reported_shapes = {k: v for k, v in plain.reported_shapes.items() if k in wanted}

    def values_at(self, hyper: Any) -> Mapping[str, Any]:
        return self.values

    def observer(self, hyper: Any) -> Filler:
        values = self.values_at(hyper)

        def observe(site: Message) -> Any:
            own = values.get(site["name"])
            return None if own is None else as_observed(at_step(own, site), site)

        return observe

    def reported(self, trace: Trace, replacer: Replacer) -> dict[str, Any]:
        everything = super().reported(trace, replacer)
        return {name: everything[name] for name in self.reported_shapes}


class _AtRunTime(Observing):
    def values_at(self, hyper: Any) -> Mapping[str, Any]:
        flat = jnp.asarray(hyper[len(self.binding.names) :])
        return cut(flat, {site: each.shape for site, each in self.values.items()})


def for_any_data(
    model: Model, shapes: Shapes, wanted: Collection[str], example: np.ndarray
) -> Model:
    """The model whose `hyper` goes on with the flat values of these observed sites, as `example`
    does. It reports only the `wanted` sites."""
    plain, count = density_of(model), len(model.names)
    values = cut(example[count:], shapes)
    density = _AtRunTime(plain, values, wanted)
    if density.discrete:
        # The summation is proved on trial values, and placeholders may be too plain to prove it.
        with jax.enable_x64(True), isolated():
            density.summation = plan_summation(Observing(plain, values, wanted), example[:count])
    assert isinstance(model, NumPyroModel)
    return model.with_density(
        density, (*model.names, *(f"(observation {i})" for i in range(len(example) - count)))
    )
