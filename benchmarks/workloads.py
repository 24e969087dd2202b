"""The benchmark's data, simulated unless credited, and the two prior scales that each varies."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Workload:
    data: dict
    ranges: dict
    """Each varied argument's (low, base, high), on a log scale."""
    exclude: tuple = ()
    """Sites that the peers sum out, and so cannot report."""

    def settings(self, count):
        """A square grid of `count` settings or, for 5, the base and the corners."""
        side = round(count**0.5)
        first, second = (np.geomspace(low, high, side) for low, _, high in self.ranges.values())
        base = [base for _, base, _ in self.ranges.values()]
        return np.array([base, *((a, b) for a in first for b in second)])

    def subset(self, count):
        """A Latin hypercube over the same ranges: a random subset, with little luck in it."""
        rng = np.random.default_rng(count)
        spread = (
            np.geomspace(low, high, 2 * count + 1)[1::2] for low, _, high in self.ranges.values()
        )
        return np.column_stack([rng.permutation(values) for values in spread])


def _schools(rng, scale):
    """Rubin's (1981) eight schools."""
    y, sigma = [28.0, 8, -3, 7, -1, 1, 18, 12], [15.0, 10, 16, 11, 9, 11, 10, 18]
    data = {"y": np.array(y), "sigma": np.array(sigma)}
    return Workload(data, {"tau_scale": (0.5, 5, 50), "mu_sd": (1, 10, 100)})


def _logistic(rng, scale):
    lags = np.abs(np.subtract.outer(np.arange(25), np.arange(25)))
    x = rng.standard_normal((2000 * scale, 25)) @ np.linalg.cholesky(0.5**lags).T
    y = rng.binomial(1, 1 / (1 + np.exp(0.5 - x @ rng.normal(0, 0.5, 25))))
    ranges = {"slope_sd": (0.05, 1, 10), "intercept_sd": (0.1, 1, 10)}
    return Workload({"x": x, "y": y}, ranges)


def _multilevel(rng, scale):
    rows = 919 * scale
    group = np.sort(
        np.r_[np.arange(85), rng.choice(85, rows - 85, p=rng.dirichlet(np.full(85, 0.6)))]
    )
    x = rng.binomial(1, 0.2, rows).astype(float)
    y = rng.normal(1.5 + rng.normal(0, 0.3, 85)[group] - 0.7 * x, 0.75)
    ranges = {"group_scale": (0.05, 1, 5), "slope_sd": (0.1, 1, 10)}
    return Workload({"x": x, "group": group, "y": y}, ranges)


def _horseshoe(rng, scale):
    x = rng.standard_normal((100 * scale, 50))
    y = rng.normal(x[:, :5] @ [2.0, -1.5, 1.0, -0.7, 0.5], 1.0)
    ranges = {"global_scale": (0.002, 0.02, 0.5), "slab_scale": (0.5, 2, 5)}
    return Workload({"x": x, "y": y}, ranges)


def _survival(rng, scale):
    rows = 800 * scale
    x = np.column_stack([rng.binomial(1, 0.4, (rows, 4)), rng.normal(size=(rows, 4))])
    failure = (rng.exponential(size=rows) / np.exp(-3 + x @ rng.normal(0, 0.4, 8))) ** (1 / 1.4)
    follow_up = rng.uniform(2, 15, rows)
    data = {"x": x, "time": np.minimum(failure, follow_up), "event": 1.0 * (failure < follow_up)}
    return Workload(data, {"effect_sd": (0.1, 1, 10), "shape_sd": (0.1, 0.5, 2)})


def _items(rng, scale):
    ability = rng.normal(size=(100 * scale, 1))
    logits = rng.lognormal(0, 0.3, 12) * (ability - rng.normal(size=12))
    ranges = {"difficulty_sd": (0.5, 1, 5), "discrimination_sd": (0.1, 0.5, 1)}
    return Workload({"correct": rng.binomial(1, 1 / (1 + np.exp(-logits)))}, ranges)


def _radon(rng, scale):
    county = _multilevel(rng, scale).data["group"]
    floor = rng.binomial(1, 0.17, len(county)).astype(float)
    mean = rng.normal(1.5, 0.32, 85)[county] + rng.normal(-0.65, 0.25, 85)[county] * floor
    ranges = {"intercept_scale": (0.1, 1, 10), "slope_scale": (0.1, 1, 10)}
    return Workload({"county": county, "floor": floor, "y": rng.normal(mean, 0.72)}, ranges)


def _mixture(rng, scale):
    is_upper = rng.random(500 * scale) < 0.35
    y = rng.normal(np.where(is_upper, 2, -2), np.where(is_upper, 0.8, 1.1))
    return Workload({"y": y}, {"gap_sd": (0.5, 5, 20), "concentration": (1, 2, 50)}, ("label",))


BUILDERS = {
    "schools": _schools,
    "logistic": _logistic,
    "multilevel": _multilevel,
    "horseshoe": _horseshoe,
    "survival": _survival,
    "items": _items,
    "radon": _radon,
    "mixture": _mixture,
}


def workload(name, scale=1):
    """Build a workload; `scale` multiplies its data rows."""
    return BUILDERS[name](np.random.default_rng(2027), scale)
