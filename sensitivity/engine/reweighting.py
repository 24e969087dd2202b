"""The task for a chunk of pooled settings: weigh the anchors' draws, and check each row."""

import math
from collections.abc import Iterator

import numpy as np

from sensitivity.columns import REWEIGHTED, UNRELIABLE
from sensitivity.engine.fit import Evidence, Fit
from sensitivity.engine.journal import Entry
from sensitivity.engine.pool import STRIDES, Pool
from sensitivity.engine.sampling import Sampler, remarks
from sensitivity.engine.unseen.accounting import MOST_MISSED, account_for_tails
from sensitivity.stats import bridge, distance, kde, summaries, weighted
from sensitivity.stats.distance import Reference
from sensitivity.stats.mixture import BATCHES
from sensitivity.stats.quality import convergence_in
from sensitivity.stats.summaries import Columns

PROBES = 16
# A large chunk first tries thinned draws, if they promise this multiple of the ESS asked for.
AMPLE = 2.0
LEAST_THINNED = 32
# Settings are weighed in slabs that suit the cache; a quantity takes the room of many draws.
SLAB_VALUES = 3_000_000
SLAB_SETTINGS = (32, 128)
DRAWS_PER_QUANTITY = 400
# The most extreme draw lies this much further out than the 2.5% point when k is about 0.4.
_HEAVY_RATIO = 4.0
# Where unseen mass widened an anchor's errors this much, its neighbours are looked into too.
_DELICATE = 1.5


