"""A model's top-level priors, taken one site at a time.

A **point** is a position whose places for these sites hold their values, not free coordinates. So
a value can be tried that the present prior rules out.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jax.tree_util import Partial

from priors.binding import Binding

# The values of one site at which its prior is evaluated in a call.
VALUES = 256
TIED = "earlier data, or another factor of the prior, tie it to other sites"


def shown_site(site: str) -> str:
    """What is left of a site beside the elements that have priors of their own keeps its name."""
    return site.removesuffix("[others]")


@dataclass(frozen=True, eq=False)
class Margin:
    """A continuous site whose elements have priors of their own, which depend on no other site."""

    places: np.ndarray
    """In a position."""
    elements: np.ndarray
    """Their flat places in the site that is reported, of which this may be a part."""
    columns: int
    """The priors among its elements: 1 if they share one."""
    names: frozenset[str]
    """The varied names that reach the prior."""
    is_mixture: bool
    has_factors: bool
    """Whether earlier data, or other factors of the prior, reach it."""
    shapes_others: bool
    """Whether it sets the scale or shape of other sites' priors."""


class Margins(Protocol):
    sites: dict[str, Margin]
    left_out: dict[str, str]
    """The reason for each other top-level site."""
    likelihood_names: frozenset[str]
    """The varied names that reach the likelihood when the sites' values are given."""
    held: np.ndarray
    """Marks the places of all the sites that set the scale or shape of other sites' priors."""
    why_no_information: str
    unit: str
    """What `information` counts, in the plural."""
    information_rows: int
    """About how many gradients one call of `information` holds."""

    @property
    def at_position(self) -> Partial:
        """(position, hyper) -> the point; the derivative of each value by its free coordinate;
        and that of the log density of its prior, in that coordinate"""

    @property
    def outlines(self) -> Partial:
        """(hyper) -> for each site, with a column for each prior: its lower bounds, its upper
        bounds, and some rows of values near which its mass may lie"""

    @property
    def log_priors(self) -> Partial:
        """(for each site `VALUES` rows of values, point, hyper) -> their log prior densities, up to
        a constant. Factors are evaluated with the other sites as at the point."""

    @property
    def log_rest(self) -> Partial:
        """(point, hyper) -> the sum of the other sites' terms; NaN if a parameter is invalid"""

    @property
    def quantities(self) -> Partial:
        """(point, hyper) -> as `Model.quantities`"""

    @property
    def information(self) -> Partial:
        """(key, point, direction, hyper) -> the Fisher information of the data, plus the precision
        of the lower levels' priors; each place's mean simulated score, in its errors; how many
        units of data inform on the direction; and the step of the score along it, if that is discrete"""

    def widened(self, wide: Mapping[str, tuple[float, float, float, float]]) -> Binding:
        """The model with other priors for some sites. Each is given by its bounds, and by the mean
        and sd of the logarithm or logit that removes them."""
