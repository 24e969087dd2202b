"""Fill the templates of the report, and of a result's view in a notebook."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import jinja2

from sensitivity.conclusions import answer
from sensitivity.conclusions.estimates import LARGE_RATIO, LARGE_SHIFT
from sensitivity.conclusions.verdict import verdict
from sensitivity.plots.gallery import headline, standard_plots
from sensitivity.report import (
    checklists,
    estimates,
    margins,
    methods,
    operating,
    specification,
    tables,
)
from sensitivity.report.cells import Table
from sensitivity.report.comparison import Comparison
from sensitivity.report.paper import Paper
from sensitivity.report.pictures import Picture, Renderer
from sensitivity.results.record import Record


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("sensitivity.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _answer(record: Record, picture: Picture | None, comparison: Table) -> dict[str, Any]:
    return {
        "about": record.about,
        "verdict": verdict(record),
        "headline": estimates.headline(record),
        "picture": picture,
        "findings": answer.findings(record),
        "comparison": comparison,
    }


def for_notebook(record: Record) -> str:
    plot = headline(record, list(standard_plots(record)))
    picture = Picture(plot, Renderer().contents(plot)["png"]) if plot else None
    parts = _answer(record, picture, Comparison(record).as_table())
    advice = "\n".join(answer.for_the_author(record))
    return _environment().get_template("notebook.html.jinja").render(advice=advice, **parts)


def as_html(
    record: Record, pictures: list[Picture] | None = None, paper: Paper | None = None
) -> str:
    if pictures is None:
        renderer = Renderer()
        pictures = [
            Picture(plot, renderer.contents(plot)["png"]) for plot in standard_plots(record)
        ]
    paper, plots = paper or Paper(record), [each.plot for each in pictures]
    first, kinds = headline(record, plots), {plot.kind for plot in plots}
    others = [each for each in pictures if each.plot is not first]

    def of(name: str, make: Callable[..., Iterable[Table]], *arguments: Any) -> list[Table]:
        return list(make(record, *arguments)) if name in record.tables else []

    template = _environment().get_template("report.html.jinja")
    return template.render(
        **_answer(record, pictures[plots.index(first)] if first else None, paper.comparison),
        record=record,
        paper=paper,
        limits=(LARGE_SHIFT, LARGE_RATIO),
        pictures=lambda *kinds: [each for each in others if each.plot.kind in kinds],
        tables={
            "priors": [specification.priors(record), *specification.varied(record)],
            "glossary": list(specification.glossary(record)),
            "prior_ess": of("prior_ess", margins.prior_ess),
            "conflict": of("conflict", margins.conflict),
            "prior_checks": of("checks", tables.checks, "prior"),
            "convergence": [estimates.convergence(record)],
            "posterior_checks": of("checks", tables.checks, "posterior"),
            "base_factors": of("bayes_factors", tables.base_factors),
            "decisions": of("decisions", tables.base_decisions),
            "changes": of("tipping_points", tables.tipping_points)
            + of("decisions", tables.changed_decisions),
            "simulated": paper.operating + of("recovery", operating.recovery),
            "bayes_factors": of("bayes_factors", tables.bayes_factors),
            "power_scaling": of("power_scaling", tables.power_scaling),
            "loo": of("loo", tables.loo),
        },
        unvaried=specification.unvaried(record),
        simulation=operating.method(record),
        computation=methods.computation(record),
        checklists={
            "BARG (Kruschke 2021)": checklists.barg(record, kinds),
            "WAMBS-v2 (van de Schoot et al. 2021)": checklists.wambs(record, kinds),
        },
    )
