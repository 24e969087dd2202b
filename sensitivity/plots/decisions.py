"""Plots of model probabilities, and of which prior constants matter."""

import numpy as np
from matplotlib.axes import Axes
from scipy.special import expit, logit

from priors.errors import StudyError, unknown
from sensitivity.columns import OK
from sensitivity.plots import style
from sensitivity.plots.trends import bayes_factor_rows
from sensitivity.results.record import Record
from sensitivity.results.wording import ratio

MOST_CURVES = 6
MOST_BARS = 15


def plot_model_probabilities(record: Record, numerator: str | None, ax: Axes | None) -> Axes:
    """The BARG's curve of posterior against prior model probability."""
    rows, (top, bottom) = bayes_factor_rows(record, numerator)
    ax, rows, prior = style.axes(ax), rows[rows["status"] == OK], np.linspace(0, 1, 501)
    entries: style.Entries = []
    if len(rows) > MOST_CURVES:
        edges = (
            expit(logit(prior) + log_bf) for log_bf in (rows["log_bf"].min(), rows["log_bf"].max())
        )
        band = ax.fill_between(prior, *edges, color=style.BAND, linewidth=0)
        entries.append((band, f"range over {len(rows):,} priors"))
        rows = rows[rows["setting"] == 0]
    for index, row in enumerate(rows.itertuples()):
        look = style.BASE_LINE if row.setting == 0 else style.line_style(index - 1)
        line = ax.plot(prior, expit(logit(prior) + row.log_bf), **look)[0]
        entries.append((line, f"{record.label(row.setting, short=True)}: BF {ratio(row.log_bf)}"))
    threshold = record.about["run"]["threshold"]
    for level, side in ((threshold, top), (1 - threshold, bottom)):
        ax.axhline(level, color="grey", linewidth=0.8, linestyle=":")
        ax.annotate(
            f"accept {side}", (1.01, level), annotation_clip=False, va="center", fontsize="small"
        )
    ax.set(
        xlim=(0, 1),
        ylim=(0, 1),
        xlabel=f"Prior probability of {top}, against {bottom}",
        ylabel=f"Posterior probability of {top}",
    )
    style.legend(ax, entries)
    return ax


def plot_importance(record: Record, quantity: str | None, scenario: str, ax: Axes | None) -> Axes:
    """Sobol indices, largest first."""
    table = record.table("importance")
    table = table[table["scenario"] == scenario]
    if table.empty:
        raise StudyError(f"Nothing is ranked in the scenario '{scenario}'.")
    quantity = quantity or next(
        (name for name in record.focus if name in set(table["quantity"])), table["quantity"].iloc[0]
    )
    rows, ax = table[table["quantity"] == quantity], style.axes(ax)
    if rows.empty:
        raise unknown("quantity", quantity, table["quantity"])
    ax.set(
        xlim=(0, 1.02),
        xlabel=f"Share of the variation in {style.literal(record.display(quantity))} over the priors",
    )
    if rows["total"].isna().all() or rows["status"].iloc[0] != OK:
        style.explain(ax, rows["reason"].iloc[0])
        ax.set_yticks([])
        return ax
    shown = rows.nlargest(MOST_BARS, "total")
    entries: style.Entries = []
    for offset, column, label in (
        (-0.2, "total", "alone or together with others"),
        (0.2, "first_order", "alone"),
    ):
        colour = style.COLOURS[0 if column == "total" else 4]
        bars = ax.barh(
            np.arange(len(shown)) + offset,
            shown[column],
            0.4,
            xerr=style.INTERVAL_ERRORS * shown[f"{column}_mcse"],
            color=colour,
            error_kw={"linewidth": 0.8},
        )
        entries.append((bars[0], label))
    ax.set_yticks(
        range(len(shown)),
        [style.literal(record.display(name)) for name in shown["name"]],
        fontsize="small",
    )
    ax.set(
        ylim=(len(shown) - 0.4, -0.6),
        ylabel=f"Top {len(shown)} of {len(rows)}" if len(rows) > len(shown) else "",
    )
    style.legend(ax, entries)
    return ax
