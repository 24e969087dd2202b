"""Fit one plot, with its legend and colour bar, into its figure.

Matplotlib's own engines measure everything several times over, which takes longer than drawing it.
Here each margin is measured once, in an order that never changes an earlier one. Lengths are pixels.
"""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox, ScaledTranslation

# In inches.
EDGE, GAP, BAR_GAP, BAR_WIDTH = 0.05, 0.055, 0.12, 0.16
# Room for half of the last label on the horizontal axis.
OVERHANG = 0.22
# The plot keeps this share of the figure, however much text there is.
LEAST_SHARE = 0.2


def lay_out(figure: Figure) -> None:
    (ax, *bars), dpi, (width, height) = figure.axes, figure.dpi, figure.bbox.size
    legend, edge = ax.get_legend(), EDGE * dpi
    key = legend.get_window_extent() if legend else Bbox.from_bounds(0, 0, 0, 0)
    line = _height(ax.xaxis.get_major_ticks(1)[0].label1, dpi)
    upright = (text for text in ax.get_xticklabels() if text.get_rotation())
    below = max((text.get_window_extent().height for text in upright), default=line)
    bottom = edge + _place_label(ax.xaxis, -1, below)
    top = height - edge - max(key.height + 0.01 * height, line)
    top = max(top, bottom + LEAST_SHARE * height)
    for each in figure.axes:
        # A title that is placed by hand spares Matplotlib another look at every tick.
        each.set_title("", y=1)
        _move(each, each.bbox.x0, bottom, each.bbox.x1, top)

    beyond = max((text.get_window_extent().x1 - ax.bbox.x1 for text in ax.texts), default=0)
    right = width - max(edge + beyond, OVERHANG * dpi)
    for bar in bars:
        end = width - edge - _place_label(bar.yaxis, 1, _widest_tick(bar.yaxis))
        bar.set_box_aspect(None)
        _move(bar, end - BAR_WIDTH * dpi, bottom, end, top)
        right = end - (BAR_WIDTH + BAR_GAP) * dpi
    left = max(edge + _place_label(ax.yaxis, -1, _widest_tick(ax.yaxis)), OVERHANG * dpi)
    _move(ax, left := min(left, right - LEAST_SHARE * width), bottom, right, top)
    for each in figure.axes:
        _shrink(
            each.yaxis.label, 2 * min((top + bottom) / 2, height - (top + bottom) / 2) - 2 * edge
        )
    _shrink(ax.xaxis.label, 2 * min((left + right) / 2, width - (left + right) / 2) - 2 * edge)
    if legend and (excess := min(left + key.width + edge - width, left - edge)) > 0:
        legend.set_bbox_to_anchor((-excess / (right - left), 1.01))


def _shrink(label: Text, room: float) -> None:
    if label.get_text() and (length := max(label.get_window_extent().size)) > room:
        label.set_fontsize(0.97 * float(label.get_fontsize()) * room / length)


def _move(ax: Axes, *extents: float) -> None:
    ax.set_position(Bbox.from_extents(*extents).transformed(ax.figure.transFigure.inverted()))


def _widest_tick(axis: Axis) -> float:
    low, high = sorted(axis.get_view_interval())
    slack = 1e-9 * (high - low)
    shown = [
        t for t in axis.get_majorticklabels() if low - slack <= t.get_position()[1] <= high + slack
    ]
    return max((text.get_window_extent().width for text in shown), default=0)


def _place_label(axis: Axis, side: int, tick_labels: float) -> float:
    """Put the label beyond the ticks, on the low (-1) or high (1) side, and give the room they take."""
    ax, dpi = axis.axes, axis.figure.dpi
    tick: Any = axis.get_major_ticks(1)[0]  # the stubs have get_pad return None
    distance = (tick.get_tick_padding() + tick.get_pad()) * dpi / 72 + tick_labels + GAP * dpi
    end, shift, inches = max(side, 0), side * distance / dpi, axis.figure.dpi_scale_trans
    if axis is ax.yaxis:
        axis.set_label_coords(end, 0.5, ax.transAxes + ScaledTranslation(shift, 0, inches))
    else:
        axis.set_label_coords(0.5, end, ax.transAxes + ScaledTranslation(0, shift, inches))
    return float(distance + (1.1 * _height(axis.label, dpi) if axis.label.get_text() else 0))


def _height(text: Text, dpi: float) -> float:
    return float(text.get_fontsize()) * dpi / 72
