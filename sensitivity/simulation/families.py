"""The fits of one structure to simulated data sets: what is known of each, and what is wanted."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from priors.identity import digest
from priors.isolation import MODEL_LOCK
from priors.parts import coordinates_of
from priors.standardising.model import Standardised
from runners.devices import Hardware, at_least
from runners.draws import Outcome
from runners.mapping import Backend, Task
from sensitivity.columns import FAILED, OK, UNRELIABLE
from sensitivity.engine import piloting
from sensitivity.engine.fit import COLUMNS, PLACE, Fit
from sensitivity.engine.programs import Job, Layout, Programs
from sensitivity.simulation import tasks
from sensitivity.simulation.tasks import Fitter, Found, Item
from sensitivity.simulation.weighted import Wanted
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.quality import Rule
from sensitivity.study import front_ends
from sensitivity.study.simulate import Collection, Simulation, World
from sensitivity.study.structures import Structure

# With more coordinates, a mixture of a few t distributions seldom serves.
MOST_WEIGHED_SIZE = 32
LANDMARKS = 4
# Each further look at an unclear verdict takes this many times the draws.
GROWTH = 3
MOST_FIRST_BLOCKS, MOST_BLOCKS = 27, 243
# More replicates than this ask for more draws, so that the fits' noise stays small beside theirs.
USUAL_REPLICATES, USUAL_ESS = 2500, 1000
# The ends of a highest-density interval converge slowly.
HDI_EFFORT = 4
BLOCKS_PER_TASK, CARD_BLOCKS_PER_TASK = 64, 1024
LEAST_CHAINS_PER_TASK = 4
_NO_OUTCOME = Outcome()


class Shared(NamedTuple):
    """A structure's programs for any data, as tasks take them."""

    fitter: Fitter
    sent: Any
    layout: Layout
    places: np.ndarray
    """Of the wanted quantities, among those of the study's own structure."""
    is_weighed: bool


def share(
    simulation: Simulation,
    structure: Structure,
    groups: Sequence[tuple[Collection, list[int]]],
    backend: Backend,
    hardware: Hardware,
) -> Shared:
    run, names = simulation.plan.study.run, simulation.quantities(structure)
    data, plain, landmarks = groups[0][0], structure.model, _landmarks(structure, groups)
    # An event alone would not show whether the chains have mixed.
    sites = simulation.wanted(structure) if structure.reported else set(plain.reported_shapes)
    sites = sites.union(*(plain.sites_behind[site] for site in sites))
    model = front_ends.for_any_data(plain, data.shapes, sites, landmarks[0])
    places = np.array([structure.quantities[name] for name in names], int)
    is_kept = coordinates_of(plain.reported_shapes, sites)
    # With nothing to sample, a model gives its quantities only to a rule that has knots.
    rule = Rule(run.ess, run.interval, run.mass, knots=() if model.size else (0.5,))
    count = sum(len(own.observed) * len(rows) for own, rows in groups)
    if model.levels:
        model = Standardised.non_centred(model, landmarks[0])
    programs = Programs(Job(model, landmarks, count, rule, run.precision, True), hardware)
    if model.levels:
        programs = programs.with_model(piloting.fitted(programs))
    wanted = Wanted(rule, _ranked(simulation, names), _has_drawn_truths(simulation))
    settings = max(len(rows) for _, rows in groups)
    fitter = Fitter(programs, is_kept.cumsum()[places] - 1, wanted, settings, len(structure.names))
    is_weighed = run.method == "auto" and 0 < model.size <= MOST_WEIGHED_SIZE
    needed = [*[fitter.locating, fitter.drawing] * is_weighed, *reversed(programs.needed())]
    for program in () if programs.exact.is_card else needed:
        backend.prepare(program.compile)
    with MODEL_LOCK:
        sent = backend.share(fitter, lasting=True)
    return Shared(fitter, sent, backend.ask(Fitter.layout, sent), places, is_weighed)


def _landmarks(structure: Structure, groups: Sequence[tuple[Collection, list[int]]]) -> np.ndarray:
    """A few settings from the first to the last, each followed by one of its data sets."""
    pairs, found = [(data, row) for data, rows in groups for row in rows], []
    for share in np.linspace(0, 1, LANDMARKS):
        data, row = pairs[int(share * (len(pairs) - 1))]
        found.append(
            [*structure.vectors[row], *data.observed[int(share * (len(data.observed) - 1))]]
        )
    return np.array(found)


