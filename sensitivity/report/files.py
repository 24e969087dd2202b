"""Write the plots, the page and the tables for a paper into a folder."""

from collections.abc import Sequence

from sensitivity.plots.gallery import standard_plots
from sensitivity.report import page, paper
from sensitivity.results.folder import Folder
from sensitivity.results.record import Record


def write_report(record: Record, folder: Folder, formats: Sequence[str], show_priors: bool) -> None:
    pictures, taken = [], set()
    for plot in standard_plots(record, show_priors):
        figure, stem = plot.figure(), plot.stem
        while stem.lower() in taken:
            stem += "_"
        taken.add(stem.lower())
        pictures.append(page.picture(plot, figure))
        for suffix in formats:
            with folder.writing(f"plots/{stem}.{suffix}") as path:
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
        with folder.writing(name) as path:
            path.write_text(text, "utf-8")
