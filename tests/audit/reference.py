"""A study's exact answers, by quadrature. Nothing here uses the product, NumPyro or JAX."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tests.audit.laws import value_of
from tests.audit.points import HUGE, Axis, Point, place, place_above
from tests.audit.quadrature import integrate, marginal
from tests.audit.study import Hypothesis, Quantity, Simplex

LEVELS = {"median": 0.5, "lower": 0.025, "upper": 0.975}
MAX_ERROR = 0.02
"""Beyond this, in log units or in units of the posterior's spread, a number is not vouched for."""
# A moment is infinite if this share of it comes from values beyond `HUGE`.
DIVERGENT_SHARE = 0.05
# A quantile's error includes its move under this change of level, which matters in a gap.
LEVEL_ERROR = 2e-5


class Exact(NamedTuple):
    """The value is NaN where the quadrature cannot vouch for it, and inf for a divergent moment."""

    value: float
    error: float = 0.0

    def __sub__(self, other):
        return Exact(self.value - other.value, self.error + other.error)


UNKNOWN = Exact(np.nan)


def scope_of(study, points, hyper):
    return hyper | {site.name: site.value(points) for site in study.sites} | {"at": points}


def log_likelihood(study, scope):
    # Row by row, each term keeps the small shape of the coordinates that it depends on.
    by_shape = {}
    for row in zip(*study.data.values(), strict=True):
        local = scope | dict(zip(study.data, row, strict=True))
        term = study.likelihood.log_density(Point(local["y"]), local)
        by_shape[term.shape] = by_shape.get(term.shape, 0.0) + term
    return sum(by_shape.values())


class Posterior:
    """One setting of a study, under a hypothesis or none."""

    def __init__(self, study, hyper, hypothesis=None):
        self.study, self.hyper, self.laws = study, hyper, study.coordinates
        self.hypothesis = hypothesis or Hypothesis(())
        groups = self.hypothesis.groups
        # Of tied sites, the one that the model reaches first keeps its prior.
        leaders = [min(group, key=list(self.laws).index) for group in groups]
        self.ordered = [] if self.hypothesis.is_point else leaders
        self.free = self.ordered + [n for n in self.laws if not any(n in g for g in groups)]
        # Only the shape of a dependent prior follows earlier sites, never its bounds.
        self.layout = {site.name: 1.0 for site in study.sites} | hyper

    def bounds(self, name):
        low, high = self.laws[name].bounds(self.layout)
        if name in self.ordered:
            return max(low, self.hypothesis.low), min(high, self.hypothesis.high)
        return low, high

    def _axis(self, name):
        law, (low, high) = self.laws[name], self.bounds(name)
        if name in self.ordered[1:]:
            return Axis.between(0, 1 if np.isfinite(high) else np.inf)
        marks = [*law.marks(self.layout), *self.study.marks]
        return Axis.between(low, high, law.breaks(self.layout), marks)

    def _points(self, coordinates):
        points, log_jacobians = {}, {}
        for i, (name, v) in enumerate(zip(self.free, coordinates, strict=False)):
            if name in self.ordered[1:]:
                points[name], log_jacobians[name] = place_above(v, points[self.free[i - 1]])
            else:
                points[name], log_jacobians[name] = place(v, *self.bounds(name))
        for group in self.hypothesis.groups:
            shared = next((points[n] for n in group if n in points), Point(self.hypothesis.low))
            points |= dict.fromkeys(group, shared)
        return points, log_jacobians

    def _log_prior(self, points, log_jacobians, scope):
        return sum(self.laws[n].log_density(points[n], scope) + j for n, j in log_jacobians.items())

    def _log_joint(self, coordinates):
        points, log_jacobians = self._points(coordinates)
        scope = scope_of(self.study, points, self.hyper)
        return self._log_prior(points, log_jacobians, scope) + log_likelihood(self.study, scope)

    def integral(self):
        return integrate(self._log_joint, [self._axis(name) for name in self.free])

    def log_evidence(self):
        if not self.free:
            return Exact(float(self._log_joint([])))
        joint = _log_total(self.integral())
        if len(self.ordered) == 0 or self._is_only_tied():
            return joint
        return joint - self._log_prior_mass()

    def _is_only_tied(self):
        ends = (self.hypothesis.low, self.hypothesis.high)
        return len(self.ordered) == 1 and np.isinf(ends).all()

    def _log_prior_mass(self):
        """Every order of like elements is equally likely, which leaves one dimension to integrate."""
        count = len(self.ordered)
        is_alike = len({self.laws[name] for name in self.ordered}) == 1
        names = self.ordered[:1] if is_alike else self.ordered
        mass = _log_total(
            integrate(
                lambda coordinates: self._log_prior(*self._points(coordinates), self.hyper),
                [self._axis(name) for name in names],
            )
        )
        if not is_alike:
            return mass
        return Exact(count * mass.value - np.log(np.arange(1, count + 1)).sum(), count * mass.error)

    def quantities(self):
        """What the summary shows, under the names that it uses."""
        found = {}
        for site in self.study.sites:
            is_simplex = isinstance(site, Simplex)
            for i in range(site.size or 1):
                name = f"{site.name}[{i}]" if site.size else site.name
                shown = (
                    f"{site.name}[{self.study.levels[i]}]"
                    if site.size and self.study.levels
                    else name
                )
                found[shown] = Quantity(name, is_simplex or np.isfinite(self.bounds(name)).all())
        return found | self.study.quantities

    def values(self, quantity, coordinates):
        scope = scope_of(self.study, self._points(coordinates)[0], self.hyper)
        return np.asarray(value_of(quantity.exact or quantity.text, scope))


