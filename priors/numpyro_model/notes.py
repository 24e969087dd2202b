"""What a model that was translated from another library says beyond its statements."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp

from priors.model import AxisNames, Labels


class Stored(NamedTuple):
    """Where a user's own fit keeps a latent site: in `part` of the site `name`."""

    name: str
    axes: tuple[int, ...] | None = None
    """The model's axes, in the order that the fit has them."""
    part: Any = ...
    is_affine: bool = False
    """Whether each element there is a straight line in the latent one, and not simply equal."""

    def shape(self, own: tuple[int, ...]) -> tuple[int, ...]:
        return own if self.axes is None else tuple(own[axis] for axis in self.axes)

    def read(self, stored: Any) -> Any:
        axes = self.axes or ()
        return jnp.moveaxis(stored, range(len(axes)), axes)[self.part]


@dataclass(frozen=True)
class Notes:
    """Such a model returns them."""

    labels: Labels = field(default_factory=dict)
    axis_names: AxisNames = field(default_factory=dict)
    stored: Mapping[str, Stored] = field(default_factory=dict)
    prior_of: Mapping[str, str] = field(default_factory=dict)
    """For a derived site, the latent one that a prior under its name is meant for."""
    source: str | None = None
    """The model as its library writes it out."""

    @staticmethod
    def among(returned: Any) -> "Notes":
        return returned if isinstance(returned, Notes) else Notes()
