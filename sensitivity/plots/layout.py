"""Fit one plot, with its legend and colour bar, into its figure.

Matplotlib's own engines measure everything several times over, which takes longer than drawing it.
Here each margin is measured once, in an order that never changes an earlier one. Lengths are pixels.
"""

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, offset_copy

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
    line = ax.xaxis.get_major_ticks(1)[0].label1.get_size() * dpi / 72
    bottom = edge + _place_label(ax.xaxis, -1, line)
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
    if legend and (excess := min(left + key.width + edge - width, left - edge)) > 0:
        legend.set_bbox_to_anchor((-excess / (right - left), 1.01))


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
    """Put an axis's label beyond its ticks, on the low (-1) or high (1) side. Give the room that all take."""
    ax, dpi, tick = axis.axes, axis.figure.dpi, axis.get_major_ticks(1)[0]
    distance = (tick.get_tick_padding() + tick.get_pad()) * dpi / 72 + tick_labels + GAP * dpi
    end, shift = max(side, 0), side * distance / dpi
    if axis is ax.yaxis:
        axis.set_label_coords(end, 0.5, offset_copy(ax.transAxes, ax.figure, x=shift))
    else:
        axis.set_label_coords(0.5, end, offset_copy(ax.transAxes, ax.figure, y=shift))
    return distance + (1.1 * axis.label.get_size() * dpi / 72 if axis.label.get_text() else 0)
