"""Decide which fits the given draws can stand in for, and make those."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from sensitivity.columns import OK
from sensitivity.engine.chunks import Chunk, Chunker
from sensitivity.engine.fit import Fitted
from sensitivity.engine.given import reweighting
from sensitivity.engine.given.base import GivenBase
from sensitivity.engine.given.carrying import Carrier, obstacle
from sensitivity.engine.given.reweighting import GivenPool
from sensitivity.engine.given.vetting import Survey
from sensitivity.engine.grouping import by_likelihood, least_pooled
from sensitivity.engine.pool import Pool
from sensitivity.engine.store import Store
from sensitivity.engine.tasks import values_at
from sensitivity.results.draws import Slot
from sensitivity.study.given import Given
from sensitivity.study.spec import RunOptions
from sensitivity.study.structures import FitKey, Structure

OTHER_MODES = "the model has a second mode, which they do not visit"
NO_OVERLAP = "hardly any are possible under it"

Results = Callable[[list[Chunk]], Iterator[tuple[Pool | None, FitKey, Fitted]]]
Reached = tuple[FitKey, Fitted, GivenPool | None]


class Reacher:
    """Under the method "reweight" it answers for every fit, and marks those out of reach."""

    def __init__(
        self,
        given: Given,
        run: RunOptions,
        store: Store,
        chunker: Callable[[Structure], Chunker],
        results: Results,
    ) -> None:
        self._given, self._run, self._store = given, run, store
        self._chunker, self._results = chunker, results
        self._never_samples = run.method == "reweight"
        self._carriers: dict[Structure, Carrier] = {}

    def add_base(self) -> Fitted:
        """Check the draws, and make them the base. That is done again when a mode is learnt."""
        key, chunker = self._store.base, self._chunker(self._store.base.structure)
        self._base = GivenBase(self._given, key, chunker.programs, self._run, chunker.learnt)
        self._surveys = {key.structure: self._base.survey}
        self._own_pool: GivenPool | None = None
        """The base's, once some setting has needed it."""
        self._block: Slot | None = None
        chunker.start = self._base.survey and self._base.survey.start
        self._store.add(key, self._base.fitted)
        return self._base.fitted

    def add(self, structure: Structure, rows: list[int]) -> Iterator[int]:
        """Store the fits of those rows that need no chains. It yields each as it is done."""
        store, latest, block = self._store, None, None
        for key, result, pool in self.reached(structure, rows, store.featured):
            if pool is not None and key in store.shown and result.picks is not None:
                if pool is self._own_pool:
                    block = self._block = self._block or store.draws.add(pool.values)
                elif pool is not latest:
                    block = store.draws.add(pool.values)
                latest = pool
            store.add(key, result, block)
            yield key.row

    def reached(
        self, structure: Structure, rows: list[int], located: set[FitKey]
    ) -> Iterator[Reached]:
        """The fits that need no chains, with their pools. Those that are `located` get positions."""
        is_trusted = self._base.fitted.fit.trust[0] == OK and self._run.method == "auto"
        is_exact = not structure.model.size and not self._given.is_alone
        if is_exact or not (is_trusted or self._never_samples):
            return
        for group in by_likelihood(structure, rows).values():
            pool = self._pool(FitKey(structure, group[0]))
            if isinstance(pool, str):
                found = self._marked(structure, group if self._never_samples else [], pool)
            else:
                found = self._weighed(structure, group, pool)
            for key, result, source in found:
                result = result._replace(
                    fit=replace(result.fit, offset=self._base.fitted.fit.offset)
                )
                if source is not None and result.picks is not None and key in located:
                    result = reweighting.with_positions(result, source)
                yield key, result, source

    def _pool(self, key: FitKey) -> GivenPool | str:
        """For this fit and those that share its likelihood; or else why there is none."""
        base, structure = self._base, key.structure
        if fault := base.fitted.fit.outcome.fault:
            return fault
        pool: GivenPool | None
        if (
            structure is base.key.structure
            and len(by_likelihood(structure, [base.key.row, key.row])) == 1
        ):
            pool = self._own_pool = base.pool
        elif fault := obstacle(base.key.structure, structure):
            return fault
        else:
            programs = self._chunker(structure).programs
            carrier = self._carriers.setdefault(
                structure, Carrier(structure, programs, programs.model)
            )
            if (pool := base.carried(structure, programs, carrier, key.hyper)) is None:
                return NO_OVERLAP
        return OTHER_MODES if self._has_other_modes(key, pool) else pool

    def _has_other_modes(self, key: FitKey, pool: GivenPool) -> bool:
        if self._given.is_alone:
            return False
        if (survey := self._surveys.get(key.structure)) is None:
            chunker, points = self._chunker(key.structure), pool.positions[np.isfinite(pool.below)]
            with np.errstate(all="ignore"):
                survey = Survey(chunker.programs, key.hyper, points, chunker.learnt)
            self._surveys[key.structure] = survey
        return bool(survey.has_other_modes)

    def _marked(self, structure: Structure, rows: list[int], fault: str) -> Iterator[Reached]:
        fit = reweighting.out_of_reach(len(structure.quantities), fault)
        return ((FitKey(structure, row), Fitted(fit), None) for row in rows)

    def _weighed(self, structure: Structure, rows: list[int], pool: GivenPool) -> Iterator[Reached]:
        chunker, reference = self._chunker(structure), self._store.references.get(structure)
        short: dict[FitKey, Fitted] = {}
        for _, key, result in self._results(list(chunker.reweighing(pool, rows, reference))):
            if self._stands(result):
                yield key, result, pool
            else:
                short[key] = result
        # Many settings are served more cheaply by a few anchors of their own.
        is_few = self._never_samples or len(short) < least_pooled(chunker.programs, chunker.layout)
        if is_few and pool is self._own_pool and not self._given.is_alone:
            rows = sorted(
                k.row for k, each in short.items() if reweighting.may_be_matched(each.fit)
            )
            chunks = (
                list(chunker.matching(pool, self._base.heights, rows, reference)) if rows else []
            )
            for _, key, result in self._results(chunks):
                if result.positions is not None and self._stands(result):
                    values = values_at(chunker.programs, key.hyper, result.positions)
                    yield key, result._replace(values=values), None
                    del short[key]
        for key, result in short.items() if self._never_samples else ():
            yield key, result, None

    def _stands(self, result: Fitted) -> bool:
        fit = result.fit
        return not fit.outcome.fault and (self._never_samples or fit.trust[0] == OK)
