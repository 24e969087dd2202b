"""Run a peer until its tables pass, as a careful user would: draw more, and refit if that fails."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measuring import CORES
from benchmarks.peers.summary import MAX_DIVERGENT_SHARE, summarise

REFITS = 2
# Each refit aims at this share of the last one's rejections: 0.8, 0.95 and 0.9875, say.
CAUTION = 0.25
# One fit's most draws, as a multiple of its first.
MOST_DRAWS = 8
# Smaller steps spend on diagnostics what they save in draws, and larger ones overshoot.
LEAST_GROWTH, MOST_GROWTH = 1.2, 2


@dataclass(frozen=True)
class Fit:
    """One setting's chains, with all that they have drawn since their warm-up."""

    state: Any
    values: np.ndarray
    divergences: int

    @cached_property
    def table(self):
        return summarise(self.values, self.divergences)

    def extended(self, piece):
        values = np.concatenate([self.values, piece.values], -1)
        return Fit(piece.state, values, self.divergences + piece.divergences)

    def draws_wanted(self, limit):
        """How many to add to each chain: none if it passes, or if more are unlikely to help."""
        length, shortfall = self.values.shape[-1], self.table.shortfall.max()
        allowed = MAX_DIVERGENT_SHARE * self.values[0].size
        # R-hat's shortfall is noisy, so only twice the limit counts as out of reach.
        if shortfall < 1 or length >= limit or shortfall > 2 * limit / length:
            return 0
        if self.divergences >= allowed + math.sqrt(allowed):
            return 0
        growth = np.clip(shortfall, LEAST_GROWTH, MOST_GROWTH)
        return min(math.ceil(length * growth), limit) - length


def _fit_once(peer, states, draws, acceptance):
    """Warm up, and draw for as long as that is likely to make a table pass."""
    fits = [Fit(*piece) for piece in peer.advance(states, draws, acceptance)]
    while any(wanted := [fit.draws_wanted(MOST_DRAWS * draws) for fit in fits]):
        short = np.flatnonzero(wanted)
        pieces = peer.advance([fits[i].state for i in short], max(wanted))
        for i, piece in zip(short, pieces, strict=True):
            fits[i] = fits[i].extended(piece)
    return fits


def fit_together(peer, settings, seed, draws=None):
    """The fits of as many settings as one call of the peer takes."""
    rng, fits, short = np.random.default_rng(seed), {}, range(len(settings))
    for refit in range(1 + REFITS):
        # New starting points, since a chain that is stuck would stay so.
        states = [peer.start(settings[i], rng) for i in short]
        acceptance = 1 - (1 - peer.acceptance) * CAUTION**refit
        fits.update(
            zip(short, _fit_once(peer, states, draws or peer.draws, acceptance), strict=True)
        )
        short = [i for i in short if not fits[i].table.passes.all()]
        if not short:
            break
    return list(fits.values())


def on_every_core(function, items):
    """The function's results, and the seconds that they would take if no core ever stood idle.

    Those seconds are the ones to scale up: the wait for the last item does not grow with a job.
    """

    def timed(item):
        start = time.perf_counter()
        return function(item), time.perf_counter() - start

    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        results, seconds = zip(*pool.map(timed, items), strict=True)
    return results, sum(seconds) / CORES


def fit_all(peer, settings):
    """Each setting's table, and the seconds that a large job would spend on each."""

    def tables(start):
        return [
            fit.table for fit in fit_together(peer, settings[start : start + peer.width], start)
        ]

    chunks, seconds = on_every_core(tables, range(0, len(settings), peer.width))
    return [table for chunk in chunks for table in chunk], seconds / len(settings)
