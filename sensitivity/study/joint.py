"""All of a study's hypotheses at once: their probabilities, and what follows from those."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool
from scipy.special import expit

from sensitivity.columns import OK, STATUSES, UNRELIABLE, WITHHELD
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.odds import Evidences
from sensitivity.stats.quality import Rule

# A log evidence that is not ok may be off by this much, and by so many of its errors besides.
DOUBT = 10.0
# A model that is at most this probable cannot spoil what the others say.
NEGLIGIBLE = 1e-4
ROUNDING = 1e-12


@dataclass(frozen=True)
class Hypotheses:
    """What a scenario's hypotheses are, before any data."""

    prior: Mapping[str, float]
    """The probability of each, `full` among them."""
    free: Mapping[str, frozenset[str]]
    """For each effect, the hypotheses that leave it free."""
    rule: Rule

    @property
    def possible(self) -> list[str]:
        return [name for name, probability in self.prior.items() if probability]


class Joint:
    """`evidences` has, for each of some settings, the log evidence of each possible hypothesis. They
    may lack a shared constant, and their errors are independent. Each method answers by setting."""

    def __init__(self, hypotheses: Hypotheses, evidences: Sequence[Sequence[Estimate]]) -> None:
        self.hypotheses, self.names = hypotheses, hypotheses.possible
        self._prior = np.array([hypotheses.prior[name] for name in self.names])
        logs, errors = np.array([[each[:2] for each in own] for own in evidences]).transpose(
            2, 0, 1
        )
        self._is_doubted = np.array([[each.status != OK for each in own] for own in evidences])
        logs = np.where(self._is_doubted & ~(np.isfinite(logs) & np.isfinite(errors)), np.nan, logs)
        doubts = np.where(self._is_doubted, DOUBT * (1 + errors), 0)
        self._evidences = Evidences(logs + np.log(self._prior), errors, doubts)
        self.weights = self._evidences.weights()
        self.faults = [
            self._fault(*each) for each in zip(evidences, self.weights.most, strict=True)
        ]
        """The status and reason of a row that the doubtful evidences spoil."""

    def _fault(self, evidences: Sequence[Estimate], most: np.ndarray) -> tuple[str, str]:
        bad = [i for i, each in enumerate(evidences) if each.status != OK]
        if not bad:
            return OK, ""
        # A number that is undefined stays so, however well the others were computed.
        undefined = [i for i in bad if evidences[i].status == WITHHELD]
        i = max(undefined or bad, key=lambda i: (STATUSES.index(evidences[i].status), most[i]))
        return evidences[i].status, f"for '{self.names[i]}', {evidences[i].reason}"

    def _among(self, names: frozenset[str] | set[str]) -> Bool[np.ndarray, " model"]:
        return np.array([name in names for name in self.names])

    def log_odds(self, names: frozenset[str] | set[str]) -> list[Estimate]:
        """The posterior odds that one of these hypotheses is the true one."""
        value, error, low, high = self._evidences.odds(self._among(names))
        with np.errstate(invalid="ignore"):
            return self._judged(value, error, np.maximum(high - value, value - low))

    def probability(self, name: str) -> list[Estimate]:
        if name not in self.names:
            return [Estimate(0.0, np.finfo(float).tiny)] * len(self.faults)
        odds = self._evidences.odds(inside := self._among({name}))
        value, low, high = map(expit, (odds.value, odds.low, odds.high))
        error = value * expit(-odds.value) * (odds.error if len(self.names) > 1 else 0)
        error = np.maximum(error, ROUNDING * value + np.finfo(float).tiny)
        reach = np.maximum(high - value, value - low)
        return self._judged(value, error, reach, self._is_doubted[:, inside][:, 0])

    def log_inclusion(self, effect: str) -> list[Estimate]:
        """The log of posterior over prior odds that an effect is free."""
        free = self.hypotheses.free.get(effect, frozenset())
        inside = self._among(free)
        if inside.all() or not inside.any():
            reason = f"{'every' if inside.all() else 'no'} possible hypothesis leaves {effect} free"
            return [Estimate.missing(WITHHELD, reason)] * len(self.faults)
        before = math.log(self._prior[inside].sum() / self._prior[~inside].sum())
        return [each._replace(value=each.value - before) for each in self.log_odds(free)]

    def spoiling(self, setting: int, flags: Sequence[tuple[str, str]]) -> tuple[str, str] | None:
        """What keeps an average from being ok, given the status and reason of each of its parts."""
        most, is_doubted = self.weights.most[setting], self._is_doubted[setting]
        faults = [self.faults[setting]] * (not most[is_doubted].sum() <= NEGLIGIBLE)
        faults += [
            (status, f"under '{name}', {reason}")
            for name, (status, reason), share in zip(self.names, flags, most, strict=True)
            if status != OK and not (status == UNRELIABLE and share <= NEGLIGIBLE)
        ]
        return min(faults, key=lambda fault: fault[0] != WITHHELD, default=None)

    def _judged(
        self, values: np.ndarray, errors: np.ndarray, reach: np.ndarray, spoilt: object = False
    ) -> list[Estimate]:
        """`reach` is how far the doubtful evidences could move each value."""
        is_ok = (reach <= np.maximum(errors, NEGLIGIBLE)) & np.logical_not(spoilt)
        errors = np.where(is_ok, np.hypot(errors, reach), errors)
        each = zip(values.tolist(), errors.tolist(), is_ok.tolist(), self.faults, strict=True)
        return [
            Estimate(value, error, *(() if passes else fault if fault[0] != OK else _NOT_FINITE))
            for value, error, passes, fault in each
        ]


_NOT_FINITE = UNRELIABLE, "an evidence is not finite"
