"""Compute, from the base's draws, the fitted values that the other settings do without."""

from dataclasses import replace

import numpy as np

from priors.parts import coordinates_of
from runners.draws import Draws
from runners.randomness import keys_for
from sensitivity.columns import OK, SAMPLED, UNRELIABLE
from sensitivity.engine.fit import Fit
from sensitivity.engine.given.base import lenient, with_remedy
from sensitivity.engine.given.carrying import in_coordinates_of
from sensitivity.engine.judging import judge
from sensitivity.engine.rows import compared, rows_of
from sensitivity.engine.scheduler import Scheduler
from sensitivity.stats.distance import Reference
from sensitivity.study.structures import FitKey, Structure


def whole_base(scheduler: Scheduler) -> tuple[Structure, Fit]:
    """The base's structure and fit, with any such values after the other shown quantities."""
    store, sites = scheduler.store, scheduler.plan.spared.fitted
    lean, fit = store.base.structure, store.fits[store.base]
    if not sites or store.base not in store.positions:
        return lean, fit
    binding = lean.model.binding
    binding = replace(binding, exclude=binding.exclude - set(sites), last=(*binding.last, *sites))
    whole = lean.with_binding(binding, "with its fitted values")
    key = whole.fit_at(dict(zip(lean.names, store.base.hyper, strict=True)))
    new, values = _of_the_bases_draws(scheduler, key)
    is_new = coordinates_of(whole.model.reported_shapes, sites)
    is_short = any(is_new[i] and status == UNRELIABLE for i, (status, _) in new.flags.items())
    if is_short and fit.method == SAMPLED and fit.trust[0] == OK:
        # The base's chains stopped when the other quantities had enough draws.
        new = scheduler.afresh([key], "fitted values")[key].fit
    with np.errstate(all="ignore"):
        table = compared(new, [values], Reference.of([values], new.columns))
    table[:, ~is_new], places = fit.table, np.flatnonzero(~is_new).tolist()
    flags = {i: flag for i, flag in new.flags.items() if is_new[i]}
    flags |= {places[i]: flag for i, flag in fit.flags.items()}
    return whole, replace(fit, table=table, flags=flags, slot=store.draws.add(values))


@np.errstate(all="ignore")
def _of_the_bases_draws(scheduler: Scheduler, key: FitKey) -> tuple[Fit, np.ndarray]:
    """A fit of all the quantities, and their values with axes (quantity, draw)."""
    store, row, hyper = scheduler.store, np.arange(1), key.hyper[None]
    programs = scheduler.programs(store.base.structure)
    programs = programs.reporting(in_coordinates_of(programs.model, key.structure.model))
    programs = programs if scheduler.plan.given is None else lenient(programs)
    chains, outcome = store.positions[store.base][None], store.fits[store.base].outcome
    notes = judge(programs, hyper, keys_for([0]), row, chains)[1]
    [fit] = rows_of(programs, hyper, Draws(row, [outcome], chains, notes), None).fits
    fit.flags = fit.flags if scheduler.plan.given is None else with_remedy(fit)
    return fit, notes.values[0].reshape(programs.quantity_count, -1)
