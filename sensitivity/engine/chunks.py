"""Cut one structure's fits into tasks, and name each fit for the checkpoint."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from priors.identity import digest
from priors.isolation import MODEL_LOCK
from priors.standardising.model import Standardised
from runners.devices import Hardware
from runners.mapping import Backend, Task
from runners.starts import Summits
from runners.warm_start import Start
from sensitivity.engine import piloting, tasks
from sensitivity.engine.checkpoint import Checkpoint
from sensitivity.engine.fit import Fitted
from sensitivity.engine.given import reweighting
from sensitivity.engine.given.carrying import some_positions
from sensitivity.engine.given.reweighting import GivenPool
from sensitivity.engine.pool import CARD_SETTINGS, Pool
from sensitivity.engine.pooling import NEIGHBOURS
from sensitivity.engine.programs import Job, Layout, Programs
from sensitivity.engine.spot_checks import SPOT_CHECKS
from sensitivity.engine.tasks import Request, Thinning
from sensitivity.stats.distance import Reference
from sensitivity.study.given import Given
from sensitivity.study.spec import RunOptions
from sensitivity.study.structures import Structure

# Several calls' worth of settings share a chunk, but a large design still makes this many chunks.
LEAST_CHUNKS = 16
MOST_CALLS_PER_CHUNK = 2
MOST_RUNS_PER_CHUNK = 16


class Chunk(NamedTuple):
    """Fits that one task makes: from a pool if there is one, and otherwise by their own chains."""

    chunker: "Chunker"
    requests: list[Request]
    pool: Pool | None = None
    thinning: Thinning | None = None
    heights: np.ndarray | None = None
    """The log density at a given pool's draws, if they are to be moved."""

    @property
    def is_final(self) -> bool:
        """Whether a checkpoint holds the results as they are, and not draws to make them from."""
        return self.thinning is not None or self.pool is not None

    def blanked(self, results: list[Fitted]) -> Iterator[Fitted]:
        """Without the numbers of the sites that only the base shows, now that they have been judged."""
        structure = self.chunker.structure
        spared = slice(len(structure.summarised), len(structure.shown))
        # A spot check compares every quantity.
        is_check = self.pool is not None and len(results) <= SPOT_CHECKS
        if is_check or not (self.is_final and structure.model.binding.last):
            yield from results
            return
        for result in results:
            fit = result.fit
            table, values, sketch = (
                _blanked(x, spared) for x in (fit.table.T, result.values, fit.sketch)
            )
            yield result._replace(fit=replace(fit, table=table.T, sketch=sketch), values=values)


