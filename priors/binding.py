"""A model with its data and replacement priors: everything that one compilation depends on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from priors.linear import Shapes
from priors.prior import Bound, Formula, Prior

# The name of the quantity that is 1 where the counted part of a hypothesis holds.
COUNTED = "(condition)"


@dataclass(frozen=True)
class Prediction:
    """The value of `site` when `inputs` replace the data: its mean if it is observed, or with
    `noise` a new observation."""

    name: str
    inputs: Mapping[str, Any]
    site: str | None = None
    noise: bool = False


@dataclass(frozen=True, eq=False)
class Binding:
    """A model structure. The numbers in `names` arrive at run time, as the vector `hyper`."""

    model: Callable[..., Any]
    constants: Mapping[str, Any]
    """The data, and every other value that is known when the model is compiled."""
    names: tuple[str, ...] = ()
    priors: tuple[Prior, ...] = ()
    shapes: Shapes = field(default_factory=dict)
    """The shapes of the sites as the model has them."""
    quantities: Mapping[str, Formula] = field(default_factory=dict)
    exclude: frozenset[str] = frozenset()
    last: tuple[str, ...] = ()
    """Sites to report in this order after all others, though before the quantities in brackets."""
    factors: Mapping[str, str] = field(default_factory=dict)
    bounds: tuple[Bound, ...] = ()
    padded: frozenset[str] = frozenset()
    """The latent sites whose masked elements affect nothing."""
    as_stated: frozenset[str] = frozenset()
    """The sites that are sampled as they are stated, whatever the model's `reparam` says."""
    only: frozenset[str] | None = None
    """If given, every other sample site is left out of the density."""
    earlier: tuple[Mapping[str, Any], Formula] | None = None
    """Other data and a power: their likelihood, raised to it, is a factor of the prior."""
    predictions: Mapping[str, Prediction] = field(default_factory=dict)
    internal: bool = False
    """Whether only evidence is wanted, so that the latent sites are all there is to watch."""
    unaveraged: frozenset[str] | None = None
    """If given, the fit is one part of an average over hypotheses, of all sites but these. Where
    a hypothesis must still watch some of them, they come last."""
