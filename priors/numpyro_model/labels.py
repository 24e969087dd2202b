"""Find the axes of a model's sites that the labels of a text column name."""

from typing import Any

import jax
import numpy as np

from priors.checking import for_checks
from priors.model import Labels, Levels
from priors.numpyro_model.density import Density
from priors.numpyro_model.observations import plain_likelihood
from priors.numpyro_model.usage import find_uses


def find_labels(density: Density, hyper: np.ndarray, levels: Levels) -> Labels:
    """Name an axis after a text column if moving its j-th slice moves only the rows of level j.

    Equal lengths alone would label any two coefficients "No" and "Yes".
    """
    present = {column: np.unique(density.binding.constants[column]) for column in levels}
    candidates = [
        (site, axis, column)
        for column, names in levels.items()
        if present[column].size
        for site, shape in density.latent_shapes.items()
        for axis, size in enumerate(shape)
        if max(present[column][-1], 1) < size <= len(names)
    ]
    # Where every row has one level, an intercept too moves only the rows of that level.
    if alone := {column for _, _, column in candidates if len(present[column]) == 1}:
        uses = find_uses(density, hyper, sorted(alone))
        candidates = [
            (site, axis, column)
            for site, axis, column in candidates
            if column not in alone or any(site in each.sites for each in uses[column].selections)
        ]
    if not candidates:
        return {}
    origin = np.random.default_rng(0).uniform(0.1, 0.5, density.size)
    evaluate = for_checks(
        lambda x: (
            plain_likelihood(density, density.run(x, hyper)[0]),
            density.reported(*density.run(x, hyper)),
        ),
        origin,
    )
    before, labels = evaluate(origin), Labels()

    def moved(site: str, axis: int, column: str, level: int) -> set[tuple[str, int]]:
        """The axes along which only this level moves, if only its rows do."""
        step = {name: np.zeros(shape) for name, shape in density.latent_shapes.items()}
        np.moveaxis(step[site], axis, 0)[level] = 0.3
        after = evaluate(origin + np.concatenate([each.ravel() for each in step.values()]))
        likelihood, reported = jax.tree.map(np.not_equal, before, after)
        # Columns with the same levels, as home and away, may index the vector together.
        rows = {c: np.asarray(density.binding.constants[c]) == level for c in levels}
        alike = [
            each
            for other, each in rows.items()
            if levels[other] == levels[column] and each.shape == rows[column].shape
        ]
        own = np.arange(step[site].shape[axis]) == level
        if not any(
            _moves_only(changed, 0, expected)
            for changed in likelihood.values()
            for expected in (rows[column], np.any(alike, 0))
        ):
            return set()
        return {
            (name, i)
            for name, changed in reported.items()
            for i in range(changed.ndim)
            if _moves_only(changed, i, own)
        }

    for site, axis, column in candidates:
        first, last = (moved(site, axis, column, level) for level in present[column][[0, -1]])
        for name, own in first & last:
            size = density.latent_shapes[site][axis]
            labels.setdefault(name, {})[own] = levels[column][:size]
    return labels


def with_stated(found: Labels, density: Density) -> Labels:
    """Add the labels that the model states itself, where they still fit its data."""
    labels = dict(found)
    for site, shape in density.reported_shapes.items():
        stated = density.notes.labels.get(site, {})
        if fitting := {axis: each for axis, each in stated.items() if len(each) == shape[axis]}:
            labels[site] = fitting | found.get(site, {})
    return labels


def _moves_only(changed: Any, axis: int, expected: np.ndarray) -> bool:
    return bool(changed.ndim) and np.array_equal(
        np.moveaxis(changed, axis, 0).reshape(changed.shape[axis], -1).any(1), expected
    )
