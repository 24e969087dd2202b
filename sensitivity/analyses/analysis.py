"""Run a plan from its first fit to the finished result."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from runners.cache import programs_on_disk
from runners.devices import Hardware
from runners.interrupts import Interruptible
from runners.mapping import backend_for
from sensitivity.analyses import averaging, evidence, loo, operating, provenance, summary
from sensitivity.analyses.checks import Checker, checks_table
from sensitivity.analyses.fitted_values import whole_base
from sensitivity.analyses.importance import importance_table
from sensitivity.analyses.inheriting import Inheritance
from sensitivity.analyses.margins.tables import margin_tables
from sensitivity.analyses.nearest import nearest_table
from sensitivity.analyses.probing import Prober
from sensitivity.analyses.reach import reach_of
from sensitivity.analyses.reading import Reading
from sensitivity.analyses.scaling import scaling_table
from sensitivity.analyses.tipping import tipping_table
from sensitivity.engine.checkpoint import Checkpoint
from sensitivity.engine.extending import Extending, Keeping
from sensitivity.engine.marginals import Marginals
from sensitivity.engine.scheduler import Scheduler
from sensitivity.engine.store import Store
from sensitivity.result import Result
from sensitivity.results.draws import UNTHINNED
from sensitivity.study.plan import Plan
from sensitivity.study.simulate import Simulation
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey

CHECKED_SETTINGS, CHECKED_COORDINATES = 12, 4200
# The base keeps its pointwise likelihood, for ArviZ, up to this many observations.
MOST_KEPT_OBSERVATIONS = 2000


@dataclass(frozen=True)
class Options:
    """How to run, as opposed to what. None of this changes a number."""

    summary_only: bool = False
    progress: bool | None = None
    client: Any = None
    keep_going: bool = False
    checkpoint: Checkpoint | None = None
    keeps_work: bool = False
    """Whether the result is to be one that can be extended."""


def _hardware(plan: Plan, options: Options) -> Hardware:
    # With a cluster, this process only plans and checks, and leaves accelerators to the workers.
    return Hardware.local(plan.study.run.precision) if options.client is None else Hardware.host()


@contextmanager
def solving(
    plan: Plan, options: Options, featured: Iterable[FitKey], kind: type[Keeping] = Keeping
) -> Iterator[Keeping]:
    hardware = _hardware(plan, options)
    with backend_for(hardware, options.client) as backend:
        yield kind(
            plan,
            Store(plan, featured),
            backend,
            hardware,
            options.checkpoint,
            not options.summary_only,
            options.progress,
            options.keep_going,
        )


def analyse(plan: Plan, options: Options, extended: Result | None = None) -> Result:
    """`extended` is the result that the plan adds to, if there is one."""
    old = Inheritance(extended)
    checked = old.checked(plan, sorted({*_landmarks(plan), *plan.checked}))
    featured = (key for number in checked for key in plan.settings[number].needs([FULL]))
    simulation = Simulation(plan) if plan.study.simulate and not options.summary_only else None
    with solving(plan, options, featured, Keeping if extended is None else Extending) as scheduler:
        old.hand_to(scheduler)
        if options.checkpoint is not None:
            options.checkpoint.insist_on(provenance.inputs(scheduler))
        wanted = ([s.fits[FULL]] if options.summary_only else s.needs() for s in plan.settings)
        scheduler.solve(key for keys in wanted for key in keys)
        old = old.still_true(scheduler)
        answers = {} if options.summary_only else _answers(scheduler, old)

        fits, (whole, base) = scheduler.store.fits, whole_base(scheduler)
        tables = {
            "summary": summary.summary_table(plan, fits, base, whole.shown),
            **answers,
            "diagnostics": summary.sampler_table(plan, fits),
        }
        own = [base, *(fits[setting.fits[FULL]] for setting in plan.settings[1:])]
        result = Result(
            plan.table(),
            tables,
            provenance.about(scheduler, whole),
            scheduler.store.draws,
            {"posterior": {i: fit.slot for i, fit in enumerate(own) if fit.slot}},
        )
        if simulation is not None:
            simulation.first = old.count
            if simulation.first < len(plan.settings):
                _add_operating(scheduler, result, simulation, options)
        if plan.never_samples and not options.summary_only:
            result.about["given"]["reach"] = reach_of(scheduler)
        old.add_to(result)
        if slots := {i: fit.unthinned for i, fit in enumerate(own) if fit.unthinned}:
            result.slots[UNTHINNED["posterior"]] = slots
        if plan.study.run.power_scaling and not (options.summary_only or old.count):
            _add_power_scaling(scheduler, result)
        if plan.study.run.predictive_checks and not options.summary_only:
            _add_checks(scheduler, result, [number for number in checked if number >= old.count])
            result.check_more = partial(_check_later, plan)
        if options.keeps_work:
            result.finished = scheduler.finished(checked)
    return result


def _landmarks(plan: Plan) -> list[int]:
    """The settings to check. Each keeps all its draws, so a very large model gets fewer."""
    affordable = CHECKED_COORDINATES // max(plan.structures[0].model.size, 1)
    return plan.landmarks(min(CHECKED_SETTINGS, max(affordable, len(plan.scenarios))))


def _answers(scheduler: Scheduler, old: Inheritance) -> dict[str, pd.DataFrame]:
    plan, marginals, tables = scheduler.plan, Marginals(scheduler), {}
    run = plan.study.run
    # Ranking comes first: its further settings can send some of the design's to their own chains.
    ranked = {"importance": importance_table(scheduler, marginals)} if run.importance else {}
    readings = [Reading(each, plan, scheduler.store.fits, marginals) for each in plan.settings]
    tables["evidence"] = evidence.evidence_table(readings)
    tables["bayes_factors"] = evidence.bayes_factor_table(plan, readings)
    tables |= averaging.model_tables(readings) if plan.study.hypotheses else {}
    tables["decisions"] = evidence.decision_table(plan, readings)
    if run.tipping_points:
        prober = Prober(scheduler, marginals)
        tables["tipping_points"] = tipping_table(prober, old.table("tipping_points"))
        tables["nearest_prior"] = nearest_table(
            prober, tables["decisions"], tables["tipping_points"]
        )
    if any(scenario.model is not None for scenario in plan.scenarios.values()):
        firsts = plan.table().drop_duplicates("scenario")["setting"][:CHECKED_SETTINGS]
        known = old.table("loo") if firsts.max() < old.count else None
        tables["loo"] = loo.loo_table(scheduler, firsts.tolist()) if known is None else known
    wanted = [name for name in ("conflict", "prior_ess") if getattr(run, name)]
    if wanted and not plan.is_alone:
        tables |= margin_tables(scheduler, wanted, tables.get("tipping_points"))
    return tables | ranked


def _add_operating(
    scheduler: Scheduler, result: Result, simulation: Simulation, options: Options
) -> None:
    hardware = _hardware(scheduler.plan, options)
    with backend_for(hardware, options.client) as backend:
        tables, result.about["simulation"] = operating.operating_tables(
            scheduler, simulation, backend, hardware, options.progress, options.keep_going
        )
    result.tables |= tables


def _add_power_scaling(scheduler: Scheduler, result: Result) -> None:
    result.tables["power_scaling"], groups = scaling_table(scheduler)
    for group, arrays in groups.items():
        result.add_group(group, 0, _chains_joined(arrays))
    if terms := loo.pointwise(
        scheduler, scheduler.plan.settings[0].fits[FULL], MOST_KEPT_OBSERVATIONS
    ):
        # With the draws, each term can be solved for its observation.
        result.unsaved["log_likelihood", 0] = _chains_joined(terms)


def _chains_joined(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()}


def _add_checks(scheduler: Scheduler, result: Result, settings: list[int]) -> None:
    checker = Checker(scheduler)
    rows = result.tables["checks"].to_dict("records") if "checks" in result.tables else []
    for setting in settings:
        found, groups = checker(setting)
        rows += found
        # Each is dropped once it is stored: two settings' prior draws may not fit in memory.
        for group in list(groups):
            result.add_group(group, setting, groups.pop(group))
    result.tables["checks"] = checks_table(rows)


def _check_later(plan: Plan, result: Result, setting: int) -> None:
    """Check a setting that the run did not, on chains of its own."""
    keys, options = plan.settings[setting].needs([FULL]), Options(summary_only=True)
    with Interruptible(), programs_on_disk(), solving(plan, options, keys) as scheduler:
        scheduler.solve(keys)
        _add_checks(scheduler, result, [setting])
