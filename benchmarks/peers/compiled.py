"""What the JAX peers share: the workload's density, and one compiled program for all they do."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.infer.util import compute_log_probs, constrain_fn, potential_energy

from benchmarks.peers import Piece
from benchmarks.peers.numpyro_models import best_form
from benchmarks.workloads import workload

numpyro.enable_x64()
numpyro.enable_validation(False)

# The options that the product gives XLA on a CPU in float64.
CPU_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}


def compile_for(function, *example):
    options = CPU_OPTIONS if jax.default_backend() == "cpu" else {}
    return jax.jit(function).lower(*example).compile(options)


class Density:
    """A workload's model, as functions of its two hyperparameters and one flat vector."""

    def __init__(self, name, **form):
        self._model = partial(best_form(name, **form), *workload(name).data.values())

        def latent_values():
            trace = numpyro.handlers.trace(numpyro.handlers.seed(self._model, 0)).get_trace(
                1.0, 1.0
            )
            return {k: s["value"] for k, s in trace.items() if not s.get("is_observed", True)}

        self._shapes = {k: v.shape for k, v in sorted(jax.eval_shape(latent_values).items())}
        self._ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        self.size = int(self._ends[-1])

    def potential(self, hyper, position):
        return potential_energy(self._model, tuple(hyper), {}, self._by_site(position))

    def constrain(self, hyper, position):
        values = constrain_fn(self._model, tuple(hyper), {}, self._by_site(position))
        return jnp.concatenate([values[site].ravel() for site in self._shapes])

    def log_prior(self, hyper, values):
        terms, _ = compute_log_probs(self._model, tuple(hyper), {}, self._by_site(values))
        return sum(terms[site] for site in self._shapes)

    def _by_site(self, flat):
        parts = zip(self._shapes.items(), jnp.split(flat, self._ends[:-1]), strict=True)
        return {site: part.reshape(shape) for (site, shape), part in parts}


class State(NamedTuple):
    hyper: np.ndarray
    rng: np.random.Generator
    chains: Any
    """The sampler's own arrays: positions and tuning."""


class CompiledSampler:
    """A peer whose warm-up, further draws and refits all use one compilation.

    A subclass gives `first_chains(rng)` and `run(warms_up, acceptance, count, hyper, key, chains)`.
    That returns the new chains, a buffer with axes (chain, draw, coordinate) whose first `count`
    draws are filled, and the number of divergences. A `width` above 1 vmaps it over settings.
    """

    def __init__(self, name, chain_count, draws, acceptance, width, form):
        self.density, self.chain_count = Density(name, **form), chain_count
        self.draws, self.acceptance, self.width = draws // chain_count, acceptance, width
        example = self._lanes([self.start(np.ones(2), np.random.default_rng(0))])
        self._program = compile_for(self._run_lanes, True, acceptance, self.draws, example)

    def start(self, hyper, rng):
        return State(hyper, rng, self.first_chains(rng))

    def advance(self, states, count, acceptance=None):
        values, divergences = [], 0
        for done in range(0, count, self.draws):
            length, warms_up = min(self.draws, count - done), acceptance is not None and done == 0
            found = self._program(warms_up, acceptance or 0.0, length, self._lanes(states))
            chains, buffer, divergent = jax.device_get(found)
            states = [
                state._replace(chains=jax.tree.map(lambda x, i=i: x[i], chains))
                for i, state in enumerate(states)
            ]
            values.append(buffer[: len(states), ..., :length])
            divergences += divergent[: len(states)]
        return list(map(Piece, states, np.concatenate(values, -1), divergences))

    def _lanes(self, states):
        lanes = [(state.hyper, state.rng.integers(2**31), state.chains) for state in states]
        padding = lanes[-1:] * (self.width - len(lanes))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *lanes, *padding)

    def _run_lanes(self, warms_up, acceptance, count, lanes):
        def lane(hyper, seed, chains):
            chains, positions, divergences = self.run(
                warms_up, acceptance, count, hyper, jax.random.key(seed), chains
            )
            values = jax.vmap(jax.vmap(partial(self.density.constrain, hyper)))(positions)
            return chains, jnp.moveaxis(values, -1, 0), divergences

        if self.width > 1:
            return jax.vmap(lane)(*lanes)
        # Even over one lane, vmap would turn branches into slower selects.
        return jax.tree.map(lambda x: x[None], lane(*jax.tree.map(lambda x: x[0], lanes)))
