"""Read a PyMC model's variables as statements, whose parts are still PyTensor's expressions."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpyro.distributions as dist
import pymc as pm
import pytensor.tensor as pt
from numpyro.distributions import Distribution, constraints
from pymc.distributions import moments
from pymc.distributions.transforms import _default_transform
from pymc.exceptions import UndefinedMomentException
from pymc.logprob.basic import conditional_logp
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace

from priors.errors import StudyError
from priors.numpyro_model.distributions.supports import interval
from priors.numpyro_model.notes import Stored
from priors.pymc_model import families
from priors.pymc_model.families import Family, family_of, kind_of

_SUPPORTS = {
    "LogTransform": constraints.positive,
    "LogExpM1": constraints.positive,
    "LogOddsTransform": constraints.unit_interval,
    "CircularTransform": constraints.circular,
    "SimplexTransform": constraints.simplex,
}
# PyMC leaves out a constant of the first two. PyMC 5 has the wrong sign on that of the others.
_LACKING_CONSTANT = ("CAR", "ICAR", "LKJCorr", "LKJCholeskyCov")


@dataclass(frozen=True)
class Presentation:
    """How a library on top of PyMC shows its model, and stores a fit."""

    hidden: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """For a latent variable, its name here, and the derived one that is shown in its place."""
    derived: Mapping[str, Variable] = field(default_factory=dict)
    left_out: Collection[str] = ()
    axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    source: str = ""


@dataclass
class Statement:
    """A latent or observed site has a `family` or, failing that, PyMC's own `density`."""

    name: str
    role: str
    """One of latent, observed, deterministic and factor."""
    graphs: dict[str, Any]
    """Expressions, and lists and dictionaries of them."""
    gives: Variable | None = None
    """The variable that stands for its value in other expressions."""
    variable: Variable | None = None
    """The model's own variable whose term it is, or is part of."""
    source: Variable | None = None
    """Its value, as an expression in the model's own variables."""
    family: Callable[..., Distribution] | None = None
    density: "Density | None" = None
    stored: Stored | None = None
    is_hidden: bool = False


@dataclass
class Density:
    name: str
    draw: Any
    support: Callable[..., constraints.Constraint] | Variable
    """A function of the statement's parameters, or the free variable of its transform."""
    lacks_constant: bool = False


