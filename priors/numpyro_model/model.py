"""The `Model` of a bound NumPyro model."""

import operator
import pickle
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import jax
import numpy as np
import numpyro
from jax.tree_util import Partial

from priors.hoisting import example_key, hoisted
from priors.identity import Identity, identify
from priors.isolation import MODEL_LOCK, isolated
from priors.linear import Shapes
from priors.margins import Margins
from priors.model import AxisNames, Labels, NamedConstants
from priors.numpyro_model import drawing, observations
from priors.numpyro_model.audit import Audit
from priors.numpyro_model.authorship import code_of
from priors.numpyro_model.density import Density
from priors.numpyro_model.dependence import POSITION
from priors.numpyro_model.inspection import Inspection
from priors.numpyro_model.levels import described, may_have_levels
from priors.numpyro_model.margins_as_stated import margins_of
from priors.numpyro_model.roles import find_roles
from priors.numpyro_model.structure import blaming_the_model
from priors.numpyro_model.top_level import TopLevel
from priors.roles import Role
from priors.source_code import Code
from priors.standardising.levels import Level, find_levels

T = TypeVar("T")


class NumPyroModel:
    """See `priors.model.Model` for the meaning of each member."""

    def __init__(self, audit: Audit, labels: Labels, axis_names: AxisNames) -> None:
        density = audit.density
        self.binding, self.names, self.size = density.binding, density.binding.names, density.size
        self.latent_shapes: Shapes = density.latent_shapes
        self.value_shapes: Shapes = density.value_shapes
        self.reported_shapes: Shapes = density.reported_shapes
        self.labels, self.axis_names, self.has_angles = labels, axis_names, density.has_angles
        self.moves_supports, self.random_sites = audit.moves_supports, frozenset(audit.random_sites)
        self.drawn_sites, self.parts = frozenset(audit.drawn_sites), audit.parts
        self.sites_behind: Mapping[str, frozenset[str]] = audit.sites_behind
        self.used, self.prior_only = audit.used, audit.prior_only
        self.varied_priors: Mapping[str, frozenset[str]] = audit.varied_priors
        self.observed_names = audit.traced.reach["observed",] - {POSITION}
        self.has_likelihood = audit.has_likelihood
        self.improper: Mapping[str, str] = audit.improper
        self.factors, self.prior_factors = tuple(audit.factors), frozenset(audit.prior_factors)
        self.unnormalised_sites = audit.unnormalised_sites()
        self.bounded, self.has_fixed_region = tuple(audit.bounded), audit.has_fixed_region
        self.undefined_evidence = audit.undefined_evidence
        self.helpers, self.multivariate = frozenset(audit.helpers), frozenset(audit.multivariate)
        self._may_have_levels = may_have_levels(audit)
        self.density, self._precision = density, "float64"
        self._made: dict[Hashable, Any] = {"audit": audit}
        """What has been traced in this process, for this model and its twin in another precision."""
        self._make_twin()

    def __reduce__(self) -> tuple[Any, ...]:
        if self is not (exact := self._twins["float64"]):
            return NumPyroModel.in_precision, (exact, self._precision)
        # While another thread runs a model, modules and NumPyro's classes are not their usual selves.
        with MODEL_LOCK:
            return _unpickled, (cloudpickle.dumps(vars(self) | {"_made": {}, "_twins": {}}),)

    @property
    def log_parts(self) -> Partial:
        return self._function("log_parts", self.density.log_parts, self._position, self._hyper)

    @property
    def climbing_parts(self) -> Partial:
        return self.log_parts

    @property
    def quantities(self) -> Partial:
        return self._function("quantities", self.density.quantities, self._position, self._hyper)

    @property
    def prior_quantities(self) -> Partial:
        if not self.drawn_sites:
            return self.quantities
        quantities = partial(self.density.quantities, given_data=False)
        return self._function("prior_quantities", quantities, self._position, self._hyper)

    @property
    def draw_prior(self) -> Partial:
        return self.draw_prior_given(())

    @property
    def carry(self) -> Partial:
        carry = partial(drawing.carried, self.density)
        return self._function("carry", carry, self._position, self._hyper, self._hyper)

    @property
    def position_of(self) -> Partial:
        def make() -> Partial:
            shapes = self.value_shapes
            example = {k: jax.ShapeDtypeStruct(s, self._precision) for k, s in shapes.items()}
            locate = partial(drawing.position_at, self.density)
            located = self._function("position_at", locate, example, self._hyper)
            return Partial(partial(_of_these_sites, tuple(shapes)), located)

        return self._once(("position_of", self._precision), make)

    @property
    def share_inside(self) -> Partial:
        share = partial(drawing.log_share_inside, self.density)
        return self._function("share_inside", share, example_key(), self._hyper)

    @property
    def pointwise_likelihood(self) -> Partial:
        terms = partial(observations.pointwise_likelihood, self.density)
        return self._function("pointwise_likelihood", terms, self._position, self._hyper)

    @property
    def shown_data(self) -> Partial:
        shown = partial(observations.shown_data, self.density)
        return self._function("shown_data", shown, self._position, self._hyper)

    @property
    def replicate(self) -> Partial:
        replicate = partial(observations.replicate, self.density)
        return self._function("replicate", replicate, example_key(), self._position, self._hyper)

    @property
    def levels(self) -> tuple[Level, ...]:
        def find() -> tuple[Level, ...]:
            with jax.enable_x64(self._precision == "float64"):
                return find_levels(partial(described, self.density), self.latent_shapes, self.names)

        return self._once(("levels", self._precision), find) if self._may_have_levels else ()

    @property
    def prior_replicate(self) -> Partial:
        if not self.density.discrete:
            return self.replicate
        replicate = partial(observations.replicate, self.density, given_data=False)
        return self._function(
            "prior_replicate", replicate, example_key(), self._position, self._hyper
        )

    @property
    def code(self) -> Code:
        return self._once("code", lambda: code_of(self.density))

    @property
    def identity(self) -> Identity:
        def log_density(position: jax.Array, hyper: jax.Array, log_parts: Partial) -> jax.Array:
            return sum(log_parts(position, hyper))

        example = *self._origin, self.in_precision("float64").log_parts
        return self._once(
            "identity", lambda: identify(log_density, example, True, numpyro.__path__)
        )

    @property
    def quantities_identity(self) -> Identity:
        example = self.in_precision("float64").quantities, *self._origin
        return self._once("quantities_identity", lambda: identify(operator.call, example))

    def log_terms(self, groups: Iterable[Collection[str]]) -> Partial:
        sites = tuple(map(frozenset, groups))
        terms = partial(self.density.log_terms, sites)
        return self._function(("log_terms", sites), terms, self._position, self._hyper)

    def draw_prior_given(self, sites: Collection[str]) -> Partial:
        given = frozenset(sites)
        draw = partial(drawing.prior_position, self.density, given=given)
        return self._function(
            ("draw_prior", given), draw, example_key(), self._position, self._hyper
        )

    def top_level_log_priors(self, hyper: np.ndarray) -> Partial:
        top = self._top_level(hyper)
        return self._function(top, top.log_priors, self._position, self._hyper)

    def top_level_log_jacobians(self, hyper: np.ndarray) -> Partial:
        top = self._top_level(hyper)
        return self._function((top, "jacobians"), top.log_jacobians, self._position, self._hyper)

    def log_parts_given_draw(self, hyper: np.ndarray) -> Partial:
        top = self._top_level(hyper)
        return self._function((top, "given_draw"), top.given_draw, self._position, self._hyper)

    def margins(self, hyper: np.ndarray) -> Margins:
        top = self._top_level(hyper)

        def hoist(name: str, *arguments: Any) -> Partial:
            return self._twins["float64"]._function((top, name), *arguments)

        return self._once(
            (top, "margins"), lambda: margins_of(self._audit, top, self.levels, hyper, hoist)
        )

    def at_margins(self, hyper: np.ndarray) -> Partial:
        return self.margins(hyper).at_position

    def roles(self, hyper: np.ndarray) -> Mapping[str, Role]:
        top = self._top_level(hyper)
        return self._once((top, "roles"), lambda: find_roles(self._audit, top, self.levels))

    def in_precision(self, precision: str) -> "NumPyroModel":
        return self._twins[precision]

    def with_density(self, density: Density, names: tuple[str, ...]) -> "NumPyroModel":
        """The same facts, for a density that takes more numbers and reports fewer sites."""
        model, shapes = object.__new__(NumPyroModel), density.reported_shapes
        vars(model).update(vars(self._twins["float64"]), density=density, names=names, _made={})
        model.reported_shapes = shapes
        model.sites_behind = {site: self.sites_behind[site] for site in shapes}
        model._make_twin()
        return model

    def inspect(self, hyper: np.ndarray) -> Inspection:
        with blaming_the_model(self.binding.model, self.binding.constants):
            return Inspection(self._audit, hyper)

    def name_constants(self, hyper: np.ndarray, taken: set[str]) -> NamedConstants:
        return self._top_level(hyper).name_constants(taken, self.helpers)

    @property
    def _audit(self) -> Audit:
        return self._once("audit", lambda: Audit(self.density))

    @property
    def _origin(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(self.size), np.zeros(len(self.names))

    @property
    def _position(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.size,), self._precision)

    @property
    def _hyper(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((len(self.names),), self._precision)

    def _make_twin(self) -> None:
        twin = object.__new__(NumPyroModel)
        self._twins = {"float64": self, "float32": twin}
        vars(twin).update(vars(self), _precision="float32")

    def _top_level(self, hyper: np.ndarray) -> TopLevel:
        return self._once(("top_level", *hyper.tolist()), lambda: TopLevel(self.density, hyper))

    def _function(self, name: Hashable, function: Callable[..., Any], *example: Any) -> Partial:
        def make() -> Partial:
            with jax.enable_x64(self._precision == "float64"):
                return hoisted(function, *example)

        return self._once((name, self._precision), make)

    def _once(self, name: Hashable, make: Callable[[], T]) -> T:
        if name not in self._made:
            with MODEL_LOCK, jax.enable_x64(True), isolated():
                if name not in self._made:
                    self._made[name] = make()
        return self._made[name]


def _of_these_sites(
    sites: tuple[str, ...], function: Partial, values: Mapping[str, Any], hyper: Any
) -> Any:
    """A fit holds other sites too, and a hoisted function knows its arguments by their order."""
    return function({site: values[site] for site in sites}, hyper)


def _unpickled(state: bytes) -> NumPyroModel:
    model = object.__new__(NumPyroModel)
    vars(model).update(pickle.loads(state))
    model._make_twin()
    return model
