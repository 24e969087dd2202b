"""Compare scenarios' predictions of the data by PSIS-LOO (Vehtari, Gelman and Gabry 2017)."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from runners.arrays import Array
from sensitivity.analyses.left_out import Posterior, leave_each_out
from sensitivity.columns import OK, UNRELIABLE, WITHHELD
from sensitivity.engine.scheduler import Scheduler
from sensitivity.stats.matching import GRADIENT_DRAWS, Chains
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey

MOST_OBSERVATIONS = 20_000
NOT_POINTWISE = f"LOO needs observed sites alone, with {MOST_OBSERVATIONS:,} values at most"
_NUMBERS = ["elpd", "se", "mcse", "p_loo", "difference", "difference_se", "pareto_k"]


def pointwise(
    scheduler: Scheduler, key: FitKey, most: int = MOST_OBSERVATIONS
) -> dict[str, np.ndarray] | None:
    """Each observation's log likelihood with axes (chain, draw, ...), if there are not too many."""
    if not _is_pointwise(scheduler, key, most):
        return None
    programs = scheduler.programs(key.structure)
    terms = programs.pointwise(programs.model.pointwise_likelihood)
    return dict(terms.at(scheduler.store.positions[key], key.hyper[None]))


def _is_pointwise(scheduler: Scheduler, key: FitKey, most: int = MOST_OBSERVATIONS) -> bool:
    model, count = key.structure.model, key.structure.inspect().observed[key.row][0]
    has_factors = set(model.factors) - model.prior_factors
    return key in scheduler.store.positions and not has_factors and 0 < count <= most


def _posterior(scheduler: Scheduler, key: FitKey) -> Posterior:
    programs, hyper = scheduler.programs(key.structure), key.hyper[None]
    likelihood, example = programs.model.pointwise_likelihood, (programs.example[0], np.array(0))
    by_site = programs.pointwise(likelihood)
    slopes = programs.pointwise(likelihood, _gradient, example, most=GRADIENT_DRAWS)

    def terms(chains: Chains) -> np.ndarray:
        flat = (t.reshape(*t.shape[:2], -1) for t in by_site.at(chains, hyper).values())
        return np.concatenate([np.moveaxis(t, -1, 0) for t in flat])

    return Posterior(
        scheduler.store.positions[key],
        lambda chains: np.nan_to_num(programs.log_density(chains, hyper), nan=-np.inf),
        terms,
        lambda points, observation: slopes.at((points, np.full(len(points), observation)), hyper),
    )


def _gradient(likelihood: Partial, point: tuple[Array, Array], hyper: Array) -> Array:
    position, observation = point
    return jax.grad(lambda x: ravel_pytree(likelihood(x, hyper))[0][observation])(position)


def loo_table(scheduler: Scheduler, settings: list[int]) -> pd.DataFrame:
    """One row for each of `settings`, compared with the first."""
    keys = [scheduler.plan.settings[number].fits[FULL] for number in settings]
    rows, base = [], None
    for number, key in zip(settings, keys, strict=True):
        status, reason = scheduler.store.fits[key].trust
        row: dict[str, Any] = {"setting": number}
        if not _is_pointwise(scheduler, key):
            reason = reason or NOT_POINTWISE
            rows.append(row | {"status": WITHHELD if status == OK else status, "reason": reason})
            continue
        fitted, found = leave_each_out(_posterior(scheduler, key))
        elpd = found.elpd
        base = elpd if key == keys[0] else base
        row |= {"elpd": elpd.sum(), "se": _error(elpd), "mcse": found.mcse}
        row |= {"p_loo": (fitted - elpd).sum(), "pareto_k": found.k.max()}
        if base is not None and key.has_data_of(keys[0]) and len(elpd) == len(base):
            row |= {"difference": (elpd - base).sum(), "difference_se": _error(elpd - base)}
        if status == OK and (unstable := np.sum(~found.is_stable)):
            status = UNRELIABLE
            reason = f"the weights are unstable for {unstable} of {len(elpd)} observations"
        rows.append(row | {"status": status, "reason": reason})
    table = pd.DataFrame(rows, columns=["setting", *_NUMBERS, "status", "reason"])
    if table["status"][0] != OK:
        table[["difference", "difference_se"]] = np.nan
    return table.astype(dict.fromkeys(_NUMBERS, float))


def _error(values: np.ndarray) -> float:
    return float(np.sqrt(len(values)) * values.std())
