"""Widen the errors of estimates by what the draws have not seen, or leave the moments blank."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from runners.target import Hyper
from sensitivity.engine.fit import UNSEEN
from sensitivity.engine.programs import Programs
from sensitivity.engine.some_quantities import VALUES_AT_ONCE
from sensitivity.engine.unseen.batch import MOST_EXTREMES, Batch
from sensitivity.engine.unseen.lines import lacking_on_lines
from sensitivity.engine.unseen.outwards import STEPS, beyond_the_extremes, come_to_an_end, follow
from sensitivity.engine.unseen.ridges import lacking_on_ridges
from sensitivity.stats.summaries import Columns

QUANTITIES_AT_ONCE = 2500
# The mean square beyond a point is this many times the square there when Pareto k is 0.42.
MOST_GROWTH = 6.0
# An error grows until what the draws lack is at most this many of it.
MOST_DEFICIT = 2.0
# Draws that miss more of the posterior than this are no sample of it.
MOST_MISSED = 0.01
# A smaller share is within the noise of any quantile.
LEAST_CHANGE = 0.004
WILD_POINTS = 128
LARGEST_BOUND = 1e9
# Draws are piled up at one value if their middle half spans less than this share of their sd.
SPIKE = 1e-3

Sample = Callable[
    [np.ndarray],
    tuple[list[Float[np.ndarray, "draw coordinate"]], list[Float[np.ndarray, "quantity draw"]]],
]
"""The positions and values of each of some settings."""


def account_for_tails(
    programs: Programs,
    hyper: Hyper,
    sample: Sample,
    suspects: Bool[np.ndarray, "setting quantity"],
    columns: Columns,
) -> Float[np.ndarray, " setting"]:
    """Revise `tail_k` and the errors in `columns`.

    The errors grow by what is unseen, and `widened` says by how much. `tail_k` is set where that is
    too much for a variance, and cleared where the quantity is bounded. Returns the share of each
    setting's posterior that lies beyond all its draws.
    """
    missed, settings = np.zeros(len(hyper)), np.flatnonzero(suspects.any(1))
    columns["widened"] = np.ones(suspects.shape)
    across = min(suspects.shape[1], QUANTITIES_AT_ONCE)
    size = max(1, VALUES_AT_ONCE // (2 * MOST_EXTREMES * len(STEPS) * across))
    for start in range(0, len(settings), size):
        positions, values = sample(rows := settings[start : start + size])
        for first in range(0, suspects.shape[1], across):
            part = slice(first, min(first + across, suspects.shape[1]))
            own = {name: column[rows, part] for name, column in columns.items()}
            batch = Batch(programs, part, hyper[rows], positions, [v[part] for v in values], own)
            missed[rows] = np.maximum(missed[rows], _revise(batch, suspects[rows, part]))
            for name, column in own.items():
                columns[name][rows, part] = column
    return missed


def _revise(batch: Batch, suspects: np.ndarray) -> np.ndarray:
    columns, sd = batch.columns, batch.columns["sd"]
    heavy = ~np.isnan(columns["tail_k"])
    bounded = _bounded(batch, suspects & heavy)
    # Beside a spike, as of a rate with no events, any tail looks heavy.
    is_spike = columns["robust_sd"] < SPIKE * sd
    wanted = suspects & (bounded | ~heavy | is_spike)
    paths = [path for i, own in enumerate(wanted) for path in batch.paths(i, np.flatnonzero(own))]
    if not paths:
        return np.zeros(len(wanted))
    rays = follow(batch, paths)
    if is_spike.any():
        bounded |= is_spike & come_to_an_end(batch, rays)
        wanted &= bounded | ~heavy
    first, second, growth = beyond_the_extremes(batch, rays)
    # About one effective draw's worth of the posterior lies beyond the last.
    first, second = first / columns["ess"], second / columns["ess"]
    *on_lines, below, above, missed = lacking_on_lines(batch, paths)
    *on_ridges, is_endless = lacking_on_ridges(batch, rays)

    growth = np.where(wanted & (is_endless > 0), np.inf, growth)
    too_heavy = (growth > MOST_GROWTH) | (second > sd**2)
    bounded |= _bounded(batch, too_heavy & ~heavy)
    k = np.where(too_heavy, (1 - 1 / growth) / 2, np.nan)
    columns["tail_k"] = np.where(bounded, np.nan, np.fmax(columns["tail_k"], k))

    shift, square = np.fmax(on_lines, on_ridges)
    parts = {"mcse": (first, shift), "sd_mcse": np.sqrt(sd**2 + np.stack([second, square])) - sd}
    for end, lacking in (("lower", -below), ("upper", above)):
        parts[f"{end}_mcse"] = 0, _moved(batch, columns[end], lacking * wanted)
    for name, (beyond, deficit) in parts.items():
        error = np.maximum(np.hypot(columns[name], beyond), deficit / MOST_DEFICIT)
        error = np.where(wanted, error, columns[name])
        columns["widened"] = np.fmax(columns["widened"], error / columns[name])
        columns[UNSEEN[name]] = np.sqrt(error**2 - columns[name] ** 2) / columns["robust_sd"]
        columns[name] = error
    return np.asarray(np.where(wanted, missed, 0).max(1))


def _moved(batch: Batch, quantiles: np.ndarray, change: np.ndarray) -> np.ndarray:
    """How far quantiles move when their levels change."""
    moved = np.zeros_like(change)
    for place in zip(*np.nonzero(np.abs(change) > LEAST_CHANGE), strict=True):
        values = batch.values[place[0]][place[1]]
        level = np.clip(np.mean(values <= quantiles[place]) + change[place], 0, 1)
        moved[place] = abs(np.quantile(values, level) - quantiles[place])
    return moved


def _bounded(batch: Batch, wanted: np.ndarray) -> np.ndarray:
    """Which of the wanted quantities stay within limits however far the coordinates go.

    Those limits must hold the draws too: a ratio is tame far out, and infinite in between.
    """
    bounded, settings = np.zeros_like(wanted), np.flatnonzero(wanted.any(1))
    if not settings.size:
        return bounded
    rng, size = np.random.default_rng(0), batch.programs.model.size
    moves = rng.random((WILD_POINTS, size)) < np.geomspace(1 / size, 1, WILD_POINTS)[:, None]
    jumps = moves * rng.choice([-1, 1], moves.shape) * 10 ** rng.uniform(3, 30, moves.shape)
    points = np.stack([batch.positions[i][0] + jumps for i in settings])
    for i, wild in zip(settings, batch.values_at(points, batch.hyper[settings]), strict=True):
        low, high, values = np.fmin.reduce(wild), np.fmax.reduce(wild), batch.values[i]
        # One share among many is seldom driven all the way to 1.
        is_share = (low >= 0) & (high <= 1)
        low, high = np.where(is_share, 0, low), np.where(is_share, 1, high)
        holds = (low <= values.min(1)) & (values.max(1) <= high)
        bounded[i] = wanted[i] & holds & (high - low < LARGEST_BOUND)
    return bounded
