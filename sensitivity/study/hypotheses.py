"""Read a hypothesis's condition as changes to the model's priors."""

import ast

from priors.errors import StudyError
from priors.expressions import Expression
from priors.prior import Formula, Prior, parse_targets


def conditions(text: str) -> tuple[Prior, ...]:
    """Parse "mu == 0", or several such statements joined by `and`."""
    tree = Expression(text).tree
    is_conjunction = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
    return tuple(_fixed(part, text) for part in (tree.values if is_conjunction else [tree]))  # type: ignore[attr-defined]


def _fixed(node: ast.expr, text: str) -> Prior:
    match node:
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
            for site, value in ((left, right), (right, left)):
                if isinstance(site, ast.Name | ast.Subscript):
                    target = ast.unparse(site).replace("(", "").replace(")", "")
                    return Prior(parse_targets(target), Formula(ast.unparse(value)), fixed=True)
    raise StudyError(
        f"The hypothesis '{text}' must fix a sample site, as in 'mu == 0'. A derived quantity "
        "cannot be fixed: write a rival model for that."
    )
