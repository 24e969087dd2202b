"""What is known about one posterior once it has been computed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from runners.draws import Outcome
from sensitivity.columns import (
    DIAGNOSTICS,
    DISTANCES,
    ERRORS,
    ESTIMATES,
    FAILED,
    OK,
    SAMPLED,
    UNRELIABLE,
    Flag,
    Flags,
)
from sensitivity.engine.rounding import Grid
from sensitivity.results.draws import Slot
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.summaries import Columns

UNSEEN = {error: f"unseen_{error}" for error in ("mcse", "sd_mcse", "lower_mcse", "upper_mcse")}
"""The part of each error that is for what the draws have not seen, in robust sds."""
TAILS = ("tail_k", "widened", *UNSEEN.values())
COLUMNS = (*ESTIMATES, *ERRORS, *DIAGNOSTICS, *DISTANCES, "robust_sd", *TAILS)
PLACE = {name: place for place, name in enumerate(COLUMNS)}


@dataclass(slots=True)
class Fit:
    table: Float[np.ndarray, "column quantity"]
    """In the order of `COLUMNS`; NaN where there is no number."""
    flags: Flags
    """The status and reason of those quantities that have something to say."""
    evidence: Estimate
    """The log normalising constant, before any rule on proper priors applies."""
    outcome: Outcome
    method: str = SAMPLED
    slot: Slot | None = None
    """Where the draws of the quantities are stored."""
    unthinned: Slot | None = None
    """Where more of them are, for a few quantities of a large model's thinned fit."""
    troubled: frozenset[str] = frozenset()
    """The latent sites that seem to have spoilt the chains."""
    offset: Estimate | None = None
    """For a fit that rests on given draws: the base's evidence, to which its own is relative."""
    sketch: Float[np.ndarray, "quantity number"] | None = None
    """A packed `Sketch`, if the fit is to be averaged with others."""

    @classmethod
    def without_draws(cls, quantities: int, evidence: Estimate, fault: str = "") -> "Fit":
        flags = dict.fromkeys(range(quantities), (FAILED, fault)) if fault else {}
        table = np.full((len(COLUMNS), quantities), np.nan)
        return cls(table, flags, evidence, Outcome(fault=fault))

    @classmethod
    def failed(cls, quantities: int, fault: str) -> "Fit":
        return cls.without_draws(quantities, Estimate.missing(FAILED, fault), fault)

    def __getitem__(self, column: str) -> Float[np.ndarray, " quantity"]:
        return self.table[PLACE[column]]

    @property
    def columns(self) -> Columns:
        return dict(zip(COLUMNS, self.table, strict=True))

    def table_with(self, columns: Columns) -> Float[np.ndarray, "column quantity"]:
        return np.stack(list((self.columns | columns).values()))

    @property
    def trust(self) -> Flag:
        """The status and reason that the draws pass on. A fault counts even where no row shows it."""
        bad = (flag for flag in self.flags.values() if flag[0] in (UNRELIABLE, FAILED))
        return next(bad, (UNRELIABLE if self.outcome.fault else OK, self.outcome.fault))


class Fitted(NamedTuple):
    """A fit as a task returns it, with the draws that are kept."""

    fit: Fit
    positions: Float[np.ndarray, "chain draw coordinate"] | None = None
    values: Float[np.ndarray, "quantity chain kept"] | None = None
    """In float32, and with no positions, if they are thinned."""
    ends: Float[np.ndarray, "chain coordinate"] | None = None
    picks: Int[np.ndarray, " draw"] | None = None
    """For a reweighted setting that passed: its draws, as places in the pool."""
    is_compared: bool = False
    """Whether the table has its distances from the base."""
    grid: Grid | None = None
    """What the positions were rounded to."""
    unthinned: Float[np.ndarray, "quantity chain kept"] | None = None
