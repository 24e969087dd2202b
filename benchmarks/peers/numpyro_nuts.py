"""NumPyro's NUTS, in one compiled function of the hyperparameters."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc

from benchmarks.peers.compiled import CompiledSampler

CHAINS = 4


class Sampler(CompiledSampler):
    """Chains start within `radius` of the origin."""

    def __init__(
        self, name, warmup, draws, acceptance, dense, vmap_chains, radius, width=1, **form
    ):
        self._warmup, self._dense, self._vmap_chains = warmup, dense, vmap_chains
        self._radius = radius
        super().__init__(name, CHAINS, draws, acceptance, width, form)

    def first_chains(self, rng):
        size = self.density.size
        metric = np.eye(size) if self._dense else np.ones(size)
        positions = rng.uniform(-self._radius, self._radius, (CHAINS, size))
        return positions, np.ones(CHAINS), np.stack([metric] * CHAINS)

    def run(self, warms_up, acceptance, count, hyper, key, chains):
        def one_chain(arguments):
            key, (position, step_size, metric) = arguments
            start, step = hmc(partial(self.density.potential, hyper))
            state = start(
                position,
                self._warmup,
                step_size,
                metric,
                dense_mass=self._dense,
                target_accept_prob=acceptance,
                rng_key=key,
            )

            def transition(i, carried):
                state, positions, divergences = carried
                state = step(state)
                positions = positions.at[jnp.maximum(i, 0)].set(state.z)
                return state, positions, divergences + (state.diverging & (i >= 0))

            # NumPyro adapts until its own count of transitions reaches the warm-up's length.
            first = jnp.where(warms_up, -self._warmup, 0)
            state = state._replace(i=state.i + self._warmup + first)
            empty = jnp.zeros((self.draws, self.density.size))
            state, positions, divergences = jax.lax.fori_loop(
                first, count, transition, (state, empty, 0)
            )
            tuning = state.adapt_state
            return (state.z, tuning.step_size, tuning.inverse_mass_matrix), positions, divergences

        every_chain = jax.vmap(one_chain) if self._vmap_chains else partial(jax.lax.map, one_chain)
        chains, positions, divergences = every_chain((jax.random.split(key, CHAINS), chains))
        return chains, positions, divergences.sum()
