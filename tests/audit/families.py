"""Log densities from their formulas, under NumPyro's names and with its order of arguments."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import exp, inf, log, log1p, pi
from scipy.special import betaln, gammaln, i0e, log_expit, log_ndtr, stdtr, xlog1py, xlogy


@dataclass(frozen=True)
class Formulas:
    log_density: Callable
    """(point, *parameters)"""
    bounds: Callable = lambda *_: (-inf, inf)
    is_located: bool = False
    """Whether the last two parameters are a location and a scale."""
    log_cdf: Callable | None = None
    """Of the standard member, for the symmetric families: (z, *shape parameters)."""


def _located(standard, log_cdf=None):
    def log_density(point, *parameters):
        *shape, location, scale = parameters
        return standard((point.x - location) / scale, *shape) - log(scale)

    return Formulas(log_density, is_located=True, log_cdf=log_cdf)


def _positive(log_density):
    """From a function of (log x, x, *parameters)."""
    return Formulas(lambda p, *given: log_density(p.log_from(0), p.x, *given), lambda *_: (0, inf))


def _halved(standard):
    return _positive(lambda _, x, *given: log(2 / given[-1]) + standard(x / given[-1], *given[:-1]))


def _normal(z):
    return -(z**2 + log(2 * pi)) / 2


def _student(z, df=1.0):
    return -(df + 1) / 2 * log1p(z**2 / df) - log(df) / 2 - betaln(df / 2, 0.5)


def _gamma(log_x, x, shape, rate):
    return shape * log(rate) + (shape - 1) * log_x - rate * x - gammaln(shape)


def _weibull(log_x, _, scale, shape):
    power = shape * (log_x - log(scale))
    return log(shape) + power - log_x - exp(power)


def _beta(point, a, b):
    return (a - 1) * point.log_from(0) + (b - 1) * point.log_from(1) - betaln(a, b)


def _kumaraswamy(point, a, b):
    log_x, log_gap = point.log_from(0), point.log_from(1)
    log_rest = np.where(log_gap < -20, log(a) + log_gap, log(-np.expm1(a * log_x)))
    return log(a * b) + (a - 1) * log_x + (b - 1) * log_rest


def _log_choose(n, k):
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _binomial_logits(k, logits, n):
    return _log_choose(n, k.x) + k.x * log_expit(logits) + (n - k.x) * log_expit(-logits)


def _negative_binomial(k, mean, size):
    odds = mean / size
    return _log_choose(k.x + size - 1, k.x) + xlogy(k.x, odds) - (k.x + size) * log1p(odds)


def _multinomial(counts, n, shares):
    terms = (xlogy(k, share) - gammaln(k + 1) for k, share in zip(counts.x, shares, strict=True))
    return gammaln(n + 1) + sum(terms)


FORMULAS = {
    "Normal": _located(_normal, log_ndtr),
    "StudentT": _located(_student, lambda z, df: log(stdtr(df, z))),
    "Cauchy": _located(_student, lambda z: log(np.arctan2(1, -z) / pi)),
    "Laplace": _located(
        lambda z: -abs(z) - log(2), lambda z: np.where(z < 0, z - log(2), log1p(-exp(-z) / 2))
    ),
    "Logistic": _located(lambda z: log_expit(z) + log_expit(-z), log_expit),
    "Gumbel": _located(lambda z: -z - exp(-z)),
    "HalfNormal": _halved(_normal),
    "HalfCauchy": _halved(_student),
    "HalfStudentT": _halved(_student),
    "Exponential": _positive(lambda _, x, rate: log(rate) - rate * x),
    "Gamma": _positive(_gamma),
    "Chi2": _positive(lambda log_x, x, df: _gamma(log_x, x, df / 2, 0.5)),
    "InverseGamma": _positive(lambda log_x, x, a, b: _gamma(-log_x, 1 / x, a, b) - 2 * log_x),
    "LogNormal": _positive(lambda log_x, _, m, s: _normal((log_x - m) / s) - log(s) - log_x),
    "Weibull": _positive(_weibull),
    "Pareto": Formulas(
        lambda p, low, a: log(a / low) - (a + 1) * log(p.x / low), lambda low, _: (low, inf)
    ),
    "Beta": Formulas(_beta, lambda *_: (0, 1)),
    "Kumaraswamy": Formulas(_kumaraswamy, lambda *_: (0, 1)),
    "Uniform": Formulas(lambda p, low, high: 0 * p.x - log(high - low), lambda *ends: ends),
    "LogUniform": Formulas(lambda p, low, high: -log(p.x * log(high / low)), lambda *ends: ends),
    "VonMises": Formulas(
        lambda p, mean, k: k * (np.cos(p.x - mean) - 1) - log(2 * pi * i0e(k)), lambda *_: (-pi, pi)
    ),
    "Binomial": Formulas(
        lambda k, n, p: _log_choose(n, k.x) + xlogy(k.x, p) + xlog1py(n - k.x, -p)
    ),
    "BinomialLogits": Formulas(_binomial_logits),
    "BernoulliLogits": Formulas(lambda k, logits: log_expit((2 * k.x - 1) * logits)),
    "Geometric": Formulas(lambda k, p: log(p) + xlog1py(k.x, -p)),
    "Poisson": Formulas(lambda k, rate: xlogy(k.x, rate) - rate - gammaln(k.x + 1)),
    "NegativeBinomial2": Formulas(_negative_binomial),
    "Multinomial": Formulas(_multinomial),
}
