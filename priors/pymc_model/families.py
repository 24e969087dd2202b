"""The PyMC families that NumPyro has too. As those they can be varied, bounded and standardised."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytensor.tensor as pt
from numpyro.distributions import Distribution, constraints
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle

from priors.numpyro_model.distributions.families import half_student_t, truncated
from priors.numpyro_model.distributions.hierarchies import Ordered, rising
from priors.numpyro_model.distributions.packed import LKJCholeskyCov
from priors.pymc_model.backend import is_traced


class Family(NamedTuple):
    """`make` takes the values of `parameters`."""

    make: Callable[..., Distribution]
    parameters: Sequence[Variable]


def kind_of(rv: Variable) -> str:
    """The name of a variable's family, if it is one of PyMC's own."""
    kind = type(rv.owner.op)
    is_own = kind.__module__.startswith(("pymc.", "pytensor."))
    return kind.__name__.strip("_").removesuffix("RV") if is_own else ""


def parameters_of(rv: Variable) -> list[Variable]:
    return list(map(_unpadded, rv.owner.op.dist_params(rv.owner)))


def family_of(rv: Variable) -> Family | None:
    if (kind := kind_of(rv)) == "Truncated":
        *inputs, low, high = rv.owner.inputs
        base = rv.owner.op.base_rv_op.make_node(*inputs).default_output()
        inner = family_of(base) if kind_of(base) in _TRUNCATABLE else None
        ends = list(map(_unpadded, (low, high)))
        return inner and Family(partial(_around, truncated, inner.make), [*ends, *inner.parameters])
    if kind in _AS_THEY_ARE:
        return Family(_AS_THEY_ARE[kind], list(map(_real, parameters_of(rv))))
    return _REWORKED[kind](rv, *parameters_of(rv)) if kind in _REWORKED else None


def loses_tails(rv: Variable, variables: Collection[Variable]) -> bool:
    """NumPyro keeps a probability from 0 and 1, where a link such as the cloglog may come closer."""
    if kind_of(rv) not in ("Bernoulli", "Binomial"):
        return False
    p = parameters_of(rv)[-1]
    return p.owner is not None and p not in variables and _logits(p) is None


def in_order(family: Family, size: Variable) -> Family:
    return Family(partial(_ordered, family.make), [size, *family.parameters])


def _ordered(make: Callable[..., Distribution], size: Any, *parameters: Any) -> Distribution:
    if isinstance(element := make(*parameters), dist.ImproperUniform):
        return dist.ImproperUniform(rising(element.support), (), (int(size),))
    return Ordered(element, size)


def _around(outer: Any, inner: Any, first: Any, second: Any, *rest: Any) -> Distribution:
    return outer(inner(*rest), first, second)


def _unpadded(variable: Variable) -> Variable:
    """PyTensor gives a parameter leading axes, until it has as many as the variable. And a
    `Deterministic` is a copy of its expression."""
    op = getattr(variable.owner, "op", None)
    is_padding = isinstance(op, DimShuffle) and op.is_left_expand_dims
    is_copy = _operation(variable) in ("Identity", "ViewOp")
    return _unpadded(variable.owner.inputs[0]) if is_padding or is_copy else variable


def _operation(variable: Variable) -> str:
    op = getattr(variable.owner, "op", None)
    return type(getattr(op, "scalar_op", op)).__name__


def _real(variable: Variable) -> Variable:
    return variable.astype("float64")


def _argument(variable: Variable, function: str) -> Variable | None:
    """The x of `function(x)`."""
    return _unpadded(variable.owner.inputs[0]) if _operation(variable) == function else None


def _logits(p: Variable) -> Variable | None:
    """Bambi's inverse logit goes on to move a probability that has rounded to 0 or 1 just inside."""
    if _operation(p) != "Switch":
        return _argument(p, "Sigmoid")
    test, inside, rounded = map(_unpadded, p.owner.inputs)
    if _argument(test, "EQ") is not rounded:
        return None
    edge, inside = (getattr(x, "data", np.nan) for x in (_unpadded(test.owner.inputs[1]), inside))
    is_nudge = np.all(np.isin(edge, (0, 1)) & (np.abs(inside - edge) < 1e-15))
    return _logits(rounded) if is_nudge else None


def _rate(scale: Variable) -> Variable:
    rate = _argument(scale, "Reciprocal")
    return 1 / _real(scale) if rate is None else _real(rate)


def _within(value: Any, high: float = np.inf) -> Any:
    """NaN below 0 and above `high`. PyMC rules such parameters out, where NumPyro goes on."""
    return jnp.where((value < 0) | (value > high), jnp.nan, value) if is_traced(value) else value


def _positive(make: Callable[..., Distribution]) -> Callable[..., Distribution]:
    return partial(_of_positives, make)


def _of_positives(make: Callable[..., Distribution], *parameters: Any) -> Distribution:
    return make(*map(_within, parameters))


