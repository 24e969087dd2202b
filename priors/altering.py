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

from priors.binding import Binding
from priors.density import Density
from priors.predictions import Prediction

Place = tuple[str, ...]
"""Where an array lies: the set of data, its name there, and any keys or columns below that."""

MAIN, EARLIER = "", "the earlier data"


def trace_with(density: Density, binding: Binding, outputs: Callable[[Density, Any], Any]) -> Any:
    """The closed jaxpr of `outputs` under another binding. It takes one input for each site."""
    other = copy.copy(density)
    other.binding = binding
    sizes = map(math.prod, density.latent_shapes.values())
    pieces = [jax.ShapeDtypeStruct((size,), float) for size in sizes]
    return jax.make_jaxpr(lambda position: outputs(other, position))(pieces)


def try_tracing(density: Density, binding: Binding, outputs: Callable[[Density, Any], Any]) -> Any:
    """None if the model insists on its data as they were, such as on their order or their type."""
    try:
        return trace_with(density, binding, outputs)
    except Exception:
        return None


def arrays_of(binding: Binding) -> dict[Place, np.ndarray]:
    """Every array of numbers in a binding's data, earlier data and predictions."""
    sets = {MAIN: binding.constants, EARLIER: binding.earlier[0] if binding.earlier else {}}
    sets |= {_label(each): each.inputs for each in _predictions(binding).values()}
    return dict(_arrays(sets, ()))


def altered(binding: Binding, places: list[Place]) -> Binding:
    """The binding with other values in the arrays at `places`."""

    def changed(label: str, values: Mapping[str, Any]) -> Any:
        return _changed(values, [place[1:] for place in places if place[0] == label])

    earlier = binding.earlier and (changed(EARLIER, binding.earlier[0]), binding.earlier[1])
    predictions = {
        name: replace(each, inputs=changed(_label(each), each.inputs))
        for name, each in _predictions(binding).items()
    }
    constants = changed(MAIN, binding.constants)
    return replace(binding, constants=constants, earlier=earlier, predictions=predictions)


def _predictions(binding: Binding) -> dict[str, Prediction]:
    return {k: each for k, each in binding.predictions.items() if isinstance(each, Prediction)}


def _label(prediction: Prediction) -> str:
    return f"the prediction '{prediction.name}'"


def _arrays(value: Any, place: Place) -> Iterator[tuple[Place, np.ndarray]]:
    if isinstance(value, Mapping | pd.DataFrame):
        for key, each in value.items():
            yield from _arrays(each, (*place, key))
    elif isinstance(value, np.ndarray | jax.Array | pd.Series | tuple):
        is_flat = not isinstance(value, tuple) or all(isinstance(each, int) for each in value)
        if is_flat and np.ndim(value) and np.size(value) and np.asarray(value).dtype.kind in "iuf":
            yield place, np.asarray(value)


def _changed(value: Any, places: list[Place]) -> Any:
    if () in places:
        # Moving the rows keeps every count, and so every shape that the model derives.
        array = np.asarray(value)
        moved = np.roll(array, 1)
        if np.array_equal(moved, array, equal_nan=True):
            moved = np.where(array > 0, array - 1, array + 1)
        return jax.numpy.asarray(moved) if isinstance(value, jax.Array) else moved
    value = value.copy() if isinstance(value, pd.DataFrame) else dict(value)
    for key in {place[0] for place in places}:
        value[key] = _changed(value[key], [place[1:] for place in places if place[0] == key])
    return value
