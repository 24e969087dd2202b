"""Turn a study into its settings and their fits. All bad input is refused here."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from priors.design import Values, limit_settings
from priors.errors import StudyError, unknown
from priors.prior import Formula, Prior, named_parameters, override, parse_targets
from sensitivity.study.data import Data
from sensitivity.study.hypotheses import conditions
from sensitivity.study.models import ModelLoader
from sensitivity.study.settings import design_of
from sensitivity.study.spec import BASE, FULL, Hypothesis, Scenario, Study
from sensitivity.study.structures import FitKey, Structure
from sensitivity.study.variants import Recipe, Shared, Variant


@dataclass(frozen=True)
class Setting:
    """One complete choice of prior, with its fit under each hypothesis."""

    scenario: str
    values: Values
    fits: dict[str, FitKey]


class Plan:
    """A checked study, ready to run."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.scenarios = {BASE: Scenario(), **study.scenarios}
        with jax.enable_x64(True):
            self._load = ModelLoader(study.folder or Path())
            self.model = self._load(study.model)
            self.axes, design = design_of(study, named_parameters(self.model))
            self.variants = self._make_variants()
            self._refuse_unknown_names()
            self.settings: list[Setting] = []
            for scenario in self.scenarios:
                self.settings += self._cross(scenario, design)
                limit_settings(len(self.settings))
            self._refuse_unused_names()
            self.focus = self._focus()
            for structure in self.structures:
                structure.inspect()

    @property
    def structures(self) -> list[Structure]:
        """All model structures, the base's first."""
        variants = dict.fromkeys(v for each in self.variants.values() for v in each.values())
        return [structure for variant in variants for structure in variant.structures.values()]

    def setting_at(self, scenario: str, values: Values) -> Setting:
        """The setting for any values of the varied names, on the design or off it."""
        values = values | self.scenarios[scenario].values
        fits = {name: variant.fit_at(values) for name, variant in self.variants[scenario].items()}
        return Setting(scenario, values, fits)

    def used(self, scenario: str) -> set[str]:
        """The varied names that change something in a scenario."""
        return set().union(*(variant.used for variant in self.variants[scenario].values()))

    def table(self) -> pd.DataFrame:
        """The setting columns. A name that a scenario does not use is blank there."""
        used = {scenario: self.used(scenario) for scenario in self.scenarios}
        columns = {
            name: [s.values[name] if name in used[s.scenario] else np.nan for s in self.settings]
            for name in self.axes
        }
        scenarios = [setting.scenario for setting in self.settings]
        return pd.DataFrame(
            {"setting": np.arange(len(scenarios)), "scenario": scenarios, **columns}
        )

    def landmarks(self, count: int) -> list[int]:
        """Up to `count` settings: the base, each scenario's first, the extremes, then any others."""
        table = self.table()
        chosen = table.drop_duplicates("scenario")["setting"].tolist()
        for name in table[list(self.axes)].select_dtypes("number"):
            chosen += [table[name].idxmin(), table[name].idxmax()]
        others = range(len(table)) if len(table) <= count else ()
        return sorted(list(dict.fromkeys([*chosen, *others]))[:count])

    def notes(self) -> list[str]:
        """Where the base prior is not the one in the model's code."""
        inspection = self.settings[0].fits[FULL].structure.inspect()
        written = self.variants[BASE][FULL].sites.without_prior
        notes = [
            f"The base prior for {label} is {inspection.priors[label]}; the model's code has {original}."
            for label, original in inspection.originals.items()
            if not written
        ]
        for name, default in named_parameters(self.model).items():
            if name in self.axes and default is not inspect.Parameter.empty:
                if default is not None and np.any(default != self.axes[name].base):
                    notes.append(
                        f"The base has {name} = {self.axes[name].base}; the model's code has {default}."
                    )
        return notes

    def _make_variants(self) -> dict[str, dict[str, Variant]]:
        study = self.study
        hypotheses = {FULL: Hypothesis.model_construct(), **study.hypotheses}
        shared = Shared(
            {name: axis.base for name, axis in self.axes.items()},
            {name: _formula(source, name) for name, source in study.quantities.items()},
            frozenset(study.exclude),
            study.factors,
        )
        main = _priors(study.priors)
        changes = {name: _priors(scenario.priors) for name, scenario in self.scenarios.items()}
        claims = {
            name: override(_priors(h.priors), conditions(h.condition) if h.condition else ())
            for name, h in hypotheses.items()
        }
        parts = (study, *self.scenarios.values(), *hypotheses.values())
        models = [self._load(part.model) for part in parts if part.model is not None]  # type: ignore[attr-defined]
        priors = [prior for each in (main, *changes.values(), *claims.values()) for prior in each]
        formulas = [*(prior.formula for prior in priors), *shared.quantities.values()]
        wanted = set().union(*map(named_parameters, models), *(f.names for f in formulas))
        for name in {
            *study.columns,
            *(c for s in study.scenarios.values() for c in s.columns),
        } - wanted:
            raise unknown("model argument", name, wanted, "in [columns]")
        self._data = Data(study.data, study.columns, study.folder, wanted)

        made: dict[Recipe, Variant] = {}
        variants: dict[str, dict[str, Variant]] = {}
        for name, scenario in self.scenarios.items():
            data = self._scenario_data(scenario, wanted)
            constants = tuple((k, v) for k, v in scenario.values.items() if k not in self.axes)
            for claim, hypothesis in hypotheses.items():
                model = self._load(hypothesis.model or scenario.model or study.model)
                # A scenario's priors must suit its own model, but need not suit a rival.
                own = claims[claim] if claim != FULL else changes[name]
                inherited = override(override(main, changes[name]), own)[: -len(own) or None]
                recipe = Recipe(model, data, inherited, own, constants, reported=claim == FULL)
                if recipe not in made:
                    made[recipe] = Variant(recipe, shared, f"{name}/{claim}", is_main=not made)
                variants.setdefault(name, {})[claim] = made[recipe]
        return variants

    def _scenario_data(self, scenario: Scenario, wanted: set[str]) -> Data:
        study, given = self.study, scenario.data
        if given is None and not scenario.columns:
            return self._data
        if given is None:
            given = study.data
        elif isinstance(study.data, dict) and isinstance(given, dict):
            given = study.data | given
        elif isinstance(study.data, dict) and "file" in study.data and isinstance(given, str):
            given = study.data | {"file": given}
        elif isinstance(given, dict) and study.data is not None:
            given = {"file": study.data} | given
        return Data(given, study.columns | scenario.columns, study.folder, wanted)

    def _cross(self, scenario: str, design: list[Values]) -> list[Setting]:
        """The scenario at each point of the design; points that it cannot tell apart count once."""
        for variant in self.variants[scenario].values():
            variant.refuse_too_many_structures(design)
        distinct: dict[tuple[FitKey, ...], Setting] = {}
        for values in design:
            setting = self.setting_at(scenario, values)
            distinct.setdefault(tuple(setting.fits.values()), setting)
        return list(distinct.values())

    def _refuse_unknown_names(self) -> None:
        everything = [variant for each in self.variants.values() for variant in each.values()]
        mentioned = set().union(*(variant.mentioned for variant in everything))
        sites = set().union(*(variant.sites.shapes for variant in everything))
        for name in self.axes:
            if name in sites and not any(
                name in named_parameters(v.recipe.model) for v in everything
            ):
                raise StudyError(
                    f"The varied name '{name}' is a site of the model. Vary a constant of its "
                    f'prior: put {name} = "Normal(0, {name}_sd)" in [priors], and vary {name}_sd.'
                )
            if name not in mentioned:
                problem = unknown("name", name, mentioned - sites, "in [vary]")
                raise StudyError(
                    f"{problem} It is in no prior and is no argument of the model, so it changes nothing."
                )
        for label, scenario in self.scenarios.items():
            known = set().union(*(variant.mentioned for variant in self.variants[label].values()))
            for name in scenario.values.keys() - known:
                raise unknown("name", name, known, f"in scenarios.{label}.values")
            full = self.variants[label][FULL]
            full.recipe.data.refuse_misspelt(full.unfilled)
        for name in set(self.study.exclude) - sites - self.study.quantities.keys():
            raise unknown("site", name, sites, "in exclude")
        observed = set().union(*(variant.sites.observed for variant in everything))
        for name in self.study.factors.keys() - observed:
            raise unknown("factor or observed site", name, observed, "in factors")

    def _refuse_unused_names(self) -> None:
        used = set().union(*map(self.used, self.scenarios))
        for name in self.axes:
            if name not in used:
                raise StudyError(
                    f"The varied name '{name}' changes nothing: it reaches neither the density nor "
                    "a quantity. If a prior in [priors] replaces the one that used it, use it there."
                )
        for structure in self.structures:
            if structure.reported and not (structure.density.size and structure.quantity_names()):
                raise StudyError("The model has no latent site to sample, or all are excluded.")

    def _focus(self) -> list[str]:
        """The quantities to plot. The name of a vector stands for its elements."""
        names = list(
            dict.fromkeys(n for s in self.structures if s.reported for n in s.quantity_names())
        )
        focus = []
        for wanted in self.study.focus:
            key = str(parse_targets(wanted)[0])
            matches = [
                name for name in names if wanted == name or key in (name, name.partition("[")[0])
            ]
            if not matches:
                raise unknown(
                    "quantity", wanted, {*names, *(n.partition("[")[0] for n in names)}, "in focus"
                )
            focus += matches
        return list(dict.fromkeys(focus))


def _formula(source: Any, name: str) -> Formula:
    if not isinstance(source, str) and not callable(source):
        raise StudyError(
            f"'{name}' must be written as an expression in quotes, not {source!r:.60}."
        )
    return Formula(source)


def _priors(table: dict[str, Any]) -> tuple[Prior, ...]:
    return tuple(Prior(parse_targets(key), _formula(source, key)) for key, source in table.items())
