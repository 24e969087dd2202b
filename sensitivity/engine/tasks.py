"""The tasks that run on one model's programs, in a thread or on a worker. Each is a pure function."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from priors.parts import coordinates_of
from runners import chains, variational
from runners.arrays import Array
from runners.batches import fetch
from runners.draws import Draws, Outcome
from runners.programs import portable
from runners.randomness import keys_for
from runners.starts import Summits
from runners.target import Hyper, Positions
from runners.warm_start import Start
from sensitivity.columns import DISTANCES, FAILED, OK, UNRELIABLE
from sensitivity.engine.fit import Fit, Fitted
from sensitivity.engine.judging import Values, judge
from sensitivity.engine.pool import Neighbourhood, Pool
from sensitivity.engine.programs import Programs
from sensitivity.engine.rounding import Chains, Grid, long_vectors, rounded
from sensitivity.engine.rows import exact, rows_of
from sensitivity.engine.weighing import weighed
from sensitivity.results.draws import evenly
from sensitivity.stats.distance import Reference
from sensitivity.stats.estimate import Estimate

# Draws that pass the rule and yet miss part of the posterior get one run this many times as long.
LONGER_RUN = 4
THINNED_DRAWS = 40
# A large model keeps fewer of each chain's draws for most quantities, and more for a few.
SPARSE_DRAWS, UNTHINNED_DRAWS = 5, 250
# A CPU weighs settings in slabs that suit its cache; a quantity takes the room of many draws.
SLAB_VALUES = 3_000_000
SLAB_SETTINGS = (32, 128)
DRAWS_PER_QUANTITY = 400


class Thinning(NamedTuple):
    """What a fit keeps in place of its positions."""

    draws: int = THINNED_DRAWS
    unthinned: tuple[int, ...] = ()
    """The quantities that keep `UNTHINNED_DRAWS` besides."""


class Request(NamedTuple):
    """One fit that is wanted. `key` names it in a checkpoint."""

    row: int
    hyper: tuple[float, ...]
    key: str = ""
    seed: int = 0
    earlier: Fitted | None = None
    """What an earlier run drew."""
    is_current: bool = False
    """Whether that run also made the same summaries."""


@np.errstate(all="ignore")  # chains that run away overflow, which the diagnostics show
def sample(
    programs: Programs,
    base: Reference | None,
    learnt: Summits | None,
    start: Start | None,
    thinning: Thinning | None,
    requests: Sequence[Request],
) -> list[Fitted]:
    """Fit settings with their own chains, or from an earlier run's draws where those will do.

    `learnt` has modes that scouting missed, and that other settings' chains found.
    """
    hyper = hyper_of(requests)
    if not programs.model.size:
        failure = Estimate.missing(FAILED, "the density is not finite")
        logs = programs.log_density(np.zeros((len(hyper), 0)), hyper).tolist()
        evidence = (Estimate(log) if math.isfinite(log) else failure for log in logs)
        if not (programs.rule.knots and programs.quantity_count):
            return [Fitted(Fit.without_draws(programs.quantity_count, each)) for each in evidence]
        values = programs.quantities(np.zeros((len(hyper), 0)), hyper)
        return [Fitted(exact(programs, *each)) for each in zip(values, evidence, strict=True)]
    results = {i: found for i, each in enumerate(requests) if (found := _reused(programs, each))}
    left = np.setdiff1d(np.arange(len(requests)), list(results))
    for run, effort in enumerate(programs.rule.effort * np.array([1, LONGER_RUN])):
        again: list[int] = []
        seeds = [requests[i].seed + run for i in left]
        for draws in (
            _draws(programs, hyper[left], seeds, int(effort), learnt, start) if seeds else ()
        ):
            places = left[draws.rows]
            grids: list[Grid | None] = [None] * len(places)
            if thinning is None:
                draws, grids = _rounded(programs, hyper[places], draws)
            rows = rows_of(programs, hyper[places], draws, base)
            kept = _kept(rows.fits, draws, thinning, base)
            for i, result, grid in zip(places.tolist(), kept, grids, strict=True):
                results[i] = result._replace(grid=grid)
            again += places[rows.misses_mass].tolist()
        left = np.array(sorted(again), int)
    return [_spared(programs, base, thinning, each, results[i]) for i, each in enumerate(requests)]


def _spared(
    programs: Programs,
    base: Reference | None,
    thinning: Thinning | None,
    request: Request,
    spoilt: Fitted,
) -> Fitted:
    """Sample again, alone, the parts of the model that are independent of its troubled sites."""
    model, fit = programs.model, spoilt.fit
    if not fit.troubled:
        return spoilt
    sites = frozenset[str]().union(*(part for part in model.parts if not part & fit.troubled))
    spared = {site for site, behind in model.sites_behind.items() if behind and behind <= sites}
    rows = coordinates_of(model.reported_shapes, spared)
    if not (spared and sites & model.latent_shapes.keys()):
        return spoilt
    alone = Request(request.row, request.hyper, seed=request.seed)
    [part] = sample(programs.of_part(sites), base, None, None, thinning, [alone])
    if part.values is None or spoilt.values is None:
        return spoilt
    flags = {i: flag for i, flag in fit.flags.items() if not rows[i]}
    flags |= {i: flag for i, flag in part.fit.flags.items() if rows[i]}
    fit = replace(fit, table=np.where(rows, part.fit.table, fit.table), flags=flags)
    if fit.sketch is not None:
        fit.sketch = np.where(rows[:, None], part.fit.sketch, fit.sketch)
    draws = evenly(spoilt.values.shape[-1], part.values.shape[-1])
    values, positions = np.where(rows[:, None, None], part.values, spoilt.values[..., draws]), None
    if spoilt.positions is not None:
        positions = spoilt.positions[:, draws]
        positions[..., coordinates_of(model.latent_shapes, sites)] = part.positions
    if thinning and part.unthinned is not None and spoilt.unthinned is not None:
        own = rows[list(thinning.unthinned), None, None]
        spoilt = spoilt._replace(unthinned=np.where(own, part.unthinned, spoilt.unthinned))
    return spoilt._replace(fit=fit, values=values, positions=positions, grid=None)


def _draws(
    programs: Programs,
    hyper: Hyper,
    seeds: list[int],
    effort: int,
    learnt: Summits | None,
    start: Start | None,
) -> Iterator[Draws]:
    keys, summits = keys_for(seeds), programs.summits(learnt)
    judging = partial(judge, programs, hyper, keys)
    if programs.rule.sampler == "vi":
        fit = programs.approximation
        return variational.sample(programs.kernels, fit, hyper, keys, judging, summits)
    rescue = partial(weighed, programs, hyper, keys, effort, summits)
    return chains.sample(programs.kernels, hyper, keys, effort, judging, summits, rescue, start)


def _rounded(programs: Programs, hyper: Hyper, draws: Draws) -> tuple[Draws, list[Grid | None]]:
    """The draws as a checkpoint will hold them. What the judge found holds for these too."""
    grids: list[Grid | None] = [None] * len(hyper)
    if not (isinstance(draws.positions, np.ndarray) and long_vectors(programs).any()):
        return draws, grids
    positions, values = draws.positions.astype(float), np.array(draws.notes.values)
    for i in (i for i, outcome in enumerate(draws.outcomes) if not outcome.fault):
        chains, grid = rounded(programs, hyper[i], positions[i])
        own = values_at(programs, hyper[i], chains)
        if grid and (np.isfinite(own) == np.isfinite(values[i])).all():
            positions[i], values[i], grids[i] = chains, own, grid
    return draws._replace(positions=positions, notes=draws.notes._replace(values=values)), grids


def values_at(
    programs: Programs, hyper: Float[np.ndarray, " name"], chains: Chains
) -> Float[np.ndarray, "quantity chain draw"]:
    return np.moveaxis(programs.quantities(chains[None], hyper[None])[0], -1, 0)


def _kept(
    fits: list[Fit], draws: Draws, thinning: Thinning | None, base: Reference | None
) -> list[Fitted]:
    if draws.positions is None:
        return [Fitted(fit) for fit in fits]
    positions = unthinned = [None] * len(fits)
    if thinning is None:
        positions, values = fetch((draws.positions, draws.notes.values))
        ends = positions[:, :, -1].copy()
    else:
        values, more, ends = fetch(_thinned(draws.notes.values, draws.positions, to=thinning))
        unthinned = more if thinning.unthinned else unthinned
    each = zip(zip(fits, positions, values, ends, strict=True), unthinned, strict=True)
    return [Fitted(*own, is_compared=base is not None, unthinned=more) for own, more in each]


@portable
def _thinned(values: Values, positions: Positions, *, to: Thinning) -> tuple[Array, Array, Array]:
    """A few of each chain's values in float32, more of some quantities, and the chains' ends."""
    length, chosen = values.shape[-1], values.take(np.array(to.unthinned, int), axis=1)
    few = values.take(evenly(length, to.draws), axis=-1)
    more = chosen.take(evenly(length, UNTHINNED_DRAWS), axis=-1)
    return few.astype(np.float32), more.astype(np.float32), positions[:, :, -1].copy()


def _reused(programs: Programs, request: Request) -> Fitted | None:
    """A result from an earlier run's draws; None if they fall short for what is now asked."""
    earlier, hyper = request.earlier, hyper_of([request])
    if earlier is None or earlier.positions is None:
        return earlier if request.is_current else None
    fit, positions, row = earlier.fit, earlier.positions[None], np.arange(1)
    if request.is_current:
        # This study may have another base.
        table = fit.table_with(dict.fromkeys(DISTANCES, np.nan * fit["mean"]))
        values = values_at(programs, hyper[0], earlier.positions)
        return earlier._replace(fit=replace(fit, table=table), values=values, is_compared=False)
    if fit.outcome.modes > 1 or (fit.outcome.fault and len(programs.model.parts) > 1):
        # These were made of more than the draws that are kept.
        return None
    [needed], notes = judge(programs, hyper, keys_for([request.seed]), row, positions)
    if needed > 1 and fit.trust[0] != UNRELIABLE:
        return None
    draws = Draws(row, [fit.outcome], positions, notes)
    return _kept(rows_of(programs, hyper, draws, None).fits, draws, None, None)[0]._replace(
        grid=earlier.grid
    )


