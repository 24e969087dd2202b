"""Run each setting of a batch until its draws are good enough, or its effort is spent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from runners import diagnostics
from runners.diagnostics import MAX_R_HAT, r_hat_ratio
from runners.ensemble import Ensemble, Programs
from runners.kernels import BLOCK, Block
from runners.modes import Span
from runners.starts import Summits
from runners.target import CHAINS
from runners.warmup import Tuning, Warmup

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
UNSTARTED = "the density or its gradient is not finite at any starting point"

Judge = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""(rows, positions with axes (row, chain, draw, coordinate)) -> how many times as many draws each
row needs. At 1 or less it is done. The caller keeps what it computed at the last call."""


@dataclass(frozen=True)
class Attempt:
    """One way to sample. Its limits are multiples of the ESS that was asked for."""

    tuning: Tuning
    max_draws: int
    max_gradients: int


ATTEMPTS = (
    Attempt(Tuning("hmc", 0.95, (50,)), max_draws=32, max_gradients=450),
    Attempt(Tuning("hmc", 0.975, (50, 150), cautious=True), max_draws=64, max_gradients=1500),
    Attempt(Tuning("hmc", 0.995, (100,), cautious=True), max_draws=64, max_gradients=2000),
    Attempt(Tuning("nuts", 0.99, (100, 200), cautious=True), max_draws=32, max_gradients=1500),
)


@dataclass
class Outcome:
    """How one setting's sampling ended. A `fault` taints every quantity of the setting."""

    sampler: str = ""
    draws: int = 0
    divergences: int = 0
    gradients: int = 0
    step_size: float = np.nan
    fault: str = ""


def first_draws(ess: int) -> int:
    """The draws per chain after which a setting is first judged."""
    return _even_blocks(0.4 * max(ess, 1000))


def kept_draws(ess: int) -> int:
    """The most draws per chain that are kept; longer runs are thinned."""
    return 6 * first_draws(ess)


def sample(
    programs: Programs,
    hyper: np.ndarray,
    seeds: Sequence[int],
    ess: int,
    judge: Judge,
    summits: Summits | None = None,
) -> list[Outcome]:
    """Sample the posterior for each row of `hyper`. Settings do not influence one another."""
    # Chains that run away overflow. That shows in the diagnostics, and needs no warning.
    with np.errstate(all="ignore"):
        run = _Run(Warmup(Ensemble(programs, hyper, seeds, summits)), ess, judge)
        rows = run.warmup.begin(summits)
        for attempt in ATTEMPTS:
            if rows.size:
                rows = run.attempt(rows, attempt)
    return run.outcomes


