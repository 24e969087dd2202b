"""Priors stated by what an expert knows: an interval, quantiles, or moments and limits."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import logit, ndtri
from numpyro.distributions import Distribution

from priors.errors import StudyError, unknown
from priors.numpyro_model.distributions import two_quantiles

# The standard member's quantile function, for families with a location and a scale.
_STANDARD: dict[str, Callable[[Any], Any]] = {
    "Normal": ndtri,
    "LogNormal": ndtri,
    "Cauchy": lambda p: jnp.tan(jnp.pi * (p - 0.5)),
    "Laplace": lambda p: -jnp.sign(p - 0.5) * jnp.log1p(-jnp.abs(2 * p - 1)),
    "Logistic": logit,
    "Uniform": lambda p: p,
}
# The same, for families with a scale alone.
_HALVES: dict[str, Callable[[Any], Any]] = {
    "HalfNormal": lambda p: ndtri((1 + p) / 2),
    "HalfCauchy": lambda p: jnp.tan(jnp.pi * p / 2),
    "Exponential": lambda p: -jnp.log1p(-p),
}
_SOLVED = ("Gamma", "InverseGamma", "Beta")


def elicited(
    family: str,
    low: Any = None,
    high: Any = None,
    *,
    mass: Any = 0.95,
    quantiles: Any = None,
    probabilities: Any = None,
    df: Any = 4,
) -> Distribution:
    """The member of `family` with `mass` between `low` and `high`, in equal tails.

    A family with a scale alone takes only `high`. Several `quantiles`, at their `probabilities`,
    are fitted by least squares.
    """
    families = [*_STANDARD, "StudentT", *_HALVES, *_SOLVED]
    if family not in families:
        raise unknown("family", str(family), families, "for Elicited")
    if quantiles is None and high is not None and (low is None) == (family in _HALVES):
        quantiles = [high] if low is None else [low, high]
        probabilities = [mass] if low is None else [(1 - mass) / 2, (1 + mass) / 2]
    if quantiles is None or probabilities is None or len(quantiles) != len(probabilities):
        ends = "high" if family in _HALVES else "low and high"
        raise StudyError(
            f"Elicited({family}, …) takes {ends}, or quantiles and as many probabilities."
        )
    if family in _SOLVED and _suits_run_time(quantiles, probabilities):
        return _solved_at_run_time(family, jnp.asarray(quantiles), jnp.asarray(probabilities))
    if family in _SOLVED:
        return _solved(family, np.asarray(quantiles, float), np.asarray(probabilities, float))
    values = jnp.asarray(quantiles, float)
    if family in _HALVES:
        standard = _HALVES[family](jnp.asarray(probabilities))
        scale = values @ standard / (standard @ standard)
        return getattr(dist, family)(1 / scale if family == "Exponential" else scale)
    if family == "StudentT":
        from scipy.special import stdtrit

        standard = stdtrit(df, np.asarray(probabilities))
    else:
        standard = _STANDARD[family](jnp.asarray(probabilities))
    values = jnp.log(values) if family == "LogNormal" else values
    centred = standard - standard.mean()
    scale = values @ centred / (centred @ centred)
    loc = values.mean() - scale * standard.mean()
    if family == "StudentT":
        return dist.StudentT(df, loc, scale)
    if family == "Uniform":
        return dist.Uniform(loc, loc + scale)
    return getattr(dist, family)(loc, scale)


def _suits_run_time(quantiles: Any, probabilities: Any) -> bool:
    """Whether something is varied in an interval around the median. Newton's start needs that."""
    moves, mass_moves = (
        any(isinstance(x, jax.core.Tracer) for x in each) for each in (quantiles, probabilities)
    )
    return len(quantiles) == 2 and (
        mass_moves or (moves and min(probabilities) <= 0.5 <= max(probabilities))
    )


def _solved_at_run_time(family: str, quantiles: Any, probabilities: Any) -> Distribution:
    fn = getattr(dist, family)(*two_quantiles.parameters(family, quantiles, probabilities))
    fn.requirement = (
        f"Elicited({family}, …) needs rising values inside its support, and no shape near 0"
    )
    return fn


def _solved(family: str, quantiles: np.ndarray, probabilities: np.ndarray) -> Distribution:
    """These families have no closed form, so SciPy fits them before the model is compiled."""
    from scipy import optimize, special

    is_inside = (quantiles > 0).all() and (family != "Beta" or (quantiles < 1).all())
    if not (
        is_inside and len(quantiles) > 1 and (np.diff(quantiles) * np.diff(probabilities) > 0).all()
    ):
        raise StudyError(
            f"Elicited({family}, …) needs two or more rising values inside its support."
        )
    functions = {
        "Gamma": lambda a, b: np.log(special.gammaincinv(a, probabilities) / b),
        "InverseGamma": lambda a, b: np.log(b / special.gammainccinv(a, probabilities)),
        "Beta": lambda a, b: special.logit(special.betaincinv(a, b, probabilities)),
    }
    wanted = special.logit(quantiles) if family == "Beta" else np.log(quantiles)
    fit = optimize.least_squares(
        lambda logs: functions[family](*np.exp(logs)) - wanted, [0.5, 0.5], xtol=1e-13
    )
    if len(quantiles) == 2 and np.abs(fit.fun).max() > 1e-5:
        raise StudyError(
            f"No {family} distribution was found with the quantiles {quantiles.tolist()}."
        )
    return getattr(dist, family)(*np.exp(fit.x).tolist())


def maximum_entropy(
    *, mean: Any = None, sd: Any = None, variance: Any = None, low: Any = None, high: Any = None
) -> Distribution:
    """The distribution that assumes least beyond what is given, where that has a closed form."""
    spread = sd if variance is None else jnp.sqrt(variance)
    match [value is not None for value in (mean, spread, low, high)]:
        case [True, True, False, False]:
            return dist.Normal(mean, spread)
        case [True, False, True, False]:
            shift = dist.transforms.AffineTransform(low, 1.0, dist.constraints.positive)
            return dist.TransformedDistribution(dist.Exponential(1 / (mean - low)), shift)
        case [False, False, True, True]:
            return dist.Uniform(low, high)
    raise StudyError(
        "MaxEnt takes a mean and sd (normal), a mean and low (exponential), "
        "or low and high (uniform)."
    )
