"""One number, with its Monte Carlo error and how far to trust it."""

import math
from typing import NamedTuple

from sensitivity.columns import OK, worst


class Estimate(NamedTuple):
    value: float
    error: float = 0.0
    status: str = OK
    reason: str = ""

    @classmethod
    def missing(cls, status: str = OK, reason: str = "") -> "Estimate":
        return cls(math.nan, math.nan, status, reason)

    def plus(self, other: "Estimate") -> "Estimate":
        """The sum of independent estimates."""
        return self._with(other, self.value + other.value, math.hypot(self.error, other.error))

    def minus(self, other: "Estimate") -> "Estimate":
        """Errors add, which is safe however the two are correlated."""
        return self._with(other, self.value - other.value, self.error + other.error)

    def times(self, sign: int) -> "Estimate":
        return self._replace(value=sign * self.value)

    def _with(self, other: "Estimate", value: float, error: float) -> "Estimate":
        status = worst(self.status, other.status)
        return Estimate(
            value, error, status, self.reason if self.status == status else other.reason
        )
