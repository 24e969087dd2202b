"""The expression language of priors and quantities: parsed and walked, never executed."""

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.errors import StudyError, first_line, unknown
from priors.numpyro_model.distributions.families import CONSTRAINTS, FAMILIES, is_distribution
from priors.numpyro_model.distributions.mending import mended
from priors.quoting import advice, parse, unquoted

MAX_LENGTH = 10_000
MAX_DEPTH = 100

_FROM_NUMPY = (
    *("abs", "exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "square", "sign"),
    *("sin", "cos", "tan", "tanh", "minimum", "maximum", "where", "clip"),
    *("sum", "prod", "mean", "std", "var", "min", "max", "median", "quantile", "all", "any"),
    *("cumsum", "diff", "dot", "array", "zeros", "ones", "full", "eye", "diag"),
)
FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(jnp, name) for name in _FROM_NUMPY} | {
    "sd": jnp.std,
    "log_prob": lambda distribution, value: distribution.log_prob(jnp.asarray(value)),
    "expit": jax.scipy.special.expit,
    "logit": jax.scipy.special.logit,
    "Phi": jax.scipy.special.ndtr,
}
CONSTANTS = {"pi": np.pi, "inf": np.inf}

_CALLABLE = FUNCTIONS | FAMILIES
_METHODS = ("expand", "to_event")
_MODULES = ("dist", "jnp", "np", "transforms", "constraints")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.MatMult: operator.matmul,
    # A float base overflows at once, where 9 ** 9 ** 9 in integers would never return.
    ast.Pow: lambda base, exponent: (1.0 * base) ** exponent,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: jnp.logical_not,
    ast.And: jnp.logical_and,
    ast.Or: jnp.logical_or,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}

Scope = Mapping[str, Any]
Evaluator = Callable[[Scope], Any]


class Expression:
    """A checked formula. Call it with a mapping that holds its `names`."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.names: set[str] = set()
        if len(text) > MAX_LENGTH:
            raise StudyError(f"An expression may have {MAX_LENGTH:,} characters at most.")
        try:
            self.tree = parse(self.text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", error)
            raise StudyError(f"Cannot read '{self.text}': {cause}.{advice(self.text)}") from None
        self._evaluate = self._build(self.tree, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.text,)

    def __call__(self, scope: Scope) -> Any:
        for name in sorted(self.names - scope.keys() - CONSTANTS.keys()):
            raise unknown("name", name, scope, f"in '{self.text}'")
        try:
            return self._evaluate({**CONSTANTS, **scope})
        except Exception as error:
            cause = error if isinstance(error, StudyError) else first_line(error)
            raise StudyError(f"Cannot evaluate '{self.text}'. {cause}") from error

    def _build(self, node: ast.expr | None, depth: int) -> Evaluator:
        if depth > MAX_DEPTH:
            raise StudyError(f"An expression may nest {MAX_DEPTH} levels deep at most.")

        def apply(function: Callable[..., Any], *children: ast.expr | None) -> Evaluator:
            parts = [self._build(child, depth + 1) for child in children]
            return lambda scope: function(*(part(scope) for part in parts))

        match node:
            case None:
                return lambda _: None
            case ast.Constant(value=int() | float() | None as value):
                return lambda _: value
            case ast.Name(id=name) if name in FAMILIES:
                return lambda scope: scope.get(name, name)
            case ast.Name(id=name):
                self.names.add(unquoted(name))
                return operator.itemgetter(unquoted(name))
            case ast.Attribute(value=ast.Name(id="constraints"), attr=name):
                if name not in CONSTRAINTS:
                    raise unknown("constraint", name, CONSTRAINTS, f"in '{self.text}'")
                return lambda _: CONSTRAINTS[name]
            case ast.BinOp(op=ast.BitXor()):
                raise StudyError(f"Write powers with ** and not ^ in '{self.text}'.")
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], operand)
            case ast.BoolOp(op=op, values=values):
                return apply(lambda *terms: functools.reduce(_OPERATORS[type(op)], terms), *values)
            case ast.Compare(left=left, ops=ops, comparators=others) if all(
                type(op) in _OPERATORS for op in ops
            ):
                return apply(functools.partial(_compare, ops), left, *others)
            case ast.List(elts=items):
                return apply(_array_or_list, *items)
            case ast.Tuple(elts=items):
                return apply(lambda *values: values, *items)
            case ast.Slice(lower=lower, upper=upper, step=step):
                return apply(slice, lower, upper, step)
            case ast.Subscript(value=array, slice=index):
                return apply(_index, array, index)
            case ast.Call(func=callee, args=args, keywords=keywords) if all(
                keyword.arg for keyword in keywords
            ):
                function, receiver = self._callee(callee)
                labels = [str(keyword.arg) for keyword in keywords]
                children = [*receiver, *args, *(keyword.value for keyword in keywords)]
                return apply(functools.partial(_call, function, labels), *children)
        raise StudyError(
            f"'{ast.get_source_segment(self.text, node)}' is not allowed in '{self.text}'. Use "
            "numbers, names, arithmetic, comparisons, indexing, functions and distributions."
            + advice(self.text)
        )

    def _callee(self, node: ast.expr) -> tuple[Callable[..., Any], list[ast.expr]]:
        match node:
            case ast.Attribute(value=receiver, attr=method) if method in _METHODS:
                return functools.partial(_method, method), [receiver]
            case ast.Attribute(value=ast.Name(id="constraints")):
                constraint = self._build(node, 0)({})
                return constraint, []
            case ast.Attribute(value=ast.Name(id=module), attr=name) if module in _MODULES:
                pass
            case ast.Name(id=name):
                pass
            case _:
                name = str(ast.get_source_segment(self.text, node))
        if name not in _CALLABLE:
            raise unknown("distribution or function", name, _CALLABLE, f"in '{self.text}'")
        return _CALLABLE[name], []


def _call(function: Callable[..., Any], labels: list[str], *values: Any) -> Any:
    split = len(values) - len(labels)
    return mended(function(*values[:split], **dict(zip(labels, values[split:], strict=True))))


def _method(name: str, receiver: Any, *args: Any) -> Any:
    if not is_distribution(receiver):
        raise StudyError(f"Only a distribution has .{name}().")
    return getattr(receiver, name)(*(np.asarray(arg).tolist() for arg in args))


def _compare(ops: list[ast.cmpop], *terms: Any) -> Any:
    links = (_OPERATORS[type(op)](terms[i], terms[i + 1]) for i, op in enumerate(ops))
    return functools.reduce(jnp.logical_and, links)


def _array_or_list(*items: Any) -> Any:
    if all(isinstance(item, int | float | np.ndarray) for item in items):
        return np.array(items)
    if all(isinstance(item, int | float | np.ndarray | jax.Array) for item in items):
        return jnp.array(items)
    return list(items)


def _index(array: Any, index: Any) -> Any:
    # JAX clamps an index that is out of range; NumPy, given the same shape, raises.
    np.broadcast_to(0, np.shape(array))[index]
    return array[index]
