"""Where settings lie among the anchors. Points are rows of hyperparameters, scaled to [0, 1]."""

import itertools

import numpy as np

MOST_AXES_WITH_CORNERS = 3
NUDGE = 1e-4
_STRETCHES = 64
_RATES = (0.5, 1e4)
_NEAREST_OBSTACLES = 8
_NEAREST_SHIELDS = 24


def scaled(hyper: np.ndarray) -> np.ndarray:
    """The columns that vary, each on [0, 1]; a positive one on a log scale."""
    hyper = _on_own_scales(hyper[:, np.ptp(hyper, axis=0) > 0])
    return np.asarray((hyper - hyper.min(0)) / np.maximum(np.ptp(hyper, axis=0), 1e-300))


def _on_own_scales(hyper: np.ndarray) -> np.ndarray:
    positive = (hyper > 0).all(0)
    return np.where(positive, np.log(np.where(positive, hyper, 1)), hyper)


def nudged(setting: np.ndarray, design: np.ndarray) -> np.ndarray:
    """For each axis of a design, one of its settings moved inwards along it by `NUDGE`."""
    low, high, own = _on_own_scales(np.stack([design.min(0), design.max(0), setting]))
    step = NUDGE * np.where(own - low < high - own, high - low, low - high)
    moved = np.where(design.min(0) > 0, setting * np.exp(step.clip(-1, 1)), setting + step)
    return np.where(np.eye(len(setting), dtype=bool), moved, setting)[high > low]


def stretched(points: np.ndarray, measured: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Stretch each axis by how fast the posterior changes along it at the `measured` points.

    A name that moves the posterior then takes up more room than one that does not.
    """
    grid, columns = np.linspace(0, 1, _STRETCHES + 1), []
    logs = np.log(np.nan_to_num(rates, nan=_RATES[1]).clip(*_RATES))
    for own, at, log_rates in zip(points.T, measured.T, logs.T, strict=True):
        places, which = np.unique(at, return_inverse=True)
        means = np.bincount(which, log_rates) / np.bincount(which)
        lengths = np.exp(np.interp(grid[1:] - grid[1] / 2, places, means)) / _STRETCHES
        columns.append(np.interp(own, grid, np.r_[0, lengths.cumsum()]))
    return np.array(columns).T.reshape(points.shape)


def squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(
        np.vecdot(points, points)[:, None] - 2 * points @ others.T + np.vecdot(others, others)
    )


def extremes(points: np.ndarray, taken: list[int]) -> list[int]:
    """The further points to take, so that all lie between taken ones along every axis."""
    axes, chosen = points.shape[1], list(taken)
    if axes <= MOST_AXES_WITH_CORNERS:
        corners = np.array(list(itertools.product((0.0, 1.0), repeat=axes)))
        chosen += squared_distances(points, corners).argmin(0).tolist()
    for column in (*points.T, *-points.T):
        if not chosen or column[chosen].max() < column.max():
            chosen.append(int(column.argmax()))
    return [index for index in dict.fromkeys(chosen) if index not in taken]


def spread_out(points: np.ndarray, taken: np.ndarray, count: int) -> list[int]:
    """Up to `count` points, each the farthest from those taken and those before it."""
    gaps, chosen = squared_distances(points, taken).min(1), []
    for _ in range(min(count, len(points))):
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, squared_distances(points, points[chosen[-1:]])[:, 0])
        gaps[chosen[-1]] = -np.inf
    return chosen


def exposed(points: np.ndarray, obstacles: np.ndarray, shields: np.ndarray) -> np.ndarray:
    """Which points have an obstacle as a neighbour, with no shield between.

    "Between" is inside the ball that has the point and the obstacle at opposite ends. On one
    axis this asks whether the next anchor on either side is an obstacle.
    """
    if not (len(obstacles) and len(points)):
        return np.zeros(len(points), bool)
    from scipy.spatial import KDTree

    def nearest(among: np.ndarray, count: int) -> np.ndarray:
        return np.asarray(
            among[KDTree(among).query(points, range(1, min(count, len(among)) + 1))[1]]
        )

    near_shields = nearest(shields, _NEAREST_SHIELDS)
    is_open = [
        (np.vecdot(points[:, None] - near_shields, obstacle[:, None] - near_shields) >= 0).all(1)
        for obstacle in nearest(obstacles, _NEAREST_OBSTACLES).swapaxes(0, 1)
    ]
    return np.asarray(np.any(is_open, axis=0))


def in_neighbourhoods(points: np.ndarray, size: int) -> np.ndarray:
    """An order in which each run of `size` points, or of 2, 4, 8… times as many, lies together."""
    if len(points) <= size or not points.shape[1]:
        return np.arange(len(points))
    order = np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")
    halves = np.split(order, [size << ((len(points) - 1) // size).bit_length() - 1])
    return np.concatenate([half[in_neighbourhoods(points[half], size)] for half in halves])
