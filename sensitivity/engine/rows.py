"""Make fits of a record of draws, whichever sampler it came from."""

import itertools
import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from priors.model import are_drawn
from priors.parts import coordinates_of
from runners.arrays import in_tiles
from runners.batches import fetch, take
from runners.diagnostics import Convergence
from runners.draws import Draws, Shares
from runners.target import Hyper
from sensitivity.columns import (
    ERRORS,
    OK,
    REWEIGHTED,
    SAMPLED,
    UNRELIABLE,
    VARIATIONAL,
    WITHHELD,
    Flags,
)
from sensitivity.engine.estimates import Estimates, estimates_of
from sensitivity.engine.fit import COLUMNS, UNSEEN, Fit
from sensitivity.engine.programs import Programs
from sensitivity.engine.trouble import Trouble, trouble_of
from sensitivity.engine.unseen.accounting import MOST_MISSED, Sample, account_for_tails
from sensitivity.engine.unseen.extremes import allow_for_extremes
from sensitivity.stats import bridge, distance, summaries
from sensitivity.stats.distance import Reference
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.modes import Modes
from sensitivity.stats.sketch import Sketch
from sensitivity.stats.summaries import Columns

UNSTABLE = f"the bridge estimate is unstable: its error is above {bridge.MAX_ERROR}"
NO_VALUE = "the quantity has no one finite value, and there is no latent site to sample"
# Antithetic chains can be worth more than their draws, but not without limit.
MOST_SKETCH_ESS = 2


class Rows(NamedTuple):
    fits: list[Fit]
    misses_mass: Bool[np.ndarray, " setting"]
    """Whether all that is wrong with a fit is that its draws miss part of the posterior."""
    picks: Int[np.ndarray, "setting draw"] | None = None


def rows_of(programs: Programs, hyper: Hyper, draws: Draws, base: Reference | None) -> Rows:
    """`hyper` has a row for each of the record's settings."""
    rule, count = programs.rule, len(draws.rows)
    if draws.positions is None:
        faults = [
            each.fault + trouble_of(programs, own, each, None).advice
            for own, each in zip(hyper, draws.outcomes, strict=True)
        ]
        failures = [Fit.failed(programs.quantity_count, fault) for fault in faults]
        return Rows(failures, np.zeros(count, bool))
    found = estimates_of(programs, draws, base and base.ascending)
    kinds, faults, shape = found.kinds, found.faults, found.suspects.shape
    columns = {name: np.array(found.columns.get(name, np.full(shape, np.nan))) for name in COLUMNS}
    missed, remarks = np.zeros(count), [dict[int, str]()] * count
    if shape[1]:
        if draws.shares is not None:
            remarks = _allow_for_modes(programs, hyper, draws.shares, found.sample, columns)
        for i in range(count) if rule.interval == "hdi" else ():
            [values] = found.sample(np.array([i]))[1]
            for name, [each] in in_tiles(
                partial(summaries.densest, mass=rule.mass), values[None]
            ).items():
                columns[name][i] = each
        if programs.job.knows_density:
            missed = account_for_tails(programs, hyper, found.sample, found.suspects, columns)
        else:
            allow_for_extremes(found.sample, found.suspects, columns)
    least_ess = np.fmin(np.fmin.reduce(columns["ess"], axis=1, initial=np.inf), found.most_ess)
    columns = summaries.finish(columns, kinds, _events(programs, kinds.binary), least_ess[:, None])
    if programs.model.drawn_sites:
        are_whole = kinds.discrete & are_drawn(programs.model)[: shape[1]]
        columns = summaries.allow_for_steps(columns, are_whole, least_ess[:, None])
    if base is not None and found.distance is not None:
        columns |= distance.compare(columns, base.columns, found.distance)

    misses_mass = (missed > MOST_MISSED) & np.equal(faults, "")
    for i in np.flatnonzero(misses_mass):
        faults[i] = f"about {missed[i]:.0%} of the posterior lies beyond the draws"
    convergence = Convergence(*(columns[name] for name in Convergence._fields))
    if programs.model.binding.internal and rule.knots and shape[1]:
        # Weights that are sound give the evidence, whatever they make of any one quantity.
        is_excused = draws.log_weights is not None or programs.is_passenger
        convergence = Convergence(*(np.where(is_excused, np.nan, each) for each in convergence))
    sketches = _sketches(found, columns) if rule.knots and shape[1] else [None] * count
    is_remarkable = (
        (rule.shortfall(convergence) > 1) | kinds.undefined | ~np.isnan(columns["tail_k"])
    )
    method = VARIATIONAL if rule.sampler == "vi" else SAMPLED
    method = method if draws.log_weights is None else REWEIGHTED
    tables, fits = np.stack([columns[name] for name in COLUMNS], 1), []
    each = (
        tables,
        found.log_evidence.tolist(),
        draws.outcomes,
        faults,
        is_remarkable.any(1).tolist(),
    )
    for i, (table, (log, error), outcome, fault, has_remarks) in enumerate(zip(*each, strict=True)):
        fit = Fit(table, {}, Estimate(log, error), outcome, method, sketch=sketches[i])
        if fault:
            advice, fit.troubled = (
                Trouble() if misses_mass[i] else _trouble(programs, hyper, draws, i)
            )
            fault += advice
            fit.flags = dict.fromkeys(range(shape[1]), (UNRELIABLE, fault))
            fit.outcome = outcome._replace(fault=fault)
        elif has_remarks:
            complaints = rule.complaints(Convergence(*(column[i] for column in convergence)))
            fit.flags = _remarks(fit["tail_k"], kinds.undefined[i])
            more = _trouble(programs, hyper, draws, i).advice if complaints else ""
            fit.flags |= {place: (UNRELIABLE, why + more) for place, why in complaints.items()}
            fault = next((f"the chains fall short: {why}" for why in complaints.values()), "")
        fit.flags = {place: (OK, text) for place, text in remarks[i].items()} | fit.flags
        if fault or not error <= bridge.MAX_ERROR:
            fit.evidence = Estimate(log, error, UNRELIABLE, fault or UNSTABLE)
        fits.append(fit)
    return Rows(fits, misses_mass, found.picks)


