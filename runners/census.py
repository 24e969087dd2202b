"""List all the modes of one setting, each with a rough normal shape and a rough mass.

To see a second mode, one chain in it is enough. To weigh the modes, none may be missing. So climbs
go on until each mode that matters has been reached so often that another like it would have been.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from runners import metric, modes, warmup
from runners.ensemble import Kernels, advance, chains_at
from runners.kernels import BLOCK
from runners.randomness import Keys, later
from runners.scouting import MOST_DEPTH, VALLEY_DEPTH, at_all_scales
from runners.starts import CLIMB_STEPS, PRIOR_WEIGHTS, SETTLING_STEPS
from runners.target import CHAINS

MOST_MODES = 32
MOST_SETTLED = 96
FIRST_CLIMBS, MOST_CLIMBS = 64, 2048
# Each mode with this share must be reached so many times. One of three alike then goes unseen once
# in 5,000 searches.
COUNTED_SHARE, HITS = 1e-3, 10
TUNING = warmup.Tuning("hmc", 0.8, (2 * BLOCK,))
# No run of chains gets this far along its keys.
KEYS_APART = 2**20

Points = Float[np.ndarray, "point coordinate"]


class Mode(NamedTuple):
    """About the image of a standard normal z under `centre + root @ z`."""

    centre: Float[np.ndarray, " coordinate"]
    root: Float[np.ndarray, "coordinate coordinate"]
    height: float
    """The mean log density."""

    @property
    def log_mass(self) -> float:
        return float(self.height + np.linalg.slogdet(self.root)[1])

    def squares(self, points: Points, origin: np.ndarray | None = None) -> np.ndarray:
        """The squared distances from the centre, or from `origin`, in the mode's own units."""
        offsets = points - (self.centre if origin is None else origin)
        return np.asarray((np.linalg.solve(self.root, offsets.T) ** 2).sum(0))

    def holds(self, points: Points, heights: np.ndarray | float) -> np.ndarray:
        """A point that is far above the peak lies in a narrower mode within this one."""
        size = len(self.centre)
        return (self.squares(points) < 25 + 2 * size) & (heights < self.height + 5 + size)


def census(
    kernels: Kernels, hyper: Float[np.ndarray, "1 name"], keys: Keys, known: Points
) -> list[Mode]:
    """The modes that matter. There are none if the `known` points show only one, or if the list
    cannot be shown to be whole."""
    search, climbs = _Search(kernels, hyper, keys), 0
    search.place(known, least_height=-np.inf)
    if len(search.mattering()) < 2:
        return []
    hits = list[int]()
    while climbs < MOST_CLIMBS:
        count = max(FIRST_CLIMBS, climbs)
        floor = max(mode.height for mode in search.found) - MOST_DEPTH
        hits, climbs = hits + search.place(search.climbed(count), floor), climbs + count
        if search.settled >= MOST_SETTLED or len(kept := search.mattering()) > MOST_MODES:
            break
        shares = softmax([mode.log_mass for mode in search.found])
        least = np.bincount(hits, minlength=len(shares))[~(shares <= COUNTED_SHARE)].min()
        if least >= HITS:
            return kept if len(kept) > 1 else []
        if (least + 2) * MOST_CLIMBS < HITS * climbs:
            break
    return []


