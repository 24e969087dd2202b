"""The model under one scenario and one hypothesis, bound to its data and priors."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from priors.binding import Binding, takes_any_keyword
from priors.design import Values
from priors.errors import StudyError, unknown
from priors.prior import Formula, Prior, named_parameters, override
from priors.structure import Sites, traceable_names
from sensitivity.study.data import Data
from sensitivity.study.structures import FitKey, Structure

MAX_STRUCTURES = 64


@dataclass(frozen=True)
class Recipe:
    """What a variant is made of. Equal recipes share one variant, and so one compilation."""

    model: Callable[..., Any]
    data: Data
    inherited: tuple[Prior, ...]
    """The study's priors, which apply where this model has their sites."""
    own: tuple[Prior, ...]
    constants: tuple[tuple[str, Any], ...]
    reported: bool


@dataclass(frozen=True)
class Shared:
    """What all the variants of a study have in common."""

    base: Values
    quantities: Mapping[str, Formula]
    exclude: frozenset[str]
    factors: Mapping[str, str]


class Variant:
    """Finds the fit for any values of the varied names, making structures as they are needed."""

    def __init__(self, recipe: Recipe, shared: Shared, label: str, is_main: bool) -> None:
        self.recipe, self.shared, self.label, self.is_main = recipe, shared, label, is_main
        self.structures: dict[tuple[Any, ...], Structure] = {}
        parameters = named_parameters(recipe.model)
        formulas = [prior.formula for prior in (*recipe.inherited, *recipe.own)]
        formulas += shared.quantities.values() if recipe.reported else []
        mentioned = {*parameters, *(name for formula in formulas for name in formula.names)}
        if takes_any_keyword(recipe.model):
            mentioned |= {*shared.base, *recipe.data.names, *dict(recipe.constants)}
        self.mentioned = mentioned
        self._base = {name: value for name, value in shared.base.items() if name in mentioned}
        self._constants = recipe.data.select(sorted(mentioned - self._base.keys())) | dict(
            recipe.constants
        )
        self.unfilled = {
            k: v for k, v in parameters.items() if k not in self._constants | self._base
        }
        self._refuse_unfilled(inspect.Parameter.empty)
        self._at_base = self._bind(self._base)
        self._traced = traceable_names(self._at_base, self._base)
        self.compiled_in = [name for name in self._base if name not in self._traced]

    def fit_at(self, values: Values) -> FitKey:
        key = tuple(values[name] for name in self.compiled_in)
        if key not in self.structures:
            self.structures[key] = self._structure(dict(zip(self.compiled_in, key, strict=True)))
        return self.structures[key].fit_at(values)

    def refuse_too_many_structures(self, design: list[Values]) -> None:
        count = len({tuple(values[name] for name in self.compiled_in) for values in design})
        if count > MAX_STRUCTURES:
            raise StudyError(
                f"The model uses {', '.join(self.compiled_in)} in shapes, Python logic or NumPy "
                f"functions, so each of {count:,} values needs its own compilation; the limit is "
                f"{MAX_STRUCTURES}. Use fewer values, or jax.numpy in the model."
            )

    @property
    def used(self) -> set[str]:
        """The varied names that change something."""
        return set(self.compiled_in).union(*(s.audit.used for s in self.structures.values()))

    def _structure(self, fixed: Values) -> Structure:
        values = self._base | fixed
        binding = self._at_base if values == self._base else self._bind(values)
        binding = replace(binding, names=self._traced, constants={**self._constants, **fixed})
        label = f"{self.label} {fixed}" if fixed else self.label
        structure = Structure(binding, values, label, self.recipe.data, self.recipe.reported)
        if not structure.audit.has_likelihood and not self.recipe.data.is_empty:
            self._refuse_unfilled(None)
        return structure

    def _bind(self, values: Values) -> Binding:
        recipe, constants = self.recipe, self._constants | values
        try:
            sites = self.sites = Sites(recipe.model, constants)
        except StudyError as error:
            # Data that never arrived turns an observed count into a discrete latent site.
            if "discrete latent" in str(error) and not recipe.data.is_empty:
                missing = [name for name, default in self.unfilled.items() if default is None]
                raise StudyError(
                    f"{error}{''.join(f' No data fills {n!r}.' for n in missing)}"
                ) from None
            raise
        strict = self.is_main and values == self._base
        priors = override(tuple(p for p in recipe.inherited if strict or sites.has(p)), recipe.own)
        sites.check(priors)
        known = {*sites.shapes, *constants, *self.unfilled, "pi", "inf"}
        quantities = {}
        for name, formula in self.shared.quantities.items() if recipe.reported else ():
            if strict or formula.names <= known:
                quantities[name] = formula
                known.add(name)
        exclude = (
            self.shared.exclude
            if recipe.reported
            else frozenset(sites.shapes.keys() - sites.replaceable)
        )
        return Binding(
            recipe.model,
            constants,
            (),
            priors,
            sites.shapes,
            quantities,
            exclude,
            self.shared.factors,
        )

    def _refuse_unfilled(self, default: Any) -> None:
        for name in (name for name, value in self.unfilled.items() if value is default):
            candidates = [*self.recipe.data.names, *self.shared.base]
            raise StudyError(
                f"Nothing fills the model's argument '{name}'. "
                f"{unknown('column', name, candidates, 'in the data')} "
                f'If a column has another name, write {name} = "that name" under [columns].'
            )