def _ranked(simulation: Simulation, names: list[str]) -> tuple[bool, ...]:
    asking = (
        decision.quantities
        for decision in simulation.plan.decisions.values()
        if re.search(r"\b(median|lower|upper|ROPE)\b", decision.text)
    )
    ranked = set(simulation.focus).union(*asking)
    return tuple(name in ranked for name in names)


def _has_drawn_truths(simulation: Simulation) -> bool:
    worlds = (world for world in simulation.worlds if isinstance(world, World))
    return any((true != true[:, :1]).any() for world in worlds for true in world.true.values())


class Family:
    """Some of a structure's `rows`, which share a likelihood, on each of some data sets.

    Its arrays have axes (data set, row, ...).
    """

    def __init__(
        self,
        simulation: Simulation,
        structure: Structure,
        rows: list[int],
        data: Collection,
        shared: Shared,
    ) -> None:
        self.structure, self.data, self.shared, self.rows = structure, data, shared, rows
        self.hyper, run = structure.hyper[rows], simulation.plan.study.run
        self.columns, shape = shared.fitter.wanted.columns, (len(data.observed), len(rows))
        self.numbers = np.full((*shape, len(shared.places) + 1, len(self.columns)), np.nan)
        self.flags: dict[tuple[int, int], dict[int, tuple[str, str]]] = {}
        self.is_wanted, self.is_new = np.ones(shape, bool), np.zeros(shape, bool)
        self.looks = np.zeros(shape, np.int8)
        """How many times each fit has been made by its present method."""
        self.is_sampled = np.full(shape, not shared.is_weighed)
        decisions = simulation.plan.decisions.values()
        self._with_evidence = any(decision.hypotheses for decision in decisions)
        self._seed, self._ess = digest(run.seed, structure.label), run.ess
        effort = max(run.ess / USUAL_ESS, (simulation.asked.replicates / USUAL_REPLICATES) ** 0.5)
        self._least = math.ceil(effort) * (HDI_EFFORT if run.interval == "hdi" else 1)
        # A data set that many replicates have is worth as much as all of them.
        self._worth = np.floor(np.log(data.repeats + 0.5) / np.log(GROWTH)).astype(int)
        self._kept = [PLACE[name] for name in self.columns if name in PLACE]
        self._blank = np.full((len(COLUMNS), len(structure.quantities)), np.nan)
        self._cells, self._error = np.ix_(self._kept, shared.places), self.columns.index("mcse")

    def tasks(self) -> Iterator[Task]:
        """Those that make the wanted fits."""
        is_weighed = self.is_wanted & ~self.is_sampled
        sets = np.flatnonzero(is_weighed.any(1))
        blocks = self._blocks(sets, (self.looks * is_weighed).max(1)[sets]).tolist()
        room = CARD_BLOCKS_PER_TASK if self.shared.layout.holds_draws else BLOCKS_PER_TASK
        alike: dict[tuple[int, int], list[Item]] = {}
        for number, count in zip(sets.tolist(), blocks, strict=True):
            # A few widths keep a card's compilations few.
            columns = np.flatnonzero(is_weighed[number])
            width = min(at_least(len(columns)), len(self.rows))
            columns = np.resize(columns, width) if width < len(self.rows) else np.arange(width)
            alike.setdefault((count, width), []).append(self._item(number, columns, -count))
        for (count, _), items in sorted(alike.items(), reverse=True):
            for task in self._cut(tasks.weigh, (count,), items, max(1, room // count)):
                # Chains take what fails. Only a card may do better with half the data sets.
                yield task._replace(retries=task.retries * self.shared.layout.is_card)
        for look in np.unique(self.looks[self.is_wanted & self.is_sampled]).tolist():
            pairs = np.argwhere(self.is_wanted & self.is_sampled & (self.looks == look))
            yield from self.sampling(pairs, self._ess * GROWTH**look)

    def sampling(self, pairs: np.ndarray, ess: int, is_guard: bool = False) -> Iterator[Task]:
        items = [self._item(pair[0], pair[1:], ess) for pair in pairs]
        size = max(self.shared.layout.width, LEAST_CHAINS_PER_TASK)
        size = size if self.structure.model.size else CARD_BLOCKS_PER_TASK
        return self._cut(tasks.sample, (ess, is_guard or self._with_evidence), items, size)

    def add(self, task: Task, found: Found | str) -> None:
        """Take a task's result, or the reason why it has none."""
        sets = np.array([[item.number] for item in task.items])
        sets, columns = np.broadcast_arrays(sets, np.array([item.columns for item in task.items]))
        if task.function is tasks.weigh:
            # A verdict that was clear stands.
            is_asked = (self.is_wanted & ~self.is_sampled)[sets, columns]
            own = sets[is_asked], columns[is_asked]
            self.numbers[own] = np.nan if isinstance(found, str) else found.numbers[is_asked]
            is_lost = np.isnan(self.numbers[own][:, -1, 0])
            self.looks[own] = np.where(is_lost, 0, self.looks[own] + 1)
            self.is_wanted[own], self.is_sampled[own], self.is_new[own] = is_lost, is_lost, True
            return
        sets, columns = sets[:, 0], columns[:, 0]
        count = self.numbers.shape[2]
        if isinstance(found, str):
            failed = dict.fromkeys(range(count * len(sets)), (FAILED, found))
            found = Found(self.numbers[sets, columns] * np.nan, failed)
        pairs = list(zip(sets.tolist(), columns.tolist(), strict=True))
        for pair in pairs:
            self.flags.pop(pair, None)
        for place, flag in found.flags.items():
            self.flags.setdefault(pairs[place // count], {})[place % count] = flag
        self.numbers[sets, columns] = found.numbers
        self.is_wanted[sets, columns], self.is_new[sets, columns] = False, True
        self.looks[sets, columns] += 1

    def look_again(self, sets: np.ndarray, column: int) -> None:
        """Ask for more draws of these fits, where they have not had their share."""
        looks, worth = self.looks[sets, column], self._worth[sets]
        may_grow = self._blocks(sets, looks) > self._blocks(sets, looks - 1)
        may_grow = np.where(self.is_sampled[sets, column], looks < 2 + (worth > 0), may_grow)
        self.is_wanted[sets, column] |= may_grow & bool(self.structure.model.size)

    def distrust_weights(self) -> None:
        is_weighed = ~self.is_sampled
        self.numbers[is_weighed], self.looks[is_weighed] = np.nan, 0
        self.is_wanted |= is_weighed
        self.is_sampled[:] = True

    def fit(self, number: int, column: int) -> Fit:
        """As a fit of the study's own structure, with only the wanted quantities."""
        own, table = self.numbers[number, column], self._blank.copy()
        table[self._cells] = own[:-1, : len(self._kept)].T
        flags, places = self.flags.get((number, column), {}), self.shared.places
        trust = flags.get(len(places), (OK, ""))
        evidence = Estimate(own.item(-1, 0), own.item(-1, self._error), *trust)
        flags = {int(places[i]): flag for i, flag in flags.items() if i < len(places)}
        return Fit(table, flags, evidence, _NO_OUTCOME)

    def fault(self, number: int, column: int) -> str:
        """Why some of a fit is unreliable or failed, if it is."""
        flags = self.flags.get((number, column), {}).values()
        return next((why for status, why in flags if status in (UNRELIABLE, FAILED)), "")

    def _blocks(self, sets: np.ndarray, looks: np.ndarray) -> np.ndarray:
        worth = float(GROWTH) ** self._worth[sets]
        asked = np.minimum(worth, MOST_FIRST_BLOCKS) * float(GROWTH) ** looks
        blocks = self._least * np.minimum(asked, GROWTH * worth)
        return np.minimum(blocks, max(MOST_BLOCKS, self._least)).astype(int)

    def _item(self, number: int, columns: np.ndarray, effort: int) -> Item:
        """Its seed follows from the data and the settings, wherever those stand."""
        observed = self.data.observed[number]
        seed = int(digest(self._seed, effort, self.hyper[columns], observed), 16)
        return Item(int(number), observed, seed, tuple(columns.tolist()))

    def _cut(self, function: Any, options: tuple, items: list[Item], size: int) -> Iterator[Task]:
        shared = self.shared.sent, self.hyper, *options
        for start in range(0, len(items), size):
            yield Task(function, shared, items[start : start + size], self)
