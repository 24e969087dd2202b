"""The record of what a model does with one array of its data."""

from dataclasses import dataclass, field
from typing import Any

from priors.watching import Names


@dataclass(frozen=True)
class Selection:
    """An axis along which a column picks elements."""

    size: int
    sites: Names
    """The latent vectors that the array is made from."""
    data: Names
    """The followed data that it is made from."""
    axis: Any = None
    """Equal for one axis of one array, if the column indexes it with its codes as they are."""


@dataclass
class Use:
    selections: set[Selection] = field(default_factory=set)
    is_number: bool = False
    """Whether the values of its codes, or their order, reach the density."""
    in_likelihood: bool = False
    outcome_of: str = ""
    """The family of a site that observes its codes."""
    compared_with: str | None = None
    equated_with: Names = frozenset()
    mixed_with: Names = frozenset()
    """The data that NumPy made one array from, together with it."""
