"""Read a hypothesis's condition as changes to a model's priors.

An equality fixes a site and drops its prior. An inequality bounds the support of a site, so that
chains stay inside the region however far the data point away from it.
"""

import ast
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from priors.errors import StudyError
from priors.expressions import Expression
from priors.prior import Bound, Formula, Prior, Target, parse_targets

_IS_LESS = {ast.Lt: True, ast.LtE: True, ast.Gt: False, ast.GtE: False}


@dataclass(frozen=True)
class Resolved:
    fixed: tuple[Prior, ...] = ()
    bounds: tuple[Bound, ...] = ()
    counted: Formula | None = None
    """What no bound can express. Its probability is found by counting draws."""


class Condition:
    """Comparisons joined by `and`, such as "mu == 0" or "-1 < a < b"."""

    def __init__(self, text: str) -> None:
        expression = Expression(text)
        self.text, self.names, tree = text, expression.names, expression.tree
        is_conjunction = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
        self._links: list[ast.expr] = []
        for part in tree.values if is_conjunction else [tree]:  # type: ignore[attr-defined]
            if isinstance(part, ast.Compare):
                pairs = itertools.pairwise([part.left, *part.comparators])
                self._links += [
                    ast.Compare(a, [op], [b]) for (a, b), op in zip(pairs, part.ops, strict=True)
                ]
            elif isinstance(part, ast.BoolOp) and not any(
                isinstance(n, ast.Eq) for n in ast.walk(part)
            ):
                self._links.append(part)
            else:
                raise StudyError(
                    f"The hypothesis '{text}' must be a comparison, as in 'mu == 0' or 'mu > 0'."
                )

    def resolve(self, order: Mapping[str, int], may_bound: bool = True) -> Resolved:
        """`order` numbers the sample sites as the model reaches them."""
        fixed, bounds, counted = [], [], []
        for link in self._links:
            match link:
                case ast.Compare(ops=[ast.NotEq()]):
                    raise StudyError(
                        f"The hypothesis '{self.text}' is the model itself, which is named 'full'."
                    )
                case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
                    chosen = _latest(left, right, order) or _latest(left, right, None)
                    if chosen is None:
                        raise StudyError(
                            f"The hypothesis '{self.text}' must fix a sample site, as in 'mu == 0'. "
                            "A derived quantity cannot be fixed: write a rival model for that."
                        )
                    fixed.append(Prior((chosen[0],), chosen[1], fixed=True))
                case ast.Compare(left=left, ops=[op], comparators=[right]) if may_bound and (
                    chosen := _latest(left, right, order)
                ):
                    bounds.append(Bound(*chosen[:2], is_upper=_IS_LESS[type(op)] == chosen[2]))
                case _:
                    counted.append(f"all({ast.unparse(link)})")
        return Resolved(
            tuple(fixed), tuple(bounds), Formula(" and ".join(counted)) if counted else None
        )

    def fixed_outright(self) -> tuple[Prior, ...]:
        """The sites set to plain numbers, whose priors matter in no model."""
        return tuple(prior for prior in self.resolve({}).fixed if not prior.formula.names)


def _latest(
    left: ast.expr, right: ast.expr, order: Mapping[str, int] | None
) -> tuple[Target, Formula, bool] | None:
    """The side that is a site (the later, if both are), the other side, and whether it is the left."""
    found = []
    for node, other in ((left, right), (right, left)):
        match node:
            case ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name)) if (
                order is None or name in order
            ):
                try:
                    [target] = parse_targets(ast.unparse(node))
                except StudyError:
                    continue
                rank = (order[name], target.index) if order else (node is left, ())
                found.append((rank, (target, Formula(ast.unparse(other)), node is left)))
    return max(found, key=lambda each: each[0])[1] if found else None
