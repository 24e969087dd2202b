"""What the samplers need to know about a family of posteriors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jax import Array

from runners.devices import working_bytes

# The rule R-hat <= 1.01 at an ESS of 1,000 is calibrated for four chains.
CHAINS = 4


@dataclass(frozen=True)
class Target:
    """Densities over `size` unconstrained numbers, indexed by a vector of hyperparameters."""

    size: int
    base: np.ndarray
    """The hyperparameters that are most likely to be sensible."""
    log_parts: Callable[[Array, Array], tuple[Array, Array]]
    """(position, hyper) -> (log prior, log likelihood)"""
    draw_prior: Callable[[Array, Array, Array], Array]
    """(key, fallback position, hyper) -> position"""
    extremes: np.ndarray | None = None
    """The settings at the edges of the design."""
    carry: Callable[[Array, Array, Array], Array] | None = None
    """(position, its hyper, another hyper) -> the position of the same values, if supports move"""

    @property
    def landmarks(self) -> np.ndarray:
        """The settings to look for modes under, the base first."""
        return np.vstack([self.base, *(() if self.extremes is None else self.extremes)])

    def log_density(self, position: Array, hyper: Array) -> Array:
        log_prior, log_likelihood = self.log_parts(position, hyper)
        return log_prior + log_likelihood

    @property
    def example(self) -> tuple[np.ndarray, np.ndarray]:
        """A position and hyperparameters of the right shapes."""
        return np.zeros(self.size), np.zeros_like(self.base)

    @cached_property
    def evaluation_bytes(self) -> int:
        """The memory that one evaluation of the density may need."""
        with jax.enable_x64(True):
            return working_bytes(jax.make_jaxpr(self.log_density)(*self.example).jaxpr)
