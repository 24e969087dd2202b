"""Fill the report's template."""

import base64
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure

from sensitivity.plots.gallery import Plot, standard_plots
from sensitivity.report import checklists, markup, methods, tables
from sensitivity.report.cells import Table
from sensitivity.results import answer
from sensitivity.results.record import Record

DOTS_PER_INCH = 200


class Picture(NamedTuple):
    plot: Plot
    png: bytes

    @property
    def source(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


def picture(plot: Plot, figure: Figure) -> Picture:
    figure.savefig(
        buffer := io.BytesIO(), dpi=DOTS_PER_INCH, format="png", pil_kwargs={"compress_level": 4}
    )
    return Picture(plot, buffer.getvalue())


def _if_present(
    record: Record, name: str, make: Callable[..., Iterator[Table]], *arguments: Any
) -> list[Table]:
    return list(make(record, *arguments)) if name in record.tables else []


def main_tables(record: Record) -> list[Table]:
    """The tables that a paper would print."""
    return [
        tables.estimates(record),
        *_if_present(record, "decisions", tables.decisions, True),
        *tables.by_prior(record),
        *_if_present(record, "bayes_factors", tables.bayes_factors),
        *_if_present(record, "tipping_points", tables.tipping_points),
    ]


def as_markdown(record: Record) -> str:
    return (
        "\n\n".join(
            [
                markup.markdown_text(methods.paragraph(record)),
                *map(markup.markdown, main_tables(record)),
            ]
        )
        + "\n"
    )


def as_latex(record: Record) -> str:
    parts = [
        r"% Needs \usepackage{booktabs,longtable}.",
        markup.latex_text(methods.paragraph(record)),
    ]
    return "\n\n".join([*parts, *map(markup.latex, main_tables(record))]) + "\n"


def as_html(record: Record, pictures: list[Picture] | None = None) -> str:
    if pictures is None:
        pictures = [picture(plot, plot.figure()) for plot in standard_plots(record)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sensitivity.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(
        about=record.about,
        heading=answer.heading(record),
        findings=answer.findings(record),
        pictures=lambda *kinds: [each for each in pictures if each.plot.kind in kinds],
        tables=lambda name, make, *arguments: _if_present(
            record, name, getattr(tables, make), *arguments
        ),
        priors=tables.priors(record),
        estimates=tables.estimates(record),
        focus_estimates=tables.estimates(record, most=0),
        convergence=tables.convergence(record),
        computation=methods.computation(record),
        methods=methods.paragraph(record),
        least_ess=record.tables["summary"]["ess"].min(),
        hdi_ess=checklists.HDI_ESS,
        checklists={
            "BARG (Kruschke 2021)": checklists.barg(record),
            "WAMBS-v2 (van de Schoot et al. 2021)": checklists.wambs(record),
        },
        markdown=as_markdown(record),
        latex=as_latex(record),
    )
