"""What goes into a paper: the methods paragraph and the main tables, as Markdown or LaTeX."""

from sensitivity.report import latex, markdown, methods, models, operating, tables
from sensitivity.results.record import Record


class Paper:
    def __init__(self, record: Record) -> None:
        self.methods = methods.paragraph(record)
        self.estimates, self.by_prior = tables.estimates(record), list(tables.by_prior(record))
        self.models, self.models_by_prior = models.at_base(record), list(models.by_prior(record))
        self.tables = [
            self.estimates,
            *self.models,
            *(tables.base_decisions(record) if "decisions" in record.tables else ()),
            *self.by_prior,
            *self.models_by_prior,
            *(tables.bayes_factors(record) if "bayes_factors" in record.tables else ()),
            *(tables.tipping_points(record) if "tipping_points" in record.tables else ()),
            *operating.operating(record),
        ]

    def as_markdown(self) -> str:
        return "\n\n".join([markdown.text(self.methods), *map(markdown.table, self.tables)]) + "\n"

    def as_latex(self) -> str:
        parts = [latex.NEEDS, latex.text(self.methods), *map(latex.table, self.tables)]
        return "\n\n".join(parts) + "\n"
