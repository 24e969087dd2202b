"""Run each setting of a batch until its draws are good enough, or its effort is spent."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from runners import diagnostics, warmup
from runners.arrays import Array, in_tiles, namespace
from runners.batches import fetch, hold, put, take
from runners.diagnostics import MAX_R_HAT, r_hat_ratio
from runners.draws import (
    UNSTARTED,
    Draws,
    Judge,
    Outcome,
    Rows,
    even_blocks,
    failed,
    first_draws,
    kept_draws,
)
from runners.ensemble import Chains, Kernels, advance
from runners.kernels import BLOCK, Block
from runners.modes import COMPARABLE, Reach
from runners.programs import Program, portable
from runners.randomness import Keys
from runners.starts import Summits
from runners.target import CHAINS, Hyper, Positions
from runners.warm_start import Start
from runners.warmup import Tuning

MAX_DIVERGENT_SHARE = 1e-3
# Above this, in any coordinate, no quantity of the setting can be trusted.
GROSS_R_HAT = 1.05
GROWTH = 1.5
PILOT_DRAWS = 100
# A path has blown up if its energy rose by this much. One that diverges rises by 1,000.
BLOW_UP = 10.0
MAX_BLOW_UP_SHARE = 2e-3
MOST_HALVINGS = 2
CLEARLY_SHORT = 0.97
LOST_MODE = "the draws miss a second mode that a chain visited earlier"

Counts = Int[Array, " setting"]
Rescue = Callable[[int, Float[np.ndarray, "place coordinate"]], Draws | None]
"""Another way to sample a row whose first attempt failed, given where its chains have found mass."""


class Attempt(NamedTuple):
    """One way to sample. Its limits are multiples of the ESS that was asked for."""

    tuning: Tuning
    max_draws: float
    max_gradients: float


ATTEMPTS = (
    Attempt(Tuning("hmc", 0.95, (50,)), max_draws=32, max_gradients=450),
    Attempt(Tuning("hmc", 0.975, (50, 150), cautious=True), max_draws=64, max_gradients=1500),
    Attempt(Tuning("hmc", 0.995, (100,), cautious=True), max_draws=64, max_gradients=2000),
    Attempt(Tuning("nuts", 0.99, (100, 200), cautious=True), max_draws=32, max_gradients=1500),
)


class _Screen(NamedTuple):
    """The few numbers of each setting that the host steers by."""

    r_hat: Float[Array, " setting"]
    ess: Float[Array, " setting"]
    blow_ups: Counts
    may_miss_a_mode: Bool[Array, " setting"]
    gradients: Counts
    step_size: Float[Array, " setting"]


def sample(
    kernels: Kernels,
    hyper: Hyper,
    keys: Keys,
    ess: int,
    judge: Judge,
    summits: Summits | None = None,
    rescue: Rescue | None = None,
    start: Start | None = None,
) -> Iterator[Draws]:
    """Each setting's draws, as it finishes. Settings do not influence one another."""
    rows, chains = warmup.begin(kernels, *hold((hyper, keys), kernels.hardware), summits, start)
    if len(rows) < len(hyper):
        yield failed(np.setdiff1d(np.arange(len(hyper)), rows), UNSTARTED)
    rows, chains = yield from _attempts(kernels, rows, chains, ATTEMPTS[:1], ess, judge)
    if rescue is not None and rows.size:
        places = map(_known_places, *fetch((chains.states.position, *chains.visits)))
        found = list(map(rescue, rows.tolist(), places))
        yield from filter(None, found)
        is_open = np.array([each is None for each in found])
        rows, chains = rows[is_open], take(chains, is_open)
    yield from _attempts(kernels, rows, chains, ATTEMPTS[1:], ess, judge)


def _known_places(ends: np.ndarray, visited: np.ndarray, log_mass: np.ndarray) -> np.ndarray:
    return np.concatenate([ends, visited[log_mass > log_mass.max() - COMPARABLE]])


def sample_briefly(
    kernels: Kernels, hyper: Hyper, keys: Keys, ess: int, judge: Judge
) -> Iterator[Draws]:
    """The draws of those settings that pass within two attempts."""
    rows, chains = warmup.begin(kernels, hyper, keys, None)
    yield from _attempts(kernels, rows, chains, ATTEMPTS[:2], ess, judge)


