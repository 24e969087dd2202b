"""Distributions that can write themselves down, and that know their density without NumPyro.

A parameter is a number, or text over the varied names, the data and earlier sites. `text` is a law
as a study's `priors` spell it, and `code` as a model does; that is None if NumPyro lacks it.
"""

from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
from scipy.special import expit

from tests.audit.families import FORMULAS
from tests.audit.points import Axis, Point, place
from tests.audit.quadrature import integrate

FUNCTIONS = ("exp", "log", "sqrt", "sin", "cos", "tanh", "abs", "square", "array")
_NUMPY = {name: getattr(np, name) for name in FUNCTIONS} | {"expit": expit}
_compiled = cache(lambda text: compile(text, "<formula>", "eval"))


def value_of(parameter, scope):
    return eval(_compiled(parameter), _NUMPY, scope) if isinstance(parameter, str) else parameter


def negated(parameter):
    return f"-({parameter})" if isinstance(parameter, str) else 0 - parameter


class Law:
    @property
    def code(self):
        return self.text

    def mirrored(self):
        """The law of -x."""
        return Affine(self, 0, -1)


@dataclass(frozen=True, init=False)
class Family(Law):
    name: str
    parameters: tuple

    def __init__(self, name, *parameters):
        vars(self).update(name=name, parameters=parameters)

    @property
    def formulas(self):
        return FORMULAS[self.name]

    @property
    def text(self):
        return f"{self.name}({', '.join(map(str, self.parameters))})"

    @property
    def code(self):
        if self.name == "HalfStudentT":
            return "FoldedDistribution(StudentT({}, 0, {}))".format(*self.parameters)
        return self.text

    def values(self, scope):
        return [value_of(parameter, scope) for parameter in self.parameters]

    def bounds(self, scope):
        return tuple(self.formulas.bounds(*self.values(scope)))

    def breaks(self, scope):
        return [*self.bounds(scope), *(self.values(scope)[:1] if self.name == "Laplace" else [])]

    def marks(self, scope):
        if not self.formulas.is_located:
            return []
        location, scale = self.values(scope)[-2:]
        return list(location + scale * np.array([-4, -1.5, 0, 1.5, 4]))

    def log_density(self, point, scope):
        values = self.values(scope)
        inside = point.is_within(*self.formulas.bounds(*values))
        return np.where(inside, self.formulas.log_density(point, *values), -np.inf)

    def mirrored(self):
        if self.formulas.log_cdf is None:
            return super().mirrored()
        *shape, location, scale = self.parameters
        return Family(self.name, *shape, negated(location), scale)


@dataclass(frozen=True)
class Transformed(Law):
    """A subclass gives `step`, `forward`, and `back`: the base's point and the log Jacobian."""

    base: Law

    def _spelt(self, spelling):
        steps, base = [self.step], self.base
        while isinstance(base, Transformed):
            steps, base = [base.step, *steps], base.base
        chain = steps[0] if len(steps) == 1 else f"[{', '.join(steps)}]"
        inner = getattr(base, spelling)
        # NumPyro cannot transform a folded distribution any further.
        if inner is None or inner.startswith("Folded"):
            return None
        return f"TransformedDistribution({inner}, {chain})"

    text = property(lambda self: self._spelt("text"))
    code = property(lambda self: self._spelt("code"))

    def bounds(self, scope):
        return tuple(sorted(self.forward(np.array(self.base.bounds(scope)), scope)))

    def breaks(self, scope):
        return list(self.forward(np.array(self.base.breaks(scope)), scope))

    def marks(self, scope):
        return list(self.forward(np.array(self.base.marks(scope)), scope))

    def log_density(self, point, scope):
        inner, log_jacobian = self.back(point, scope)
        logs = self.base.log_density(inner, scope) + log_jacobian
        return np.where(point.is_within(*self.bounds(scope)), logs, -np.inf)


@dataclass(frozen=True)
class Affine(Transformed):
    shift: float | str
    scale: float | str

    @property
    def step(self):
        return f"AffineTransform({self.shift}, {self.scale})"

    def forward(self, x, scope):
        return value_of(self.shift, scope) + value_of(self.scale, scope) * x

    def back(self, point, scope):
        shift, scale = value_of(self.shift, scope), value_of(self.scale, scope)
        return point.standardised(shift, scale), -np.log(abs(scale))


