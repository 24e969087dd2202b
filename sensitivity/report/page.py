"""Fill the report's template."""

import base64
import io
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from sensitivity.plots.gallery import Plot, standard_plots
from sensitivity.report import checklists, methods, paper, tables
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
        is_shared=record.is_shared,
        heading=answer.heading(record),
        findings=answer.findings(record),
        verdicts=answer.decisions(record),
        pictures=lambda *kinds: [each for each in pictures if each.plot.kind in kinds],
        tables=lambda name, make, *arguments: (
            list(getattr(tables, make)(record, *arguments)) if name in record.tables else []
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
        markdown=paper.as_markdown(record),
        latex=paper.as_latex(record),
    )
