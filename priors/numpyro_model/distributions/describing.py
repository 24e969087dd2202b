"""Take distributions apart: to write them out for a reader, and to check their parameters."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from priors.numpyro_model.distributions.reshaping import Elements, components, layers
from priors.numpyro_model.distributions.supports import bounds

SHOWN_VALUES = 6
_COMPOSED = ("Mixture", "Truncated", "Ordered", "LKJCholeskyCov")


def _parameters(fn: Distribution) -> dict[str, Any]:
    """The parameters as given, without those that NumPyro derives on demand."""
    given = {name: vars(fn)[name] for name in fn.arg_constraints if vars(fn).get(name) is not None}
    if isinstance(fn, dist.InverseGamma | dist.LogNormal):
        return {name: getattr(fn, name) for name in fn.arg_constraints}
    return given


def template(fn: Distribution) -> tuple[str, list[Any]]:
    """A text such as "Normal({}, {})", and the arrays that fill it."""
    if any(getattr(layer, "_mask", None) is False for layer in layers(fn)):
        return "flat", []
    fn = layers(fn)[-1]
    if isinstance(fn, Elements):
        return template(fn.base_dist)
    if isinstance(fn, dist.ImproperUniform):
        return "flat", []
    arrays = list(_parameters(fn).values())
    slots, name = ["{}"] * len(arrays), type(fn).__name__.lstrip("_")
    if not arrays and name == "Truncated":
        arrays = [bound for bound in bounds(fn.support) if bound is not None]
        slots = ["{}"] * len(arrays)
    if not arrays and hasattr(fn, "written_elsewhere"):
        return f"{name}(…)", []
    if name.endswith("Distribution") or name.startswith(_COMPOSED):
        for text, values in map(template, components(fn)):
            slots.append(text)
            arrays += values
    return f"{name.removesuffix('Distribution')}({', '.join(slots)})", arrays


def fill(text: str, values: Sequence[np.ndarray | None]) -> str:
    """Write values into a template. None stands for one that depends on other sites."""

    def written(value: np.ndarray | None) -> str:
        if value is None:
            return "…"
        if value.size and (value == value.flat[0]).all():
            return f"{float(value.flat[0]):.6g}"
        if value.ndim == 1 and value.size <= SHOWN_VALUES:
            return f"[{', '.join(f'{x:.6g}' for x in value)}]"
        return f"[{' by '.join(map(str, value.shape))} values]"

    return text.format(*map(written, values))


def requirements(fn: Distribution) -> Iterator[tuple[str, Any]]:
    """Each condition on the parameters of `fn` and its parts, with whether it is met."""
    name = type(fn).__name__.lstrip("_")
    for parameter, value in _parameters(fn).items():
        constraint = fn.arg_constraints[parameter]
        if not constraints.is_dependent(constraint):
            wanted = (
                str(constraint).partition("(")[0].lower().replace("independentconstraint", "valid")
            )
            met = constraint(jnp.asarray(value))
            yield f"the {parameter} of {name} must be {wanted}", jnp.all(met)
    if not constraints.is_dependent(fn.support):
        low, high = bounds(fn.support)
        if low is not None and high is not None and not fn.support.is_discrete:
            yield f"the lower bound of {name} must be below its upper bound", jnp.all(low < high)
    for component in components(fn):
        yield from requirements(component)
