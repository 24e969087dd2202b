"""The prior terms that differ between pooled settings, at many settings and many draws."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from priors.model import Model
from priors.parts import merged
from runners.arrays import Array, is_eager
from runners.devices import Hardware
from runners.executables import Executable, upload
from runners.programs import Program
from runners.target import Hyper

SETTINGS_PER_CALL = 8
# Each group costs one more pass over all the weights.
MOST_GROUPS = 3


class VariedPrior:
    """Sites are grouped so that no two groups share a varied name. A group's terms are computed
    once for each distinct value of its names, which on a grid is far less than once a setting."""

    def __init__(self, model: Model, draws: int, hardware: Hardware) -> None:
        groups, names = _separate(model.varied_priors), model.names
        self._columns = [[i for i, name in enumerate(names) if name in own] for _, own in groups]
        self._draws = draws
        terms = model.log_terms([sites for sites, _ in groups])
        example = np.zeros(len(names)), np.zeros((draws, model.size))
        self.program = Program(_terms, terms, example, SETTINGS_PER_CALL, hardware, whole=1)
        self._on_card = Executable(_sums, tracing=hardware.tracing)

    def __call__(
        self, hyper: Hyper, positions: Float[Array, "*draw coordinate"]
    ) -> Float[Array, "setting *draw"]:
        """The log terms, where the positions are. The settings differ only in their priors."""
        if not is_eager(positions):
            device = positions.device
            terms = self.program.placed_model(device)
            return self._on_card(device, terms, upload(hyper, device), positions)
        distinct = [np.unique(hyper[:, own], axis=0, return_inverse=True) for own in self._columns]
        lanes = hyper[:1].repeat(max(len(values) for values, _ in distinct), 0)
        for own, (values, _) in zip(self._columns, distinct, strict=True):
            lanes[: len(values), own] = values
        flat = positions.reshape(-1, positions.shape[-1])
        logs = np.empty((len(hyper), len(flat)))
        for start in range(0, len(flat), self._draws):
            piece = flat[start : start + self._draws]
            whole = (
                piece
                if len(piece) == self._draws
                else np.resize(piece, (self._draws, flat.shape[1]))
            )
            terms = self.program(lanes, whole)[..., : len(piece)]
            each = [terms[which.ravel(), group] for group, (_, which) in enumerate(distinct)]
            np.fmax(sum(each[1:], each[0]), -np.inf, out=logs[:, start : start + len(piece)])
        return logs.reshape(len(hyper), *positions.shape[:-1])


def _terms(terms: Partial, hyper: Array, positions: Array) -> Float[Array, "group draw"]:
    return jax.vmap(terms, (0, None), 1)(positions, hyper)


def _sums(terms: Partial, hyper: Array, positions: Array) -> Array:
    flat = positions.reshape(-1, positions.shape[-1])
    logs = jax.lax.map(
        lambda own: _terms(terms, own, flat).sum(0), hyper, batch_size=SETTINGS_PER_CALL
    )
    return jnp.fmax(logs, -np.inf).reshape(len(hyper), *positions.shape[:-1])


def _separate(reach: Mapping[str, frozenset[str]]) -> list[tuple[frozenset[str], frozenset[str]]]:
    """Groups of sites, each with its names."""
    groups = [
        (frozenset(site for site, own in reach.items() if own & names), names)
        for names in merged(reach.values())
    ]
    if 0 < len(groups) <= MOST_GROUPS:
        return groups
    return [(frozenset(reach), frozenset().union(*reach.values()))]
