"""Fit every data set under every prior, in rounds. Each follows from the finished ones."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from priors.errors import first_line
from priors.identity import digest
from priors.simulated import shapes_of
from runners.devices import Hardware
from runners.draws import Outcome
from runners.mapping import Backend, Task, completed
from runners.progress import progress_bar
from sensitivity.columns import ERROR_OF, OK
from sensitivity.engine.checkpoint import Checkpoint
from sensitivity.engine.fit import Fit, Fitted
from sensitivity.engine.grouping import by_likelihood
from sensitivity.engine.scheduler import Scheduler
from sensitivity.simulation import tasks
from sensitivity.simulation.families import Family, share
from sensitivity.simulation.tasks import Found
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.noise import noise_multiple
from sensitivity.study.simulate import Collection, Simulation
from sensitivity.study.structures import FitKey, Structure

MOST_SETTINGS = 32
# So many of each structure's weighted fits are made again with chains.
GUARDS = 8
MOST_FAILED_GUARDS = 0.25
FALSE_ALARM = 1e-4
TRIED, LEAST_TRIED, MOST_FAILED_TRIALS = 16, 4, 0.75
NOT_TRIED = (
    "not fitted, since {} of the first {} fits failed ({}); to go on regardless, use --keep-going "
    "(keep_going=True in Python)"
)
_COMPARED = ("mean", "median", "lower", "upper")


class Rounds:
    """`places` says where each fit is kept. A model that observes other sites has none."""

    def __init__(
        self,
        scheduler: Scheduler,
        simulation: Simulation,
        backend: Backend,
        hardware: Hardware,
        progress: bool | None,
        keep_going: bool,
    ) -> None:
        self._scheduler, self._backend, self._progress = scheduler, backend, progress
        self._ess, self._keeps_going = simulation.plan.study.run.ess, keep_going
        self._has_begun = False
        self.families: list[Family] = []
        self.places: dict[tuple[Collection, FitKey], tuple[Family, int]] = {}
        for structure, groups in _groups(simulation).items():
            shared = share(simulation, structure, groups, backend, hardware)
            for data, rows in groups:
                self.families.append(family := Family(simulation, structure, rows, data, shared))
                for column, row in enumerate(rows):
                    self.places[data, FitKey(structure, row)] = family, column

    def advance(self) -> bool:
        """Make the fits that are wanted, if there are any."""
        for family in self.families:
            family.is_new[:] = False
        is_first, self._has_begun = not self._has_begun, True
        self._try_chains()
        self._run([task for family in self.families for task in family.tasks()])
        if is_first:
            self._guard()
        return any(family.is_new.any() or family.is_wanted.any() for family in self.families)

    def _run(self, wanted: list[Task]) -> None:
        for task, found in self._results(wanted):
            if isinstance(found, str) and task.function is tasks.weigh:
                problem = f"Importance sampling failed: {found}. Sampling instead."
                warnings.warn(problem, RuntimeWarning, stacklevel=1)
            task.label.add(task, found)

    def _try_chains(self) -> None:
        """Chains that fail are slow. So a few fits go first, and the rest only if that is of use."""
        trials = [
            (family, pairs[np.random.default_rng(0).permutation(len(pairs))])
            for family in self.families
            if len(pairs := np.argwhere(family.is_wanted & family.is_sampled & (family.looks == 0)))
            > LEAST_TRIED * TRIED
            and not self._keeps_going
        ]
        self._run([task for f, pairs in trials for task in f.sampling(pairs[:TRIED], self._ess)])
        for family, pairs in trials:
            faults = [fault for i, j in pairs[:TRIED].tolist() if (fault := family.fault(i, j))]
            if len(faults) > MOST_FAILED_TRIALS * TRIED:
                reason = NOT_TRIED.format(len(faults), TRIED, faults[0])
                for task in family.sampling(pairs[TRIED:], self._ess):
                    family.add(task, reason)

    def _guard(self) -> None:
        """Weights cannot show a mode that no draw came near. Chains start far apart, so where some
        disagree, or cannot agree among themselves, the whole structure gets chains."""
        by_structure: dict[Structure, list[Family]] = {}
        for family in self.families:
            by_structure.setdefault(family.structure, []).append(family)
        checks = [
            task
            for families in by_structure.values()
            for family, pairs in _guards(families)
            for task in family.sampling(pairs, self._ess, is_guard=True)
        ]
        gaps: dict[Structure, list[np.ndarray]] = {}
        for task, found in self._results(checks):
            gaps.setdefault(task.label.structure, []).extend(_gaps(task, found))
        for structure, own in gaps.items():
            is_failed, sizes = np.isnan(own).all(1), np.nan_to_num(np.abs(own))
            limit = noise_multiple(sizes.size, FALSE_ALARM)
            if is_failed.mean() > MOST_FAILED_GUARDS or sizes.max() > limit:
                for family in by_structure[structure]:
                    family.distrust_weights()

    def _results(self, wanted: list[Task]) -> Iterator[tuple[Task, Found | str]]:
        """Each task's result, from the checkpoint or anew, or the reason why it has none."""
        with progress_bar(sum(map(_fits, wanted)), self._progress) as advance:
            left = []
            for task in wanted:
                checkpoint, key = self._stored(task)
                if entry := checkpoint and checkpoint.read([key]).get(key):
                    advance(_fits(task))
                    yield task, Found(entry.result.fit.table, entry.result.fit.flags)
                else:
                    left.append(task)
            for task, found in completed(self._backend, left):
                advance(_fits(task))
                if isinstance(found, Exception):
                    yield task, f"its task kept failing with {first_line(found)}"
                    continue
                checkpoint, key = self._stored(task)
                if checkpoint:
                    checkpoint.write(
                        {key: Fitted(Fit(found.numbers, found.flags, Estimate(0.0), Outcome()))}, ""
                    )
                yield task, found

    def _stored(self, task: Task) -> tuple[Checkpoint | None, str]:
        family: Family = task.label
        if not (checkpoint := self._scheduler.chunker(family.structure).checkpoint):
            return None, ""
        model, fitter = family.structure.model, family.shared.fitter
        key = digest(
            *(model.identity.name, model.quantities_identity.name, family.data.shapes),
            *(fitter.programs.job.landmarks, fitter.programs.model.reported_shapes),
            *(fitter.places, fitter.wanted, task.function.__name__, *task.shared[1:]),
            [item.seed for item in task.items],
        )
        return checkpoint, key


