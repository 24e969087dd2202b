"""Write the plots, the page and the tables for a paper into a folder."""

from collections.abc import Sequence

from sensitivity.plots.gallery import standard_plots
from sensitivity.report import page
from sensitivity.report.paper import Paper
from sensitivity.report.pictures import Picture, Renderer, by_stem
from sensitivity.report.second_core import SecondCore
from sensitivity.results import storage
from sensitivity.results.edition import Edition


def write_report(
    edition: Edition, formats: Sequence[str], show_priors: bool, helper: SecondCore | None = None
) -> None:
    """A `helper` needs the edition to have its stored result."""
    if helper:
        helper.begin(edition.place_of(storage.FILE_NAME), formats, show_priors)
    record, renderer, pictures = edition.record, Renderer(), []
    paper = Paper(record)
    for stem, plot in by_stem(standard_plots(record, show_priors)).items():
        contents = (helper and helper.finished(stem)) or renderer.contents(plot, formats)
        pictures.append(Picture(plot, contents["png"]))
        for suffix in formats:
            with edition.writing(f"plots/{stem}.{suffix}") as path:
                path.write_bytes(contents[suffix])
    if helper:
        helper.stop()
    texts = {
        "report.html": page.as_html(record, pictures, paper),
        "tables.md": paper.as_markdown(),
        "tables.tex": paper.as_latex(),
    }
    for name, text in texts.items():
        with edition.writing(name) as path:
            path.write_text(text, "utf-8")
