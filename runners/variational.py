"""Screen settings with a full-rank Gaussian, corrected by Pareto-smoothed importance sampling."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Float

from runners import metric, randomness, warmup, weights
from runners.arrays import Array, namespace
from runners.batches import fetch, hold
from runners.draws import UNSTARTED, Draws, Judge, Outcome, failed, first_draws
from runners.ensemble import Chains, Kernels
from runners.metric import Metric
from runners.programs import Program, portable
from runners.randomness import EXAMPLE_BITS, Keys, as_key
from runners.starts import Summits
from runners.target import CHAINS, Hyper, Positions

STEPS = 300
SAMPLES_PER_STEP = 8
OVERSAMPLING = 3
# Above this the weights have no variance, and errors computed from them mean little.
MOST_K = 0.5
# Chains this many scales apart after their short search are in different modes.
_APART = 8.0


def _approximate(
    count: int, log_parts: Partial, hyper: Array, centre: Array, shape: Metric, bits: Array
) -> tuple[Float[Array, "draw coordinate"], Float[Array, " draw"]]:
    """Fit in the coordinates of the search's metric, where the posterior is roughly standard."""
    from blackjax.vi import fullrank_vi

    def position(standard: Array) -> Array:
        return centre + metric.coloured(shape, standard)

    def log_density(standard: Array) -> Array:
        return jnp.add(*log_parts(position(standard), hyper))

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
    return jax.vmap(position)(draws), jnp.where(jnp.isnan(ratios), -jnp.inf, ratios)


def program(kernels: Kernels, ess: int) -> Program:
    position, hyper = kernels.target.example
    example = hyper, position, metric.diagonal(position), EXAMPLE_BITS
    fit = partial(_approximate, OVERSAMPLING * CHAINS * first_draws(ess))
    return Program(fit, kernels.target.log_parts, example, kernels.width, kernels.hardware)


def sample(
    kernels: Kernels, fit: Program, hyper: Hyper, keys: Keys, judge: Judge, summits: Summits
) -> Iterator[Draws]:
    """Like `chains.sample`. Resampling keeps repeats side by side, so the usual ESS counts them."""
    # A Gaussian cannot see a second mode, nor can its weights. A short search can.
    rows, chains = warmup.begin(kernels, *hold((hyper, keys), kernels.hardware), summits)
    if len(rows) < len(hyper):
        yield failed(np.setdiff1d(np.arange(len(hyper)), rows), UNSTARTED)
    if not rows.size:
        return
    centre, bits, is_split = _outset(chains)
    draws, ratios = fit(chains.hyper, centre, chains.metric, bits)
    ratios, is_split, gradients = fetch((ratios, is_split, chains.gradients))
    log_weights, ks = weights.smoothed(ratios)
    is_good = (ks < MOST_K) | (ratios.max(1) - np.median(ratios, 1) < 1)
    outcomes = []
    for i, k in enumerate(ks):
        fault = "" if is_good[i] else f"the Gaussian approximation fails: Pareto k is {k:.2f}"
        fault = "the posterior may have several modes" if is_split[i] else fault
        spent = int(gradients[i]) + STEPS * SAMPLES_PER_STEP
        outcomes.append(Outcome("vi", ratios.shape[1], 0, spent, fault=fault))
    positions = _resampled(draws, log_weights)
    yield Draws(rows, outcomes, positions, judge(rows, positions)[1])


@portable
def _outset(chains: Chains) -> tuple[Array, Array, Array]:
    """Where the search ended, bits for the fit, and whether the chains are in different modes."""
    ends, xp = chains.states.position, namespace(chains.length)
    is_split = xp.ptp(ends, axis=1) > _APART * xp.sqrt(metric.variances(chains.metric))
    return ends.mean(1), randomness.bits(chains.keys), is_split.any(1)


@portable
def _resampled(draws: Array, log_weights: weights.Weights) -> Positions:
    count, length, size = draws.shape
    picks = weights.resample(weights.normalise(log_weights)[0], length)
    return draws[np.arange(count)[:, None], picks].reshape(count, CHAINS, -1, size)
