"""Warm-up: bring the chains to the posterior, and tune the metric, step size and path length."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from runners import metric, modes
from runners.arrays import Array, namespace
from runners.batches import fetch, put, take
from runners.draws import Rows
from runners.ensemble import Chains, Kernels, advance, chains_at
from runners.kernels import BLOCK, Block, HMCState
from runners.modes import Places, Reach
from runners.programs import portable
from runners.randomness import Keys
from runners.starts import Summits
from runners.target import CHAINS, Hyper
from runners.warm_start import Start, warmed

MAX_SEARCH_WINDOWS = 16
MOST_SEARCH_STEPS = 64
# A summit is left untried if it is this far down under a setting's own prior.
MOST_SUMMIT_DEPTH = 100.0
# The longest path, in standard deviations of the widest direction.
PATH_LENGTH = 2.8
# Paths grow while the slowest coordinate's lag-one autocorrelation is above this.
SLOW_MIXING = 0.2

PerChain = Float[Array, "setting chain"]
Flags = Bool[Array, " setting"]


class Tuning(NamedTuple):
    """What to tune for. The metric is refitted after each of `windows`."""

    sampler: str
    acceptance: float
    windows: tuple[int, ...]
    cautious: bool = False
    """Scale by the draws alone. That is slower on easy posteriors, and safer in funnels."""


class _Search(NamedTuple):
    chains: Chains
    heights: PerChain
    log_mass: PerChain


def begin(
    kernels: Kernels, hyper: Hyper, keys: Keys, summits: Summits | None, start: Start | None = None
) -> tuple[Rows, Chains]:
    """The rows that have somewhere to start, and their chains, brought to the posterior.

    Where there are several summits, two chains try them, a pair at a time. The other two keep
    the heaviest place so far and the farthest from it that has mass, for R-hat to judge.
    """
    starter = kernels.starter
    chains = chains_at(hyper, keys, starter(hyper, keys, summits))
    chains = chains if start is None else warmed(starter, chains, start)
    rows = np.flatnonzero(np.isfinite(fetch(chains.states.logdensity)).all(1))
    if not rows.size:
        return rows, chains
    found = _search(kernels, take(chains, rows))
    if summits is not None and len(summits.positions) > 1:
        offered = starter.offered(summits, found.chains.hyper)
        for first in range(0, len(summits.positions), 2):
            chains, is_near = _challenged(found, offered, np.full(len(rows), first))
            if (trying := np.flatnonzero(fetch(is_near))).size:
                found = put(found, trying, _search(kernels, take(chains, trying)))
    return rows, found.chains


@portable
def _challenged(found: _Search, offered: HMCState, first: Array) -> tuple[Chains, Flags]:
    """Put the heaviest chain and the farthest from it first, and a pair of summits last."""
    chains, xp, settings = found.chains, namespace(first), np.arange(len(first))[:, None]
    best = found.log_mass.argmax(1)[:, None]
    positions = chains.states.position / chains.metric.scale[:, None]
    farthest = abs(positions - positions[settings, best]).max(2).argmax(1)[:, None]
    kept, count = xp.concatenate([best, farthest], 1), offered.logdensity.shape[1]
    pair = first[:, None] + np.arange(2)
    floor = chains.states.logdensity.max(1, keepdims=True) - MOST_SUMMIT_DEPTH
    is_near = (pair < count) & (offered.logdensity[settings, pair % count] > floor)
    sources = xp.concatenate([kept, xp.where(is_near, CHAINS + pair, kept)], 1)
    return _placed(chains, sources, offered), is_near.any(1)


def _placed(chains: Chains, sources: Int[Array, "setting chain"], *others: HMCState) -> Chains:
    """Give each chain the state of another, counting on into `others`."""
    index = np.arange(len(sources))[:, None], sources
    parts = zip(chains.states, *others, strict=True)
    states = HMCState(*(namespace(sources).concatenate(part, 1)[index] for part in parts))
    return chains._replace(states=states)


def settled(kernels: Kernels, chains: Chains) -> Chains:
    """Bring chains from anywhere to the nearest mass."""
    return _search(kernels, chains).chains


def _search(kernels: Kernels, chains: Chains) -> _Search:
    """Run short windows until the chains stop climbing."""
    found = _Search(chains, chains.states.logdensity, chains.states.logdensity)
    rows = np.arange(len(chains.keys))
    for number in range(MAX_SEARCH_WINDOWS):
        before = take(found, rows)
        part, is_done = _reviewed(
            before, *window(kernels, before.chains, number), np.full(len(rows), number)
        )
        found = put(found, rows, part)
        if not (rows := rows[~fetch(is_done)]).size:
            break
    return found


@portable
def _reviewed(
    before: _Search, chains: Chains, places: Places, height: PerChain, number: Array
) -> tuple[_Search, Flags]:
    xp, lagging = namespace(height), modes.negligible(places)
    noise, gap = 3 + 2 * np.sqrt(places.centre.shape[-1]), height.max(1, keepdims=True) - height
    # A chain far behind is waited for only while it is catching up.
    climbing = height - before.heights > xp.where(lagging, xp.maximum(noise, gap / 4), noise)
    rescaled = abs(xp.log(chains.metric.scale / before.chains.metric.scale)).max(1) > np.log(4)
    is_done = ~(climbing.any(1) | rescaled) & (number > 0) | (number == MAX_SEARCH_WINDOWS - 1)
    chains = _recalled(chains, lagging & is_done[:, None], places)
    return _Search(chains, height, places.log_mass), is_done


def window(kernels: Kernels, chains: Chains, number: int) -> tuple[Chains, Places, PerChain]:
    """Move each chain with its own step size, and refit the metric. Gives the chains' heights."""
    steps = min(8 << number // 2, MOST_SEARCH_STEPS)
    return _after_window(*_explore(kernels, chains, BLOCK, steps))


@portable
def _after_window(chains: Chains, block: Block) -> tuple[Chains, Places, PerChain]:
    block = Block(*(part[:, :, BLOCK // 3 :] for part in block))
    chains, places = observe(chains, block)
    chains = _refitted(chains, block, ~modes.negligible(places), cautious=False)
    size = 0.5 * places.centre.shape[-1] ** -0.25
    step_sizes = namespace(places.scale).full(chains.step_sizes.shape, size)
    return chains._replace(step_sizes=step_sizes), places, block.log_density.mean(2)


def _explore(kernels: Kernels, chains: Chains, length: int, steps: int) -> tuple[Chains, Block]:
    """Move each chain with a step size that adapts quickly to wherever it is."""
    gains = np.geomspace(2.0, 0.7, length)
    return advance(kernels.hmc, chains, gains, target=0.7, max_steps=steps, is_fitted=False)


def tune(kernels: Kernels, chains: Chains, tuning: Tuning) -> Chains:
    """Refit the metric, and then settle the shared step size and the path length."""
    # Near a target of 1 the acceptance rate can exceed it only slightly, so it needs more gain.
    boost, program = np.sqrt(0.2 / (1 - tuning.acceptance)), getattr(kernels, tuning.sampler)
    for length in tuning.windows:
        gains = boost * np.geomspace(1.0, 0.3, length)
        moved = advance(program, chains, gains, target=tuning.acceptance)
        chains = _after_tuning(*moved, cautious=tuning.cautious)
    gains = boost * np.geomspace(0.7, 0.1, tuning.windows[0])
    return lengthened(*advance(program, chains, gains, target=tuning.acceptance))


@portable
def _after_tuning(chains: Chains, block: Block, *, cautious: bool) -> Chains:
    chains, places = observe(chains, block)
    lagging = modes.negligible(places)
    return _recalled(_refitted(chains, block, ~lagging, cautious), lagging, places)


@portable
def lengthened(chains: Chains, block: Block) -> Chains:
    """Lengthen the paths of settings whose slowest coordinate moves like a random walk."""
    xp = namespace(block.position)
    jumps = xp.mean(xp.diff(block.position, axis=2) ** 2, axis=(1, 2))
    movement = jumps / (2 * block.position.var(2).mean(1)) / block.acceptance.mean((1, 2))[:, None]
    growth = xp.sqrt((1 - SLOW_MIXING) / xp.nan_to_num(movement, nan=1.0).min(1))
    return chains._replace(length=chains.length * xp.clip(growth, 1, 2))


def observe(chains: Chains, block: Block) -> tuple[Chains, Places]:
    """Note where the chains were during a block."""
    places = modes.locate(block, chains.metric.scale)
    return chains._replace(visits=chains.visits.including(places, block)), places


def revisit(kernels: Kernels, chains: Chains, reach: Reach) -> tuple[Chains, Flags]:
    """Find which settings' draws miss a mode that was seen earlier, and leave a chain there.

    Chains are sent back to each missed place. If all slide off it at once, it was only on the
    way: by detailed balance, the draws would have gone there too.
    """
    rows, is_lost = np.arange(len(chains.keys)), np.zeros(len(chains.keys), bool)
    while rows.size:
        part, own = take((chains, reach), rows)
        part, place = _heaviest_missed(part, own)
        states = kernels.starter.climb(place, part.hyper)[0]
        # With the usual step size, chains would stick to any steep slope.
        trial = _explore(kernels, part._replace(states=states), 2 * BLOCK, MOST_SEARCH_STEPS)
        part, *flags = _returned(part, states, *trial, own)
        is_lost[rows], has_more = fetch(flags)
        chains, rows = put(chains, rows, part), rows[has_more & ~is_lost[rows]]
    return chains, is_lost


@portable
def _heaviest_missed(chains: Chains, reach: Reach) -> tuple[Chains, Array]:
    """Strike that place off the visits, and give a copy of it for each chain."""
    visits, xp = chains.visits, namespace(chains.length)
    first = visits.missed(reach).argmax(1)[:, None]
    log_mass = xp.where(first == np.arange(modes.MOST_VISITS), -np.inf, visits.log_mass)
    place = visits.positions[np.arange(len(first))[:, None], first.repeat(CHAINS, 1)]
    return chains._replace(visits=visits._replace(log_mass=log_mass)), place


@portable
def _returned(
    before: Chains, place: HMCState, trial: Chains, block: Block, reach: Reach
) -> tuple[Chains, Flags, Flags]:
    xp, stayed = namespace(before.length), reach.excludes(block.position[:, :, -1]).any(1)
    places = modes.locate(block, before.metric.scale)
    places = places._replace(log_mass=xp.where(stayed[:, None], places.log_mass, -np.inf))
    visits = before.visits.including(places, block)
    chains = trial._replace(states=before.states, step_sizes=before.step_sizes, visits=visits)
    sources = np.arange(CHAINS) + CHAINS * (stayed[:, None] & (np.arange(CHAINS) == 0))
    return _placed(chains, sources, place), stayed, visits.missed(reach).any(1)


def _recalled(chains: Chains, lagging: Bool[Array, "setting chain"], places: Places) -> Chains:
    """Move the lagging chains to the best one."""
    best = places.log_mass.argmax(1)[:, None]
    return _placed(chains, namespace(best).where(lagging, best, np.arange(CHAINS)))


def _refitted(
    chains: Chains, block: Block, counted: Bool[Array, "setting chain"], cautious: bool
) -> Chains:
    xp = namespace(counted)

    def centred(values: Array) -> Array:
        # Centring within chains keeps the gap between two modes out of the metric.
        within = xp.where(counted[..., None, None], values - values.mean(2, keepdims=True), 0)
        return within.swapaxes(1, 2).reshape(len(values), -1, values.shape[-1])

    draws = centred(block.position)
    fitted = metric.fit(draws, centred(block.gradient), chains.metric.scale, cautious)
    spread = xp.mean(draws**2, axis=1) / counted.astype(float).mean(1, keepdims=True)
    widest = xp.nan_to_num((spread / metric.variances(fitted)).max(1))
    return chains._replace(metric=fitted, length=PATH_LENGTH * xp.sqrt(xp.clip(widest, 1, 400)))