class _Search:
    def __init__(self, kernels: Kernels, hyper: np.ndarray, keys: Keys) -> None:
        self._kernels, self._starter = kernels, kernels.starter
        self._hyper, self._keys = hyper, keys
        self.found: list[Mode] = []
        self.settled = 0

    def mattering(self) -> list[Mode]:
        if not self.found:
            return []
        own = [(m.centre, np.linalg.norm(m.root, axis=1), m.log_mass) for m in self.found]
        places = modes.Places(*(np.array(each)[None] for each in zip(*own, strict=True)))
        return [
            m
            for m, is_light in zip(self.found, modes.negligible(places)[0], strict=True)
            if not is_light
        ]

    def climbed(self, count: int) -> Points:
        """From the prior and from all scales. Half first follow the data alone."""
        keys = self._fresh_keys()
        points = self._starter.draw(self._hyper, keys, count)[0]
        points[::3] = at_all_scales(np.random.default_rng(keys[0]), points[::3].shape)
        for weights in (np.resize([*PRIOR_WEIGHTS, 1, 1], count), 1.0):
            points = self._starter.climb(points, self._hyper, CLIMB_STEPS, weights)[0].position
        return points

    def place(self, points: Points, least_height: float) -> list[int]:
        """The modes of those points that are high enough. Chains go from any that none holds."""
        heights = self._starter.climb(points, self._hyper)[0].logdensity
        order = np.argsort(-heights)[: np.sum(heights > least_height)]
        points, heights, owners = points[order], heights[order], np.full(len(order), -1)
        while self.settled < MOST_SETTLED:
            if self.found:
                near = np.array(
                    [
                        np.where(m.holds(points, heights), m.squares(points), np.inf)
                        for m in self.found
                    ]
                )
                owners = np.where(np.isfinite(near).any(0), near.argmin(0), owners)
            if not (left := np.flatnonzero(owners < 0)).size:
                break
            mode = self._settle(points[left[0]])
            number = self._numbered(self._abandoned(points[left[0]], mode) or mode)
            is_alike = self.found[number].squares(points[left], points[left[0]]) < 1
            owners[left[is_alike]] = owners[left[0]] = number
        return owners[owners >= 0].tolist()

    def _numbered(self, mode: Mode) -> int:
        for number, other in enumerate(self.found):
            if other.holds(mode.centre[None], mode.height) & mode.holds(
                other.centre[None], other.height
            ):
                return number
        self.found.append(mode)
        return len(self.found) - 1

    def _settle(self, point: Float[np.ndarray, " coordinate"]) -> Mode:
        self.settled += 1
        states = self._starter.climb(np.tile(point, (1, CHAINS, 1)), self._hyper)[0]
        chains = warmup.settled(self._kernels, chains_at(self._hyper, self._fresh_keys(), states))
        chains = warmup.tune(self._kernels, chains, TUNING)
        chains, block = advance(self._kernels.hmc, chains, np.zeros(2 * BLOCK))
        shape = metric.Metric(*(part[0] for part in chains.metric))
        root = metric.coloured(shape, np.eye(len(point))).T
        centres, heights = block.position[0].mean(1), block.log_density[0].mean(1)
        # Some chains may have left for another mode. The one that is nearest the start speaks for it.
        first = Mode(point, root, 0.0).squares(centres).argmin()
        is_near = Mode(centres[first], root, heights[first]).holds(centres, heights)
        is_near[first] = True
        mode = Mode(centres[is_near].mean(0), root, heights[is_near].mean())
        at_centre = self._starter.climb(mode.centre[None], self._hyper)[0].logdensity[0]
        if at_centre > mode.height - VALLEY_DEPTH:
            return mode
        # Chains that passed between two modes have their mean in the valley.
        high = block.position[block.log_density >= np.median(block.log_density)]
        return mode._replace(centre=high[mode.squares(high, point).argmin()]) if len(high) else mode

    def _abandoned(self, point: Float[np.ndarray, " coordinate"], other: Mode) -> Mode | None:
        """The point's own mode, if it is as high as the other and its chains only chanced to leave."""
        peak = self._starter.climb(point[None], self._hyper, SETTLING_STEPS)[0]
        height = peak.logdensity[0] - len(point) / 2
        if other.holds(peak.position, height) or not abs(height - other.height) < 2 * VALLEY_DEPTH:
            return None
        between = self._starter.climb((peak.position + other.centre) / 2, self._hyper)[0]
        is_parted = between.logdensity[0] < min(height, other.height) - VALLEY_DEPTH
        return Mode(peak.position[0], other.root, height) if is_parted else None

    def _fresh_keys(self) -> Keys:
        self._keys = later(self._keys, KEYS_APART)
        return self._keys
