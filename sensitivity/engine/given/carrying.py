"""Carry given values into a model's coordinates, and measure their density there."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from priors.model import Model
from priors.standardising.model import Coordinates, Standardised
from runners.arrays import Array
from runners.programs import Pointwise
from sensitivity.engine.programs import Programs
from sensitivity.results.draws import by_site, evenly
from sensitivity.study.front_ends import with_radii
from sensitivity.study.given import Arrays, Given, discrete_sites, latent_values, variables_of
from sensitivity.study.structures import FitKey, Structure

Points = Float[np.ndarray, "point coordinate"]
Logs = Float[np.ndarray, " point"]
Setting = Float[np.ndarray, " name"]


class Measured(NamedTuple):
    """Densities of the values themselves, which models with different coordinates can compare."""

    positions: Points
    varied: Logs
    """The terms of `Programs.varied_prior`."""
    rest: Logs
    """The other terms of the prior, and the likelihood."""
    log_jacobian: Logs

    @property
    def log_density(self) -> Logs:
        return self.varied + self.rest


class Carrier:
    """For `model`, which is the structure's in any coordinates. Programs compile on first use."""

    def __init__(self, structure: Structure, programs: Programs, model: Model) -> None:
        self._structure, self._programs, self._model = structure, programs, model

    def positions(self, values: Arrays, hyper: Setting) -> Points:
        """They are not finite for values outside the support."""
        return self._locating.at(latent_values(self._model, values), hyper[None])

    def measured(self, values: Arrays, hyper: Setting) -> Measured:
        positions = self.positions(values, hyper)
        terms, log_prior, log_likelihood = self._measuring.at(positions, hyper[None])
        varied, fixed = terms.T
        return Measured(positions, varied, fixed + log_likelihood, log_prior - varied - fixed)

    def values(self, positions: Points, hyper: Setting) -> Arrays:
        shapes, program = self._valuing
        return by_site(program.at(positions, hyper[None]).T, shapes)

    @cached_property
    def _locating(self) -> Pointwise:
        example = {site: np.zeros(shape) for site, shape in self._model.value_shapes.items()}
        return self._programs.pointwise(self._model.position_of, point=example)

    @cached_property
    def _measuring(self) -> Pointwise:
        model, varied = self._model, self._model.varied_priors.keys()
        terms = model.log_terms([varied, {*model.latent_shapes, *model.prior_factors} - varied])
        return self._programs.pointwise((terms, model.log_parts), _measured)

    @cached_property
    def _valuing(self) -> tuple[Any, Pointwise]:
        own, model = self._structure, self._model
        if not variables_of(model).keys() <= model.reported_shapes.keys():
            binding = replace(
                model.binding, exclude=frozenset(), internal=False, quantities={}, predictions={}
            )
            model = in_coordinates_of(model, own.with_binding(binding, "with all its sites").model)
        return model.reported_shapes, self._programs.pointwise(model.quantities)


def in_coordinates_of(sampled: Model, plain: Model) -> Model:
    """`plain` has the same density as `sampled`, and is to take its positions."""
    if isinstance(sampled, Standardised):
        return Standardised(plain, sampled.reference, sampled.likelihoods)
    return plain


def _measured(functions: tuple[Partial, Partial], position: Array, hyper: Array) -> Any:
    return functions[0](position, hyper), *functions[1](position, hyper)


def drawn_positions(given: Given, key: FitKey, programs: Programs, seed: int) -> Points:
    """The draws as a sample of positions, with whatever a position holds beyond the values."""
    structure, model = key.structure, programs.model
    if not model.has_angles:
        return Carrier(structure, programs, model).positions(given.values, key.hyper)
    own = Carrier(structure, programs, structure.model).positions(given.values, key.hyper)
    own = with_radii(structure.model, own, np.random.default_rng(seed))
    if not isinstance(model, Standardised):
        return own
    return programs.pointwise(model.coordinates, Coordinates.standard).at(own, key.hyper[None])


def some_positions(
    given: Given, structure: Structure, programs: Programs, count: int
) -> Points | None:
    """So many of the draws, under the structure's base values. None if it has other sites."""
    shapes = {name: each.shape[1:] for name, each in given.values.items()}
    if variables_of(programs.model) != shapes:
        return None
    positions = Carrier(structure, programs, programs.model).positions(given.values, structure.base)
    positions = positions[np.isfinite(positions).all(1)]
    if len(positions) < count:
        return None
    return positions[evenly(len(positions), count)]


def renamed(model: Model) -> set[str]:
    """The latent sites of which a fit holds only what is derived from them."""
    return model.latent_shapes.keys() - model.value_shapes.keys()


def obstacle(base: Structure, other: Structure) -> str:
    """Why values that were drawn under one structure say nothing of another, if so."""
    ours, theirs = base.model, other.model
    if other.data is not base.data or other.call[0] is not base.call[0]:
        return "it has another model, or other data"
    is_whole = theirs.binding.only is None and theirs.size == ours.size and not other.switches
    variables = variables_of(ours)
    if not (is_whole and variables_of(theirs) == variables and renamed(theirs) == renamed(ours)):
        return "it has other latent sites"
    if any(theirs.binding.shapes.get(name) != shape for name, shape in variables.items()):
        return "the fit keeps a site in another shape, and this prior changes more than a constant"
    if discrete_sites(ours) or discrete_sites(theirs):
        return "the model has discrete sites, and this prior changes more than a constant"
    return ""
