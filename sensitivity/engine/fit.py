"""What is known about one posterior once it has been computed."""

from dataclasses import dataclass, field

import numpy as np

from runners.chains import Outcome
from sensitivity.columns import FAILED, OK, SAMPLED, UNRELIABLE
from sensitivity.results.draws import Slot
from sensitivity.stats.summaries import Columns


@dataclass(frozen=True)
class Evidence:
    """The log normalising constant of a density, before any rule on proper priors applies."""

    log: float = np.nan
    mcse: float = np.nan
    status: str = OK
    reason: str = ""


@dataclass
class Fit:
    """`columns` has one value for each quantity. `flags` has the status and reason of those
    quantities that have something to say."""

    columns: Columns = field(default_factory=dict)
    flags: dict[int, tuple[str, str]] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)
    outcome: Outcome = field(default_factory=Outcome)
    method: str = SAMPLED
    slot: Slot | None = None
    """Where the draws of the quantities are stored."""

    @property
    def trust(self) -> tuple[str, str]:
        """The status and reason that the draws pass on. A fit that failed, failed throughout."""
        bad = (flag for flag in self.flags.values() if flag[0] in (UNRELIABLE, FAILED))
        return next(bad, (OK, ""))