class Reader:
    """The variables named in `derived` take PyMC's own density, even if NumPyro has their family."""

    def __init__(self, model: pm.Model, shown: Presentation, derived: Collection[str]) -> None:
        self.model, self.shown, self.derived = model, shown, derived
        self.values = {rv: rv.type(rv.name) for rv in model.basic_RVs}

    @cached_property
    def _log_probs(self) -> dict[Variable, Variable]:
        return conditional_logp(self.values, warn_rvs=False)

    def statements(self) -> Iterator[Statement]:
        model, shown = self.model, self.shown
        free, observed = set(model.free_RVs), set(model.observed_RVs)
        potentials, deterministics = set(model.potentials), set(model.deterministics)
        for name, variable in model.named_vars.items():
            if type(variable.type).__name__ == "XTensorType":
                raise StudyError(
                    f"'{name}' is from the experimental pymc.dims, which cannot be read. Use "
                    "PyMC's usual variables, with dims=."
                )
            if variable in free:
                yield from self._latent(variable)
            elif variable in observed:
                yield self._observed(variable)
            elif variable in potentials:
                yield Statement(name, "factor", {"value": variable}, variable=variable)
            elif variable in deterministics and name not in shown.left_out:
                yield Statement(name, "deterministic", {"value": variable}, source=variable)
            if name in shown.derived:
                yield Statement(name, "deterministic", {"value": shown.derived[name]})

    def _observed(self, rv: Variable) -> Statement:
        if kind_of(rv) == "MinibatchRandomVariable":
            raise StudyError(
                f"'{rv.name}' is observed in minibatches, which makes the density random. Give it "
                "all its data, with no total_size."
            )
        # Only NumPyro's families keep a gradient where a discrete parent makes a probability 0.
        is_continuous = not self.model.discrete_value_vars
        is_own = rv.name in self.derived or (
            is_continuous and families.loses_tails(rv, self.values)
        )
        family = None if is_own else family_of(rv)
        statement = self._site(rv, "observed", family, None)
        statement.graphs["value"] = self.model.rvs_to_values[rv]
        return statement

    def _latent(self, rv: Variable) -> Iterator[Statement]:
        transform, family = self.model.rvs_to_transforms[rv], None
        if rv.name not in self.derived and _is_usual(rv, transform):
            if walk := self._walk(rv):
                yield from walk
                return
            family = family_of(rv)
        elif rv.name not in self.derived and _only_sorts(rv, transform):
            family = (plain := family_of(rv)) and families.in_order(plain, rv.shape[-1])
        statement = self._site(rv, "latent", family, transform)
        statement.graphs["shape"], statement.source = _another(rv).shape, rv
        name, shown = self.shown.hidden.get(rv.name, (rv.name, rv.name))
        statement.name, statement.is_hidden = name, rv.name in self.shown.hidden
        statement.stored = Stored(shown, self.shown.axes.get(shown), is_affine=statement.is_hidden)
        yield statement

    def _site(self, rv: Variable, role: str, family: Family | None, transform: Any) -> Statement:
        statement = Statement(rv.name, role, {}, self.values[rv], rv)
        if family is not None:
            # A parameter may be the variable's own shape.
            own = {rv: _another(rv)}
            statement.graphs["parameters"] = [_replaced(each, own) for each in family.parameters]
            statement.family = family.make
            return statement
        own, inputs = {"log_prob": self._log_probs[self.values[rv]]}, rv.owner.inputs
        statement.graphs = {"own": own, "parameters": [], "shape": _another(rv).shape}
        support: Any = partial(_same, _SUPPORTS.get(type(transform).__name__, constraints.real))
        if role == "observed":
            own |= _mean_of(rv)
        elif not rv.dtype.startswith("float"):
            support = partial(_same, constraints.nonnegative_integer)
        elif hasattr(transform, "args_fn"):
            pairs = zip(transform.args_fn(*inputs), (-pt.inf, pt.inf), strict=True)
            ends = (pt.as_tensor(limit if end is None else end) for end, limit in pairs)
            support, statement.graphs["parameters"] = interval, [x.astype("float64") for x in ends]
        elif transform is not None and type(transform).__name__ not in _SUPPORTS:
            own["forward"] = transform.forward(self.values[rv], *inputs)
            support = own["forward"].type("free")
            own["backward"] = transform.backward(support, *inputs)
            own["log_jacobian"] = transform.log_jac_det(support, *inputs)
        name = type(rv.owner.op).__name__.strip("_").removesuffix("RV")
        statement.density = Density(name, _another(rv), support, lacks_constant(self.model, rv))
        return statement

    def _walk(self, rv: Variable) -> list[Statement]:
        """A Gaussian walk as its start, and a walk from 0 that can be standardised."""
        if kind_of(rv) != "RandomWalk" or rv.ndim != 1:
            return []
        first, step, count = rv.owner.inputs[:3]
        if kind_of(step) != "Normal" or (family := family_of(first)) is None:
            return []
        drift, scale = families.parameters_of(step)
        if not all(all(x.type.broadcastable) for x in (drift, scale, *family.parameters)):
            return []
        drift, scale, *parameters = (x.squeeze() for x in (drift, scale, *family.parameters))
        start, walk, count = pt.dscalar("start"), pt.dvector("walk"), count.astype("int64")
        trend = drift * pt.arange(1, count + 1)
        site = partial(Statement, role="latent", variable=rv, is_hidden=True)
        whole = pt.concatenate([start[None], start + trend + walk])
        return [
            site(
                f"{rv.name}_start",
                graphs={"parameters": parameters, "shape": pt.zeros(0, "int64")},
                gives=start,
                source=rv[0],
                family=family.make,
                stored=Stored(rv.name, part=0),
            ),
            site(
                f"{rv.name}_walk",
                graphs={"parameters": [scale.astype("float64"), count], "shape": count[None]},
                gives=walk,
                source=rv[1:] - rv[0] - trend,
                family=lambda scale, count: dist.GaussianRandomWalk(scale, int(count)),
                stored=Stored(rv.name, part=slice(1, None), is_affine=True),
            ),
            Statement(rv.name, "deterministic", {"value": whole}, self.values[rv], source=rv),
        ]


def lacks_constant(model: pm.Model, variable: Variable) -> bool:
    """Whether it is a latent variable whose density, as PyMC has it, need not integrate to 1."""
    return variable in model.free_RVs and (
        kind_of(variable) in _LACKING_CONSTANT
        or not _is_usual(variable, model.rvs_to_transforms[variable])
    )


def _same(value: Any) -> Any:
    return value


def _another(rv: Variable) -> Variable:
    """A variable with the same parameters, for which no value is put in."""
    return rv.owner.clone().outputs[rv.index]


def _replaced(expression: Variable, replacements: dict[Variable, Variable]) -> Variable:
    return graph_replace(expression, replacements, strict=False)


def _mean_of(rv: Variable) -> dict[str, Variable]:
    try:
        return {"mean": moments.mean(_another(rv))}
    except (NotImplementedError, UndefinedMomentException):
        return {}


def _is_usual(rv: Variable, transform: Any) -> bool:
    """Whether a transform leaves a variable all the values that its family has."""
    usual = _default_transform(rv.owner.op, rv)
    if hasattr(transform, "args_fn") and hasattr(usual, "args_fn"):
        return transform.args_fn.__code__ is usual.args_fn.__code__
    own, other = (_SUPPORTS.get(type(each).__name__, type(each)) for each in (transform, usual))
    return transform is None or own is other


def _only_sorts(rv: Variable, transform: Any) -> bool:
    """Whether it keeps just the rising vectors of a family on the line, or above 0."""
    *before, last = getattr(transform, "transform_list", [transform])
    if type(last).__name__ != "Ordered" or not last.ascending or len(before) > 1:
        return False
    if kind_of(rv) in families.REAL:
        return not before and not last.positive
    is_positive = not last.positive and _is_usual(rv, before[0]) if before else last.positive
    return is_positive and kind_of(rv) in families.POSITIVE | {"HalfFlat"}
