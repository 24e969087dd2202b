"""The compiled programs of one model structure, and the state of a batch of chains."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from blackjax.mcmc.hmc import HMCState

from runners import kernels, metric
from runners.devices import Hardware, Program
from runners.kernels import BLOCK, Block, Control, Metric, Noise
from runners.starts import Starter, Summits
from runners.target import CHAINS, Target

CPU_SETTINGS_PER_CALL = 16
MAX_STEPS = 512
# Paths vary from this share of the longest up to it, so that no direction resonates.
SHORTEST_PATH = 0.3
_GOLDEN = (5**0.5 - 1) / 2


class Programs:
    """Everything that is compiled to sample `count` settings. NUTS compiles only if needed."""

    def __init__(self, target: Target, count: int, hardware: Hardware) -> None:
        self.target, self.hardware = target, hardware
        position, hyper = target.example
        gradient_bytes = 2 * target.evaluation_bytes
        block_bytes = 0 if hardware.is_cpu else 4 * BLOCK * position.nbytes
        self.width = hardware.width(
            CHAINS * (gradient_bytes + block_bytes), count, CPU_SETTINGS_PER_CALL
        )
        positions, per_chain = np.zeros((CHAINS, target.size)), np.zeros(CHAINS)
        example = (
            hyper,
            HMCState(positions, per_chain, positions),
            per_chain,
            Metric(*(part[0] for part in metric.identity(1, target.size))),
            Control(0.0, 0.0, 0.0, False),
            Noise(
                np.zeros((BLOCK, CHAINS, target.size)),
                np.zeros((BLOCK, CHAINS, 2), np.uint32),
                np.zeros(BLOCK),
                np.zeros(BLOCK),
            ),
        )
        block = partial(kernels.run_block, target.log_density)
        self.hmc = Program(partial(block, kernels.hmc_transition), example, self.width, hardware)
        # Under vmap, NUTS waits for the deepest tree; a CPU gains nothing from the width.
        narrow = len(hardware.devices) if hardware.is_cpu else self.width
        self.nuts = Program(partial(block, kernels.nuts_transition), example, narrow, hardware)
        self.starter = Starter(target, self.width, hardware)


class Ensemble:
    """The chains of a batch of settings. Methods act on the settings numbered in `rows`."""

    def __init__(
        self,
        programs: Programs,
        hyper: np.ndarray,
        seeds: Sequence[int],
        start: HMCState | Summits | None = None,
    ) -> None:
        """`start` has the chains' states, or summits to consider when choosing them."""
        count, size = len(hyper), programs.target.size
        self.programs, self.hyper = programs, hyper
        self.generators: list[np.random.Generator] = [np.random.default_rng(seed) for seed in seeds]
        self.states = (
            start
            if isinstance(start, HMCState)
            else programs.starter(hyper, self.generators, start)
        )
        self.step_sizes = np.full((count, CHAINS), 0.1)
        self.metric = metric.identity(count, size)
        self.length = np.full(count, 2.0)
        self.transitions = np.zeros(count, int)
        self.gradients = np.zeros(count, int)

    def advance(
        self,
        rows: np.ndarray,
        gains: np.ndarray,
        sampler: str = "hmc",
        *,
        target: float = 0.0,
        max_steps: int = MAX_STEPS,
        is_fitted: bool = True,
    ) -> Block:
        """Run one transition for each of `gains`. The result's axes are (row, chain, draw, ...)."""
        program, blocks = getattr(self.programs, sampler), []
        fixed = (np.full(len(rows), value) for value in (max_steps, target, is_fitted))
        control = Control(self.length[rows], *fixed)
        hyper, geometry = self.hyper[rows], Metric(*(part[rows] for part in self.metric))
        states, sizes = HMCState(*(part[rows] for part in self.states)), self.step_sizes[rows]
        for block_gains in gains.reshape(-1, BLOCK):
            noise = self._noise(rows, block_gains)
            sizes, block = program(hyper, states, sizes, geometry, control, noise)
            states = HMCState(*(part[:, -1] for part in block[:3]))
            blocks.append(block)
            self.transitions[rows] += BLOCK
        joined = Block(
            *(
                np.concatenate([p.swapaxes(1, 2) for p in parts], 2)
                for parts in zip(*blocks, strict=True)
            )
        )
        self.place(rows, states)
        self.step_sizes[rows] = sizes
        self.gradients[rows] += joined.steps.sum((1, 2))
        return joined

    def place(self, where: np.ndarray | tuple, states: Sequence[np.ndarray]) -> None:
        """Put the chains at index `where` into the given states."""
        for own, new in zip(self.states, states, strict=True):
            own[where] = new

    def _noise(self, rows: np.ndarray, gains: np.ndarray) -> Noise:
        momentum = np.empty((len(rows), BLOCK, CHAINS, self.programs.target.size))
        bits = np.empty((len(rows), BLOCK, CHAINS), np.uint64)
        for i, row in enumerate(rows):
            self.generators[row].standard_normal(out=momentum[i])
            bits[i] = self.generators[row].bit_generator.random_raw((BLOCK, CHAINS))
        # All settings follow one low-discrepancy sequence of lengths, so they stay in step.
        fractions = (self.transitions[rows, None] + np.arange(BLOCK)) * _GOLDEN % 1
        return Noise(
            momentum,
            bits.view(np.uint32).reshape(*bits.shape, 2),
            SHORTEST_PATH + (1 - SHORTEST_PATH) * fractions,
            np.broadcast_to(gains, fractions.shape),
        )
