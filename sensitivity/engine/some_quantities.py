"""Evaluate some of a model's quantities, without ever holding all of them at many points."""

import numpy as np
from jaxtyping import Float, Int

from runners.target import Hyper
from sensitivity.engine.programs import Programs

VALUES_AT_ONCE = 4_000_000


def some_quantities(
    programs: Programs,
    wanted: slice | Int[np.ndarray, " quantity"],
    points: Float[np.ndarray, "setting *point coordinate"],
    hyper: Hyper,
) -> Float[np.ndarray, "setting *point quantity"]:
    flat = points.reshape(-1, points.shape[-1])
    hyper = hyper.repeat(len(flat) // len(hyper), 0)
    step = max(1, VALUES_AT_ONCE // programs.quantity_count)
    parts = (slice(start, start + step) for start in range(0, len(flat), step))
    values = [programs.quantities(flat[i], hyper[i])[:, wanted].copy() for i in parts]
    return np.concatenate(values).reshape(*points.shape[:-1], -1)
