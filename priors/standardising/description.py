"""What a front end says of a model, so that its hierarchies can be found."""

from collections.abc import Callable
from typing import Any, NamedTuple


class LocationScale(NamedTuple):
    """Of a site's free coordinates. In place of a `scale`, a multivariate site has a `root`, and a
    walk from 0 along the last axis has the scale of a `step`.

    With a `memory` it is an autoregression along the first axis, whose mean path is `location`.
    """

    location: Any
    scale: Any = None
    root: Any = None
    step: Any = None
    memory: Any = None
    is_idle: Any = None
    """Where a switch has cut the site off from the data, and made it standard normal."""


class Description(NamedTuple):
    log_density: Any
    families: dict[str, LocationScale]
    """Of the latent sites that have a location and a scale."""
    noisy: list[tuple[Any, Any]]
    """The term and the scale of each observed site that has one scale for all its values."""


Described = Callable[[list[Any], list[Any]], Description]
"""A function of each site's flat coordinates, and of each varied number."""
