"""Warm-up: bring the chains to the posterior, and tune the metric, step size and path length."""

import numpy as np

from runners import metric, modes
from runners.devices import Program
from runners.ensemble import Ensemble
from runners.kernels import BLOCK, Block, Metric

MAX_SEARCH_WINDOWS = 16
MAX_STEPS = 256
# The longest path, in standard deviations of the widest direction.
PATH_LENGTH = 2.5


class Warmup:
    """Tunes an ensemble, and remembers where its chains have been."""

    def __init__(self, chains: Ensemble) -> None:
        self.chains = chains
        self.landmarks = [modes.Landmarks() for _ in chains.hyper]

    def search(self, rows: np.ndarray) -> None:
        """Run short windows, each chain with its own step size, until the chains stop climbing."""
        chains = self.chains
        heights = chains.states.logdensity.copy()
        for window in range(MAX_SEARCH_WINDOWS):
            block = chains.advance(
                rows,
                np.geomspace(2.0, 0.7, BLOCK),
                program=chains.programs.hmc,
                target=0.7,
                max_steps=min(8 << window // 2, 64),
                shared=False,
            )
            block = Block(*(part[:, :, BLOCK // 3 :] for part in block))
            places = self.observe(rows, block)
            lagging = modes.negligible(places)
            before = chains.metric.scale[rows]
            self._refit(rows, block, ~lagging)
            chains.step_sizes[rows] = 0.5 * before.shape[1] ** -0.25

            height = block.log_density.mean(2)
            gain, heights[rows] = height - heights[rows], height
            gap = height.max(1, keepdims=True) - height
            noise = 3 + 2 * np.sqrt(before.shape[1])
            # A chain far behind is waited for only while it is catching up.
            climbing = gain > np.where(lagging, np.maximum(noise, gap / 4), noise)
            rescaled = np.abs(np.log(chains.metric.scale[rows] / before)).max(1) > np.log(4)
            done = ~(climbing.any(1) | rescaled) & (window > 0) | (window == MAX_SEARCH_WINDOWS - 1)
            self.recall(rows[done], lagging[done], places.log_mass[done])
            rows = rows[~done]
            if not rows.size:
                return

    def tune(
        self, rows: np.ndarray, program: Program, target: float, windows: tuple[int, ...]
    ) -> None:
        """Refit the metric after each of `windows`, and then settle the shared step size."""
        chains = self.chains
        # Near a target of 1 the acceptance rate can exceed it only slightly, so it needs more gain.
        boost = np.sqrt(0.2 / (1 - target))

        def run(length: int, first_gain: float, last_gain: float) -> Block:
            gains = boost * np.geomspace(first_gain, last_gain, length)
            return chains.advance(rows, gains, program=program, target=target, max_steps=MAX_STEPS)

        for length in windows:
            block = run(length, 1.0, 0.3)
            places = self.observe(rows, block)
            lagging = modes.negligible(places)
            self._refit(rows, block, ~lagging)
            self.recall(rows, lagging, places.log_mass)
        run(windows[0], 0.7, 0.1)

    def observe(self, rows: np.ndarray, block: Block) -> modes.Places:
        """Note where the chains were during a block."""
        places = modes.locate(block, self.chains.metric.scale[rows])
        for i, row in enumerate(rows):
            self.landmarks[row].remember(places, block, i)
        return places

    def recall(self, rows: np.ndarray, lagging: np.ndarray, log_mass: np.ndarray) -> None:
        """Move the lagging chains to the best one."""
        which, chain = np.nonzero(lagging)
        donors = rows[which], log_mass.argmax(1)[which]
        self.chains.place((rows[which], chain), [part[donors] for part in self.chains.states])

    def _refit(self, rows: np.ndarray, block: Block, counted: np.ndarray) -> None:
        chains = self.chains

        def centred(values: np.ndarray) -> np.ndarray:
            # Centring within chains keeps the gap between two modes out of the metric.
            within = np.where(counted[..., None, None], values - values.mean(2, keepdims=True), 0)
            return within.swapaxes(1, 2).reshape(len(rows), -1, values.shape[-1])

        draws = centred(block.position)
        fitted = metric.fit(
            draws, centred(block.gradient), Metric(*(p[rows] for p in chains.metric))
        )
        for own, new in zip(chains.metric, fitted, strict=True):
            own[rows] = new
        spread = np.mean(draws**2, axis=1) / counted.mean(1, keepdims=True)
        widest = np.nan_to_num((spread / metric.variances(fitted)).max(1))
        chains.length[rows] = PATH_LENGTH * np.sqrt(np.clip(widest, 1, 400))
