"""A function that returns a PyMC or Bambi model, as a function that makes NumPyro's statements."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from priors.design import Values
from priors.identity import digest
from priors.model import Levels
from priors.numpyro_model.notes import Notes
from priors.patching import Patches
from priors.pymc_model.backend import is_traced
from priors.pymc_model.checking import translate
from priors.pymc_model.from_bambi import is_bambi
from priors.pymc_model.graphs import inputs_of, quietly
from priors.pymc_model.translation import Translation, as_parameters, data_of, default_of, versions
from priors.signatures import call_by_name, signature_of


class Returning:
    """Calls `function` once for each set of data, and runs the model that it returns.

    A varied argument arrives there as a symbolic number, so that one model serves all its values.
    Those `pm.Data` of `example` that hold one number are arguments too.
    """

    def __init__(
        self, function: Callable[..., Any], example: Any, base: Values, levels: Levels
    ) -> None:
        self.__wrapped__, self._base = function, base
        self.versions = versions(is_bambi(example))
        # To a formula, codes would be numbers.
        self._levels = levels if is_bambi(example) else {}
        own = signature_of(function).parameters
        shared = data_of(example) if isinstance(example, pm.Model) else {}
        self._data = {k: default_of(v) for k, v in shared.items() if not (v.ndim or k in own)}
        parameters = sorted([*own.values(), *as_parameters(self._data)], key=lambda p: p.kind)
        self.__signature__ = inspect.Signature(parameters)
        self._made: dict[str, Translation] = {}

    def __call__(self, *positional: Any, **given: Any) -> Notes:
        given |= dict(zip(self.__signature__.parameters, positional, strict=False))
        own = {name: value for name, value in given.items() if name not in self._data}
        key = digest(*(part for pair in sorted(own.items()) for part in _parts(*pair)))
        if key not in self._made:
            self._made[key] = self._translated(own)
        translation = self._made[key]
        return translation(**{k: v for k, v in given.items() if is_traced(v) or k not in own})

    def _translated(self, own: Mapping[str, Any]) -> Translation:
        symbols = {
            name: pytensor.shared(np.float64(self._base[name]), name)
            for name, value in own.items()
            if is_traced(value)
        }
        text = {
            name: pd.Categorical.from_codes(np.asarray(own[name]), list(labels))
            for name, labels in self._levels.items()
            if np.ndim(own.get(name))
        }
        arrays = {k: np.array(v) for k, v in own.items() if isinstance(v, np.ndarray)}
        frames = {k: v.copy() for k, v in own.items() if isinstance(v, pd.DataFrame)}
        for symbol in symbols.values():
            symbol.tag.is_varied = True
        with quietly(), _WITH_SYMBOLS.applied():
            model = call_by_name(self.__wrapped__, {**own, **arrays, **frames, **text, **symbols})
        return translate(model, symbols)


def _parts(name: str, value: Any) -> tuple[Any, ...]:
    """What tells one argument from another, in any process."""
    if is_traced(value):
        return name, "varied"
    if isinstance(value, pd.DataFrame):
        return name, list(value.columns), pd.util.hash_pandas_object(value).to_numpy()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return name, value.shape, value.dtype.kind, np.asarray(value, float)
    return name, np.frombuffer(cloudpickle.dumps(value), np.uint8)


def _is_varied(value: Any) -> bool:
    inputs = inputs_of([value]) if isinstance(value, Variable) else ()
    return any(hasattr(each.tag, "is_varied") for each in inputs)


def _refuse_if_varied(original: Callable[..., Any], variable: Variable, *other: Any) -> Any:
    """Python would take `scale == 1` for false whatever the value. This error makes the study
    compile each value in."""
    if all(isinstance(each, numbers.Number) for each in other) and _is_varied(variable):
        raise TypeError("A varied number steers Python code.")
    return original(variable, *other)


def _data_unless_varied(original: Callable[..., Any], name: str, value: Any, **options: Any) -> Any:
    """`pm.Data` takes no symbol, and a varied number is one already."""
    return value if _is_varied(value) else original(name, value, **options)


_WITH_SYMBOLS = Patches(
    (TensorVariable, "__eq__", _refuse_if_varied),
    (TensorVariable, "__bool__", _refuse_if_varied),
    (pm, "Data", _data_unless_varied),
)
