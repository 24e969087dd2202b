"""The prior terms that differ between pooled settings, at many settings and many draws."""

from collections.abc import Mapping

import jax
import numpy as np

from priors.model import Model
from runners.devices import Hardware, Program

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
        self.program = Program(
            jax.vmap(terms, (0, None), 1),
            (np.zeros((draws, model.size)), np.zeros(len(names))),
            SETTINGS_PER_CALL * len(hardware.devices),
            hardware,
            shared=1,
        )

    def __call__(self, hyper: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The log terms with axes (setting, ...), for positions with axes (..., coordinate).

        The settings must differ only in names that reach priors alone.
        """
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
            terms = self.program(whole, lanes)[..., : len(piece)]
            each = [terms[which.ravel(), group] for group, (_, which) in enumerate(distinct)]
            np.fmax(sum(each[1:], each[0]), -np.inf, out=logs[:, start : start + len(piece)])
        return logs.reshape(len(hyper), *positions.shape[:-1])


def _separate(reach: Mapping[str, frozenset[str]]) -> list[tuple[frozenset[str], frozenset[str]]]:
    """Groups of sites, each with its names."""
    groups: list[tuple[frozenset[str], frozenset[str]]] = []
    for site, names in reach.items():
        sites = frozenset([site])
        for group in [group for group in groups if group[1] & names]:
            groups.remove(group)
            sites, names = sites | group[0], names | group[1]
        groups.append((sites, names))
    if 0 < len(groups) <= MOST_GROUPS:
        return groups
    return [(frozenset(reach), frozenset().union(*reach.values()))]
