"""Adaptive product quadrature in log space, at two resolutions, for one to three dimensions."""

from dataclasses import dataclass

import numpy as np

from tests.audit.points import BEYOND

# By dimension: the cells of the search, and the panels of the coarse and the fine rule, on an axis.
SEARCH_CELLS = {1: 500, 2: 90, 3: 26}
PANELS = {1: (300, 500), 2: (60, 90), 3: (14, 21)}
MAX_ROUNDS = 25
# Powers of the density that share out the cells. The low ones reach the tails, where moments live.
POWERS = {1.0: 0.2, 1 / 4: 0.45, 1 / 16: 0.25}
EVEN_SHARE = 0.1
GRADING = (1, 2.5, 6, 20)

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2


@dataclass(frozen=True)
class Rule:
    log_total: float
    weights: np.ndarray
    """Each node's share of the total."""
    nodes: list[np.ndarray]
    centres: list[np.ndarray]
    """The middle of the cell that each node stands for. Quantiles need these."""


@dataclass(frozen=True)
class Integral:
    coarse: Rule
    fine: Rule
    error: float
    """That of the log total. It counts the mass that seems to run off an endless axis."""


def integrate(log_integrand, axes):
    """`log_integrand` takes one array of coordinates for each axis, shaped to broadcast."""

    def evaluate(nodes):
        logs = np.broadcast_to(log_integrand(np.ix_(*nodes)), [len(each) for each in nodes])
        return np.where(np.isfinite(logs), logs, -np.inf)

    with np.errstate(all="ignore"):
        plans = _search(evaluate, axes)
        coarse, fine = (
            _rule(evaluate, [_edges(*plan, count, a) for plan, a in zip(plans, axes, strict=True)])
            for count in PANELS[len(axes)]
        )
    escaped = sum(
        marginal(fine.weights, [i])[side * nodes.ravel() > BEYOND].sum()
        for i, (axis, nodes) in enumerate(zip(axes, fine.nodes, strict=True))
        for side, is_endless in zip((-1, 1), axis.endless, strict=True)
        if is_endless
    )
    return Integral(coarse, fine, abs(fine.log_total - coarse.log_total) + escaped)


def marginal(weights, kept):
    return weights.sum(tuple(i for i in range(weights.ndim) if i not in kept))


def _search(evaluate, axes):
    """Move the cells towards the mass. Returns each axis's edges, and each cell's claim on more."""
    count, calm_rounds = SEARCH_CELLS[len(axes)], 0
    meshes = []
    for axis in axes:
        even = np.sinh(np.linspace(*np.arcsinh(axis.breaks[[0, -1]]), count))[1:-1]
        meshes.append(np.unique([*even, *axis.breaks, *axis.marks]))
    for _ in range(MAX_ROUNDS):
        widths = [np.diff(edges) for edges in meshes]
        logs = evaluate([(edges[1:] + edges[:-1]) / 2 for edges in meshes])
        logs = logs + sum(np.ix_(*map(np.log, widths)))
        masses = [
            _log_sum(np.moveaxis(logs, i, 0).reshape(len(w), -1)) for i, w in enumerate(widths)
        ]
        plans = [(edges, _claims(edges, m)) for edges, m in zip(meshes, masses, strict=True)]
        largest = max(np.exp(m - _log_sum(m)).max() for m in masses)
        calm_rounds = calm_rounds + 1 if largest < 8 / count else 0
        if calm_rounds == 3:
            break
        meshes = [
            _edges(edges, claims + 0.15 * _peaks(m - np.log(w)), count, axis)
            for (edges, claims), m, w, axis in zip(plans, masses, widths, axes, strict=True)
        ]
    return plans


def _log_sum(logs):
    top = np.maximum(logs.max(-1, keepdims=True), -1e300)
    return np.log(np.exp(logs - top).sum(-1)) + top[..., 0]


def _claims(edges, log_masses):
    log_widths, even = np.log(np.diff(edges)), np.diff(np.arcsinh(edges))
    claims = EVEN_SHARE * even / even.sum()
    for power, share in POWERS.items():
        tempered = power * (log_masses - log_widths) + log_widths
        claims += share * _spread(np.nan_to_num(np.exp(tempered - _log_sum(tempered))))
    return claims


def _peaks(logs):
    """A peak that looks low may only be badly resolved, so every one keeps some cells."""
    is_peak = np.r_[False, (logs[1:-1] > logs[:-2]) & (logs[1:-1] > logs[2:]), False]
    return _spread(is_peak / max(is_peak.sum(), 1))


def _spread(shares):
    """The true peak may lie in the next cell."""
    return np.convolve(shares, [0.25, 0.5, 0.25], "same")


def _edges(edges, claims, count, axis):
    cumulative = np.r_[0, np.cumsum(claims)]
    inner = np.interp(np.arange(1, count) / count * cumulative[-1], cumulative, edges)
    return np.unique([*inner, *_graded(np.r_[edges[0], inner, edges[-1]]), *axis.breaks])


def _graded(edges):
    """Further edges, in each cell that is much wider than a neighbour whose tail it may hold."""
    widths, added = np.diff(edges), []
    for steps in GRADING:
        added += [
            (edges[1:-1] + steps * widths[:-1])[widths[1:] > 2 * steps * widths[:-1]],
            (edges[1:-1] - steps * widths[1:])[widths[:-1] > 2 * steps * widths[1:]],
        ]
    return np.concatenate(added)


def _rule(evaluate, meshes):
    def within_panels(fractions):
        return [(e[:-1, None] + np.diff(e)[:, None] * fractions).ravel() for e in meshes]

    nodes, centres = within_panels(_NODES), within_panels(np.cumsum(_WEIGHTS) - _WEIGHTS / 2)
    log_widths = [np.log(np.outer(np.diff(edges), _WEIGHTS)).ravel() for edges in meshes]
    logs = evaluate(nodes) + sum(np.ix_(*log_widths))
    weights = np.exp(logs - logs.max())
    total = weights.sum()
    return Rule(np.log(total) + logs.max(), weights / total, np.ix_(*nodes), np.ix_(*centres))
