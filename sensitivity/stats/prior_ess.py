"""A prior's effective sample size, by the expected local information ratio.

It is the prior's mean of -(log prior)'' over the Fisher information of one observation
(Neuenschwander, Weber, Schmidli and O'Hagan 2020).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sensitivity.stats.line import Line
from sensitivity.stats.tabulated import Tabulated

NODES = 33
LEAST_NODES = 9
# The mean is not to be had if so much of it comes from so little of the prior, at each end.
MOST_FROM_TAILS, TAIL = 0.9, 5e-4
# Halving the knots measures the quadrature's error, but can miss this share of the size by chance.
QUADRATURE = 5e-4
_SLOWEST_DECAY = 1e-3


class Information(NamedTuple):
    """The log Fisher information of one unit of data about one number, on its `line`."""

    line: Line
    nodes: Float[np.ndarray, " node"]
    logs: Float[np.ndarray, " node"]
    error: float
    """Of the logarithms."""
    step: float = 0.0
    """What one more event adds to the score, where the data are counts in one arm or two."""
    tilt: float = 0.0
    """How much faster the logarithms rise if the other parameters follow, as they do in the likelihood."""

    def at(self, free: np.ndarray, stride: int = 1) -> np.ndarray:
        """By a spline through every `stride`th node, which goes straight on beyond them."""
        from scipy.interpolate import CubicSpline

        nodes, logs = self.nodes[::stride], self.logs[::stride]
        inside, slopes = free.clip(nodes[0], nodes[-1]), np.diff(logs) / np.diff(nodes)
        beyond = (free - inside) * np.where(free < inside, slopes[0], slopes[-1])
        return np.asarray(CubicSpline(nodes, logs, bc_type="natural")(inside) + beyond)


def nodes_about(line: Line, centre: float, sd: float) -> Float[np.ndarray, " node"]:
    """Where to compute the information: closely where the posterior is, and far beyond it."""
    reach = 1e4 * sd if line.is_whole else 30.0
    ends = np.clip([centre - reach, centre + reach], *line.limits) - centre
    scale = 3 * sd if line.is_whole else np.clip(3 * sd, 0.5, 2)
    return np.asarray(centre + scale * np.sinh(np.linspace(*np.arcsinh(ends / scale), NODES)))


@np.errstate(all="ignore")
def prior_ess(priors: Tabulated, information: Information) -> Float[np.ndarray, "2 prior"]:
    """The size and its error. The size is NaN where the mean diverges."""
    fine, from_tails = _expected(priors, information, 1)
    coarse, _ = _expected(priors, information, 2)
    error = np.hypot((fine - coarse) / 3, fine * np.hypot(information.error, QUADRATURE))
    is_wild = ~(from_tails <= MOST_FROM_TAILS * np.abs(fine) + 1e-9)
    return np.stack([np.where(is_wild, np.nan, fine), error])


def _expected(priors: Tabulated, information: Information, stride: int) -> tuple[np.ndarray, ...]:
    """The mean, and the part of it that the far tails give. Differences of slopes count a kink too."""
    line, knots, logs = priors.line, priors.knots[:, ::stride], priors.log_density[:, ::stride]
    gaps, inner = np.diff(knots), knots[:, 1:-1]
    slopes, widths = np.diff(logs) / gaps, (gaps[:, 1:] + gaps[:, :-1]) / 2
    slope = (slopes[:, 1:] * gaps[:, :-1] + slopes[:, :-1] * gaps[:, 1:]) / (2 * widths)
    curvature = -np.diff(slopes) / widths + slope * line.bend(inner)
    stretch = line.log_stretch(inner)
    # Beside a bound, dividing by the information would blow up what is only rounding.
    size = 1 + np.abs(logs[:, 1:-1]) + np.abs(stretch)
    rounding = (
        1e-14
        * size
        / np.minimum(gaps[:, 1:], gaps[:, :-1])
        * (1 / widths + np.abs(line.bend(inner)))
    )
    curvature = np.where(np.abs(curvature) > rounding, curvature, 0)
    free = information.line.free(line.value(inner))
    per_value = information.at(free, stride) - 2 * information.line.log_stretch(free)
    # The table is cut off at a depth where only a diverging mean would feel it.
    terms = curvature * np.exp(logs[:, 1:-1] - stretch - per_value)
    terms = np.where((logs[:, 1:-1] + stretch > _depth(priors)) & np.isfinite(free), terms, 0)
    ends = terms[:, [0, -1]]
    rates = np.log(np.abs(terms[:, [1, -2]] / ends)) / gaps[:, [1, -2]]
    rest = ends * np.maximum(1 / np.fmax(rates, _SLOWEST_DECAY) - gaps[:, [0, -1]] / 2, 0)
    is_far = np.abs(priors.log_odds[:, ::stride][:, 1:-1]) > -np.log(TAIL)
    return (
        (terms * widths).sum(1) + rest.sum(1),
        np.abs((terms * widths * is_far).sum(1) + rest.sum(1)),
    )


def _depth(priors: Tabulated) -> np.ndarray:
    top = (priors.log_density + priors.line.log_stretch(priors.knots)).max(1, keepdims=True)
    return np.asarray(top - 300)
