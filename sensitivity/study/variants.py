"""The model under one scenario and one hypothesis, bound to its data and priors."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import jax
import numpy as np

from priors.binding import COUNTED, Binding, Prediction
from priors.conditions import Condition, Resolved
from priors.design import Values
from priors.errors import DiscreteLatentError, StudyError, unknown
from priors.expressions import CONSTANTS
from priors.prior import Formula, Prior, Target, override
from priors.signatures import named_parameters, takes_any_keyword
from priors.sites import Sites
from priors.uses import Use
from priors.watching import Watch
from sensitivity.study import front_ends
from sensitivity.study.codebook import CodedData
from sensitivity.study.data import TABLE, Data
from sensitivity.study.front_ends import FRONT_END
from sensitivity.study.structures import FitKey, Structure, is_hidden

MAX_STRUCTURES = 64
# A larger site is averaged over the hypotheses only if it is in focus.
MOST_AVERAGED = 200

AnyData = TypeVar("AnyData", Data, CodedData)


@dataclass(frozen=True)
class Recipe(Generic[AnyData]):
    """What a variant is made of. Equal recipes share one variant, and so one compilation."""

    model: Callable[..., Any]
    data: AnyData
    inherited: tuple[Prior, ...]
    """The study's priors, which apply where this model has their sites."""
    own: tuple[Prior, ...]
    condition: Condition | None
    constants: tuple[tuple[str, Any], ...]
    earlier: tuple[AnyData, Formula] | None
    reported: bool
    is_rival: bool = False
    """Whether a hypothesis brought the model."""
    switches: tuple[Prior, ...] = ()
    """The values that its point nulls fix, if several share it."""


@dataclass(frozen=True)
class Shared:
    """What all the variants of a study have in common."""

    base: Values
    quantities: Mapping[str, Formula]
    exclude: frozenset[str]
    factors: Mapping[str, str]
    predictions: Mapping[str, Prediction]
    relies_on_codes: bool
    """Whether the study names an element by its number, or takes codes to other data."""
    averaged: Mapping[str, Formula] | None
    """The quantities that hypotheses report too; None if there are no hypotheses."""
    focus: frozenset[str]
    base_only: tuple[str, ...] = ()
    """The sites that every fit computes, and only the base shows."""
    returning: dict[Any, Callable[..., Any]] = field(default_factory=dict, init=False)
    """For each function that returns a PyMC or Bambi model, with its data, what runs that."""


def mentioned_by(recipe: Recipe[Data] | Recipe[CodedData], shared: Shared) -> set[str]:
    """The names that a recipe's model and expressions may ask of the data or the design."""
    formulas = [prior.formula for prior in (*recipe.inherited, *recipe.own)]
    formulas += (shared.quantities if recipe.reported else shared.averaged or {}).values()
    formulas += [recipe.earlier[1]] if recipe.earlier else []
    names = set(named_parameters(recipe.model)).union(*(formula.names for formula in formulas))
    names |= recipe.condition.names if recipe.condition else set()
    if takes_any_keyword(recipe.model):
        names |= {*shared.base, *recipe.data.names, *dict(recipe.constants)}
    return names


