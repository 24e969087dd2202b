"""A PyMC model as a function that makes NumPyro's statements. Its arguments are the `pm.Data`."""

import inspect
import keyword
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
import numpyro
import pymc as pm
import pytensor
from numpyro.distributions import Distribution
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable, clone_get_equiv
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType

from priors.errors import StudyError
from priors.model import AxisNames, Labels
from priors.numpyro_model.distributions.reshaping import spread_over
from priors.numpyro_model.notes import Notes
from priors.numpyro_model.replacement import PART_OF
from priors.pymc_model.backend import is_traced
from priors.pymc_model.derived import Image, Sampler, derived_named
from priors.pymc_model.graphs import Known, evaluate, inputs_of, rewritten
from priors.pymc_model.reading import Presentation, Reader, Statement

# What Bambi adds to the name of a column, to name its dimension.
_BAMBI_ENDING = re.compile(r"(__factor|__expr|_reduced)?_dim$")


class Translation:
    """It copies what it needs, so it stays as it is when the model's data are set anew.

    `arguments` are further shared variables that may be given other values.
    """

    def __init__(
        self,
        model: pm.Model,
        shown: Presentation,
        arguments: Mapping[str, SharedVariable],
        derived: Collection[str] = (),
    ) -> None:
        # Pickled first and in order, the nodes need no deep recursion.
        self._nodes: list[Any] = []
        shared = {**data_of(model), **arguments}
        self.inputs = {name: variable.type(name) for name, variable in shared.items()}
        self.defaults = {name: default_of(variable) for name, variable in shared.items()}
        self.__signature__ = inspect.Signature(list(as_parameters(self.defaults)))
        reader = Reader(model, shown, derived)
        statements = list(reader.statements())
        self.origins = {s.name: (s.variable, s.source) for s in statements}
        """For `checking`, which drops them: they are parts of the caller's model."""
        given = reader.values | {shared[name]: each for name, each in self.inputs.items()}
        self.statements = _in_order(_detached(statements, given | _lengths(model, given)))
        for statement in self.statements:
            draws = [statement.density.draw.draw] if statement.density else []
            self._nodes += toposort([*jax.tree.leaves(statement.graphs), *draws])
        stored = {s.name: s.stored for s in statements if s.stored}
        prior_of = {name: own for name, (own, _) in shown.hidden.items() if own != name}
        self.notes = Notes(*_labels(model), stored, prior_of, shown.source or _written(model))
        self.versions = versions(bool(shown.source))

    def __call__(self, **data: Any) -> Notes:
        known = self.data_at(data)
        for statement in self.statements:
            known[statement.gives] = _state(statement, known)
        return self.notes

    def data_at(self, data: Mapping[str, Any]) -> Known:
        """The values that are known before any statement is made."""
        given = self.defaults | dict(data)
        known = {each: _fitted(given[name], each) for name, each in self.inputs.items()}
        # The density of a partly missing vector needs the observed part, which comes later.
        for statement in (each for each in self.statements if each.role == "observed"):
            known[statement.gives] = evaluate([statement.graphs["value"]], known)[0]
        return known


def versions(with_bambi: bool) -> dict[str, str]:
    return {name: version(name) for name in ("pymc", "pytensor", *["bambi"] * with_bambi)}


def data_of(model: pm.Model) -> dict[str, SharedVariable]:
    return {k: v for k, v in model.named_vars.items() if isinstance(v, SharedVariable)}


def default_of(variable: SharedVariable) -> Any:
    value = variable.get_value()
    return value.item() if variable.ndim == 0 else value


def as_parameters(defaults: Mapping[str, Any]) -> Iterator[inspect.Parameter]:
    for name, default in defaults.items():
        if name.isidentifier() and not keyword.iskeyword(name):
            yield inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)


def _state(statement: Statement, known: Known) -> Any:
    name, graphs = statement.name, statement.graphs
    if statement.role == "observed":
        return numpyro.sample(name, _distribution(statement, known), obs=known[statement.gives])
    if statement.role == "latent":
        fn = spread_over(_distribution(statement, known), _shape(statement, known), name)
        return numpyro.sample(name, fn, infer={PART_OF: name} if statement.is_hidden else {})
    value = jax.numpy.asarray(evaluate([graphs["value"]], known)[0], float)
    return (numpyro.factor if statement.role == "factor" else numpyro.deterministic)(name, value)


def _shape(statement: Statement, known: Known) -> tuple[int, ...]:
    return tuple(map(int, evaluate([statement.graphs["shape"]], known)[0]))


