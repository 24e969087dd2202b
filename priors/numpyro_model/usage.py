"""What a model does with some of its data: index with it, calculate with it, or observe it."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

from priors.accesses import ONE_HOT, READ, REARRANGING, accesses, body_of, opened
from priors.binding import Binding
from priors.numpyro_model.altering import MAIN, altered, trace_watched, trace_with
from priors.numpyro_model.density import Density
from priors.numpyro_model.distributions.reshaping import layers
from priors.numpyro_model.terms import is_prior, log_term, observed_sites
from priors.uses import Selection, Use
from priors.watching import Names, Watch

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_SUMS = ("add", "sub", "neg", "reduce_sum", "select_n")
_PRODUCTS = ("mul", "div", "dot_general")


def find_uses(density: Density, hyper: Any, names: Collection[str]) -> dict[str, Use]:
    """The use of each of the arrays `names`, all of which are among the binding's constants."""
    families: list[str] = []

    def outputs(other: Density, position: Any) -> Any:
        trace, binding = other.run(position, hyper)[0], other.binding
        sites = [site for site in trace.values() if site["type"] == "sample"]
        observed = observed_sites(binding, trace).values()
        families[:] = (type(layers(site["fn"])[-1]).__name__ for site in observed)
        prior = sum(log_term(site) for site in sites if is_prior(site, binding.factors))
        likelihood = sum(log_term(site) for site in sites if not is_prior(site, binding.factors))
        return prior, likelihood, [jax.numpy.asarray(site["value"]) for site in observed]

    watch, binding = Watch(names), density.binding
    program = trace_watched(density, binding, outputs, watch) or trace_with(
        density, binding, outputs
    )
    own, observed, follower = list(_constants(program)), list(families), _Follower(names)
    for name in names:
        other_binding, other_watch = altered(binding, [(MAIN, name)]), Watch(names)
        other = trace_watched(density, other_binding, outputs, other_watch)
        others = [] if other is None else list(_constants(other))
        follower.mark(
            name,
            _Run.of(name, binding, own, watch),
            _Run.of(name, other_binding, others, other_watch) if len(others) == len(own) else None,
        )
    sites = [
        _Flow(moves=True, sites=frozenset([site] if np.prod(shape) > 1 else []), array=site)
        for site, shape in density.latent_shapes.items()
    ]
    prior, likelihood, *values = follower.follow(program, sites)
    for name, use in follower.uses.items():
        use.is_number = name in prior.codes | likelihood.codes
        use.in_likelihood = name in likelihood.data
        use.equated_with |= Names().union(*(names for names in watch.equated if name in names))
        use.compared_with = watch.compared_with_text.get(name)
        # A factor does not say what it observes, but only an outcome enters a log density linearly.
        use.outcome_of = "the likelihood" if name in likelihood.codes - likelihood.bent else ""
        for family, value in zip(observed, values, strict=True):
            use.outcome_of = (
                family.removesuffix("Probs").removesuffix("Logits")
                if name in value.codes
                else use.outcome_of
            )
        use.mixed_with = Names().union(*(f.data for f in follower.marks.values() if name in f.data))
        use.selections |= {
            Selection(size, frozenset(), table, (table, axis))
            for index, table, axis, size in watch.lookups
            if index == name
        }
    return follower.uses


class _Run(NamedTuple):
    """A column, and the constants of the model that was traced with it."""

    column: np.ndarray
    constants: list[tuple[Any, Any]]
    calculated: list[np.ndarray]
    is_looked_up: bool

    @classmethod
    def of(cls, name: str, binding: Binding, constants: list[Any], watch: Watch) -> "_Run":
        column = np.asarray(binding.constants[name])
        calculated = [column, *(array for names, array in watch.numbers if name in names)]
        return cls(column, constants, calculated, any(name == each[0] for each in watch.lookups))

    def is_number(self, i: int) -> bool:
        """Whether a constant was calculated from the column's numbers."""
        value = np.asarray(self.constants[i][1])
        alike = (array for array in self.calculated if value.dtype != bool or array.dtype == bool)
        # `np.asarray` hides an array from the watch. A table's entries may be linear by chance.
        return any(_same(value, array) for array in alike) or (
            not self.is_looked_up and _is_linear(value, self.column)
        )


class _Flow(NamedTuple):
    """What has gone into a value."""

    data: Names = frozenset()
    codes: Names = frozenset()
    """The data whose numbers count in it as numbers."""
    exact: Names = frozenset()
    """The data whose numbers it holds unchanged."""
    sites: Names = frozenset()
    moves: bool = False
    bent: Names = frozenset()
    """The codes that it is not linear in, once they have met a latent site."""
    array: Any = None
    """Stays the same as the value is passed into calls."""
    parts: tuple[Any, ...] = ()
    """What went into each of the pieces that it was joined from."""


