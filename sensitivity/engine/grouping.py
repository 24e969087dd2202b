"""Which settings can share a pool, and how many it takes for that to pay."""

import math
from itertools import compress

import numpy as np

from runners.target import CHAINS
from sensitivity.engine.programs import Layout, Programs
from sensitivity.study.structures import Structure

LEAST_POOLED = 48
# Pooling takes about this many rounds of sampling, one after another.
POOLING_ROUNDS = 4
# A card moves about this many bytes in the time that it takes to launch one gradient's kernels.
LAUNCH_BYTES = 10**8
MOST_UNPOOLED = 512
MOST_ANCHORS = 96
MOST_POOLED_VALUES = 20_000_000


def capacity(programs: Programs) -> int:
    """How many anchors fit in memory."""
    per_draw = programs.quantity_count + programs.model.size // 4 + 1
    return min(MOST_ANCHORS, MOST_POOLED_VALUES // (programs.draws * per_draw))


def least_pooled(programs: Programs, layout: Layout) -> float:
    """The number of settings from which pooling is cheaper than sampling them all.

    A round takes a card the same time for any number of settings up to those that keep it busy.
    """
    if not programs.model.size or capacity(programs) <= 2:
        return math.inf
    busy = (
        LAUNCH_BYTES / (CHAINS * programs.kernels.gradient_bytes)
        if layout.is_card
        else layout.width
    )
    return float(np.clip(POOLING_ROUNDS * busy, LEAST_POOLED, MOST_UNPOOLED))


def by_likelihood(structure: Structure, rows: list[int]) -> dict[tuple[float, ...], list[int]]:
    """Rows in groups within which the likelihood cancels, by the values that reach beyond priors."""
    is_beyond = [name not in structure.model.prior_only for name in structure.names]
    groups: dict[tuple[float, ...], list[int]] = {}
    for row in rows:
        groups.setdefault(tuple(compress(structure.vectors[row], is_beyond)), []).append(row)
    return groups
