"""Read a hypothesis's condition as changes to a model's priors.

An equality fixes a site and drops its prior. An inequality bounds the support of a site, so that
chains stay inside the region however far the data point away from it. Each is solved for the site
that the model reaches last, so the outcome does not depend on how the condition is spelt.
"""

import ast
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from priors.errors import StudyError, unknown
from priors.expressions import Expression
from priors.linear import Linear, Shapes, Term, as_target, from_front, linear
from priors.prior import Bound, Formula, Prior, Target
from priors.quoting import parse, quoted, unquoted

# Inequalities that follow from the stated ones only help the chains, and they can multiply fast.
MOST_IMPLIED = 64


@dataclass(frozen=True)
class Resolved:
    fixed: tuple[Prior, ...] = ()
    bounds: tuple[Bound, ...] = ()
    counted: Formula | None = None
    """What no bound can express. Its probability is found by counting draws."""


class _Positive(NamedTuple):
    """A sum that must be above 0. Only one that was stated has a `text`."""

    total: Linear
    is_strict: bool
    text: str = ""


class Condition:
    """Comparisons joined by `and`, such as "mu == 0" or "-1 < a < b"."""

    def __init__(self, text: str) -> None:
        expression = Expression(text)
        self.text, self.names = text, expression.names
        self._links = list(self._split(expression.tree))

    def _split(self, node: ast.expr) -> Iterator[ast.expr]:
        match node:
            case ast.BoolOp(op=ast.And(), values=parts):
                for part in parts:
                    yield from self._split(part)
            case ast.Compare(left=left, ops=ops, comparators=others):
                for (a, b), op in zip(itertools.pairwise([left, *others]), ops, strict=True):
                    yield ast.Compare(a, [op], [b])
            case ast.BoolOp() if not any(isinstance(n, ast.Eq) for n in ast.walk(node)):
                yield node
            case _:
                raise self._refusal("must be a comparison, as in 'mu == 0' or 'mu > 0'")

    def _refusal(self, problem: str) -> StudyError:
        return StudyError(f"The hypothesis '{self.text}' {problem}.")

    def resolve(
        self,
        shapes: Shapes,
        sampled: Collection[str],
        quantities: Mapping[str, Formula],
        may_bound: bool = True,
    ) -> Resolved:
        """`shapes` has the sites that are not observed, as the model reaches them."""
        # A quantity that is a function can use any site, so it comes after them all.
        order = _Order({**shapes, **dict.fromkeys(quantities, ())}, sampled)
        zeros, positives, counted = [], [], []
        for link in self._links:
            text = f"all({ast.unparse(link)})"
            match _Inlining(quantities).visit(parse(ast.unparse(link))):
                case ast.Compare(ops=[ast.NotEq()]):
                    raise self._refusal("is the model itself, which is named 'full'")
                case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
                    zeros.append(order.difference(left, right))
                case ast.Compare(left=left, ops=[op], comparators=[right]) if may_bound:
                    low, high = (left, right) if isinstance(op, ast.Lt | ast.LtE) else (right, left)
                    positives += [
                        _Positive(order.difference(high, x), isinstance(op, ast.Lt | ast.Gt), text)
                        for x in _both_signs(low)
                    ]
                case _:
                    counted.append(text)
        ties = self._eliminate(zeros, order)
        for term, zero in ties.items():
            positives = [p._replace(total=p.total.without(term, zero)) for p in positives]
        fixed = tuple(
            Prior((term.target,), Formula(str(zero.solved(term))), fixed=True)
            for term, zero in ties.items()
            if term.target
        )
        bounds, others = self._bound(positives, order, [prior.targets[0] for prior in fixed])
        rest = " and ".join(dict.fromkeys([*counted, *others]))
        return Resolved(fixed, bounds, Formula(rest) if rest else None)

    def _eliminate(self, zeros: list[Linear], order: "_Order") -> dict[Term, Linear]:
        """For each site to be fixed, a sum that is 0 and holds no other such site."""
        ties: dict[Term, Linear] = {}
        for zero in zeros:
            for term, tie in ties.items():
                zero = zero.without(term, tie)
            if zero.number:
                raise self._refusal("contradicts itself")
            if zero:
                last = order.last(zero) or self._stand_in(zero, order)
                if any(last.target and last.target.overlaps(term.target) for term in ties):
                    raise self._refusal(f"fixes '{last.text}' both as a whole and in part")
                ties = {term: tie.without(last, zero) for term, tie in ties.items()} | {last: zero}
        return dict(sorted(ties.items(), key=lambda item: item[0].text))

    def _stand_in(self, zero: Linear, order: "_Order") -> Term:
        """A lone name that is no sample site. The check of the sites says what it is instead."""
        names = [term for term in zero if term.text == quoted(unquoted(term.text))]
        if len(names) == 1 and not any(t.site in order.sampled for x in zero for t in x.uses):
            return Term(names[0].text, Target(unquoted(names[0].text)))
        raise self._refusal(
            "must fix a sample site, as in 'mu == 0', in terms of sites that the model reaches "
            "before it. A derived quantity cannot be fixed: write a rival model for that"
        )

    def _bound(
        self, positives: list[_Positive], order: "_Order", fixed: list[Target]
    ) -> tuple[tuple[Bound, ...], list[str]]:
        """Bounds, and the stated inequalities that give none.

        A site between two others needs those to be in order, or chains would meet a wall. So what
        its bounds imply is added for the earlier sites (Fourier-Motzkin elimination).
        """
        waiting, taken, others, implied = list(positives), list(fixed), [], 0
        found: dict[Term, dict[str, _Positive]] = {}
        while waiting:
            total, is_strict, text = new = waiting.pop(0)
            if (number := total.number) is not None:
                if number < 0 or (number == 0 and is_strict):
                    raise self._refusal("contradicts itself")
                continue
            last = order.last(total)
            if last is None or any(t.overlaps(last.target) and t != last.target for t in taken):
                others += [text] if text else []
                continue
            taken.append(last.target)  # type: ignore[arg-type]
            own = found.setdefault(last, {})
            for other in own.values():
                if (other.total[last] > 0) != (total[last] > 0) and implied < MOST_IMPLIED:
                    implied += 1
                    both = total.without(last, other.total)
                    waiting.append(_Positive(both, is_strict or other.is_strict))
            own[str(total.times(1 / abs(total[last])))] = new
        bounds = (
            Bound(term.target, Formula(str(total.solved(term))), is_upper=total[term] < 0)
            for term, own in found.items()
            for _, (total, *_) in sorted(own.items())
            if term.target
        )
        return tuple(bounds), others

    def fixed_outright(self) -> tuple[Prior, ...]:
        """The sites set to plain numbers, whose priors matter in no model."""
        shapes, fixed = dict.fromkeys(self.names, ()), []
        for link in self._links:
            if isinstance(link, ast.Compare) and isinstance(link.ops[0], ast.Eq):
                for site, value in itertools.permutations([link.left, *link.comparators]):
                    if (target := as_target(site, shapes)) and linear(value, {}).number is not None:
                        fixed.append(Prior((target,), Formula(ast.unparse(value)), fixed=True))
        return tuple(fixed)


