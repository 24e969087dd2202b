"""Text and tables as Markdown. Whatever the user wrote stays text."""

import re

from sensitivity.report.cells import Table


def text(plain: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#@])", r"\\\1", " ".join(plain.split()))


def table(content: Table) -> str:
    if not content.rows:
        return text(content.title)
    header, *rows = (list(map(text, row)) for row in (content.header, *content.rows))
    rule = [":--" if is_text else "--:" for is_text in content.is_text]
    lines = (f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return "\n".join([text(content.title), "", *lines])
