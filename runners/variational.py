"""Screen settings with a full-rank Gaussian, corrected by Pareto-smoothed importance sampling."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.diagnostics import psis_weights
from blackjax.vi import fullrank_vi
from jax import Array

from runners import metric
from runners.chains import UNSTARTED, Judge, Outcome, first_draws
from runners.devices import Program
from runners.ensemble import Ensemble, Programs
from runners.kernels import Metric
from runners.randomness import EXAMPLE_BITS, as_key, random_bits
from runners.starts import Summits
from runners.target import CHAINS, Target
from runners.warmup import Warmup

STEPS = 300
SAMPLES_PER_STEP = 8
OVERSAMPLING = 3
# Above this the weights have no variance, and errors computed from them mean little.
MOST_K = 0.5
# Chains this many scales apart after their short search are in different modes.
_APART = 8.0


def _approximate(
    target: Target, count: int, hyper: Array, centre: Array, shape: Metric, bits: Array
) -> tuple[Array, ...]:
    """Fit in the coordinates of the search's metric, where the posterior is roughly standard."""

    def position(standard: Array) -> Array:
        along = (jnp.sqrt(shape.variances) - 1) * (standard @ shape.directions)
        return centre + shape.scale * (standard + shape.directions @ along)

    def log_density(standard: Array) -> Array:
        return target.log_density(position(standard), hyper)

    optimiser = optax.apply_if_finite(
        optax.adam(optax.cosine_decay_schedule(0.05, STEPS, 0.01)), STEPS
    )

    def step(state: fullrank_vi.FRVIState, key: Array) -> tuple[fullrank_vi.FRVIState, None]:
        return fullrank_vi.step(key, state, log_density, optimiser, SAMPLES_PER_STEP)[0], None

    keys = jax.random.split(as_key(bits), STEPS + 1)
    state = jax.lax.scan(step, fullrank_vi.init(jnp.zeros_like(centre), optimiser), keys[1:])[0]
    draws = fullrank_vi.sample(keys[0], state, count)
    proposal = fullrank_vi.generate_fullrank_logdensity(state.mu, state.chol_params)
    ratios = jax.lax.map(lambda x: log_density(x) - proposal(x), draws, batch_size=SAMPLES_PER_STEP)
    ratios = jnp.where(jnp.isnan(ratios), -jnp.inf, ratios)
    is_level = ratios.max() - jnp.median(ratios) < 1
    return jax.vmap(position)(draws), *psis_weights(ratios), is_level


def program(programs: Programs, ess: int) -> Program:
    position, hyper = programs.target.example
    shape = Metric(*(part[0] for part in metric.identity(1, len(position))))
    fit = partial(_approximate, programs.target, OVERSAMPLING * CHAINS * first_draws(ess))
    return Program(fit, (hyper, position, shape, EXAMPLE_BITS), programs.width, programs.hardware)


def sample(
    programs: Programs,
    fit: Program,
    hyper: np.ndarray,
    seeds: Sequence[int],
    judge: Judge,
    summits: Summits,
) -> list[Outcome]:
    """Like `chains.sample`. Resampling keeps repeats side by side, so the usual ESS counts them."""
    outcomes = [Outcome(fault=UNSTARTED) for _ in hyper]
    with np.errstate(all="ignore"):
        chains = Ensemble(programs, hyper, seeds, summits)
        # A Gaussian cannot see a second mode, nor can its weights. A short search can.
        if not (rows := Warmup(chains).begin(summits)).size:
            return outcomes
        ends, shape = chains.states.position[rows], Metric(*(part[rows] for part in chains.metric))
        is_split = (np.ptp(ends, axis=1) > _APART * np.sqrt(metric.variances(shape))).any(1)
        bits = np.concatenate([random_bits(chains.generators[row], 1) for row in rows])
        draws, log_weights, ks, is_level = fit(hyper[rows], ends.mean(1), shape, bits)
        levels = (np.arange(draws.shape[1]) + 0.5) / draws.shape[1]
        for i, row in enumerate(rows):
            cumulative = np.exp(log_weights[i] - log_weights[i].max()).cumsum()
            draws[i] = draws[
                i, np.minimum(cumulative.searchsorted(levels * cumulative[-1]), len(levels) - 1)
            ]
            fault = (
                ""
                if ks[i] < MOST_K or is_level[i]
                else f"the Gaussian approximation fails: Pareto k is {ks[i]:.2f}"
            )
            fault = "the posterior may have several modes" if is_split[i] else fault
            gradients = int(chains.gradients[row]) + STEPS * SAMPLES_PER_STEP
            outcomes[row] = Outcome("vi", draws.shape[1], 0, gradients, fault=fault)
        judge(rows, draws.reshape(len(rows), CHAINS, -1, draws.shape[-1]))
    return outcomes
