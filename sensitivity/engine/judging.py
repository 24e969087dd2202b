"""Decide whether some chains' draws meet the rule, and bridge those that do."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from runners.arrays import Array, in_tiles, namespace
from runners.batches import fetch, take
from runners.chains import GROWTH
from runners.diagnostics import Convergence
from runners.draws import Rows, kept_draws
from runners.programs import portable
from runners.randomness import Keys, later
from runners.target import Hyper, Positions
from sensitivity.engine.programs import Programs
from sensitivity.stats import bridge, summaries
from sensitivity.stats.summaries import Kinds

# No run of chains gets this far along its keys.
BRIDGE_KEYS = 2**31

Values = Float[Array, "setting quantity chain draw"]


class Judgement(NamedTuple):
    values: Values
    kinds: Kinds
    convergence: Convergence
    log_evidence: Float[np.ndarray, "setting 2"]
    """The estimate and its error, or NaN."""


def judge(
    programs: Programs,
    hyper: Hyper,
    keys: Keys,
    rows: Rows,
    positions: Positions,
    bridged: tuple[Positions, Callable[[Array, Hyper], Array]] | None = None,
) -> tuple[Float[np.ndarray, " setting"], Judgement]:
    """A `runners.draws.Judge`, once the first three arguments are given.

    `bridged` has the draws and the log density in other coordinates, if those suit the bridge better.
    """
    hyper, keys, length = hyper[rows], keys[rows], positions.shape[2]
    values, found = _diagnosed(programs.quantities(positions, hyper), positions)
    kinds, convergence, is_moving = fetch(found)
    needed = programs.rule.shortfall(convergence).max(1, initial=0, where=~programs.is_passenger)
    evidence, ready = np.full((len(rows), 2), np.nan), (needed <= 1) & is_moving
    if programs.job.with_evidence and ready.any():
        draws, log_density = bridged or (positions, programs.log_density)
        estimates = bridge.log_evidence(
            take(draws, ready),
            lambda points: log_density(points, hyper[ready]),
            later(keys[ready], BRIDGE_KEYS + length),
        )
        evidence[ready] = np.column_stack(fetch(estimates))
        # More draws give a better proposal too, until thinning starts to discard them.
        if GROWTH * length < kept_draws(programs.rule.effort):
            needed[evidence[:, 1] > bridge.MAX_ERROR / 2] = GROWTH
    return needed, Judgement(values, kinds, convergence, evidence)


@portable
def _diagnosed(
    quantities: Float[Array, "setting chain draw quantity"], positions: Positions
) -> tuple[Values, tuple[Kinds, Convergence, Bool[Array, " setting"]]]:
    values = namespace(quantities).moveaxis(quantities, -1, 1)
    is_moving = (positions != positions[:, :, :1]).any(2).all((1, 2))
    return values, (*in_tiles(summaries.diagnose, values), is_moving)
