"""The odds of some models against the rest, from log evidences with independent errors."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

Logs = Float[np.ndarray, "setting model"]
PerSetting = Float[np.ndarray, " setting"]


class Odds(NamedTuple):
    """Log odds. They lie between `low` and `high` however the doubtful evidences turn out."""

    value: PerSetting
    error: PerSetting
    low: PerSetting
    high: PerSetting


class Weights(NamedTuple):
    """Posterior probabilities. A `swing` is what the error of one evidence adds to its own model's,
    before all are scaled to sum to 1."""

    shares: Logs
    swings: Logs
    most: Logs
    """How probable each model could be."""


class Evidences(NamedTuple):
    """`logs` has log prior probability plus log evidence. One that is not to be trusted may be off by
    its `doubt`, which is 0 for the others."""

    logs: Logs
    errors: Logs
    doubts: Logs

    @np.errstate(all="ignore")
    def odds(self, inside: Bool[np.ndarray, " model"]) -> Odds:
        """A side's log total moves with each of its evidences by that one's share of the total."""
        totals, variance, lows, highs = [], 0.0, [], []
        for side in (inside, ~inside):
            logs, errors, doubts = (each[:, side] for each in self)
            totals.append(_log_total(logs))
            variance += ((np.exp(logs - totals[-1][:, None]) * errors) ** 2).sum(1)
            lows.append(_log_total(logs - doubts) if doubts.any() else totals[-1])
            highs.append(_log_total(logs + doubts) if doubts.any() else totals[-1])
        return Odds(totals[0] - totals[1], variance**0.5, lows[0] - highs[1], highs[0] - lows[1])

    @np.errstate(all="ignore")
    def weights(self) -> Weights:
        shares = np.exp(self.logs - _log_total(self.logs)[:, None])
        least = _log_total(self.logs - self.doubts)[:, None]
        most = np.exp(np.minimum(self.logs + self.doubts - least, 0))
        return Weights(shares, np.where(self.doubts > 0, most, shares * self.errors), most)


def _log_total(logs: Logs) -> PerSetting:
    return np.logaddexp.reduce(logs, axis=1, initial=-np.inf)
