"""Predictions at new inputs: the model runs again, with the same latent values and other data."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.binding import ARGUMENTS, Binding, Filler, Trace
from priors.errors import StudyError, unknown
from priors.interception import unvalidated
from priors.observations import key_for, observed_sites
from priors.reshaping import unmasked


@dataclass(frozen=True)
class Prediction:
    """The value of `site` when `inputs` replace the data: its mean if it is observed, or with
    `noise` a new observation."""

    name: str
    inputs: Mapping[str, Any]
    site: str | None = None
    noise: bool = False

    def __call__(
        self, binding: Binding, trace: Trace, hyper: Any, fill: Filler, position: Any
    ) -> Any:
        observed = {name: site for name, site in trace.items() if site.get("is_observed")}
        name = self.site or next(reversed(observed_sites(binding, trace)), "")
        if not name:
            raise StudyError(f"The model has no observed site, so give '{self.name}' a site.")
        if name not in trace:
            raise unknown("site", name, trace, "to predict")
        again = replace(
            binding,
            constants={**binding.constants, **self._outcomes(binding, observed), **self.inputs},
            earlier=None,
        )
        site = again.run(hyper, fill)[0][name]
        if name not in observed:
            return site["value"]
        with unvalidated():
            fn = unmasked(site["fn"])
            if not self.noise:
                return fn.mean
            # The position's own bits are the seed, which keeps this a function of the draw.
            # The name gives each prediction noise of its own, so that two can be compared.
            bits = jax.lax.bitcast_convert_type(jnp.sum(jnp.sin(position * 1e3)), jnp.uint32)
            return fn.sample(key_for(bits, zlib.crc32(self.name.encode())))

    def _outcomes(self, binding: Binding, observed: Trace) -> dict[str, Any]:
        """Stand-ins for the observed values, as many as there are new inputs."""
        rows = {len(value) for value in self.inputs.values() if np.ndim(value)}
        if len(rows) > 1:
            raise StudyError("The inputs of a prediction must all have the same number of rows.")
        return {
            name: np.asarray(value)[np.zeros(max(rows), int)]
            for name, value in binding.constants.items()
            if rows
            and (
                name in observed
                or any(name in site.get(ARGUMENTS, ()) for site in observed.values())
            )
            and np.ndim(value)
        }
