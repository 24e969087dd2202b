"""Estimates with their errors, and a better proposal, from the weighted draws of data sets."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from runners import weights
from runners.arrays import Array, namespace
from runners.ordering import largest
from runners.programs import portable
from sensitivity.columns import ERROR_OF
from sensitivity.simulation.proposals import ANCHORS, Block, Mixture
from sensitivity.stats import summaries
from sensitivity.stats.quality import Rule
from sensitivity.stats.summaries import Columns

KEPT = ("mean", "sd", "median", "lower", "upper")
DECILES = {f"decile {i}": i / 10 for i in range(1, 10)}
LEAST_ESS = 200
# A draw at a probe may outweigh at most this share of all the others.
MOST_PROBED_SHARE = 0.05
# A mean is not given if fewer draws than this make up its mean absolute deviation.
LEAST_SPREAD_DRAWS = 25
NEGLIGIBLE = 1e-30
# A t distribution is wider than its scale.
NARROWING = 0.8
DRAWS_PER_COORDINATE = 4


class Wanted(NamedTuple):
    """What to estimate. Only the quantities that are `ranked` get quantiles."""

    rule: Rule
    ranked: tuple[bool, ...]
    with_deciles: bool

    @property
    def columns(self) -> tuple[str, ...]:
        return *KEPT, *(ERROR_OF[name] for name in KEPT), *(DECILES if self.with_deciles else ())


class Weighed(NamedTuple):
    numbers: Float[Array, "set setting quantity column"]
    """The last quantity is the log evidence, with the effective draws in the place of its sd."""
    is_sound: Bool[Array, "set setting"]


@portable
def favouring(mixture: Mixture, factors: Float[Array, "set anchor"]) -> Mixture:
    return mixture._replace(shares=mixture.shares * namespace(factors).tile(factors, 3))


@portable
def narrowed(blocks: list[Block], columns: Int[Array, "set kept"]) -> list[Block]:
    """With only some of each data set's settings."""
    kept = np.arange(len(columns))[:, None], columns
    return [x._replace(log_weights=x.log_weights[kept], probed=x.probed[kept]) for x in blocks]


@portable
def weighed(blocks: list[Block], *, wanted: Wanted) -> Weighed:
    log_weights, values, _ = _joined(blocks)
    xp, (sets, settings, length) = namespace(values), log_weights.shape
    shares, log_total = weights.normalise(log_weights.reshape(-1, length))
    is_sound = xp.isfinite(log_total) & weights.is_stable(shares)
    if xp is not np or not is_sound.all():
        shares = xp.where(xp.isfinite(log_total)[:, None], shares, 1 / length)
    shares, log_total = shares.reshape(log_weights.shape), log_total.reshape(sets, settings)
    squares = shares * shares
    ess = 1 / squares.sum(2)
    is_sound = is_sound.reshape(sets, settings) & (ess >= LEAST_ESS)
    is_sound &= blocks[0].probed - log_total < np.log(MOST_PROBED_SHARE)

    # Far out in the proposal's tails a quantity may overflow, where no setting has any weight.
    heaviest = shares.max(1)
    typical = xp.take_along_axis(values, heaviest.argmax(1)[:, None, None], 2)
    values = xp.where(heaviest[:, None] > NEGLIGIBLE, values, typical)
    found = []
    for place, is_ranked in enumerate(wanted.ranked):
        columns = _moments(shares, squares, ess, values[:, place])
        found.append(columns | (_ranks(shares, values[:, place], wanted) if is_ranked else {}))
    error = xp.sqrt(xp.maximum(1 / ess - 1 / length, 0.0))
    found.append({"mean": log_total - np.log(length), "mcse": error, "sd": ess})
    blank = xp.full(ess.shape, np.nan)
    rows = [xp.stack([own.get(name, blank) for name in wanted.columns], -1) for own in found]
    return Weighed(xp.stack(rows, 2), is_sound)


def _joined(blocks: list[Block]) -> list[Array]:
    xp, parts = namespace(blocks[0].values), list(zip(*blocks, strict=True))[:3]
    return [xp.concatenate(each, 2) if len(each) > 1 else each[0] for each in parts]


