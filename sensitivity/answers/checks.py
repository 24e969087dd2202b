"""Prior and posterior predictive checks for settings with their own chains."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from priors import observations
from priors.dependence import for_checks
from priors.drawing import prior_position
from runners.devices import Program
from runners.randomness import EXAMPLE_BITS, random_bits
from runners.starts import draw_from_prior
from sensitivity.columns import FAILED, OK, UNRELIABLE, WITHHELD, worst
from sensitivity.engine.fit import Fit
from sensitivity.engine.solver import Solver
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey, Structure

PRIOR_DRAWS = 2000
REPLICATES = (100, 1000)
REPLICATED_VALUES = 2_000_000
CURVES, CURVE_POINTS = 39, 101
# A tail probability this near 0 or 1 is called surprising.
SURPRISE = 0.01
COLUMNS = ["setting", "check", "site", "statistic", "observed", "lower", "median", "upper"]
COLUMNS += ["tail_probability", "mcse", "finding", "status", "reason"]

Groups = dict[str, dict[str, np.ndarray]]
"""Arrays with axes (draw, ...), by group and name."""


def trust(fit: Fit) -> tuple[str, str]:
    """The status and reason that a fit's draws pass on."""
    bad = [flag for flag in fit.flags.values() if flag[0] in (UNRELIABLE, FAILED)]
    return bad[0] if bad else (OK, "")


