"""The look that all plots share. Colours are Okabe and Ito's, and viridis: colour-blind safe."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D

from sensitivity.results.record import Record
from sensitivity.results.wording import number

SIZE = (7.0, 4.2)
# A report sets most plots two abreast, where a larger one's text would be too small to read.
HALF_SIZE = (5.6, 3.7)
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
# Beside a colour bar, named curves take the colours that it lacks.
WARM_COLOURS = ("#D55E00", "#CC79A7", "#E69F00", "#777777")
# The yellow end of viridis is too pale for a line.
LINE_MAP = ListedColormap(colormaps["viridis"](range(225)))
DASHES: tuple[Any, ...] = ("-", (0, (5, 2)), (0, (5, 1.5, 1, 1.5)))
BASE_LINE: dict[str, Any] = {"color": "black", "linewidth": 2.2, "zorder": 5}
BASE_MARK: dict[str, Any] = {
    "marker": "*", "markersize": 14, "color": "black", "markeredgecolor": "white",
    "linestyle": "", "zorder": 6, "clip_on": False,
}  # fmt: skip
# A single point is a ring, so that it shows even where the base's star or a curve lies.
RING: dict[str, Any] = {
    "marker": "o", "markerfacecolor": "none", "markeredgewidth": 1.6, "linestyle": "", "zorder": 7,
    "clip_on": False,
}  # fmt: skip
BAND = "#DDDDDD"
# As a share of the plot's height.
THINNEST_BAND = 0.02
LABEL_LENGTH = 60
# The half-width of a 95% interval, in standard errors.
INTERVAL_ERRORS = 1.96

Entries = list[tuple[Artist, str]]
"""The lines of a legend."""


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=SIZE, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: object) -> str:
    """Keep the user's text from being read as mathematics, and from swamping a plot."""
    text = str(text)
    text = text if len(text) <= LABEL_LENGTH else f"{text[: LABEL_LENGTH - 1]}…"
    return text.replace("$", r"\$")


def titled(record: Record, name: str) -> str:
    """A display name with its unit, for an axis."""
    return literal(record.display.titled(name))


def explain(ax: Axes, reason: str) -> None:
    """Say, in place of a plot, why there is nothing to show."""
    lines = textwrap.wrap(reason[:1].upper() + reason[1:], LABEL_LENGTH)
    text = "\n".join(map(literal, lines))
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)


def remark(text: str) -> tuple[Artist, str]:
    """A line of a legend that stands for no curve."""
    return Line2D([], [], linestyle=""), text


def is_visible(ax: Axes, widths: Any, upright: bool = False) -> bool:
    """Whether a band or bar of these widths shows beside the line or marker that lies on it."""
    low, high = ax.get_xlim() if upright else ax.get_ylim()
    return bool(np.nanmax(widths, initial=0) > THINNEST_BAND * abs(high - low))


def left_out(count: int) -> Entries:
    return [remark(f"{count:,} not ok, left out")] if count else []


def line_style(index: int, warm: bool = False) -> dict[str, Any]:
    if warm:
        return line_style(index + 1) | {"color": WARM_COLOURS[index % len(WARM_COLOURS)]}
    return {
        "color": COLOURS[index % len(COLOURS)],
        "linestyle": DASHES[index % len(DASHES)],
        "linewidth": 1.6,
    }


def legend(ax: Axes, entries: Entries) -> None:
    """Put a legend above the plot, where it can hide no curve."""
    if entries:
        handles, labels = zip(*entries, strict=True)
        columns = max(
            1, min(3, int(12 * ax.figure.bbox.width / ax.figure.dpi) // (max(map(len, labels)) + 6))
        )
        ax.legend(
            handles, [literal(label) for label in labels], loc="lower left", bbox_to_anchor=(0, 1.01),
            borderaxespad=0, ncols=columns, frameon=False, fontsize="small", handlelength=2.6,
        )  # fmt: skip


def plain_log_ticks(axis: Axis) -> None:
    """Label a log axis with ordinary numbers."""
    low, high = sorted(axis.get_view_interval())
    if high < 8 * low:
        axis.set_major_locator(ticker.MaxNLocator(6))
    else:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    if high < 300 * low:
        axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: number(value, 4)))
    axis.set_minor_formatter(ticker.NullFormatter())


def is_log(record: Record, name: str) -> bool:
    return bool(record.about["axes"][name]["log"] and record.settings[name].min() > 0)
