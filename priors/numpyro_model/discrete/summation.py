"""Tabulate the terms that depend on discrete sites, by running the model under `vmap`.

Each element of a term depends on one element of each such site, or in a `scan` on the latest few.
So a run that gives all of a site's elements one code fills in that code's entry for every row.
The model sees values of the usual shapes, and need not be written to broadcast over their range.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from priors.numpyro_model.discrete.elimination import (
    IMPOSSIBLE,
    Elimination,
    Key,
    Shape,
    Table,
    Unknown,
)
from priors.numpyro_model.discrete.spans import Span

Codes = Mapping[str, Array]
"""For some discrete sites, the codes of their elements."""
Terms = Callable[[Codes], Mapping[str, Array]]
"""Runs a model, and gives the log probability of each element of the sites that are tied."""

# For leaving a term out again: small enough to count as impossible, and yet to be subtracted.
_ALL_BUT_IMPOSSIBLE = -1e5


class Discrete(NamedTuple):
    """A discrete latent site."""

    span: Span
    shape: Shape
    in_scan: bool


class Owners(NamedTuple):
    """For a term whose rows do not line up with a site's elements, as in `kind[subject]`."""

    site: str
    elements: np.ndarray
    """The flat place of the element that each row depends on."""


class Tie(NamedTuple):
    """How a sample site's term depends on discrete sites."""

    shape: Shape
    lags: Mapping[str, int]
    """For each of those, how many steps of a scan it looks back."""
    is_prior: bool
    owners: Owners | None = None


