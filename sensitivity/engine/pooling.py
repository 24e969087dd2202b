"""Decide which settings get their own chains, and which are reweighted from those.

A `Pooler` looks after settings of one structure that differ only in their priors, so that the
likelihood cancels between them. It works in rounds, each of which depends only on finished ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from sensitivity.columns import OK
from sensitivity.engine import geometry
from sensitivity.engine.fit import Fit
from sensitivity.engine.pool import STRIDES, Anchor, Pool, forecast_ess
from sensitivity.engine.sampling import Sampled, Sampler
from sensitivity.stats import weighted
from sensitivity.stats.mixture import Mixture, mixtures
from sensitivity.stats.noise import noise_multiple
from sensitivity.study.structures import Structure

MOST_ANCHORS = 96
MOST_POOLED_VALUES = 20_000_000
MOST_ROUNDS = 16
SCREENED = 96
# A forecast ESS must pass by this factor, since the least of many noisy ESS estimates must pass.
SCREENING_MARGIN = 1.5
SPOT_CHECKS = 3
# Rows are put in an order in which each run of this many lies close together.
NEIGHBOURS = 16
# Fewer settings than this are quicker to sample than to plan another round for.
FEW = 8


@dataclass
class Round:
    """Rows to sample, and rows to reweigh from each pool."""

    sample: list[int] = field(default_factory=list)
    reweigh: list[tuple[Pool, list[int]]] = field(default_factory=list)


class Pooler:
    def __init__(self, structure: Structure, sampler: Sampler) -> None:
        self.structure, self.sampler = structure, sampler
        self.reweighted: dict[int, Fit] = {}
        """The rows that stand as reweighted. A row leaves if a neighbour's chains later fail."""
        self._length = sampler.evaluator.pooled_draws
        self.capacity = self.capacity_for(sampler)
        self._rows: list[int] = []
        self._sampled: dict[int, Fit] = {}
        self._suspect: set[int] = set()
        self._anchors: dict[int, Anchor] = {}
        self._joining: set[int] = set()
        self._is_checked = False

    @staticmethod
    def capacity_for(sampler: Sampler) -> int:
        """How many anchors fit in memory."""
        per_draw = sampler.quantity_count + sampler.evaluator.size // 4 + 1
        return min(MOST_ANCHORS, MOST_POOLED_VALUES // (sampler.evaluator.pooled_draws * per_draw))

    def add_sampled(self, row: int, result: Sampled) -> None:
        fit = self._sampled[row] = result.fit
        if fit.trust[0] != OK:
            self._suspect.add(row)
        elif row in self._joining and result.positions is not None and result.values is not None:
            positions = result.positions.reshape(-1, result.positions.shape[-1])
            values = result.values.reshape(len(result.values), -1)[
                : None if self.structure.reported or self.structure.is_counted else 0
            ]
            kept = np.arange(self._length) * len(positions) // self._length
            # Thinning by a factor t takes t - 1 from the autocorrelation time, at most.
            ess = np.fmin.reduce(fit.columns["ess"], initial=len(positions))
            efficiency = 1 / (self._length / ess + 1 - self._length / len(positions))
            self._anchors[row] = Anchor(fit, positions[kept], values[:, kept], efficiency)

    def rounds(self, rows: list[int], required: list[int]) -> Iterator[Round]:
        """Plan rounds until each of `rows` is sampled or reweighted.

        The first row and the `required` ones are always anchors.
        """
        self._rows = list(dict.fromkeys([*self._rows, *rows]))
        self._hyper = self.structure.hyper
        own = geometry.scaled(self._hyper[self._rows])
        self._points = np.zeros((len(self._hyper), own.shape[1]))
        self._points[self._rows] = own
        first = [self._rows[0], *required]
        taken = np.flatnonzero(np.isin(self._rows, [*first, *self._sampled])).tolist()
        yield self._anchor([self._rows[i] for i in geometry.extremes(own, taken)] + first)

        failed: list[int] = []
        for remaining in reversed(range(MOST_ROUNDS)):
            groups = self._groups(STRIDES[0])
            pending = self._pending()
            if len(pending) <= FEW and (failed or not self._is_checked):
                break
            covered = {row for _, members in groups for row in members}
            room = min(
                self.capacity - len(self._anchors),
                max(len(self._rows) // 4, 2 * FEW) - len(self._sampled),
            )
            if room > 0 and remaining > 1:
                chosen = self._choose(
                    [row for row in pending if row not in covered], groups, failed, room
                )
                failed = []
                if chosen is None:
                    break
                if chosen:
                    yield self._anchor(chosen)
                    continue
            if failed or not covered:
                break
            pools = self._pools(self._groups(1))
            if not self._is_checked:
                yield from self._spot_check(pools)
                continue
            yield Round(reweigh=pools)
            if not (
                failed := [row for row in self._pending() if row in covered]
            ) and covered >= set(pending):
                break
        while pending := self._pending():
            yield Round(sample=pending)

    def _anchor(self, rows: list[int]) -> Round:
        rows = [row for row in dict.fromkeys(rows) if row not in self._sampled]
        self._joining.update(rows[: max(0, self.capacity - len(self._anchors))])
        return Round(sample=rows)

    def _pending(self) -> list[int]:
        """The rows still to be done, after withdrawing those that lie next to a suspect."""
        standing = sorted(self.reweighted)
        for row, is_exposed in zip(standing, self._exposed(standing, []), strict=True):
            if is_exposed or row in self._sampled:
                del self.reweighted[row]
        return [
            row for row in self._rows if row not in self._sampled and row not in self.reweighted
        ]

    def _exposed(self, rows: list[int], foreign: list[int]) -> np.ndarray:
        obstacles = self._suspect.union(foreign)
        shields = sorted(self._sampled.keys() - obstacles)
        if not shields:
            return np.ones(len(rows), bool)
        return geometry.exposed(
            self._points[rows], self._points[sorted(obstacles)], self._points[shields]
        )

    def _trusted(self) -> list[int]:
        return sorted(self._anchors.keys() - self._suspect)

    def _groups(self, stride: int) -> list[tuple[Mixture, list[int]]]:
        """Each mixture, with the pending rows that lie among its anchors and next to no other."""
        anchors, pending, groups = np.array(self._trusted(), int), self._pending(), []
        if not (anchors.size and pending):
            return []
        log_priors = self._log_priors(anchors.tolist(), anchors, stride)
        nearest = anchors[
            geometry.squared_distances(self._points[pending], self._points[anchors]).argmin(1)
        ]
        for mixture in mixtures(log_priors):
            members = anchors[mixture.members]
            rows = np.array(pending)[np.isin(nearest, members)]
            rows = rows[~self._exposed(rows.tolist(), np.setdiff1d(anchors, members).tolist())]
            order = geometry.in_neighbourhoods(self._points[rows], NEIGHBOURS)
            groups += (
                [(mixture._replace(members=members), rows[order].tolist())] if rows.size else []
            )
        return groups

    def _log_priors(self, rows: list[int], anchors: np.ndarray, stride: int) -> np.ndarray:
        positions = np.stack([self._anchors[anchor].positions[::stride] for anchor in anchors])
        return self.sampler.evaluator.varied_prior(self._hyper[rows], positions)

    def _choose(
        self,
        uncovered: list[int],
        groups: list[tuple[Mixture, list[int]]],
        failed: list[int],
        room: int,
    ) -> list[int] | None:
        """The next anchors; none if all seems covered, and None if pooling is hopeless."""
        most = min(room, max(2, len(self._anchors) // 2))
        taken = self._points[sorted(self._sampled)]
        chosen = (
            [uncovered[i] for i in geometry.spread_out(self._points[uncovered], taken, most)]
            if uncovered
            else []
        )
        tried = short = 0
        for mixture, rows in groups:
            rows = rows[:: max(1, len(rows) // SCREENED)]
            weights, ess = self._forecast(mixture, rows)
            lacking = ~(ess >= SCREENING_MARGIN * self.sampler.rule.effort) | np.isin(rows, failed)
            tried, short = tried + len(rows), short + lacking.sum()
            roots = np.sqrt(weights)
            while lacking.any() and len(chosen) < min(room, 2 * most):
                worst = np.where(lacking, np.nan_to_num(ess), np.inf).argmin()
                chosen.append(rows[worst])
                # Settings whose weights resemble the new anchor's will be served by it.
                lacking &= roots @ roots[worst] < 0.5
                lacking[worst] = False
        return None if len(self._anchors) >= 3 * FEW and short >= 0.95 * tried else chosen

    def _forecast(self, mixture: Mixture, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The weights of some rows, and the ESS that their anchors' efficiency promises."""
        log_priors = self._log_priors(rows, mixture.members, STRIDES[0])
        weights = weighted.by_anchor(log_priors - mixture.log_density)
        efficiency = np.array([self._anchors[anchor].efficiency for anchor in mixture.members])
        return weights.reshape(len(rows), -1), forecast_ess(weights, efficiency)

    def _pools(self, groups: list[tuple[Mixture, list[int]]]) -> list[tuple[Pool, list[int]]]:
        pools = []
        for mixture, rows in groups:
            anchors = [self._anchors[anchor] for anchor in mixture.members]
            with np.errstate(invalid="ignore"):
                pool = Pool(anchors, mixture)
            # A quantity that only some anchors leave undefined would be withheld for all.
            undefined = {np.isnan(anchor.fit.columns["median"]).tobytes() for anchor in anchors}
            pools += [] if pool.is_discordant or len(undefined) > 1 else [(pool, rows)]
        return pools

    def _spot_check(self, pools: list[tuple[Pool, list[int]]]) -> Iterator[Round]:
        """Both reweigh and sample the rows farthest from any anchor. Disagreement is suspect."""
        taken = self._points[sorted(self._sampled)]
        spots = [
            (pool, [rows[i] for i in geometry.spread_out(self._points[rows], taken, SPOT_CHECKS)])
            for pool, rows in pools
        ]
        rows = [row for _, each in spots for row in each]
        yield Round(self._anchor(rows).sample, spots)
        self._is_checked = True
        for row in rows:
            if row in self.reweighted and _disagree(self._sampled[row], self.reweighted[row]):
                self._suspect.add(row)
                self._is_checked = False


def _disagree(first: Fit, second: Fit) -> bool:
    pairs = [
        (
            np.array([first.evidence.log - second.evidence.log]),
            np.hypot(first.evidence.mcse, second.evidence.mcse),
        )
    ]
    for name, error in (("mean", "mcse"), ("sd", "sd_mcse"), ("median", "median_mcse")):
        if name in first.columns and name in second.columns:
            pairs.append(
                (
                    first.columns[name] - second.columns[name],
                    np.hypot(first.columns[error], second.columns[error]),
                )
            )
    limit = noise_multiple(sum(len(difference) for difference, _ in pairs), chance=0.001)
    return any(
        ((np.abs(difference) > limit * error) & (error > 0)).any() for difference, error in pairs
    )
