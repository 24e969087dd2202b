"""How data indexes a model's vectors: catch an index out of range, and find what labels name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify
from jax.extend.core import Jaxpr, jaxprs_in_params

from priors.audit import Audit
from priors.density import Density
from priors.dependence import for_checks, run_once
from priors.errors import StudyError
from priors.observations import pointwise_likelihood

Labels = dict[str, dict[int, Sequence[str]]]
"""For each site, the names along some of its axes."""


def refuse_out_of_range(audit: Audit, hyper: np.ndarray) -> None:
    """JAX clamps an index that is too large, and would silently merge the last two groups."""
    density = audit.density
    constants = density.binding.constants.items()
    columns = {
        k: np.asarray(v)
        for k, v in constants
        if np.issubdtype(getattr(v, "dtype", float), np.number)
    }
    if not (columns and _indexes(audit.traced.jaxpr)):
        return
    checked = checkify.checkify(density.log_parts, checkify.index_checks)
    error = run_once(lambda position: checked(position, hyper)[0], np.zeros(density.size))
    found = re.search(
        r"index (\d+) is out of bounds for axis \d+ with size (\d+)", error.get() or ""
    )
    index, size = map(int, found.groups()) if found else (0, 0)
    blamed = [
        name
        for name, column in columns.items()
        if found and column.ndim and (column == index).any() and (column % 1 == 0).all()
    ]
    if blamed:
        name = min(blamed, key=lambda name: abs(columns[name].max() - size))
        advice = " It starts at 1, as R and Stan count; subtract 1." * bool(
            columns[name].min() == 1
        )
        raise StudyError(
            f"'{name}' holds the index {index}, outside a vector of {size} counted from 0.{advice}"
        )


def _indexes(jaxpr: Jaxpr) -> bool:
    return any(
        equation.primitive.name in ("gather", "dynamic_slice")
        or any(map(_indexes, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def find_labels(density: Density, hyper: np.ndarray, levels: Mapping[str, Sequence[str]]) -> Labels:
    """Name an axis after a text column if moving its j-th slice moves only the rows of level j.

    Equal lengths alone would label any two coefficients "No" and "Yes".
    """
    candidates = [
        (site, axis, column)
        for column, names in levels.items()
        for site, shape in density.latent_shapes.items()
        for axis, size in enumerate(shape)
        if size == len(names) > 1
    ]
    if not candidates:
        return {}
    origin = np.random.default_rng(0).uniform(0.1, 0.5, density.size)
    evaluate = for_checks(
        lambda x: (
            pointwise_likelihood(density, x, hyper),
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
        rows, own = (
            density.binding.constants[column] == level,
            np.arange(len(levels[column])) == level,
        )
        if not any(_moves_only(changed, 0, rows) for changed in likelihood.values()):
            return set()
        return {
            (name, i)
            for name, changed in reported.items()
            for i in range(changed.ndim)
            if _moves_only(changed, i, own)
        }

    for site, axis, column in candidates:
        for name, own in moved(site, axis, column, 0) & moved(
            site, axis, column, len(levels[column]) - 1
        ):
            labels.setdefault(name, {})[own] = levels[column]
    return labels


def _moves_only(changed: Any, axis: int, expected: np.ndarray) -> bool:
    return bool(changed.ndim) and np.array_equal(
        np.moveaxis(changed, axis, 0).reshape(changed.shape[axis], -1).any(1), expected
    )
