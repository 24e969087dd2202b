"""The standard plots of a result."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sensitivity.columns import OK
from sensitivity.plots import choosing, overlays, style, trends
from sensitivity.results.folder import Folder
from sensitivity.results.record import Record

MOST_QUANTITIES = 12
DOTS_PER_INCH = 200


@dataclass(frozen=True)
class Plot:
    kind: str
    subject: str
    draw: Callable[..., Axes]

    def figure(self) -> Figure:
        figure = Figure(style.SIZE, layout="constrained")
        self.draw(ax=figure.add_subplot())
        return figure


def standard_plots(record: Record, priors: bool = False) -> Iterator[Plot]:
    for quantity in record.focus[:MOST_QUANTITIES]:
        everything = {"settings": None, "by": None}
        yield Plot(
            "density",
            quantity,
            partial(overlays.plot_density, record, quantity, priors=priors, **everything),
        )
        yield Plot("cdf", quantity, partial(overlays.plot_cdf, record, quantity, **everything))
        yield Plot("estimate", quantity, partial(trends.plot_estimate, record, quantity, None))
        if pair := _pair(record, record.rows(quantity), "median"):
            yield Plot("heatmap", quantity, partial(trends.plot_estimate, record, quantity, pair))
    table = record.table("bayes_factors")
    for numerator, rows in table[table["status"] == OK].groupby("numerator", sort=False):
        draw = partial(trends.plot_bayes_factors, record, numerator=str(numerator))
        yield Plot("bayes_factor", str(numerator), partial(draw, against=None))
        if pair := _pair(record, rows, "log_bf"):
            yield Plot("bayes_factor_heatmap", str(numerator), partial(draw, against=pair))


def _pair(record: Record, rows: pd.DataFrame, column: str) -> list[str]:
    """The two names that matter most, if the design crosses them."""
    rows = rows[(rows["status"] == OK) & (rows["scenario"] == "base")]
    names = choosing.by_influence(record, rows, [column])[:2]
    crossed = len(names) == 2 and (rows[names] != record.settings.loc[0, names]).all(axis=1).any()
    return names if crossed else []


def save_plots(record: Record, folder: Folder, formats: list[str], priors: bool) -> None:
    taken: set[str] = set()
    for plot in standard_plots(record, priors):
        stem = f"{plot.kind}_{re.sub(r'[^0-9A-Za-z]+', '_', plot.subject).strip('_')[:80]}"
        while stem.lower() in taken:
            stem += "_"
        taken.add(stem.lower())
        figure = plot.figure()
        for suffix in formats:
            with folder.writing(f"plots/{stem}.{suffix}") as path:
                figure.savefig(path, dpi=DOTS_PER_INCH, format=suffix)
