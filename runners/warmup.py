"""Warm-up: bring the chains to the posterior, and tune the metric, step size and path length."""

from dataclasses import dataclass

import numpy as np

from runners import metric, modes
from runners.ensemble import Ensemble
from runners.kernels import BLOCK, Block

MAX_SEARCH_WINDOWS = 16
MOST_SEARCH_STEPS = 64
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

    def search(self, rows: np.ndarray) -> None:
        """Run short windows, each chain with its own step size, until the chains stop climbing."""
        chains = self.chains
        heights, size = chains.states.logdensity.copy(), chains.programs.target.size
        noise = 3 + 2 * np.sqrt(size)
        for window in range(MAX_SEARCH_WINDOWS):
            block = self._explore(rows, BLOCK, min(8 << window // 2, MOST_SEARCH_STEPS))
            block = Block(*(part[:, :, BLOCK // 3 :] for part in block))
            places = self.observe(rows, block)
            lagging, before = modes.negligible(places), chains.metric.scale[rows]
            self._refit(rows, block, ~lagging)
            chains.step_sizes[rows] = 0.5 * size**-0.25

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
