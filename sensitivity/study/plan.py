"""Turn a study into its settings and their fits. All bad input is refused here."""

import inspect
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from priors.design import Values, limit_settings
from priors.prior import named_parameters
from priors.roles import Role
from sensitivity.study import alone, automatic, names
from sensitivity.study.assembly import make_variants
from sensitivity.study.benchmarks import benchmark_structure
from sensitivity.study.decisions import Decision
from sensitivity.study.given import Given, draws_alone, draws_for, inside_support
from sensitivity.study.limits import refuse_oversized
from sensitivity.study.models import ModelLoader
from sensitivity.study.rivalry import hypotheses_of
from sensitivity.study.settings import Design, design_of
from sensitivity.study.sparing import Spared, spared_sites, unthinned_quantities
from sensitivity.study.spec import BASE, FULL, Scenario, Study
from sensitivity.study.structures import FitKey, Structure
from sensitivity.study.subsets import limit_fits, with_subsets

SHOWN_LEVELS = 5


@dataclass(frozen=True)
class Setting:
    """One complete choice of prior, with its fit under each hypothesis."""

    scenario: str
    values: Values
    fits: dict[str, FitKey]

    def needs(self, hypotheses: Collection[str] | None = None) -> list[FitKey]:
        """The fits behind the evidence for some hypotheses, or for all."""
        keys = [key for name, key in self.fits.items() if hypotheses is None or name in hypotheses]
        return [*keys, *(key.normaliser for key in keys if key.normaliser)]


