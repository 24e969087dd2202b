"""Schedule the fits of a plan in chunks, and collect them."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from functools import partial

import numpy as np

from runners.devices import Hardware
from runners.mapping import Backend, Task, progress_bar, run_all
from sensitivity.columns import OK
from sensitivity.engine.fit import Fit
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
        self._uncompared: list[FitKey] = []

    def solve(self, keys: Iterable[FitKey]) -> None:
        wanted: dict[Structure, list[int]] = {}
        for key in dict.fromkeys(keys):
            if key not in self.fits:
                wanted.setdefault(key.structure, []).append(key.row)
        with progress_bar(sum(map(len, wanted.values())), self._progress) as self._bar:
            tasks = (
                t for structure, rows in wanted.items() for t in self._sampling(structure, rows)
            )
            run_all(self.backend, tasks)

    def workshop(self, structure: Structure) -> Workshop:
        if structure not in self._workshops:
            workshop = Workshop(structure, self.rule, self.hardware, self.with_evidence)
            self._workshops[structure] = workshop
            for program in workshop.evaluator.programs(self.with_evidence):
                self.backend.prepare(program.compile)
        return self._workshops[structure]

    def _reference(self, structure: Structure) -> Reference | None:
        """The base's draws in the order of a structure's quantities, once the base is done."""
        if self._base is None or not structure.reported:
            return None
        if structure not in self._references:
            rows = {name: i for i, name in enumerate(self._base_key.structure.quantity_names())}
            order = np.array([rows.get(name, -1) for name in structure.quantity_names()])
            self._references[structure] = self._base.take(order)
        return self._references[structure]

    def _sampling(self, structure: Structure, rows: list[int]) -> Iterator[Task]:
        workshop, hyper = self.workshop(structure), structure.hyper
        width, most = workshop.evaluator.sampler.width, workshop.evaluator.most_settings
        calls = min(len(rows) // LEAST_CHUNKS, most) // width
        size = width * int(np.clip(calls, 1, MOST_CALLS_PER_CHUNK))
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            seeds = [structure.seed(self.plan.study.run.seed, hyper[row]) for row in chunk]
            arguments = (workshop, hyper[chunk], seeds, self._reference(structure))
            keys = [FitKey(structure, row) for row in chunk]
            yield Task(Workshop.sample, arguments, partial(self._collect, keys))

    def _collect(self, keys: list[FitKey], future: Future[list[Sampled]]) -> None:
        for key, result in zip(keys, future.result(), strict=True):
            fit = self.fits[key] = result.fit
            if key.structure.reported and result.values is not None:
                fit.slot = self.draws.add(result.values)
                self._uncompared += [] if "shift" in fit.columns else [key]
                if key == self._base_key:
                    usable = [fit.flags.get(i, (OK,))[0] == OK for i in range(len(result.values))]
                    rows = np.where(usable, np.arange(len(usable)), -1)
                    self._base = Reference.of(result.values, fit.columns).take(rows)
        # Chunks that left before the base arrived are compared here.
        while self._base is not None and self._uncompared:
            key = self._uncompared.pop()
            fit, reference = self.fits[key], self._reference(key.structure)
            assert fit.slot is not None and reference is not None
            fit.compare(self.draws.read(fit.slot), reference)
        self._bar.update(len(keys))
