"""Where settings lie among the anchors. Points are rows of hyperparameters, scaled to [0, 1]."""

import itertools

import numpy as np

MOST_AXES_WITH_CORNERS = 3
_NEAREST_OBSTACLES = 8
_NEAREST_SHIELDS = 24


def scaled(hyper: np.ndarray) -> np.ndarray:
    """The columns that vary, each on [0, 1]; a positive one on a log scale."""
    hyper = hyper[:, np.ptp(hyper, axis=0) > 0]
    positive = (hyper > 0).all(0)
    hyper = np.where(positive, np.log(np.where(positive, hyper, 1)), hyper)
    return np.asarray((hyper - hyper.min(0)) / np.maximum(np.ptp(hyper, axis=0), 1e-300))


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