def _fits(task: Task) -> int:
    return sum(len(set(item.columns)) for item in task.items)


def _groups(simulation: Simulation) -> dict[Structure, list[tuple[Collection, list[int]]]]:
    """Each structure's rows, in groups that share their data sets and their likelihood."""
    asked: dict[tuple[Structure, Collection], set[int]] = {}
    for _, setting, world in simulation.tried:
        for key in simulation.needs(setting):
            if shapes_of(simulation.outcomes(key)) == world.data.shapes:
                asked.setdefault((key.structure, world.data), set()).add(key.row)
    groups: dict[Structure, list[tuple[Collection, list[int]]]] = {}
    for (structure, data), rows in asked.items():
        in_order = sorted(rows, key=structure.vectors.__getitem__)
        for alike in by_likelihood(structure, in_order).values():
            pieces = np.array_split(alike, -(-len(alike) // MOST_SETTINGS))
            groups.setdefault(structure, []).extend((data, own.tolist()) for own in pieces)
    return groups


def _guards(families: list[Family]) -> Iterator[tuple[Family, np.ndarray]]:
    """Weighted fits to check: the two with the fewest effective draws, and others at random."""
    pairs = [np.argwhere(~family.is_sampled) for family in families]
    owners = np.repeat(np.arange(len(pairs)), list(map(len, pairs)))
    ess = np.concatenate([family.numbers[~family.is_sampled][:, -1, 1] for family in families])
    order = np.r_[ess.argsort(kind="stable")[:2], np.random.default_rng(0).permutation(len(ess))]
    chosen = np.array(list(dict.fromkeys(order[: GUARDS + 2].tolist()))[:GUARDS], int)
    for owner in np.unique(owners[chosen]):
        yield families[owner], np.concatenate(pairs)[chosen[owners[chosen] == owner]]


def _gaps(task: Task, found: Found | str) -> Iterable[np.ndarray]:
    """For each fit, how far chains and weights differ in their errors. NaN where chains failed."""
    family: Family = task.label
    weighed = np.stack([family.numbers[item.number, item.columns[0]] for item in task.items])
    sampled = weighed * np.nan if isinstance(found, str) else found.numbers.copy()
    for place, (status, _) in () if isinstance(found, str) else found.flags.items():
        if status != OK:
            sampled[divmod(place, sampled.shape[1])] = np.nan
    values, errors = (
        [family.columns.index(name) for name in names]
        for names in (_COMPARED, map(ERROR_OF.get, _COMPARED))
    )
    error = np.hypot(weighed[..., errors], sampled[..., errors])
    # A whole number's quantile shows no error, and may yet be a step off.
    gaps = (weighed[..., values] - sampled[..., values]) / np.where(error > 1e-12, error, np.inf)
    return gaps.reshape(len(gaps), -1)
