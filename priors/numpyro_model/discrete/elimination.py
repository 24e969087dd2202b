"""Sum a product of tables over their discrete unknowns, and draw those from the product.

This is tensor variable elimination (Obermeyer and others 2019), with the forward algorithm along
time. Every array here ends in the same number of axes for rows, of which the first is time.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from priors.errors import DiscreteLatentError

# Stands for the logarithm of 0, which would put NaN into gradients.
IMPOSSIBLE = -1e30
MOST_CELLS = 20_000_000
# A CPU adds up to so many slices faster than it reduces their axis.
FEW_SLICES = 8

Shape = tuple[int, ...]
Key = tuple[str, int]
"""An unknown, so many steps of time ago."""


class Unknown(NamedTuple):
    """An array of codes, each below `size`."""

    size: int
    rows: Shape
    history: int = 0
    """For how many later steps each is remembered."""


@dataclass(frozen=True, eq=False)
class Table:
    """Logarithms, with an axis for each key and then the rows. A row's keys are the elements of
    the unknowns that broadcast to it."""

    keys: tuple[Key, ...]
    logs: Array

    @property
    def rows(self) -> Shape:
        return tuple(self.logs.shape[len(self.keys) :])

    def over(self, keys: Sequence[Key]) -> Array:
        """With the axes of `keys`. Its other keys are summed out."""
        logs, kept = self.logs, [key for key in self.keys if key in keys]
        if dropped := tuple(i for i, key in enumerate(self.keys) if key not in keys):
            logs = jax.nn.logsumexp(logs, dropped)
        order = [kept.index(key) for key in keys if key in kept]
        logs = jnp.transpose(logs, (*order, *range(len(kept), logs.ndim)))
        return jnp.expand_dims(logs, [i for i, key in enumerate(keys) if key not in kept])

    def at(self, codes: Mapping[str, Array], skipped: int = 0) -> Array:
        """The entries that the codes select. The first `skipped` keys stay, as one axis."""
        place = jnp.zeros(self.rows, int)
        for (name, lag), size in zip(self.keys[skipped:], self.logs.shape[skipped:], strict=False):
            place = place * size + jnp.roll(codes[name], lag, 0)
        flat = self.logs.reshape(math.prod(self.logs.shape[:skipped]), -1, *self.rows)
        return jnp.take_along_axis(flat, place[None, None], 1)[:, 0]


class _Step(NamedTuple):
    """How some unknowns were summed out of the tables that held them."""

    names: list[str]
    inputs: list[Table]
    conditional: Table
    """Their probabilities given the keys of `result`; in a chain, also given the later steps."""
    result: Table
    last: Table | None = None
    """For a chain, the probabilities of what it remembers at its end."""


class Elimination:
    def __init__(self, unknowns: Mapping[str, Unknown], tables: Iterable[Table]) -> None:
        self._unknowns, self._steps = unknowns, list[_Step]()
        left = list(tables)
        while names := list(dict.fromkeys(name for table in left for name, _ in table.keys)):
            group = self._group(min(names, key=functools.partial(self._rank, left)), left)
            self._steps.append(step := self._eliminate(group, _holding(group, left)))
            left = [*(table for table in left if table not in step.inputs), step.result]
        self.total = sum((jnp.sum(table.logs) for table in left), jnp.zeros(()))

    def draw(self, key: Array) -> dict[str, Array]:
        """Codes of all the unknowns, drawn jointly."""
        codes: dict[str, Array] = {}
        for i, step in enumerate(reversed(self._steps)):
            own = len(step.conditional.keys) - len(step.result.keys)
            logs, own_key = step.conditional.at(codes, own), jax.random.fold_in(key, i)
            if step.last is None:
                drawn = _choose(logs, jax.random.uniform(own_key, logs.shape[1:]))
            else:
                drawn = _draw_chain(own_key, logs, step.last.at(codes, own - len(step.names)))
            for name in reversed(step.names):
                drawn, codes[name] = jnp.divmod(drawn, self._unknowns[name].size)
        return codes

    def marginals(self) -> dict[Table, Array]:
        """For each table, the log probabilities of its keys under the whole product."""
        found: dict[Table, Array] = {}
        for step in reversed(self._steps):
            logs = step.conditional.logs if step.last is None else _smoothed(step)
            joint = Table(step.conditional.keys, logs + found.get(step.result, 0.0))
            found |= {table: joint.over(table.keys) for table in step.inputs}
        return found

    def _rank(self, tables: list[Table], name: str) -> tuple[Any, ...]:
        """The innermost plates go first, and within those the unknown with the smallest table."""
        _, (steps, *plates), history = self._unknowns[name]
        keys = {key for table in _holding([name], tables) for key in table.keys}
        size = math.prod(self._unknowns[other].size for other, _ in keys)
        return -sum(each > 1 for each in plates), steps == 1, history > 0, size

    def _group(self, name: str, tables: list[Table]) -> list[str]:
        """Chains that are tied together run as one."""
        group, own = [name], self._unknowns[name]
        for member in group if own.history else ():
            for other, _ in (key for table in _holding([member], tables) for key in table.keys):
                if other not in group and self._unknowns[other][1:] == own[1:]:
                    group.append(other)
        return group

    def _eliminate(self, names: list[str], inputs: list[Table]) -> _Step:
        _, rows, history = self._unknowns[names[0]]
        own = [(name, lag) for lag in range(history, -1, -1) for name in names]
        others = tuple(dict.fromkeys(k for table in inputs for k in table.keys if k not in own))
        kept = (1, *rows[1:]) if history else rows
        for other, _ in others:
            if any(a not in (1, b) for a, b in zip(self._unknowns[other].rows, kept, strict=True)):
                raise DiscreteLatentError(
                    f"The discrete sites '{names[0]}' and '{other}' lie in plates that cross, and "
                    "one site depends on both, so they cannot be summed out. Nest one plate in "
                    "the other, or make one of the sites continuous."
                )
        keys = (*own, *others)
        shape = (*(self._unknowns[name].size for name, _ in keys), *rows)
        refuse_too_many(math.prod(shape), (name for name, _ in keys))
        single = tuple(axis for axis in range(-len(rows), 0) if rows[axis] == 1)
        parts = (table.over(keys).sum(single, keepdims=True) for table in inputs)
        joint = jnp.broadcast_to(functools.reduce(jnp.add, parts), shape)
        if not history:
            total = _log_sum(joint)
            return _Step(names, inputs, Table(keys, joint - total), Table(others, total))
        states = math.prod(shape[: len(own) - len(names)])
        by_time = jnp.moveaxis(joint.reshape(states, -1, *shape[len(own) :]), -len(rows), 0)
        end, earlier = _filtered(by_time)
        conditional = Table(keys, jnp.moveaxis(earlier, 0, -len(rows)).reshape(shape))
        total = _log_sum(end := jnp.expand_dims(end, -len(rows)))
        last = (end - total).reshape(*shape[len(names) : len(keys)], *kept)
        return _Step(
            names, inputs, conditional, Table(others, total), Table(keys[len(names) :], last)
        )


def refuse_too_many(cells: int, names: Iterable[str]) -> None:
    if cells > MOST_CELLS:
        listed = ", ".join(f"'{name}'" for name in dict.fromkeys(names))
        raise DiscreteLatentError(
            f"Summing out the discrete {listed} would take a table of about "
            f"10^{math.log10(cells):.0f} numbers for each gradient; the limit is {MOST_CELLS:,}. "
            "Allow fewer values, or make a site continuous."
        )


def _holding(names: Sequence[str], tables: list[Table]) -> list[Table]:
    return [table for table in tables if any(name in names for name, _ in table.keys)]


def _log_sum(logs: Array) -> Array:
    """Over the first axis."""
    if len(logs) > FEW_SLICES:
        return jax.nn.logsumexp(logs, 0)
    slices = jnp.unstack(logs)
    if len(slices) == 2:
        return jnp.logaddexp(*slices)
    top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, slices))
    return top + jnp.log(functools.reduce(jnp.add, (jnp.exp(each - top) for each in slices)))


def _filtered(logs: Array) -> tuple[Array, Array]:
    """The forward algorithm. The axes are time, the remembered state, and the new code.

    It gives the last state's weights and, for each step, the probabilities of the code that is
    forgotten there, given the next state.
    """
    states, codes, *rest = logs.shape[1:]

    def advance(before: Array, own: Array) -> tuple[Array, Array]:
        both = (before[:, None] + own).reshape(codes, states, *rest)
        after = _log_sum(both)
        return after, both - after

    # No table depends on the codes before the first step, so any will do.
    start = np.where(np.arange(states), IMPOSSIBLE, 0.0).reshape(-1, *[1] * len(rest))
    return jax.lax.scan(advance, jnp.broadcast_to(start.astype(logs.dtype), (states, *rest)), logs)


def _choose(logs: Array, uniform: Array) -> Array:
    """An index along the first axis, whose probabilities add up to 1."""
    if 1 < len(logs) <= FEW_SLICES:
        sums = itertools.accumulate(map(jnp.exp, jnp.unstack(logs[:-1])))
        return functools.reduce(jnp.add, ((each <= uniform).astype(int) for each in sums))
    below = jnp.cumsum(jnp.exp(logs), 0)
    return jnp.sum(below[:-1] <= uniform * below[-1], 0)


def _draw_chain(key: Array, earlier: Array, last: Array) -> Array:
    """Sample backwards. Both arrays have one axis for their keys, and then the rows."""
    states, (steps, *plates) = len(last), earlier.shape[1:]
    codes, uniforms = len(earlier) // states, jax.random.uniform(key, (steps + 1, *plates))

    def retreat(state: Array, own: tuple[Array, Array]) -> tuple[Array, Array]:
        logs = jnp.take_along_axis(own[0].reshape(codes, states, *plates), state[None, None], 1)
        return (_choose(logs[:, 0], own[1]) * states + state) // codes, state % codes

    end, each = _choose(last[:, 0], uniforms[0]), (jnp.moveaxis(earlier, 1, 0), uniforms[1:])
    return jax.lax.scan(retreat, end, each, reverse=True)[1]


def _smoothed(step: _Step) -> Array:
    """The probabilities of a chain's own keys at each time, given the keys of its result."""
    assert step.last is not None
    logs, time = step.conditional.logs, -len(step.result.rows)
    end = step.last.logs.reshape(-1, *step.result.logs.shape).squeeze(time)

    def retreat(after: Array, earlier: Array) -> tuple[Array, Array]:
        both = earlier.reshape(-1, *after.shape) + after
        return jax.nn.logsumexp(both.reshape(len(after), -1, *after.shape[1:]), 1), both

    by_time = jnp.moveaxis(logs, time, 0)
    found = jax.lax.scan(retreat, end, by_time, reverse=True)[1]
    return jnp.moveaxis(found.reshape(by_time.shape), 0, time)