class Checker:
    def __init__(self, solver: Solver) -> None:
        self.solver, self.plan = solver, solver.plan
        self._programs: dict[Any, Any] = {}

    def __call__(self, setting: int) -> tuple[list[dict[str, Any]], Groups]:
        """One setting's rows, and the draws that its plots need."""
        key = self.plan.settings[setting].fits[FULL]
        evaluator, seed = (
            self.solver.dispatcher(key.structure).workshop.evaluator,
            key.structure.seed(self.plan.study.run.seed, key.hyper, "checks"),
        )
        rng, prior, rows = np.random.default_rng([seed, 1]), self._prior_positions(key, seed), []
        values, sizes = evaluator.quantities(prior[None], key.hyper[None])[0], key.structure.layout
        pieces = np.split(values, np.cumsum([math.prod(shape) for shape in sizes.values()]), axis=1)
        groups: Groups = {
            "prior": {
                name: piece.reshape(-1, *shape)
                for (name, shape), piece in zip(sizes.items(), pieces, strict=False)
            }
        }
        data = self._compiled(key.structure, observations.shown_data)(
            np.zeros(evaluator.size), key.hyper
        )
        kinds = {"prior": prior} | (
            {"posterior": self.solver.positions[key]} if key in self.solver.positions else {}
        )
        for kind, positions in kinds.items() if data else ():
            replicated = self._replicate(
                key,
                positions.reshape(-1, evaluator.size),
                sum(v.size for v, _ in data.values()),
                rng,
            )
            verdict = trust(self.solver.fits[key]) if kind == "posterior" else (OK, "")
            if kind == "prior" and np.isnan(prior).all(0).any():
                verdict = WITHHELD, "the prior is improper, or cannot be drawn from"
            for site, (observed, shown) in data.items():
                # The real data goes first, and through the same arithmetic.
                both = np.concatenate([observed[None], replicated[site]])[:, shown]
                if not both.size:
                    continue
                curves = np.sort(both[: CURVES + 1], axis=1)[
                    :, np.linspace(0, both.shape[1] - 1, CURVE_POINTS).round().astype(int)
                ]
                groups.setdefault(f"{kind} curves", {})[site] = curves
                for name, found in self._statistics(both).items():
                    groups.setdefault(f"{kind} statistics", {})[f"{name} of {site}"] = found[1:]
                    rows.append(
                        {"setting": setting, "check": kind, "site": site, "statistic": name}
                        | _tail(found[0], found[1:], *verdict)
                    )
        return rows, groups

    def _compiled(self, structure: Structure, function: Any) -> Any:
        if (structure, function) not in self._programs:
            example = np.zeros(structure.density.size), np.zeros(len(structure.names))
            self._programs[structure, function] = for_checks(
                partial(function, structure.density), *example
            )
        return self._programs[structure, function]

    def _prior_positions(self, key: FitKey, seed: int) -> np.ndarray:
        """Draws from the prior; NaN where it is improper. Sites under the prior's factors come
        from the chains that normalised it."""
        density, normaliser = key.structure.density, key.normaliser
        evaluator = self.solver.dispatcher(key.structure).workshop.evaluator
        bits = random_bits(seed, PRIOR_DRAWS)
        known, hyper = (
            np.full((PRIOR_DRAWS, density.size), np.nan),
            np.tile(key.hyper, (PRIOR_DRAWS, 1)),
        )
        if normaliser is None:
            return np.asarray(evaluator.sampler.draw_prior(bits, known, hyper))
        given = normaliser.structure.density.latent_shapes
        if given and trust(self.solver.fits[normaliser])[0] == OK:
            chains = np.concatenate(self.solver.positions[normaliser])
            columns = np.repeat(
                [site in given for site in density.latent_shapes],
                [math.prod(s) for s in density.latent_shapes.values()],
            )
            known[:, columns] = chains[np.arange(PRIOR_DRAWS) * len(chains) // PRIOR_DRAWS]
        if key.structure not in self._programs:
            target = replace(
                evaluator.target, draw_prior=partial(prior_position, density, given=given)
            )
            self._programs[key.structure] = for_checks(
                jax.vmap(partial(draw_from_prior, target)), bits, known, hyper
            )
        return np.asarray(self._programs[key.structure](bits, known, hyper))

    def _replicate(
        self, key: FitKey, positions: np.ndarray, size: int, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        structure, count = (
            key.structure,
            int(np.clip(REPLICATED_VALUES // max(size, 1), *REPLICATES)) // 4 * 4,
        )
        if (structure, "replicate") not in self._programs:
            like = self.solver.dispatcher(structure).workshop.evaluator.log_density
            example = (*like.example, EXAMPLE_BITS)
            width = min(like.program.width, REPLICATES[0] * len(like.program.hardware.devices))
            self._programs[structure, "replicate"] = Program(
                partial(observations.replicate, structure.density),
                example,
                width,
                like.program.hardware,
            )
        bits = random_bits(rng, count)
        chosen = positions[np.arange(count) * len(positions) // count]
        return self._programs[structure, "replicate"](chosen, np.tile(key.hyper, (count, 1)), bits)  # type: ignore[no-any-return]

    def _statistics(self, values: np.ndarray) -> dict[str, np.ndarray]:
        # One value has no spread.
        statistics = {
            k: v for k, v in self.plan.statistics.items() if values.shape[1] > 1 or k != "sd"
        }
        if values.shape not in self._programs:
            self._programs[values.shape] = for_checks(
                jax.vmap(lambda y: [each({"y": y}) for each in statistics.values()]), values
            )
        found = (
            np.where(np.isnan(values).any(1), np.nan, each)
            for each in self._programs[values.shape](values)
        )
        return dict(zip(statistics, found, strict=True))


def _tail(observed: float, replicated: np.ndarray, status: str, reason: str) -> dict[str, Any]:
    """The probability that a replicated statistic exceeds the observed one; ties count half."""
    if np.isnan(replicated).mean() > SURPRISE or status == WITHHELD:
        reason = reason or "the likelihood cannot be drawn from at these values"
        return {
            "observed": observed,
            "finding": "",
            "status": worst(status, WITHHELD),
            "reason": reason,
        }
    replicated = replicated[~np.isnan(replicated)]
    tail, count = (
        np.mean(replicated > observed) + np.mean(replicated == observed) / 2,
        len(replicated),
    )
    lower, median, upper = np.quantile(replicated, [0.025, 0.5, 0.975], method="nearest")
    finding = "surprising" if min(tail, 1 - tail) < SURPRISE else "plausible"
    error = np.sqrt(max(tail * (1 - tail), 1 / count) / count)
    estimates = {
        "observed": observed,
        "lower": lower,
        "median": median,
        "upper": upper,
        "tail_probability": tail,
        "mcse": error,
    }
    return estimates | {
        "finding": finding if status == OK else "",
        "status": status,
        "reason": reason,
    }


def checks_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=COLUMNS).astype(
        {"setting": int, **dict.fromkeys(COLUMNS[4:10], float)}
    )
