"""Find the axes of a model's sites that the labels of a text column, or of a dimension, name.

Equal lengths prove nothing: they would label any two coefficients "No" and "Yes". An axis runs over
a column if each of its slices moves only the rows of that level. Its labels then pass to the axes
that follow it slice by slice, that it follows so, or that share its plate, unless others do too.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from priors.model import AxisNames, Labels, Levels
from priors.numpyro_model.audit import Audit
from priors.numpyro_model.nudging import OBSERVED, Moves, Nudger, halves
from priors.numpyro_model.usage import find_uses
from priors.uses import Use

Axis = tuple[str, int]


class Heading(NamedTuple):
    labels: tuple[str, ...]
    name: str


def find_labels(audit: Audit, hyper: np.ndarray, levels: Levels) -> tuple[Labels, AxisNames]:
    density, columns = audit.density, _Columns(audit, hyper, levels)
    shapes, notes = density.reported_shapes, density.notes
    sizes = {(site, i): size for site, shape in shapes.items() for i, size in enumerate(shape)}
    # What the model states itself may no longer fit its data.
    headings: dict[Axis, Heading | None] = {
        (site, i): Heading(tuple(labels), notes.axis_names[site][i])
        for site, axes in notes.labels.items()
        for i, labels in axes.items()
        if sizes.get((site, i)) == len(labels)
    }
    stated = {sizes[axis] for axis in headings}
    wanted = {
        n for a, n in sizes.items() if columns.fitting(n) or (a not in headings and n in stated)
    }
    if axes := {axis: size for axis, size in sizes.items() if size in wanted - {1}}:
        nudger = Nudger(density, hyper, {site: shapes[site] for site, _ in axes})
        links, rows = defaultdict[Axis, set[Axis]](set), {}
        for axis, size in axes.items():
            moves = nudger.moves(*axis)
            rows[axis] = _sides(moves, size)
            if found := columns.headings(axis[0], size, moves):
                headings[axis] = _agreed(found)
            for other in _following(moves, size):
                links[axis].add(other)
                links[other].add(axis)
        for plate in nudger.plates.values():
            for axis in plate:
                links[axis] |= plate
        headings |= _passed_on({a: h for a, h in headings.items() if a in axes}, links, rows)
    labels, names = Labels(), AxisNames()
    for site, i in sizes:
        if heading := headings.get((site, i)):
            labels.setdefault(site, {})[i] = list(heading.labels)
            names.setdefault(site, {})[i] = heading.name
    return labels, names


class _Columns:
    def __init__(self, audit: Audit, hyper: np.ndarray, levels: Levels) -> None:
        self._audit, self._hyper, self._levels = audit, hyper, levels
        self._codes = {name: np.asarray(audit.density.binding.constants[name]) for name in levels}

    def fitting(self, size: int) -> list[str]:
        """The columns that could index an axis of this size."""
        return [
            name
            for name, codes in self._codes.items()
            if codes.size and max(codes.max(), 1) < size <= len(self._levels[name])
        ]

    def headings(self, site: str, size: int, moves: Moves) -> list[Heading]:
        """Those of the columns that an axis with these moves runs over."""
        fitting = self.fitting(size)
        fits = {name: set(self._fits([name], size, moves)) for name in fitting}
        found = [name for name, own in fits.items() if own]
        # Short of a perfect fit that no other column shares, the model must be seen to index with it.
        if len(found) != 1 or True not in fits[found[0]]:
            found = [name for name in found if self._indexes(name, site, size)]
        if not found:
            # Columns with the same levels, as home and away, may index the vector together.
            alike = defaultdict[tuple[object, ...], list[str]](list)
            for name in fitting:
                alike[self._codes[name].shape, *self._levels[name]].append(name)
            for names in (names for names in alike.values() if len(names) > 1):
                is_fit = bool(list(self._fits(names, size, moves)))
                found += [name for name in names if is_fit and self._indexes(name, site, size)]
        return [Heading(tuple(self._levels[name][:size]), name) for name in found]

    def _fits(self, names: list[str], size: int, moves: Moves) -> Iterator[bool]:
        """For each output in which a slice moves no rows but its level's: whether that is an
        observed site, and all of them move. A slope leaves the rows where its predictor is 0."""
        codes = self._codes[names[0]]
        expected = np.any([halves(size)[:, self._codes[name]] for name in names], 0)
        # With one row for each level and in order, any vector as long would fit itself.
        is_plain = np.array_equal(codes, np.arange(size))
        for (kind, _), moved in moves.items():
            for start in range(moved.ndim - codes.ndim):
                is_rows = kind == OBSERVED and not start
                rows = _along(moved, start, codes.ndim)
                if rows.shape != expected.shape or expected.all() or (is_plain and not is_rows):
                    continue
                if rows.any() and not (rows & ~expected).any():
                    # Where every row has one level, an intercept too moves only its rows.
                    yield bool(is_rows and np.ptp(codes) and np.array_equal(rows, expected))

    def _indexes(self, column: str, site: str, size: int) -> bool:
        behind = self._audit.sites_behind[site]
        return any(s.size == size and s.sites & behind for s in self._uses[column].selections)

    @cached_property
    def _uses(self) -> dict[str, Use]:
        return find_uses(self._audit.density, self._hyper, sorted(self._codes))


def _along(moved: np.ndarray, start: int, count: int = 1) -> np.ndarray:
    """What moves along some of an output's axes, anywhere on the others."""
    kept = range(start + 1, start + 1 + count)
    return np.asarray(moved.any(tuple(i for i in range(1, moved.ndim) if i not in kept)))


def _following(moves: Moves, size: int) -> Iterator[Axis]:
    """The axes whose every slice moves with the same slice of the nudged one, and with no other."""
    for (kind, site), moved in moves.items():
        for i in range(moved.ndim - 1) if kind != OBSERVED else ():
            if np.array_equal(_along(moved, i), halves(size)):
                yield site, i


def _sides(moves: Moves, size: int) -> np.ndarray:
    """For each binary digit and observation: 1 or -1 if only one of the two halves moves it."""
    count = len(halves(size))
    observed = (m.reshape(count, m[0].size) for (kind, _), m in moves.items() if kind == OBSERVED)
    ones, zeros = np.split(np.hstack([np.zeros((count, 0), np.int8), *observed]), 2)
    return np.asarray(ones - zeros)


def _agreed(headings: list[Heading]) -> Heading | None:
    if len({heading.labels for heading in headings}) > 1:
        return None
    names = dict.fromkeys(name for heading in headings for name in heading.name.split(" or "))
    return Heading(headings[0].labels, " or ".join(names))


def _passed_on(
    known: Mapping[Axis, Heading | None],
    links: Mapping[Axis, set[Axis]],
    rows: Mapping[Axis, np.ndarray],
) -> dict[Axis, Heading | None]:
    """An axis that gives some observation to another slice runs over something else."""
    offers = defaultdict[Axis, list[Heading]](list)
    for source, heading in known.items():
        waiting, seen = [source], set(known)
        while waiting:
            for axis in (links[waiting.pop()] & rows.keys()) - seen:
                seen.add(axis)
                if not (rows[axis] * rows[source] < 0).any():
                    waiting.append(axis)
                    # An axis that is in doubt puts those that it reaches in doubt.
                    offers[axis].append(heading or Heading((), ""))
    agreed = {axis: _agreed(each) for axis, each in offers.items()}
    return {axis: heading for axis, heading in agreed.items() if heading and heading.labels}
