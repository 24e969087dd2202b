"""Schedulers whose work can be kept, and that go on from kept work."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from priors.standardising.model import Standardised
from runners.mapping import Task
from runners.scouting import Scout
from runners.starts import Summits
from sensitivity.engine.chunks import Chunker
from sensitivity.engine.finished import Finished, Pooled, Work
from sensitivity.engine.fit import Fitted
from sensitivity.engine.grouping import by_likelihood
from sensitivity.engine.pooling import Pooler, Round
from sensitivity.engine.programs import Job, Programs
from sensitivity.engine.scheduler import NOT_TRIED, ONLY_ESTIMATES, USUAL_GRADIENTS, Scheduler
from sensitivity.results.draws import COPIED_AT_ONCE, Draws
from sensitivity.study.extension import ExtendedPlan
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey
from sensitivity.study.twins import Twin

# Old anchors may take this share of a pool's room. The rest is for where the new settings lie.
OLD_ANCHORS_SHARE = 2 / 3


class Keeping(Scheduler):
    def afresh(self, keys: Iterable[FitKey], purpose: str) -> dict[FitKey, Fitted]:
        keys, notes = list(keys), self.store.notes
        new = super().afresh((key for key in keys if (purpose, key) not in notes), purpose)
        for key, each in new.items():
            notes[purpose, key] = Fitted(each.fit) if purpose in ONLY_ESTIMATES else each
        return {key: notes[purpose, key] for key in keys}

    def finished(self, checked: list[int]) -> Finished:
        store = self.store
        structures = dict.fromkeys(key.structure for key in store.fits)
        work = {structure: Work(self.chunker(structure).learnt) for structure in structures}
        for name, known in (
            ("fits", store.fits),
            ("positions", store.positions),
            ("ends", self._ends.by_fit),
        ):
            for key, value in known.items():
                getattr(work[key.structure], name)[key.row] = value
        for (purpose, key), note in store.notes.items():
            if key.structure in work:
                work[key.structure].notes[purpose, key.row] = note
        for (structure, _), pooler in self._poolers.items():
            work[structure].pools.append(_Repooler.knowledge_of(pooler))
        programs = {structure: self.programs(structure) for structure in work}
        return Finished(self.plan, checked, self._options[3], programs, work)


class Extending(Keeping):
    """Takes over a finished run's fits, so that only the others are made."""

    plan: ExtendedPlan
    is_intact = True
    """False if old settings get other fits: after a new mode, or where they were never tried."""

    def take_over(self, finished: Finished, draws: Draws) -> None:
        store, work = self.store, finished.work()
        for name, vector in draws.vectors.items():
            # The fits' slots then hold for this copy too.
            for start in range(0, vector.size, COPIED_AT_ONCE):
                part = slice(start, min(start + COPIED_AT_ONCE, vector.size))
                store.draws.vectors[name].append(draws.part(name, part))
        self._is_first, donors = True, list[Twin]()
        for twin in self.plan.twins:
            if twin.new not in self._chunkers and self._take_programs(
                finished, twin, work[twin.old]
            ):
                donors.append(twin)
        if self._reacher is not None:
            self._reacher.add_base()
        designed = {key for setting in finished.plan.settings for key in setting.needs()}
        shown = {setting.fits[FULL] for setting in finished.plan.settings}
        for twin in self.plan.twins:
            own = work[twin.old]
            keys = _keys(twin, {*own.fits, *(row for _, row in own.notes)})
            fitted = {
                row: key
                for row, key in keys.items()
                if row in own.fits and own.fits[row].outcome.fault != NOT_TRIED
                # A search's fits kept no draws.
                if key not in store.shown or FitKey(twin.old, row) in shown
                if key not in store.featured or FitKey(twin.old, row) in designed
            }
            self.is_intact &= all(fit.outcome.fault != NOT_TRIED for fit in own.fits.values())
            store.fits |= {key: own.fits[row] for row, key in fitted.items()}
            if any(twin is donor for donor in donors):
                self._take_positions(twin, own, keys, fitted)
        if (base := store.fits[store.base]).slot is not None:
            store.set_references(base)

    def solve(self, keys: Iterable[FitKey]) -> None:
        """The first call is for the design. Modes that its new fits find hold for the old ones too."""
        store, keys = self.store, list(dict.fromkeys(keys))
        is_first, self._is_first = self._is_first, False
        new = sum(key not in store.fits for key in keys)
        if is_first and not self._keeps_going:
            base = store.fits[store.base]
            gradients = base.outcome.gradients or USUAL_GRADIENTS
            self._has_stopped = self._is_too_dear(base, new, gradients)
        self._solve(keys)
        if is_first and new and not self._has_stopped and self._learn_modes(keys):
            self.is_intact, designed = False, set(keys)
            store.fits = {key: fit for key, fit in store.fits.items() if key in designed}
            store.notes.clear()
            self._poolers.clear()
            self._solve(keys)

    def _take_programs(self, finished: Finished, twin: Twin, work: Work) -> bool:
        """Go on in the old coordinates, with the old modes. False if they do not suit the twin."""
        run, with_evidence, _, hardware, _ = self._options
        old, plan = finished.jobs[twin.old], self.plan
        job = Job.of(twin.new, run, with_evidence, not plan.is_alone)
        if (model := old.model if twin.is_same else _in_coordinates(twin, old, job)) is None:
            return False
        count = max(old.count, job.count - len(twin.rows))
        programs = finished.programs.get(twin.old)
        if not (programs and twin.is_same and (count, hardware) == (old.count, finished.hardware)):
            landmarks = _carried(twin, old.landmarks)
            programs = Programs(
                replace(job, model=model, landmarks=landmarks, count=count), hardware
            )
        chunker = self._chunkers[twin.new] = _Rechunker(twin.new, *self._options, programs=programs)
        if work.learnt is not None:
            chunker.learnt = work.learnt._replace(hyper=_carried(twin, work.learnt.hyper))
        known = {twin.new.vectors[row] for row in twin.rows.values()}
        chunker.unscouted = job.landmarks[[tuple(x) not in known for x in job.landmarks.tolist()]]
        return True

    def _take_positions(
        self, twin: Twin, work: Work, keys: dict[int, FitKey], fitted: dict[int, FitKey]
    ) -> None:
        """And all else that is in the old coordinates."""
        store, chunker = self.store, self.chunker(twin.new)
        store.positions |= {fitted[row]: x for row, x in work.positions.items() if row in fitted}
        self._ends.by_fit |= {fitted[row]: x for row, x in work.ends.items() if row in fitted}
        if twin.is_same:
            store.notes |= {(purpose, keys[row]): x for (purpose, row), x in work.notes.items()}
        for known in work.pools:
            pooler = _Repooler(twin.new, chunker.programs, chunker.layout)
            rows = pooler.take_over(known, fitted, work)
            if len(groups := by_likelihood(twin.new, rows)) == 1:
                self._poolers[twin.new, next(iter(groups))] = pooler