class Exp(Transformed):
    step = "ExpTransform()"

    def forward(self, x, _):
        return np.exp(x)

    def back(self, point, _):
        return Point(point.log_from(0)), -point.log_from(0)


class Sigmoid(Transformed):
    step = "SigmoidTransform()"

    def forward(self, x, _):
        return expit(x)

    def back(self, point, _):
        above, below = point.log_from(0), point.log_from(1)
        return Point(above - below), -above - below


@dataclass(frozen=True)
class Truncated(Law):
    base: Family
    low: float | str | None = None
    high: float | str | None = None

    def _spelt(self, name):
        ends = {"low": self.low, "high": self.high}
        given = (f"{key}={end}" for key, end in ends.items() if end is not None)
        if name == "TruncatedDistribution" and self.base.name == "Normal":
            return f"Truncated{self.base.text[:-1]}, {', '.join(given)})"
        return f"{name}({self.base.text}, {', '.join(given)})"

    @property
    def text(self):
        return self._spelt("Truncated")

    @property
    def code(self):
        return self._spelt("TruncatedDistribution") if self.base.formulas.log_cdf else None

    def bounds(self, scope):
        low, high = self.base.bounds(scope)
        return (
            low if self.low is None else max(low, value_of(self.low, scope)),
            high if self.high is None else min(high, value_of(self.high, scope)),
        )

    def breaks(self, scope):
        return [*self.base.breaks(scope), *self.bounds(scope)]

    def marks(self, scope):
        return self.base.marks(scope)

    def log_density(self, point, scope):
        logs = self.base.log_density(point, scope) - self._log_mass(scope)
        return np.where(point.is_within(*self.bounds(scope)), logs, -np.inf)

    def _log_mass(self, scope):
        log_cdf, values = self.base.formulas.log_cdf, self.base.values(scope)
        if log_cdf is None:
            return _integrated(Family(self.base.name, *values), *self.bounds(scope))
        *shape, location, scale = values
        low, high = ((end - location) / scale for end in self.bounds(scope))
        # By symmetry, work in the lower tail, where nothing cancels.
        outer, inner = (log_cdf(np.minimum(*z), *shape) for z in ((low, -high), (high, -low)))
        logs = inner + np.log(-np.expm1(outer - inner))
        # Rounding swamps a difference of logs this large, and no study has its mass there.
        return np.where((logs > -1e9) & (inner - outer > 1e-11), logs, np.inf)

    def mirrored(self):
        if self.base.formulas.log_cdf is None:
            return super().mirrored()
        low, high = (None if end is None else negated(end) for end in (self.high, self.low))
        return Truncated(self.base.mirrored(), low, high)


@lru_cache(1000)
def _integrated(family, low, high):
    def log_integrand(coordinates):
        point, log_jacobian = place(coordinates[0], low, high)
        return family.log_density(point, {}) + log_jacobian

    found = integrate(log_integrand, [Axis.between(low, high)])
    return found.fine.log_total if found.error < 1e-6 else np.nan


@dataclass(frozen=True)
class Mixture(Law):
    weight: float | str
    first: Law
    second: Law
    support: str = ""
    """What NumPyro must be told where the parts' supports differ."""

    @property
    def text(self):
        return f"Mixture({self._weights}, [{self.first.text}, {self.second.text}])"

    @property
    def code(self):
        parts = [self.first.code, self.second.code]
        if None in parts:
            return None
        support = f", support=constraints.{self.support}" if self.support else ""
        return f"MixtureGeneral(Categorical(array({self._weights})), [{', '.join(parts)}]{support})"

    @property
    def _weights(self):
        return f"[{self.weight}, 1 - {self.weight}]"

    def bounds(self, scope):
        ends = [*self.first.bounds(scope), *self.second.bounds(scope)]
        return min(ends), max(ends)

    def breaks(self, scope):
        return self.first.breaks(scope) + self.second.breaks(scope)

    def marks(self, scope):
        return self.first.marks(scope) + self.second.marks(scope)

    def log_density(self, point, scope):
        weight = value_of(self.weight, scope)
        return np.logaddexp(
            np.log(weight) + self.first.log_density(point, scope),
            np.log1p(-weight) + self.second.log_density(point, scope),
        )

    def mirrored(self):
        if self.support:
            return super().mirrored()
        return replace(self, first=self.first.mirrored(), second=self.second.mirrored())