def _log_total(integral):
    return Exact(integral.fine.log_total, integral.error) if integral.error < MAX_ERROR else UNKNOWN


class Answers(NamedTuple):
    summary: dict[str, dict[str, Exact]]
    evidence: dict[str, Exact]
    bounded: set[str]


def answers(study, hyper):
    """The exact rows of one setting."""
    with np.errstate(all="ignore"):
        full = Posterior(study, hyper)
        integral, quantities = full.integral(), full.quantities()
        evidence = {"full": _log_total(integral)} | {
            name: Posterior(study, hyper, each).log_evidence()
            for name, each in study.hypotheses.items()
        }
        summary = {name: _summary(full, each, integral) for name, each in quantities.items()}
    return Answers(summary, evidence, {name for name, q in quantities.items() if q.is_bounded})


def _summary(posterior, quantity, integral):
    if not integral.error < MAX_ERROR:
        return dict.fromkeys(("mean", "sd", *LEVELS), UNKNOWN)
    coarse, fine = (_under(posterior, quantity, rule) for rule in (integral.coarse, integral.fine))
    width = (fine["upper"].value - fine["lower"].value) / 4 if "upper" in fine else 0.5
    # A value beside one bound may have been reckoned from the other, and have rounded there.
    ends = [end for name in posterior.laws for end in posterior.bounds(name) if np.isfinite(end)]
    sizes = [*ends, quantity.is_bounded, fine.get("median", Exact(0)).value]
    rounding, found = 4 * np.spacing(np.abs(sizes).max()), {}
    for column, (value, own_error) in fine.items():
        if np.isinf(value) and np.isinf(coarse[column].value):
            found[column] = Exact(np.inf)
            continue
        error = own_error + abs(value - coarse[column].value)
        spread = (
            width if column in LEVELS else max(width, np.nan_to_num(fine["sd"].value, posinf=0))
        )
        is_sure = np.isfinite(value) and error <= MAX_ERROR * spread + rounding
        found[column] = Exact(value, error + rounding) if is_sure else UNKNOWN
    if "upper" not in found:
        del found["sd"]
    return found


def _under(posterior, quantity, rule):
    """The estimates by one rule. An event has only its probability to check."""
    values = posterior.values(quantity, rule.nodes)
    weights = marginal(rule.weights, np.flatnonzero(np.array(values.shape) > 1)).ravel()
    found = _moments(values.ravel().astype(float), weights)
    if values.dtype == bool:
        return found
    return found | _quantiles(posterior.values(quantity, rule.centres).ravel(), weights)


def _moments(values, weights):
    values = np.clip(values[weights > 0], -1e150, 1e150)
    weights = weights[weights > 0]
    # Summing about a typical value keeps a spread that is near the rounding of the values.
    typical, is_far = values[weights.argmax()], np.abs(values) > HUGE
    mean = typical + weights @ (values - typical)

    def estimate(value, terms):
        share = terms[is_far].sum() / max(terms.sum(), 1e-300)
        return Exact(np.inf) if share > DIVERGENT_SHARE else Exact(value, share * abs(value))

    squares = weights * (values - mean) ** 2
    found = {"mean": estimate(mean, weights * np.abs(values))}
    is_finite = np.isfinite(found["mean"].value)
    return found | {"sd": estimate(np.sqrt(squares.sum()), squares) if is_finite else Exact(np.inf)}


def _quantiles(values, weights):
    kept = weights > 1e-7 / weights.size
    order = np.argsort(values[kept])
    values, weights = values[kept][order], weights[kept][order]
    # Against normal scores a quantile function is nearly straight.
    scores = ndtri(np.clip(np.cumsum(weights) - weights / 2, 1e-15, 1 - 1e-15))
    found = {}
    for name, level in LEVELS.items():
        levels = level + np.array([-LEVEL_ERROR, 0, LEVEL_ERROR])
        below, value, above = np.interp(ndtri(levels), scores, values)
        found[name] = Exact(value, (above - below) / 2)
    return found
