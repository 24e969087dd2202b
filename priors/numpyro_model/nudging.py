"""Which elements of a model's terms and values move with each slice of a site.

The slices are nudged in halves, one pair for each binary digit of their places. So an element that
follows one slice alone moves in just the halves that hold it, and a few runs tell all slices apart.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool
from numpyro.primitives import Messenger

from priors.checking import for_checks
from priors.linear import Shapes
from priors.numpyro_model.density import Density
from priors.numpyro_model.interception import Message, at_step, unvalidated
from priors.numpyro_model.running import is_continuous, is_latent
from priors.numpyro_model.terms import log_elements

NUDGE = 0.01
OBSERVED, LATENT, VALUE = "observed", "latent", "value"

Moves = dict[tuple[str, str], Bool[np.ndarray, "half ..."]]
"""By kind and site: the log densities of observed and of latent sites, and the reported values."""


def halves(size: int) -> Bool[np.ndarray, "half slice"]:
    digits = np.arange(size) >> np.arange((size - 1).bit_length())[:, None] & 1
    return np.concatenate([digits == 1, digits == 0])


class Nudger:
    """Derived sites are nudged like latent ones. `shapes` has those that may be."""

    def __init__(self, density: Density, hyper: np.ndarray, shapes: Shapes) -> None:
        self._density, self._hyper = density, hyper
        self.plates: dict[tuple[str, int], set[tuple[str, int]]] = {}
        """By a plate's name and size, the axes of latent sites that it runs over."""
        self._still = {site: np.zeros(shape) for site, shape in shapes.items()}
        # The two have opposite orders, so that a sorted vector is not taken for the vector itself.
        start = np.random.default_rng(0).uniform(0.1, 0.5, density.size)
        self._evaluate = for_checks(self._outputs, start, self._still)
        self._starts = [(x, self._evaluate(x, self._still)) for x in (start, 0.6 - start)]

    def moves(self, site: str, axis: int) -> Moves:
        found = []
        for half in halves(self._still[site].shape[axis]):
            nudge = np.zeros_like(self._still[site])
            np.moveaxis(nudge, axis, 0)[half] = NUDGE
            changes = (
                jax.tree.map(_differs, before, self._evaluate(x, self._still | {site: nudge}))
                for x, before in self._starts
            )
            found.append(jax.tree.map(np.logical_or, *changes))
        return {key: np.stack([each[key] for each in found]) for key in found[0]}

    def _outputs(self, position: Any, nudges: Mapping[str, Any]) -> dict[tuple[str, str], Any]:
        at_position = self._density.filler(position)

        def fill(site: Message) -> Any:
            is_nudged = is_continuous(site) and site["name"] in nudges
            return at_position(site) + (at_step(nudges[site["name"]], site) if is_nudged else 0)

        with unvalidated(), _OfDerived(nudges):
            trace, replacer = self._density.run_with(self._hyper, fill)
        out = {
            (VALUE, k): jnp.asarray(v) for k, v in self._density.reported(trace, replacer).items()
        }
        for name, site in trace.items():
            if site["type"] == "sample":
                out[LATENT if is_latent(site) else OBSERVED, name] = log_elements(site)
            for plate in site["cond_indep_stack"] if is_latent(site) else ():
                axis = jnp.ndim(site["value"]) - site["fn"].event_dim + plate.dim
                self.plates.setdefault((plate.name, plate.size), set()).add((name, axis))
        return out


class _OfDerived(Messenger):
    def __init__(self, nudges: Mapping[str, Any]) -> None:
        super().__init__()
        self._nudges = nudges

    def process_message(self, message: Message) -> None:
        if message["type"] == "deterministic" and message["name"] in self._nudges:
            value, nudge = message["value"], self._nudges[message["name"]]
            is_real = isinstance(value, jax.core.Tracer) and jnp.issubdtype(
                value.dtype, jnp.floating
            )
            # With earlier data the model runs again, on other rows.
            if is_real and value.shape == nudge.shape:
                message["value"] = value + nudge.astype(value.dtype)


def _differs(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.asarray((before != after) & ~(np.isnan(before) & np.isnan(after)))
