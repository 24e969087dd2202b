"""The task that weighs given draws under other priors, and moves them where that falls short."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from runners.draws import Draws, Outcome
from runners.target import Hyper
from sensitivity.columns import OK, REWEIGHTED, UNRELIABLE
from sensitivity.engine.fit import Fit, Fitted
from sensitivity.engine.given.carrying import Setting
from sensitivity.engine.given.horizon import WIDENS, Horizon
from sensitivity.engine.pool import Anchor, Neighbourhood, Pool
from sensitivity.engine.programs import Programs
from sensitivity.engine.rounding import rounded
from sensitivity.engine.rows import rows_of
from sensitivity.engine.tasks import Request, hyper_of, slabs
from sensitivity.results.draws import STORED_CHAINS
from sensitivity.stats import weighted
from sensitivity.stats.distance import Reference
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.matching import Chains, Freedom, Tilt, moved_copies
from sensitivity.stats.mixture import BATCHES, Mixture
from sensitivity.stats.quality import Rule
from sensitivity.stats.summaries import Kinds

FREEDOM = Freedom(directions=12, spare_width=(1.15, 1.5), may_narrow=True)
# Moves are given up when so many in a row have not raised the weights' ESS by this factor.
PATIENCE, PROGRESS = 3, 1.2
# A tail that drew too few by chance also shows too small an error, and no other anchor makes up for
# it. So each error grows by this much over the number of effective draws beyond the interval.
THIN_TAIL = {"mcse": 1, "sd_mcse": 3, "lower_mcse": 3, "upper_mcse": 3}
OUT_OF_REACH = "the given draws cannot reach it"


@dataclass(frozen=True)
class Terms:
    """What the given draws pass on to every setting that is weighed on them."""

    inherited: Fit
    """The base's, with its quantities in the order of the settings' own."""
    rule: Rule
    horizon: Horizon | None
    """None where no name moves the weights."""


class GivenPool(Pool):
    """Copies of one fit's draws. A setting's log weight is its varied prior less `below`, so its
    evidence is relative to the base's."""

    def __init__(
        self,
        programs: Programs,
        hyper: Setting,
        positions: Float[np.ndarray, "copy draw coordinate"],
        below: Float[np.ndarray, "copy draw"],
        terms: Terms,
    ) -> None:
        count, self.terms, self.below = len(positions), terms, below
        values = programs.quantities(positions[None], hyper[None])[0][
            ..., : len(terms.inherited["ess"])
        ]
        fit = replace(terms.inherited, evidence=Estimate(0.0))
        anchors = [
            Anchor(fit, hyper, x, own.T, 1.0) for x, own in zip(positions, values, strict=True)
        ]
        constants, influence = np.zeros(count), np.zeros((count, BATCHES))
        mixture = Mixture(np.arange(count), constants, below + np.log(below.shape[1]), influence)
        # With one anchor, neighbours' weights differ too much to share a measurement of noise.
        super().__init__(anchors, mixture, served=1)

    def width(self, programs: Programs) -> int:
        return 0

    def neighbourhoods(self, programs: Programs, hyper: Hyper) -> Iterator[Neighbourhood]:
        yield self._remembered(programs, self.mixture.members, 1)

    def _arrange(self, programs: Programs, members: np.ndarray, stride: int) -> Neighbourhood:
        origins = weighted.in_batches(np.arange(self.below.size).reshape(self.below.shape))
        values = self.values.reshape(len(self.values), self.below.size).take(origins, 1)
        return Neighbourhood(
            np.concatenate(self.positions)[origins],
            origins.astype(np.int32),
            self.mixture.log_density.ravel()[origins],
            weighted.PooledDraws.of(values, self.mixture.influence),
            Kinds.of(values),
            self.inherited,
            self.offset_influence,
        )


def varied_prior(programs: Programs, hyper: Hyper, points: np.ndarray) -> np.ndarray:
    if not programs.model.varied_priors:
        return np.zeros((len(hyper), *points.shape[:-1]))
    return programs.varied_prior(hyper, points)


@np.errstate(all="ignore")
def reweigh(
    programs: Programs, base: Reference | None, pool: GivenPool, requests: Sequence[Request]
) -> list[Fitted]:
    """A setting that is out of reach gets a fault, and no picks."""
    parts = slabs(hyper_of(requests), programs, pool, pool.below.size)
    return [result for own in parts for result in _weighed(programs, base, pool, own)]


def _weighed(
    programs: Programs, base: Reference | None, pool: GivenPool, hyper: Hyper
) -> list[Fitted]:
    [local], horizon = pool.neighbourhoods(programs, hyper), pool.terms.horizon
    log_weights = np.fmax(
        varied_prior(programs, hyper, local.positions) - local.log_density, -np.inf
    )
    faults = [""] * len(hyper)
    if horizon is not None:
        far = varied_prior(programs, hyper, horizon.points)
        faults = horizon.faults(far, log_weights, local.positions)
    outcomes = [Outcome(fault=fault) for fault in faults]
    draws = Draws(np.arange(len(hyper)), outcomes, local.positions, (pool, local), log_weights)
    fits, _, picks = rows_of(programs.with_rule(pool.terms.rule), hyper, draws, base)
    assert picks is not None
    judged = (_judged(fit, pool.terms) for fit in fits)
    return [
        Fitted(fit, picks=None if fit.outcome.fault else own, is_compared=base is not None)
        for fit, own in zip(judged, picks, strict=True)
    ]


