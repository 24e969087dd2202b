"""Write a prior as an expression whose constants have names, each with a sensible range."""

import inspect
import re
from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from priors.numpyro_model.distributions.families import FAMILIES
from priors.numpyro_model.distributions.hierarchies import Ordered
from priors.numpyro_model.distributions.mending import TransformedDistribution
from priors.numpyro_model.distributions.packed import LKJCholeskyCov
from priors.numpyro_model.distributions.reshaping import layers
from priors.numpyro_model.distributions.supports import elementary

# A scale or rate goes from a quarter to four times its value; a shape from half to double. A
# location moves by one scale of its prior each way, and a bound outwards by the width.
SCALE_FACTOR, SHAPE_FACTOR = 4.0, 2.0
MOST_ELEMENTS = 32
_TRUNCATED = (
    dist.LeftTruncatedDistribution,
    dist.RightTruncatedDistribution,
    dist.TwoSidedTruncatedDistribution,
)


class UnsupportedError(Exception):
    """The prior cannot be written with named constants; the message says why."""


class Constants:
    """Collects the `vary` table as priors are written. Names avoid those in `taken`."""

    def __init__(self, taken: set[str]) -> None:
        self.vary: dict[str, dict[str, Any]] = {}
        self._taken = set(taken)

    def write(self, site: str, fn: Distribution) -> str:
        before = dict(self.vary)
        try:
            text = self._expression(re.sub(r"\W+", "_", site).strip("_"), fn)
            if self.vary == before:
                raise UnsupportedError("its prior has no constant to vary")
        except UnsupportedError:
            self.vary = before
            raise
        return text

    def _expression(self, stem: str, fn: Distribution) -> str:
        fn = layers(fn)[-1]
        family = type(fn).__name__
        if isinstance(fn, _TRUNCATED):
            ends = (
                f"{end}={_literal(getattr(fn, end))}" for end in ("low", "high") if hasattr(fn, end)
            )
            return f"Truncated({self._expression(stem, fn.base_dist)}, {', '.join(ends)})"
        if isinstance(fn, dist.FoldedDistribution):
            return f"FoldedDistribution({self._family(stem, fn.base_dist, held={'loc'})})"
        if type(fn) is TransformedDistribution:
            if [type(t) for t in fn.transforms] != [dist.transforms.OrderedTransform]:
                raise UnsupportedError("its prior is a transformed distribution")
            inner = f"{self._expression(stem, fn.base_dist)}.expand({list(fn.shape())})"
            return f"TransformedDistribution({inner}, OrderedTransform())"
        if isinstance(fn, dist.LKJ | dist.LKJCholesky | dist.Dirichlet):
            shape = self._constant(f"{stem}_concentration", "concentration", fn.concentration, None)
            if isinstance(fn, dist.Dirichlet):
                return f"Dirichlet({shape} * ones({fn.event_shape[0]}))"
            return f"{family}({fn.event_shape[-1]}, {shape})"
        if isinstance(fn, Ordered):
            return f"Ordered({self._expression(stem, fn.element)}, {fn.event_shape[0]})"
        if isinstance(fn, LKJCholeskyCov):
            shape = self._constant(f"{stem}_concentration", "concentration", fn.concentration, None)
            return f"{family}({fn.size}, {shape}, {self._expression(f'{stem}_sd', fn.sd)})"
        if isinstance(fn, dist.ZeroSumNormal):
            scale = self._constant(f"{stem}_scale", "scale", fn.scale, None)
            return f"ZeroSumNormal({scale}, {list(fn.event_shape)})"
        if isinstance(fn, dist.Uniform):
            return self._uniform(stem, fn)
        return self._family(stem, fn)

    def _family(self, stem: str, fn: Distribution, held: set[str] | None = None) -> str:
        family = type(fn).__name__
        names = [
            name
            for name in inspect.signature(type(fn).__init__).parameters
            if name not in ("self", "validate_args")
        ]
        if (
            fn.event_shape
            or getattr(dist, family, None) is not type(fn)
            or family not in FAMILIES
            or set(names) != set(fn.arg_constraints)
        ):
            raise UnsupportedError(f"its family, {family.lstrip('_')}, is not varied automatically")
        arguments = []
        for name in names:
            value, constraint = getattr(fn, name), elementary(fn.arg_constraints[name])
            is_location = constraint is constraints.real and name == "loc"
            if name in (held or ()) or not (is_location or constraint is constraints.positive):
                arguments.append(_literal(value))
            else:
                step = getattr(fn, "scale", 1.0) if is_location else None
                arguments.append(self._constant(f"{stem}_{name}", name, value, step))
        return f"{family}({', '.join(arguments)})"

    def _uniform(self, stem: str, fn: dist.Uniform) -> str:
        low, high = np.min(fn.low), np.max(fn.high)
        if np.ptp(fn.low) or np.ptp(fn.high) or (abs(low) in (0, 1) and high == 1):
            raise UnsupportedError("its bounds look like natural limits")
        width = high - low
        lower = "0" if low == 0 else self._add(f"{stem}_low", low, low - width, low, log=False)
        upper = self._add(f"{stem}_high", high, high, high + width, log=False)
        return f"Uniform({lower}, {upper})"

    def _constant(self, stem: str, parameter: str, value: Any, step: Any) -> str:
        """One name for equal values, and one each for a short vector. `step` marks a location."""
        value = np.asarray(value, float)
        if np.ptp(value) <= 1e-14 * np.abs(value).max():
            base = value.flat[0]
            factor = SCALE_FACTOR if parameter in ("scale", "rate") else SHAPE_FACTOR
            if step is None:
                return self._add(stem, base, base / factor, base * factor, log=True)
            return self._add(stem, base, base - np.min(step), base + np.min(step), log=False)
        if value.ndim > 1 or value.size > MOST_ELEMENTS:
            raise UnsupportedError("its prior has too many different constants")
        steps = [None] * value.size if step is None else np.broadcast_to(step, value.shape)
        names = (self._constant(f"{stem}_{i}", parameter, x, steps[i]) for i, x in enumerate(value))
        return f"[{', '.join(names)}]"

    def _add(self, name: str, base: float, low: float, high: float, log: bool) -> str:
        while name in self._taken or name in self.vary or not name.isidentifier():
            name = f"prior_{name}"
        ends = [float(f"{end:.10g}") for end in (low, high)]
        self.vary[name] = {"base": float(base), "range": ends} | ({"log": True} if log else {})
        return name


def _literal(value: Any) -> str:
    value = np.asarray(value, float)
    return repr(value.flat[0].item() if np.all(value == value.flat[0]) else value.tolist())