class Zeros(Condition):
    """Some sites or elements are 0, whatever their names hold."""

    def __init__(self, text: str, targets: tuple[Target, ...]) -> None:
        self.text, self.names, self._targets = text, set(), targets

    def resolve(
        self,
        shapes: Shapes,
        sampled: Collection[str],
        quantities: Mapping[str, Formula],
        may_bound: bool = True,
    ) -> Resolved:
        for site in (target.site for target in self._targets if target.site not in shapes):
            raise unknown("site", site, sampled, "in subsets")
        return Resolved(_at_zero(from_front(each, shapes[each.site]) for each in self._targets))

    def fixed_outright(self) -> tuple[Prior, ...]:
        return _at_zero(self._targets)


def _at_zero(targets: Iterable[Target]) -> tuple[Prior, ...]:
    return tuple(Prior((target,), Formula("0.0"), fixed=True) for target in targets)


class _Order:
    """The order in which a model gives values to its sites and their elements."""

    def __init__(self, shapes: Shapes, sampled: Collection[str]) -> None:
        self.shapes, self.sampled = shapes, sampled
        self._places = {name: place for place, name in enumerate(shapes)}

    def difference(self, first: ast.expr, second: ast.expr) -> Linear:
        return linear(first, self.shapes).plus(linear(second, self.shapes), -1)

    def last(self, total: Linear) -> Term | None:
        """The sampled term that comes after everything else in a sum, if there is one."""
        for term in total:
            if (target := term.target) and target.site in self.sampled:
                others = (used for other in total if other != term for used in other.uses)
                if all(self._precedes(used, target) for used in others):
                    return term
        return None

    def _precedes(self, first: Target, second: Target) -> bool:
        ranks = [(self._places[target.site], target.index) for target in (first, second)]
        return ranks[0] < ranks[1] and not first.overlaps(second)


class _Inlining(ast.NodeTransformer):
    """Writes out the quantities that are expressions."""

    def __init__(self, quantities: Mapping[str, Formula]) -> None:
        self._quantities = quantities

    def visit_Name(self, node: ast.Name) -> ast.AST:
        formula = self._quantities.get(own := unquoted(node.id))
        if formula is None or not formula.is_text:
            return node
        others = {name: each for name, each in self._quantities.items() if name != own}
        return _Inlining(others).visit(parse(formula.text))


def _both_signs(node: ast.expr) -> list[ast.expr]:
    """abs(x) is below a limit if x and -x both are."""
    match node:
        case ast.Call(func=ast.Name(id="abs"), args=[inner]):
            return [inner, ast.UnaryOp(ast.USub(), inner)]
    return [node]
