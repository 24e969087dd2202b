"""Over what range of each name given draws can speak, with the other names at the base."""

from priors.errors import StudyError
from sensitivity.analyses.tipping import continuous, line_of
from sensitivity.engine.scheduler import Scheduler
from sensitivity.study.spec import BASE, FULL

HALVINGS = 6


def reach_of(scheduler: Scheduler) -> dict[str, list[float]]:
    """The least and the greatest value, within each name's span."""
    plan, found = scheduler.plan, {}

    def are_reached(name: str, values: list[float]) -> list[bool]:
        try:
            settings = plan.settings_at(BASE, [plan.base | {name: value} for value in values])
        except StudyError:
            return [False] * len(values)
        scheduler.solve(keys := [setting.fits[FULL] for setting in settings])
        return [not scheduler.store.fits[key].outcome.fault for key in keys]

    for name in continuous(plan, BASE):
        axis, ends = plan.axes[name], []
        values, base = sorted(line_of(axis).values()), float(axis.base)
        missed = [
            x for x, is_in in zip(values, are_reached(name, values), strict=True) if not is_in
        ]
        for side in ([x for x in reversed(values) if x < base], [x for x in values if x > base]):
            steps = [base, *side]
            count = next((i for i, x in enumerate(side) if x in missed), len(side))
            inside, outside = steps[count], steps[min(count + 1, len(side))]
            for _ in range(HALVINGS * (inside != outside)):
                middle = axis.along((axis.fraction(inside) + axis.fraction(outside)) / 2)
                [is_in] = are_reached(name, [middle])
                inside, outside = (middle, outside) if is_in else (inside, middle)
            ends.append(inside)
        found[name] = ends
    return found
