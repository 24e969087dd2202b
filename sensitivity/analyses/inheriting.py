"""The tables and draws of an extended result that need not be made again."""

import copy
from dataclasses import dataclass

import pandas as pd

from sensitivity.engine.extending import Extending
from sensitivity.engine.scheduler import Scheduler
from sensitivity.result import Result
from sensitivity.results.draws import UNTHINNED
from sensitivity.study.plan import Plan
from sensitivity.study.spec import FULL

# Their rows depend on no other setting than their own, or the base.
_OWN_ROWS = ("operating", "recovery", "power_scaling", "checks")


@dataclass(frozen=True)
class Inheritance:
    """With no `result`, there is nothing to inherit."""

    result: Result | None

    @property
    def count(self) -> int:
        """How many settings have their rows."""
        return 0 if self.result is None else len(self.result.settings)

    def table(self, name: str) -> pd.DataFrame | None:
        return None if self.result is None else self.result.tables.get(name)

    def checked(self, plan: Plan, wanted: list[int]) -> list[int]:
        """Those that were checked, and the new among the wanted. No old fit is sampled for a check."""
        if self.result is None or self.result.finished is None:
            return wanted
        before, settings = self.result.finished.checked, plan.settings
        lacking = {key for setting in settings[: self.count] for key in setting.needs()}
        lacking -= {key for number in before for key in settings[number].needs([FULL])}
        new = (number for number in wanted if number >= self.count)
        return [*before, *(n for n in new if lacking.isdisjoint(settings[n].needs([FULL])))]

    def hand_to(self, scheduler: Scheduler) -> None:
        if self.result is not None:
            assert isinstance(scheduler, Extending) and self.result.finished is not None
            scheduler.take_over(self.result.finished, self.result.stored_draws)

    def still_true(self, scheduler: Scheduler) -> "Inheritance":
        """Nothing, if old fits had to be made again."""
        is_lost = isinstance(scheduler, Extending) and not scheduler.is_intact
        return Inheritance(None) if is_lost else self

    def add_to(self, result: Result) -> None:
        """Put the old rows before any that the result has. Its draws start with a copy of the old."""
        if (old := self.result) is None:
            return
        for name in (name for name in _OWN_ROWS if name in old.tables):
            parts = [each.tables[name] for each in (old, result) if name in each.tables]
            result.tables[name] = pd.concat(parts, ignore_index=True)
        remade = "posterior", UNTHINNED["posterior"]
        result.slots |= {name: dict(own) for name, own in old.slots.items() if name not in remade}
        result.about["groups"] = copy.deepcopy(old.about["groups"])
        result.unsaved = dict(old.unsaved)
        if before := old.about.get("simulation"):
            added = result.about.get("simulation")
            result.about["simulation"] = total = copy.deepcopy(before)
            total["weighted"] += added["weighted"] if added else 0
            total["sampled"] += added["sampled"] if added else 0
