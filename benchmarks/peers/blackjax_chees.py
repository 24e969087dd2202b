"""BlackJAX's ChEES: vmapped chains that share one step size, trajectory length and metric."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax import chees_adaptation
from blackjax.adaptation.base import get_filter_adapt_info_fn
from blackjax.mcmc import hmc
from blackjax.mcmc.dynamic_hmc import halton_sequence

from benchmarks.peers.compiled import CompiledSampler

FIRST_STEP_SIZE = 0.05
HALTON_BITS = 20


class Sampler(CompiledSampler):
    """Chains start within `radius` of the origin."""

    def __init__(
        self, name, warmup, draws, acceptance, chains, learning_rate, radius, width=1, **form
    ):
        self._warmup, self._learning_rate, self._radius = warmup, learning_rate, radius
        super().__init__(name, chains, draws, acceptance, width, form)

    def first_chains(self, rng):
        shape = self.chain_count, self.density.size
        positions = rng.uniform(-self._radius, self._radius, shape)
        # The warm-up fills in all but the positions.
        states = hmc.HMCState(positions, np.zeros(shape[0]), np.zeros(shape))
        return states, np.zeros(()), np.zeros(shape[1]), np.zeros(())

    def run(self, warms_up, acceptance, count, hyper, key, chains):
        def log_density(position):
            return -self.density.potential(hyper, position)

        def warm_up():
            adaptation = chees_adaptation(
                log_density,
                self.chain_count,
                target_acceptance_rate=acceptance,
                adaptation_info_fn=get_filter_adapt_info_fn(),
                mass_matrix_estimation="diagonal",
            )
            optimiser = optax.adam(self._learning_rate, b1=0, b2=0.95)
            (last, tuned), _ = adaptation.run(
                warm_up_key, chains[0].position, FIRST_STEP_SIZE, optimiser, self._warmup
            )
            [most_steps] = tuned["integration_steps_params"]
            states = hmc.HMCState(last.position, last.logdensity, last.logdensity_grad)
            return states, tuned["step_size"], tuned["inverse_mass_matrix"], most_steps

        def transition(i, carried):
            states, positions, divergences = carried
            # One count of steps for all chains keeps the vmapped loop free of masks.
            steps = jnp.ceil(halton_sequence(i, HALTON_BITS) * most_steps).astype(int)
            kernel = hmc.as_top_level_api(log_density, step_size, metric, steps)
            keys = jax.random.split(jax.random.fold_in(key, i), self.chain_count)
            states, info = jax.vmap(kernel.step)(keys, states)
            return (
                states,
                positions.at[i].set(states.position),
                divergences + info.is_divergent.sum(),
            )

        warm_up_key, key = jax.random.split(key)
        states, step_size, metric, most_steps = jax.lax.cond(warms_up, warm_up, lambda: chains)
        empty = jnp.zeros((self.draws, *states.position.shape))
        states, positions, divergences = jax.lax.fori_loop(0, count, transition, (states, empty, 0))
        return (states, step_size, metric, most_steps), positions.swapaxes(0, 1), divergences