def _judged(fit: Fit, terms: Terms) -> Fit:
    """Weights that fail one quantity's tails have left the draws, and are trusted for none. What
    the base itself fails stays with that quantity."""
    base = terms.inherited
    inherited = {i: flag for i, flag in base.flags.items() if flag[0] == UNRELIABLE}
    own = (
        why
        for i, (status, why) in fit.flags.items()
        if status == UNRELIABLE and i not in inherited and not np.isnan(fit["tail_ess"][i])
    )
    if fault := fit.outcome.fault or next(own, ""):
        return out_of_reach(fit.table.shape[1], fault)
    tail_ess = fit["tail_ess"]
    beyond = terms.rule.tail * np.where(
        np.isnan(tail_ess), np.fmin.reduce(tail_ess, initial=np.inf), tail_ess
    )
    fit.table = fit.table_with({k: fit[k] * (1 + each / beyond) for k, each in THIN_TAIL.items()})
    fit.flags |= inherited
    if base.evidence.status != OK:
        fit.evidence = fit.evidence._replace(status=UNRELIABLE, reason=base.evidence.reason)
    return fit


def out_of_reach(quantities: int, fault: str) -> Fit:
    """It has no numbers: those of failed weights stay near the base's, and would look robust."""
    reason = f"{OUT_OF_REACH}: {fault}"
    fit = Fit.without_draws(quantities, Estimate.missing(UNRELIABLE, reason), reason)
    return replace(fit, flags=dict.fromkeys(fit.flags, (UNRELIABLE, reason)), method=REWEIGHTED)


def may_be_matched(fit: Fit) -> bool:
    return not fit.outcome.fault.endswith(WIDENS)


@np.errstate(all="ignore")
def match(
    programs: Programs,
    base: Reference | None,
    pool: GivenPool,
    heights: Float[np.ndarray, " draw"],
    requests: Sequence[Request],
) -> list[Fitted]:
    """Reach further from the base's own pool, whose log density is `heights`, by moment matching.

    A setting that passes gets positions of its own.
    """
    return [_matched(programs, base, pool, heights, np.array(each.hyper)) for each in requests]


def _matched(
    programs: Programs, base: Reference | None, pool: GivenPool, heights: np.ndarray, hyper: Setting
) -> Fitted:
    pair, shape = np.stack([pool.hyper[0], hyper]), (2, len(heights) // 2)

    def gain(points: Chains) -> np.ndarray:
        before, after = programs.varied_prior(pair, points)
        return np.where(before > -np.inf, after - before, -np.inf)

    def gradients(points: np.ndarray) -> np.ndarray:
        return np.subtract(*programs.prior_slopes.at(np.stack([points, points]), pair))

    def log_density(points: Chains) -> np.ndarray:
        return np.fmax(programs.log_density(points[None], pair[:1])[0], -np.inf)

    draws, tilt = pool.positions.reshape(*shape, -1), Tilt(log_density, gain, gradients)
    best, idle = 0.0, 0
    try:
        for copies in moved_copies(draws, heights.reshape(shape), gain(draws), tilt, FREEDOM):
            if copies.effective >= pool.terms.rule.ess:
                points = copies.points.reshape(2, len(heights), -1)
                own = programs.varied_prior(hyper[None], points)[0]
                below = np.nan_to_num(own - copies.log_ratios.reshape(own.shape), nan=np.inf)
                moved = GivenPool(programs, hyper, points, below, pool.terms)
                [result] = _weighed(programs, base, moved, hyper[None])
                if result.picks is not None:
                    return _alone(programs, hyper, with_positions(result, moved))
            idle = 0 if copies.effective > PROGRESS * best else idle + 1
            best = max(best, copies.effective)
            if idle >= PATIENCE + (best < 2 * PROGRESS) * PATIENCE or np.isnan(copies.effective):
                break
    except np.linalg.LinAlgError:
        pass  # a move that degenerates has failed like any other
    return Fitted(Fit.failed(0, OUT_OF_REACH))


def _alone(programs: Programs, hyper: Setting, result: Fitted) -> Fitted:
    """A fit that keeps its positions in place of its picks."""
    assert result.positions is not None
    positions, grid = rounded(programs, hyper, result.positions)
    return result._replace(positions=positions, grid=grid, picks=None)


def with_positions(result: Fitted, pool: GivenPool) -> Fitted:
    """A reweighted fit with its resampled positions, laid out as chains."""
    positions = np.concatenate(pool.positions)[result.picks]
    return result._replace(positions=positions.reshape(STORED_CHAINS, -1, positions.shape[1]))
