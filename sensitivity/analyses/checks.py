"""Prior and posterior predictive checks for settings with their own chains."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from priors.parts import coordinates_of
from runners.programs import Pointwise, apply
from runners.randomness import as_key, random_bits
from runners.starts import draw_from_prior
from sensitivity.columns import OK, WITHHELD, worst
from sensitivity.engine.scheduler import Scheduler
from sensitivity.results.draws import STORED_CHAINS, by_site, evenly
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey

PRIOR_DRAWS = 2000
REPLICATES = (100, 1000)
REPLICATED_VALUES = 2_000_000
# Simulating large data is slow. A CPU's call takes so many values, and all threads together so many.
VALUES_PER_CALL, VALUES_AT_ONCE = 100_000, 4_000_000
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
Shown = dict[str, Bool[np.ndarray, " value"]]
"""For each observed site that has data, which of its values those are."""
Digest = dict[str, tuple[Float[np.ndarray, "set point"], dict[str, Float[np.ndarray, " set"]]]]
"""All that is kept of some data sets: for each site, their quantiles and their statistics."""


class Checker:
    """Checks one setting at a time. Each program compiles once for all of them."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler, self.plan = scheduler, scheduler.plan
        self._programs: dict[tuple[str, Any], Pointwise] = {}

    def __call__(self, setting: int) -> tuple[list[dict[str, Any]], Groups]:
        """One setting's rows, and the draws that its plots need."""
        key = self.plan.settings[setting].fits[FULL]
        seed = key.structure.seed(self.plan.study.run.seed, key.hyper, "checks")
        rng, rows = np.random.default_rng([seed, 1]), []
        prior = self._prior_positions(key, seed)
        programs = self.scheduler.programs(key.structure)
        model = programs.model
        quantities: Any = programs.quantities
        if model.drawn_sites:
            own = model.prior_quantities
            quantities = self._program(("values", own), key, own, apply, prior, PRIOR_DRAWS).at
        values = quantities(prior[None], key.hyper[None])[0]
        groups: Groups = {"prior": by_site(values.T, key.structure.layout)}
        program = self._program(("data", model), key, model.shown_data, apply, prior, 1)
        data = program.at(np.zeros((1, model.size)), key.hyper[None])
        if not (shown := {site: mask for site, (_, [mask]) in data.items() if mask.any()}):
            return [], groups
        size = sum(observed.size for observed, _ in data.values())
        real = self._digest(key, {site: observed for site, (observed, _) in data.items()}, shown)

        is_drawn = not np.isnan(prior).all(0).any()
        kinds = {"prior": (prior, (OK, "") if is_drawn else (WITHHELD, NO_PRIOR_DRAWS))}
        if key in self.scheduler.store.positions:
            chains = np.concatenate(self.scheduler.store.positions[key])
            kinds["posterior"] = chains, self.scheduler.store.fits[key].trust
        for kind, (positions, verdict) in kinds.items():
            replicate = model.prior_replicate if kind == "prior" else model.replicate
            replicated = self._replicate(key, replicate, positions, size, shown, rng)
            for site, (curves, statistics) in replicated.items():
                real_curve, observed = real[site]
                curves = _coarsened(np.concatenate([real_curve, curves]))
                groups.setdefault(f"{kind} curves", {})[site] = curves
                for name, [value] in observed.items():
                    found = statistics[name]
                    groups.setdefault(f"{kind} statistics", {})[f"{name} of {site}"] = found
                    rows.append(
                        {"setting": setting, "check": kind, "site": site, "statistic": name}
                        | _tail(value, found, *verdict)
                    )
        return rows, groups

    def _program(
        self, name: tuple[str, Any], key: FitKey, model: Any, function: Any, points: Any, most: int
    ) -> Pointwise:
        """For points like these. It is made the first time that `name` is seen."""
        if name not in self._programs:
            example = jax.tree.map(lambda x: x[0].copy(), points)
            programs = self.scheduler.programs(key.structure)
            self._programs[name] = programs.pointwise(model, function, example, most=most)
        return self._programs[name]

    def _prior_positions(self, key: FitKey, seed: int) -> np.ndarray:
        """Draws from the prior; NaN where it is improper. Sites under the prior's factors come
        from the chains that normalised it."""
        model, normaliser = self.scheduler.programs(key.structure).model, key.normaliser
        bits, hyper = random_bits(seed, PRIOR_DRAWS), key.hyper[None]
        known = np.full((PRIOR_DRAWS, model.size), np.nan)
        if normaliser is None:
            starter = self.scheduler.programs(key.structure).kernels.starter
            return starter.drawing.at((bits, known), hyper)
        given = normaliser.structure.model.latent_shapes
        if given and self.scheduler.store.fits[normaliser].trust[0] == OK:
            columns = coordinates_of(model.latent_shapes, given)
            chains = np.concatenate(self.scheduler.store.positions[normaliser])
            known[:, columns] = _thinned(chains, PRIOR_DRAWS)
        drawing = model.draw_prior_given(given), draw_from_prior, (bits, known), PRIOR_DRAWS
        return self._program(("prior", model), key, *drawing).at((bits, known), hyper)

    def _replicate(
        self,
        key: FitKey,
        replicate: Any,
        positions: np.ndarray,
        size: int,
        shown: Shown,
        rng: np.random.Generator,
    ) -> Digest:
        """Simulate data sets of `size` values each, as many as can be stored as equal chains."""
        count = int(np.clip(REPLICATED_VALUES // size, *REPLICATES))
        count -= count % STORED_CHAINS
        points = random_bits(rng, count), _thinned(positions, count)
        program = self._program(
            ("replicate", replicate), key, replicate, _simulate, points, _per_call(size)
        )
        step = min(program.width, max(1, VALUES_AT_ONCE // size))

        def piece(start: int) -> Digest:
            own = tuple(each[start : start + step] for each in points)
            return self._digest(key, program.at(own, key.hyper[None]), shown, CURVES - start)

        threads = min(program.hardware.threads, max(1, VALUES_AT_ONCE // (step * size)))
        with ThreadPoolExecutor(threads) as pool:
            pieces = list(pool.map(piece, range(0, count, step)))
        return jax.tree.map(lambda *each: np.concatenate(each), *pieces)

    def _digest(
        self, key: FitKey, sets: dict[str, np.ndarray], shown: Shown, curves: int = 1
    ) -> Digest:
        """Only the first so many sets get `curves`."""
        found = {}
        for site, mask in shown.items():
            values = sets[site][:, mask].astype(float)
            ranks = np.linspace(0, values.shape[1] - 1, CURVE_POINTS).round().astype(int)
            found[site] = np.sort(values[: max(curves, 0)])[:, ranks], self._statistics(key, values)
        return found

    def _statistics(self, key: FitKey, values: np.ndarray) -> dict[str, np.ndarray]:
        size = values.shape[1]
        # One value has no spread.
        statistics = {k: v for k, v in self.plan.statistics.items() if size > 1 or k != "sd"}

        def compute(_: Any, y: Any, hyper: Any) -> list[Any]:
            return [each({"y": y}) for each in statistics.values()]

        program = self._program(("statistics", size), key, (), compute, values, _per_call(size))
        found, has_gaps = program.at(values, key.hyper[None]), np.isnan(values).any(1)
        return {
            name: np.where(has_gaps, np.nan, each)
            for name, each in zip(statistics, found, strict=True)
        }


def _simulate(replicate: Any, point: tuple[Any, Any], hyper: Any) -> Any:
    return replicate(as_key(point[0]), point[1], hyper)


def _per_call(size: int) -> int:
    return int(np.clip(VALUES_PER_CALL // size, 1, REPLICATES[0]))


def _coarsened(curves: np.ndarray) -> np.ndarray:
    """The first curve is the real one, and none of its values is kept."""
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
    return positions[evenly(len(positions), count)]


def _tail(observed: float, replicated: np.ndarray, status: str, reason: str) -> dict[str, Any]:
    """The probability that a replicated statistic exceeds the observed one; ties count half."""
    if np.isnan(replicated).mean() > SURPRISE or status == WITHHELD:
        reason = reason or "the likelihood cannot be drawn from at these values"
        status = worst(status, WITHHELD)
        return {"observed": observed, "finding": "", "status": status, "reason": reason}
    replicated = replicated[~np.isnan(replicated)]
    count = len(replicated)
    # Counts in another order give the same statistic, but for rounding.
    is_tied = np.isclose(replicated, observed, rtol=1e-12, atol=0)
    tail = np.mean(np.where(is_tied, 0.5, replicated > observed))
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