def _sketches(found: Estimates, columns: Columns) -> Float[np.ndarray, "setting quantity number"]:
    """An end's ESS is lessened as far as its error was widened for what the draws have not seen."""
    ess = np.fmin(found.columns["cdf_ess"], MOST_SKETCH_ESS * found.most_ess[:, None, None])
    for i, error in enumerate(("lower_mcse", "upper_mcse"), 1):
        unseen = np.nan_to_num(columns[UNSEEN[error]] * columns["robust_sd"] / columns[error])
        ess[..., i] *= np.clip(1 - unseen**2, 0.01, 1)
    return Sketch(found.columns["knots"], ess, found.kinds.discrete).packed


def exact(programs: Programs, values: Float[np.ndarray, " quantity"], evidence: Estimate) -> Fit:
    """The fit of a model with no latent site. A new observation would need draws, and is withheld."""
    fit, shapes = Fit.without_draws(len(values), evidence), programs.model.reported_shapes
    noisy = [name for name, each in programs.model.binding.predictions.items() if each.noise]
    for name, formula in programs.model.binding.quantities.items():
        noisy += [name] if formula.names.intersection(noisy) else []
    is_known = np.isfinite(values) & ~coordinates_of(shapes, noisy)
    values, zeros = np.where(is_known, values, np.nan), np.where(is_known, 0, np.nan)
    points = dict.fromkeys(("mean", "median", "lower", "upper"), values)
    fit.table = fit.table_with(dict.fromkeys(("sd", *ERRORS), zeros) | points)
    fit.flags = dict.fromkeys(np.flatnonzero(~is_known).tolist(), (WITHHELD, NO_VALUE))
    knots = values[:, None].repeat(len(programs.rule.knots), 1)
    fit.sketch = Sketch(knots, np.ones((len(values), 3)), values == values.round()).packed
    return fit


def compared(
    fit: Fit, pieces: Iterable[Float[np.ndarray, "quantity draw"]], base: Reference
) -> Float[np.ndarray, "column quantity"]:
    """The table of a fit that was made before the base, from its stored draws."""
    found, done = [], 0
    with np.errstate(all="ignore"):
        for values in pieces:
            found.append(
                distance.cjs_of_draws(np.sort(values), base.ascending[done:][: len(values)])
            )
            done += len(values)
        cjs, noise = np.concatenate(found, 1)
        return fit.table_with(distance.compare(fit.columns, base.columns, (cjs, noise)))


def _allow_for_modes(
    programs: Programs, hyper: Hyper, shares: Shares, sample: Sample, columns: Columns
) -> list[dict[int, str]]:
    """Revise the columns, and give each setting's remarks."""
    remarks = []
    for i, examples in enumerate(programs.quantities(shares.examples, hyper)):
        modes, [values] = (
            Modes(shares.masses[i], examples.mean(1), examples.std(1)),
            sample(np.array([i]))[1],
        )
        own = {name: column[i] for name, column in columns.items()}
        for name, column in modes.revised(own, values, shares.labels[i]).items():
            columns[name][i] = column
        remarks.append(modes.remarks(_places(programs)))
    return remarks


def _places(programs: Programs) -> dict[str, slice]:
    """Where each site lies among the quantities."""
    shapes = programs.model.reported_shapes
    ends = list(itertools.accumulate(map(math.prod, shapes.values()), initial=0))
    return dict(zip(shapes, map(slice, ends, ends[1:]), strict=True))


def _trouble(programs: Programs, hyper: Hyper, draws: Draws, row: int) -> Trouble:
    if draws.positions is None or draws.outcomes[row].sampler not in ("hmc", "nuts"):
        return Trouble()
    [chains] = fetch(take(draws.positions, np.array([row])))
    return trouble_of(programs, hyper[row], draws.outcomes[row], chains)


def _events(programs: Programs, binary: Bool[np.ndarray, "setting quantity"]) -> np.ndarray:
    """Which quantities are 0 or 1 by chance: those of a random site with no other value."""
    events = np.zeros(binary.shape, bool)
    for site, own in _places(programs).items():
        if site in programs.model.random_sites:
            events[:, own] = binary[:, own].all(1, keepdims=True)
    return events


def _remarks(k: np.ndarray, undefined: np.ndarray) -> Flags:
    """The status and reason of quantities that lack some estimate, however well they were sampled."""
    heavy = {int(i): (OK, summaries.NO_VARIANCE.format(k[i])) for i in np.flatnonzero(~np.isnan(k))}
    blank = (WITHHELD, "the quantity is not finite in some draws")
    return heavy | dict.fromkeys(np.flatnonzero(undefined).tolist(), blank)
