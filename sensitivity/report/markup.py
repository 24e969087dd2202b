"""Tables and text as Markdown and as LaTeX. Whatever the user wrote stays text."""

import re

from sensitivity.report.cells import Table

LATEX_NEEDS = r"% Needs \usepackage{booktabs,longtable}."
_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}",
    "±": r"$\pm$", "…": r"\dots{}", "“": "``", "”": "''",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}  # fmt: skip


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#@])", r"\\\1", " ".join(text.split()))


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def markdown(table: Table) -> str:
    header, *rows = ([markdown_text(cell) for cell in row] for row in (table.header, *table.rows))
    rule = [":--" if is_left else "--:" for is_left in table.is_text]
    lines = (f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return "\n".join([markdown_text(table.title), "", *lines])


def latex(table: Table) -> str:
    header, *rows = (
        " & ".join(map(latex_text, row)) + r" \\" for row in (table.header, *table.rows)
    )
    columns = "".join("l" if is_left else "r" for is_left in table.is_text)
    return "\n".join(
        [
            rf"\begin{{longtable}}{{{columns}}}",
            rf"\caption{{{latex_text(table.title)}}} \\",
            *(r"\toprule", header, r"\midrule", r"\endhead", *rows, r"\bottomrule"),
            r"\end{longtable}",
        ]
    )
