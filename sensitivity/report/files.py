"""Write the plots, the page and the tables for a paper into a folder."""

from collections.abc import Sequence

from sensitivity.plots.gallery import standard_plots
from sensitivity.report import page
from sensitivity.report.paper import Paper
from sensitivity.report.pictures import DOTS_PER_INCH, render
from sensitivity.results.edition import Edition


def write_report(edition: Edition, formats: Sequence[str], show_priors: bool) -> None:
    record, pictures, taken = edition.record, [], set()
    for picture, figure in render(standard_plots(record, show_priors)):
        stem = picture.plot.stem
        while stem.lower() in taken:
            stem += "_"
        taken.add(stem.lower())
        pictures.append(picture)
        for suffix in formats:
            with edition.writing(f"plots/{stem}.{suffix}") as path:
                if suffix == "png":
                    path.write_bytes(picture.png)
                else:
                    figure.savefig(path, dpi=DOTS_PER_INCH, format=suffix)
    paper = Paper(record)
    texts = {
        "report.html": page.as_html(record, pictures, paper),
        "tables.md": paper.as_markdown(),
        "tables.tex": paper.as_latex(),
    }
    for name, text in texts.items():
        with edition.writing(name) as path:
            path.write_text(text, "utf-8")
