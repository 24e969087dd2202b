"""The varied names of a study, and the settings that its design makes of them."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from priors.design import Axis, Values, lay_out, limit_settings
from priors.errors import StudyError
from sensitivity.columns import RESERVED
from sensitivity.study.spec import Study, Vary, make_study


class Design(NamedTuple):
    """A design's `rows`, base first. The last two fields matter once a study is extended."""

    axes: dict[str, Axis]
    rows: list[Values]
    ranges: dict[str, Axis]
    """The part of the axes that the design fills."""
    even: list[Values] | None = None
    """The rows that fill it evenly, if they are not all the study's settings."""


def design_of(study: Study, defaults: Mapping[str, Any]) -> Design:
    """`defaults` are the model's default arguments."""
    axes = {name: _axis(name, vary, defaults) for name, vary in study.vary.items()}
    if isinstance(study.design, str):
        rows = lay_out(axes, study.design, study.size, study.run.seed)
    else:
        columns = _explicit_columns(study.design)
        for name in axes.keys() - columns.keys():
            if len(axes[name].points) > 1:
                raise StudyError(
                    f"'{name}' is varied, but the table of settings has no such column."
                )
        axes |= {
            name: Axis.listed(values, axes[name].base if name in axes else None)
            for name, values in columns.items()
        }
        base = {name: axis.base for name, axis in axes.items()}
        listed = zip(*columns.values(), strict=True)
        rows = [base, *(base | dict(zip(columns, row, strict=True)) for row in listed)]
    refuse_reserved(axes)
    return Design(axes, rows, axes)


def refuse_reserved(names: Iterable[str]) -> None:
    for name in set(names) & RESERVED:
        raise StudyError(
            f"The varied name '{name}' is also a column of the result tables. "
            f"Rename it, for example to 'prior_{name}'."
        )


def _axis(name: str, vary: Vary, defaults: Mapping[str, Any]) -> Axis:
    if vary.range is None:
        return Axis.listed(vary.values or [vary.base], vary.base)  # type: ignore[list-item]
    base = defaults.get(name, inspect.Parameter.empty) if vary.base is None else vary.base
    if not isinstance(base, int | float):
        raise StudyError(f"In 'vary.{name}': give a base, the value in your own analysis.")
    return Axis.spanning(base, *vary.range, vary.n, vary.log)


def as_frame(table: Any) -> pd.DataFrame:
    """Empty if it is no table."""
    try:
        return pd.DataFrame(table.to_dict(as_series=False) if hasattr(table, "schema") else table)
    except (ValueError, TypeError):
        return pd.DataFrame()


def _explicit_columns(table: Any) -> dict[str, list[Any]]:
    if (frame := as_frame(table)).empty:
        raise StudyError(
            "The design must be the name of one, or a table with a row for each setting."
        )
    limit_settings(len(frame))
    checked = make_study(
        {"model": None, "vary": {str(name): frame[name].tolist() for name in frame}}
    )
    return {name: vary.values or [] for name, vary in checked.vary.items()}
