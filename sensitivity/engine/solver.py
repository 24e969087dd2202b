"""Compute the fits that are asked for, in rounds, pooling where that pays."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from priors.identity import digest
from priors.isolation import isolated
from runners.devices import Hardware
from runners.mapping import Backend, Task, progress_bar, run_all
from sensitivity.columns import OK
from sensitivity.engine.dispatch import Dispatcher
from sensitivity.engine.fit import Fit
from sensitivity.engine.journal import Entry, Journal
from sensitivity.engine.pool import Pool
from sensitivity.engine.pooling import Pooler, Round
from sensitivity.engine.sampling import Sampled
from sensitivity.engine.visits import Visits
from sensitivity.results.draws import DrawWriter
from sensitivity.stats.distance import Reference
from sensitivity.study.plan import Plan
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey, Structure

# Pooling starts at this many settings, and only if sampling them would take several calls.
LEAST_POOLED = 48
LEAST_POOLED_CALLS = 4

Job = tuple[Structure, Pooler | None, Iterator[Round]]


class Solver:
    """Keeps every fit in `fits`, the design's draws in `draws`, and in `positions` those of the
    fits listed in `featured`, which always get their own chains."""

    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        hardware: Hardware,
        journal: Journal | None,
        with_evidence: bool,
        progress: bool | None,
    ) -> None:
        self.plan, self.backend, self.journal = plan, backend, journal
        self.hardware = replace(hardware, tracing=isolated)
        self.with_evidence, self._progress = with_evidence, progress
        self.fits: dict[FitKey, Fit] = {}
        self.draws = DrawWriter()
        self.featured: set[FitKey] = set()
        self.positions: dict[FitKey, np.ndarray] = {}
        self._shown = {setting.fits[FULL] for setting in plan.settings}
        self._references: dict[Structure, Reference] = {}
        self._dispatchers: dict[Structure, Dispatcher] = {}
        self._poolers: dict[tuple[Structure, bytes], Pooler] = {}
        self._uncompared: list[FitKey] = []
        self._visits = Visits()
        self._failed: dict[FitKey, Fit] = {}

    def dispatcher(self, structure: Structure) -> Dispatcher:
        if structure not in self._dispatchers:
            options = (
                self.plan.study.run,
                self.with_evidence,
                self.backend,
                self.hardware,
                self.journal,
            )
            self._dispatchers[structure] = Dispatcher(structure, *options)
        return self._dispatchers[structure]

    def solve(self, keys: Iterable[FitKey]) -> None:
        """Add fits. Those of the first call, which is for the design, share the modes they find."""
        is_first = not self.fits
        self._solve(keys := list(dict.fromkeys(keys)))
        if is_first:
            self._share_modes(keys)

    def _solve(self, keys: list[FitKey]) -> None:
        wanted = _by_structure(key for key in keys if key not in self.fits)
        jobs = [job for structure, rows in wanted.items() for job in self._jobs(structure, rows)]
        with progress_bar(sum(map(len, wanted.values())), self._progress) as self._bar:
            for rounds in itertools.zip_longest(*(rounds for _, _, rounds in jobs)):
                busy = [(*job[:2], now) for job, now in zip(jobs, rounds, strict=True) if now]
                run_all(self.backend, self._tasks(busy))

    def _share_modes(self, keys: list[FitKey]) -> None:
        """Fit again the structures that have a mode which their chains were not started in.

        What one setting's chains found holds for the others. A setting that had failed stays so.
        """
        taught: set[Structure] = set()
        tasks = (
            self.dispatcher(s).learning(visited, partial(taught.add, s))
            for s in _by_structure(keys)
            if (visited := self._visits.for_structure(s))
        )
        run_all(self.backend, tasks)
        before = {key: self.fits.pop(key) for key in keys if key.structure in taught}
        self._failed = {key: fit for key, fit in before.items() if fit.trust[0] != OK}
        self._poolers = {k: pooler for k, pooler in self._poolers.items() if k[0] not in taught}
        if self.plan.settings[0].fits[FULL] in before.keys() - self._failed.keys():
            self._references.clear()
            self._uncompared = [key for key, fit in self.fits.items() if fit.slot]
            for dispatcher in self._dispatchers.values():
                dispatcher.use_base(None)
        self._solve(keys)

    def afresh(self, keys: Iterable[FitKey], purpose: str) -> dict[FitKey, Sampled]:
        """Fits from new chains, independent of every other."""
        results: dict[FitKey, Sampled] = {}

        def receiver(structure: Structure) -> Callable[[int, Sampled], None]:
            return lambda row, result: results.update({FitKey(structure, row): result})

        tasks = (
            self.dispatcher(s).sampling(rows, receiver(s), purpose)
            for s, rows in _by_structure(keys).items()
        )
        run_all(self.backend, itertools.chain.from_iterable(tasks))
        return results

    def _jobs(self, structure: Structure, rows: list[int]) -> Iterator[Job]:
        """Split rows into groups within which the likelihood cancels, and pool the large ones."""
        dispatcher, hyper = self.dispatcher(structure), structure.hyper
        sampler, evaluator = dispatcher.workshop.sampler, dispatcher.workshop.evaluator
        others = hyper[:, [name not in structure.model.prior_only for name in structure.names]]
        groups: dict[bytes, list[int]] = {}
        for row in rows:
            groups.setdefault(others[row].tobytes(), []).append(row)
        least = max(LEAST_POOLED, LEAST_POOLED_CALLS * dispatcher.width)
        may_pool = (
            self.plan.study.run.method == "auto"
            and self.plan.study.run.sampler == "mcmc"
            and evaluator.size
        )
        programs, unpooled = evaluator.programs(self.with_evidence), []
        for label, group in groups.items():
            if not (may_pool and len(group) >= least and Pooler.capacity_for(sampler) > 2):
                unpooled += group
                continue
            pooler, sampled = (
                self._poolers.setdefault((structure, label), Pooler(structure, sampler)),
                [],
            )
            if (journal := dispatcher.journal) is not None:
                places = [i for i, row in enumerate(group) if dispatcher.key(row) in journal]
                sampled = journal.first_anchors(digest(dispatcher.identity, hyper[group]), places)
            featured = [row for row in group if FitKey(structure, row) in self.featured]
            programs.append(evaluator.varied_prior.program)
            yield (
                structure,
                pooler,
                pooler.rounds(group, featured + [group[place] for place in sampled]),
            )
        for program in dict.fromkeys(programs):
            self.backend.prepare(program.compile)
        yield structure, None, iter([Round(sample=sorted(unpooled))])

    def _tasks(self, rounds: list[tuple[Structure, Pooler | None, Round]]) -> Iterator[Task]:
        # The groups of one structure share its calls, since they share its programs.
        owners: dict[Structure, dict[int, Pooler | None]] = {}
        for structure, pooler, now in rounds:
            owners.setdefault(structure, {}).update(dict.fromkeys(now.sample, pooler))
        for structure, each in owners.items():
            receive, rows = partial(self._sampled, structure, each), []
            for row in sorted(each):
                if fit := self._failed.get(FitKey(structure, row)):
                    receive(row, Sampled(fit))
                else:
                    rows.append(row)
            yield from self.dispatcher(structure).sampling(rows, receive)
        for structure, pooler, now in rounds:
            for pool, rows in now.reweigh:
                assert pooler is not None
                deliver = self._reweighted(pooler, pool, rows, is_check=bool(now.sample))
                yield from self.dispatcher(structure).reweighing(pool, rows, deliver)

    def _sampled(
        self, structure: Structure, owners: dict[int, Pooler | None], row: int, result: Sampled
    ) -> None:
        key, fit = FitKey(structure, row), result.fit
        self._record(key, fit)
        if (pooler := owners[row]) is not None:
            pooler.add_sampled(row, result)
        self._visits.add(key, result)
        if key in self.featured and result.positions is not None:
            self.positions[key] = result.positions
        if key not in self._shown or result.values is None:
            return
        fit.slot = self.draws.add(result.values)
        if key == self.plan.settings[0].fits[FULL]:
            self._set_base(key, result.values)
        # Chunks that left before the base arrived are compared here.
        self._uncompared += [] if "shift" in fit.columns else [key]
        while self._references and self._uncompared:
            late = self._uncompared.pop()
            slot = self.fits[late].slot
            assert slot is not None
            ascending = np.sort(self.draws.read(slot).reshape(slot.quantities, -1))
            columns = self.fits[late].columns
            columns |= self._references[late.structure].distances(columns, ascending)

    def _reweighted(
        self, pooler: Pooler, pool: Pool, rows: list[int], is_check: bool
    ) -> Callable[[int, Entry], None]:
        structure = pooler.structure
        is_shown = not is_check and any(FitKey(structure, row) in self._shown for row in rows)
        block = self.draws.add(pool.values) if is_shown else None

        def receive(row: int, entry: Entry) -> None:
            key, picks = FitKey(structure, row), entry.draws
            pooler.reweighted[row] = entry.fit
            if not is_check:
                self._record(key, entry.fit)
            if block is not None and picks is not None and key in self._shown:
                entry.fit.slot = self.draws.add_picks(block, picks)

        return receive

    def _set_base(self, key: FitKey, values: np.ndarray) -> None:
        """Give each structure the base's draws, in the order of its own quantities."""
        fit = self.fits[key]
        base = Reference.of(values, fit.columns)
        usable = {
            name: i
            for name, i in key.structure.quantities.items()
            if fit.flags.get(i, (OK,))[0] == OK
        }
        for structure in dict.fromkeys(shown.structure for shown in self._shown):
            self._references[structure] = base.take(
                np.array([usable.get(name, -1) for name in structure.quantities])
            )
            self.dispatcher(structure).use_base(self._references[structure])

    def _record(self, key: FitKey, fit: Fit) -> None:
        self._bar.update(key not in self.fits)
        self.fits[key] = fit


def _by_structure(keys: Iterable[FitKey]) -> dict[Structure, list[int]]:
    rows: dict[Structure, list[int]] = {}
    for key in dict.fromkeys(keys):
        rows.setdefault(key.structure, []).append(key.row)
    return rows
