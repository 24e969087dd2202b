"""What the samplers need to know about a family of posteriors."""

from dataclasses import dataclass

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from runners.arrays import Array
from runners.devices import working_bytes

# The rule R-hat <= 1.01 at an ESS of 1,000 is calibrated for four chains.
CHAINS = 4

Hyper = Float[Array, "setting name"]
Positions = Float[Array, "setting chain draw coordinate"]


@dataclass(frozen=True)
class Target:
    """Densities over `size` unconstrained numbers, indexed by a vector of hyperparameters.

    Each function is a tree whose leaves are its data.
    """

    size: int
    landmarks: Hyper
    """The settings to look for modes under: the base, then those at the edges of the design."""
    log_parts: Partial
    """(position, hyper) -> (log prior, log likelihood)"""
    draw_prior: Partial
    """(key, fallback position, hyper) -> position"""
    carry: Partial | None = None
    """(position, its hyper, another hyper) -> the position of the same values, if supports move"""

    @property
    def example(self) -> tuple[np.ndarray, np.ndarray]:
        """A position and hyperparameters of the right shapes."""
        return np.zeros(self.size), np.zeros(self.landmarks.shape[1])


def evaluation_bytes(function: Partial, example: tuple[np.ndarray, ...]) -> int:
    """The memory that one evaluation may need."""
    with jax.enable_x64(True):
        return working_bytes(jax.make_jaxpr(lambda f, *x: f(*x))(function, *example).jaxpr)
