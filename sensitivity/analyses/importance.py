"""Which prior matters: Sobol indices of each posterior mean and each log Bayes factor."""

import math
from typing import Any

import numpy as np
import pandas as pd

from priors.design import Axis, lay_out
from priors.errors import StudyError
from sensitivity.analyses.evidence import comparisons
from sensitivity.analyses.reading import Reading
from sensitivity.columns import NO_MOVEMENT, OK, UNRELIABLE, WITHHELD
from sensitivity.engine.marginals import Marginals
from sensitivity.engine.scheduler import Scheduler
from sensitivity.stats import sobol
from sensitivity.study.automatic import design_size
from sensitivity.study.plan import Plan, Setting
from sensitivity.study.spec import FULL

MOST_POINTS = 2048
OUTPUTS_AT_ONCE = 4000
LEAST_GRID_POINTS = 5
LEAST_POINTS_PER_NAME = 16
# An output moves if its spread over the priors is this many times its Monte Carlo error.
CLEAR_OF_NOISE = 2.0
MOST_UNEXPLAINED = 0.1
MOST_LOST = 0.02
_NUMBERS = ["first_order", "total", "first_order_mcse", "total_mcse", "spread"]
COLUMNS = ["scenario", "quantity", "name", *_NUMBERS, "status", "reason"]


def importance_table(scheduler: Scheduler, marginals: Marginals) -> pd.DataFrame:
    plan, rows = scheduler.plan, []
    for scenario in plan.scenarios if isinstance(plan.study.design, str) else ():
        ranges = plan.design.ranges
        axes = {name: ranges[name] for name in plan.free(scenario) if len(ranges[name].points) > 1}
        try:
            settings = _points(plan, scenario, axes) if axes else []
        except StudyError as error:
            rows += [
                {
                    "scenario": scenario,
                    "quantity": "",
                    "name": name,
                    "status": WITHHELD,
                    "reason": str(error),
                }
                for name in axes
            ]
            continue
        scheduler.solve(key for setting in settings for key in setting.needs())
        readings = [Reading(setting, plan, scheduler.store.fits, marginals) for setting in settings]
        rows += (
            [row | {"scenario": scenario} for row in _rank(plan, axes, readings)]
            if readings
            else []
        )
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(_NUMBERS, float))


def _points(plan: Plan, scenario: str, axes: dict[str, Axis]) -> list[Setting]:
    """The design's own settings if they fill the ranges, and otherwise a Sobol sample."""
    study = plan.study
    is_fine = all(
        axis.limits is None or len(axis.points) >= LEAST_GRID_POINTS for axis in axes.values()
    )
    is_large = (study.size or 0) >= LEAST_POINTS_PER_NAME * len(axes)
    if (study.design == "grid" and is_fine) or is_large or len(axes) == 1:
        even = plan.design.even
        own = [
            s
            for s in (plan.settings_at(scenario, even, distinct=True) if even else plan.settings)
            if s.scenario == scenario and all(a.holds(s.values[n]) for n, a in axes.items())
        ]
        order = np.random.default_rng(0).permutation(len(own))[:MOST_POINTS]
        return [own[i] for i in sorted(order)]
    points = lay_out(axes, "sobol", design_size(len(axes)), study.run.seed)[1:]
    return plan.settings_at(scenario, [plan.base | point for point in points], distinct=True)


def _unit(axis: Axis, value: Any) -> float:
    return (
        axis.fraction(value, axis.limits)
        if axis.limits
        else (axis.points.index(value) + 0.5) / len(axis.points)
    )


