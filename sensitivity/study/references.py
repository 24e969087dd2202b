"""The values that a study compares its quantities with, such as a null's 0."""

import ast
import itertools
from collections.abc import Iterator
from contextlib import suppress

from priors.quoting import parse, unquoted
from sensitivity.study.plan import Plan
from sensitivity.study.spec import FULL

_LOCATIONS = ("mean", "median", "lower", "upper")


def references(plan: Plan) -> dict[str, list[float]]:
    structure, found = plan.settings[0].fits[FULL].structure, dict[str, set[float]]()
    conditions = (each.condition or "" for each in plan.study.hypotheses.values())
    for text in (*conditions, *plan.study.decisions.values()):
        for name, value in _compared(text):
            if name in structure.quantities:
                found.setdefault(name, set()).add(value)
    return {name: sorted(values) for name, values in found.items()}


def _compared(text: str) -> Iterator[tuple[str, float]]:
    """Each expression that is compared with a number, as in P(mu > 0) or lower(mu) > 0."""
    nodes: list[ast.AST] = []
    # A subset's condition may hold names that are no expression.
    with suppress(SyntaxError):
        nodes += ast.walk(parse(text.strip()))
    for node in (node for node in nodes if isinstance(node, ast.Compare)):
        for pair in itertools.pairwise([node.left, *node.comparators]):
            for subject, number in itertools.permutations(pair):
                match subject:
                    case ast.Call(func=ast.Name(id=name), args=[inner]) if name in _LOCATIONS:
                        subject = inner
                with suppress(ValueError, TypeError):
                    yield unquoted(ast.unparse(subject)), float(ast.literal_eval(number))
