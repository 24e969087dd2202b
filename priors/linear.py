"""Sums of sites and other terms with numeric weights: enough algebra to solve a hypothesis."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from math import isfinite

from priors.prior import Target
from priors.quoting import quoted, unquoted

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Term:
    """A site or an element, if `target` is set. Otherwise any expression, taken as a whole."""

    text: str
    target: Target | None = field(default=None, compare=False)
    uses: frozenset[Target] = field(default=frozenset(), compare=False)


ONE = Term("1")


class Linear(dict[Term, Fraction]):
    """Each term's weight, none of which is 0."""

    def plus(self, other: "Linear", times: Fraction | int = 1) -> "Linear":
        total = {term: self.get(term, 0) + times * other.get(term, 0) for term in self | other}
        return Linear({term: Fraction(weight) for term, weight in total.items() if weight})

    def times(self, factor: Fraction | int) -> "Linear":
        return Linear().plus(self, factor)

    def solved(self, term: Term) -> "Linear":
        """What `term` is where this sum is 0."""
        return Linear({term: Fraction(1)}).plus(self, -1 / self[term])

    def without(self, term: Term, zero: "Linear") -> "Linear":
        """The same sum with `term` eliminated, given another that is 0."""
        return self.plus(zero, -self.get(term, 0) / zero[term])

    @property
    def number(self) -> Fraction | None:
        return None if self.keys() - {ONE} else self.get(ONE, Fraction(0))

    def __str__(self) -> str:
        parts = (
            repr(float(weight)) if term == ONE else f"{float(weight)!r} * ({term.text})"
            for term, weight in sorted(self.items(), key=lambda item: item[0].text)
        )
        return " + ".join(parts) or "0.0"


def linear(node: ast.expr, shapes: Shapes) -> Linear:
    """Read an expression, in which the names of `shapes` are sites."""
    match node:
        case ast.Constant(value=int() | float() as value) if isfinite(value):
            return Linear({ONE: Fraction(repr(value + 0))}).times(1)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
            return linear(operand, shapes).times(-1 if isinstance(op, ast.USub) else 1)
        case ast.BinOp(left=left, op=op, right=right):
            first, second = linear(left, shapes), linear(right, shapes)
            match op, first.number, second.number:
                case ast.Add() | ast.Sub(), _, _:
                    return first.plus(second, 1 if isinstance(op, ast.Add) else -1)
                case ast.Mult(), Fraction() as factor, _:
                    return second.times(factor)
                case ast.Mult() | ast.Div(), _, Fraction() as factor if factor:
                    return first.times(factor if isinstance(op, ast.Mult) else 1 / factor)
    target = as_target(node, shapes)
    text = str(Target(quoted(target.site), target.index)) if target else ast.unparse(node)
    return Linear({Term(text, target, frozenset(_targets(node, shapes))): Fraction(1)})


def as_target(node: ast.AST, shapes: Shapes) -> Target | None:
    """The site or element that a node names, counted from the front."""
    match node:
        case ast.Name(id=name) if unquoted(name) in shapes:
            return Target(unquoted(name))
        case ast.Subscript(value=value, slice=index) if whole := as_target(value, shapes):
            places = index.elts if isinstance(index, ast.Tuple) else [index]
            numbers = [linear(place, shapes).number for place in places]
            if all(number is not None and number.denominator == 1 for number in numbers):
                joined = (*whole.index, *map(int, numbers))  # type: ignore[arg-type]
                return from_front(Target(whole.site, joined), shapes[whole.site])
    return None


def from_front(target: Target, shape: tuple[int, ...]) -> Target:
    """The same element, with no negative index. One that does not exist is left as it is."""
    pairs = zip(target.index, (*shape, *[0] * len(target.index)), strict=False)
    return Target(target.site, tuple(i + size if -size <= i < 0 else i for i, size in pairs))


def _targets(node: ast.AST, shapes: Shapes) -> Iterator[Target]:
    if target := as_target(node, shapes):
        yield target
        return
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.Call) and child is node.func):
            yield from _targets(child, shapes)
