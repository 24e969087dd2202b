"""A peer's table for one setting, and how far it is from the product's quality rule."""

from typing import NamedTuple

import numpy as np

from runners.diagnostics import convergence, quantiles

MAX_R_HAT = 1.01
MIN_BULK_ESS = 1000
MIN_TAIL_ESS = 400
MAX_DIVERGENT_SHARE = 1e-3
LEVELS = np.array([0.5, 0.025, 0.975])
# Larger arrays leave the processor's cache.
TILE_VALUES = 300_000


class Table(NamedTuple):
    """Each field has an entry for each quantity."""

    mean: np.ndarray
    sd: np.ndarray
    median: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    r_hat: np.ndarray
    bulk_ess: np.ndarray
    tail_ess: np.ndarray
    divergent_share: np.ndarray

    @property
    def shortfall(self):
        """How many times as many draws each row needs. Below 1 it passes."""
        ratios = [
            (self.r_hat**2 - 1) / (MAX_R_HAT**2 - 1),
            MIN_BULK_ESS / self.bulk_ess,
            MIN_TAIL_ESS / self.tail_ess,
            self.divergent_share / MAX_DIVERGENT_SHARE,
        ]
        return np.nan_to_num(np.max(ratios, 0), nan=np.inf)

    @property
    def passes(self):
        return self.shortfall < 1


def borrowed_diagnostics(values):
    """The quantiles at LEVELS, R-hat, bulk ESS and tail ESS, from axes (quantity, chain, draw).

    These are the product's, since ArviZ's would take longer than some peers' sampling.
    """
    ascending = np.sort(values.reshape(len(values), -1))
    return [*quantiles(ascending, LEVELS).T, *convergence(values)]


def summarise(values, divergences):
    count = max(1, min(len(values), round(values.size / TILE_VALUES)))
    with np.errstate(all="ignore"):
        tiles = [
            [tile.mean((1, 2)), tile.std((1, 2)), *borrowed_diagnostics(tile)]
            for tile in np.array_split(np.ascontiguousarray(values), count)
        ]
    return Table(*np.hstack(tiles), np.full(len(values), divergences / values[0].size))


def passing_share(tables):
    return float(np.mean([table.passes for table in tables]))


def write_csv(tables, file):
    np.savetxt(file, np.hstack(tables).T, "%.6g", ",", header=",".join(Table._fields), comments="")
