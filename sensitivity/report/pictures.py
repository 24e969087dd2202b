"""Render plots, each once."""

import base64
import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from sensitivity.plots import style
from sensitivity.plots.gallery import Plot
from sensitivity.plots.layout import lay_out

DOTS_PER_INCH = 200


class Picture(NamedTuple):
    plot: Plot
    png: bytes

    @property
    def source(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"


def render(plots: Iterable[Plot]) -> Iterator[tuple[Picture, Figure]]:
    """Each figure can be saved in other formats until the next is asked for."""
    # One canvas serves all, since it remembers the size of each text that it has met.
    canvas = FigureCanvasAgg()
    for plot in plots:
        canvas.figure = figure = Figure(style.SIZE, DOTS_PER_INCH)
        figure.set_layout_engine("none")
        figure.set_canvas(canvas)
        plot.draw(ax=figure.add_subplot())
        lay_out(figure)
        canvas.draw()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba()))
        image.convert("RGB").save(
            png := io.BytesIO(), "png", compress_level=3, dpi=(DOTS_PER_INCH, DOTS_PER_INCH)
        )
        yield Picture(plot, png.getvalue()), figure