class Variant:
    """Finds the fit for any values of the varied names, making structures as they are needed."""

    def __init__(
        self, recipe: Recipe[CodedData], shared: Shared, label: str, is_main: bool
    ) -> None:
        self.recipe, self.shared, self.label, self.is_main = recipe, shared, label, is_main
        self.structures: dict[tuple[Any, ...], Structure] = {}
        self.switches = {prior.switch: 0.0 for prior in recipe.switches}
        self._fill({})
        self.sites = self._first_sites()
        self._at_base = self._bind(self._base, self.sites)
        self._traced = FRONT_END.traceable_names(self._at_base, self._base)
        self.compiled_in = [name for name in self._base if name not in self._traced]

    def _fill(self, table: Mapping[str, Any]) -> None:
        """Find the value of each name that the model or an expression asks for."""
        recipe, shared, self._takes_table = self.recipe, self.shared, bool(table)
        parameters = named_parameters(recipe.model)
        self.mentioned = mentioned_by(recipe, shared)
        self._base = {name: value for name, value in shared.base.items() if name in self.mentioned}
        self._base |= self.switches
        self.data = recipe.data.select(sorted(self.mentioned - self._base.keys())) | dict(table)
        if front_ends.is_translated(recipe.model):
            if recipe.reported and not (recipe.data.is_empty or self.data):
                raise StudyError(
                    "The model holds its own data, and none of its pm.Data is named in the data "
                    "given. Leave those out, or give a function that returns the model for them."
                )
            own = front_ends.own_data(recipe.model)
            self.data = {k: v for k, v in own.items() if k not in self._base} | self.data
        self._constants = self.data | dict(recipe.constants)
        filled = self._constants | self._base
        self.unfilled = {
            name: default for name, default in parameters.items() if name not in filled
        }

    def _first_sites(self) -> Sites:
        """Only running a function shows whether it makes statements, or returns a PyMC or Bambi
        model. One that does so may take the whole table as an argument."""
        recipe, empty = self.recipe, inspect.Parameter.empty
        table = recipe.data.raw.table() if self.unfilled.get(TABLE) is empty else {}
        self._fill(table)
        self._refuse_unfilled(empty)
        key = recipe.model, recipe.data
        if key not in self.shared.returning:
            try:
                sites = self._sites(self._base)
            except StudyError:
                if not table or front_ends.may_be_foreign():
                    raise
                sites = None
            if sites is None or not front_ends.is_foreign(sites.returned):
                if table:
                    self._fill({})
                    self._refuse_unfilled(empty)
                assert sites is not None
                return sites
            self.shared.returning[key] = front_ends.returning(
                recipe.model, sites.returned, self.shared.base, recipe.data.levels
            )
        self.recipe = replace(recipe, model=self.shared.returning[key])
        self._fill(table)
        return self._sites(self._base)

    def fit_at(self, values: Values) -> FitKey:
        return self.structure_at(values).fit_at(values)

    def structure_at(self, values: Values) -> Structure:
        key = tuple(values[name] for name in self.compiled_in)
        if key not in self.structures:
            with jax.enable_x64(True):
                self.structures[key] = self._structure(
                    dict(zip(self.compiled_in, key, strict=True))
                )
        return self.structures[key]

    def refuse_too_many_structures(self, design: list[Values]) -> None:
        if not self.compiled_in:
            return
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
        return set(self.compiled_in).union(*(s.model.used for s in self.structures.values()))

    @property
    def fixed(self) -> list[Target]:
        """The sites and elements that the hypothesis fixes."""
        return [prior.targets[0] for prior in self._at_base.priors if prior.fixed]

    def uses(self, names: Collection[str]) -> dict[str, Use]:
        """What the model and its priors do with these arrays of the data."""
        binding = replace(
            self._at_base, names=self._traced, quantities={}, predictions={}, earlier=None
        )
        hyper = np.array([self._base[name] for name in self._traced], float)
        return FRONT_END.uses(binding, hyper, names)

    def _structure(self, fixed: Values) -> Structure:
        values = self._base | fixed
        binding = self._at_base if values == self._base else self._bind(values, self._sites(values))
        binding = replace(binding, names=self._traced, constants={**self._constants, **fixed})
        label = f"{self.label} {fixed}" if fixed else self.label
        structure = Structure(
            binding, values, label, self.recipe.data, dict(self.recipe.constants) | fixed
        )
        if not structure.model.has_likelihood and not self.recipe.data.is_empty:
            self._refuse_unfilled(None)
        for name, shape in structure.model.reported_shapes.items():
            if is_hidden(name) and shape and not self.recipe.is_rival:
                raise StudyError(
                    f"A decision needs one number, but {name} has shape {shape}. Pick an element."
                )
        return structure

    def _bind(self, values: Values, sites: Sites) -> Binding:
        strict = self.is_main and values == self._base
        recipe, constants = self.recipe, self._constants | values
        inherited = sites.as_meant(p for p in recipe.inherited if strict or sites.has(p))
        priors = override(inherited, sites.as_meant(recipe.own))
        binding = Binding(
            recipe.model, constants, (), priors, sites.shapes, factors=self.shared.factors
        )
        if recipe.earlier is not None:
            if sites.prior_of or self._takes_table:
                raise StudyError(
                    "Earlier data need a model that takes its columns one by one, and that does "
                    "not centre them as Bambi does."
                )
            data, power = recipe.earlier
            values_before = data.select(list(self.data))
            for name in self.data.keys() - values_before.keys():
                raise unknown("column", name, data.names, "in the earlier data")
            binding = replace(binding, earlier=(values_before, power))
        if recipe.reported:
            binding = self._with_quantities(binding, sites, self.shared.quantities, strict)
            binding = replace(binding, exclude=self.shared.exclude, last=self.shared.base_only)
        else:
            binding = self._restrict(replace(binding, internal=True), sites, values)
        sites.check(binding.priors)
        for switch in recipe.switches:
            replace(sites, without_prior=frozenset()).check([switch])
            binding = replace(binding, priors=(*binding.priors, switch))
        if self.shared.averaged is None or COUNTED in binding.quantities:
            return binding
        large = {name for name, shape in sites.shapes.items() if math.prod(shape) > MOST_AVERAGED}
        large.update(self.shared.base_only)
        # The chains are watched through a switched site's value.
        watched = {prior.targets[0].site for prior in recipe.switches}
        left_out = (self.shared.exclude | large - self.shared.focus) - watched
        binding = replace(binding, unaveraged=left_out)
        return binding if recipe.reported else self._for_averaging(binding, sites, values)

    def _for_averaging(self, binding: Binding, sites: Sites, values: Values) -> Binding:
        """Add the quantities that a hypothesis's model can compute. It need compute none."""
        whole = self._with_quantities(binding, sites, self.shared.averaged or {}, False)
        # A rival's predictions are not checked, and its sites may have other shapes.
        is_plain = not (whole.quantities or whole.predictions)
        if is_plain or (not self.recipe.is_rival and FRONT_END.can_build(whole, values)):
            return whole
        for name, formula in whole.quantities.items():
            trial = replace(binding, quantities={**binding.quantities, name: formula})
            if name not in sites.shapes and FRONT_END.can_build(trial, values):
                binding = trial
        return binding

    def _with_quantities(
        self, binding: Binding, sites: Sites, wanted: Mapping[str, Formula], strict: bool
    ) -> Binding:
        """Add quantities and the study's predictions; unless `strict`, those that this model allows."""
        predictions = {
            name: prediction
            for name, prediction in self.shared.predictions.items()
            if strict or prediction.inputs.keys() <= self.data.keys()
        }
        known = {*sites.shapes, *binding.constants, *self.unfilled, *CONSTANTS, *predictions}
        # A prior such as the horseshoe reports values of its own, named after its site.
        extended = {prior.label for prior in binding.priors if prior.is_compound}
        quantities = {}
        for name, formula in wanted.items():
            if strict or all(n in known or n.rpartition("_")[0] in extended for n in formula.names):
                quantities[name] = formula
                known.add(name)
        return replace(binding, quantities=quantities, predictions=predictions)

    def resolved(self, condition: Condition, sites: Sites, may_bound: bool = True) -> Resolved:
        shapes = {name: shape for name, shape in sites.shapes.items() if name not in sites.observed}
        return condition.resolve(shapes, sites.replaceable, self.shared.quantities, may_bound)

    def _restrict(self, binding: Binding, sites: Sites, values: Values) -> Binding:
        """Apply the hypothesis: by bounds where the sites allow, and otherwise by counting."""
        if (condition := self.recipe.condition) is None:
            return binding
        for may_bound in (True, False):
            resolved = self.resolved(condition, sites, may_bound)
            priors = override(binding.priors, resolved.fixed)
            sites.check(priors, resolved.bounds)
            needed = _used_by(resolved.counted, self.shared.quantities)
            quantities = needed | {COUNTED: resolved.counted} if resolved.counted else {}
            restricted = replace(
                binding, priors=priors, bounds=resolved.bounds, quantities=quantities
            )
            if not resolved.bounds or FRONT_END.can_build(restricted, values):
                break
        return restricted

    def _sites(self, values: Values) -> Sites:
        try:
            return FRONT_END.list_sites(self.recipe.model, self._constants, values)
        except DiscreteLatentError as error:
            # Data that never arrived turns an observed count into a discrete latent site.
            empty = [name for name, default in self.unfilled.items() if default is None]
            notes = () if self.recipe.data.is_empty else (f" No data fills '{n}'." for n in empty)
            raise StudyError(str(error) + "".join(notes)) from None
        except StudyError as error:
            arrays = {
                k: v
                for k, v in self._constants.items()
                if isinstance(v, np.ndarray) and v.dtype.kind in "biuf"
            }
            if arrays and isinstance(error.__cause__, jax.errors.TracerArrayConversionError):
                # A NumPy array cannot take a traced index, as inside a scan. A JAX array can.
                self._constants |= {k: jax.numpy.asarray(v.copy()) for k, v in arrays.items()}
                return self._sites(values)
            if isinstance(error.__cause__, IndexError):
                # Watched arrays fail in the same place, and name the columns.
                FRONT_END.list_sites(self.recipe.model, Watch().over(self._constants), values)
            raise

    def _refuse_unfilled(self, default: Any) -> None:
        """Refuse an argument that was left at this default."""
        for name in (name for name, value in self.unfilled.items() if value is default):
            candidates = [*self.recipe.data.names, *self.shared.base]
            raise StudyError(
                f"Nothing fills the model's argument '{name}'. "
                f"{unknown('column', name, candidates, 'in the data')} "
                f'If a column has another name, write {name} = "that name" under [columns].'
            )


Variants = dict[str, dict[str, Variant]]


def _used_by(formula: Formula | None, quantities: Mapping[str, Formula]) -> dict[str, Formula]:
    """The quantities that a formula needs, directly or through one another."""
    wanted = set(formula.names if formula else ())
    for name, each in reversed(list(quantities.items())):
        wanted |= each.names if name in wanted else set()
    return {name: each for name, each in quantities.items() if name in wanted}