def _trials(p: Variable, *count: Variable) -> Family:
    if (logits := _logits(p)) is not None:
        return Family(
            dist.BinomialLogits if count else dist.BernoulliLogits, [_real(logits), *count]
        )
    make = dist.BinomialProbs if count else dist.BernoulliProbs
    return Family(lambda p, *count: make(_within(p, 1), *count), [_real(p), *count])


def _categorical(p: Variable) -> Family:
    logits = _argument(p, "Softmax")
    if logits is not None and p.owner.op.axis in (-1, p.ndim - 1, (p.ndim - 1,)):
        return Family(dist.CategoricalLogits, [_real(logits)])
    shares = pt.switch(pt.isclose(p.sum(-1, keepdims=True), 1), _real(p), np.nan)
    return Family(_positive(dist.CategoricalProbs), [shares])


def _zero_sum(rv: Variable, scale: Variable, _: Variable) -> Family | None:
    lengths = [rv.shape[axis] for axis in range(-rv.owner.op.ndim_supp, 0)]
    if not all(scale.type.broadcastable):
        return None
    return Family(
        lambda scale, *lengths: dist.ZeroSumNormal(scale, tuple(map(int, lengths))),
        [_real(scale.squeeze()), *lengths],
    )


def _lkj_covariance(rv: Variable, size: Variable, shape: Variable, sd: Variable) -> Family | None:
    if kind_of(sd) not in POSITIVE or (inner := family_of(sd)) is None:
        return None
    make = partial(_around, lambda sd, size, shape: LKJCholeskyCov(size, shape, sd), inner.make)
    return Family(make, [size, _real(shape), *inner.parameters])


def _lkj(rv: Variable, size: Variable, shape: Variable) -> Family | None:
    """PyMC 6 has the Cholesky factor here, and PyMC 5 a vector of correlations."""
    if rv.owner.op.ndim_supp != 2:
        return None
    return Family(lambda size, shape: dist.LKJCholesky(int(size), shape), [size, _real(shape)])


REAL = frozenset(["Normal", "Cauchy", "StudentT", "Laplace", "Logistic", "Gumbel", "Flat"])
POSITIVE = frozenset(
    ["HalfNormal", "HalfCauchy", "HalfStudentT", "Exponential", "Gamma", "InvGamma", "LogNormal"]
)
_TRUNCATABLE = (REAL | POSITIVE | {"Beta", "WeibullBeta"}) - {"Flat"}

# The logarithm of a negative scale is NaN by itself.
_AS_THEY_ARE: dict[str, Callable[..., Distribution]] = {
    "Normal": dist.Normal,
    "Cauchy": dist.Cauchy,
    "Laplace": dist.Laplace,
    "Logistic": dist.Logistic,
    "Gumbel": dist.Gumbel,
    "LogNormal": dist.LogNormal,
    "Uniform": dist.Uniform,
    "HalfCauchy": dist.HalfCauchy,
    "HalfNormal": lambda _, scale: dist.HalfNormal(scale),
    "StudentT": lambda df, *rest: dist.StudentT(_within(df), *rest),
    "HalfStudentT": _positive(half_student_t),
    "InvGamma": _positive(dist.InverseGamma),
    "Beta": _positive(dist.Beta),
    "Dirichlet": _positive(dist.Dirichlet),
    "Poisson": _positive(dist.Poisson),
    "WeibullBeta": _positive(lambda shape, scale: dist.Weibull(scale, shape)),
    "Pareto": _positive(lambda shape, low: dist.Pareto(low, shape)),
    "VonMises": lambda mean, concentration: dist.VonMises(mean, _within(concentration)),
    "TruncatedNormal": lambda mean, sd, *ends: truncated(dist.Normal(mean, sd), *ends),
    "Flat": lambda: dist.ImproperUniform(constraints.real, (), ()),
    "HalfFlat": lambda: dist.ImproperUniform(constraints.positive, (), ()),
}
_REWORKED: dict[str, Callable[..., Family | None]] = {
    "Exponential": lambda _, scale: Family(dist.Exponential, [_rate(scale)]),
    "Gamma": lambda _, shape, scale: Family(_positive(dist.Gamma), [_real(shape), _rate(scale)]),
    "Bernoulli": lambda _, p: _trials(p),
    "Binomial": lambda _, count, p: _trials(p, count.astype("int64")),
    "Categorical": lambda _, p: _categorical(p),
    "DiscreteUniform": lambda _, *ends: Family(
        dist.DiscreteUniform, [end.astype("int64") for end in ends]
    ),
    "MvNormal": lambda _, mean, covariance: Family(
        lambda mean, root: dist.MultivariateNormal(mean, scale_tril=root),
        [_real(mean), pt.linalg.cholesky(_real(covariance))],
    ),
    "ZeroSumNormal": _zero_sum,
    "LKJCholeskyCov": _lkj_covariance,
    "LKJCorr": _lkj,
}