def _moments(shares: Array, squares: Array, ess: Array, values: Array) -> Columns:
    """Errors are by the delta method, as the draws are independent."""
    xp, values = namespace(values), values[:, None]
    mean = xp.vecdot(shares, values)
    gaps = abs(values - mean[..., None])
    deviation = xp.vecdot(shares, gaps)
    gaps *= gaps
    variance, error = xp.vecdot(shares, gaps), xp.sqrt(xp.vecdot(squares, gaps))
    gaps -= variance[..., None]
    gaps *= gaps
    sd_error = xp.sqrt(xp.vecdot(squares, gaps) / xp.maximum(4 * variance, 1e-300))
    is_event = ((values == 0) | (values == 1)).all(2)
    is_heavy = ~is_event & (LEAST_SPREAD_DRAWS**0.5 * error > deviation)
    columns = {"mean": mean, "sd": xp.sqrt(variance), "sd_mcse": sd_error}
    columns["mcse"] = xp.where(is_event, xp.hypot(error, 1 / ess), error)
    return {name: xp.where(is_heavy, np.nan, each) for name, each in columns.items()}


def _ranks(shares: Array, values: Array, wanted: Wanted) -> Columns:
    xp, rule, (sets, settings, length) = namespace(values), wanted.rule, shares.shape
    order = xp.argsort(values, axis=1)
    ascending = xp.take_along_axis(values, order, 1)[:, None]
    in_order = _reordered(shares, order)
    # Each row sums to 1, so one running total serves for one search in all of them.
    below, squares = in_order.ravel().cumsum(), (in_order * in_order).cumsum(2)
    rows = np.arange(sets * settings).reshape(sets, settings, 1)

    def places(levels: Array) -> Int[Array, "set setting level"]:
        return xp.clip(xp.searchsorted(below, rows + levels) - rows * length, 0, length - 1)

    def quantiles(levels: Array) -> Array:
        return xp.take_along_axis(ascending, places(levels), 2)

    levels, at = rule.levels, places(rule.levels)
    under = xp.take_along_axis(squares, at, 2)
    variance = (1 - levels) ** 2 * under + levels**2 * (squares[..., -1:] - under)
    columns = summaries.of_quantiles(
        xp.take_along_axis(ascending, at, 2), variance, quantiles, rule
    )
    if rule.interval == "hdi":
        picks = weights.resample(shares.reshape(-1, length), length).reshape(shares.shape)
        draws = np.take_along_axis(values[:, None], picks, 2).reshape(-1, length)
        ends = summaries.shortest_interval(*summaries.sorted_with_pieces(draws), rule.mass)
        columns |= {name: each.reshape(sets, settings) for name, each in ends.items()}
    if wanted.with_deciles:
        deciles = quantiles(np.array(list(DECILES.values())))
        columns |= {name: deciles[..., i] for i, name in enumerate(DECILES)}
    is_finite = xp.isfinite(values).all(1, keepdims=True)
    return {name: xp.where(is_finite, each, np.nan) for name, each in columns.items()}


def _reordered(shares: Array, order: Array) -> Array:
    if namespace(shares) is np:
        return np.stack([own.take(places, 1) for own, places in zip(shares, order, strict=True)])
    return namespace(shares).take_along_axis(shares, order[:, None], 2)


@portable
def refitted(mixture: Mixture, blocks: list[Block], anchors: Int[Array, "set anchor"]) -> Mixture:
    """Give half of the proposal to the weighted moments under some anchors, and under the setting
    that it served worst. The largest weights are cut down, so that no few draws make a part."""
    log_weights, _, positions = _joined(blocks)
    xp, (sets, size, length) = namespace(positions), positions.shape
    shares = weights.normalise(log_weights.reshape(-1, length))[0].reshape(log_weights.shape)
    worst = xp.fmax(xp.vecdot(shares, shares), 0.0).argmax(1)
    chosen = xp.column_stack([worst, anchors[:, :-1]])
    logs = xp.take_along_axis(log_weights, chosen[..., None], 1).reshape(-1, length)
    logs = xp.minimum(logs, largest(logs, DRAWS_PER_COORDINATE * (size + 2))[:, :1])
    shares = weights.normalise(logs)[0].reshape(sets, ANCHORS, 1, length)
    centres = xp.vecdot(shares, positions[:, None])
    gaps = positions[:, None] - centres[..., None]
    first = mixture.shares[:, :-ANCHORS]
    own = xp.broadcast_to(first.sum(1, keepdims=True) / ANCHORS, (sets, ANCHORS))
    fitted = Mixture(own, centres, NARROWING * (gaps * shares) @ gaps.mT)
    pairs = zip(mixture, fitted, strict=True)
    return Mixture(*(xp.concatenate([old[:, :-ANCHORS], new], 1) for old, new in pairs))
