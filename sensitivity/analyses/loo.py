"""Compare scenarios' predictions of the data by PSIS-LOO (Vehtari, Gelman and Gabry 2017)."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from runners import diagnostics
from runners.weights import most_k, smoothed
from sensitivity.columns import OK, UNRELIABLE, WITHHELD
from sensitivity.engine.scheduler import Scheduler
from sensitivity.study.spec import FULL
from sensitivity.study.structures import FitKey

MOST_OBSERVATIONS = 20_000
MOST_MATCHED = 20
MATCHING_STEPS = 6
# Above this k the error of the weights is itself ill estimated, so a better proposal is sought.
GOOD_K = 0.25
# A low k is not believed if the weights rest on fewer draws than this.
LEAST_WEIGHTED_DRAWS = 100
NOT_POINTWISE = f"LOO needs observed sites alone, with {MOST_OBSERVATIONS:,} values at most"
_NUMBERS = ["elpd", "se", "mcse", "p_loo", "difference", "difference_se", "pareto_k"]


def pointwise(
    scheduler: Scheduler, key: FitKey, most: int = MOST_OBSERVATIONS
) -> dict[str, np.ndarray] | None:
    """Each observation's log likelihood with axes (chain, draw, ...), if there are not too many."""
    return (
        _Observations(scheduler, key).by_site(scheduler.store.positions[key])
        if _is_pointwise(scheduler, key, most)
        else None
    )


def _is_pointwise(scheduler: Scheduler, key: FitKey, most: int = MOST_OBSERVATIONS) -> bool:
    model, count = key.structure.model, key.structure.inspect().observed[key.row][0]
    has_factors = set(model.factors) - model.prior_factors
    return key in scheduler.store.positions and not has_factors and 0 < count <= most


class _LeftOut(NamedTuple):
    """Each field has an entry for each observation."""

    elpd: np.ndarray
    influence: np.ndarray
    """Each draw's part in the error of `elpd`."""
    k: np.ndarray
    effective: np.ndarray
    """The number of draws that the weights rest on."""

    @property
    def is_good(self) -> np.ndarray:
        are_even = self.effective >= 0.9 * self.influence[0].size
        return are_even | (self.k <= GOOD_K) & (self.effective >= 4 * LEAST_WEIGHTED_DRAWS)

    @property
    def mcse(self) -> float:
        """The error of the sum. All observations share the draws, so their errors are correlated."""
        total = self.influence.sum(0)
        return float(np.sqrt(np.sum(total**2) * total.size / diagnostics.ess(total[None])[0]))


class _Observations:
    """The likelihood of each observation under one fit."""

    def __init__(self, scheduler: Scheduler, key: FitKey) -> None:
        self._positions, self._hyper = scheduler.store.positions[key], key.hyper[None]
        programs = scheduler.programs(key.structure)
        self._terms = programs.pointwise(key.structure.model.pointwise_likelihood)
        self._log_density = programs.log_density

    def by_site(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        return dict(self._terms.at(positions, self._hyper))

    def leave_each_out(self) -> tuple[np.ndarray, _LeftOut]:
        """The fitted and the left-out log density of each observation that no mask hides."""
        series = self._series(self._positions)
        counted = np.flatnonzero(series.any((1, 2)))
        series = series[counted]
        found = _estimate(series[:, None], -series[:, None])
        poor = sorted(np.flatnonzero(~found.is_good), key=lambda i: found.effective[i])
        for i in poor[:MOST_MATCHED]:
            for attempt in self._match_moments(counted[i], series[i]):
                if attempt.is_good or attempt.effective > found.effective[i]:
                    for column, [value] in zip(found, attempt, strict=True):
                        column[i] = value
                if attempt.is_good:
                    break
        return logsumexp(series, axis=(1, 2)) - np.log(series[0].size), found

    def _series(self, positions: np.ndarray) -> np.ndarray:
        terms = (t.reshape(*t.shape[:2], -1) for t in self.by_site(positions).values())
        return np.concatenate([np.moveaxis(t, -1, 0) for t in terms])

    def _match_moments(self, observation: int, own: np.ndarray) -> Iterator[_LeftOut]:
        """Add a copy of the draws, moved and widened to where they lie without one observation.

        This is the split proposal of Paananen, Piironen, Bürkner and Vehtari (2021).
        """
        draws = self._positions
        centre, spread = draws.mean((0, 1)), draws.std((0, 1))
        here = self._density(draws)
        points, ratios = draws[None], -own[None]
        for _ in range(MATCHING_STEPS):
            weights = softmax(ratios)
            mean = np.tensordot(weights, points, 3)
            # The ratio of variances, not of sds: a copy that is too wide bounds the weights.
            scale = np.fmax(np.tensordot(weights, (points - mean) ** 2, 3) / spread**2, 1)
            points = np.stack([draws, mean + (draws - centre) * scale])
            posterior = np.stack([here, self._density(points[1])])
            origins = np.stack([self._density(centre + (draws - mean) / scale), here])
            terms = np.stack([own, self._series(points[1])[observation]])
            ratios = posterior - terms - np.logaddexp(posterior, origins - np.log(scale).sum())
            if not np.isfinite(ratios).all():
                break
            yield _estimate(terms[None], ratios[None])

    def _density(self, positions: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self._log_density(positions, self._hyper), nan=-np.inf)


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
        fitted, found = _Observations(scheduler, key).leave_each_out()
        elpd, influence, ks, effective = found
        base = elpd if key == keys[0] else base
        row |= {"elpd": elpd.sum(), "se": _error(elpd), "mcse": found.mcse}
        row |= {"p_loo": (fitted - elpd).sum(), "pareto_k": ks.max()}
        if base is not None and key.has_data_of(keys[0]) and len(elpd) == len(base):
            row |= {"difference": (elpd - base).sum(), "difference_se": _error(elpd - base)}
        is_stable = (ks <= most_k(influence[0].size)) & (effective >= LEAST_WEIGHTED_DRAWS)
        if status == OK and (unstable := np.sum(~is_stable)):
            status = UNRELIABLE
            reason = f"the weights are unstable for {unstable} of {len(ks)} observations"
        rows.append(row | {"status": status, "reason": reason})
    table = pd.DataFrame(rows, columns=["setting", *_NUMBERS, "status", "reason"])
    if table["status"][0] != OK:
        table[["difference", "difference_se"]] = np.nan
    return table.astype(dict.fromkeys(_NUMBERS, float))


def _estimate(terms: np.ndarray, log_ratios: np.ndarray) -> _LeftOut:
    """The axes are (observation, copy of the draws, chain, draw)."""
    flat, ratios = (each.reshape(len(terms), -1) for each in (terms, log_ratios))
    log_weights, ks = np.zeros_like(flat), np.full(len(flat), np.inf)
    if (is_finite := np.isfinite(ratios).all(1)).any():
        log_weights[is_finite], ks[is_finite] = smoothed(ratios[is_finite])
    log_weights -= logsumexp(log_weights, axis=1, keepdims=True)
    elpd = logsumexp(log_weights + flat, axis=1)
    influence = np.exp(log_weights + flat - elpd[:, None]) - np.exp(log_weights)
    effective = np.exp(-logsumexp(2 * log_weights, axis=1))
    return _LeftOut(elpd, influence.reshape(terms.shape).sum(1), ks, effective)


def _error(values: np.ndarray) -> float:
    return float(np.sqrt(len(values)) * values.std())
