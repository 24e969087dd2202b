"""Sobol indices from a few hundred noisy evaluations.

Saltelli's scheme needs thousands of evaluations per name, and Monte Carlo noise in them would
read as interaction. So a sparse expansion in orthogonal polynomials is fitted first, keeping only
terms that stand clear of the residual, and SciPy's estimator runs on that.
"""

import itertools
from typing import NamedTuple

import numpy as np

MAX_DEGREE = 8
MAX_JOINT_DEGREE = 7
MOST_NAMES_FOR_TRIPLES = 6
REPLICATES = 8

Term = tuple[tuple[int, int], ...]
"""A product of polynomials, as (name, degree) pairs."""


class Indices(NamedTuple):
    """Arrays with axes (output, name), and each output's share of variance left unexplained."""

    first_order: np.ndarray
    total: np.ndarray
    first_order_error: np.ndarray
    total_error: np.ndarray
    unexplained: np.ndarray


class _Basis:
    """Polynomials on [0, 1]. A name with `levels` takes that many values, each equally often."""

    def __init__(self, points: np.ndarray, levels: list[int | None]) -> None:
        self._levels, self.degrees = levels, []
        for column, count in zip(points.T, levels, strict=True):
            distinct = len(np.unique(column))
            # Higher degrees swing wildly between evenly spaced points.
            self.degrees.append(
                min(distinct - 1, MAX_DEGREE, MAX_DEGREE if count else int(2 * distinct**0.5))
            )

    def candidates(self) -> list[Term]:
        names, terms = range(len(self.degrees)), []
        for size in (1, 2, 3)[: 3 if len(names) <= MOST_NAMES_FOR_TRIPLES else 2]:
            for group in itertools.combinations(names, size):
                for degrees in itertools.product(
                    *(range(1, self.degrees[name] + 1) for name in group)
                ):
                    if size == 1 or sum(degrees) <= MAX_JOINT_DEGREE:
                        terms.append(tuple(zip(group, degrees, strict=True)))
        return terms

    def __call__(self, points: np.ndarray, terms: list[Term]) -> np.ndarray:
        each = []
        for column, count in zip(points.T, self._levels, strict=True):
            snapped = (
                column
                if count is None
                else (np.minimum(np.floor(column * count), count - 1) + 0.5) / count
            )
            each.append(np.polynomial.legendre.legvander(2 * snapped - 1, MAX_DEGREE).T)
        columns = np.ones((len(terms), len(points)))
        for column, term in zip(columns, terms, strict=True):
            for name, degree in term:
                column *= each[name][degree]
        return columns.T


def _select(candidates: np.ndarray, outputs: np.ndarray) -> list[int]:
    """Forward selection, shared among the outputs. The first candidate is the constant."""
    count, chosen = len(outputs), [0]
    threshold = 2 * np.log(candidates.shape[1] * outputs.shape[1] + 10)
    most = candidates.shape[1] if 2 * candidates.shape[1] <= count or count <= 64 else count // 3
    while len(chosen) < min(most, count - 1 if count > 16 else count):
        span = np.linalg.qr(candidates[:, chosen]).Q
        residuals, fresh = (a - span @ (span.T @ a) for a in (outputs, candidates))
        lengths, left = np.sum(fresh**2, 0), np.sum(residuals**2, 0)
        gains = (
            (fresh.T @ residuals) ** 2
            / np.maximum(lengths, 1e-6)[:, None]
            / np.maximum(left, 1e-4 * count)
        )
        scores = gains.max(1) * (lengths > 1e-6)
        # While much is unexplained, one term's share of it can be small though the term is real.
        bar = (
            min(threshold / (count - len(chosen)), 0.1)
            if left.max() < 0.02 * count
            else min(threshold / count, 0.02)
        )
        best = [int(i) for i in np.argsort(-scores)[: 1 + len(chosen) // 4] if scores[i] > bar]
        if not best:
            break
        chosen += best
    return chosen


def indices(
    points: np.ndarray, levels: list[int | None], outputs: np.ndarray, noise: np.ndarray, seed: int
) -> Indices:
    """`points` lie in the unit cube. `noise` is each output's Monte Carlo sd at one point."""
    from scipy import stats

    basis, spread, rng = _Basis(points, levels), outputs.std(0), np.random.default_rng(seed)
    standard, relative_noise = (outputs - outputs.mean(0)) / spread, noise / spread
    candidates = [(), *basis.candidates()]
    terms = [candidates[i] for i in _select(basis(points, candidates), standard)]
    design = basis(points, terms)
    solve = np.linalg.pinv(design)
    fitted = solve @ standard
    residual = np.sum((standard - design @ fitted) ** 2, 0) / max(len(points) - len(terms), 1)

    names, count = points.shape[1], outputs.shape[1]
    size = 1 << int(np.clip(np.log2(4e6 / (names + 2) / (len(terms) + count)), 8, 12))
    replicates = []
    for _ in range(REPLICATES):
        weights = fitted + solve @ (rng.standard_normal(standard.shape) * np.sqrt(residual))
        found = stats.sobol_indices(
            func=lambda unit, weights=weights: (basis(unit.T, terms) @ weights).T,
            n=size,
            dists=[stats.uniform()] * names,
            rng=rng,
        )
        replicates.append(
            [np.reshape(each, (count, names)) for each in (found.first_order, found.total_order)]
        )
    estimates = np.clip(np.mean(replicates, 0), 0, 1)
    unexplained = np.maximum(residual - relative_noise**2, 0)
    # Reweighted points share their noise, which no residual shows.
    shared = relative_noise[:, None] ** 2 * estimates * (1 - estimates)
    errors = np.sqrt(np.var(replicates, 0, ddof=1) + shared + unexplained[:, None] ** 2)
    return Indices(estimates[0], estimates[1], errors[0], errors[1], unexplained)
