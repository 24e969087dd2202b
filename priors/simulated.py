"""What a simulation draws: the observed sites of a model, laid end to end in one vector."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from priors.linear import Shapes

FINITE = "the drawn values must be finite"


@dataclass(frozen=True, eq=False)
class Outcome:
    """An observed site that is drawn anew."""

    stated: np.ndarray
    """The study's own values, in the shape of a draw."""
    is_drawn: np.ndarray
    """The other elements are kept, or masked."""


Outcomes = Mapping[str, Outcome]


class DataSets(NamedTuple):
    """Draws from a model, one in each row."""

    observed: np.ndarray
    true: dict[str, np.ndarray]
    """The reported values that the data were drawn at."""
    checks: dict[str, np.ndarray]
    """For each complaint, where it does not apply."""
    inside: dict[str, np.ndarray]
    """For each site with a truth, where that lies within the support of its base prior."""


def shapes_of(outcomes: Outcomes) -> Shapes:
    return {site: outcome.stated.shape for site, outcome in outcomes.items()}


def cut(flat: Any, shapes: Shapes) -> dict[str, Any]:
    """The sites' values in a flat vector."""
    ends = np.cumsum([0, *map(math.prod, shapes.values())])
    pairs: Iterable[Any] = zip(shapes.items(), ends, ends[1:], strict=False)
    return {site: flat[start:end].reshape(shape) for (site, shape), start, end in pairs}