def _attempts(
    kernels: Kernels,
    rows: Rows,
    chains: Chains,
    attempts: Sequence[Attempt],
    ess: int,
    judge: Judge,
) -> Generator[Draws, None, tuple[Rows, Chains]]:
    for attempt in attempts:
        if rows.size:
            chains = warmup.tune(kernels, chains, attempt.tuning)
            rows, chains = yield from _attempt(kernels, rows, chains, attempt, ess, judge)
    return rows, chains


def _attempt(
    kernels: Kernels, rows: Rows, chains: Chains, attempt: Attempt, ess: int, judge: Judge
) -> Generator[Draws, None, tuple[Rows, Chains]]:
    """Draw in growing steps. Returns the rows that need another attempt, and their chains."""
    program, is_last = getattr(kernels, attempt.tuning.sampler), attempt is ATTEMPTS[-1]
    gradients_before, first = fetch(chains.gradients), first_draws(ess)
    chains, kept, divergences, is_open = _pilot(program, chains, np.inf if is_last else first)
    live, kept = np.flatnonzero(~is_open), take(kept, ~is_open)
    length, thinning, drawn = first - PILOT_DRAWS, 1, PILOT_DRAWS
    while live.size:
        if kept.shape[2] + length > kept_draws(ess):
            kept, thinning, length = _halved(kept), 2 * thinning, even_blocks(length / 2)
        part = take(chains, live)
        for _ in range(thinning):
            part, block = advance(program, part, np.zeros(length))
            kept, more = _extended(kept, block, thinning=thinning)
            divergences[live] += fetch(more)
        drawn += length * thinning
        part, reach, screen = _screened(part, kept, block)
        screen = fetch(screen)

        # The screen costs a tenth of a judgement, and spares most of those that would fail.
        is_early = 2 * thinning * kept.shape[2] < kept_draws(ess) and not is_last
        short = np.minimum(r_hat_ratio(screen.r_hat, MAX_R_HAT), GROWTH)
        needed = CLEARLY_SHORT * is_early * np.maximum(ess / screen.ess, short)
        if (due := ~(needed > 1)).any():
            needed[due], notes = judge(rows[live[due]], take(kept, due))
        needed, faults = _faults(needed, screen.r_hat, divergences[live], CHAINS * drawn)
        if (doubted := np.flatnonzero(screen.may_miss_a_mode & (faults == ""))).size:
            revisited, is_lost = warmup.revisit(kernels, *take((part, reach), doubted))
            part, lost = put(part, doubted, revisited), doubted[is_lost]
            needed[lost] = np.inf
            faults[lost] = LOST_MODE
        is_coarse = (drawn == first) & (screen.blow_ups > MAX_BLOW_UP_SHARE * CHAINS * length)
        needed[is_coarse] = np.maximum(needed[is_coarse], GROWTH)

        gradients = screen.gradients - gradients_before[live]
        spent = np.maximum(CHAINS * drawn / attempt.max_draws, gradients / attempt.max_gradients)
        hopeless = _is_hopeless(needed, spent / max(ess, 1000))
        going, is_open[live] = (needed > 1) & ~hopeless, hopeless & (not is_last)
        if (done := ~going & ~is_open[live]).any():
            own = divergences[live], screen.gradients, screen.step_size, faults
            outcomes = [
                Outcome(attempt.tuning.sampler, CHAINS * drawn, *each)
                for each in zip(*(column[done].tolist() for column in own), strict=True)
            ]
            yield Draws(rows[live[done]], outcomes, take(kept, done), take(notes, done[due]))
        if drawn == first and not done.all():
            part = _retuned(part, block, is_coarse, going)
        chains, live, kept = put(chains, live, part), live[going], take(kept, going)
        length = even_blocks(kept.shape[2] * (GROWTH - 1))
    return rows[is_open], take(chains, is_open)


