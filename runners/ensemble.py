"""The state of a batch of settings' chains, and the step that moves it."""

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from runners import kernels, metric, randomness
from runners.arrays import Array, namespace
from runners.devices import Hardware
from runners.kernels import BLOCK, Block, Control, HMCState, Noise
from runners.metric import Metric
from runners.modes import Visits
from runners.programs import Program, portable
from runners.randomness import Keys, later
from runners.starts import KEYS_USED, Starter
from runners.target import CHAINS, Hyper, Target

MAX_STEPS = 512
# Paths vary from this share of the longest up to it, so that no direction resonates.
SHORTEST_PATH = 0.3
_GOLDEN = (5**0.5 - 1) / 2


class Kernels:
    """The programs that sample `width` settings in a call. Each compiles only if it is needed.

    `gradient_bytes` is the memory for one gradient.
    """

    def __init__(self, target: Target, width: int, gradient_bytes: int, hardware: Hardware) -> None:
        self.target, self.width, self.hardware = target, width, hardware
        self.gradient_bytes = gradient_bytes
        positions, per_chain = np.zeros((CHAINS, target.size)), np.zeros(CHAINS)
        example = (
            target.example[1],
            HMCState(positions, per_chain, positions),
            per_chain,
            metric.diagonal(positions[0]),
            Control(0.0, 0.0, 0.0, False),
            Noise(
                np.zeros((BLOCK, CHAINS, target.size)),
                np.zeros((BLOCK, CHAINS, 2), np.uint32),
                np.zeros(BLOCK),
                np.zeros(BLOCK),
            ),
        )
        hmc, nuts = (
            partial(kernels.run_block, transition)
            for transition in (kernels.hmc_transition, kernels.nuts_transition)
        )
        self.hmc = Program(hmc, target.log_parts, example, width, hardware)
        # Under vmap, NUTS waits for the deepest tree; a CPU gains nothing from the width.
        narrow = width if hardware.is_card else 1
        self.nuts = Program(nuts, target.log_parts, example, narrow, hardware)
        self.starter = Starter(target, width, gradient_bytes, hardware)


class Chains(NamedTuple):
    hyper: Hyper
    keys: Keys
    states: HMCState
    step_sizes: Float[Array, "setting chain"]
    metric: Metric
    length: Float[Array, " setting"]
    """Of the longest path."""
    transitions: Int[Array, " setting"]
    gradients: Int[Array, " setting"]
    visits: Visits


@portable
def chains_at(hyper: Hyper, keys: Keys, states: HMCState) -> Chains:
    xp = namespace(keys)
    scale, zeros = xp.ones_like(states.position[:, 0]), xp.zeros(len(keys), int)
    tuning = xp.full(states.logdensity.shape, 0.1), metric.diagonal(scale), zeros + 2.0
    return Chains(hyper, later(keys, KEYS_USED), states, *tuning, zeros, zeros, Visits.none(scale))


def advance(
    program: Program,
    chains: Chains,
    gains: Float[np.ndarray, " draw"],
    *,
    target: float = 0.0,
    max_steps: int = MAX_STEPS,
    is_fitted: bool = True,
) -> tuple[Chains, Block]:
    """Run one transition for each of `gains`. The draws have axes (setting, chain, draw, ...)."""
    count, size = chains.metric.scale.shape
    fixed = (np.full(count, value) for value in (float(max_steps), target, is_fitted))
    control, blocks = Control(chains.length, *fixed), []
    keys, transitions, moving = chains.keys, chains.transitions, (chains.states, chains.step_sizes)
    for own in gains.reshape(-1, BLOCK):
        keys, transitions, (momentum, bits, factors) = _noise(keys, transitions, size=size)
        noise = Noise(momentum, bits, factors, np.broadcast_to(own, (count, BLOCK)))
        moving, block = program(chains.hyper, *moving, chains.metric, control, noise)
        blocks.append(block)
    block, gradients = _joined(blocks, chains.gradients)
    moved = chains._replace(keys=keys, transitions=transitions, gradients=gradients)
    return moved._replace(states=moving[0], step_sizes=moving[1]), block


@portable
def _noise(keys: Keys, transitions: Array, *, size: int) -> tuple[Keys, Array, tuple[Array, ...]]:
    # All settings follow one low-discrepancy sequence of lengths, so they stay in step.
    fractions = (transitions[:, None] + np.arange(BLOCK)) * _GOLDEN % 1
    random = (
        randomness.normal(keys, BLOCK, CHAINS, size),
        randomness.bits(later(keys), BLOCK, CHAINS),
        SHORTEST_PATH + (1 - SHORTEST_PATH) * fractions,
    )
    return later(keys, 2), transitions + BLOCK, random


@portable
def _joined(blocks: list[Block], gradients: Array) -> tuple[Block, Array]:
    xp, parts = namespace(gradients), zip(*blocks, strict=True)
    block = Block(*(xp.concatenate([each.swapaxes(1, 2) for each in part], 2) for part in parts))
    return block, gradients + block.steps.sum((1, 2))