class Plan:
    """A checked study, ready to run."""

    def __init__(self, study: Study) -> None:
        self.load = ModelLoader(study.folder or Path())
        self.automatic: dict[str, Any] = {}
        """The varied names that were chosen for the study, and the sites left out, if any."""
        self.given: Given | None = None
        self.spared = Spared()
        study = with_subsets(study)
        if study.model is None and study.posterior is not None:
            self.given = draws_alone(study.posterior, study.folder)
            study = alone.with_stand_in(study, self.given)
        with jax.enable_x64(True):
            self._lay_out(study)
            if automatic.is_wanted(study):
                taken = set().union(
                    *(v.mentioned | v.sites.shapes.keys() for v in self.variants[BASE].values())
                )
                study, self.automatic = automatic.complete(study, self.settings[0].fits, taken)
                self._lay_out(study)
            self.spared = spared_sites(study, self._shown_structures, bool(self.automatic))
            if any(self.spared):
                self._lay_out(study)
            refuse_oversized(self._shown_structures, study.run.ess)
            self.checked = [
                names.checked_setting(which, self.table(), list(self.axes))
                for which in study.checks.settings
            ]
            base = self.settings[0].fits[FULL]
            self.benchmark = benchmark_structure(base.structure, study.benchmark)
            if study.posterior is not None:
                given = self.given or draws_for(study.posterior, study.folder, base.structure.model)
                self.given = inside_support(given, base.structure.model, base.hyper)
        if self.is_alone and self.automatic:
            self.automatic["left_out"] = alone.stated(self.automatic["left_out"], study)

    @property
    def is_alone(self) -> bool:
        """Whether the study has draws, and no model."""
        return self.given is not None and self.given.is_alone

    @property
    def never_samples(self) -> bool:
        return self.study.run.method == "reweight"

    def _lay_out(self, study: Study) -> None:
        self.study, self.model = study, self.load(study.model)
        self.scenarios = {BASE: Scenario(), **study.scenarios}
        rivals = [FULL, *(study.hypotheses or [BASE])]
        self.decisions = {
            name: Decision(text, study.rope, rivals) for name, text in study.decisions.items()
        }
        self.design = self._design()
        self.axes, self.base = self.design.axes, self.design.rows[0]
        limit_fits(study, len(self.design.rows))
        self.variants = make_variants(
            study, self.scenarios, self.base, self.decisions, self.load, self.spared
        )
        names.refuse_unknown(study, list(self.axes), self.variants)
        self.settings = self._settings()
        self.hypotheses = hypotheses_of(study, self.variants, self.decisions)
        if self.given is not None:
            alone.adopt(self.structures, self.given)
        names.refuse_unused(
            list(self.axes), set().union(*map(self.used, self.scenarios)), self.structures
        )
        self.statistics = {text: names.statistic(text) for text in study.checks.statistics}
        self.focus = names.expand_focus(study.focus, self.structures)
        self.display = names.displayed(study, list(self.axes), self.variants)

    @cached_property
    def unthinned(self) -> list[str] | None:
        return unthinned_quantities(self._shown_structures[0], self.spared, self.focus)

    @property
    def _shown_structures(self) -> list[Structure]:
        return [setting.fits[FULL].structure for setting in self.settings]

    def _design(self) -> Design:
        return design_of(self.study, named_parameters(self.model))

    def _settings(self) -> list[Setting]:
        settings: list[Setting] = []
        for scenario in self.scenarios:
            settings += self.settings_at(scenario, self.design.rows, distinct=True)
            limit_settings(len(settings))
        return settings

    @property
    def structures(self) -> list[Structure]:
        """All model structures, the base's first."""
        variants = (variant for each in self.variants.values() for variant in each.values())
        return list(dict.fromkeys(s for variant in variants for s in variant.structures.values()))

    @property
    def roles(self) -> dict[str, Role]:
        """Where scenarios make different things of one site, the first has the say."""
        found: dict[str, Role] = {}
        for structure in (each for each in self.structures if each.reported):
            found |= {site: role for site, role in structure.roles.items() if site not in found}
        return found | dict.fromkeys(self.spared.fitted, "fitted")

    def settings_at(
        self, scenario: str, points: list[Values], distinct: bool = False
    ) -> list[Setting]:
        """Checked settings for any values of the varied names, on the design or off it.

        With `distinct`, points that the scenario cannot tell apart count once.
        """
        variants, pinned, settings = self.variants[scenario], self.scenarios[scenario].values, []
        for variant in variants.values():
            variant.refuse_too_many_structures(points)
        for values in (point | pinned for point in points):
            settings.append(
                Setting(scenario, values, {k: v.fit_at(values) for k, v in variants.items()})
            )
        for structure in dict.fromkeys(key.structure for s in settings for key in s.fits.values()):
            structure.inspect()
        if not distinct:
            return settings
        firsts: dict[tuple[FitKey, ...], Setting] = {}
        for setting in settings:
            firsts.setdefault(tuple(setting.fits.values()), setting)
        return list(firsts.values())

    def free(self, scenario: str) -> list[str]:
        """The names that a scenario uses, leaves unpinned, and has more than one value of."""
        names = self.used(scenario) - self.scenarios[scenario].values.keys()
        return [
            n for n, axis in self.axes.items() if n in names and len({axis.base, *axis.points}) > 1
        ]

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
        written = self.variants[BASE][FULL].sites.without_prior or self.is_alone
        notes = [
            f"The base prior for {label} is {inspection.priors[label]}; "
            f"the model's code has {original}."
            for label, original in inspection.originals.items()
            if not written
        ]
        for name, default in named_parameters(self.model).items():
            has_default = default is not inspect.Parameter.empty and default is not None
            if name in self.axes and has_default and np.any(default != self.base[name]):
                notes.append(
                    f"The base has {name} = {self.base[name]}; the model's code has {default}."
                )
        for name, levels in self.variants[BASE][FULL].recipe.data.levels.items():
            codes = ", ".join(
                f"{level} = {code}" for code, level in enumerate(levels[:SHOWN_LEVELS])
            )
            notes.append(
                f"The text in '{name}' is coded {codes}{', …' * (len(levels) > SHOWN_LEVELS)}."
            )
        return [*notes, *(self.given.notes if self.given else ())]
