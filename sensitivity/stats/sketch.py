"""A few quantiles of each quantity, which stand in for a fit's draws when models are averaged."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtr, ndtri

# Between so many knots a CDF is straight to a tenth of its error, at an ESS of 1,000.
HALF_KNOTS = 16
# The outermost knots leave this share of the interval's tail beyond them.
BEYOND = 1 / 30


def knot_levels(ess: int, tail: float) -> Float[np.ndarray, " knot"]:
    """Evenly spaced in normal scores. What straight lines miss falls with the square of the spacing."""
    half = round(HALF_KNOTS * max(1, ess / 1000) ** 0.25)
    return ndtr(np.linspace(1, -1, 2 * half + 1) * ndtri(BEYOND * min(tail, 0.025)))


class Sketch(NamedTuple):
    knots: Float[np.ndarray, "*quantity knot"]
    ess: Float[np.ndarray, "*quantity 3"]
    """Of the CDF at the median, and at the lower and the upper end of the interval."""
    is_whole: Bool[np.ndarray, "*quantity"]

    @property
    def packed(self) -> Float[np.ndarray, "*quantity number"]:
        return np.concatenate([self.knots, self.ess, self.is_whole[..., None]], -1)

    @classmethod
    def of(cls, packed: Float[np.ndarray, "*quantity number"]) -> "Sketch":
        return cls(packed[..., :-4], packed[..., -4:-1], packed[..., -1] == 1)
