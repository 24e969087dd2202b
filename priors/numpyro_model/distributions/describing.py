"""Take distributions apart: to write them out for a reader, and to check their parameters."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from priors.numpyro_model.distributions.mending import Truncation
from priors.numpyro_model.distributions.reshaping import Elements, components, layers
from priors.numpyro_model.distributions.supports import bounds

_COMPOSED = ("Mixture", "Ordered", "LKJCholeskyCov")
_NUMBERS = (jax.Array, np.ndarray, np.number, int, float)

Template = tuple[str, list[Any]]
"""A text such as "Normal({}, {})", and the arrays that fill it."""


def _parameters(fn: Distribution) -> dict[str, Any]:
    """The parameters as given, without those that NumPyro derives on demand."""
    given = {name: vars(fn)[name] for name in fn.arg_constraints if vars(fn).get(name) is not None}
    if isinstance(fn, dist.InverseGamma | dist.LogNormal):
        return {name: getattr(fn, name) for name in fn.arg_constraints}
    return given


def template(fn: Distribution) -> Template:
    """Parameters stand where the constructor takes them, or else with their keywords."""
    if any(getattr(layer, "_mask", None) is False for layer in layers(fn)):
        return "flat", []
    fn = layers(fn)[-1]
    if isinstance(fn, Elements):
        return template(fn.base_dist)
    if isinstance(fn, dist.ImproperUniform):
        return "flat", []
    name, given = family_name(fn), _as_constructed(fn)
    if isinstance(fn, Truncation):
        ends = zip(("low", "high"), bounds(fn.support), strict=True)
        limits = {end: bound for end, bound in ends if bound is not None}
        return _call("Truncated", [template(fn.base_dist), *_slots(limits, [])])
    if isinstance(fn, dist.TransformedDistribution) and name == "Transformed":
        return _call(name, [template(fn.base_dist), *map(_transform, fn.transforms)])
    if name == "Folded" and _is_centred_t(base := layers(fn.base_dist)[-1]):
        return "HalfStudentT({}, {})", [base.df, base.scale]
    if name == "Folded" or "base_dist" in _arguments(fn):
        return _call(name, [template(fn.base_dist), *_slots(given, [])])
    if name.startswith(_COMPOSED):
        return _call(name, [*_slots(given, list(given)), *map(template, components(fn))])
    if not given:
        return _opaque(name, getattr(fn, "parents", list(vars(fn).values())))
    return _call(name, _slots(given, list(_arguments(fn))))


def family_name(fn: Distribution) -> str:
    return type(layers(fn)[-1]).__name__.lstrip("_").removesuffix("Distribution")


def _opaque(name: str, parts: list[Any]) -> Template:
    """For a family whose parameters cannot be told apart. A NaN that depends on all stands in."""
    traced = (leaf for leaf in jax.tree.leaves(parts) if isinstance(leaf, jax.core.Tracer))
    return f"{name}({{}})", [sum(map(jnp.sum, traced), jnp.nan)]


def _is_centred_t(fn: Distribution) -> bool:
    is_known = isinstance(fn, dist.StudentT) and not isinstance(fn.loc, jax.core.Tracer)
    return is_known and not np.any(fn.loc)


def _arguments(instance: Any) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(type(instance).__init__).parameters.items())[1:])


def _as_constructed(fn: Distribution) -> dict[str, Any]:
    """NumPyro keeps some parameters only in another form, and others in two."""
    given, arguments = _parameters(fn), _arguments(fn)
    for name in fn.arg_constraints.keys() & arguments.keys() - given.keys():
        if arguments[name].default is inspect.Parameter.empty:
            with suppress(AttributeError, NotImplementedError):
                given[name] = getattr(fn, name)
    if given.keys() & {"covariance_matrix", "precision_matrix", "scale_matrix", "rate_matrix"}:
        given.pop("scale_tril", None)
    names = (name for name in dict.fromkeys([*arguments, *given]) if name in given)
    return {name: given[name] for name in names if isinstance(given[name], _NUMBERS)}


def _slots(given: dict[str, Any], order: list[str]) -> list[Template]:
    names = list(given)
    return [
        ("{}" if names[: i + 1] == order[: i + 1] else f"{name}={{}}", [given[name]])
        for i, name in enumerate(names)
    ]


def _transform(transform: Any) -> Template:
    order = list(_arguments(transform))
    given = {k: vars(transform)[k] for k in order if isinstance(vars(transform).get(k), _NUMBERS)}
    return _call(type(transform).__name__.lstrip("_"), _slots(given, order))


def _call(name: str, parts: list[Template]) -> Template:
    arrays = [array for _, own in parts for array in own]
    return f"{name}({', '.join(text for text, _ in parts)})", arrays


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
            # A user who stated quantiles never saw the parameters that were solved for.
            text = vars(fn).get("requirement", f"the {parameter} of {name} must be {wanted}")
            yield text, jnp.all(met)
    if not constraints.is_dependent(fn.support):
        low, high = bounds(fn.support)
        if low is not None and high is not None and not fn.support.is_discrete:
            yield f"the lower bound of {name} must be below its upper bound", jnp.all(low < high)
    for component in components(fn):
        yield from requirements(component)
