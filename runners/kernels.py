"""A block of Markov transitions for the chains of one setting, as a pure function.

A setting's chains share a metric and take the same number of leapfrog steps, so none waits for
another. Random numbers come in as arguments and all fitting happens between blocks, which keeps
the compiled program small.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, UInt32

from runners.arrays import Array
from runners.devices import local_devices
from runners.metric import Metric
from runners.randomness import as_key

# Importing BlackJAX starts JAX, and would fail without saying why.
local_devices()
from blackjax.mcmc import hmc, integrators, metrics, nuts  # noqa: E402
from blackjax.mcmc.hmc import HMCState  # noqa: E402

BLOCK = 25
MAX_TREE_DEPTH = 9
# A quarter turn makes a Gaussian's next draw independent of the last. More would mirror it.
LARGEST_ANGLE = 1.6

LogDensity = Callable[[Array], Array]


class Control(NamedTuple):
    """How a block runs. The log step size moves by `gain * (acceptance - target)` each time."""

    length: Float[Array, "*setting"]
    max_steps: Float[Array, "*setting"]
    target: Float[Array, "*setting"]
    is_fitted: Bool[Array, "*setting"]
    """Whether the metric fits the posterior. Until it does, each chain tunes its own step size."""


class Path(NamedTuple):
    """How one transition moves."""

    step_size: Float[Array, ""]
    steps: Int[Array, ""]
    is_fitted: Bool[Array, ""]


class Noise(NamedTuple):
    """The inputs that differ between the transitions of a block."""

    momentum: Float[Array, "*transition chain coordinate"]
    bits: UInt32[Array, "*transition chain 2"]
    length_factor: Float[Array, "*transition"]
    gain: Float[Array, "*transition"]


class Block(NamedTuple):
    """What each transition yields."""

    position: Float[Array, "*draws coordinate"]
    log_density: Float[Array, "*draws"]
    gradient: Float[Array, "*draws coordinate"]
    divergent: Bool[Array, "*draws"]
    acceptance: Float[Array, "*draws"]
    steps: Int[Array, "*draws"]


def _geometry(metric: Metric) -> metrics.Metric:
    """BlackJAX's low-rank metric, with a velocity that takes fewer products than autodiff's."""
    scaled = metric.scale[:, None] * metric.directions
    stretched = scaled * (metric.variances - 1)
    is_dense = scaled.shape[0] == scaled.shape[1]
    covariance = jnp.diag(metric.scale**2) + stretched @ scaled.T if is_dense else None

    def kinetic_energy(momentum: Array, position: Any = None) -> Array:
        if covariance is None:
            velocity = metric.scale**2 * momentum + stretched @ (momentum @ scaled)
        else:
            velocity = covariance @ momentum
        twice = jnp.sum(momentum * jax.lax.stop_gradient(velocity))
        return twice - jax.lax.stop_gradient(twice) / 2

    return metrics.gaussian_euclidean_low_rank(*metric)._replace(kinetic_energy=kinetic_energy)


def _uniform(bits: Array) -> Array:
    return (bits.astype(float) + 0.5) / 2.0**32


def _metropolis(uniform: Array, log_ratio: Array, current: Any, proposed: Any) -> tuple[Any, Any]:
    acceptance = jnp.exp(jnp.minimum(log_ratio, 0.0))
    accepted = (uniform < acceptance) & jnp.isfinite(proposed.logdensity)
    chosen = jax.tree.map(partial(jnp.where, accepted), proposed, current)
    return chosen, (accepted, acceptance, None)


def hmc_transition(
    log_density: LogDensity, metric: metrics.Metric, state: Any, bits: Array, path: Path
) -> tuple[Any, Any]:
    """Hamiltonian Monte Carlo with a set number of steps, of slightly random size.

    Kicks of tan(a / 2) around a drift of sin(a) turn a standard normal's phase plane by exactly
    the angle a. Under a fitted metric, only a posterior's departure from normality then limits
    the step. The three shears keep volume and are reversible, as the Metropolis test requires.
    """
    angle = path.step_size * (0.7 + 0.5 * _uniform(bits[1]))
    kick = jnp.where(path.is_fitted, 2 * jnp.tan(angle / 2), angle)
    drift = jnp.where(path.is_fitted, jnp.sin(angle), angle)
    integrator = integrators.velocity_verlet(
        log_density, lambda momentum: drift / kick * metric.kinetic_energy(momentum)
    )
    propose = hmc.hmc_proposal(
        integrator, metric.kinetic_energy, kick, path.steps, sample_proposal=_metropolis
    )
    return propose(_uniform(bits[0]), state)[:2]


def nuts_transition(
    log_density: LogDensity, metric: metrics.Metric, state: Any, bits: Array, path: Path
) -> tuple[Any, Any]:
    """The No-U-Turn sampler, which chooses its own number of steps."""
    integrator = integrators.velocity_verlet(log_density, metric.kinetic_energy)
    propose = nuts.iterative_nuts_proposal(
        integrator, metric.kinetic_energy, metric.check_turning, MAX_TREE_DEPTH
    )
    return propose(as_key(bits), state, path.step_size)


def run_block(
    transition: Callable[..., tuple[Any, Any]],
    log_parts: Callable[[Array, Array], tuple[Array, Array]],
    hyper: Float[Array, " name"],
    states: HMCState,
    step_sizes: Float[Array, " chain"],
    metric: Metric,
    control: Control,
    noise: Noise,
) -> tuple[tuple[HMCState, Array], Block]:
    """Advance every chain by `BLOCK` transitions.

    Returns the new states and step sizes, and the draws with axes (transition, chain, ...).
    """
    geometry = _geometry(metric)

    def move(state: HMCState, normal: Array, bits: Array, size: Array, steps: Array) -> Block:
        momentum = geometry.scale(state.position, normal, inv=False, trans=False)
        start = integrators.IntegratorState(state.position, momentum, *state[1:])
        path = Path(size, steps, control.is_fitted)
        end, info = transition(lambda x: jnp.add(*log_parts(x, hyper)), geometry, start, bits, path)
        return Block(
            *(end.position, end.logdensity, end.logdensity_grad),
            *(info.is_divergent, info.acceptance_rate, info.num_integration_steps),
        )

    def step(carry: tuple[HMCState, Array], now: Noise) -> tuple[Any, Block]:
        states, sizes = carry
        wanted = jnp.round(now.length_factor * control.length / sizes.mean())
        steps = jnp.clip(wanted, 1, now.length_factor * control.max_steps).astype(jnp.int32)
        moved = jax.vmap(move, (0, 0, 0, 0, None))(states, now.momentum, now.bits, sizes, steps)
        acceptance = jnp.where(control.is_fitted, moved.acceptance.mean(), moved.acceptance)
        sizes *= jnp.exp(now.gain * (acceptance - control.target))
        sizes = jnp.where(control.is_fitted, jnp.minimum(sizes, LARGEST_ANGLE), sizes)
        return (HMCState(*moved[:3]), sizes), moved

    return jax.lax.scan(step, (states, step_sizes), noise)
