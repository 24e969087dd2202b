"""The lines and bands that a plotted value is read against."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from sensitivity.plots.style import Entries
from sensitivity.results.record import Record
from sensitivity.results.wording import number

# A level this many spans beyond the plotted values would flatten them, and is left out.
FARTHEST_LEVEL = 1.5
_EVIDENCE = {"anecdotal": 1, "moderate": 3, "strong": 10, "very strong": 30, "extreme": 100}


class Guide(NamedTuple):
    """A line, if it has no `end`. A band with a `word` is named on the plot, and not in the legend."""

    level: float
    label: str = ""
    end: float | None = None
    word: str = ""
    shade: float = 0.12
    reach: float = FARTHEST_LEVEL


def evidence_bands() -> list[Guide]:
    """Lee and Wagenmakers's (2013) grades, for the base-10 logarithm of a Bayes factor."""
    edges = itertools.pairwise([*map(math.log10, _EVIDENCE.values()), math.inf])
    bands = [
        Guide(sign * low, "", sign * high, word, 0.06 * i)
        for i, (word, (low, high)) in enumerate(zip(_EVIDENCE, edges, strict=True))
        for sign in (1, -1)
    ]
    return [*bands, Guide(0.0, reach=math.inf)]


def of_quantity(record: Record, quantity: str) -> list[Guide]:
    """Its region of practical equivalence, and the values that hypotheses and decisions hold it against."""
    guides = [
        Guide(value, f"reference: {number(value)}")
        for value in record.about.get("references", {}).get(quantity, ())
    ]
    if limits := record.about["rope"].get(quantity):
        guides.append(Guide(limits[0], "practically equivalent (ROPE)", limits[1]))
    return guides


def draw(ax: Axes, guides: Iterable[Guide], upright: bool = False) -> Entries:
    """Add those that are in sight, or nearly. They lie across the y axis, unless `upright`."""
    entries: Entries = []
    get, put = (ax.get_xlim, ax.set_xlim) if upright else (ax.get_ylim, ax.set_ylim)
    guides, (low, high) = list(guides), get()
    span, grey = high - low, dict[str, Any](color="grey", zorder=0)
    for level, label, *_, reach in (each for each in guides if each.end is None):
        if low - reach * span <= level <= high + reach * span:
            line = (ax.axvline if upright else ax.axhline)(level, linewidth=0.9, **grey)
            low, high = min(low, level - 0.03 * span), max(high, level + 0.03 * span)
            entries += [(line, label)] * bool(label)
    for guide in guides:
        start, end = sorted((guide.level, guide.level if guide.end is None else guide.end))
        if (start := max(start, low)) < (end := min(end, high)):
            shaded = ax.axvspan if upright else ax.axhspan
            band = shaded(start, end, alpha=guide.shade, linewidth=0, **grey)
            entries += [(band, guide.label)] * bool(guide.label)
            if guide.word and not upright and end - start > 0.05 * (high - low):
                place = 1.01, (start + end) / 2
                look: dict[str, Any] = {"va": "center", "fontsize": "small", "color": "dimgrey"}
                ax.annotate(guide.word, place, xycoords=("axes fraction", "data"), **look)
    put(low, high)
    return entries
