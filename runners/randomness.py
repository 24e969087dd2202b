"""Counter-based random numbers, so that each setting has its own, whatever batch it is in.

A key is two words of seed and a counter. NumPy draws with Philox, and JAX with Threefry.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt32

from runners.arrays import Array, is_eager

Keys = UInt32[Array, "setting 3"]
EXAMPLE_BITS = np.zeros(2, np.uint32)


def keys_for(seeds: Sequence[int]) -> Keys:
    return np.array([(s % 2**32, (s >> 32) % 2**32, 0) for s in seeds], np.uint32).reshape(-1, 3)


def later(keys: Keys, steps: int = 1) -> Keys:
    return keys + np.array([0, 0, steps], np.uint32)


def normal(keys: Keys, *shape: int) -> Float[Array, "setting ..."]:
    return _draw(
        keys, lambda rng: rng.standard_normal(shape), lambda key: jax.random.normal(key, shape)
    )


def uniform(keys: Keys, *shape: int) -> Float[Array, "setting ..."]:
    return _draw(keys, lambda rng: rng.random(shape), lambda key: jax.random.uniform(key, shape))


def bits(keys: Keys, *shape: int) -> UInt32[Array, "setting ... 2"]:
    """Pairs of words, each of which makes a key for `as_key`."""
    return _draw(
        keys,
        lambda rng: rng.bit_generator.random_raw((*shape, 1)).view(np.uint32),
        lambda key: jax.random.bits(key, (*shape, 2), np.uint32),
    )


def random_bits(source: np.random.Generator | int, count: int) -> UInt32[Array, "count 2"]:
    """`bits` on the host, from a generator or a seed."""
    return np.random.default_rng(source).integers(2**32, size=(count, 2), dtype=np.uint32)


def as_key(words: UInt32[Array, " 2"]) -> jax.Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _draw(keys: Keys, by_numpy: Callable[[Any], Array], by_jax: Callable[[Any], Array]) -> Array:
    if not is_eager(keys):
        return jax.vmap(lambda key: by_jax(jax.random.fold_in(as_key(key[:2]), key[2])))(keys)
    # Setting a generator's state takes a tenth of the time of making one.
    generator, drawn = np.random.Generator(np.random.Philox(0)), []
    state = generator.bit_generator.state
    for *seed, counter in keys.tolist():
        own = {"key": seed, "counter": (0, 0, 0, counter)}
        generator.bit_generator.state = {**state, "state": own}
        drawn.append(by_numpy(generator))
    return np.stack(drawn)
