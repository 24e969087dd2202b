"""Plan a finished study with more priors. Its settings keep their numbers, and new ones follow."""

import itertools
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import jax
import pandas as pd

from priors.design import Value, Values, limit_settings
from priors.errors import StudyError, unknown
from priors.isolation import forget_traces
from sensitivity.study import alone
from sensitivity.study.benchmarks import benchmark_structure
from sensitivity.study.growth import grown, with_values
from sensitivity.study.limits import refuse_oversized
from sensitivity.study.plan import Plan, Setting
from sensitivity.study.settings import Design, as_frame
from sensitivity.study.spec import BASE, FULL, Scenario, Study, make_study
from sensitivity.study.twins import Marks, twins_of


class Addition(NamedTuple):
    """`study` has only `vary`, `priors` and `scenarios`. Each row has a scenario and some values."""

    study: Study
    rows: list[tuple[str, Values]]

    @classmethod
    def of(cls, design: Any, **tables: Any) -> "Addition":
        tables = {name: table for name, table in tables.items() if table is not None}
        more = cls(make_study({"model": None, **tables}), [] if design is None else _rows(design))
        if not (more.rows or more.study.vary or more.study.scenarios):
            raise StudyError(
                'Say what to add: vary={"s": [50, 100]}, scenarios={"name": {"priors": ...}}, or '
                'a list of settings such as [{"s": 50}]. Any `priors` need one of these too.'
            )
        return more


def _rows(design: Any) -> list[tuple[str, Values]]:
    is_one = isinstance(design, Mapping) and all(map(pd.api.types.is_scalar, design.values()))
    frame = as_frame([design] if is_one else design)
    if frame.empty:
        raise StudyError(
            'Give the further settings as a frame, or as a list such as [{"s": 50}], '
            f"not {design!r:.60}."
        )
    # A frame would turn whole numbers into floats, where some rows lack their name.
    is_listed = isinstance(design, list | tuple) and all(isinstance(x, Mapping) for x in design)
    found = []
    for row in design if is_listed else frame.to_dict("records"):
        stated = {str(k): v for k, v in row.items() if k != "setting" and pd.isna(v) is not True}
        scenario = str(stated.pop("scenario", BASE))
        checked = make_study({"model": None, "vary": {k: {"base": v} for k, v in stated.items()}})
        found.append((scenario, {k: v.base for k, v in checked.vary.items() if v.base is not None}))
    return found


class ExtendedPlan(Plan):
    """`twins` pairs the finished plan's structures with its own."""

    def __init__(self, finished: Plan, marks: Marks, more: Addition) -> None:
        forget_traces()
        self.load, self.automatic, self.given = finished.load, finished.automatic, finished.given
        self.checked, self.first_new = finished.checked, len(finished.settings)
        self._finished, self._more, self.spared = finished, more, finished.spared
        study = _joined(finished.study, more.study)
        if self.given is not None and self.given.is_alone:
            study = alone.with_stand_in(study, self.given)
        with jax.enable_x64(True):
            self._lay_out(study)
            refuse_oversized(self._shown_structures, study.run.ess)
            self._refuse_idle_values()
            self.benchmark = benchmark_structure(self.structures[0], study.benchmark)
            self.twins = twins_of(finished, marks, self)
        self._planned: int = getattr(finished, "_planned", self.first_new)
        # A chain of extensions must not keep every plan before it.
        del self._finished

    def _design(self) -> Design:
        finished, (more, rows) = self._finished, self._more
        firsts = {name: vary.values[0] if vary.values else None for name, vary in more.vary.items()}
        for name, value in (pair for _, row in rows for pair in row.items()):
            firsts.setdefault(name, value)
        bases: Values = {}
        for name in (name for name in firsts if name not in finished.axes):
            stated = more.vary[name].base if name in more.vary else None
            options = stated, _value_in(finished, name), firsts[name]
            if (base := next((x for x in options if x is not None), None)) is None:
                raise StudyError(f"In 'vary.{name}': give a base, the value in your own analysis.")
            bases[name] = base
        design = grown(finished.design, self.study, more.vary, bases)
        return with_values(design, [row for _, row in rows])

    def _settings(self) -> list[Setting]:
        settings: list[Setting] = []
        for scenario, old in itertools.groupby(self._finished.settings, attrgetter("scenario")):
            settings += self.settings_at(scenario, [self.base | each.values for each in old])
        known = {_identity(setting) for setting in settings}
        for scenario, points in self._wanted():
            for setting in self.settings_at(scenario, points, distinct=True):
                if _identity(setting) not in known:
                    known.add(_identity(setting))
                    settings.append(setting)
            limit_settings(len(settings))
        self._refuse_replaced_arguments()
        return settings

    def _refuse_replaced_arguments(self) -> None:
        """The automatic priors take the place of those that used the model's own arguments."""
        used = set().union(*map(self.used, self.scenarios))
        for name in sorted(self.axes.keys() - used) if self.automatic else ():
            priors = "; ".join(f"{site} ~ {text}" for site, text in self.study.priors.items())
            raise StudyError(
                f"'{name}' changes nothing under the priors that this study was given: {priors}. "
                f"Extend one of their names: {', '.join(self._finished.axes)}."
            )

    def _wanted(self) -> list[tuple[str, list[Values]]]:
        """The design under each scenario, then the rows that were given."""
        wanted = [(scenario, self.design.rows) for scenario in self.scenarios]
        for scenario, row in self._more.rows:
            if scenario not in self.scenarios:
                raise unknown("scenario", scenario, self.scenarios)
            if len(wanted) == len(self.scenarios) or wanted[-1][0] != scenario:
                wanted.append((scenario, []))
            wanted[-1][1].append(self.base | row)
        return wanted

    def _refuse_idle_values(self) -> None:
        for scenario, row in self._more.rows:
            pinned, used = self.scenarios[scenario].values, self.used(scenario)
            for name, value in row.items():
                if (name in pinned or name not in used) and value != (self.base | pinned)[name]:
                    verb = "fixes" if name in pinned else "does not use"
                    raise StudyError(
                        f"The scenario '{scenario}' {verb} '{name}', so it has no setting with "
                        f"{name} = {value}."
                    )

    def notes(self) -> list[str]:
        count = len(self.settings) - self._planned
        late = f"{count:,} of the {len(self.settings):,} priors {'was' if count == 1 else 'were'}"
        return super().notes() + [f"{late} added after the first results."] * bool(count)


def _identity(setting: Setting) -> tuple[Any, ...]:
    return setting.scenario, *setting.fits.values()


def _value_in(plan: Plan, name: str) -> Value | None:
    """What a name that the plan did not vary stood for, if it was one number or word."""
    main = plan.variants[BASE][FULL]
    value: Any = main.data.get(name, main.unfilled.get(name))
    value = value.item() if getattr(value, "shape", None) == () else value
    return value if isinstance(value, Value) else None


def _joined(study: Study, more: Study) -> Study:
    for name, new in more.scenarios.items():
        if name in study.scenarios and not _is_repeated(study.scenarios[name], new):
            raise StudyError(f"The result has a scenario '{name}'. Give the new one another name.")
    scenarios = study.scenarios | more.scenarios
    return study.model_copy(update={"priors": study.priors | more.priors, "scenarios": scenarios})


def _is_repeated(old: Scenario, new: Scenario) -> bool:
    """A notebook's cell may be run twice."""
    return old.data is new.data and old.earlier is new.earlier and old == new
