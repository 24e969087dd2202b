"""Prior and posterior predictive checks for settings with their own chains."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from priors.checking import for_checks
from runners.randomness import EXAMPLE_BITS, as_key, random_bits
from runners.starts import draw_from_prior
from sensitivity.columns import OK, WITHHELD, worst
from sensitivity.engine.scheduler import Scheduler
from sensitivity.results.draws import STORED_CHAINS, by_site
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey

PRIOR_DRAWS = 2000
REPLICATES = (100, 1000)
REPLICATED_VALUES = 2_000_000
CURVES, CURVE_POINTS = 39, 101
# The observed curve is kept only as finely as its plot shows it: in at most this many steps.
CURVE_STEPS = 200
# A tail probability this near 0 or 1 is called surprising.
SURPRISE = 0.01
NO_PRIOR_DRAWS = "the prior is improper, or cannot be drawn from"
COLUMNS = ["setting", "check", "site", "statistic", "observed", "lower", "median", "upper"]
COLUMNS += ["tail_probability", "mcse", "finding", "status", "reason"]

Groups = dict[str, dict[str, np.ndarray]]
"""Arrays with axes (draw, ...), by group and name."""


class Checker:
    """Checks one setting at a time. Each program compiles once for all of them."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler, self.plan = scheduler, scheduler.plan
        self._programs: dict[tuple[str, Any], Any] = {}

    def __call__(self, setting: int) -> tuple[list[dict[str, Any]], Groups]:
        """One setting's rows, and the draws that its plots need."""
        key = self.plan.settings[setting].fits[FULL]
        seed = key.structure.seed(self.plan.study.run.seed, key.hyper, "checks")
        rng, rows = np.random.default_rng([seed, 1]), []
        prior = self._prior_positions(key, seed)
        values = self.scheduler.programs(key.structure).quantities(prior[None], key.hyper[None])[0]
        groups: Groups = {"prior": by_site(values.T, key.structure.layout)}
        data = self._data(key)
        if not (size := sum(observed.size for observed, _ in data.values())):
            return [], groups

        is_drawn = not np.isnan(prior).all(0).any()
        kinds = {"prior": (prior, (OK, "") if is_drawn else (WITHHELD, NO_PRIOR_DRAWS))}
        if key in self.scheduler.store.positions:
            chains = np.concatenate(self.scheduler.store.positions[key])
            kinds["posterior"] = chains, self.scheduler.store.fits[key].trust
        for kind, (positions, verdict) in kinds.items():
            replicated = self._replicate(key, positions, size, rng)
            for site, (observed, shown) in data.items():
                # The real data goes first, and through the same arithmetic.
                both = np.concatenate([observed[None], replicated[site]])[:, shown]
                if not both.size:
                    continue
                groups.setdefault(f"{kind} curves", {})[site] = _curves(both[: CURVES + 1])
                for name, found in self._statistics(both).items():
                    groups.setdefault(f"{kind} statistics", {})[f"{name} of {site}"] = found[1:]
                    rows.append(
                        {"setting": setting, "check": kind, "site": site, "statistic": name}
                        | _tail(found[0], found[1:], *verdict)
                    )
        return rows, groups

    def _call(self, name: tuple[str, Any], function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that hardly runs, compiling it the first time that `name` is seen."""
        if name not in self._programs:
            self._programs[name] = for_checks(function, *arguments)
        return self._programs[name](*arguments)

    def _data(self, key: FitKey) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        model = key.structure.model
        shown_data = model.shown_data
        return self._call(("data", model), shown_data, np.zeros(model.size), key.hyper)

    def _prior_positions(self, key: FitKey, seed: int) -> np.ndarray:
        """Draws from the prior; NaN where it is improper. Sites under the prior's factors come
        from the chains that normalised it."""
        model, normaliser = key.structure.model, key.normaliser
        programs = self.scheduler.programs(key.structure)
        bits, hyper = random_bits(seed, PRIOR_DRAWS)[None], key.hyper[None]
        known = np.full((PRIOR_DRAWS, model.size), np.nan)
        if normaliser is None:
            return programs.kernels.starter.drawing.at((bits, known[None]), hyper)[0]
        given = normaliser.structure.model.latent_shapes
        if given and self.scheduler.store.fits[normaliser].trust[0] == OK:
            columns = np.repeat(
                [site in given for site in model.latent_shapes],
                [math.prod(shape) for shape in model.latent_shapes.values()],
            )
            chains = np.concatenate(self.scheduler.store.positions[normaliser])
            known[:, columns] = _thinned(chains, PRIOR_DRAWS)
        if ("prior", model) not in self._programs:
            drawing = model.draw_prior_given(given), draw_from_prior, (EXAMPLE_BITS, known[0])
            self._programs["prior", model] = programs.pointwise(*drawing)
        return self._programs["prior", model].at((bits, known[None]), hyper)[0]

    def _replicate(
        self, key: FitKey, positions: np.ndarray, size: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Simulated data sets of `size` values each, as many as can be stored as equal chains."""
        model = key.structure.model
        count = int(np.clip(REPLICATED_VALUES // size, *REPLICATES))
        count -= count % STORED_CHAINS
        if ("replicate", model) not in self._programs:
            self._programs["replicate", model] = self.scheduler.programs(key.structure).pointwise(
                model.replicate,
                lambda replicate, point, hyper: replicate(as_key(point[0]), point[1], hyper),
                (EXAMPLE_BITS, positions[0]),
                most=REPLICATES[0],
            )
        points = random_bits(rng, count)[None], _thinned(positions, count)[None]
        found = self._programs["replicate", model].at(points, key.hyper[None])
        return {site: values[0] for site, values in found.items()}

    def _statistics(self, values: np.ndarray) -> dict[str, np.ndarray]:
        # One value has no spread.
        statistics = {
            k: v for k, v in self.plan.statistics.items() if values.shape[1] > 1 or k != "sd"
        }
        compute = jax.vmap(lambda y: [each({"y": y}) for each in statistics.values()])
        found = self._call(("statistics", values.shape), compute, values)
        has_gaps = np.isnan(values).any(1)
        return {
            name: np.where(has_gaps, np.nan, each)
            for name, each in zip(statistics, found, strict=True)
        }


def _curves(values: np.ndarray) -> np.ndarray:
    """Quantiles of each data set. The first is the real one, and none of its values is kept."""
    ranks = np.linspace(0, values.shape[1] - 1, CURVE_POINTS).round().astype(int)
    curves = np.sort(values)[:, ranks]
    real, simulated = (part[np.isfinite(part)] for part in (curves[0], curves[1:]))
    if not real.size:
        return curves
    # A single value is plotted beside the middle of the simulations.
    span = np.ptp(real) or (simulated.size and abs(np.median(simulated) - real[0])) or 1
    # Steps of a power of two nest, so the curves of several settings together say no more.
    step = 2 ** np.ceil(np.log2(span / CURVE_STEPS))
    curves[0] = (np.floor(curves[0] / step) + 0.5) * step
    return curves


def _thinned(positions: np.ndarray, count: int) -> np.ndarray:
    return positions[np.arange(count) * len(positions) // count]


def _tail(observed: float, replicated: np.ndarray, status: str, reason: str) -> dict[str, Any]:
    """The probability that a replicated statistic exceeds the observed one; ties count half."""
    if np.isnan(replicated).mean() > SURPRISE or status == WITHHELD:
        reason = reason or "the likelihood cannot be drawn from at these values"
        status = worst(status, WITHHELD)
        return {"observed": observed, "finding": "", "status": status, "reason": reason}
    replicated = replicated[~np.isnan(replicated)]
    count = len(replicated)
    tail = np.mean(replicated > observed) + np.mean(replicated == observed) / 2
    lower, median, upper = np.quantile(replicated, [0.025, 0.5, 0.975], method="nearest")
    finding = "surprising" if min(tail, 1 - tail) < SURPRISE else "plausible"
    return {
        "observed": observed,
        "lower": lower,
        "median": median,
        "upper": upper,
        "tail_probability": tail,
        "mcse": np.sqrt(max(tail * (1 - tail), 1 / count) / count),
        "finding": finding if status == OK else "",
        "status": status,
        "reason": reason,
    }


def checks_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=COLUMNS).astype(
        {"setting": int, **dict.fromkeys(COLUMNS[4:10], float)}
    )
