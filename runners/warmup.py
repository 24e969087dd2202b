"""Warm-up: bring the chains to the posterior, and tune the metric, step size and path length."""

from dataclasses import dataclass

import numpy as np
from blackjax.mcmc.hmc import HMCState

from runners import metric, modes
from runners.ensemble import Ensemble
from runners.kernels import BLOCK, Block
from runners.starts import Summits

MAX_SEARCH_WINDOWS = 16
MOST_SEARCH_STEPS = 64
# A summit is climbed under a setting's own prior, and left untried if it is still this far down.
SETTLING_STEPS = 40
MOST_SUMMIT_DEPTH = 100.0
# The longest path, in standard deviations of the widest direction.
PATH_LENGTH = 2.8
# Paths grow while the slowest coordinate's lag-one autocorrelation is above this.
SLOW_MIXING = 0.2


@dataclass(frozen=True)
class Tuning:
    """What to tune for. The metric is refitted after each of `windows`."""

    sampler: str
    acceptance: float
    windows: tuple[int, ...]
    cautious: bool = False
    """Scale by the draws alone. That is slower on easy posteriors, and safer in funnels."""


class Warmup:
    """Tunes an ensemble, and remembers where its chains have been."""

    def __init__(self, chains: Ensemble) -> None:
        self.chains = chains
        self.landmarks = [modes.Landmarks() for _ in chains.hyper]
        self._heaviest = np.zeros(len(chains.hyper), int)

    def begin(self, summits: Summits | None) -> np.ndarray:
        """Bring the chains to the posterior. Returns the rows that have somewhere to start.

        Where there are several summits, two chains try them, a pair at a time. The other two keep
        the heaviest place so far and the farthest from it that has mass, for R-hat to judge.
        """
        chains = self.chains
        rows = np.flatnonzero(np.isfinite(chains.states.logdensity).all(1))
        if not rows.size:
            return rows
        self._search(rows)
        if summits is None or len(summits.positions) < 2:
            return rows
        starter, hyper = chains.programs.starter, chains.hyper[rows]
        offered = starter.states(starter.carried(summits, hyper), hyper, SETTLING_STEPS)
        for first in range(0, len(summits.positions), 2):
            pair = HMCState(*(part[:, first : first + 2] for part in offered))
            reach = chains.states.logdensity[rows].max(1, keepdims=True) - MOST_SUMMIT_DEPTH
            which, chain = np.nonzero(pair.logdensity > reach)
            if which.size:
                self._make_room(trying := rows[np.unique(which)])
                chains.place((rows[which], 2 + chain), [part[which, chain] for part in pair])
                self._search(trying)
        return rows

    def _make_room(self, rows: np.ndarray) -> None:
        """Put the heaviest chain and the farthest from it first, and copies of them last."""
        chains, best = self.chains, self._heaviest[rows]
        positions = chains.states.position[rows] / chains.metric.scale[rows, None]
        gaps = np.abs(positions - positions[np.arange(len(rows)), best, None]).max(2)
        kept = rows[:, None], np.column_stack([best, gaps.argmax(1)] * 2)
        chains.place(rows, [part[kept] for part in chains.states])

    def window(self, rows: np.ndarray, number: int) -> tuple[Block, modes.Places, np.ndarray]:
        """Move each chain with its own step size, and refit the metric. Says which chains lag."""
        block = self._explore(rows, BLOCK, min(8 << number // 2, MOST_SEARCH_STEPS))
        block = Block(*(part[:, :, BLOCK // 3 :] for part in block))
        places = self.observe(rows, block)
        lagging = modes.negligible(places)
        self._refit(rows, block, ~lagging)
        self.chains.step_sizes[rows] = 0.5 * self.chains.programs.target.size**-0.25
        return block, places, lagging

    def _search(self, rows: np.ndarray) -> None:
        """Run short windows until the chains stop climbing."""
        chains = self.chains
        heights = chains.states.logdensity.copy()
        noise = 3 + 2 * np.sqrt(chains.programs.target.size)
        for window in range(MAX_SEARCH_WINDOWS):
            before = chains.metric.scale[rows]
            block, places, lagging = self.window(rows, window)
            self._heaviest[rows] = places.log_mass.argmax(1)
            height = block.log_density.mean(2)
            rise, heights[rows] = height - heights[rows], height
            gap = height.max(1, keepdims=True) - height
            # A chain far behind is waited for only while it is catching up.
            climbing = rise > np.where(lagging, np.maximum(noise, gap / 4), noise)
            rescaled = np.abs(np.log(chains.metric.scale[rows] / before)).max(1) > np.log(4)
            done = ~(climbing.any(1) | rescaled) & (window > 0) | (window == MAX_SEARCH_WINDOWS - 1)
            self._recall(rows[done], lagging[done], places.log_mass[done])
            rows = rows[~done]
            if not rows.size:
                return

    def tune(self, rows: np.ndarray, tuning: Tuning) -> None:
        """Refit the metric, and then settle the shared step size and the path length."""
        # Near a target of 1 the acceptance rate can exceed it only slightly, so it needs more gain.
        boost = np.sqrt(0.2 / (1 - tuning.acceptance))

        def run(length: int, first_gain: float, last_gain: float) -> Block:
            gains = boost * np.geomspace(first_gain, last_gain, length)
            return self.chains.advance(rows, gains, tuning.sampler, target=tuning.acceptance)

        for length in tuning.windows:
            block = run(length, 1.0, 0.3)
            places = self.observe(rows, block)
            lagging = modes.negligible(places)
            self._refit(rows, block, ~lagging, tuning.cautious)
            self._recall(rows, lagging, places.log_mass)
        self.lengthen(rows, run(tuning.windows[0], 0.7, 0.1))

    def lengthen(self, rows: np.ndarray, block: Block) -> None:
        """Lengthen the paths of settings whose slowest coordinate moves like a random walk."""
        jumps = np.mean(np.diff(block.position, axis=2) ** 2, axis=(1, 2))
        movement = (
            jumps / (2 * block.position.var(2).mean(1)) / block.acceptance.mean((1, 2))[:, None]
        )
        growth = np.sqrt((1 - SLOW_MIXING) / np.nan_to_num(movement, nan=1.0).min(1))
        self.chains.length[rows] *= np.clip(growth, 1, 2)

    def observe(self, rows: np.ndarray, block: Block) -> modes.Places:
        """Note where the chains were during a block."""
        places = modes.locate(block, self.chains.metric.scale[rows])
        for i, row in enumerate(rows):
            self.landmarks[row].remember(places, block, i)
        return places

    def has_lost_a_mode(self, row: int, span: modes.Span, log_mass: float) -> bool:
        """Whether a place seen earlier is a mode that the draws miss. If so, a chain is left there.

        Chains are sent back to each such place. If all slide off it at once, it was only on the
        way: by detailed balance, the draws would have gone there too.
        """
        chains, landmarks = self.chains, self.landmarks[row]
        while (state := landmarks.take_missed(span, log_mass)) is not None:
            current = [part[row].copy() for part in chains.states]
            step_sizes = chains.step_sizes[row].copy()
            chains.place((row,), state)
            # With the usual step size, chains would stick to any steep slope.
            block = self._explore(np.array([row]), 2 * BLOCK, MOST_SEARCH_STEPS)
            chains.step_sizes[row] = step_sizes
            stayed = span.excludes(block.position[0, :, -1]).any()
            chains.place((row,), current)
            if stayed:
                self.observe(np.array([row]), block)
                chains.place((row, 0), state)
                return True
        return False

    def _explore(self, rows: np.ndarray, length: int, max_steps: int) -> Block:
        """Move each chain with a step size that adapts quickly to wherever it is."""
        gains = np.geomspace(2.0, 0.7, length)
        return self.chains.advance(rows, gains, target=0.7, max_steps=max_steps, is_fitted=False)

    def _recall(self, rows: np.ndarray, lagging: np.ndarray, log_mass: np.ndarray) -> None:
        """Move the lagging chains to the best one."""
        which, chain = np.nonzero(lagging)
        donors = rows[which], log_mass.argmax(1)[which]
        self.chains.place((rows[which], chain), [part[donors] for part in self.chains.states])

    def _refit(
        self, rows: np.ndarray, block: Block, counted: np.ndarray, cautious: bool = False
    ) -> None:
        chains = self.chains

        def centred(values: np.ndarray) -> np.ndarray:
            # Centring within chains keeps the gap between two modes out of the metric.
            within = np.where(counted[..., None, None], values - values.mean(2, keepdims=True), 0)
            return within.swapaxes(1, 2).reshape(len(rows), -1, values.shape[-1])

        draws, previous = centred(block.position), chains.metric.scale[rows]
        fitted = metric.fit(draws, centred(block.gradient), previous, cautious)
        for own, new in zip(chains.metric, fitted, strict=True):
            own[rows] = new
        spread = np.mean(draws**2, axis=1) / counted.mean(1, keepdims=True)
        widest = np.nan_to_num((spread / metric.variances(fitted)).max(1))
        chains.length[rows] = PATH_LENGTH * np.sqrt(np.clip(widest, 1, 400))
