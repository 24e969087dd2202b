"""The tasks that fit simulated data sets, in a thread or on a worker. Each is a pure function."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from priors.isolation import isolated
from runners.batches import beside, fetch, hold, take
from runners.programs import Program
from runners.randomness import EXAMPLE_BITS, keys_for, random_bits
from runners.target import Hyper
from sensitivity.columns import OK
from sensitivity.engine import geometry, tasks
from sensitivity.engine.fit import PLACE
from sensitivity.engine.programs import Programs
from sensitivity.simulation import proposals
from sensitivity.simulation.proposals import ANCHORS, BLOCK, Group, Mixture, Probes
from sensitivity.simulation.weighted import DECILES, Wanted, favouring, narrowed, refitted, weighed

PEAK_DRAWS = 64
# A proposal that serves some setting badly is fitted again, after at least so many blocks.
ATTEMPTS = (1, 2, 4, 8)
LEAST_EFFICIENCY = 0.1
# An anchor that is nearest to none of the wanted settings keeps this much of its share.
IDLE_SHARE = 0.15
# A CPU weighs data sets in slabs that suit its cache.
SLAB_WEIGHTS = 150_000
CPU_BYTES_AT_ONCE = 2**21
# On a card, the statistics take this many times the memory of the weights.
WEIGHT_COPIES = 8


class Item(NamedTuple):
    """One data set: under the settings of a group that are in `columns`."""

    number: int
    observed: np.ndarray
    seed: int
    columns: tuple[int, ...]


class Found(NamedTuple):
    numbers: Float[np.ndarray, "item *setting quantity column"]
    """The last quantity is the log evidence. All are NaN where the weights were not sound."""
    flags: dict[int, tuple[str, str]]
    """The status and reason of those that are not ok, by flat place among items and quantities."""


class Fitter:
    """The programs that fit one structure to any data, under groups of so many `settings`.

    `places` are those of the wanted quantities among the model's.
    """

    def __init__(
        self, programs: Programs, places: np.ndarray, wanted: Wanted, settings: int, names: int
    ) -> None:
        self._arguments = programs, places, wanted, settings, names
        self.programs, self.places, self.wanted, self.settings = self._arguments[:4]
        self._groups: dict[bytes, Group] = {}
        model, hardware, size = programs.model, programs.exact, programs.model.size
        observed, hyper = programs.example[1][names:], np.zeros((settings, names))
        points, parts = np.zeros((settings, size)), np.zeros((3 * ANCHORS, size))
        group = Group(
            hyper, points, np.zeros(ANCHORS, int), np.zeros(settings, int), parts[:ANCHORS]
        )
        mixture = Mixture(np.zeros(len(parts)), parts, np.zeros((len(parts), size, size)))
        evaluation = programs.kernels.gradient_bytes // 2
        at_once = 2 ** int(math.log2(np.clip(CPU_BYTES_AT_ONCE / evaluation, 1, BLOCK)))
        at_once = BLOCK if hardware.is_card else at_once
        self._block_bytes = at_once * evaluation
        width = hardware.width(self._block_bytes, 256, 1)
        draw = update_wrapper(partial(proposals.draw_block, at_once=at_once), proposals.draw_block)
        example = observed, (mixture, Probes(points, np.zeros(settings))), EXAMPLE_BITS, hyper
        with isolated():
            functions = model.log_parts, model.quantities, places
            self.locating = Program(
                proposals.locate, model.climbing_parts, (observed, group), width, hardware, whole=1
            )
            self.drawing = Program(draw, functions, example, width, hardware, whole=1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitter, self._arguments

    def layout(self) -> Any:
        return self.programs.layout()

    def slab(self, blocks: int) -> int:
        """How many data sets to weigh at once."""
        count, hardware = self.settings * blocks * BLOCK, self.programs.exact
        if not hardware.holds_draws:
            return max(1, SLAB_WEIGHTS // count)
        return hardware.width(self._block_bytes + 8 * WEIGHT_COPIES * count, 2**30, 1)

    def group(self, hyper: Hyper) -> Group:
        """These settings, filled up with copies of the last. Each anchor is the setting that those
        before it serve worst, on the landmarks' data."""
        if (name := hyper.tobytes()) not in self._groups:
            rows = np.minimum(np.arange(self.settings), len(hyper) - 1)
            starts = np.random.default_rng(0).uniform(-1, 1, (ANCHORS, self.programs.model.size))
            anchors, points = np.zeros(ANCHORS, int), geometry.scaled(hyper[rows])
            group = Group(hyper[rows], self._peaks(hyper)[rows], anchors, 0 * rows, starts)
            observed = self.programs.job.landmarks[:, hyper.shape[1] :]
            for place in range(1, min(ANCHORS, len(hyper))):
                proposal, bits = self.locating(observed, group), random_bits(place, len(observed))
                drawn = self.drawing(observed, proposal, bits, group.hyper)
                numbers, is_sound = weighed([drawn], wanted=self.wanted)
                need = (1 / np.fmax(numbers[..., -1, 1], 1) + ~is_sound).sum(0)[: len(hyper)]
                need[anchors] = 0
                anchors[:] = np.resize([*anchors[:place], need.argmax()], ANCHORS)
            nearest = geometry.squared_distances(points, points[anchors]).argmin(1)
            self._groups[name] = group._replace(nearest=nearest)
        return self._groups[name]

    def _peaks(self, hyper: Hyper) -> np.ndarray:
        starter, rows = self.programs.kernels.starter, np.arange(len(hyper))
        whole = np.tile(self.programs.example[1], (len(hyper), 1))
        whole[:, : hyper.shape[1]] = hyper
        drawn = starter.draw(whole, keys_for(rows.tolist()), PEAK_DRAWS)
        return drawn[rows, np.fmax(starter.climb(drawn, whole)[1], -np.inf).argmax(1)]


