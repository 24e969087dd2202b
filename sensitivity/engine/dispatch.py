"""Cut one structure's work into tasks, and see each through the journal, retries and failure."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from priors.errors import first_line
from priors.identity import digest
from priors.isolation import MODEL_LOCK
from runners.chains import Outcome
from runners.devices import Hardware
from runners.mapping import Backend, Task, outcome_of
from runners.starts import Summits
from sensitivity.columns import DISTANCES
from sensitivity.engine.fit import Fit
from sensitivity.engine.journal import Entry, Journal
from sensitivity.engine.pool import Pool
from sensitivity.engine.pooling import NEIGHBOURS
from sensitivity.engine.sampling import Sampled
from sensitivity.engine.workshop import Blueprint, Workshop
from sensitivity.stats.distance import Reference
from sensitivity.study.spec import RunOptions
from sensitivity.study.structures import Structure

# Several calls' worth of settings share a chunk, but a large design still makes this many chunks.
LEAST_CHUNKS = 16
MOST_CALLS_PER_CHUNK = 2
MOST_RUNS_PER_CHUNK = 16
# The errors of quantiles are measured in full for about this many reweighted settings.
MEASURED_SETTINGS = 64
RETRIES = 2


class Dispatcher:
    def __init__(
        self,
        structure: Structure,
        run: RunOptions,
        with_evidence: bool,
        backend: Backend,
        hardware: Hardware,
        journal: Journal | None,
    ) -> None:
        self.structure, self.backend, self._journal, self._seed = (
            structure,
            backend,
            journal,
            run.seed,
        )
        self.workshop = Workshop(Blueprint.of(structure, run, with_evidence), hardware)
        with MODEL_LOCK:
            self._shared = backend.share(self.workshop, lasting=True)
        self._base: Any = None
        self._learnt: Summits | None = None
        self.width, self.devices, self.precision = backend.ask(Workshop.describe, self._shared)

    @property
    def identity(self) -> str:
        """Names the density: the model, all that it calls and reads, its data and its priors."""
        return self.structure.model.identity.name

    @property
    def journal(self) -> Journal | None:
        """None where a stored fit could not be shown to be of the same computation."""
        is_usable = (
            self._journal
            and self.structure.model.identity.is_complete
            and self.structure.model.quantities_identity.is_complete
        )
        return self._journal if is_usable else None

    @property
    def _report(self) -> str:
        return digest(
            self.structure.model.quantities_identity.name, self.workshop.blueprint.with_evidence
        )

    def use_base(self, base: Reference | None) -> None:
        """From now on, tasks compare their settings with this base, or with none."""
        self._base = base and self.backend.share(base, lasting=True)
        self._base_name = base and digest(base.ascending)

    def learning(
        self, visited: Summits, on_news: Callable[[], None], retries: int = RETRIES
    ) -> Task:
        """Look among chains' places for modes that scouting missed. Later tasks try those too."""

        def finish(future: Future[Summits]) -> Iterator[Task]:
            if retries and isinstance(outcome_of(future), Exception):
                yield self.learning(visited, on_news, retries - 1)
            elif len((new := future.result()).positions):
                self._learnt = new
                on_news()

        return Task(Workshop.unknown_modes, (self._shared, visited), finish)

    def seed(self, row: int, purpose: str = "") -> int:
        return self.structure.seed(self._seed, np.array(self.structure.vectors[row]), purpose)

    def key(self, row: int, purpose: str = "") -> str:
        return digest(self.identity, self.seed(row, purpose), *self._learnt or ())

    def sampling(
        self, rows: list[int], receive: Callable[[int, Sampled], None], purpose: str = ""
    ) -> Iterator[Task]:
        """`purpose` gives chains other random numbers than the setting's own."""
        calls = min(len(rows) // LEAST_CHUNKS, self.workshop.evaluator.most_settings) // self.width
        size = self.width * int(np.clip(calls, 1, MOST_CALLS_PER_CHUNK))
        for start in range(0, len(rows), size):
            yield self._sample(rows[start : start + size], receive, purpose, RETRIES)

    def _sample(
        self, rows: list[int], receive: Callable[[int, Sampled], None], purpose: str, retries: int
    ) -> Task:
        journal = self.journal
        keys, report = (
            ([self.key(row, purpose) for row in rows], self._report)
            if journal
            else ([""] * len(rows), "")
        )
        earlier = journal.read(keys) if journal else {}

        def finish(future: Future[list[Sampled]]) -> Iterator[Task]:
            results = outcome_of(future)
            if isinstance(results, Exception):
                if retries:
                    # Alone, a setting that breaks its chunk takes no other down.
                    yield from (self._sample([row], receive, purpose, retries - 1) for row in rows)
                    return
                fault = f"its task kept failing with {first_line(results)}"
                results = [Sampled(Fit(outcome=Outcome(fault=fault)))]
                self.workshop.sampler.conclude(results)
            elif journal and any(
                key not in earlier or earlier[key].report != report for key in keys
            ):
                journal.write(
                    {key: _entry(result, report) for key, result in zip(keys, results, strict=True)}
                )
            for row, result in zip(rows, results, strict=True):
                receive(row, result)

        seeds = [self.seed(row, purpose) for row in rows]
        arguments = (
            self._shared,
            self._hyper(rows),
            seeds,
            self._base,
            list(map(earlier.get, keys)),
            report,
            self._learnt,
        )
        return Task(Workshop.sample, arguments, finish)

    def reweighing(
        self, pool: Pool, rows: list[int], receive: Callable[[int, Entry], None]
    ) -> Iterator[Task]:
        """A row that fails its checks, or whose task fails, is not received."""
        journal, runs = self.journal, round(len(rows) / LEAST_CHUNKS / NEIGHBOURS)
        size = NEIGHBOURS << int(np.log2(np.clip(runs, 1, MOST_RUNS_PER_CHUNK)))
        alike, shared = max(1, len(rows) // MEASURED_SETTINGS), None

        def finish(
            chunk: list[int], keys: list[str], future: Future[list[Entry | None]]
        ) -> tuple[()]:
            results = outcome_of(future)
            if isinstance(results, Exception):
                problem = f"Reweighting failed with {first_line(results)}; sampling instead."
                warnings.warn(problem, RuntimeWarning, stacklevel=1)
            else:
                entries = [result or Entry(Fit(), None) for result in results]
                if journal:
                    journal.write(dict(zip(keys, entries, strict=True)))
                deliver(chunk, entries)
            return ()

        def deliver(chunk: list[int], entries: list[Entry]) -> None:
            for row, entry in zip(chunk, entries, strict=True):
                if entry.draws is not None:
                    receive(row, entry)

        inputs = journal and (
            self.identity,
            self._report,
            self._base and self._base_name,
            pool.mixture.log_density,
            alike,
        )
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            name = digest(*inputs, self._hyper(chunk)) if inputs else ""
            keys = [f"{name}-{place}" for place in range(len(chunk))]
            if journal and len(earlier := journal.read(keys)) == len(keys):
                deliver(chunk, [earlier[key] for key in keys])
                continue
            shared = shared or self.backend.share(pool)
            arguments = (self._shared, shared, self._hyper(chunk), self._base, alike)
            yield Task(Workshop.reweigh, arguments, partial(finish, chunk, keys))

    def _hyper(self, rows: list[int]) -> np.ndarray:
        return np.array([self.structure.vectors[row] for row in rows], float)


def _entry(result: Sampled, report: str) -> Entry:
    """Distances are left out, since a later study may have another base."""
    columns = {name: values for name, values in result.fit.columns.items() if name not in DISTANCES}
    return Entry(replace(result.fit, columns=columns), result.positions, report)
