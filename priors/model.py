"""What the rest of the project knows of a model, whichever library it was written in.

A position is one flat vector with the unconstrained values of all continuous latent sites, in the
order of `latent_shapes`. `hyper` is the vector of the varied numbers, in the order of `names`.

Discrete latent sites are summed out, so their probabilities count as likelihood. Where their values
are needed they are drawn given the position and the data, with the position as the seed.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from jax.tree_util import Partial

from priors.binding import Binding
from priors.design import Values
from priors.identity import Identity
from priors.linear import Shapes
from priors.margins import Margins
from priors.parts import coordinates_of
from priors.roles import Role
from priors.sites import Sites
from priors.source_code import Code
from priors.standardising.levels import Level
from priors.uses import Use

Levels = Mapping[str, Sequence[str]]
"""For each column of text, the labels that its codes stand for."""
Labels = dict[str, dict[int, Sequence[str]]]
"""For each site, the names along some of its axes."""

AxisNames = dict[str, dict[int, str]]
"""For those axes, the column or dimension that each runs over."""


@dataclass
class Statements:
    """A model written out under one setting, site by site and in its own order."""

    priors: dict[str, str] = field(default_factory=dict)
    """As "Normal(mu, 2.5)" or "Normal(f(a, b), tau)". Sites that only aid sampling are left out."""
    likelihood: dict[str, str] = field(default_factory=dict)
    """The same for the observed sites. No array of the data is listed."""
    originals: dict[str, str] = field(default_factory=dict)
    """The priors in the model's code that the study changes."""
    auxiliary: dict[str, str] = field(default_factory=dict)
    """For each site that only aids sampling, the one that it stands in for."""
    forms: dict[str, str] = field(default_factory=dict)
    """The priors and the likelihood again, with run-time names in place of the numbers that those reach."""
    exact: set[str] = field(default_factory=set)
    """The sites whose forms have such names, each as a parameter in itself."""
    names: dict[str, frozenset[str]] = field(default_factory=dict)
    """The run-time names that reach each prior, given the sample sites' values."""
    in_likelihood: set[str] = field(default_factory=set)
    """Those that reach the likelihood so."""


class Inspection(Protocol):
    """What checking some settings has shown."""

    observed: list[np.ndarray]
    """Per setting: the count, sum and sum of squares of the observed values."""
    flat_bounds: list[float]
    """Per setting: the sum of the bounds of improper priors."""
    statements: Statements
    """At the first of the settings."""
    priors: dict[str, str]
    originals: dict[str, str]
    """As in `statements`."""

    def extend(self, hyper: np.ndarray) -> None:
        """Check more settings, one in each row."""


@dataclass(frozen=True)
class NamedConstants:
    """A model's top-level priors, written again with a name in place of each constant."""

    priors: dict[str, str]
    vary: dict[str, dict[str, Any]]
    """A base and a range for each name, as in a study file."""
    left_out: dict[str, str]
    """The reason for each other latent site."""


