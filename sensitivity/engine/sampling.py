"""The task for one chunk of settings: sample until the rule is met, then summarise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from priors.model import Model
from runners import chains, variational
from runners.diagnostics import TILE_VALUES, Ranked, in_tiles
from runners.scouting import Scout
from runners.starts import Summits
from sensitivity.columns import FAILED, OK, SAMPLED, UNRELIABLE, VARIATIONAL, WITHHELD
from sensitivity.engine.evaluator import Evaluator
from sensitivity.engine.fit import Evidence, Fit
from sensitivity.engine.unseen.accounting import MOST_MISSED, account_for_tails
from sensitivity.engine.unseen.lines import MOST_AXES
from sensitivity.stats import bridge, summaries
from sensitivity.stats.distance import Reference
from sensitivity.stats.quality import Rule, convergence_in
from sensitivity.stats.summaries import Columns, Kinds

# Draws that pass the rule and yet miss part of the posterior get one run this many times as long.
LONGER_RUN = 4


@dataclass
class Sampled:
    """A fit with its draws: positions as (chain, draw, coordinate), values as (quantity, chain, draw)."""

    fit: Fit
    positions: np.ndarray | None = None
    values: np.ndarray | None = None
    ascending: np.ndarray | None = None
    """Each quantity's sorted draws, until the task is done with them."""
    hyper: np.ndarray | None = None
    misses_mass: bool = False


