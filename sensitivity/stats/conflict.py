"""Whether a prior for one number conflicts with the data, and how well it agrees with them.

Let G(x) be the probability, if the number is x, of an estimate above the one observed. Its mean
over the prior is the prior predictive tail probability (Box 1980; Evans and Moshonov 2006).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, ndtr, ndtri

from sensitivity.stats.curve import Curve, jackknife
from sensitivity.stats.prior_ess import Information
from sensitivity.stats.tabulated import Tabulated
from sensitivity.stats.variance_ratio import as_balanced

# The relative error of the two tables' quadrature, and the points in each of a curve's cells.
QUADRATURE, POINTS = 0.003, 4
# The default benchmark is this many times as wide as the likelihood, or on a bounded line at most so wide.
BENCHMARK_WIDTH, WIDEST_LOG = 100, 10.0
# The relative errors of a scale's tail probabilities. With unequal groups, exact tests differ by the first.
DOUBT_IF_BALANCED, DOUBT_OF_ROOT = 0.25, 0.5
NEGLIGIBLE = 1e-7
_LEVEL_SLOPE = 1e-3


class Confidence(NamedTuple):
    """G at a curve's nodes, and how much of it lies beyond each edge of the draws."""

    curve: Curve
    below: Float[np.ndarray, "version node"]
    unseen: Float[np.ndarray, " 2"]
    doubt: Float[np.ndarray, " node"]
    """The error of the approximation: mostly half the gap to another of the same order."""


def confidence(curve: Curve, information: Information | None, is_scale: bool = False) -> Confidence:
    """With the information, G is the posterior CDF under Jeffreys's prior, which is exact for a
    location or a scale (Welch and Peers 1963). Without, or where the likelihood levels off, it is
    Phi of the signed likelihood root. That will not do for the scale of a hierarchy near 0."""
    is_level_scale = is_scale and curve.plateaus.any()
    if is_level_scale and (below := as_balanced(curve)) is not None:
        doubt = DOUBT_IF_BALANCED * below[0] * (1 - below[0])
        return Confidence(curve, below, _unseen(curve, below) * ~curve.plateaus, doubt)
    if information is None or (curve.plateaus.any() and not information.step):
        roots = np.sqrt(-2 * curve.logs)
        is_above = np.arange(len(curve.nodes)) > curve.logs.argmax(1)[:, None]
        rising = np.maximum.accumulate(roots * is_above, 1)
        falling = np.maximum.accumulate((roots * ~is_above)[:, ::-1], 1)[:, ::-1]
        below = ndtr(rising - falling)
        rival = below if curve.plateaus.any() else _posterior(curve, 0 * curve.nodes)[0]
        unseen = _unseen(curve, below) * ~curve.plateaus
        doubt = (below[0] - rival[0]) / 2 + is_level_scale * DOUBT_OF_ROOT * below[0] * (
            1 - below[0]
        )
        return Confidence(curve, below, unseen, doubt)
    jeffreys, half = information.at(curve.nodes) / 2, information.step / 2 * curve.nodes

    def of(log_prior: np.ndarray) -> list[np.ndarray]:
        # Half an event less and half an event more give a count's two exact tails, so ties count half.
        both = (_posterior(curve, log_prior + tie) for tie in (-half, half))
        return [np.mean(each, 0) for each in zip(*both, strict=True)]

    below, unseen = of(jeffreys + information.tilt / 2 * curve.nodes)
    return Confidence(curve, below, unseen, (below[0] - of(jeffreys)[0][0]) / 2)


