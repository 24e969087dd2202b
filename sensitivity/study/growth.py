"""Grow a design by more values, wider ranges or further rows. Its old rows all stay."""

from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any

from priors.design import Axis, Value, Values, lay_out
from priors.errors import StudyError
from sensitivity.study.settings import Design, refuse_reserved
from sensitivity.study.spec import SAMPLED_DESIGNS, Study, Vary


def grown(old: Design, study: Study, vary: Mapping[str, Vary], bases: Values) -> Design:
    """`bases` has the base value of each name that is new."""
    refuse_reserved(bases)
    fixed = {name: Axis.listed([value]) for name, value in bases.items()}
    axes, before = old.axes | fixed, old.ranges | fixed
    base, ranges, named = old.rows[0] | bases, dict(before), list[Values]()
    kind = study.design if isinstance(study.design, str) else "table"
    is_sample = kind in SAMPLED_DESIGNS
    for name, asked in vary.items():
        ranges[name], points = _widened(name, before[name], asked)
        axes[name] = _holding(axes[name], ranges[name], name)
        if not (is_sample and _is_bare_range(asked) and ranges[name].limits):
            named += [base | {name: value} for value in points]
    rows = [bases | row for row in old.rows]
    if kind == "grid":
        rows = lay_out(ranges, "grid", None, study.run.seed)
        return Design(axes, rows, ranges, rows)
    if not is_sample:
        return Design(axes, [*rows, *named], ranges, [*rows, *named])
    sample = lay_out(ranges, kind, study.size, study.run.seed)[1:]
    new = [row for row in sample if not all(a.holds(row[n]) for n, a in before.items())]
    # The old part of the ranges would otherwise count for more than its share.
    kept = [bases | row for row in (old.even or old.rows)[1 : 1 + len(sample) - len(new)]]
    return Design(axes, [*rows, *named, *new], ranges, [base, *_interleaved(kept, new)])


def _interleaved(*parts: list[Values]) -> list[Values]:
    """In an order in which the first few are a fair sample of all."""
    ranked = [((i + 0.5) / len(part), row) for part in parts for i, row in enumerate(part)]
    return [row for _, row in sorted(ranked, key=itemgetter(0))]


def with_values(design: Design, rows: list[Values]) -> Design:
    """Stretch the axes to rows that are no part of the design."""
    axes = {
        name: _holding(axis, Axis(axis.base, tuple(r[name] for r in rows if name in r)), name)
        for name, axis in design.axes.items()
    }
    return design._replace(axes=axes)


def _is_bare_range(asked: Vary) -> bool:
    return asked.range is not None and "n" not in asked.model_fields_set


def _widened(name: str, axis: Axis, asked: Vary) -> tuple[Axis, list[Value]]:
    """The axis with what was asked for, and the points that this names."""
    if asked.base is not None and asked.base != axis.base:
        raise StudyError(
            f"The base of '{name}' is {axis.base} in this result, and an extension keeps it. "
            f"Add {asked.base} as a value, or call sweep again for another base."
        )
    if asked.range is None:
        points = list(asked.values or [])
        return _holding(axis, Axis(axis.base, tuple(points)), name), points
    if isinstance(axis.base, str | bool):
        raise StudyError(f"In 'vary.{name}': its values are not numbers, so it has no range.")
    is_log = asked.log if "log" in asked.model_fields_set else axis.log and asked.range[0] > 0
    more = Axis.spanning(axis.base, *asked.range, asked.n, is_log)
    points = [x for x in more.points if not (_is_bare_range(asked) and axis.holds(x))]
    if axis.limits is None and set(axis.points) <= {axis.base}:
        return replace(more, points=(*dict.fromkeys([*axis.points, *more.points]),)), points
    wider = _holding(axis, Axis(axis.base, tuple(points)), name)
    if axis.limits is not None:
        low, high = min(axis.limits[0], asked.range[0]), max(axis.limits[1], asked.range[1])
        wider = replace(wider, limits=(low, high), log=wider.log and low > 0)
    return wider, points


def _holding(axis: Axis, other: Axis, name: str) -> Axis:
    """The axis with the other's points too, and with its limits if it has any."""
    points: list[Any] = list(dict.fromkeys([*axis.points, *other.points]))
    for value in points if axis.limits or other.limits else ():
        if isinstance(value, str | bool):
            raise StudyError(f"'{name}' has a range, so its values are numbers, not {value!r}.")
    is_log = (other if other.limits else axis).log and min(points) > 0
    return Axis(axis.base, tuple(points), other.limits or axis.limits, is_log)