def _distribution(statement: Statement, known: Known) -> Distribution:
    parameters = evaluate(statement.graphs["parameters"], known)
    if statement.family is not None:
        return statement.family(*parameters)
    density, own, value = statement.density, statement.graphs["own"], statement.gives
    assert density is not None
    is_image = isinstance(density.support, Variable)
    support = (
        Image(own, value, density.support, known) if is_image else density.support(*parameters)
    )
    shape = _shape(statement, known)
    return derived_named(density.name)(
        own, value, density.draw, known, shape, support, density.lacks_constant
    )


def _fitted(value: Any, variable: Variable) -> Any:
    """A value for one `pm.Data`, in its type."""
    name, is_whole = variable.name, not variable.dtype.startswith("float")
    if np.ndim(value) != variable.ndim:
        raise StudyError(
            f"The model's data '{name}' has {variable.ndim} axes, and is given a value with "
            f"{np.ndim(value)}. To vary a whole array, multiply it by a single pm.Data."
        )
    if is_traced(value) and not is_whole:
        return value
    with np.errstate(invalid="ignore"):
        typed = np.asarray(value, variable.dtype)
    if is_whole and not np.array_equal(typed, value):
        raise StudyError(
            f"The model's data '{name}' holds whole numbers, and is given others. If those are "
            "meant, give its pm.Data a float."
        )
    return typed


def _lengths(model: pm.Model, given: Mapping[Variable, Variable]) -> dict[Variable, Variable]:
    """A dimension follows the data along it, as under `pm.set_data`."""
    # A prediction changes the inputs and not the outcomes, so those have the last word.
    outcomes = inputs_of([model.rvs_to_values[rv] for rv in model.observed_RVs])
    return {
        length: given[variable].shape[axis]
        for name, variable in sorted(data_of(model).items(), key=lambda x: x[1] not in outcomes)
        for axis, dim in enumerate(model.named_vars_to_dims.get(name, ()))
        if isinstance(length := model.dim_lengths.get(dim), SharedVariable)
        if length.get_value() == variable.get_value(borrow=True).shape[axis]
    }


def _detached(statements: list[Statement], given: dict[Variable, Variable]) -> list[Statement]:
    """The statements as rewritten expressions in `given`, which share nothing with the model."""
    leaves, tree = jax.tree.flatten([each.graphs for each in statements])
    densities = [each.density for each in statements if each.density]
    outputs = [*leaves, *(density.draw for density in densities)]
    for variable in inputs_of(outputs):
        if isinstance(variable.type, RandomType):
            given[variable] = pytensor.shared(np.random.default_rng(0))
        elif isinstance(variable, SharedVariable) and variable not in given:
            given[variable] = variable.type.constant_type(variable.type, variable.get_value())
    kept = {v: v for v in inputs_of([*outputs, *given.values()]) if v not in given}
    memo = clone_get_equiv([*given, *kept], outputs, memo=kept | given)
    for density in densities:
        density.draw = Sampler(memo[density.draw])
    graphs = tree.unflatten(rewritten([memo[leaf] for leaf in leaves]))
    return [
        replace(each, graphs=own, variable=None, source=None)
        for each, own in zip(statements, graphs, strict=True)
    ]


def _in_order(statements: list[Statement]) -> list[Statement]:
    """As in the model, but each after those that it needs."""
    givers = {s.gives: s for s in statements if s.gives is not None and s.role != "observed"}
    ordered: dict[str, Statement] = {}

    def add(statement: Statement) -> None:
        if statement.name in ordered:
            return
        for variable in inputs_of(jax.tree.leaves(statement.graphs)):
            if isinstance(variable.type, RandomType):
                raise StudyError(
                    f"'{statement.name}' depends on a random draw that is no variable of the model, "
                    "as from .dist(), pm.Minibatch or pm.Simulator. Give that draw a name."
                )
            if givers.get(variable, statement) is not statement:
                add(givers[variable])
        ordered[statement.name] = statement

    for statement in statements:
        add(statement)
    return list(ordered.values())


def _labels(model: pm.Model) -> tuple[Labels, AxisNames]:
    """Each coordinate names an axis, unless it only counts from 0 or repeats a name."""
    texts = {dim: list(map(str, each)) for dim, each in model.coords.items() if each is not None}
    names = {
        dim: each
        for dim, each in texts.items()
        if len(set(each)) == len(each) and each != list(map(str, range(len(each))))
    }
    axes = {
        site: {axis: dim for axis, dim in enumerate(dims) if dim in names}
        for site, dims in model.named_vars_to_dims.items()
    }
    return jax.tree.map(names.get, axes), jax.tree.map(partial(_BAMBI_ENDING.sub, ""), axes)


def _written(model: pm.Model) -> str:
    try:
        return str(model.str_repr())
    except Exception:  # it only adorns the report
        return ""
