"""The values that the likelihood allows a site, which may be more than its prior does."""

import numpy as np

from sensitivity.analyses.margins.evaluating import Evaluator, Point
from sensitivity.stats.line import Line

_NATURAL_BOUNDS = (-1.0, 0.0, 1.0)
_STEP = 1e-7


def domain_of(evaluator: Evaluator, site: str, hyper: np.ndarray, point: Point) -> Line:
    """A half-normal prior ends at 0. Data can point beyond that for an effect, but not for an sd."""
    margin, support = evaluator.margins.sites[site], evaluator.line(site, hyper[None])
    own = point[margin.places]

    def is_passable(bound: float) -> bool:
        if margin.shapes_others and bound in _NATURAL_BOUNDS:
            return False
        step = _STEP * np.abs(own - bound)
        points = np.tile(point, (4, 1))
        points[:3, margin.places] = bound - step, bound + step, 2 * bound - own
        logs = evaluator.log_rest(points, np.tile(hyper, (4, 1)))
        # An sd that is only ever squared has a mirror image beyond 0.
        is_mirror = np.isclose(*logs[2:], rtol=1e-12)
        is_smooth = np.isfinite(logs[:2]).all() and np.isclose(*logs[:2], rtol=1e-3, atol=1e-3)
        return bool(is_smooth and not is_mirror)

    def end(bound: float, sign: int) -> float:
        beyond = sorted((x for x in _NATURAL_BOUNDS if sign * x > sign * bound), reverse=sign < 0)
        walls = (x for x in (bound, *beyond) if np.isfinite(x) and not is_passable(x))
        return next(walls, sign * np.inf)

    return Line(end(float(support.low.min()), -1), end(float(support.high.max()), 1))
