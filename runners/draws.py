"""The record that every sampler returns, and the test of its draws that it is given."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from runners.arrays import Array
from runners.kernels import BLOCK
from runners.target import Positions

UNSTARTED = "the density or its gradient is not finite at any starting point"

Rows = Int[np.ndarray, " setting"]
Judge = Callable[[Rows, Positions], tuple[Float[np.ndarray, " setting"], Any]]
"""Gives how many times as many draws each row needs, and a batch of notes on what it found. At 1
or less a row is done."""


class Outcome(NamedTuple):
    """How one setting's sampling ended. A `fault` taints every quantity of the setting."""

    sampler: str = ""
    draws: int = 0
    divergences: int = 0
    gradients: int = 0
    step_size: float = np.nan
    fault: str = ""
    modes: int = 1


class Shares(NamedTuple):
    """How the mass and the draws are shared between separate modes."""

    masses: Float[np.ndarray, "setting mode"]
    labels: Int[np.ndarray, "setting draw"]
    examples: Float[np.ndarray, "setting mode example coordinate"]
    """Draws from each mode alone."""


class Draws(NamedTuple):
    """Some settings' draws, all of one length."""

    rows: Rows
    """Which of the settings that the sampler was given."""
    outcomes: list[Outcome]
    positions: Positions | Float[Array, "draw coordinate"] | None = None
    """Each setting's chains, or the draws that all share if there are weights. None on failure."""
    notes: Any = None
    """What is already known of the draws, such as the judge's notes."""
    log_weights: Float[Array, "setting draw"] | None = None
    shares: Shares | None = None


def failed(rows: Rows, fault: str) -> Draws:
    return Draws(rows, [Outcome(fault=fault)] * len(rows))


def first_draws(ess: int) -> int:
    """The draws per chain after which a setting is first judged."""
    return even_blocks(0.4 * max(ess, 1000))


def kept_draws(ess: int) -> int:
    """The most draws per chain that are kept; longer runs are thinned."""
    return 6 * first_draws(ess)


def even_blocks(draws: float) -> int:
    return 2 * BLOCK * int(np.ceil(draws / (2 * BLOCK)))
