"""The compiled programs of one model structure, and the state of a batch of chains."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from blackjax.mcmc.hmc import HMCState

from runners import kernels, metric, starts
from runners.devices import Hardware, Program
from runners.kernels import BLOCK, Block, Control, Metric, Noise
from runners.randomness import EXAMPLE_BITS, random_bits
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
        self.draw_prior = Program(
            partial(starts.draw_from_prior, target),
            (EXAMPLE_BITS, position, hyper),
            self.width * starts.PRIOR_DRAWS,
            hardware,
            optimisation=0,
        )
        self.climb = Program(
            partial(starts.climb, target),
            (position, hyper, 0.0, np.int32(0)),
            self.width * 2,
            hardware,
        )


class Ensemble:
    """The chains of a batch of settings. Methods act on the settings numbered in `rows`."""

    def __init__(self, programs: Programs, hyper: np.ndarray, seeds: Sequence[int]) -> None:
        count, size = len(hyper), programs.target.size
        self.programs, self.hyper = programs, hyper
        self.generators: list[np.random.Generator] = [np.random.default_rng(seed) for seed in seeds]
        self.states = self._start()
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

    def _start(self) -> HMCState:
        count, size, draws = len(self.hyper), self.programs.target.size, starts.PRIOR_DRAWS
        uniform = np.stack([rng.uniform(-2, 2, (draws + 2, size)) for rng in self.generators])
        bits = np.concatenate([random_bits(rng, draws) for rng in self.generators])
        fallback = uniform[:, :draws].reshape(-1, size)
        drawn = self.programs.draw_prior(bits, fallback, self.hyper.repeat(draws, 0))
        # Draws from a very vague prior can underflow to the edge of the support.
        drawn = np.where(np.isfinite(drawn), drawn, fallback)
        at_prior = self._climb(drawn.reshape(count, draws, size), 0)
        at_data = self._climb(uniform[:, draws:], starts.CLIMB_STEPS)
        states, log_prior = jax.tree.map(lambda *parts: np.concatenate(parts, 1), at_prior, at_data)
        chosen = starts.choose(states.logdensity, log_prior)
        return HMCState(*(part[np.arange(count)[:, None], chosen] for part in states))

    def _climb(self, positions: np.ndarray, steps: int) -> tuple[HMCState, np.ndarray]:
        count, each, size = positions.shape
        weights, step_counts = (
            np.resize(starts.PRIOR_WEIGHTS, count * each),
            np.full(count * each, steps),
        )
        reached = self.programs.climb(
            positions.reshape(-1, size), self.hyper.repeat(each, 0), weights, step_counts
        )
        return jax.tree.map(lambda x: x.reshape(count, each, *x.shape[1:]), reached)  # type: ignore[no-any-return]
