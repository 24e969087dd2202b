"""Read the full model's quantities off the fits of every hypothesis, to be averaged."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sensitivity.columns import DIAGNOSTICS, OK, STATUSES, UNRELIABLE, WITHHELD, Flags
from sensitivity.engine.fit import COLUMNS, PLACE, Fit
from sensitivity.stats.quality import Rule
from sensitivity.stats.sketch import Sketch, knot_levels
from sensitivity.study.structures import Structure

# A hypothesis's chains are held to the rule in its own sites. What is derived from those, or
# reweighted, needs only enough for its errors to hold.
LEAST_ESS, LEAST_TAIL_ESS, MAX_R_HAT = 200, 100, 1.05
LACKING = "the model has no such quantity"
COUNTED = "the region is found by counting draws; state it on sample sites"
TOO_FEW = "the draws of this quantity fall short: raise ess"
_DIAGNOSTICS = [PLACE[name] for name in DIAGNOSTICS]


class Part(NamedTuple):
    """Some quantities under one hypothesis. `flags` has those that are not ok, or lack a mean."""

    table: Float[np.ndarray, "column quantity"]
    sketch: Float[np.ndarray, "quantity number"]
    flags: Flags


def part_of(
    fit: Fit, structure: Structure, places: np.ndarray, rule: Rule, may_be_event: np.ndarray
) -> Part:
    """A site that is fixed at 0 looks like an event that never happened, and has no such error."""
    own, flags = places.tolist(), Flags()
    if fit.sketch is None or structure.is_counted:
        table, sketch = (np.full((len(own), n), np.nan) for n in (len(COLUMNS), _packed_size(rule)))
        status, reason = max(fit.trust, fit.evidence[2:], key=lambda flag: STATUSES.index(flag[0]))
        flag = (WITHHELD, LACKING) if status == OK else (status, reason)
        flag = (WITHHELD, COUNTED) if structure.is_counted else flag
        return Part(table.T, sketch, dict.fromkeys(range(len(own)), flag))
    table, sketch = fit.table[:, places], fit.sketch[places]
    table[PLACE["mcse"], (table[PLACE["sd"]] == 0) & ~may_be_event] = 0
    ess, tail_ess, r_hat = table[_DIAGNOSTICS]
    is_short = (ess < min(LEAST_ESS, rule.ess)) | (tail_ess < LEAST_TAIL_ESS) | (r_hat > MAX_R_HAT)
    if fit.flags:
        flags = {i: fit.flags[place] for i, place in enumerate(own) if place in fit.flags}
    for i in np.flatnonzero(is_short | (places < 0)).tolist():
        if own[i] < 0:
            table[:, i], sketch[i], flags[i] = np.nan, np.nan, (WITHHELD, LACKING)
        elif flags.get(i, (OK,))[0] == OK:
            flags[i] = UNRELIABLE, TOO_FEW
    for i in (i for i, (status, _) in flags.items() if status == UNRELIABLE):
        # It may still count, with a negligible weight. Then nothing is taken to be known of it.
        table[[PLACE["mcse"], PLACE["sd_mcse"]], i] = table[PLACE["sd"], i]
    return Part(table, sketch, flags)


def stacked(parts: Sequence[Sequence[Part]]) -> tuple[dict[str, np.ndarray], Sketch]:
    """From parts by setting and hypothesis, arrays with a row for each setting and quantity."""
    tables = np.array([[part.table for part in own] for own in parts]).transpose(2, 0, 3, 1)
    sketches = np.array([[part.sketch for part in own] for own in parts]).swapaxes(1, 2)
    columns = dict(zip(COLUMNS, tables.reshape(len(COLUMNS), -1, len(parts[0])), strict=True))
    sketch = Sketch.of(sketches.reshape(-1, *sketches.shape[2:]))
    return columns, sketch


@lru_cache
def _packed_size(rule: Rule) -> int:
    return Sketch(knot_levels(rule.ess, rule.tail), np.zeros(3), np.array(False)).packed.size