@np.errstate(all="ignore")
def reweigh(
    programs: Programs, base: Reference | None, pool: Pool, requests: Sequence[Request]
) -> list[Fitted]:
    """Fit neighbouring settings from a pool. One that needs its own chains gets no picks."""
    hyper, left = hyper_of(requests), np.arange(len(requests))
    results = [Fitted(Fit.failed(0, "its anchors carry no weight"))] * len(left)
    for local in pool.neighbourhoods(programs, hyper):
        for places in slabs(left, programs, pool, len(local.origins)):
            draws = _weighted(programs, pool, local, hyper, places)
            fits, _, picks = rows_of(programs, hyper[places], draws, base)
            assert picks is not None
            for i, fit, own in zip(places.tolist(), fits, picks, strict=True):
                if not fit.outcome.fault and fit.trust[0] == OK:
                    results[i] = Fitted(fit, picks=own, is_compared=base is not None)
        if not (left := left[[results[i].picks is None for i in left]]).size:
            break
    return results


def slabs(settings: np.ndarray, programs: Programs, pool: Pool, draws: int) -> list[np.ndarray]:
    """The settings, in parts that can each be weighed at once on so many of a pool's draws."""
    cost = draws + DRAWS_PER_QUANTITY * len(pool.values)
    size = pool.width(programs) or np.clip(SLAB_VALUES / cost, *SLAB_SETTINGS)
    return np.array_split(settings, math.ceil(len(settings) / size))


def _weighted(
    programs: Programs, pool: Pool, local: Neighbourhood, hyper: Hyper, rows: np.ndarray
) -> Draws:
    filled = np.pad(rows, (0, max(0, pool.width(programs) - len(rows))), "edge")
    log_weights = _less(programs.varied_prior(hyper[filled], local.positions), local.log_density)
    return Draws(rows, [Outcome()] * len(rows), local.positions, (pool, local), log_weights)


@portable
def _less(scratch: Array, other: Array) -> Array:
    scratch -= other
    return scratch


def unknown_modes(programs: Programs, visited: Sequence[Summits]) -> Summits:
    return programs.scout.unknown(visited[0])


def hyper_of(requests: Sequence[Request]) -> Hyper:
    return np.array([request.hyper for request in requests], float)