class Sampler:
    """Fits settings of one structure, each with its own chains."""

    def __init__(
        self,
        model: Model,
        evaluator: Evaluator,
        rule: Rule,
        with_evidence: bool,
    ) -> None:
        self.evaluator, self.rule, self.with_evidence = evaluator, rule, with_evidence
        self._approximation = (
            variational.program(evaluator.sampler, rule.effort) if rule.sampler == "vi" else None
        )
        # An angle jumps where it passes pi, and a small model costs little to look into anyway.
        self._is_thorough = model.has_angles or model.size <= MOST_AXES
        self.scout = Scout(evaluator.sampler)
        shapes = model.reported_shapes
        self._sizes = [math.prod(shape) for shape in shapes.values()]
        self._is_random = [name in model.random_sites for name in shapes]
        self.quantity_count = sum(self._sizes)

    def __call__(
        self, hyper: np.ndarray, seeds: Sequence[int], learnt: Summits | None = None
    ) -> list[Sampled]:
        """`learnt` has modes that scouting missed, and that other settings' chains found."""
        if self.evaluator.size == 0:
            results = [Sampled(Fit()) for _ in hyper]
            logs = self.evaluator.log_density(np.zeros((len(hyper), 0)), hyper)
            for result, log in zip(results, logs, strict=True):
                failed = Evidence(status=FAILED, reason="the density is not finite")
                result.fit.evidence = Evidence(log, 0.0) if np.isfinite(log) else failed
            return results

        summits = self.scout.summits() if learnt is None else self.scout.summits().joined(learnt)
        results = self._sample(hyper, seeds, summits, self.rule.effort)
        if again := [i for i, result in enumerate(results) if result.misses_mass]:
            effort, other_seeds = LONGER_RUN * self.rule.effort, [seeds[i] + 1 for i in again]
            for i, result in zip(
                again, self._sample(hyper[again], other_seeds, summits, effort), strict=True
            ):
                results[i] = result
        return results

    def _sample(
        self, hyper: np.ndarray, seeds: Sequence[int], summits: Summits, effort: int
    ) -> list[Sampled]:
        results, programs = [Sampled(Fit()) for _ in hyper], self.evaluator.sampler

        def judge(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
            return self._judge(
                [results[row] for row in rows], positions, hyper[rows], [seeds[row] for row in rows]
            )

        if self._approximation is None:
            outcomes = chains.sample(programs, hyper, seeds, effort, judge, summits)
        else:
            outcomes = variational.sample(
                programs, self._approximation, hyper, seeds, judge, summits
            )
        for result, outcome in zip(results, outcomes, strict=True):
            result.fit.outcome = outcome
        self.conclude(results)
        return results

    def reuse(
        self, fit: Fit, positions: np.ndarray | None, hyper: np.ndarray, seed: int, is_current: bool
    ) -> Sampled | None:
        """Rebuild a result from an earlier run's draws, summarising again unless the fit `is_current`.

        None means that the draws fall short for what is now asked of them.
        """
        if positions is None:
            return Sampled(fit) if is_current else None
        if is_current:
            values = self.evaluator.quantities(positions[None], hyper[None])[0]
            values = np.moveaxis(values, -1, 0).copy()
            return Sampled(fit, positions, values, np.sort(values.reshape(len(values), -1)))
        result = Sampled(Fit(outcome=fit.outcome))
        with np.errstate(all="ignore"):
            [needed] = self._judge([result], positions[None], hyper[None], [seed])
        self.conclude([result])
        return result if needed <= 1 or fit.trust[0] == UNRELIABLE else None

    def _judge(
        self, results: list[Sampled], positions: np.ndarray, hyper: np.ndarray, seeds: list[int]
    ) -> np.ndarray:
        values = np.moveaxis(self.evaluator.quantities(positions, hyper), -1, 1).copy()
        found = in_tiles(_convergence, values)
        ascending = found.pop("ascending")
        needed = self.rule.shortfall(convergence_in(found)).max(1, initial=0)
        for i, result in enumerate(results):
            result.positions, result.values, result.ascending = (
                each[i].copy() if len(results) > 1 else each[i]
                for each in (positions, values, ascending)
            )
            result.hyper = hyper[i]
            result.fit.columns = {name: each[i] for name, each in found.items()}
            result.fit.evidence = Evidence()
        ready = np.flatnonzero(needed <= 1)
        if self.with_evidence:
            ready = ready[(np.ptp(positions[ready], axis=2) > 0).all((1, 2))]
        if self.with_evidence and ready.size:
            logs, errors = self._bridge(positions[ready], hyper[ready], [seeds[i] for i in ready])
            for i, log, error in zip(ready, logs, errors, strict=True):
                results[i].fit.evidence = Evidence(log, error)
            # More draws give a better proposal too, until thinning starts to discard them.
            if chains.GROWTH * positions.shape[2] < chains.kept_draws(self.rule.effort):
                needed[ready[errors > bridge.MAX_ERROR / 2]] = chains.GROWTH
        return needed

    def _bridge(
        self, positions: np.ndarray, hyper: np.ndarray, seeds: list[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        generators = [np.random.default_rng([seed, positions.shape[2]]) for seed in seeds]
        return bridge.log_evidence(
            positions, lambda x: self.evaluator.log_density(x, hyper), generators
        )

    def events(self, kinds: Kinds) -> np.ndarray:
        """Which quantities are 0 or 1 by chance: those of a random site with no other value."""
        sites = np.split(kinds.binary, np.cumsum(self._sizes)[:-1])
        return np.repeat(
            [r and site.all() for r, site in zip(self._is_random, sites, strict=False)], self._sizes
        ).astype(bool)

    def conclude(self, results: list[Sampled]) -> None:
        """Fill in the fits' estimates and statuses from their last judgements."""
        for result in results:
            fit, fault = result.fit, result.fit.outcome.fault
            fit.method = SAMPLED if self._approximation is None else VARIATIONAL
            if result.values is None:
                fit.flags = dict.fromkeys(range(self.quantity_count), (FAILED, fault))
                fit.evidence = Evidence(status=FAILED, reason=fault)
        with np.errstate(all="ignore"):
            for alike in _by_length(results):
                values, ascending = _stacked(alike, "values"), _stacked(alike, "ascending")
                columns = in_tiles(self._estimate, values, ascending)
                for i, result in enumerate(alike):
                    result.fit.columns |= {name: each[i] for name, each in columns.items()}
            if drawn := [result for result in results if result.values is not None]:
                self._look_beyond(drawn)
            for result in drawn:
                self._give_statuses(result.fit, Kinds.of(result.ascending, is_sorted=True))

    def _look_beyond(self, results: list[Sampled]) -> None:
        def draws(i: int) -> tuple[np.ndarray, np.ndarray]:
            positions, values = results[i].positions, results[i].values
            assert positions is not None and values is not None
            return positions.reshape(-1, self.evaluator.size), values.reshape(len(values), -1)

        columns = _columns_of(results)
        suspects = columns.pop("suspect") | ~np.isnan(columns["tail_k"])
        missed = account_for_tails(
            self.evaluator, _stacked(results, "hyper"), draws, suspects, columns
        )
        for i, result in enumerate(results):
            result.fit.columns = {name: each[i] for name, each in columns.items()}
            if missed[i] > MOST_MISSED and not result.fit.outcome.fault:
                result.misses_mass = True
                result.fit.outcome.fault = (
                    f"about {missed[i]:.0%} of the posterior lies beyond the draws"
                )

    def _estimate(self, values: np.ndarray, ascending: np.ndarray) -> Columns:
        kinds = Kinds.of(ascending, is_sorted=True)
        columns = summaries.estimate(Ranked(values, ascending), kinds, self.rule)
        is_smooth = ~(kinds.undefined | kinds.constant | kinds.discrete)
        return columns | {
            "suspect": is_smooth & (self._is_thorough | summaries.has_long_tail(ascending))
        }

    def _give_statuses(self, fit: Fit, kinds: Kinds) -> None:
        found, fault, count = convergence_in(fit.columns), fit.outcome.fault, self.quantity_count
        least_ess = np.fmin.reduce(found.bulk_ess, initial=fit.outcome.draws)
        fit.columns = summaries.finish(fit.columns, kinds, self.events(kinds), least_ess)
        complaints = self.rule.complaints(found)
        fit.flags = remarks(fit.columns, kinds) | {
            i: (UNRELIABLE, why) for i, why in complaints.items()
        }
        if fault:
            fit.flags = dict.fromkeys(range(count), (UNRELIABLE, fault))
        log, error = fit.evidence.log, fit.evidence.mcse
        if fault or complaints:
            reason = fault or f"the chains fall short: {next(iter(complaints.values()))}"
            fit.evidence = Evidence(log, error, UNRELIABLE, reason)
        elif not error <= bridge.MAX_ERROR:
            reason = f"the bridge estimate is unstable: its error is above {bridge.MAX_ERROR}"
            fit.evidence = Evidence(log, error, UNRELIABLE, reason)


def compare(results: list[Sampled], base: Reference) -> None:
    """Add each fit's distances from the base."""
    for alike in _by_length(results):
        found = base.distances(_columns_of(alike), _stacked(alike, "ascending"))
        for i, result in enumerate(alike):
            result.fit.columns |= {name: each[i] for name, each in found.items()}


def _convergence(values: np.ndarray) -> Columns:
    ranked = Ranked(values)
    r_hat, ess, tail_ess = summaries.convergence(ranked, Kinds.of(ranked.sorted, is_sorted=True))
    return {"ascending": ranked.sorted, "r_hat": r_hat, "ess": ess, "tail_ess": tail_ess}


def _by_length(results: list[Sampled]) -> list[list[Sampled]]:
    """The results that have draws, in small groups that can be stacked."""
    groups: dict[int, list[list[Sampled]]] = {}
    for result in results:
        if result.values is not None:
            own = groups.setdefault(result.values.shape[-1], [[]])
            if len(own[-1]) * result.values.size > TILE_VALUES / 2:
                own.append([])
            own[-1].append(result)
    return [group for own in groups.values() for group in own]


def _columns_of(results: list[Sampled]) -> Columns:
    names = results[0].fit.columns
    return {name: np.stack([result.fit.columns[name] for result in results]) for name in names}


def _stacked(results: list[Sampled], field: str) -> np.ndarray:
    arrays = [getattr(result, field) for result in results]
    return np.asarray(np.stack(arrays) if len(arrays) > 1 else arrays[0][None])


def remarks(columns: Columns, kinds: Kinds) -> dict[int, tuple[str, str]]:
    """The status and reason of quantities that lack some estimate, however well they were sampled."""
    k = columns["tail_k"]
    heavy = {int(i): (OK, summaries.NO_VARIANCE.format(k[i])) for i in np.flatnonzero(~np.isnan(k))}
    undefined = (WITHHELD, "the quantity is not finite in some draws")
    return heavy | dict.fromkeys(np.flatnonzero(kinds.undefined).tolist(), undefined)
