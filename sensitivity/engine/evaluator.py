"""The compiled programs of one model structure."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from priors.model import Model
from runners.chains import first_draws
from runners.devices import Hardware, Program
from runners.ensemble import Programs
from runners.randomness import EXAMPLE_BITS, as_key
from runners.target import CHAINS, Target
from sensitivity.engine.varied_prior import VariedPrior

# The draws of one chunk come back to the host, which must hold them.
HOST_BYTES_PER_CHUNK = 2**29
POINTS_PER_CALL = 2048
# What depends on large data alone is computed again in each call, so calls should not be narrow.
LEAST_POINTS_PER_CALL = 16
HOST_BYTES_PER_CALL = 2**28


class Evaluator:
    """Samples a density and evaluates it at points, for about `count` settings in all."""

    def __init__(
        self,
        model: Model,
        target_in: Callable[[str], Target],
        count: int,
        ess: int,
        hardware: Hardware,
    ) -> None:
        self.size, self.target = model.size, target_in("float64")
        reported = sum(map(math.prod, model.reported_shapes.values()))
        draw_bytes = 8 * CHAINS * first_draws(ess) * (model.size + reported + 1)
        self.most_settings = max(1, HOST_BYTES_PER_CHUNK // draw_bytes)
        self.sampler = Programs(
            target_in(hardware.precision), min(count, self.most_settings), hardware
        )
        self._exact = hardware.in_float64()
        self.log_density = self.pointwise(self.target.log_density)
        self.quantities = self.pointwise(model.quantities)
        self.pooled_draws = CHAINS * first_draws(ess)
        self.varied_prior = VariedPrior(model, self.pooled_draws, self._exact)
        share = partial(_share_inside, model)
        self.share_inside = Program(
            share,
            (EXAMPLE_BITS, self.target.example[1]),
            self.log_density.program.width,
            self._exact,
        )

    def programs(self, with_evidence: bool) -> list[Program]:
        """What every run needs compiled, slowest first."""
        sampler = self.sampler
        sampling = [
            sampler.hmc,
            sampler.starter.drawing,
            sampler.starter.climbing,
            self.quantities.program,
        ]
        return (sampling if self.size else []) + (
            [self.log_density.program] if with_evidence else []
        )

    def pointwise(self, function: Callable[[Any, Any], Any]) -> "Pointwise":
        """Prepare a function of (position, hyper) for many points, in float64."""
        points = POINTS_PER_CALL * (1 if self._exact.is_cpu else self.sampler.width)
        # Forward evaluation fuses well, and needs far less than the sum of its intermediates.
        lane_bytes = self.target.evaluation_bytes / (128 if self._exact.is_cpu else 1)
        width = self._exact.width(lane_bytes, points, POINTS_PER_CALL)
        if self._exact.is_cpu:
            fitting = min(
                LEAST_POINTS_PER_CALL, HOST_BYTES_PER_CALL // self.target.evaluation_bytes
            )
            width = max(width, fitting * len(self._exact.devices))
        return Pointwise(function, self.target.example, width, self._exact)


def _share_inside(model: Model, bits: jax.Array, hyper: jax.Array) -> tuple[jax.Array, jax.Array]:
    return model.share_inside(as_key(bits), hyper)


class Pointwise:
    """Maps positions with axes (setting, ..., coordinate), each under its setting's `hyper`."""

    def __init__(
        self, function: Callable[..., Any], example: tuple[Any, ...], width: int, hardware: Hardware
    ) -> None:
        self.function, self.example = function, example
        self.program = Program(function, example, width, hardware)

    def __call__(self, positions: np.ndarray, hyper: np.ndarray) -> Any:
        leading = positions.shape[:-1]
        flat = positions.reshape(math.prod(leading), positions.shape[-1])
        values = self.program(flat, hyper.repeat(len(flat) // len(hyper), 0))
        return jax.tree.map(lambda x: x.reshape(*leading, *x.shape[1:]), values)
