"""What goes into a paper: the methods paragraph and the main tables, as Markdown or LaTeX."""

from collections.abc import Iterator

from sensitivity.report import latex, markdown, methods, tables
from sensitivity.report.cells import Table
from sensitivity.results.record import Record


def main_tables(record: Record) -> Iterator[Table]:
    yield tables.estimates(record)
    for name, make in (
        ("decisions", tables.base_decisions),
        ("summary", tables.by_prior),
        ("bayes_factors", tables.bayes_factors),
        ("tipping_points", tables.tipping_points),
    ):
        if name in record.tables:
            yield from make(record)


def as_markdown(record: Record) -> str:
    text = markdown.text(methods.paragraph(record))
    return "\n\n".join([text, *map(markdown.table, main_tables(record))]) + "\n"


def as_latex(record: Record) -> str:
    text = latex.text(methods.paragraph(record))
    return "\n\n".join([latex.NEEDS, text, *map(latex.table, main_tables(record))]) + "\n"
