"""Compute the fits that are asked for, in rounds. Each round follows from the finished ones."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from priors.errors import first_line
from priors.identity import digest
from runners.devices import Hardware
from runners.mapping import Backend, Task, completed
from runners.progress import progress_bar
from sensitivity.columns import OK
from sensitivity.engine.chain_ends import ChainEnds
from sensitivity.engine.checkpoint import Checkpoint
from sensitivity.engine.chunks import Chunk, Chunker
from sensitivity.engine.fit import Fit, Fitted
from sensitivity.engine.given.reaching import Reacher
from sensitivity.engine.grouping import by_likelihood, least_pooled
from sensitivity.engine.pool import Pool
from sensitivity.engine.pooling import Pooler, Round
from sensitivity.engine.programs import Programs
from sensitivity.engine.rounding import stored_bytes
from sensitivity.engine.store import Store
from sensitivity.engine.tasks import SPARSE_DRAWS, Thinning
from sensitivity.results.draws import Slot
from sensitivity.study.plan import Plan
from sensitivity.study.structures import FitKey, Structure

# Where sampled settings' draws would take more than this, only thinned ones are kept.
MOST_DRAW_BYTES, MOST_STORED_BYTES = 2**29, 2**23
# With more settings, a large model's curves borrow from their neighbours as a small one's do.
MOST_UNTHINNED_SETTINGS = 1100
# A few more settings join a pool that exists if one gradient of each adds up to this much work.
LEAST_REPOOLED_BYTES = 10**7

# After a base that failed, the rest are still tried if the like effort for each would take up to about
# twenty seconds. It is counted in the bytes of gradients, and a gradient has a cost besides.
MOST_HOPELESS_BYTES, GRADIENT_OVERHEAD_BYTES = 4e11, 5000
# What a fit is taken to cost where the base was given, and so shows no cost of its own.
USUAL_GRADIENTS = 10_000
# Fresh chains for these purposes are never asked for their draws.
ONLY_ESTIMATES = ("fit", "confirm")
NOT_TRIED = (
    "not fitted, since the base could not be; to go on regardless, use --keep-going "
    "(keep_going=True in Python)"
)

Labelled = tuple[Pool | None, FitKey, Fitted]
"""A fit, after the pool that it was weighed on, if any."""


class Group(NamedTuple):
    """Fits of one structure that are planned together."""

    structure: Structure
    pooler: Pooler | None
    rounds: Iterator[Round]


class Scheduler:
    def __init__(
        self,
        plan: Plan,
        store: Store,
        backend: Backend,
        hardware: Hardware,
        checkpoint: Checkpoint | None,
        with_evidence: bool,
        progress: bool | None,
        keep_going: bool,
    ) -> None:
        self.plan, self.store, self.with_evidence = plan, store, with_evidence
        self._backend, self._progress = backend, progress
        self._options = plan.study.run, with_evidence, backend, hardware, checkpoint
        self._chunkers: dict[Structure, Chunker] = {}
        self._poolers: dict[tuple[Structure, tuple[float, ...]], Pooler] = {}
        self._ends = ChainEnds()
        self._failed: dict[FitKey, Fit] = {}
        self._early: dict[FitKey, Fitted] = {}
        """The base, from when it is tried until its round."""
        self._keeps_going, self._has_stopped = keep_going, False
        self._reacher: Reacher | None = None
        if plan.given is not None:
            self._reacher = Reacher(plan.given, plan.study.run, store, self.chunker, self._results)

    def chunker(self, structure: Structure) -> Chunker:
        if structure not in self._chunkers:
            is_unsampled = structure is self.store.base.structure or self.plan.never_samples
            given = self.plan.given if is_unsampled else None
            self._chunkers[structure] = Chunker(structure, *self._options, given)
        return self._chunkers[structure]

    def programs(self, structure: Structure) -> Programs:
        return self.chunker(structure).programs

    def solve(self, keys: Iterable[FitKey]) -> None:
        """Add fits. Those of the first call, which is for the design, share the modes they find."""
        is_first, keys = not self.store.fits, list(dict.fromkeys(keys))
        self._solve(keys)
        if is_first and not self._has_stopped and self._learn_modes(keys):
            self._solve(keys)

    def afresh(self, keys: Iterable[FitKey], purpose: str) -> dict[FitKey, Fitted]:
        """Fits from new chains, independent of every other; or from given draws, where those reach."""
        keys, found = list(keys), dict[FitKey, Fitted]()
        if self._reacher is not None:
            for structure, own in _by_structure(keys).items():
                found |= {
                    k: each for k, each, _ in self._reacher.reached(structure, own, set(keys))
                }
        chunks: list[Chunk] = []
        for structure, rows in _by_structure(key for key in keys if key not in found).items():
            chunker, base = self.chunker(structure), self.store.references.get(structure)
            if purpose in ONLY_ESTIMATES and stored_bytes(chunker.programs):
                chunks += chunker.thinning(rows, base, Thinning(1), purpose)
            else:
                chunks += chunker.sampling(chunker.requests(rows, purpose))
        return found | {key: each._replace(values=None) for _, key, each in self._results(chunks)}

    def _solve(self, keys: list[FitKey]) -> None:
        wanted = _by_structure(key for key in keys if key not in self.store.fits)
        count = sum(map(len, wanted.values()))
        with progress_bar(count, self._progress) as advance:
            if self._reacher is not None:
                wanted = self._beyond_the_given(self._reacher, keys, advance)
            groups = [
                group
                for each in (() if self._has_stopped else wanted.items())
                for group in self._groups(*each)
            ]
            if (
                not (self._keeps_going or self.store.fits or self._failed)
                and self.store.base in keys
            ):
                self._has_stopped = self._is_hopeless(count)
            if self._has_stopped:
                self._give_up(wanted)
                return
            for rounds in itertools.zip_longest(*(group.rounds for group in groups)):
                self._run([(g, now) for g, now in zip(groups, rounds, strict=True) if now], advance)

    def _beyond_the_given(
        self, reacher: Reacher, keys: list[FitKey], advance: Callable[[int], object]
    ) -> dict[Structure, list[int]]:
        """Add the fits that given draws stand in for, and return the rest."""
        store, is_first = self.store, not self.store.fits
        if store.base not in store.fits:
            self._ends.add(store.base, reacher.add_base())
            advance(store.base in keys)
        for structure, rows in _by_structure(k for k in keys if k not in store.fits).items():
            for _ in reacher.add(structure, rows):
                advance(1)
        left = [key for key in keys if key not in store.fits]
        if is_first and not self._keeps_going:
            self._has_stopped = self._is_too_dear(
                store.fits[store.base], len(left), USUAL_GRADIENTS
            )
        return _by_structure(left)

    def _is_hopeless(self, count: int) -> bool:
        """Try the base before a design of so many fits, unless they all share one call."""
        chunker = self.chunker((base := self.store.base).structure)
        if count <= chunker.layout.width:
            return False
        [(_, _, result)] = self._results(list(chunker.sampling(chunker.requests([base.row]))))
        self._early[base] = result
        return self._is_too_dear(result.fit, count - 1, result.fit.outcome.gradients)

    def _is_too_dear(self, base: Fit, count: int, gradients: int) -> bool:
        """Whether to leave so many fits of so many gradients each, after this base."""
        kernels = self.programs(self.store.base.structure).kernels
        effort = count * gradients * (kernels.gradient_bytes + GRADIENT_OVERHEAD_BYTES)
        return base.trust[0] != OK and effort > MOST_HOPELESS_BYTES

    def _give_up(self, wanted: dict[Structure, list[int]]) -> None:
        for structure, rows in wanted.items():
            for key in (FitKey(structure, row) for row in rows):
                untried = Fitted(Fit.failed(len(structure.quantities), NOT_TRIED))
                self.store.add(key, self._early.pop(key, untried))

    def _groups(self, structure: Structure, rows: list[int]) -> Iterator[Group]:
        """Split rows into groups within which the likelihood cancels, and pool the large ones."""
        chunker, hyper, run = self.chunker(structure), structure.hyper, self.plan.study.run
        programs, unpooled = chunker.programs, []
        featured = {key.row for key in self.store.featured if key.structure is structure}
        least, needed = least_pooled(programs, chunker.layout), programs.needed()
        for label, group in by_likelihood(structure, rows).items():
            is_dear = len(group) * programs.kernels.gradient_bytes > LEAST_REPOOLED_BYTES
            is_few = len(group) < least and not (is_dear and (structure, label) in self._poolers)
            if run.method != "auto" or run.sampler != "mcmc" or is_few:
                unpooled += group
                continue
            pooler = Pooler(structure, programs, chunker.layout)
            pooler = self._poolers.setdefault((structure, label), pooler)
            required = [row for row in group if row in featured]
            if checkpoint := chunker.checkpoint:
                name = digest(structure.model.identity.name, hyper[group])
                requests = chunker.requests(group) if checkpoint.has_fits else []
                stored = [i for i, request in enumerate(requests) if request.key in checkpoint]
                required += [group[i] for i in checkpoint.first_anchors(name, stored)]
            needed.append(programs.varied_prior.program)
            yield Group(structure, pooler, pooler.rounds(group, required))
        for program in () if chunker.layout.is_card else dict.fromkeys(needed):
            self._backend.prepare(program.compile)
        rounds = [Round(sample=sorted(unpooled))]
        if _is_large(programs, len(unpooled)):
            # Thinned fits cannot be compared with the base later, so it goes first.
            first = sorted(featured.intersection(unpooled))
            rounds = [Round(sample=first), Round(sample=sorted(set(unpooled) - featured))]
        yield Group(structure, None, iter(rounds))

    def _run(self, rounds: list[tuple[Group, Round]], advance: Callable[[int], object]) -> None:
        store, chunks = self.store, []
        blocks: dict[Pool | None, Slot] = {}
        owners = {FitKey(g.structure, row): g.pooler for g, now in rounds for row in now.rows}
        # The groups of one structure share its calls, since they share its programs.
        sampled = {FitKey(g.structure, row): g.pooler for g, now in rounds for row in now.sample}
        known = {key: Fitted(fit) for key, fit in self._failed.items() if key in sampled}
        known |= {key: self._early.pop(key) for key in self._early.keys() & sampled}
        for structure, rows in _by_structure(k for k in sampled if k not in known).items():
            chunks += self._sampling(structure, sorted(rows), sampled)
        for group, now in rounds:
            base, chunker = store.references.get(group.structure), self.chunker(group.structure)
            for pool, rows in now.reweigh:
                chunks += chunker.reweighing(pool, rows, base)
                if not now.sample and any(FitKey(group.structure, r) in store.shown for r in rows):
                    blocks[pool] = store.draws.add(pool.values)
        ready = ((None, key, known.pop(key)) for key in list(known))
        for source, key, result in itertools.chain(ready, self._results(chunks)):
            if (pooler := owners[key]) is not None:
                pooler.add(key.row, result, is_sampled=source is None)
            # A setting that is both sampled and reweighted is a check of the weights.
            if source is None or (result.picks is not None and key not in sampled):
                advance(key not in store.fits)
                store.add(key, result, blocks.get(source))
                self._ends.add(key, result)
            del result

    def _sampling(
        self, structure: Structure, rows: list[int], owners: dict[FitKey, Pooler | None]
    ) -> list[Chunk]:
        chunker, store = self.chunker(structure), self.store
        whole, thinned = list[int](), list[int]()
        is_large = _is_large(chunker.programs, len(rows))
        for row in rows:
            pooler = owners[key := FitKey(structure, row)]
            is_needed = key in store.featured or (pooler is not None and pooler.needs_all_of(row))
            is_ready = key not in store.shown or store.base in store.fits
            (thinned if is_large and is_ready and not is_needed else whole).append(row)
        chunks = list(chunker.sampling(chunker.requests(whole)))
        if thinned:
            base = store.references.get(structure)
            chunks += chunker.thinning(thinned, base, self._thinning(structure))
        return chunks

    def _thinning(self, structure: Structure) -> Thinning:
        names = self.plan.unthinned
        if names is None or len(self.plan.settings) > MOST_UNTHINNED_SETTINGS:
            return Thinning()
        places = (i for i, name in enumerate(structure.summarised) if name in names)
        return Thinning(SPARSE_DRAWS, tuple(places) if structure.reported else ())

    def _results(self, chunks: list[Chunk]) -> Iterator[Labelled]:
        """Each fit, as it comes from the checkpoint or from a task."""
        left = []
        for chunk in chunks:
            checkpoint, keys = chunk.chunker.checkpoint, [each.key for each in chunk.requests]
            stored = checkpoint.read(keys) if checkpoint and chunk.is_final else {}
            if len(stored) < len(keys):
                left.append(chunk)
            else:
                yield from _labelled(chunk, [stored[key].result for key in keys])
        references = self.store.references
        tasks = (c.chunker.task(c, references.get(c.chunker.structure)) for c in left)
        for task, results in completed(self._backend, tasks, max(map(_bytes, left), default=1)):
            yield from _finished(task, results)
            # Draws can be large, and would otherwise stay while the next task runs.
            del task, results

    def _learn_modes(self, keys: list[FitKey]) -> bool:
        """Drop the fits of structures that have a mode which their chains were not started in.

        What one setting's chains found holds for the others. A setting that had failed stays so.
        """
        store, taught = self.store, set()
        tasks = [
            self.chunker(structure).learning(visited)
            for structure in _by_structure(keys)
            if (visited := self._ends.for_structure(structure))
        ]
        for task, found in completed(self._backend, tasks):
            if isinstance(found, Exception):
                raise found
            if len(found.positions):
                task.label.learnt = found
                taught.add(task.label.structure)
        before = {key: store.fits.pop(key) for key in keys if key.structure in taught}
        self._failed = {key: fit for key, fit in before.items() if fit.trust[0] != OK}
        self._poolers = {k: pooler for k, pooler in self._poolers.items() if k[0] not in taught}
        if store.base in before.keys() - self._failed.keys():
            store.forget_base()
            self._poolers.clear()
        return bool(taught)


def _is_large(programs: Programs, count: int) -> bool:
    """Whether so many settings' draws are too many to keep whole."""
    in_memory, on_disk = count * programs.draw_bytes, count * stored_bytes(programs)
    return in_memory > MOST_DRAW_BYTES or on_disk > MOST_STORED_BYTES


