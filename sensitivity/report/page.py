"""Fill the report's template."""

import jinja2

from sensitivity.plots.gallery import standard_plots
from sensitivity.report import checklists, margins, methods, operating, tables
from sensitivity.report.paper import Paper
from sensitivity.report.pictures import Picture, Renderer
from sensitivity.results import conclusions
from sensitivity.results.record import Record


def as_html(
    record: Record, pictures: list[Picture] | None = None, paper: Paper | None = None
) -> str:
    if pictures is None:
        renderer = Renderer()
        pictures = [
            Picture(plot, renderer.contents(plot)["png"]) for plot in standard_plots(record)
        ]
    paper = paper or Paper(record)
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
        is_alone=record.is_alone,
        heading=conclusions.heading(record),
        findings=conclusions.findings(record),
        verdicts=conclusions.decisions(record),
        pictures=lambda *kinds: [each for each in pictures if each.plot.kind in kinds],
        tables=lambda name, make, *arguments: (
            list(getattr(tables, make)(record, *arguments)) if name in record.tables else []
        ),
        conflict=list(margins.conflict(record)) if "conflict" in record.tables else [],
        prior_ess=list(margins.prior_ess(record)) if "prior_ess" in record.tables else [],
        by_prior=paper.by_prior,
        models=paper.models,
        models_by_prior=paper.models_by_prior,
        simulation=operating.method(record),
        simulated=lambda: [*operating.operating(record), *operating.recovery(record)],
        priors=tables.priors(record),
        estimates=paper.estimates,
        focus_estimates=tables.estimates(record, most=0),
        convergence=tables.convergence(record),
        computation=methods.computation(record),
        methods=paper.methods,
        least_ess=record.tables["summary"]["ess"].min(),
        hdi_ess=checklists.HDI_ESS,
        checklists={
            "BARG (Kruschke 2021)": checklists.barg(record),
            "WAMBS-v2 (van de Schoot et al. 2021)": checklists.wambs(record),
        },
        markdown=paper.as_markdown(),
        latex=paper.as_latex(),
    )