def _keys(twin: Twin, rows: set[int]) -> dict[int, FitKey]:
    """The new key of each of the old rows that has one. Those of searches are registered now."""
    keys = {old: FitKey(twin.new, new) for old, new in twin.rows.items()}
    if set(twin.old.names) <= set(twin.new.names):
        for row in sorted(rows - keys.keys()):
            keys[row] = twin.new.fit_at(twin.values_at(np.array(twin.old.vectors[row])))
        twin.new.inspect()
    return keys


def _carried(twin: Twin, hyper: np.ndarray) -> np.ndarray:
    """Rows of the old structure's hyperparameters, as the new one's."""
    rows = [[values[name] for name in twin.new.names] for values in map(twin.values_at, hyper)]
    return np.array(rows, float).reshape(len(hyper), len(twin.new.names))


def _in_coordinates(twin: Twin, old: Job, new: Job) -> Any:
    """The new model, in the coordinates that the old one was sampled in; None if it has others."""
    before, after = old.model, new.model
    if not (isinstance(before, Standardised) and isinstance(after, Standardised)):
        return after if type(before) is type(after) else None
    # The first array has the base's hyperparameters.
    if [x.shape for x in before.arrays[1:]] != [x.shape for x in after.arrays[1:]]:
        return None
    model = after.with_arrays([after.reference, *before.arrays[1:]])
    return model if twin.agrees(before, model) else None  # type: ignore[arg-type]


class _Rechunker(Chunker):
    """Its programs scout under the old settings, so that the modes which they miss are news."""

    unscouted: np.ndarray
    """The extremes among the new settings."""

    def learning(self, visited: Summits) -> Task:
        return Task(_further_modes, (self._shared, self.learnt, self.unscouted), [visited], self)


def _further_modes(
    programs: Programs, learnt: Summits | None, unscouted: np.ndarray, visited: Sequence[Summits]
) -> Summits:
    """All the modes that scouting missed, if any of them is new; and otherwise none."""
    places = visited[0]
    if len(unscouted):
        places = places.joined(Scout(programs.kernels, unscouted).summits())
    found = programs.scout.unknown(places, learnt)
    return learnt.joined(found) if learnt is not None and len(found.positions) else found


class _Repooler(Pooler):
    """Old reweighted settings become no anchors. They are sampled only if a neighbour fails."""

    _settled: frozenset[int] = frozenset()

    @staticmethod
    def knowledge_of(pooler: Pooler) -> Pooled:
        sampled, reweighted = list(pooler._sampled), list(pooler.reweighted)
        return Pooled(sorted(sampled), pooler._suspect, pooler._anchors, sorted(reweighted))

    def take_over(self, known: Pooled, keys: dict[int, FitKey], work: Work) -> list[int]:
        """Returns the rows. Those without `keys` are forgotten."""
        self._sampled = {keys[row].row: work.fits[row] for row in known.sampled if row in keys}
        self.reweighted = {keys[row].row: work.fits[row] for row in known.reweighted if row in keys}
        self._suspect = {keys[row].row for row in known.suspect if row in keys}
        anchors = sorted(known.anchors.keys() & keys)
        if len(anchors) > (most := max(1, int(OLD_ANCHORS_SHARE * self.capacity))):
            anchors = [anchors[i * len(anchors) // most] for i in range(most)]
        for row in anchors:
            self._anchors[keys[row].row] = replace(known.anchors[row], hyper=keys[row].hyper)
        self._settled = frozenset(self.reweighted)
        self._rows = list(dict.fromkeys([*self._sampled, *self.reweighted]))
        return self._rows

    def _anchor(self, rows: list[int]) -> Round:
        standing = self._settled & self.reweighted.keys()
        return super()._anchor([row for row in rows if row not in standing])
