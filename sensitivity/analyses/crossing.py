"""Find where a verdict flips along a path through the priors, with a Monte Carlo interval."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from priors.design import Values
from sensitivity.analyses.probing import Probe, Search
from sensitivity.columns import OK, UNDETERMINED, UNRELIABLE
from sensitivity.study.assessment import Assessment
from sensitivity.study.decisions import Decision

ZOOM_POINTS = 6
MOST_ZOOMS = 4
FITTED_POINTS = 12
# Fresh chains at the flip may miss the threshold by this many errors.
MOST_MISS = 4.0
_INTERVAL_ERRORS = 1.96


@dataclass(frozen=True)
class Path:
    """Priors along a line, as a function of the share of the way."""

    scenario: str
    decision: Decision
    at: Callable[[float], Values]

    def probe(self, shares: np.ndarray | list[float], purpose: str = "") -> Probe:
        return Probe(
            self.scenario, self.decision, [self.at(float(share)) for share in shares], purpose
        )


@dataclass(frozen=True)
class Flip:
    """Where the verdict turns from `before` to `after`, in shares of the path."""

    share: float
    lower: float
    upper: float
    before: str
    after: str
    status: str = OK
    reason: str = ""


def brackets(shares: list[float], found: list[Assessment]) -> list[tuple[float, float, str, str]]:
    """The stretches between opposite verdicts, with those verdicts."""
    decided = [
        (share, a.verdict)
        for share, a in zip(shares, found, strict=True)
        if a.verdict != UNDETERMINED
    ]
    return [
        (low, high, before, after)
        for (low, before), (high, after) in itertools.pairwise(decided)
        if before != after
    ]


def untrusted(found: list[Assessment]) -> str:
    """Why some assessment is not ok, if one is not."""
    return next((each.margin.reason for each in found if each.margin.status != OK), "")


def locate(path: Path, low: float, high: float, before: str, after: str) -> Search[Flip]:
    """Narrow the bracket until noise fills much of it, fit the margin there on fresh chains, and
    confirm the root with more."""

    def bracketed(status: str = OK, reason: str = "") -> Flip:
        return Flip((low + high) / 2, low, high, before, after, status, reason)

    first_low, first_high = low, high
    for _ in range(MOST_ZOOMS):
        shares = np.linspace(low, high, ZOOM_POINTS + 2)
        found = yield path.probe(shares[1:-1])
        if reason := untrusted(found):
            return bracketed(UNRELIABLE, reason)
        verdicts = [before, *(each.verdict for each in found), after]
        last = verdicts.index(after)
        first = max(i for i in range(last) if verdicts[i] == before)
        low, high = shares[first], shares[last]
        if last - first > 2:
            break
    # Reweighted points have small errors, and leave a bracket too narrow to show a slope in.
    shares = np.linspace(
        max(first_low, 1.5 * low - 0.5 * high),
        min(first_high, 1.5 * high - 0.5 * low),
        FITTED_POINTS,
    )
    found = yield path.probe(shares, "fit")
    if reason := untrusted(found):
        return bracketed(UNRELIABLE, reason)
    if found[0].verdict == after or found[-1].verdict == before:
        return bracketed(UNRELIABLE, "fresh chains contradict the verdicts on either side")
    is_shared = np.array([each.is_shared for each in found])
    margins, errors = np.array([each.margin[:2] for each in found]).T
    root = _root(margins, errors, is_shared)
    if root is None:
        return bracketed()
    (share, lower, upper), error = shares[0] + np.ptp(shares) * root[0], root[1]
    [check] = yield path.probe([share], "confirm")
    allowed = MOST_MISS * np.hypot(check.margin.error, error)
    flip = Flip(share, lower, upper, before, after)
    if check.margin.status == OK and abs(check.margin.value) <= allowed:
        return flip
    return replace(flip, status=UNRELIABLE, reason="fresh chains do not confirm the tipping point")


def _root(
    margins: np.ndarray, errors: np.ndarray, is_shared: np.ndarray
) -> tuple[np.ndarray, float] | None:
    """Fit a parabola to evenly spaced margins. Returns where it is zero, the ends of the stretch
    where it may be (Fieller's interval), and its error there; None if a parabola does not fit.

    Noise that `is_shared` does not average out."""
    points, grid = (np.vander(np.linspace(0, 1, count), 3) for count in (len(margins), 2001))
    solve = np.linalg.pinv(points)
    if not np.sum((margins - points @ solve @ margins) ** 2) < 4 * np.sum(errors**2):
        return None
    curve, parts = grid @ solve @ margins, grid @ solve * errors
    spread = np.hypot(np.linalg.norm(parts[:, ~is_shared], axis=1), parts[:, is_shared].sum(1))
    possible = grid[np.abs(curve) <= _INTERVAL_ERRORS * spread, 1]
    if not possible.size or curve[0] * curve[-1] > 0:
        return None
    best = np.abs(curve).argmin()
    return np.array([grid[best, 1], possible[0], possible[-1]]), float(spread[best])