class Model(Protocol):
    """A family of posteriors: frozen facts, and pure functions.

    Each function is a `Partial` whose leaves are its data. Pass it to a jitted function as an
    argument, and the data are arguments too. It is made on first use, and is the same object
    from then on. Call it with 64-bit types on, unless the model is in float32, and trace and
    lower it under `priors.isolation.isolated`. A model can be pickled; its functions cannot.

    The facts about what reaches what err towards dependence: `0 * x` depends on x.
    """

    binding: Binding
    names: tuple[str, ...]
    size: int
    latent_shapes: Shapes
    value_shapes: Shapes
    """What a user's own fit stores of those sites: their constrained values or, where its library
    keeps a derived site in the place of one, that."""
    reported_shapes: Shapes
    labels: Labels
    axis_names: AxisNames
    has_angles: bool
    moves_supports: bool
    random_sites: frozenset[str]
    """The reported sites that depend on the position."""
    sites_behind: Mapping[str, frozenset[str]]
    """For each reported site, the latent sites that it is computed from."""
    parts: tuple[frozenset[str], ...]
    """The latent sites, in groups that are independent of one another in the posterior."""
    drawn_sites: frozenset[str]
    """The reported sites that depend on a discrete latent site."""
    used: frozenset[str]
    """The names that reach the density or a quantity."""
    prior_only: frozenset[str]
    """The names that reach prior densities alone: no likelihood, support or quantity."""
    varied_priors: Mapping[str, frozenset[str]]
    """For each site whose term some of those names reach, which do."""
    observed_names: frozenset[str]
    """The names that reach observed values."""
    has_likelihood: bool
    improper: Mapping[str, str]
    """For each flat site, a text that is the same wherever the prior is."""
    factors: tuple[str, ...]
    prior_factors: frozenset[str]
    """The factors and observed sites that are part of the prior."""
    unnormalised_sites: frozenset[str]
    """Those and any unnormalised family, with all the sites that must be integrated to normalise them."""
    bounded: tuple[str, ...]
    """The sites that a hypothesis bounds."""
    has_fixed_region: bool
    """Whether no other site moves a bounded site's bounds or prior."""
    undefined_evidence: str
    """Why the evidence may lack a normalising constant that differs between settings, if so."""
    helpers: frozenset[str]
    """The latent sites that a compound prior brings."""
    multivariate: frozenset[str]

    @property
    def log_parts(self) -> Partial:
        """(position, hyper) -> the log prior, with its Jacobians, and the log likelihood"""

    @property
    def climbing_parts(self) -> Partial:
        """`log_parts` with the same sum, for climbs that all but ignore the first."""

    @property
    def quantities(self) -> Partial:
        """(position, hyper) -> every reported value, flat, in the order of `reported_shapes`"""

    @property
    def prior_quantities(self) -> Partial:
        """The same for a position from the prior: discrete sites are drawn without the data."""

    @property
    def draw_prior(self) -> Partial:
        """(key, fallback, hyper) -> a position; that of `fallback` for sites with no sampler"""

    @property
    def carry(self) -> Partial:
        """(position, its hyper, another hyper) -> the position of the same values"""

    @property
    def position_of(self) -> Partial:
        """(values, hyper) -> the position of these values, as a fit of the user's own stores them.

        `values` has an array for each site of `value_shapes`. One outside its support gives NaN
        where the chart can tell, so check that the density is finite."""

    @property
    def share_inside(self) -> Partial:
        """(key, hyper) -> one draw whose exponential averages to the prior probability of the
        hypothesis's region, or NaN if that is improper; and whether the draw is exact"""

    @property
    def pointwise_likelihood(self) -> Partial:
        """(position, hyper) -> for each observed site, the log likelihood of each observation"""

    @property
    def shown_data(self) -> Partial:
        """(position, hyper) -> for each observed site, its flat values and which are data"""

    @property
    def replicate(self) -> Partial:
        """(key, position, hyper) -> for each observed site, flat new values; NaN with no sampler"""

    @property
    def levels(self) -> tuple[Level, ...]:
        """The sites whose scale depends on other sites, parents first."""

    @property
    def prior_replicate(self) -> Partial:
        """The same for a position from the prior."""

    @property
    def code(self) -> Code:
        """The user's functions that make the sites, and the helpers that those call."""

    @property
    def identity(self) -> Identity:
        """Names the density and its gradient: all that they call and read, and the data."""

    @property
    def quantities_identity(self) -> Identity: ...

    def log_terms(self, groups: Iterable[Collection[str]]) -> Partial:
        """(position, hyper) -> for each group of sites, the sum of their terms without Jacobians"""

    def draw_prior_given(self, sites: Collection[str]) -> Partial:
        """As `draw_prior`, but these sites keep the values of `fallback`."""

    def top_level_log_priors(self, hyper: np.ndarray) -> Partial:
        """(position, hyper) -> in constrained space, the log density of each prior that is the
        analyst's choice under this setting, and of each factor of the prior"""

    def top_level_log_jacobians(self, hyper: np.ndarray) -> Partial:
        """(position, hyper) -> for those of these priors that are stated on another scale, such
        as the log, what must be added to give the log density on that scale"""

    def log_parts_given_draw(self, hyper: np.ndarray) -> Partial:
        """(position, hyper) -> at the values that `quantities` draws for the discrete sites, the log
        probability of the top-level ones among them, and the log likelihood"""

    def margins(self, hyper: np.ndarray) -> Margins:
        """The priors that are the analyst's choice under this setting, one site at a time."""

    def at_margins(self, hyper: np.ndarray) -> Partial:
        """`Margins.at_position`, for this model's positions."""

    def roles(self, hyper: np.ndarray) -> Mapping[str, Role]:
        """What each reported site is to the analyst, under this setting."""

    def in_precision(self, precision: str) -> "Model":
        """This model with functions and data in "float64", the default, or "float32"."""

    def inspect(self, hyper: np.ndarray) -> Inspection:
        """Refuse invalid parameters and data under these settings, one in each row."""

    def name_constants(self, hyper: np.ndarray, taken: set[str]) -> NamedConstants:
        """The constants of the top-level priors under one setting, by names that are not `taken`."""


def are_drawn(model: Model) -> np.ndarray:
    """Which of the flat `quantities` depend on a discrete latent site."""
    return coordinates_of(model.reported_shapes, model.drawn_sites)


class FrontEnd(Protocol):
    """Builds models from those of one library. It reports a fault in one as a `StudyError`."""

    def list_sites(
        self, model: Callable[..., Any], constants: Mapping[str, Any], varied: Values
    ) -> Sites: ...

    def can_build(self, binding: Binding, values: Values) -> bool:
        """Whether the model runs under these priors and bounds."""

    def traceable_names(self, binding: Binding, values: Values) -> tuple[str, ...]:
        """Those of `values` that can be run-time numbers. The rest set shapes or steer Python."""

    def uses(self, binding: Binding, hyper: np.ndarray, names: Collection[str]) -> dict[str, Use]:
        """What the model and its priors do with these arrays of the data."""

    def build(self, binding: Binding, base: np.ndarray, levels: Levels) -> Model:
        """`base` is any one setting."""
