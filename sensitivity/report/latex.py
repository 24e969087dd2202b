"""Text and tables as LaTeX that fits a page. Whatever the user wrote stays text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sensitivity.report.cells import REMARK, Table

NEEDS = r"% Needs \usepackage{array,booktabs,longtable}."

# Widths are in characters of half an em. A standard article's line holds this many in small type.
_LINE = 80
_PADDING = 1.5

_GREEK = (
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa"),
    *("lambda", "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi"),
    *("omega", "Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"),
)


def _letter(name: str) -> str:
    case = "SMALL" if name.islower() else "CAPITAL"
    return unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")


_ESCAPES = str.maketrans({
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}",
    "±": r"$\pm$", "…": r"\dots{}", "“": "``", "”": "''",
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # pdfLaTeX stops at a Greek letter, and models often have them as names.
    **{_letter(name): f"$\\{name}$" for name in _GREEK},
})  # fmt: skip


def text(plain: str) -> str:
    escaped = " ".join(plain.split()).translate(_ESCAPES)
    escaped = escaped.replace(r" \textasciitilde{} ", r" $\sim$ ")
    return re.sub(r"(^|[ (}])-(?=\d)", r"\1$-$", escaped)


def table(content: Table) -> str:
    if not content.rows:
        return text(content.title)
    content, notes = _with_footnotes(content)
    content, bands = _with_bands(content)
    widths = _widths(content)
    kinds, headings = [], []
    for heading, is_text, width in zip(content.header, content.is_text, widths, strict=True):
        if is_text:
            kinds.append(rf">{{\raggedright\arraybackslash}}p{{{width / 2:.1f}em}}")
            headings.append(text(heading))
        else:
            kinds.append("r")
            headings.append(
                _stacked(textwrap.wrap(heading, int(width), break_on_hyphens=False), "b")
            )
    head = [r"\toprule", _row(headings), r"\midrule"]
    # With bands, the columns spread over the whole line.
    room = _LINE if any(bands) else widths.sum()
    spread = r"\extracolsep{\fill}" * any(bands)
    across = rf"\multicolumn{{{len(widths)}}}{{@{{}}p{{{room / 2:.1f}em}}@{{}}}}"
    return "\n".join(
        [
            # A table that is still too wide spreads into both margins.
            r"{\footnotesize\setlength{\tabcolsep}{0.375em}\setlength{\LTcapwidth}{\linewidth}",
            r"\setlength{\LTleft}{0pt plus 1fil minus 1fil}\setlength{\LTright}{\LTleft}",
            rf"\begin{{longtable}}{{@{{{spread}}}{''.join(kinds)}@{{}}}}",
            _row([rf"\caption{{{text(content.title)}}}"]),
            *(*head, r"\endfirsthead", *head, r"\endhead"),
            *(
                (rf"\addlinespace{across}{{{text(band)}}} \\*" + "\n") * bool(band)
                + _row(map(_cell, row))
                for band, row in zip(bands, content.rows, strict=True)
            ),
            r"\bottomrule",
            *(_row([rf"{across}{{{text(note)}}}"]) for note in notes),
            r"\end{longtable}}",
        ]
    )


def _stacked(lines: Iterable[str], anchor: str) -> str:
    body = r"\\".join(map(text, lines))
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}r@{{}}}}{body}\end{{tabular}}"


def _cell(content: str) -> str:
    return _stacked(content.split("\n"), "t") if "\n" in content else text(content)


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _with_bands(content: Table) -> tuple[Table, list[str]]:
    """Take out a first column that is too long to stand beside the numbers."""
    if not content.is_banded:
        return content, [""] * len(content.rows)
    rest = [row[1:] for row in content.rows]
    narrow = replace(content, header=content.header[1:], rows=rest, labels=content.labels - 1)
    return narrow, [row[0] for row in content.rows]


def _with_footnotes(content: Table) -> tuple[Table, list[str]]:
    """Number the remarks, which are too long to stand beside the numbers."""
    if content.header[-1] != REMARK:
        return content, []
    remarks = dict.fromkeys(row[-1] for row in content.rows if row[-1])
    marks = {remark: f"({number})" for number, remark in enumerate(remarks, 1)}
    rows = [[*row[:-1], marks.get(row[-1], "")] for row in content.rows]
    marked = replace(content, header=[*content.header[:-1], "Note"], rows=rows)
    return marked, [f"{mark} {remark}" for remark, mark in marks.items()]


def _widths(content: Table) -> np.ndarray:
    """Numbers take the room that they need. Words share the rest, and wrap if it is too little."""
    least, most = np.zeros((2, len(content.header)))
    for i, (heading, *cells) in enumerate(zip(content.header, *content.rows, strict=True)):
        longest_word = max(map(len, " ".join([heading, *cells]).split()))
        most[i] = max([longest_word, *map(len, "\n".join(cells).split("\n"))])
        least[i] = longest_word if content.is_text[i] else most[i]
    # Letters are a little wider than digits.
    least, most = (np.where(content.is_text, 1.1 * each + 1, each) for each in (least, most))
    spare = _LINE - _PADDING * (len(most) - 1) - least.sum()
    return least + (most - least) * np.clip(spare / max((most - least).sum(), 1), 0, 1)