class _Follower:
    def __init__(self, names: Collection[str]) -> None:
        self.uses = {name: Use() for name in names}
        self.marks: dict[int, _Flow] = {}

    def mark(self, name: str, run: _Run, other: _Run | None) -> None:
        """Note the constants that a column went into: those that are other when it is altered."""
        for i, (holder, value) in enumerate(run.constants):
            if other is not None and _same(value, other.constants[i][1]):
                continue
            is_number = run.is_number(i) and (other is None or other.is_number(i))
            if other is not None or is_number:
                is_exact = is_number and _same(value, run.column)
                flow = _Flow(Names([name]), Names([name] * is_number), Names([name] * is_exact))
                self.marks[id(holder)] = _joined([flow, self.marks.get(id(holder), _Flow())])

    def follow(self, program: Any, inputs: Sequence[_Flow]) -> list[_Flow]:
        jaxpr = opened(program)[0]
        flows = dict(zip(jaxpr.invars, inputs, strict=True))

        def of(variable: Any) -> _Flow:
            if isinstance(variable, Literal) or variable not in flows:
                return self.marks.get(id(variable), _Flow())._replace(array=id(variable))
            return flows[variable]

        for equation in jaxpr.eqns:
            outputs = self._apply(equation, list(map(of, equation.invars)))
            for variable, flow in zip(equation.outvars, outputs, strict=True):
                flows[variable] = flow._replace(array=flow.array or object())
        return list(map(of, jaxpr.outvars))

    def _apply(self, equation: JaxprEqn, operands: list[_Flow]) -> list[_Flow]:
        name, found = equation.primitive.name, accesses(equation)
        for access in found:
            index, target = operands[access.operand], operands[0]
            if access.component is not None and len(index.parts) > access.component:
                index = index.parts[access.component]
            target = _Flow() if access.kind == ONE_HOT else target
            for column in index.data:
                is_plain = access.kind == READ and index.exact == {column}
                axis = (target.array, access.axis) if is_plain else None
                selection = Selection(access.size, target.sites, target.data, axis)
                self.uses[column].selections.add(selection)
        for i in {access.operand for access in found}:
            operands[i] = operands[i]._replace(codes=frozenset(), exact=frozenset())
        if name == "cond":
            results = [self.follow(each, operands[1:]) for each in equation.params["branches"]]
            choice = operands[0]._replace(codes=frozenset(), exact=frozenset())
            return [_joined([choice, *flows]) for flows in zip(*results, strict=True)]
        if (body := body_of(equation)) is not None:
            return self.follow(body, operands)
        self._note_dummies(equation, operands)
        flow = _joined(operands)
        if flow.moves:
            flow = flow._replace(bent=flow.bent | _bends(name, operands))
        for column in flow.exact if name in ("eq", "ne") else ():
            self.uses[column].equated_with |= flow.exact
        if name in _COMPARISONS:
            flow = flow._replace(codes=frozenset())
        if name not in REARRANGING and name != "select_n":
            flow = flow._replace(exact=frozenset())
        if name in ("concatenate", "convert_element_type"):
            flow = flow._replace(parts=operands[0].parts if len(operands) == 1 else tuple(operands))
        return [flow] * len(equation.outvars)

    def _note_dummies(self, equation: JaxprEqn, operands: list[_Flow]) -> None:
        """A product with a matrix of dummies picks elements too."""
        if equation.primitive.name != "dot_general":
            return
        for side, axes in enumerate(equation.params["dimension_numbers"][0]):
            vector, dummies = operands[side], operands[1 - side]
            for column in dummies.data - dummies.codes if axes and not dummies.moves else ():
                size = equation.invars[side].aval.shape[axes[0]]
                self.uses[column].selections.add(Selection(size, vector.sites, vector.data))


def _bends(name: str, operands: list[_Flow]) -> Names:
    """The codes that an operation is not linear in."""
    if name in _PRODUCTS:
        return operands[1].codes if name == "div" else operands[0].codes & operands[1].codes
    return frozenset() if name in (*REARRANGING, *_SUMS) else _joined(operands).codes


def _joined(flows: Sequence[_Flow]) -> _Flow:
    def union(attribute: str) -> Names:
        return Names().union(*(getattr(flow, attribute) for flow in flows))

    moves = any(flow.moves for flow in flows)
    return _Flow(
        union("data"), union("codes"), union("exact"), union("sites"), moves, union("bent")
    )


def _constants(program: Any) -> Iterator[tuple[Any, Any]]:
    """Each constant of a program, with the variable or literal that holds it."""
    jaxpr, constants = opened(program)
    for variable, value in zip(jaxpr.constvars, constants, strict=False):
        if not jax.dtypes.issubdtype(variable.aval.dtype, jax.dtypes.prng_key):
            yield variable, value
    used = [*(v for equation in jaxpr.eqns for v in equation.invars), *jaxpr.outvars]
    yield from ((variable, variable.val) for variable in used if isinstance(variable, Literal))
    for equation in jaxpr.eqns:
        body = body_of(equation)
        for inner in jaxprs_in_params(equation.params) if body is None else [body]:
            yield from _constants(inner)


def _same(one: Any, other: Any) -> bool:
    one, other = np.ravel(np.asarray(one)), np.ravel(np.asarray(other))
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")


def _is_linear(value: Any, column: np.ndarray) -> bool:
    """Whether a constant is a straight line in the codes."""
    value = np.ravel(np.asarray(value))
    if value.shape != column.shape or value.dtype.kind not in "iuf" or not np.ptp(column):
        return False
    if not np.isfinite(value).all() or not np.ptp(value):
        return False
    return bool(abs(np.corrcoef(value, column)[0, 1]) > 1 - 1e-9)
