"""Decide which settings get their own chains, and which are reweighted from those.

A `Pooler` looks after settings of one structure that differ only in their priors, so that the
likelihood cancels between them. It works in rounds, each of which depends only on finished ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from runners.arrays import Array, namespace
from runners.batches import fetch, widths
from runners.executables import upload
from runners.programs import portable
from sensitivity.columns import OK
from sensitivity.engine import geometry
from sensitivity.engine.fit import Fit, Fitted
from sensitivity.engine.grouping import capacity
from sensitivity.engine.pool import STRIDES, Anchor, Pool, by_anchor, forecast_ess
from sensitivity.engine.programs import Layout, Programs
from sensitivity.engine.spot_checks import SPOT_CHECKS, disagree
from sensitivity.results.draws import evenly
from sensitivity.stats.mixture import Mixture, mixtures
from sensitivity.study.structures import Structure

LEAST_CARD_ANCHORS = 16
MOST_ROUNDS = 16
SCREENED = 96
# A forecast ESS must pass by this factor, since the least of many noisy ESS estimates must pass.
SCREENING_MARGIN = 1.5
# Rows are put in an order in which each run of this many lies close together.
NEIGHBOURS = 16
# Fewer settings than this are quicker to sample than to plan another round for.
FEW = 8


@dataclass
class Round:
    """Rows to sample, and rows to reweigh from each pool."""

    sample: list[int] = field(default_factory=list)
    reweigh: list[tuple[Pool, list[int]]] = field(default_factory=list)

    @property
    def rows(self) -> list[int]:
        return [*self.sample, *(row for _, rows in self.reweigh for row in rows)]


class Pooler:
    def __init__(self, structure: Structure, programs: Programs, layout: Layout) -> None:
        self.structure, self.programs, self._on_card = structure, programs, layout.holds_draws
        self.reweighted: dict[int, Fit] = {}
        """The rows that stand as reweighted. A row leaves if a neighbour's chains later fail."""
        self._length, self.capacity = programs.draws, capacity(programs)
        self._rows: list[int] = []
        self._sampled: dict[int, Fit] = {}
        self._suspect: set[int] = set()
        self._anchors: dict[int, Anchor] = {}
        self._rates: dict[int, np.ndarray] = {}
        self._joining: set[int] = set()
        self._mixtures: dict[int, tuple[list[int], list[Mixture]]] = {}
        self._spots: list[int] = []
        self._is_checked = False

    def needs_all_of(self, row: int) -> bool:
        """Whether a row is sampled as an anchor, or as a check."""
        return row in self._joining or row in self._spots

    def add(self, row: int, result: Fitted, is_sampled: bool) -> None:
        if not is_sampled:
            if result.picks is not None:
                self.reweighted[row] = result.fit
            return
        fit = self._sampled[row] = result.fit
        # A mode that is too light to be drawn here may be heavy next door.
        if fit.trust[0] != OK or fit.outcome.modes > 1:
            self._suspect.add(row)
        elif row in self._joining and result.positions is not None and result.values is not None:
            positions = result.positions.reshape(-1, result.positions.shape[-1])
            values = result.values.reshape(len(result.values), -1)[: self.structure.estimated]
            kept = evenly(len(positions), self._length)
            # Thinning by a factor t takes t - 1 from the autocorrelation time, at most.
            ess = np.fmin.reduce(fit["ess"][~self.programs.is_passenger], initial=len(positions))
            efficiency = 1 / (self._length / ess + 1 - self._length / len(positions))
            self._anchors[row] = Anchor(
                fit, self._hyper[row], positions[kept], values[:, kept], efficiency
            )

    def rounds(self, rows: list[int], required: list[int]) -> Iterator[Round]:
        """Plan rounds until each of `rows` is sampled or reweighted.

        The first row and the `required` ones are always anchors.
        """
        self._rows = list(dict.fromkeys([*self._rows, *rows]))
        self._hyper = self.structure.hyper
        own = geometry.scaled(self._hyper[self._rows])
        self._points = np.zeros((len(self._hyper), own.shape[1]))
        self._points[self._rows] = own
        self._ranges = np.stack([self._hyper[self._rows].min(0), self._hyper[self._rows].max(0)])
        self._stretched, self._rates = self._points, {}
        first = [self._rows[0], *required]
        taken = np.flatnonzero(np.isin(self._rows, [*first, *self._sampled])).tolist()
        yield self._anchor([self._rows[i] for i in geometry.extremes(own, taken)] + first)

        failed: list[int] = []
        for remaining in reversed(range(MOST_ROUNDS)):
            self._stretch()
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
                if not self._is_checked:
                    continue
                pools = [
                    (pool, [r for r in rows if r not in self._sampled]) for pool, rows in pools
                ]
            yield Round(reweigh=[(pool, self._in_runs(rows)) for pool, rows in pools if rows])
            if not (
                failed := [row for row in self._pending() if row in covered]
            ) and covered >= set(pending):
                break
        while pending := self._pending():
            yield Round(sample=pending)

    def _stretch(self) -> None:
        """Measure distance by the sd of the log weights that a step would give each anchor's draws."""
        for row in self._anchors.keys() - self._rates.keys():
            anchor = self._anchors[row]
            hyper = np.vstack([anchor.hyper, geometry.nudged(anchor.hyper, self._ranges)])
            logs = self.programs.varied_prior(hyper, anchor.positions[:: STRIDES[0]])
            with np.errstate(invalid="ignore"):
                self._rates[row] = (logs[1:] - logs[0]).std(1) / geometry.NUDGE
        if rows := sorted(self._rates):
            rates = np.stack([self._rates[row] for row in rows])
            self._stretched = geometry.stretched(self._points, self._points[rows], rates)

    def _anchor(self, rows: list[int]) -> Round:
        rows = [row for row in dict.fromkeys(rows) if row not in self._sampled]
        room = max(0, self.capacity - len(self._anchors))
        if self._on_card and rows:
            # A card's idle lanes may as well sample more anchors, and save a round.
            spare = min(sum(widths(max(len(rows), LEAST_CARD_ANCHORS))), room) - len(rows)
            others = np.setdiff1d(self._rows, taken := [*rows, *self._sampled])
            rows += others[
                geometry.spread_out(self._stretched[others], self._stretched[taken], spare)
            ].tolist()
        self._joining.update(rows[:room])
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
        """Which rows lie next to a suspect, or next to an anchor of another mixture.

        What makes a setting fail need not move the posterior, so suspects are not on stretched axes.
        """
        shields = sorted(self._sampled.keys() - self._suspect.union(foreign))
        if not shields:
            return np.ones(len(rows), bool)
        near_suspect, near_foreign = (
            geometry.exposed(points[rows], points[sorted(obstacles)], points[shields])
            for points, obstacles in ((self._points, self._suspect), (self._stretched, foreign))
        )
        return near_suspect | near_foreign

    def _trusted(self) -> list[int]:
        return sorted(self._anchors.keys() - self._suspect)

    def _groups(self, stride: int) -> list[tuple[Mixture, list[int]]]:
        """Each mixture, with the pending rows that lie among its anchors and next to no other."""
        anchors, pending, groups = (
            np.array(self._trusted(), int),
            np.array(self._pending(), int),
            [],
        )
        if not (anchors.size and pending.size):
            return []
        if self._mixtures.get(stride, (None,))[0] != anchors.tolist():
            self._mixtures[stride] = (
                anchors.tolist(),
                mixtures(self._log_priors(anchors, anchors, stride)),
            )
        nearest = geometry.squared_distances(
            self._stretched[pending], self._stretched[anchors]
        ).argmin(1)
        for mixture in self._mixtures[stride][1]:
            members, rows = anchors[mixture.members], pending[np.isin(nearest, mixture.members)]
            rows = rows[~self._exposed(rows.tolist(), np.setdiff1d(anchors, members).tolist())]
            groups += [(mixture._replace(members=members), rows.tolist())] if rows.size else []
        return groups

    def _log_priors(self, rows: np.ndarray, anchors: np.ndarray, stride: int) -> Array:
        positions = np.stack([self._anchors[anchor].positions[::stride] for anchor in anchors])
        if (exact := self.programs.exact).holds_draws:
            positions = upload(positions, exact.device)
        return self.programs.varied_prior(self._hyper[rows], positions)

    def _choose(
        self,
        uncovered: list[int],
        groups: list[tuple[Mixture, list[int]]],
        failed: list[int],
        room: int,
    ) -> list[int] | None:
        """The next anchors; none if all seems covered, and None if pooling is hopeless."""
        most = min(room, max(2, len(self._anchors) // 2))
        taken = self._stretched[sorted(self._sampled)]
        chosen = (
            [uncovered[i] for i in geometry.spread_out(self._stretched[uncovered], taken, most)]
            if uncovered
            else []
        )
        tried = short = 0
        for mixture, rows in groups:
            # The farthest from any anchor are the likeliest to be short; the rest stand for all.
            far = geometry.spread_out(self._stretched[rows], taken, SCREENED // 2)
            even = np.linspace(0, len(rows) - 1, SCREENED // 2).astype(int)
            rows = [rows[i] for i in np.union1d(far, even)]
            overlap, ess = self._forecast(mixture, rows)
            lacking = ~(ess >= SCREENING_MARGIN * self.programs.rule.effort) | np.isin(rows, failed)
            tried, short = tried + len(rows), short + lacking.sum()
            while lacking.any() and len(chosen) < min(room, 2 * most):
                worst = np.where(lacking, np.nan_to_num(ess), np.inf).argmin()
                chosen.append(rows[worst])
                # Settings whose weights resemble the new anchor's will be served by it.
                lacking &= overlap[worst] < 0.5
                lacking[worst] = False
        return None if len(self._anchors) >= 3 * FEW and short >= 0.95 * tried else chosen

    def _forecast(self, mixture: Mixture, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """How alike some rows' weights are, and the ESS that their anchors' efficiency promises."""
        filled = np.resize(rows, SCREENED if self.programs.exact.holds_draws else len(rows))
        log_priors = self._log_priors(filled, mixture.members, STRIDES[0])
        efficiency = np.array([self._anchors[anchor].efficiency for anchor in mixture.members])
        with np.errstate(invalid="ignore"):
            overlap, ess = fetch(_forecast(log_priors, mixture.log_density, efficiency))
        return overlap[: len(rows), : len(rows)], ess[: len(rows)]

    def _pools(self, groups: list[tuple[Mixture, list[int]]]) -> list[tuple[Pool, list[int]]]:
        pools = []
        for mixture, rows in groups:
            anchors = [self._anchors[anchor] for anchor in mixture.members]
            with np.errstate(invalid="ignore"):
                pool = Pool(anchors, mixture, len(rows))
            # A quantity that only some anchors leave undefined would be withheld for all.
            undefined = {np.isnan(anchor.fit["median"]).tobytes() for anchor in anchors}
            pools += [] if pool.is_discordant or len(undefined) > 1 else [(pool, rows)]
        return pools

    def _in_runs(self, rows: list[int]) -> list[int]:
        if self._on_card:
            return rows
        return [rows[i] for i in geometry.in_neighbourhoods(self._stretched[rows], NEIGHBOURS)]

    def _spot_check(self, pools: list[tuple[Pool, list[int]]]) -> Iterator[Round]:
        """Both reweigh and sample the rows farthest from any anchor. Disagreement is suspect."""
        taken = self._points[sorted(self._sampled)]
        spots = [
            (pool, [rows[i] for i in geometry.spread_out(self._points[rows], taken, SPOT_CHECKS)])
            for pool, rows in pools
        ]
        rows = self._spots = [row for _, each in spots for row in each]
        yield Round(rows, spots)
        self._is_checked = self._suspect.isdisjoint(rows)
        for row in rows:
            if row in self.reweighted and disagree(self._sampled[row], self.reweighted[row]):
                self._suspect.add(row)
                self._is_checked = False


@portable
def _forecast(log_priors: Array, log_density: Array, efficiency: Array) -> tuple[Array, Array]:
    weights = by_anchor(log_priors - log_density)
    roots = namespace(weights).sqrt(weights.reshape(len(weights), -1))
    return roots @ roots.T, forecast_ess(weights, efficiency)
