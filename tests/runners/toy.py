"""Samplers for densities that need no model."""

import jax
import numpy as np
from jax.tree_util import Partial

from runners.devices import Hardware
from runners.ensemble import Kernels
from runners.target import Target


def kernels_for(log_density, size, hardware=None, width=1):
    """`log_density` takes a position and one hyperparameter."""
    log_parts = Partial(lambda x, hyper: (log_density(x, hyper[0]), 0 * x[0]))
    draw_prior = Partial(lambda key, x, _: jax.random.normal(key, x.shape))
    target = Target(size, np.ones((1, 1)), log_parts, draw_prior)
    return Kernels(target, width, 1000, hardware or Hardware.host())


def card(precision="float64"):
    return Hardware(tuple(jax.local_devices()[:1]), precision, 10**10, holds_draws=True)
