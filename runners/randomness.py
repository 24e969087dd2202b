"""Random numbers start on the host, and enter compiled programs as pairs of 32-bit words."""

import jax
import numpy as np

EXAMPLE_BITS = np.zeros(2, np.uint32)


def random_bits(source: np.random.Generator | int, count: int) -> np.ndarray:
    """The words for `count` keys, from a generator or a seed."""
    return np.random.default_rng(source).integers(2**32, size=(count, 2), dtype=np.uint32)


def as_key(bits: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(bits, impl="threefry2x32")
