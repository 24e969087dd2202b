"""Run each setting of a batch until its draws are good enough, or its effort is spent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from runners import diagnostics
from runners.ensemble import Ensemble, Programs
from runners.kernels import BLOCK
from runners.target import CHAINS
from runners.warmup import MAX_STEPS, Warmup

MAX_DIVERGENT_SHARE = 1e-3
# Above this, in any coordinate, no quantity of the setting can be trusted.
GROSS_R_HAT = 1.05
GROWTH = 1.5

Judge = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""(rows, positions with axes (row, chain, draw, coordinate)) -> how many times as many draws each
row needs. At 1 or less it is done. The caller keeps what it computed at the last call."""


@dataclass(frozen=True)
class Attempt:
    """One way to sample. Its limits are multiples of the ESS that was asked for."""

    sampler: str
    acceptance: float
    windows: tuple[int, ...]
    max_draws: int
    max_gradients: int


ATTEMPTS = (
    Attempt("hmc", 0.85, (50,), max_draws=32, max_gradients=500),
    Attempt("hmc", 0.96, (100, 200), max_draws=64, max_gradients=2000),
    Attempt("nuts", 0.99, (100, 200), max_draws=32, max_gradients=2000),
)


@dataclass
class Outcome:
    """How one setting's sampling ended. A `fault` taints every quantity of the setting."""

    sampler: str = ""
    draws: int = 0
    divergences: int = 0
    gradients: int = 0
    step_size: float = np.nan
    fault: str = "the density or its gradient is not finite at any starting point"


def first_draws(ess: int) -> int:
    """The draws per chain after which a setting is first judged."""
    return _whole_blocks(0.4 * max(ess, 1000))


def kept_draws(ess: int) -> int:
    """The most draws per chain that are kept; longer runs are thinned."""
    return 6 * first_draws(ess)


def sample(
    programs: Programs, hyper: np.ndarray, seeds: Sequence[int], ess: int, judge: Judge
) -> list[Outcome]:
    """Sample the posterior for each row of `hyper`. Settings do not influence one another."""
    # Chains that run away overflow. That shows in the diagnostics, and needs no warning.
    with np.errstate(all="ignore"):
        run = _Run(Warmup(Ensemble(programs, hyper, seeds)), ess, judge)
        rows = np.flatnonzero(np.isfinite(run.chains.states.logdensity).all(1))
        if rows.size:
            run.warmup.search(rows)
        for attempt in ATTEMPTS:
            if rows.size:
                rows = run.attempt(rows, attempt)
    return run.outcomes


class _Run:
    def __init__(self, warmup: Warmup, ess: int, judge: Judge) -> None:
        self.warmup, self.chains, self.ess, self.judge = warmup, warmup.chains, ess, judge
        self.outcomes = [Outcome() for _ in self.chains.hyper]

    def attempt(self, rows: np.ndarray, attempt: Attempt) -> np.ndarray:
        """Tune, then draw in growing steps. Returns the rows that need another attempt."""
        chains, effort = self.chains, max(self.ess, 1000)
        program = getattr(chains.programs, attempt.sampler)
        self.warmup.tune(rows, program, attempt.acceptance, attempt.windows)
        for row in rows:
            self.outcomes[row] = Outcome(attempt.sampler, step_size=chains.step_sizes[row, 0])
        gradients_before = chains.gradients.copy()
        kept = np.empty((len(rows), CHAINS, 0, chains.programs.target.size))
        total, thinning, unfinished = 0, 1, []
        while rows.size:
            length = (
                _whole_blocks(total * (GROWTH - 1) / thinning) if total else first_draws(self.ess)
            )
            if kept.shape[2] + length > kept_draws(self.ess):
                kept, thinning, length = kept[:, :, 1::2], 2 * thinning, _whole_blocks(length / 2)
            pieces, divergences = [kept], np.zeros(len(rows), int)
            for _ in range(thinning):
                block = chains.advance(
                    rows, np.zeros(length), program=program, target=0.0, max_steps=MAX_STEPS
                )
                pieces.append(block.position[:, :, thinning - 1 :: thinning].copy())
                divergences += block.divergent.sum((1, 2))
            kept, total = np.concatenate(pieces, 2), total + length * thinning
            log_mass = self.warmup.observe(rows, block).log_mass.max(1)

            r_hat = diagnostics.split_r_hat(np.moveaxis(kept, -1, 1)).max(1)
            needed = np.fmax(self.judge(rows, kept), (r_hat**2 - 1) / (GROSS_R_HAT**2 - 1))
            hopeless = np.zeros(len(rows), bool)
            for i, row in enumerate(rows):
                outcome = self.outcomes[row]
                outcome.draws, outcome.gradients = CHAINS * total, int(chains.gradients[row])
                outcome.divergences += int(divergences[i])
                outcome.fault = self._broken(row, kept[i], log_mass[i])
                hopeless[i] = bool(outcome.fault)
                if not outcome.fault and not r_hat[i] <= GROSS_R_HAT:
                    outcome.fault = (
                        f"the chains disagree (split R-hat {r_hat[i]:.3g}): the posterior may "
                        "have several modes, or be improper"
                    )
                    needed[i] = max(needed[i], GROWTH) if np.isfinite(r_hat[i]) else np.inf
            spent = (
                np.maximum(
                    CHAINS * total / attempt.max_draws,
                    (chains.gradients - gradients_before)[rows] / attempt.max_gradients,
                )
                / effort
            )
            # The forecast is rough, so a setting is given up only if it is far out of reach.
            hopeless |= (needed > 1) & ((spent >= 1) | (spent * needed > 3))
            unfinished.extend(rows[hopeless])
            going = ~hopeless & (needed > 1)
            rows, kept = rows[going], kept[going]
        return np.array(sorted(unfinished), int)

    def _broken(self, row: int, draws: np.ndarray, log_mass: float) -> str:
        """Name a fault that more draws would not mend."""
        outcome = self.outcomes[row]
        if (state := self.warmup.landmarks[row].missed(draws, log_mass)) is not None:
            self.chains.place((row, 0), state)
            return "the draws miss a second mode that a chain visited earlier"
        if outcome.divergences >= MAX_DIVERGENT_SHARE * outcome.draws:
            return f"{outcome.divergences:,} divergences in {outcome.draws:,} draws"
        return ""


def _whole_blocks(draws: float) -> int:
    return 2 * BLOCK * int(np.ceil(draws / (2 * BLOCK)))
