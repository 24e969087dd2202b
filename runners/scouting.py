"""Look for a model's modes once, so that every setting can start a chain in each.

R-hat sees only the modes that chains were started in. Many climbs, from all scales, give summits.
Those with no valley between them are one. The rest are tried with chains, since a straight line
also leaves a curved ridge.
"""

import threading

import numpy as np

from runners import modes, warmup
from runners.batches import take
from runners.ensemble import Kernels, chains_at
from runners.randomness import keys_for
from runners.starts import CLIMB_STEPS, WEAK_PRIOR, Summits

# Climbs share this much work, counted in the bytes of one gradient.
CLIMBING_BYTES = 2**25
CLIMBS = (24, 128)
SCREENED_PER_CLIMB = 8
MOST_SUMMITS = 8
# A summit this far below the highest matters only under a prior that itself leads there.
MOST_DEPTH = 40.0
VALLEY_DEPTH = 2.0
_ALONG = np.array([0.25, 0.5, 0.8])
SETTLING_WINDOWS, TRIAL_WINDOWS = 2, 10
# Chains have met in a coordinate if they were this many of their scales apart, or fewer.
MEETING_DISTANCE = 4.0


class Scout:
    def __init__(self, kernels: Kernels, homes: np.ndarray | None = None) -> None:
        """It looks under the settings `homes`, or else under the target's landmarks."""
        self._kernels, self._starter = kernels, kernels.starter
        self._homes = kernels.target.landmarks if homes is None else homes
        self._lock, self._found = threading.Lock(), list[Summits]()

    def summits(self) -> Summits:
        """The separate modes that climbs find under the landmark settings, the highest first."""
        with self._lock, np.errstate(all="ignore"):
            if not self._found:
                self._found.append(self._weed(self._climb_widely()))
            return self._found[0]

    def unknown(self, visited: Summits, learnt: Summits | None = None) -> Summits:
        """Those of some chains' places that lie in other modes than the summits, and those `learnt`."""
        known = self.summits() if learnt is None else self.summits().joined(learnt)
        with np.errstate(all="ignore"):
            others = self._separate(known, visited.take(np.isfinite(self._heights(*visited)[0])))
            return others.take(self._try(known.take([0]), others)[0])

    def _weed(self, summits: Summits) -> Summits:
        """Keep the summits that are modes of their own. The first may give way to a heavier one."""
        while True:
            top = summits.take([0])
            others = self._separate(top, summits.take(slice(1, None)))
            stays, outweighs = self._try(top, others)
            if not outweighs.any():
                return top.joined(others.take(stays))
            summits = others.take(outweighs).joined(others.take(stays & ~outweighs))

    def _climb_widely(self) -> Summits:
        """Where the climbs end, from the most promising down."""
        rng = np.random.default_rng(0)
        half = int(np.clip(CLIMBING_BYTES / self._kernels.gradient_bytes, *CLIMBS)) // 2
        home = np.arange(half * SCREENED_PER_CLIMB * 2) // 2 % len(self._homes)
        points = self._starter.draw(self._homes[home], keys_for(range(len(home))), 1)[:, 0]
        points[1::2] = at_all_scales(rng, points[1::2].shape)
        # The best of many points find a narrow basin. Points taken as they come find a low one.
        best = _by_depth(home, self._heights(points, self._homes[home]))[0][: half // 2]
        chosen = np.r_[best, np.arange(half - len(best))]
        points, home = points[chosen], home[chosen]
        points, heights = self._climb(points, home)

        parents = _by_depth(home, heights)[0][np.arange(half) % len(self._homes)]
        more = self._climb(_mutated(rng, points[parents]), home[parents])
        points, heights = np.concatenate([points, more[0]]), np.hstack([heights, more[1]])
        home = np.r_[home, home[parents]]
        order, depth = _by_depth(home, heights)
        order = order[: max(1, np.sum(depth < MOST_DEPTH))]
        return Summits(points[order], self._homes[home[order]])

    def _climb(self, points: np.ndarray, home: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Most climbs all but ignore the prior. The others find the modes that it makes."""
        weights = np.resize([WEAK_PRIOR, WEAK_PRIOR, 1.0], len(points))
        states, log_prior = self._starter.climb(points, self._homes[home], CLIMB_STEPS, weights)
        return states.position, _both_heights(states.logdensity, log_prior)

    def _heights(self, points: np.ndarray, hyper: np.ndarray) -> np.ndarray:
        states, log_prior = self._starter.climb(points, hyper)
        return _both_heights(states.logdensity, log_prior)

    def _separate(self, known: Summits, others: Summits) -> Summits:
        """Those of `others` that valleys part from the known summits, and from one another."""
        for i in range(len(known.positions)):
            others = self._across_a_valley(known.take([i]), others)
        new = others.take(slice(0))
        while len(others.positions) and len(new.positions) < MOST_SUMMITS:
            new, first = new.joined(others.take([0])), others.take([0])
            others = self._across_a_valley(first, others.take(slice(1, None)))
        return new

    def _across_a_valley(self, summit: Summits, others: Summits) -> Summits:
        if not (count := len(others.positions)):
            return others
        there = self._starter.carried(summit, others.hyper)[:, 0]
        shares = np.r_[0, 1, _ALONG][:, None, None]
        points = (1 - shares) * there + shares * others.positions
        heights = self._heights(np.concatenate(points), np.tile(others.hyper, (len(points), 1)))
        heights = heights.reshape(2, len(points), count)
        has_valley = heights[:, 2:].min(1) < heights[:, :2].min(1) - VALLEY_DEPTH
        return others.take(has_valley.any(0) | np.isinf(heights[0, 0]))

    def _try(self, top: Summits, others: Summits) -> tuple[np.ndarray, np.ndarray]:
        """Which summits hold chains away from the top's and have mass under some landmark, and
        which leave the top none. Each is tried under the setting that makes the two most level."""
        count, settings = len(others.positions), np.concatenate([self._homes, others.hyper])
        if not count:
            return np.zeros(0, bool), np.zeros(0, bool)
        tops = Summits(*(part.repeat(count, 0) for part in top))
        level = np.abs(self._lead(others, tops, settings)).argmin(0)
        points, hyper = self._starter.carried(top.joined(others), settings), settings[level]
        pairs = np.stack([points[level, 0], points[level, 1 + np.arange(count)]], 1)
        states = self._starter.climb(pairs.repeat(2, 1), hyper)[0]

        stays, outweighs = np.ones(count, bool), np.zeros(count, bool)
        rows = np.flatnonzero(np.isfinite(states.logdensity).all(1))
        chains = take(chains_at(hyper, keys_for(range(count)), states), rows)
        unmet, before = np.ones(others.positions.shape, bool), np.zeros(states.logdensity.shape)
        for window in range(TRIAL_WINDOWS):
            if not rows.size:
                break
            chains, places, _ = warmup.window(self._kernels, chains, window)
            gaps = np.abs(places.centre[:, :2, None] - places.centre[:, None, 2:])
            scales = np.maximum(places.scale[:, :2, None], places.scale[:, None, 2:])
            unmet[rows] &= (gaps > MEETING_DISTANCE * scales).any((1, 2))
            stays[rows] = unmet[rows].any(1)
            rise, before[rows] = places.log_mass - before[rows], places.log_mass
            if window >= SETTLING_WINDOWS:
                here, there = (Summits(chains.states.position[:, i], hyper[rows]) for i in (2, 0))
                lead = self._lead(here, there, settings)
                lead -= lead[level[rows], range(len(rows))]
                # Each side is judged under the landmark that suits it, and as if it went on rising.
                hope = np.column_stack([-lead.min(0), lead.max(0)]).repeat(2, 1) + 4 * rise.clip(0)
                is_lost = modes.negligible(places, hope).reshape(-1, 2, 2).all(2)
                outweighs[rows] = stays[rows] & is_lost[:, 0]
                stays[rows] &= ~is_lost[:, 1]
            is_open = stays[rows] & ~outweighs[rows]
            rows, chains = rows[is_open], take(chains, is_open)
        return stays, outweighs

    def _lead(self, first: Summits, second: Summits, settings: np.ndarray) -> np.ndarray:
        """How far each of `first` lies above its `second`, with axes (setting, pair)."""
        points = self._starter.carried(first.joined(second), settings)
        heights = self._heights(points, settings)[1]
        return np.asarray(np.nan_to_num(np.subtract(*np.split(heights, 2, axis=1)), nan=-1e300))


def _both_heights(log_density: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """The log density with a weakened prior, and as it is."""
    both = np.stack([log_density - (1 - WEAK_PRIOR) * log_prior, log_density])
    return np.where(np.isfinite(both), both, -np.inf)


def _by_depth(home: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Order points by how far they lie below the best of their own setting, by either height."""
    best = np.full((home.max() + 1, 2), -np.inf)
    np.maximum.at(best, home, heights.T)
    weak, true = np.nan_to_num(best[home] - heights.T, nan=np.inf).T
    # A funnel's neck is the highest place of all, so the data's choice comes first.
    depth = np.minimum(weak, true + 1)
    return np.lexsort([home, depth]), depth


def at_all_scales(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Points of sizes up to 30, where a bounded site has long reached its bound. One in four
    ranges over nine orders of magnitude instead."""
    near = rng.uniform(-1, 1, shape) * rng.choice([2, 10, 30], (shape[0], 1))
    far = rng.choice([-1, 1], shape) * 10 ** rng.uniform(-4, 5, shape)
    return np.where(rng.random((shape[0], 1)) < 0.25, far, near)


def _mutated(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """Change the signs, the places or the scales of some coordinates: from a few of them to all."""
    share = np.geomspace(1, 1 / points.shape[1], len(points))[:, None]
    chance = rng.random(points.shape)
    changed = (chance < share) | (chance == chance.min(1, keepdims=True))
    mutants = np.where(changed, -points, points)
    mutants[1::3] = np.where(changed, at_all_scales(rng, points.shape), points)[1::3]
    for mutant, point, own in zip(mutants[2::3], points[2::3], changed[2::3], strict=True):
        mutant[own] = np.roll(point[own], 1)
    return mutants
