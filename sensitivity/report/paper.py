"""What goes into a paper: the methods paragraph and the main tables, as Markdown or LaTeX."""

from sensitivity.report import estimates, latex, markdown, methods, models, operating, tables
from sensitivity.report.comparison import Comparison
from sensitivity.results.record import Record


class Paper:
    def __init__(self, record: Record) -> None:
        self.methods, self.comparison = methods.paragraph(record), Comparison(record).as_table()
        self.estimates, self.by_prior = estimates.at_base(record), list(estimates.by_prior(record))
        self.models, self.models_by_prior = models.at_base(record), list(models.by_prior(record))
        self.operating = list(operating.operating(record))
        self.tables = [
            self.comparison,
            self.estimates,
            *self.models,
            *self.by_prior,
            *self.models_by_prior,
            *(tables.bayes_factors(record) if "bayes_factors" in record.tables else ()),
            *(tables.tipping_points(record) if "tipping_points" in record.tables else ()),
            *self.operating,
        ]

    def as_markdown(self) -> str:
        return "\n\n".join([markdown.text(self.methods), *map(markdown.table, self.tables)]) + "\n"

    def as_latex(self) -> str:
        parts = [latex.NEEDS, latex.text(self.methods), *map(latex.table, self.tables)]
        return "\n\n".join(parts) + "\n"