class Chunker:
    def __init__(
        self,
        structure: Structure,
        run: RunOptions,
        with_evidence: bool,
        backend: Backend,
        hardware: Hardware,
        checkpoint: Checkpoint | None,
        given: Given | None = None,
        programs: Programs | None = None,
    ) -> None:
        """`given` draws, or an earlier run's `programs`, take the place of a hierarchy's pilot runs."""
        self.structure, self._seed, self._backend = structure, run.seed, backend
        knows_density = not (given and given.is_alone)
        self.programs = programs or Programs(
            Job.of(structure, run, with_evidence, knows_density), hardware
        )
        self._checkpoint, self._coordinates = checkpoint, ""
        if isinstance(model := self.programs.model, Standardised) and programs:
            self._coordinates = digest(*model.arrays)
        elif isinstance(model, Standardised):
            self._standardise(model, given)
        with MODEL_LOCK:
            self._shared = backend.share(self.programs, lasting=True)
        self.layout: Layout = backend.ask(Programs.layout, self._shared)
        self.learnt: Summits | None = None
        """Modes that scouting missed."""
        self.start: Start | None = None
        self._sent: dict[bool, tuple[Any, Any]] = {}

    def _standardise(self, model: Standardised, given: Given | None) -> None:
        def fit() -> list[np.ndarray]:
            if given is None:
                return piloting.fitted(self.programs).arrays
            known = some_positions(given, self.structure, self.programs, piloting.POINTS)
            return (model if known is None else piloting.fitted(self.programs, known)).arrays

        is_lazy = given or self.programs.kernels.hardware.is_card
        for program in () if is_lazy else self.programs.needed():
            self._backend.prepare(program.compile)
        checkpoint = self.checkpoint
        arrays = checkpoint.coordinates(model.identity.name, fit) if checkpoint else fit()
        self.programs = self.programs.with_model(model.with_arrays(arrays))
        self._coordinates = digest(*arrays)

    @property
    def checkpoint(self) -> Checkpoint | None:
        """None where a stored fit could not be shown to be of the same computation."""
        model = self.structure.model
        is_usable = self._checkpoint and model.identity.is_complete
        return self._checkpoint if is_usable and model.quantities_identity.is_complete else None

    @property
    def summaries(self) -> str:
        """Names what is computed from the draws."""
        job, name = self.programs.job, self.structure.model.quantities_identity.name
        return digest(name, job.with_evidence, *job.rule.knots)

    def requests(self, rows: list[int], purpose: str = "") -> list[Request]:
        """`purpose` gives chains other random numbers than the setting's own."""
        structure, hyper = self.structure, [self.structure.vectors[row] for row in rows]
        seeds = [structure.seed(self._seed, np.array(each), purpose) for each in hyper]
        name = self.checkpoint and digest(
            structure.model.identity.name, self._coordinates, *self.learnt or ()
        )
        keys = [f"{name}-{seed:x}" if name else "" for seed in seeds]
        return list(map(Request, rows, hyper, keys, seeds))

    def sampling(
        self, requests: list[Request], thinning: Thinning | None = None
    ) -> Iterator[Chunk]:
        calls = len(requests) // LEAST_CHUNKS // self.layout.width
        calls = 1 if self.layout.is_card else int(np.clip(calls, 1, MOST_CALLS_PER_CHUNK))
        for start in range(0, len(requests), size := calls * self.layout.width):
            yield Chunk(self, requests[start : start + size], thinning=thinning)

    def thinning(
        self, rows: list[int], base: Reference | None, to: Thinning, purpose: str = ""
    ) -> Iterator[Chunk]:
        """As `sampling`, keeping few draws. Such fits hold only for these summaries and this base."""
        checkpoint, name = self.checkpoint, self._name(base, to)
        whole, stored, new = (list[Request]() for _ in range(3))
        for request in self.requests(rows, purpose):
            if checkpoint and request.key in checkpoint:
                whole.append(request)
            else:
                thinned = request._replace(key=f"{request.key}-{name}")
                (stored if checkpoint and thinned.key in checkpoint else new).append(thinned)
        yield from self.sampling(whole)
        yield from self.sampling(stored, to)
        yield from self.sampling(new, to)

    def reweighing(self, pool: Pool, rows: list[int], base: Reference | None) -> Iterator[Chunk]:
        runs = np.clip(round(len(rows) / LEAST_CHUNKS / NEIGHBOURS), 1, MOST_RUNS_PER_CHUNK)
        size = CARD_SETTINGS if self.layout.holds_draws else NEIGHBOURS << int(np.log2(runs))
        name = self._name(base, pool.mixture.log_density, pool.served)
        for own in (rows[start : start + size] for start in range(0, len(rows), size)):
            hyper = [self.structure.vectors[row] for row in own]
            chunk = digest(name, np.array(hyper))
            keys = (f"{chunk}-{place}" for place in range(len(own)))
            yield Chunk(self, list(map(Request, own, hyper, keys)), pool)

    def matching(
        self, pool: GivenPool, heights: np.ndarray, rows: list[int], base: Reference | None
    ) -> Iterator[Chunk]:
        name = self._name(base, pool.mixture.log_density, "moved")
        for request in self.requests(rows):
            key = digest(name, request.hyper)
            yield Chunk(self, [request._replace(key=key)], pool, heights=heights)

    def task(self, chunk: Chunk, base: Reference | None) -> Task:
        shared, requests = (self._shared, base and self._send(base, lasting=True)), chunk.requests
        if chunk.heights is not None:
            more = self._send(chunk.pool), chunk.heights
            return Task(reweighting.match, (*shared, *more), requests, chunk)
        if chunk.pool is not None:
            reweigh = reweighting.reweigh if isinstance(chunk.pool, GivenPool) else tasks.reweigh
            return Task(reweigh, (*shared, self._send(chunk.pool)), requests, chunk)
        if self.checkpoint and chunk.thinning is None:
            earlier, name = self.checkpoint.read([each.key for each in requests]), self.summaries
            requests = [
                each._replace(earlier=found.result, is_current=found.summaries == name)
                if (found := earlier.get(each.key))
                else each
                for each in requests
            ]
        return Task(
            tasks.sample, (*shared, self.learnt, self.start, chunk.thinning), requests, chunk
        )

    def learning(self, visited: Summits) -> Task:
        """Look among chains' places for modes that scouting missed."""
        return Task(tasks.unknown_modes, (self._shared,), [visited], self)

    def _name(self, base: Reference | None, *more: object) -> str:
        if not self.checkpoint:
            return ""
        identity = self.structure.model.identity.name
        return digest(identity, self._coordinates, self.summaries, base and base.ascending, *more)

    def _send(self, value: Any, lasting: bool = False) -> Any:
        """The base and the pool travel once, for all the tasks in a row that take them."""
        if self._sent.get(lasting, (None,))[0] is not value:
            self._sent[lasting] = value, self._backend.share(value, lasting)
        return self._sent[lasting][1]


def _blanked(array: np.ndarray | None, rows: slice) -> Any:
    if array is not None:
        array = array.copy("K")
        array[rows] = np.nan
    return array
