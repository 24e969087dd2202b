"""Schedule the fits of a plan in rounds and chunks, and collect them."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from functools import partial

import numpy as np

from runners.devices import Hardware
from runners.mapping import Backend, Task, progress_bar, run_all
from sensitivity.columns import OK
from sensitivity.engine.fit import Fit
from sensitivity.engine.pooling import Pooler, Round
from sensitivity.engine.reweighting import Reweighted
from sensitivity.engine.pool import Pool
from sensitivity.engine.sampling import Sampled
from sensitivity.engine.workshop import Workshop
from sensitivity.results.draws import DrawWriter
from sensitivity.stats.distance import Reference
from sensitivity.stats.quality import Rule
from sensitivity.study.plan import Plan
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey, Structure

# Several calls' worth of settings share a chunk, but a large design still makes this many chunks.
LEAST_CHUNKS = 16
MOST_CALLS_PER_CHUNK = 4
MOST_TILES_PER_CHUNK = 16
# Pooling starts at this many settings, and only if sampling them would take several calls.
LEAST_POOLED = 48
LEAST_POOLED_CALLS = 4
# The errors of quantiles are measured in full for about this many reweighted settings.
MEASURED_SETTINGS = 64

Job = tuple[Structure, Pooler | None, Iterator[Round]]


class Solver:
    """Computes fits on request, and keeps them in `fits`."""

    def __init__(
        self,
        plan: Plan,
        hardware: Hardware,
        backend: Backend,
        with_evidence: bool,
        progress: bool | None,
    ) -> None:
        run = plan.study.run
        self.plan, self.hardware, self.backend = plan, hardware, backend
        self.with_evidence, self._progress = with_evidence, progress
        self.rule = Rule(run.ess, run.interval, run.mass)
        self.draws = DrawWriter()
        self.fits: dict[FitKey, Fit] = {}
        self._base_key = plan.settings[0].fits[FULL]
        self._base: Reference | None = None
        self._references: dict[Structure, Reference] = {}
        self._workshops: dict[Structure, Workshop] = {}
        self._poolers: dict[tuple[Structure, bytes], Pooler] = {}
        self._uncompared: list[FitKey] = []

    def solve(self, keys: Iterable[FitKey]) -> None:
        wanted: dict[Structure, list[int]] = {}
        for key in dict.fromkeys(keys):
            if key not in self.fits:
                wanted.setdefault(key.structure, []).append(key.row)
        jobs = [job for structure, rows in wanted.items() for job in self._jobs(structure, rows)]
        with progress_bar(sum(map(len, wanted.values())), self._progress) as self._bar:
            for rounds in itertools.zip_longest(*(rounds for _, _, rounds in jobs)):
                busy = [
                    (*job[:2], now)
                    for job, now in zip(jobs, rounds, strict=True)
                    if now is not None
                ]
                run_all(self.backend, self._tasks(busy))

    def workshop(self, structure: Structure) -> Workshop:
        if structure not in self._workshops:
            self._workshops[structure] = Workshop(
                structure, self.rule, self.hardware, self.with_evidence
            )
        return self._workshops[structure]

    def _jobs(self, structure: Structure, rows: list[int]) -> Iterator[Job]:
        """Split rows into groups within which the likelihood cancels, and pool the large ones."""
        workshop = self.workshop(structure)
        evaluator, unpooled = workshop.evaluator, []
        others = structure.hyper[
            :, [name not in structure.audit.prior_only for name in structure.names]
        ]
        groups: dict[bytes, list[int]] = {}
        for row in rows:
            groups.setdefault(others[row].tobytes(), []).append(row)
        least = max(LEAST_POOLED, LEAST_POOLED_CALLS * evaluator.sampler.width)
        may_pool = self.plan.study.run.method == "auto" and evaluator.size
        programs = evaluator.programs(self.with_evidence)
        for label, group in groups.items():
            if may_pool and len(group) >= least and (structure, label) not in self._poolers:
                self._poolers[structure, label] = Pooler(structure, workshop.sampler)
            pooler = self._poolers.get((structure, label))
            if pooler is not None and pooler.capacity > 2:
                programs.append(evaluator.varied_prior)
                yield structure, pooler, pooler.rounds(group)
            else:
                unpooled += group
        for program in dict.fromkeys(programs):
            self.backend.prepare(program.compile)
        yield structure, None, iter([Round(sample=sorted(unpooled))])

    def _reference(self, structure: Structure) -> Reference | None:
        """The base's draws in the order of a structure's quantities, once the base is done."""
        if self._base is None or not structure.reported:
            return None
        if structure not in self._references:
            rows = {name: i for i, name in enumerate(self._base_key.structure.quantity_names())}
            order = np.array([rows.get(name, -1) for name in structure.quantity_names()])
            self._references[structure] = self._base.take(order)
        return self._references[structure]

    def _tasks(self, rounds: list[tuple[Structure, Pooler | None, Round]]) -> Iterator[Task]:
        # The groups of one structure share its calls, since they share its programs.
        owners: dict[Structure, dict[int, Pooler | None]] = {}
        for structure, pooler, now in rounds:
            owners.setdefault(structure, {}).update(dict.fromkeys(now.sample, pooler))
        for structure, each in owners.items():
            yield from self._sampling(structure, each)
        for structure, pooler, now in rounds:
            for pool, rows in now.reweigh:
                assert pooler is not None
                yield from self._reweighing(
                    structure, pooler, pool, rows, is_check=bool(now.sample)
                )

    def _sampling(self, structure: Structure, owners: dict[int, Pooler | None]) -> Iterator[Task]:
        workshop, hyper, rows = self.workshop(structure), structure.hyper, sorted(owners)
        width, most = workshop.evaluator.sampler.width, workshop.evaluator.most_settings
        size = width * int(
            np.clip(min(len(rows) // LEAST_CHUNKS, most) // width, 1, MOST_CALLS_PER_CHUNK)
        )
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            seeds = [structure.seed(self.plan.study.run.seed, hyper[row]) for row in chunk]
            arguments = (workshop, hyper[chunk], seeds, self._reference(structure))
            yield Task(Workshop.sample, arguments, partial(self._collect, structure, chunk, owners))

    def _reweighing(
        self, structure: Structure, pooler: Pooler, pool: Pool, rows: list[int], is_check: bool
    ) -> Iterator[Task]:
        workshop, hyper = self.workshop(structure), structure.hyper
        width = workshop.evaluator.varied_prior.width
        size = width * int(np.clip(len(rows) // LEAST_CHUNKS // width, 1, MOST_TILES_PER_CHUNK))
        alike = max(1, len(rows) // MEASURED_SETTINGS)
        block = self.draws.add(pool.values) if structure.reported and not is_check else None

        def collect(chunk: list[int], future: Future[list[Reweighted | None]]) -> None:
            for row, result in zip(chunk, future.result(), strict=True):
                if result is not None:
                    pooler.reweighted[row] = result.fit
                if result is not None and not is_check:
                    result.fit.slot = block and self.draws.add_picks(block, result.picks)
                    self._record(FitKey(structure, row), result.fit)

        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            arguments = (workshop, pool, hyper[chunk], self._reference(structure), alike)
            yield Task(Workshop.reweigh, arguments, partial(collect, chunk))

    def _collect(
        self,
        structure: Structure,
        rows: list[int],
        owners: dict[int, Pooler | None],
        future: Future[list[Sampled]],
    ) -> None:
        for row, result in zip(rows, future.result(), strict=True):
            key, fit = FitKey(structure, row), result.fit
            self._record(key, fit)
            if (pooler := owners[row]) is not None:
                pooler.add_sampled(row, result)
            if structure.reported and result.values is not None:
                fit.slot = self.draws.add(result.values)
                self._uncompared += [] if "shift" in fit.columns else [key]
                if key == self._base_key:
                    usable = [fit.flags.get(i, (OK,))[0] == OK for i in range(len(result.values))]
                    order = np.where(usable, np.arange(len(usable)), -1)
                    self._base = Reference.of(result.values, fit.columns).take(order)
        # Chunks that left before the base arrived are compared here.
        while self._base is not None and self._uncompared:
            key = self._uncompared.pop()
            fit, reference = self.fits[key], self._reference(key.structure)
            assert fit.slot is not None and reference is not None
            fit.compare(self.draws.read(fit.slot), reference)

    def _record(self, key: FitKey, fit: Fit) -> None:
        self._bar.update(key not in self.fits)
        self.fits[key] = fit
