"""Trace a model again with some of its data altered: what then differs came from those data.

Data cannot be passed as tracers to find that out, because models hand it to NumPy.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from priors.binding import Binding, Prediction
from priors.isolation import isolated
from priors.numpyro_model.density import Density
from priors.watching import Watch

Place = tuple[str, ...]
"""Where an array lies: the set of data, its name there, and any keys or columns below that."""

Change = Callable[[np.ndarray], Any]

MAIN, EARLIER = "", "the earlier data"


@isolated()
def trace_with(density: Density, binding: Binding, outputs: Callable[[Density, Any], Any]) -> Any:
    """The closed jaxpr of `outputs` under another binding. It takes one input for each site."""
    other = copy.copy(density)
    other.binding = binding
    sizes = map(math.prod, density.latent_shapes.values())
    pieces = [jax.ShapeDtypeStruct((size,), float) for size in sizes]
    return jax.make_jaxpr(lambda position: outputs(other, position))(pieces)


def trace_watched(
    density: Density, binding: Binding, outputs: Callable[[Density, Any], Any], watch: Watch
) -> Any:
    """None if the model insists on its data as they were, such as on their order or their type."""
    try:
        return trace_with(density, _with_data(binding, lambda _, data: watch.over(data)), outputs)
    except Exception as error:
        watch.ran_out_of_range |= IndexError in (type(error), type(error.__cause__))
        return None


def arrays_of(binding: Binding) -> dict[Place, np.ndarray]:
    """Every array of numbers in a binding's data, earlier data and predictions."""
    sets = {MAIN: binding.constants, EARLIER: binding.earlier[0] if binding.earlier else {}}
    sets |= {_label(each): each.inputs for each in binding.predictions.values()}
    return dict(_arrays(sets, ()))


def _moved(array: np.ndarray) -> np.ndarray:
    """Moving the rows keeps every count, and so every shape that the model derives."""
    moved = np.roll(array, 1)
    if np.array_equal(moved, array, equal_nan=True):
        return np.where(array > 0, array - 1, array + 1)
    return moved


def altered(binding: Binding, places: list[Place], change: Change = _moved) -> Binding:
    """The binding with other values in the arrays at `places`."""
    return _with_data(
        binding,
        lambda label, data: _changed(data, [p[1:] for p in places if p[0] == label], change),
    )


def _with_data(binding: Binding, changed: Callable[[str, Mapping[str, Any]], Any]) -> Binding:
    earlier = binding.earlier and (changed(EARLIER, binding.earlier[0]), binding.earlier[1])
    predictions = {
        name: replace(each, inputs=changed(_label(each), each.inputs))
        for name, each in binding.predictions.items()
    }
    constants = changed(MAIN, binding.constants)
    return replace(binding, constants=constants, earlier=earlier, predictions=predictions)


def _label(prediction: Prediction) -> str:
    return f"the prediction '{prediction.name}'"


def _arrays(value: Any, place: Place) -> Iterator[tuple[Place, np.ndarray]]:
    if isinstance(value, Mapping) or hasattr(value, "columns"):
        for key in getattr(value, "columns", value):
            yield from _arrays(value[key], (*place, key))
    elif isinstance(value, np.ndarray | jax.Array | tuple) or hasattr(value, "to_numpy"):
        is_flat = not isinstance(value, tuple) or all(isinstance(each, int) for each in value)
        if is_flat and np.ndim(value) and np.size(value) and np.asarray(value).dtype.kind in "iuf":
            yield place, np.asarray(value)


def _changed(value: Any, places: list[Place], change: Change) -> Any:
    if () in places:
        moved = change(np.asarray(value))
        return jax.numpy.asarray(moved) if isinstance(value, jax.Array) else moved
    keys = {place[0] for place in places}
    changes = {
        key: _changed(value[key], [p[1:] for p in places if p[0] == key], change) for key in keys
    }
    if hasattr(value, "with_columns"):
        return value.with_columns(**changes)
    value = value.copy() if isinstance(value, pd.DataFrame) else dict(value)
    for key, new in changes.items():
        value[key] = new
    return value
