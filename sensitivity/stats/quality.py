"""The rule that a row must meet to be `ok`."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from runners.diagnostics import MAX_R_HAT, MIN_TAIL_ESS, Convergence, r_hat_ratio

# The effective draws that must lie beyond each end of the interval: 400 in all at 95%.
BEYOND_INTERVAL = 10


@dataclass(frozen=True)
class Rule:
    """What was asked for: the least bulk ESS, the interval's kind and mass, and the sampler."""

    ess: int
    interval: str = "eti"
    mass: float = 0.95
    sampler: str = "mcmc"
    tail_share: float = 1.0
    """Of the usual tail ESS. Draws that are given cannot be added to."""
    knots: tuple[float, ...] = ()
    """The levels of further quantiles, which sketch the posterior."""

    @property
    def tail(self) -> float:
        return (1 - self.mass) / 2

    @property
    def levels(self) -> Float[np.ndarray, " 3"]:
        """Of the median, and of the equal-tailed interval's ends."""
        return np.array([0.5, self.tail, 1 - self.tail])

    @property
    def tail_ess(self) -> int:
        return round(self.tail_share * max(MIN_TAIL_ESS, BEYOND_INTERVAL / self.tail))

    @property
    def effort(self) -> int:
        """The ESS to plan a run for."""
        return max(self.ess, self.tail_ess)

    def _ratios(self, found: Convergence) -> Float[np.ndarray, "condition *quantity"]:
        """Needed over achieved, for each condition. One that does not apply is NaN."""
        r_hat = r_hat_ratio(found.r_hat, MAX_R_HAT)
        return np.stack([r_hat, self.ess / found.ess, self.tail_ess / found.tail_ess])

    def shortfall(self, found: Convergence) -> Float[np.ndarray, "*quantity"]:
        """How many times as many draws each quantity needs. At 1 or less it passes."""
        return np.asarray(np.fmax.reduce(self._ratios(found), initial=0.0))

    def complaints(self, found: Convergence) -> dict[int, str]:
        """Why each failing quantity fails."""
        complaints = {}
        failing = self._ratios(found) > 1
        for i in np.flatnonzero(failing.any(0)):
            texts = (
                f"R-hat {found.r_hat[i]:.5g} is above {MAX_R_HAT}",
                f"bulk ESS {found.ess[i]:.0f} is below {self.ess}",
                f"tail ESS {found.tail_ess[i]:.0f} is below {self.tail_ess}",
            )
            complaints[int(i)] = "; ".join(np.array(texts)[failing[:, i]])
        return complaints
