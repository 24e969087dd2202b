"""Write the plots, the page and the tables for a paper into a folder."""

from collections.abc import Sequence

from sensitivity.plots.gallery import standard_plots
from sensitivity.report import page, paper
from sensitivity.results.edition import Edition


def write_report(edition: Edition, formats: Sequence[str], show_priors: bool) -> None:
    record, pictures, taken = edition.record, [], set()
    for plot in standard_plots(record, show_priors):
        figure, stem = plot.figure(), plot.stem
        while stem.lower() in taken:
            stem += "_"
        taken.add(stem.lower())
        pictures.append(page.picture(plot, figure))
        for suffix in formats:
            with edition.writing(f"plots/{stem}.{suffix}") as path:
                if suffix == "png":
                    path.write_bytes(pictures[-1].png)
                else:
                    figure.savefig(path, dpi=page.DOTS_PER_INCH, format=suffix)
    texts = {
        "report.html": page.as_html(record, pictures),
        "tables.md": paper.as_markdown(record),
        "tables.tex": paper.as_latex(record),
    }
    for name, text in texts.items():
        with edition.writing(name) as path:
            path.write_text(text, "utf-8")
