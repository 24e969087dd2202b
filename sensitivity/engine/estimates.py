"""Estimates and their errors from a record of draws, whether of chains or weighted."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from runners import weights
from runners.arrays import Array, in_tiles, namespace
from runners.batches import beside, fetch, take
from runners.diagnostics import Convergence
from runners.draws import Draws
from runners.programs import portable
from runners.target import Positions
from sensitivity.engine.fit import UNSEEN
from sensitivity.engine.judging import Judgement, Values
from sensitivity.engine.pool import Neighbourhood, Pool
from sensitivity.engine.programs import Programs
from sensitivity.engine.unseen.accounting import Sample
from sensitivity.engine.unseen.lines import MOST_AXES
from sensitivity.stats import bridge, distance, summaries
from sensitivity.stats.distance import Distance
from sensitivity.stats.mixture import BATCHES
from sensitivity.stats.quality import Rule
from sensitivity.stats.summaries import Ascending, Columns, Kinds
from sensitivity.stats.weighted import batch_variance

# The errors of quantiles are measured in full for about this many reweighted settings.
MEASURED_SETTINGS = 64
# The most extreme draw lies this much further out than the 2.5% point when k is about 0.4.
_HEAVY_RATIO = 4.0
# Where unseen mass widened an anchor's errors this much, its neighbours are looked into too.
_DELICATE = 1.5
# With more coordinates a probe costs far more than the weights, and the anchors' probes stand in.
MOST_PROBED_SIZE = 16


class Estimates(NamedTuple):
    """What the draws alone say. All of it is on the host."""

    columns: Columns
    kinds: Kinds
    distance: Distance | None
    suspects: Bool[np.ndarray, "setting quantity"]
    """Where the draws may have missed a tail."""
    most_ess: Float[np.ndarray, " setting"]
    log_evidence: Float[np.ndarray, "setting 2"]
    faults: list[str]
    sample: Sample
    picks: Int[np.ndarray, "setting draw"] | None = None


def estimates_of(programs: Programs, draws: Draws, base: Ascending | None) -> Estimates:
    return (_of_chains if draws.log_weights is None else _of_weights)(programs, draws, base)


def _of_chains(programs: Programs, draws: Draws, base: Ascending | None) -> Estimates:
    notes: Judgement = draws.notes
    chains: Positions = draws.positions
    found = _summarised(notes.values, beside(notes.values, base), rule=programs.rule)
    (columns, is_long, cjs), kinds, model = fetch(found), notes.kinds, programs.model
    columns |= notes.convergence._asdict()
    columns["tail_k"] = np.where(kinds.discrete, np.nan, columns["tail_k"])
    # An angle jumps where it passes pi, and a small model costs little to look into anyway.
    is_long = is_long | model.has_angles | (model.size <= MOST_AXES)
    is_smooth = ~(kinds.undefined | kinds.constant | kinds.discrete)

    def sample(rows: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        positions, values = fetch(take((chains, notes.values), rows))
        flat = [own.reshape(len(own), -1) for own in values]
        return [own.reshape(-1, model.size) for own in positions], flat

    suspects = is_smooth & is_long | ~np.isnan(columns["tail_k"])
    counts = np.array([outcome.draws for outcome in draws.outcomes], float)
    faults = [outcome.fault for outcome in draws.outcomes]
    return Estimates(columns, kinds, cjs, suspects, counts, notes.log_evidence, faults, sample)


@portable
def _summarised(values: Values, base: Ascending | None, *, rule: Rule) -> Any:
    xp = namespace(values)

    def of_tile(draws: Array, quantity: Array) -> tuple[Columns, Array, Distance | None]:
        ascending = xp.sort(draws.reshape(len(draws), -1), stable=False)
        cjs = None if base is None else distance.cjs_of_draws(ascending, base[quantity])
        return summaries.estimate(draws, ascending, rule), summaries.has_long_tail(ascending), cjs

    return in_tiles(of_tile, values, xp.broadcast_to(xp.arange(values.shape[1]), values.shape[:2]))


class _Weighed(NamedTuple):
    columns: Columns
    distance: Distance | None
    is_far: Bool[Array, "setting quantity"]
    kish: Float[Array, " setting"]
    is_stable: Bool[Array, " setting"]
    log_total: Float[Array, " setting"]
    log_total_variance: Float[Array, " setting"]
    picks: Int[Array, "setting draw"]


def _of_weights(programs: Programs, draws: Draws, base: Ascending | None) -> Estimates:
    pool: Pool = draws.notes[0]
    local: Neighbourhood = draws.notes[1]
    alike, count = max(1, pool.served // MEASURED_SETTINGS), len(draws.rows)
    found = _weighed(
        draws.log_weights, local, base, rule=programs.rule, alike=alike, length=programs.draws
    )
    found, kinds = fetch((found, local.kinds))
    # A card's calls are filled up with copies.
    found = take(found, np.arange(count))
    columns, picks = {name: np.array(each) for name, each in found.columns.items()}, found.picks
    values = pool.values.reshape(len(pool.values), pool.mixture.log_density.size)

    def resampled(setting: int, quantities: np.ndarray) -> np.ndarray:
        return np.sort(values[np.ix_(quantities, picks[setting])], axis=1)

    def sample(rows: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        positions = pool.positions.reshape(-1, programs.model.size)
        return [positions[own] for own in picks[rows]], [values[:, own] for own in picks[rows]]

    error = np.sqrt(found.log_total_variance + pool.offset_error**2)
    is_sound = found.is_stable & (found.kish >= programs.rule.ess) & ~(error > bridge.MAX_ERROR)
    is_sound &= [not outcome.fault for outcome in draws.outcomes]
    suspects = found.is_far & ~kinds.discrete & np.isnan(columns["tail_k"]) & is_sound[:, None]
    for i in np.flatnonzero(suspects.any(1)):
        columns["tail_k"][i, suspects[i]] = summaries.heavy_tail(resampled(i, suspects[i]))
    suspects |= (columns["widened"] > _DELICATE) & np.isnan(columns["tail_k"]) & is_sound[:, None]
    if programs.model.size > MOST_PROBED_SIZE:
        # What is left is to see whether a quantity that looks heavy-tailed is bounded.
        suspects &= ~np.isnan(columns["tail_k"])
        for name in UNSEEN.keys() & columns.keys() if len(values) else ():
            columns[name] = np.hypot(columns[name], columns[UNSEEN[name]] * columns["robust_sd"])
    cjs = found.distance
    if base is not None and cjs is not None and (steps := kinds.discrete & ~kinds.constant).any():
        # A step function is lost between the edges of rank bins.
        cjs = np.array(cjs[0]), np.array(cjs[1])
        for i in range(count):
            cjs[0][i, steps], cjs[1][i, steps] = distance.cjs_of_draws(
                resampled(i, steps), base[steps]
            )
    kinds = Kinds(*(np.broadcast_to(each, suspects.shape) for each in kinds))
    evidence = np.column_stack([found.log_total + pool.offset, error])
    faults = [""] * count
    for i in np.flatnonzero(~is_sound):
        few = (
            f"the weights rest on {found.kish[i]:,.0f} draws, and {programs.rule.ess:,} are needed"
        )
        is_few = found.kish[i] < programs.rule.ess
        faults[i] = draws.outcomes[i].fault or (few if is_few else "the weights are unstable")
    return Estimates(columns, kinds, cjs, suspects, found.kish, evidence, faults, sample, picks)


@portable
def _weighed(
    log_weights: weights.Weights,
    local: Neighbourhood,
    base: Ascending | None,
    *,
    rule: Rule,
    alike: int,
    length: int,
) -> _Weighed:
    """`length` is the number of draws to pick for each setting."""
    xp, draws, count = namespace(log_weights), local.draws, len(log_weights)
    shares, log_total = weights.normalise(log_weights)
    is_known = xp.isfinite(log_total)
    if xp is not np or not is_known.all():
        shares = xp.where(is_known[:, None], shares, 1 / shares.shape[1])
    columns, influence = draws.moments(shares)
    by_anchor = xp.einsum("sban->sa", shares.reshape(count, BATCHES, len(draws.influence), -1))

    def worst(of_anchors: Array, least_share: float) -> Array:
        counted = (by_anchor[..., None] > least_share) & ~xp.isnan(of_anchors)
        return xp.nan_to_num(xp.where(counted, of_anchors, -np.inf).max(1), neginf=np.nan)

    known = local.inherited
    is_heavy = by_anchor @ xp.isfinite(known["tail_k"]).astype(float) > 0.1
    columns["tail_k"] = xp.where(is_heavy, worst(known["tail_k"], 0), np.nan)
    columns["widened"] = worst(known["widened"], 0.1)
    columns |= {name: by_anchor @ xp.nan_to_num(known[name], posinf=0) for name in UNSEEN.values()}
    cjs, is_far = None, xp.zeros((count, 0), bool)
    if len(draws.values):
        ranks = draws.ranks(shares)
        columns |= draws.intervals(ranks, rule, alike, columns["ess"], local.kinds.discrete)
        found = Convergence(worst(known["r_hat"], 0.01), columns["ess"], columns["tail_ess"])
        columns |= local.kinds.blanked(found)._asdict()
        span = draws.quantiles(ranks, np.array([0.5, length - 0.5]) / length)[0]
        usual = draws.rough_quantiles(ranks, np.array([0.025, 0.975]))
        farthest, usual = (abs(x - columns["median"][..., None]).max(-1) for x in (span, usual))
        is_far = farthest > _HEAVY_RATIO * usual
        cjs = None if base is None else draws.cjs(ranks, base, span)
    return _Weighed(
        columns=columns,
        distance=cjs,
        is_far=is_far,
        kish=1 / xp.vecdot(shares, shares),
        is_stable=is_known & weights.is_stable(shares),
        log_total=log_total,
        log_total_variance=batch_variance(influence - local.offset_influence[:, None]),
        picks=local.origins[weights.resample(shares, length)],
    )