def _posterior(curve: Curve, log_prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The CDF and its unseen parts. After no events at all, one tail has all its mass at the bound."""
    slopes = np.diff(log_prior)[[0, -1]] / np.diff(curve.nodes)[[0, -1]] * [1, -1]
    spacing = np.diff(curve.nodes).min()
    if (is_endless := curve.plateaus & (slopes * spacing < _LEVEL_SLOPE)).any():
        return np.full(curve.logs.shape, float(is_endless[0])), np.zeros(2)
    masses = _shares(curve, log_prior)
    below = masses.cumsum(1) - masses / 2
    return below, _unseen(curve, below)


def _unseen(curve: Curve, below: np.ndarray) -> np.ndarray:
    low, high = np.interp(curve.edges, curve.nodes, below[0])
    return np.array([low, 1 - high])


def _shares(curve: Curve, log_prior: np.ndarray) -> np.ndarray:
    """The posterior mass at each node, under a prior density on the line."""
    logs = curve.logs + log_prior + np.log(np.gradient(curve.nodes))
    return np.asarray(np.exp(logs - logsumexp(logs, 1, keepdims=True)))


def p_values(priors: Tabulated, found: Confidence) -> Float[np.ndarray, "2 prior"]:
    """The two-sided p-value and its error. Half of what is extrapolated counts as error."""
    curve, count = found.curve, len(found.curve.nodes) - 1
    places = (np.arange(count * POINTS) + 0.5) / POINTS
    points = np.r_[np.interp(places, np.arange(count + 1), curve.nodes), curve.edges]
    below = priors.below(curve.line.value(points))
    # By parts: the mean of G is its last value, less the integral of the prior's CDF over it.
    cells = below[:, :-2].reshape(len(below), count, POINTS).mean(2)
    means = found.below[:, -1] - cells @ np.diff(found.below).T
    tail = np.minimum(means[:, 0], 1 - means[:, 0]).clip(0)
    outside = np.column_stack([below[:, -2], 1 - below[:, -1]]) + tail[:, None]
    doubt = cells @ np.diff(found.doubt)
    errors = jackknife(means), outside @ found.unseen / 2, doubt, QUADRATURE * tail
    return 2 * np.stack([tail, np.linalg.norm(errors, axis=0) + 1e-12])


def pull(found: Confidence, log_priors: Float[np.ndarray, "prior node"]) -> np.ndarray:
    """How far each prior, given on the line, moves the estimate: the posterior mean of G as a z-score."""
    logs = log_priors + found.curve.logs[0] + np.log(np.gradient(found.curve.nodes))
    with np.errstate(invalid="ignore"):
        shares = np.exp(logs - logs.max(1, keepdims=True))
    return np.asarray(shares @ ndtri(found.below[0].clip(1e-15, 1 - 1e-15)) / shares.sum(1))


def default_benchmark(elements: list[Confidence]) -> tuple[float, float]:
    """The mean and sd, on the line, of a normal prior that is all but flat where the data point."""
    low, middle, high = np.transpose(
        [np.interp(ndtr([-1, 0, 1]), own.below[0], own.curve.nodes) for own in elements]
    )
    sd = BENCHMARK_WIDTH * np.max(high - low) / 2
    sd = sd if elements[0].curve.line.is_whole else min(sd, WIDEST_LOG)
    sd = float(f"{max(sd, np.ptp(middle)):.1g}")
    return round(float(middle.mean()), -int(np.floor(np.log10(sd)))) + 0.0, sd


def divergences(
    curve: Curve,
    log_benchmark: Float[np.ndarray, " node"],
    log_priors: Float[np.ndarray, "prior node"],
) -> tuple[Float[np.ndarray, "prior version"], Float[np.ndarray, " version"]]:
    """The Kullback-Leibler divergence of each prior, and of the benchmark, from the benchmark's
    posterior. Their ratio is the data agreement criterion (Bousquet 2008). Densities are on the line.

    After the curve's versions comes one without the part that is extrapolated.
    """
    shares = _shares(curve, log_benchmark)
    used = shares[0] > NEGLIGIBLE
    is_seen = curve.nodes == curve.nodes.clip(
        *np.where(curve.plateaus, [-np.inf, np.inf], curve.edges)
    )
    shares = np.vstack([shares, shares[0] * is_seen])[:, used]
    shares /= shares.sum(1, keepdims=True)
    log_posterior = np.log(np.maximum(shares, 1e-300) / np.gradient(curve.nodes)[used])
    own = (shares * log_posterior).sum(1)
    with np.errstate(invalid="ignore"):
        return own - log_priors[:, used] @ shares.T, own - shares @ log_benchmark[used]
