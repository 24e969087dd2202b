"""Names in backticks, for sites such as Bambi's `1|county_sigma` that are no identifiers.

In a tree such a name keeps its backticks, so that `ast.unparse` writes what `parse` can read.
"""

import ast
import keyword
import re

# Text in quotes is matched only to be passed over.
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`\n]+)`""")


def parse(text: str) -> ast.expr:
    """The tree of an expression, with each node at its place in `text`."""
    names: dict[tuple[int, int], str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        before = text[: match.start()].encode().split(b"\n")
        names[len(before), len(before[-1])] = match[0]
        return "_" * len(match[0].encode())

    tree = ast.parse(_QUOTED.sub(stand_in, text), mode="eval").body
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Name)):
        name = names.get((node.lineno, node.col_offset), "")
        if len(name.encode()) == len(node.id):
            node.id = quoted(unquoted(name))
            del names[node.lineno, node.col_offset]
    if names:
        raise SyntaxError("backticks must enclose one whole name")
    return tree


def quoted(name: str) -> str:
    """A name as an expression must hold it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def unquoted(text: str) -> str:
    """A name or an element as the model and the tables have it."""
    return text.replace("`", "")


def advice(text: str) -> str:
    """For the error about an expression that seems to hold a formula's term."""
    has_term = re.search(r"\w[|:]\w", re.sub(r"\[.*?\]", "", _QUOTED.sub("", text)))
    return " Put a name such as `1|group` or `a:b` in backticks." if has_term else ""