@dataclass(frozen=True)
class Summation:
    sites: Mapping[str, Discrete]
    ties: Mapping[str, Tie]
    whole: frozenset[str] = frozenset()
    """The sites that count as one unknown, with a code for each combination of their elements."""
    is_compact: bool = False
    """Whether the model broadcasts one value over a site's elements, which saves much work."""

    def log_parts(self, terms: Terms) -> tuple[Array, Array]:
        """What the tied terms add to the log prior and the log likelihood."""
        tables = self._folded(self.tables(terms))
        total, prior = Elimination(self.unknowns, tables.values()).total, jnp.zeros(())
        # The discrete sites' own probabilities add up to 1.
        if any(tie.is_prior and name not in self.sites for name, tie in self.ties.items()):
            prior = self._of_prior(tables).total
        return (
            jnp.where(prior < IMPOSSIBLE / 2, -jnp.inf, prior),
            jnp.where(total < IMPOSSIBLE / 2, -jnp.inf, total - prior),
        )

    def draw(self, terms: Terms, key: Array, given_data: bool) -> Codes:
        tables = self._folded(self.tables(terms))
        product = (
            Elimination(self.unknowns, tables.values()) if given_data else self._of_prior(tables)
        )
        return {name: self.spread(name, code) for name, code in product.draw(key).items()}

    def given_the_rest(self, terms: Terms, names: Collection[str]) -> dict[str, Array]:
        """The log probability of each element of these tied sites, given all the other data."""
        tables = self.tables(terms, _ALL_BUT_IMPOSSIBLE)
        folded = self._folded(tables)
        marginals, found = Elimination(self.unknowns, folded.values()).marginals(), {}
        for name in names:
            table, logs = tables[name], marginals[folded[name]]
            if owners := self.ties[name].owners:
                flat = logs.reshape(*logs.shape[: len(table.keys)], -1)
                logs = flat[..., owners.elements].reshape(table.logs.shape)
            inverse = Table(table.keys, logs - table.logs).over(())
            found[name] = -inverse.reshape(self.ties[name].shape)
        return found

    def tables(self, terms: Terms, impossible: float = IMPOSSIBLE) -> dict[str, Table]:
        def run(*digits: Array) -> Mapping[str, Array]:
            found = terms({name: self._codes(name, digits) for name in self.sites})
            return {name: jnp.broadcast_to(found[name], t.shape) for name, t in self.ties.items()}

        count = len(self.sizes)
        for axis in reversed(range(count)):
            run = jax.vmap(run, tuple(0 if each == axis else None for each in range(count)))
        found = run(*map(np.arange, self.sizes))
        tables = {name: self._table(name, found[name]) for name in self.ties}
        return {
            name: Table(table.keys, jnp.where(table.logs == -jnp.inf, impossible, table.logs))
            for name, table in tables.items()
        }

    def look_up(self, name: str, table: Table, codes: Codes) -> Array:
        """A term's elements, from its table and the codes of the unknowns."""
        if owners := self.ties[name].owners:
            own = codes[owners.site].ravel()[owners.elements]
            codes = {**codes, owners.site: own.reshape(table.rows)}
        return table.at(codes).reshape(self.ties[name].shape)

    def spread(self, name: str, code: Array) -> Array:
        """A site's codes, from those of its unknown."""
        span, shape, _ = self.sites[name]
        if name in self.whole:
            code = code.reshape(()) // span.size ** np.arange(math.prod(shape)) % span.size
        return code.reshape(shape)

    @cached_property
    def unknowns(self) -> dict[str, Unknown]:
        history = max(lag for tie in self.ties.values() for lag in tie.lags.values())
        found = {}
        for name, (span, shape, _) in self.sites.items():
            is_chain = any(tie.lags.get(name) for tie in self.ties.values())
            found[name] = (
                Unknown(span.size ** math.prod(shape), self._rows((), False))
                if name in self.whole
                else Unknown(span.size, self._rows(shape, self._is_timed(name)), history * is_chain)
            )
        return found

    @cached_property
    def sizes(self) -> list[int]:
        """Of the axes that `vmap` runs over."""
        sizes: dict[int, int] = {}
        for (name, _), axis in self._axes.items():
            sizes[axis] = max(sizes.get(axis, 0), self.unknowns[name].size)
        return [sizes[axis] for axis in range(len(sizes))]

    def rows(self, name: str) -> Shape:
        """The shape of a tied term, as the rows of its table."""
        tie = self.ties[name]
        return self._rows(tie.shape, any(map(self._is_timed, tie.lags)))

    def _is_timed(self, name: str) -> bool:
        return self.sites[name].in_scan and name not in self.whole

    def _rows(self, shape: Shape, is_timed: bool) -> Shape:
        """Plates line up from the right, and time comes before them all."""
        steps, *plates = shape if is_timed and shape else (1, *shape)
        return steps, *[1] * (self._plates - len(plates)), *plates

    @cached_property
    def _plates(self) -> int:
        shapes = [s.shape for s in self.sites.values()] + [t.shape for t in self.ties.values()]
        return max(len(shape) for shape in shapes)

    def _turns(self, name: str) -> Iterator[Key]:
        """A chain's steps take their codes from several axes in turn."""
        return ((name, turn) for turn in range(self.unknowns[name].history + 1))

    @cached_property
    def _axes(self) -> dict[Key, int]:
        """Sites share an axis unless some term depends on both."""
        axes: dict[Key, int] = {}
        for name in self.sites:
            beside = {other for t in self.ties.values() if name in t.lags for other in t.lags}
            for key in self._turns(name):
                taken = {axis for (other, _), axis in axes.items() if other in beside}
                axes[key] = min(set(range(len(taken) + 1)) - taken)
        return axes

    def _codes(self, name: str, digits: tuple[Array, ...]) -> Array:
        _, shape, in_scan = self.sites[name]
        own = [digits[self._axes[key]] for key in self._turns(name)]
        if name in self.whole:
            return self.spread(name, own[0])
        if len(own) > 1:
            turns = np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1)) % len(own)
            return jnp.broadcast_to(_by_turn(turns, own), shape)
        return jnp.full((1,) * len(shape) if self.is_compact and not in_scan else shape, own[0])

    def _table(self, name: str, logs: Array) -> Table:
        lags, rows = self.ties[name].lags, self.rows(name)
        keys = sorted((key for site in lags for key in self._turns(site)), key=self._axes.get)  # type: ignore[arg-type]
        own = {self._axes[key]: slice(self.unknowns[key[0]].size) for key in keys}
        logs = logs[tuple(own.get(axis, 0) for axis in range(len(self.sizes)))]
        logs = logs.reshape(*logs.shape[: len(keys)], *rows)
        period = max(turn for _, turn in keys) + 1

        def by_lag(turn: int) -> Array:
            """The table for the steps whose own code comes from this turn's axis."""
            order = [
                keys.index((site, (turn - lag) % (self.unknowns[site].history + 1)))
                for site, lag in keys
            ]
            moved = jnp.transpose(logs, (*order, *range(len(keys), logs.ndim)))
            return moved[tuple(slice(None) if lag <= lags[site] else 0 for site, lag in keys)]

        turns = np.arange(rows[0]).reshape(-1, *[1] * (len(rows) - 1)) % period
        needed = tuple((site, lag) for site, lag in keys if lag <= lags[site])
        return Table(needed, _by_turn(turns, list(map(by_lag, range(period)))))

    def _folded(self, tables: Mapping[str, Table]) -> dict[str, Table]:
        """With the rows that an element owns added up."""
        folded = dict(tables)
        for name, table in tables.items():
            if owners := self.ties[name].owners:
                rows, sizes = self.unknowns[owners.site].rows, table.logs.shape[: len(table.keys)]
                empty = jnp.zeros((*sizes, math.prod(rows)), table.logs.dtype)
                logs = empty.at[..., owners.elements].add(table.logs.reshape(*sizes, -1))
                folded[name] = Table(table.keys, logs.reshape(*sizes, *rows))
        return folded

    def _of_prior(self, tables: Mapping[str, Table]) -> Elimination:
        return Elimination(self.unknowns, (tables[k] for k, t in self.ties.items() if t.is_prior))


def _by_turn(turns: np.ndarray, choices: list[Array]) -> Array:
    chosen = choices[0]
    for turn, choice in enumerate(choices[1:], 1):
        chosen = jnp.where(turns == turn, choice, chosen)
    return chosen
