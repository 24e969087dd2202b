"""Plots of predictive checks and of the chains."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from priors.errors import StudyError, unknown
from sensitivity.columns import REWEIGHTED, VARIATIONAL
from sensitivity.plots import style
from sensitivity.results.record import Record
from sensitivity.results.sharing import LEFT_OUT
from sensitivity.results.wording import number

RANK_BINS = 20
LEAST_IN_BIN = 10
LAGS = 30
TRACE_POINTS = 500


def plot_predictive(
    record: Record,
    setting: int,
    kind: str,
    statistic: str | None,
    site: str | None,
    ax: Axes | None,
) -> Axes:
    """Simulated data beside the real data: as CDFs, or by one statistic."""
    if kind not in ("prior", "posterior"):
        raise unknown("kind of check", kind, ["prior", "posterior"])
    table = record.table("checks")
    rows = table[(table["setting"] == setting) & (table["check"] == kind)]
    for column, wanted in (("site", site), ("statistic", statistic)):
        if wanted is not None and wanted not in set(rows[column]):
            raise unknown(column, wanted, rows[column])
        rows = rows if wanted is None else rows[rows[column] == wanted]
    if rows.empty:
        raise StudyError(f"Setting {setting} has no {kind} predictive check.")
    row, ax = rows.iloc[0], style.axes(ax)
    simulated = f"simulated from the {kind}"
    if np.isnan(row["tail_probability"]):
        style.explain(ax, row["reason"])
        return ax
    if record.is_shared:
        style.explain(ax, f"the data is {LEFT_OUT}")
        return ax
    entries: style.Entries
    if statistic is None:
        observed, *replicates = record.group(f"{kind} curves", setting)[row["site"]]
        levels = np.linspace(0, 1, len(observed))
        lines = ax.plot(
            np.transpose(replicates), levels, color=style.COLOURS[5], linewidth=0.7, alpha=0.7
        )
        entries = [
            (ax.plot(observed, levels, **style.BASE_LINE)[0], "observed"),
            (lines[0], simulated),
        ]
        ends = np.nanmedian(np.array(replicates)[:, [0, -1]], axis=0)
        limits = _padded(min(ends[0], observed[0]), max(ends[1], observed[-1]))
        ax.set(
            xlim=limits,
            xlabel=style.titled(record, row["site"]),
            ylabel="Share of values at or below",
        )
    else:
        values = record.group(f"{kind} statistics", setting)[f"{statistic} of {row['site']}"]
        label = f"{statistic} of {record.display(row['site'])}"
        limits = _padded(min(row["lower"], row["observed"]), max(row["upper"], row["observed"]))
        bars: Any
        *_, bars = ax.hist(values[np.isfinite(values)], 50, range=limits, color=style.COLOURS[5])
        line = ax.axvline(row["observed"], **style.BASE_LINE)
        entries = [
            (line, f"observed; tail probability {number(row['tail_probability'], 2)}"),
            (bars[0], simulated),
        ]
        ax.set(xlim=limits, xlabel=style.literal(label), ylabel="Simulated data sets")
    style.legend(ax, entries)
    return ax


def _padded(low: float, high: float) -> tuple[float, float]:
    low, high = np.clip([low, high], -1e300, 1e300)
    margin = 0.15 * (high - low) or 0.5
    return low - margin, high + margin


def plot_ranks(record: Record, quantity: str, setting: int, ax: Axes | None) -> Axes:
    """Each chain's share of the draws by rank. Chains that agree give flat lines."""
    draws, ax, entries = record.draws(quantity, setting), style.axes(ax), style.Entries()
    shuffled = np.random.default_rng(0).permutation(draws.size)  # ties must not follow the chains
    ranks = np.empty(draws.size)
    ranks[shuffled[draws.ravel()[shuffled].argsort(kind="stable")]] = (
        np.arange(draws.size) / draws.size
    )
    bins = int(np.clip(draws.shape[1] // LEAST_IN_BIN, 2, RANK_BINS))
    for chain, own in enumerate(ranks.reshape(draws.shape)):
        heights, edges = np.histogram(own, bins, (0, 1), density=True)
        steps = ax.stairs(heights, edges, baseline=None, **style.line_style(chain))
        entries.append((steps, f"chain {chain + 1}"))
    ax.axhline(1, color="grey", linewidth=0.8)
    ax.set(
        xlim=(0, 1),
        ylim=(0, max(2, ax.get_ylim()[1])),
        xlabel=f"Rank of {style.literal(record.display(quantity))}",
        ylabel="Relative frequency",
    )
    style.legend(ax, entries)
    return ax


def plot_trace(record: Record, quantity: str, setting: int, ax: Axes | None) -> Axes:
    """Each chain's draws in order. Chains that have mixed lie over one another, with no drift."""
    if record.tables["diagnostics"]["method"].iloc[setting] in (REWEIGHTED, VARIATIONAL):
        raise StudyError(f"Setting {setting} has no chains of its own, so it has no trace.")
    draws, ax, entries = record.draws(quantity, setting), style.axes(ax), style.Entries()
    steps = np.arange(0, draws.shape[1], -(-draws.shape[1] // TRACE_POINTS))
    for chain, own in enumerate(draws):
        [line] = ax.plot(steps, own[steps], color=style.COLOURS[chain], linewidth=0.6, alpha=0.8)
        entries.append((line, f"chain {chain + 1}"))
    ax.set(xlim=(0, draws.shape[1]), xlabel="Kept draw", ylabel=style.titled(record, quantity))
    style.legend(ax, entries)
    return ax


def plot_autocorrelation(record: Record, quantities: list[str], ax: Axes | None) -> Axes:
    """The base's chains, averaged."""
    ax, entries = style.axes(ax), style.Entries()
    for index, quantity in enumerate(quantities):
        draws = record.draws(quantity)
        centred = draws - draws.mean()
        lags = range(min(LAGS, draws.shape[1] // 2))
        products = np.array(
            [np.mean(centred[:, lag:] * centred[:, : draws.shape[1] - lag]) for lag in lags]
        )
        if products[0] > 0:
            [line] = ax.plot(products / products[0], **style.line_style(index))
            entries.append((line, record.display(quantity)))
    ax.axhline(0, color="grey", linewidth=0.8)
    ax.set(xlim=(0, LAGS - 1), xlabel="Lag", ylabel="Autocorrelation")
    style.legend(ax, entries)
    return ax