def _outputs(
    plan: Plan, readings: list[Reading]
) -> tuple[list[str], np.ndarray, np.ndarray, list[str]]:
    """Names; (value, error, posterior sd) with axes (3, point, output); which are ok; and remarks."""
    structures = list(dict.fromkeys(reading.setting.fits[FULL].structure for reading in readings))
    names = [
        name for name in structures[0].summarised if all(name in s.quantities for s in structures)
    ]
    places = {s: np.array([s.quantities[name] for name in names], int) for s in structures}
    pairs = comparisons(plan) if plan.study.hypotheses else []
    columns = ("mean", "mcse", "sd", "median", "median_mcse", "robust_sd")
    found = np.full((len(columns), len(readings), len(names) + len(pairs)), np.nan)
    is_ok = np.ones(found.shape[1:], bool)
    for i, reading in enumerate(readings):
        key = reading.setting.fits[FULL]
        fit, own = reading.fits[key], places[key.structure]
        found[:, i, : len(names)] = [fit[column][own] for column in columns]
        is_ok[i, : len(names)] = ~np.isin(
            own, [p for p, (status, _) in fit.flags.items() if status != OK]
        )
        for j, sides in enumerate(pairs, len(names)):
            ratio = reading.log_bayes_factor(*sides)
            found[:3, i, j], is_ok[i, j] = (ratio.value, ratio.error, 1.0), ratio.status == OK
    by_median = (np.isnan(found[0]) & is_ok).any(0)
    remarks = np.where(
        by_median, "of the median, since the mean is not always defined", ""
    ).tolist()
    names += [f"log BF({top}, {bottom})" for top, bottom in pairs]
    return names, np.where(by_median, found[3:], found[:3]), is_ok, remarks


def _rank(plan: Plan, axes: dict[str, Axis], readings: list[Reading]) -> list[dict[str, Any]]:
    names, (values, errors, sds), is_ok, remarks = _outputs(plan, readings)
    verdicts = [(OK, remark) for remark in remarks]
    # An output that is often not ok would cost the others their points, so it is left out.
    usable = is_ok.mean(0) > 0.5
    kept = is_ok[:, usable].all(1)
    usable &= kept.sum() > 1
    numbers = np.full((len(_NUMBERS), len(names), len(axes)), np.nan)
    moves, unexplained = np.zeros(len(names), bool), np.zeros(len(names))
    if usable.any():
        with np.errstate(all="ignore"):
            spread, noise = values[kept].std(0), np.sqrt(np.mean(errors[kept] ** 2, 0))
            moves = usable & (spread > CLEAR_OF_NOISE * noise + 1e-12 * np.abs(values[kept]).max(0))
            numbers[4] = np.where(usable, spread / np.mean(sds[kept], 0), np.nan)[:, None]
    if len(axes) == 1:
        numbers[:2, moves], numbers[2:4, moves] = 1, 0
    elif moves.any():
        points = np.array(
            [[_unit(axis, r.setting.values[name]) for name, axis in axes.items()] for r in readings]
        )
        levels = [None if axis.limits else len(axis.points) for axis in axes.values()]
        for own in np.array_split(np.flatnonzero(moves), math.ceil(moves.sum() / OUTPUTS_AT_ONCE)):
            found = sobol.indices(
                points[kept], levels, values[:, own][kept], noise[own], plan.study.run.seed
            )
            numbers[:4, own], unexplained[own] = found[:4], found.unexplained
    for i in np.flatnonzero(unexplained > MOST_UNEXPLAINED).tolist():
        verdicts[i] = UNRELIABLE, f"{unexplained[i]:.0%} of its variation is too rough to attribute"
    for i in range(len(names)):
        if np.isnan(values[:, i]).all():
            verdicts[i] = WITHHELD, "it is not defined under these priors"
        elif not usable[i] or kept.mean() < 1 - MOST_LOST:
            verdicts[i] = (
                UNRELIABLE,
                f"{max(1 - kept.mean(), 1 - is_ok[:, i].mean()):.0%} of the priors are not ok",
            )
        elif not moves[i]:
            verdicts[i] = OK, NO_MOVEMENT
    return [
        {
            "quantity": quantity,
            "name": name,
            **dict(zip(_NUMBERS, numbers[:, i, j], strict=True)),
            "status": status,
            "reason": reason,
        }
        for i, (quantity, (status, reason)) in enumerate(zip(names, verdicts, strict=True))
        for j, name in enumerate(axes)
    ]
