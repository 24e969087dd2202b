"""Compare scenarios' predictions of the data by PSIS-LOO (Vehtari, Gelman and Gabry 2017)."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from priors.observations import pointwise_likelihood
from runners import diagnostics
from sensitivity.columns import OK, UNRELIABLE, WITHHELD
from sensitivity.engine.solver import Solver
from sensitivity.stats.weighted import most_k
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey

MOST_OBSERVATIONS = 20_000
NOT_POINTWISE = f"LOO needs observed sites alone, with {MOST_OBSERVATIONS:,} values at most"
_NUMBERS = ["elpd", "se", "mcse", "p_loo", "difference", "difference_se", "pareto_k"]


def pointwise(
    solver: Solver, key: FitKey, most: int = MOST_OBSERVATIONS
) -> dict[str, np.ndarray] | None:
    """Each observation's log likelihood with axes (chain, draw, ...), if there are not too many."""
    structure, count = key.structure, key.structure.inspect().observed[key.row][0]
    has_factors = set(structure.audit.factors) - structure.audit.prior_factors
    if key not in solver.positions or has_factors or not 0 < count <= most:
        return None
    evaluate = solver.dispatcher(structure).workshop.evaluator.pointwise(
        partial(pointwise_likelihood, structure.density)
    )
    return {
        site: terms[0]
        for site, terms in evaluate(solver.positions[key][None], key.hyper[None]).items()
    }


def loo_table(solver: Solver, settings: list[int]) -> pd.DataFrame:
    """One row for each of `settings`, compared with the first."""
    keys = [solver.plan.settings[number].fits[FULL] for number in settings]
    rows, base = [], None
    for number, key in zip(settings, keys, strict=True):
        terms, (status, reason) = pointwise(solver, key), solver.fits[key].trust
        row: dict[str, Any] = {"setting": number}
        if terms is None:
            reason = reason or NOT_POINTWISE
            rows.append(row | {"status": WITHHELD if status == OK else status, "reason": reason})
            continue
        series = np.concatenate(
            [np.moveaxis(t.reshape(*t.shape[:2], -1), -1, 0) for t in terms.values()]
        )
        elpd, fitted, variance, ks = _leave_one_out(series[series.any((1, 2))])
        base = elpd if key == keys[0] else base
        row |= {"elpd": elpd.sum(), "se": _error(elpd), "mcse": np.sqrt(variance.sum())}
        row |= {"p_loo": (fitted - elpd).sum(), "pareto_k": ks.max()}
        if base is not None and key.has_data_of(keys[0]) and len(elpd) == len(base):
            row |= {"difference": (elpd - base).sum(), "difference_se": _error(elpd - base)}
        if status == OK and (unstable := np.sum(ks > most_k(series[0].size))):
            status = UNRELIABLE
            reason = f"Pareto k is too high for {unstable} of {len(ks)} observations"
        rows.append(row | {"status": status, "reason": reason})
    table = pd.DataFrame(rows, columns=["setting", *_NUMBERS, "status", "reason"])
    if table["status"][0] != OK:
        table[["difference", "difference_se"]] = np.nan
    return table.astype(dict.fromkeys(_NUMBERS, float))


def _leave_one_out(series: np.ndarray) -> tuple[np.ndarray, ...]:
    """Per observation: the left-out and the fitted log predictive density, the former's Monte
    Carlo variance, and Pareto k."""
    from arviz_stats.base import array_stats

    flat = series.reshape(len(series), -1)
    log_weights, ks = np.zeros_like(flat), np.zeros(len(flat))
    # ArviZ refuses an observation whose likelihood is constant.
    if (varies := np.ptp(flat, axis=1) > 1e-12).any():
        log_weights[varies], ks[varies] = array_stats.psislw(flat[varies], axis=-1)
    log_weights -= logsumexp(log_weights, axis=1, keepdims=True)
    elpd = logsumexp(log_weights + flat, axis=1)
    influence = np.exp(log_weights + flat - elpd[:, None]) - np.exp(log_weights)
    variance = (
        np.sum(influence**2, 1) * flat.shape[1] / diagnostics.ess(influence.reshape(series.shape))
    )
    return elpd, logsumexp(flat, axis=1) - np.log(flat.shape[1]), variance, ks


def _error(values: np.ndarray) -> float:
    return float(np.sqrt(len(values)) * values.std())
