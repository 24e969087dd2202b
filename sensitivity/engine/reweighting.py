"""The task for a chunk of pooled settings: weigh the anchors' draws, and check each row."""

import numpy as np

from runners.diagnostics import Convergence
from sensitivity.columns import REWEIGHTED, UNRELIABLE
from sensitivity.engine.fit import Evidence, Fit
from sensitivity.engine.journal import Entry
from sensitivity.engine.pool import Pool
from sensitivity.engine.sampling import Sampler, remarks
from sensitivity.stats import bridge, distance, summaries, weighted
from sensitivity.stats.distance import Reference
from sensitivity.stats.mixture import BATCHES
from sensitivity.stats.summaries import Columns

# The most extreme draw lies this much further out than the 2.5% point when k is about 0.4.
_HEAVY_RATIO = 4.0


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
        evaluator, positions, results = self.sampler.evaluator, self.pool.positions, []
        width = evaluator.varied_prior.width
        with np.errstate(all="ignore"):
            probes = hyper[np.linspace(0, len(hyper) - 1, width).astype(int)]
            self.local = self.pool.near(evaluator.log_priors(probes, positions))
            for start in range(0, len(hyper), width):
                tile = hyper[start : start + width]
                results += self._tile(
                    evaluator.log_priors(tile, [positions[a] for a in self.local.members])
                )
        return results

    def _tile(self, log_priors: np.ndarray) -> list[Entry | None]:
        pool, local = self.pool, self.local
        weights, log_total = weighted.normalise(weighted.in_batches(log_priors - local.log_density))
        columns, influence = local.draws.moments(weights)
        variance = weighted.batch_variance(influence - pool.offset_influence[:, None])
        errors = np.sqrt(variance + pool.offset_error**2)
        kish = 1 / np.vecdot(weights, weights)
        passes = (
            weighted.is_stable(weights) & (kish >= self.rule.ess) & ~(errors > bridge.MAX_ERROR)
        )
        picks = weighted.resample(weights, pool.positions.shape[1])
        if len(pool.values):
            columns = self._summarise(weights, picks, columns, kish)
            found = Convergence(columns["r_hat"], columns["ess"], columns["tail_ess"])
            passes &= self.rule.shortfall(found).max(1) <= 1

        results: list[Entry | None] = [None] * len(weights)
        for i in np.flatnonzero(passes):
            fit = Fit(method=REWEIGHTED, evidence=Evidence(log_total[i] + pool.offset, errors[i]))
            if np.isnan(pool.offset):
                fit.evidence = Evidence(
                    status=UNRELIABLE, reason="no anchor has a stable bridge estimate"
                )
            if len(pool.values):
                fit.columns = {name: values[i] for name, values in columns.items()}
                fit.flags = remarks(fit.columns, pool.kinds)
            results[i] = Entry(fit, local.origins[picks[i]])
        return results

    def _summarise(
        self, weights: np.ndarray, picks: np.ndarray, columns: Columns, kish: np.ndarray
    ) -> Columns:
        """All the columns of the summary, with axes (setting, quantity)."""
        draws, kinds, rarest = self.local.draws, self.pool.kinds, 0.5 / picks.shape[1]
        ranks = draws.ranks(weights)
        columns |= draws.intervals(ranks, self.rule, self.alike) | self._diagnostics(
            weights, columns
        )
        columns["tail_ess"] = np.where(kinds.constant | kinds.discrete, np.nan, columns["tail_ess"])
        marks = draws.quantiles(ranks, np.array([rarest, 1 - rarest, 0.025, 0.975, 0.25, 0.75]))[0]
        columns["robust_sd"] = (marks[..., 5] - marks[..., 4]) / 1.349

        def resampled(setting: int, quantities: np.ndarray) -> np.ndarray:
            return np.sort(draws.values[np.ix_(quantities, picks[setting])], axis=1)

        reach = np.abs(marks[..., :4] - columns["median"][..., None])
        suspects = (
            reach[..., :2].max(-1) > _HEAVY_RATIO * reach[..., 2:].max(-1)
        ) & ~kinds.discrete
        suspects &= np.isnan(columns["tail_k"])
        for i in np.flatnonzero(suspects.any(1)):
            columns["tail_k"][i, suspects[i]] = summaries.heavy_tail(resampled(i, suspects[i]))
        if self.rule.interval == "hdi":
            each = [summaries.densest(draws.values[:, own], kinds, self.rule.mass) for own in picks]
            columns |= {name: np.stack([found[name] for found in each]) for name in each[0]}
        least_ess = np.fmin(np.fmin.reduce(columns["ess"], axis=1), kish)
        columns = summaries.finish(columns, kinds, self.sampler.events(kinds), least_ess[:, None])
        if self.base is not None:
            cjs, noise = draws.cjs(ranks, self.base.ascending, marks[..., :2])
            # A step function is lost between the edges of rank bins.
            for i in (
                range(len(weights)) if (steps := kinds.discrete & ~kinds.constant).any() else ()
            ):
                cjs[i, steps], noise[i, steps] = distance.cjs_of_draws(
                    resampled(i, steps), self.base.ascending[steps]
                )
            columns |= distance.compare(columns, self.base.columns, (cjs, noise))
        return columns

    def _diagnostics(self, weights: np.ndarray, columns: Columns) -> Columns:
        """The ESS where it applies, and the worst R-hat and tail among the anchors that count."""
        members = self.local.members
        shares = weights.reshape(len(weights), BATCHES, len(members), -1).sum((1, 3))

        def worst(values: np.ndarray, least_share: float) -> np.ndarray:
            counted = np.where(shares[..., None] > least_share, values[members], np.nan)
            return np.asarray(np.fmax.reduce(counted, axis=1))

        inherited = {"r_hat": worst(self.pool.r_hat, 0.01), "tail_k": worst(self.pool.tail_k, 0.1)}
        # An event that a setting never shows has no variance to take an ESS from.
        skipped = self.pool.kinds.constant | (columns["sd"] == 0)
        return inherited | {"ess": np.where(skipped, np.nan, columns["ess"])}