@np.errstate(all="ignore")  # weights that are not finite are not sound
def weigh(fitter: Fitter, hyper: Hyper, blocks: int, items: Sequence[Item]) -> Found:
    """Fit each data set under equally many of these settings, from so many blocks of shared draws."""
    group, size = fitter.group(hyper), fitter.slab(blocks)
    slabs = (items[start : start + size] for start in range(0, len(items), size))
    return Found(np.concatenate([_weigh_slab(fitter, group, blocks, own) for own in slabs]), {})


def _weigh_slab(fitter: Fitter, group: Group, blocks: int, items: Sequence[Item]) -> np.ndarray:
    wanted, rows = fitter.wanted, np.arange(len(items))
    observed = np.stack([item.observed for item in items])
    if wanted.rule.interval != "hdi":
        observed = hold(observed, fitter.programs.exact)
    mixture, probes = fitter.locating(observed, beside(observed, group))
    columns = np.array([item.columns for item in items])
    is_near = (group.anchors[group.nearest[columns], None] == group.anchors).any(1)
    mixture = favouring(mixture, np.where(is_near, 1.0, IDLE_SHARE))
    anchors = abs(columns[:, None] - group.anchors[:, None]).argmin(2)
    shape = *columns.shape, len(wanted.ranked) + 1, len(wanted.columns)
    numbers = np.full(shape, np.nan)
    for attempt, least in enumerate(ATTEMPTS):
        count, hyper = max(blocks, least), beside(observed, group.hyper)
        bits = np.stack([random_bits(items[row].seed + attempt, count) for row in rows], 1)
        drawn = [fitter.drawing(observed, (mixture, probes), own, hyper) for own in bits]
        drawn = drawn if columns.shape[1] == fitter.settings else narrowed(drawn, columns[rows])
        found, is_sound = fetch(weighed(drawn, wanted=wanted))
        numbers[rows] = np.where(is_sound[..., None, None], found, np.nan)
        is_served = is_sound & (found[..., -1, 1] >= LEAST_EFFICIENCY * blocks * BLOCK)
        is_open = ~is_served.all(1)
        if not is_open.any() or least == ATTEMPTS[-1]:
            break
        rows = rows[is_open]
        observed, mixture, probes, drawn = take((observed, mixture, probes, drawn), is_open)
        mixture = refitted(mixture, drawn, anchors[rows])
    return numbers


def sample(
    fitter: Fitter, hyper: Hyper, ess: int, with_evidence: bool, items: Sequence[Item]
) -> Found:
    """Fit each data set under one of these settings, with chains of its own."""
    wanted, places = fitter.wanted, fitter.places
    programs = fitter.programs.with_rule(replace(wanted.rule, ess=ess))
    programs.job = replace(programs.job, with_evidence=with_evidence)
    requests = [
        tasks.Request(0, (*hyper[item.columns[0]], *item.observed), seed=item.seed)
        for item in items
    ]
    thinning = None if wanted.with_deciles else tasks.Thinning()
    results = tasks.sample(programs, None, None, None, thinning, requests)
    numbers = np.full((len(items), len(places) + 1, len(wanted.columns)), np.nan)
    columns = [PLACE[name] for name in wanted.columns if name in PLACE]
    flags: dict[int, tuple[str, str]] = {}
    for i, ((fit, _, values, *_), own) in enumerate(zip(results, numbers, strict=True)):
        own[:-1, : len(columns)] = fit.table[np.ix_(columns, places)].T
        if wanted.with_deciles and values is not None:
            levels = list(DECILES.values())
            own[:-1, len(columns) :] = np.quantile(values[places], levels, (1, 2)).T
        own[-1, [0, wanted.columns.index("mcse")]] = fit.evidence[:2]
        stated = [*map(fit.flags.get, places), fit.evidence[2:] if with_evidence else None]
        flags |= {i * len(own) + j: x for j, x in enumerate(stated) if x and x != (OK, "")}
    return Found(numbers, flags)