class _Run:
    def __init__(self, warmup: Warmup, ess: int, judge: Judge) -> None:
        self.warmup, self.chains, self.ess, self.judge = warmup, warmup.chains, ess, judge
        self.outcomes = [Outcome(fault=UNSTARTED) for _ in self.chains.hyper]
        self._unjudged = np.ones(len(self.outcomes), bool)

    def attempt(self, rows: np.ndarray, attempt: Attempt) -> np.ndarray:
        """Tune, then draw in growing steps. Returns the rows that need another attempt."""
        chains, sampler, effort = self.chains, attempt.tuning.sampler, max(self.ess, 1000)
        self.warmup.tune(rows, attempt.tuning)
        gradients_before = chains.gradients.copy()
        first = first_draws(self.ess)
        kept, doomed = self._pilot(rows, attempt)
        unfinished, rows, kept = list(rows[doomed]), rows[~doomed], kept[~doomed]
        length, thinning = first - PILOT_DRAWS, 1
        while rows.size:
            if kept.shape[2] + length > kept_draws(self.ess):
                kept, thinning, length = _thinned(kept), 2 * thinning, _even_blocks(length / 2)
            pieces = [kept]
            for _ in range(thinning):
                block = self._draw(rows, length, sampler)
                pieces.append(block.position[:, :, thinning - 1 :: thinning].copy())
            kept = np.concatenate(pieces, 2)
            needed = self._assess(
                rows, kept, block, is_early=2 * thinning * kept.shape[2] < kept_draws(self.ess)
            )
            draws = CHAINS * kept.shape[2] * thinning
            if kept.shape[2] == first and thinning == 1:
                is_coarse = _blow_ups(block) > MAX_BLOW_UP_SHARE * CHAINS * length
                chains.step_sizes[rows[is_coarse]] /= 2
                needed[is_coarse] = np.maximum(needed[is_coarse], GROWTH)
            gradients = (chains.gradients - gradients_before)[rows]
            spent = (
                np.maximum(draws / attempt.max_draws, gradients / attempt.max_gradients) / effort
            )
            # The forecast is rough, so a setting is given up only if it is far out of reach.
            # One that is a step from done takes that step, which costs less than starting again.
            allowed = np.where(needed < GROWTH, GROWTH, 1)
            hopeless = (needed > 1) & ((spent >= allowed) | (spent * needed > 3))
            unfinished.extend(rows[hopeless])
            if (unseen := hopeless & self._unjudged[rows]).any() and attempt is ATTEMPTS[-1]:
                self.judge(rows[unseen], kept[unseen])
            going = (needed > 1) & ~hopeless
            if going.any() and kept.shape[2] == first and thinning == 1:
                self.warmup.lengthen(rows[going], Block(*(part[going] for part in block)))
            rows, kept, length = (
                rows[going],
                kept[going],
                _even_blocks(kept.shape[2] * (GROWTH - 1)),
            )
        return np.array(sorted(unfinished), int)

    def _pilot(self, rows: np.ndarray, attempt: Attempt) -> tuple[np.ndarray, np.ndarray]:
        """The first draws, and which rows would fail their first judgement whatever came next.

        A path that blows up has met a place too narrow for its steps. Chains then stay out of that
        place, though few paths diverge outright, so the pilot starts again with half the step.
        """
        kept = np.empty((len(rows), CHAINS, PILOT_DRAWS, self.chains.programs.target.size))
        doomed, due = np.zeros(len(rows), bool), np.arange(len(rows))
        for halvings in range(MOST_HALVINGS + 1):
            for row in rows[due]:
                self.outcomes[row] = Outcome(attempt.tuning.sampler)
            block = self._draw(rows[due], PILOT_DRAWS, attempt.tuning.sampler)
            kept[due] = block.position
            if attempt is not ATTEMPTS[-1]:
                divergences = block.divergent.sum((1, 2))
                doomed[due] = _is_beyond_chance(divergences, CHAINS * first_draws(self.ess))
            due = due[_blow_ups(block).astype(bool) & ~doomed[due]]
            if halvings == MOST_HALVINGS or not due.size:
                break
            self.chains.step_sizes[rows[due]] /= 2
        return kept, doomed

    def _draw(self, rows: np.ndarray, length: int, sampler: str) -> Block:
        block = self.chains.advance(rows, np.zeros(length), sampler)
        for row, divergences in zip(rows, block.divergent.sum((1, 2)).tolist(), strict=True):
            outcome = self.outcomes[row]
            outcome.draws += CHAINS * length
            outcome.divergences += divergences
            outcome.gradients = int(self.chains.gradients[row])
            outcome.step_size = float(self.chains.step_sizes[row, 0])
        return block

    def _assess(
        self, rows: np.ndarray, kept: np.ndarray, latest: Block, is_early: bool
    ) -> np.ndarray:
        """Record each row's fault, and return the multiple of its draws that it needs."""
        log_mass = self.warmup.observe(rows, latest).log_mass.max(1)
        plain = diagnostics.in_tiles(_screen, np.moveaxis(kept, -1, 1).copy())
        r_hat = np.nan_to_num(plain["r_hat"].max(1), nan=np.inf)
        # These cost a tenth of a full judgement, and spare most of those that would fail.
        needed = (CLEARLY_SHORT * is_early) * np.maximum(
            self.ess / plain["ess"].min(1), np.minimum(r_hat_ratio(r_hat, MAX_R_HAT), GROWTH)
        )
        due = ~(needed > 1)
        self._unjudged[rows] = ~due
        if due.any():
            needed[due] = self.judge(rows[due], kept if due.all() else kept[due])
        needed = np.maximum(needed, r_hat_ratio(r_hat, GROSS_R_HAT))
        for i, row in enumerate(rows):
            outcome = self.outcomes[row]
            outcome.fault = ""
            if outcome.divergences >= MAX_DIVERGENT_SHARE * outcome.draws:
                outcome.fault = f"{outcome.divergences:,} divergences in {outcome.draws:,} draws"
                is_certain = _is_beyond_chance(outcome.divergences, outcome.draws)
                needed[i] = np.inf if is_certain else max(needed[i], GROWTH)
            if r_hat[i] > GROSS_R_HAT:
                outcome.fault = (
                    f"the chains disagree (split R-hat {r_hat[i]:.3g}): the posterior may have "
                    "several modes, or be improper"
                )
            span = Span(plain["low"][i], plain["high"][i])
            if not outcome.fault and self.warmup.has_lost_a_mode(row, span, log_mass[i]):
                outcome.fault = "the draws miss a second mode that a chain visited earlier"
                needed[i] = np.inf
        return np.asarray(needed)


def _is_beyond_chance(divergences: np.ndarray | int, draws: int) -> np.ndarray:
    """Whether more draws are unlikely to bring the share of divergences under its limit."""
    allowed = MAX_DIVERGENT_SHARE * draws
    return np.asarray(divergences >= allowed + np.sqrt(allowed))


def _blow_ups(block: Block) -> np.ndarray:
    return np.asarray((block.acceptance < np.exp(-BLOW_UP)).sum((1, 2)))


def _screen(series: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "r_hat": diagnostics.split_r_hat(series),
        "ess": diagnostics.ess(series),
        "low": series.min((1, 2)),
        "high": series.max((1, 2)),
    }


def _thinned(draws: np.ndarray) -> np.ndarray:
    """Every second draw, cut to a length that still divides evenly."""
    halved = draws[:, :, 1::2]
    return halved[:, :, halved.shape[2] % (2 * BLOCK) :]


def _even_blocks(draws: float) -> int:
    return 2 * BLOCK * int(np.ceil(draws / (2 * BLOCK)))
