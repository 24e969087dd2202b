"""Many quantities in one picture: the main posteriors side by side, or a vector's elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from priors.errors import unknown
from sensitivity.columns import OK
from sensitivity.plots import guides, style
from sensitivity.plots.overlays import density_of, extent_of, frame
from sensitivity.plots.samples import FEW_DRAWS, Samples
from sensitivity.results import choosing
from sensitivity.results.focus import by_site
from sensitivity.results.record import Record

MOST_CURVES = 24
MOST_LABELS = 100
LONGEST_LABEL = 18
# Between panels, as shares of the whole.
_GAPS = 0.04, 0.15


def plot_overview(record: Record, names: Sequence[str], ax: Axes | None) -> Axes:
    """A panel for each quantity, with its density under the base and under a spread of priors."""
    ax = style.axes(ax)
    down = math.ceil(len(names) / (2 if len(names) == 4 else 3))
    across = math.ceil(len(names) / down)
    width, height = ((1 - (n - 1) * gap) / n for n, gap in zip((across, down), _GAPS, strict=True))
    ax.set(xticks=[], yticks=[], ylabel="Posterior density", frame_on=False, xlabel=" ")
    entries: dict[str, style.Entries] = {}
    with record.stored_draws.opened():
        for index, name in enumerate(names):
            row, column = divmod(index, across)
            corner = column * (width + _GAPS[0]), (down - 1 - row) * (height + _GAPS[1])
            for entry in _panel(record, name, ax.inset_axes((*corner, width, height))):
                entries.setdefault(entry[1], [entry])
    style.legend(ax, [entry for [entry] in entries.values()])
    return ax


def _panel(record: Record, quantity: str, ax: Axes) -> style.Entries:
    everything = record.rows(quantity)
    rows = everything[everything["status"] == OK]
    samples, others = Samples(record, quantity, rows), rows[rows["setting"] > 0]
    others = others.assign(width=others["upper"] - others["lower"])
    spread = choosing.evenly(others, "median", MOST_CURVES), choosing.evenly(others, "width", 2)
    look: dict[str, Any] = {"color": style.COLOURS[5], "linewidth": 0.9, "alpha": 0.8}
    curves = [(0, style.BASE_LINE, "base prior")] * (0 in rows.index)
    curves += [(each, look, "other priors") for each in pd.concat(spread)["setting"].unique()]
    entries, extents = style.Entries(), []
    for setting, own, label in curves:
        extents.append(extent_of(ascending := samples.ascending(setting)))
        entries += [style.remark("some curves rest on few draws")] * (len(ascending) < FEW_DRAWS)
        entries.append((ax.plot(*density_of(ascending), **own)[0], label))
    frame(ax, extents)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.set(yticks=[], ylim=(0, ax.get_ylim()[1]))
    ax.set_xlabel(style.titled(record, quantity), fontsize="small", labelpad=2)
    ax.tick_params(labelsize="small")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(4))
    lines = guides.draw(ax, guides.of_quantity(record, quantity), upright=True)
    return (
        entries
        + lines
        + [style.remark("priors that are not ok are left out")] * (len(rows) < len(everything))
    )


def plot_vector(record: Record, site: str, ax: Axes | None) -> Axes:
    """Each element's base estimate and interval, and how far the priors move that estimate."""
    sites = by_site(record.quantities)
    if site not in sites:
        raise unknown("site", site, sites)
    summary, centre, ax = record.tables["summary"], record.centre, style.axes(ax)
    own = summary[summary["quantity"].isin(sites[site])]
    rows = own[own["status"] == OK].astype({"quantity": str})
    if rows.empty:
        style.explain(ax, own["reason"].iloc[0])
        return ax
    table = rows.groupby("quantity", sort=False)[centre].agg(["min", "max"])
    table = table.join(rows[rows["setting"] == 0].set_index("quantity")[[centre, "lower", "upper"]])
    table["label"] = [name.removeprefix(site).strip("[]") for name in table.index]
    # Numbered elements may be a series or a table, whose order matters.
    if is_ranked := len(table) > MOST_CURVES and not table["label"].str.fullmatch(r"[\d, ]*").all():
        table = table.sort_values(centre, kind="stable")
    places, room = np.arange(len(table)), min(400 / len(table), 9)
    bars = ax.vlines(places, table["lower"], table["upper"], color="grey", linewidth=room / 6)
    moves = ax.vlines(places, table["min"], table["max"], style.COLOURS[1], linewidth=0.7 * room)
    [dots] = ax.plot(places, table[centre], "o", color="black", markersize=max(0.45 * room, 0.8))
    _name_elements(record, site, table["label"], is_ranked, ax)
    entries: style.Entries = [(dots, f"base {centre}"), (bars, record.interval_name)]
    if style.is_visible(ax, table["max"] - table["min"]):
        entries.append((moves, f"{centre}, over all priors"))
    style.legend(ax, entries + style.left_out(own.loc[own["status"] != OK, "setting"].nunique()))
    return ax


def _name_elements(record: Record, site: str, labels: pd.Series, is_ranked: bool, ax: Axes) -> None:
    axes = record.about.get("axis_names", {}).get(site, {})
    title = ", ".join(map(record.display, axes.values())) or "Element"
    ax.set(xlabel=style.literal(title) + ", in order of the estimate" * is_ranked)
    ax.set(ylabel=style.titled(record, site), xlim=(-1, len(labels)))
    if len(labels) <= MOST_LABELS:
        short = [x if len(x) <= LONGEST_LABEL else f"{x[: LONGEST_LABEL - 1]}…" for x in labels]
        is_crowded = sum(map(len, short)) + 2 * len(short) > 80
        size = min(8.0, 420 / len(short))
        ticks = range(len(short)), list(map(style.literal, short))
        ax.set_xticks(*ticks, rotation=90 * is_crowded, fontsize=size)
