"""Render plots, each once."""

import base64
import io
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from sensitivity.plots.gallery import Plot
from sensitivity.plots.layout import lay_out

DOTS_PER_INCH = 200


class Picture(NamedTuple):
    plot: Plot
    png: bytes

    @property
    def source(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


def by_stem(plots: Iterable[Plot]) -> dict[str, Plot]:
    """File names that differ even where case does not count."""
    named: dict[str, Plot] = {}
    for plot in plots:
        stem = plot.stem
        while stem.lower() in map(str.lower, named):
            stem += "_"
        named[stem] = plot
    return named


class Renderer:
    def __init__(self) -> None:
        # One canvas serves every figure, since it remembers the size of each text that it has met.
        self._canvas = FigureCanvasAgg()

    def figure(self, plot: Plot) -> Figure:
        self._canvas.figure = figure = Figure(plot.size, DOTS_PER_INCH)
        figure.set_layout_engine("none")
        figure.set_canvas(self._canvas)
        plot.draw(ax=figure.add_subplot())
        lay_out(figure)
        return figure

    def contents(self, plot: Plot, formats: Iterable[str] = ()) -> dict[str, bytes]:
        """The plot as "png", and in those formats."""
        figure, files = self.figure(plot), {suffix: io.BytesIO() for suffix in ("png", *formats)}
        self._canvas.draw()
        image = Image.fromarray(np.asarray(self._canvas.buffer_rgba())).convert("RGB")
        image.save(files["png"], "png", compress_level=3, dpi=(DOTS_PER_INCH, DOTS_PER_INCH))
        for suffix in files.keys() - {"png"}:
            figure.savefig(files[suffix], dpi=DOTS_PER_INCH, format=suffix)
        return {suffix: file.getvalue() for suffix, file in files.items()}