def _finished(task: Task, results: list[Fitted] | Exception) -> Iterator[Labelled]:
    chunk = task.label._replace(requests=task.items)
    checkpoint, keys = chunk.chunker.checkpoint, [request.key for request in task.items]
    if isinstance(results, Exception):
        return _labelled(chunk, [_failure(chunk, results)])
    results = list(chunk.blanked(results))
    if checkpoint and not all(request.is_current for request in task.items):
        checkpoint.write(dict(zip(keys, results, strict=True)), chunk.chunker.summaries)
    return _labelled(chunk, results)


def _labelled(chunk: Chunk, results: list[Fitted]) -> Iterator[Labelled]:
    for request, result in zip(chunk.requests, results, strict=True):
        yield chunk.pool, FitKey(chunk.chunker.structure, request.row), result


def _bytes(chunk: Chunk) -> int:
    """What a task holds of the host's memory."""
    stays_on_card = chunk.thinning is not None and chunk.chunker.layout.holds_draws
    is_light = chunk.pool is not None or stays_on_card
    return 1 + len(chunk.requests) * chunk.chunker.programs.draw_bytes // (16 if is_light else 1)


def _failure(chunk: Chunk, error: Exception) -> Fitted:
    if chunk.pool is not None:
        problem = f"Reweighting failed with {first_line(error)}; sampling instead."
        warnings.warn(problem, RuntimeWarning, stacklevel=1)
    fault = f"its task kept failing with {first_line(error)}"
    return Fitted(Fit.failed(chunk.chunker.programs.quantity_count, fault))


def _by_structure(keys: Iterable[FitKey]) -> dict[Structure, list[int]]:
    rows: dict[Structure, list[int]] = {}
    for key in dict.fromkeys(keys):
        rows.setdefault(key.structure, []).append(key.row)
    return rows
