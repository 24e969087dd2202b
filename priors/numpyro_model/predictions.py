"""Predictions at new inputs: the model runs again, with the same latent values and other data."""

import zlib
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.binding import Binding, Prediction
from priors.errors import StudyError, unknown
from priors.numpyro_model.distributions.reshaping import unmasked
from priors.numpyro_model.interception import unvalidated
from priors.numpyro_model.running import ARGUMENTS, Filler, Trace, run_model
from priors.numpyro_model.terms import observed_sites


def predict(
    prediction: Prediction, binding: Binding, trace: Trace, hyper: Any, fill: Filler, position: Any
) -> Any:
    observed = {name: site for name, site in trace.items() if site.get("is_observed")}
    name = prediction.site or next(reversed(observed_sites(binding, trace)), "")
    if not name:
        raise StudyError(f"The model has no observed site, so give '{prediction.name}' a site.")
    if name not in trace:
        raise unknown("site", name, trace, "to predict")
    again = replace(
        binding,
        constants={
            **binding.constants,
            **_outcomes(prediction, binding, observed),
            **prediction.inputs,
        },
        earlier=None,
    )
    site = run_model(again, hyper, fill)[0][name]
    if name not in observed:
        return site["value"]
    with unvalidated():
        fn = unmasked(site["fn"])
        if not prediction.noise:
            return fn.mean
        # The position's own bits are the seed, which keeps this a function of the draw.
        # The name gives each prediction noise of its own, so that two can be compared.
        bits = jax.lax.bitcast_convert_type(jnp.sum(jnp.sin(position * 1e3)), jnp.uint32)
        key = jax.random.wrap_key_data(bits, impl="threefry2x32")
        return fn.sample(jax.random.fold_in(key, zlib.crc32(prediction.name.encode())))


def _outcomes(prediction: Prediction, binding: Binding, observed: Trace) -> dict[str, Any]:
    """Stand-ins for the observed values, as many as there are new inputs."""
    rows = {len(value) for value in prediction.inputs.values() if np.ndim(value)}
    if len(rows) > 1:
        raise StudyError("The inputs of a prediction must all have the same number of rows.")
    return {
        name: np.asarray(value)[np.zeros(max(rows), int)]
        for name, value in binding.constants.items()
        if rows
        and (name in observed or any(name in site.get(ARGUMENTS, ()) for site in observed.values()))
        and np.ndim(value)
    }