class Reweigher:
    """Fits neighbouring settings from a pool. `alike` is as in `PooledDraws.intervals`."""

    def __init__(self, sampler: Sampler, pool: Pool, base: Reference | None, alike: int) -> None:
        self.sampler, self.rule, self.pool, self.base, self.alike = (
            sampler,
            sampler.rule,
            pool,
            base,
            alike,
        )

    def __call__(self, hyper: np.ndarray) -> list[Entry | None]:
        """None marks a setting that needs its own chains."""
        log_prior, pool = self.sampler.evaluator.varied_prior, self.pool
        results: list[Entry | None] = [None] * len(hyper)
        with np.errstate(all="ignore"):
            probes = hyper[np.unique(np.linspace(0, len(hyper) - 1, PROBES).astype(int))]
            members, stride = pool.near(
                log_prior(probes, pool.positions[:, :: STRIDES[0]]), AMPLE * self.rule.effort
            )
            for each in dict.fromkeys([stride if len(hyper) >= LEAST_THINNED else 1, 1]):
                left = np.flatnonzero([result is None for result in results])
                if not (left.size and members.size):
                    break
                self.local = pool.neighbourhood(members, each)
                cost = len(self.local.origins) + DRAWS_PER_QUANTITY * len(pool.values)
                slabs = math.ceil(len(left) / np.clip(SLAB_VALUES / cost, *SLAB_SETTINGS))
                for rows in np.array_split(left, slabs):
                    for i, entry in self._slab(hyper[rows]):
                        results[rows[i]] = entry
        return results

    def _slab(self, hyper: np.ndarray) -> Iterator[tuple[int, Entry]]:
        """The settings that pass."""
        pool, local = self.pool, self.local
        log_weights = self.sampler.evaluator.varied_prior(hyper, local.positions)
        log_weights -= local.log_density
        weights, log_total = weighted.normalise(log_weights)
        kish = 1 / np.vecdot(weights, weights)
        rows = np.flatnonzero(weighted.is_stable(weights) & (kish >= self.rule.ess))
        if not rows.size:
            return
        if len(rows) < len(weights):
            weights, log_total, kish = weights[rows], log_total[rows], kish[rows]
        columns, influence = local.draws.moments(weights)
        variance = weighted.batch_variance(influence - pool.offset_influence[:, None])
        errors = np.sqrt(variance + pool.offset_error**2)
        passes = ~(errors > bridge.MAX_ERROR)
        picks = weighted.resample(weights, pool.positions.shape[1])
        if len(pool.values):
            columns, missed = self._summarise(hyper[rows], weights, picks, columns, kish)
            passes &= missed <= MOST_MISSED
            passes &= self.rule.shortfall(convergence_in(columns)).max(1) <= 1

        for i in np.flatnonzero(passes):
            fit = Fit(method=REWEIGHTED, evidence=Evidence(log_total[i] + pool.offset, errors[i]))
            if np.isnan(pool.offset):
                fit.evidence = Evidence(
                    status=UNRELIABLE, reason="no anchor has a stable bridge estimate"
                )
            if len(pool.values):
                fit.columns = {name: values[i] for name, values in columns.items()}
                fit.flags = remarks(fit.columns, pool.kinds)
            yield rows[i], Entry(fit, local.origins[picks[i]])

    def _summarise(
        self,
        hyper: np.ndarray,
        weights: np.ndarray,
        picks: np.ndarray,
        columns: Columns,
        kish: np.ndarray,
    ) -> tuple[Columns, np.ndarray]:
        """The summary's columns with axes (setting, quantity), and the mass that the draws miss."""
        draws, kinds, rarest = self.local.draws, self.pool.kinds, 0.5 / picks.shape[1]
        ranks = draws.ranks(weights)
        columns |= draws.intervals(ranks, self.rule, self.alike) | self._diagnostics(
            weights, columns
        )
        columns["tail_ess"] = np.where(kinds.constant | kinds.discrete, np.nan, columns["tail_ess"])
        span = draws.quantiles(ranks, np.array([rarest, 1 - rarest]))[0]
        marks = draws.rough_quantiles(ranks, np.array([0.025, 0.975, 0.25, 0.75]))
        columns["robust_sd"] = (marks[..., 3] - marks[..., 2]) / kde.NORMAL_IQR

        def resampled(setting: int, quantities: np.ndarray) -> np.ndarray:
            return np.sort(draws.values[np.ix_(quantities, picks[setting])], axis=1)

        farthest, usual = (
            np.abs(ends - columns["median"][..., None]).max(-1) for ends in (span, marks[..., :2])
        )
        suspects = (farthest > _HEAVY_RATIO * usual) & ~kinds.discrete & np.isnan(columns["tail_k"])
        for i in np.flatnonzero(suspects.any(1)):
            columns["tail_k"][i, suspects[i]] = summaries.heavy_tail(resampled(i, suspects[i]))

        def picked(setting: int) -> tuple[np.ndarray, np.ndarray]:
            return self.local.positions[picks[setting]], draws.values[:, picks[setting]]

        suspects |= (columns["widened"] > _DELICATE) & np.isnan(columns["tail_k"])
        missed = account_for_tails(self.sampler.evaluator, hyper, picked, suspects, columns)
        if self.rule.interval == "hdi":
            each = [summaries.densest(draws.values[:, own], kinds, self.rule.mass) for own in picks]
            columns |= {name: np.stack([found[name] for found in each]) for name in each[0]}
        least_ess = np.fmin(np.fmin.reduce(columns["ess"], axis=1), kish)
        columns = summaries.finish(columns, kinds, self.sampler.events(kinds), least_ess[:, None])
        if self.base is not None:
            cjs, noise = draws.cjs(ranks, self.base.ascending, span)
            # A step function is lost between the edges of rank bins.
            for i in (
                range(len(weights)) if (steps := kinds.discrete & ~kinds.constant).any() else ()
            ):
                cjs[i, steps], noise[i, steps] = distance.cjs_of_draws(
                    resampled(i, steps), self.base.ascending[steps]
                )
            columns |= distance.compare(columns, self.base.columns, (cjs, noise))
        return columns, missed

    def _diagnostics(self, weights: np.ndarray, columns: Columns) -> Columns:
        """The ESS where it applies, and the worst R-hat and tail among the anchors that count."""
        members = self.local.members
        shares = weights.reshape(len(weights), BATCHES, len(members), -1).sum((1, 3))

        def worst(values: np.ndarray, least_share: float) -> np.ndarray:
            counted = np.where(shares[..., None] > least_share, values[members], np.nan)
            return np.asarray(np.fmax.reduce(counted, axis=1))

        inherited = {"r_hat": worst(self.pool.r_hat, 0.01), "tail_k": worst(self.pool.tail_k, 0.1)}
        inherited["widened"] = worst(self.pool.widened, 0.1)
        # An event that a setting never shows has no variance to take an ESS from.
        skipped = self.pool.kinds.constant | (columns["sd"] == 0)
        return inherited | {"ess": np.where(skipped, np.nan, columns["ess"])}