def _pilot(
    program: Program, chains: Chains, judged_at: float
) -> tuple[Chains, Positions, Counts, Bool[np.ndarray, " setting"]]:
    """The first draws and their divergences, and which rows are bound to fail when first judged.

    A path that blows up has met a place too narrow for its steps. Chains then stay out of that
    place, though few paths diverge outright, so the pilot starts again with half the step.
    """
    due, part, kept = np.arange(len(chains.keys)), chains, None
    divergences = np.zeros(len(due), int)
    for halvings in range(MOST_HALVINGS + 1):
        if halvings:
            part = _finer(take(chains, due), np.full(len(due), True))
        part, block = advance(program, part, np.zeros(PILOT_DRAWS))
        chains, kept = put((chains, kept), due, (part, block.position))
        divergences[due], blow_ups = fetch(_mishaps(block))
        is_doomed = _is_beyond_chance(divergences, CHAINS * judged_at)
        if not (due := due[(blow_ups > 0) & ~is_doomed[due]]).size:
            break
    return chains, kept, divergences, is_doomed


def _faults(
    needed: np.ndarray, r_hat: np.ndarray, divergences: np.ndarray, draws: int
) -> tuple[np.ndarray, np.ndarray]:
    """The multiple of its draws that each row needs, and what is wrong with it as a whole."""
    needed = np.maximum(needed, r_hat_ratio(r_hat, GROSS_R_HAT))
    faults = np.full(len(needed), "", object)
    for i in np.flatnonzero(divergences >= MAX_DIVERGENT_SHARE * draws):
        faults[i] = f"{divergences[i]:,} divergences in {draws:,} draws"
        needed[i] = np.inf if _is_beyond_chance(divergences[i], draws) else max(needed[i], GROWTH)
    for i in np.flatnonzero(r_hat > GROSS_R_HAT):
        faults[i] = f"the chains disagree (split R-hat {r_hat[i]:.3g})"
    return needed, faults


def _is_hopeless(needed: np.ndarray, spent: np.ndarray) -> np.ndarray:
    """The forecast is rough, so a setting is given up only if it is far out of reach. One that is
    a step from done takes that step, which costs less than starting again."""
    allowed = np.where(needed < GROWTH, GROWTH, 1)
    return (needed > 1) & ((spent >= allowed) | (spent * needed > 3))


def _is_beyond_chance(divergences: Any, draws: float) -> Any:
    """Whether more draws are unlikely to bring the share of divergences under its limit."""
    allowed = MAX_DIVERGENT_SHARE * draws
    return divergences >= allowed + np.sqrt(allowed)


@portable
def _mishaps(block: Block) -> tuple[Counts, Counts]:
    """The divergences and the blow-ups."""
    return block.divergent.sum((1, 2)), (block.acceptance < np.exp(-BLOW_UP)).sum((1, 2))


@portable
def _finer(chains: Chains, is_coarse: Bool[Array, " setting"]) -> Chains:
    return chains._replace(step_sizes=chains.step_sizes / (1 + is_coarse[:, None]))


@portable
def _retuned(chains: Chains, block: Block, is_coarse: Array, is_going: Array) -> Chains:
    length = namespace(is_going).where(
        is_going, warmup.lengthened(chains, block).length, chains.length
    )
    return _finer(chains._replace(length=length), is_coarse)


@portable
def _extended(kept: Positions, block: Block, *, thinning: int) -> tuple[Array, Counts]:
    more = block.position[:, :, thinning - 1 :: thinning]
    return namespace(kept).concatenate([kept, more], 2), _mishaps(block)[0]


@portable
def _halved(kept: Positions) -> Array:
    """Every second draw, cut to a length that still divides evenly."""
    halved = kept[:, :, 1::2]
    return halved[:, :, halved.shape[2] % (2 * BLOCK) :]


@portable
def _screened(chains: Chains, kept: Positions, latest: Block) -> tuple[Chains, Reach, _Screen]:
    def plain(series: Array) -> tuple[Array, ...]:
        ends = series.min((1, 2)), series.max((1, 2))
        return diagnostics.split_r_hat(series), diagnostics.ess(series), *ends

    xp, (chains, places) = namespace(kept), warmup.observe(chains, latest)
    r_hat, ess, low, high = in_tiles(plain, xp.moveaxis(kept, -1, 1))
    reach = Reach(low, high, places.log_mass.max(1))
    screen = _Screen(
        r_hat=xp.nan_to_num(r_hat.max(1), nan=np.inf),
        ess=ess.min(1),
        blow_ups=_mishaps(latest)[1],
        may_miss_a_mode=chains.visits.missed(reach).any(1),
        gradients=chains.gradients,
        step_size=chains.step_sizes[:, 0],
    )
    return chains, reach, screen
