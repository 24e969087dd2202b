"""Say where among the priors something happens. A count of them would only describe the design."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from sensitivity.results.record import Record
from sensitivity.results.wording import listed, number

MOST_SCENARIOS = 4
MOST_PAIRED = 8
# A condition says something if it spares this share of the priors under which nothing happens.
LEAST_SPARED = 0.4
# A second condition is worth its words if it halves the priors that are wrongly caught.
SECOND_CONDITION = 0.5


class _Condition(NamedTuple):
    text: str
    meets: np.ndarray


def only(record: Record, settings: Iterable[int]) -> str:
    """A condition that all these settings meet, as "where s is 0.2 or less, or under sceptic".

    It reads after "only": other settings may meet it too. It is blank if no short one helps.
    """
    table = record.settings
    is_hit, parts, whole = table["setting"].isin(list(settings)), [], []
    for scenario, rows in table.groupby("scenario", sort=False):
        if not (hits := is_hit[rows.index].to_numpy()).any():
            continue
        condition = "" if hits.all() else _condition(record, rows, hits)
        if scenario != "base":
            name = record.display(scenario)
            whole += [f"{name} (where {condition})" if condition else name]
        elif condition:
            parts.append(f"where {condition}")
        else:
            return ""
    if len(whole) > MOST_SCENARIOS:
        return ""
    return ", or ".join(parts + [f"under {listed(whole, last='or')}"] * bool(whole))


def _condition(record: Record, rows: pd.DataFrame, hits: np.ndarray) -> str:
    """The tightest of: one bound, two that hold together, or two of which one holds."""
    names = [name for name in record.varied if rows[name].nunique() > 1]
    singles = [each for name in names for each in _covering(record, rows[name], hits)]
    singles = sorted(singles, key=lambda each: each.meets.sum())[:MOST_PAIRED]
    pairs = [
        _Condition(f"{a.text} and {b.text}", a.meets & b.meets)
        for a, b in itertools.combinations(singles, 2)
    ]
    for first in (each for name in names for each in _pure_tails(record, rows[name], hits)):
        if (rest := hits & ~first.meets).any():
            pairs += [
                _Condition(f"{first.text} or {second.text}", first.meets | second.meets)
                for name in names
                for second in _covering(record, rows[name], rest)
            ]

    def cost(condition: _Condition, weight: float) -> float:
        return (float((condition.meets & ~hits).sum()) + 0.1) * weight

    costs = [cost(each, 1) for each in singles] + [cost(p, 1 / SECOND_CONDITION) for p in pairs]
    if not costs:
        return ""
    best = [*singles, *pairs][int(np.argmin(costs))]
    return best.text if (~best.meets[~hits]).mean() >= LEAST_SPARED else ""


def _bound(record: Record, values: pd.Series, end: float, sign: int) -> _Condition:
    name, meets = str(values.name), (sign * values >= sign * end).to_numpy()
    amount = record.display.amount(name, number(end))
    side = "" if values[meets].nunique() == 1 else " or more" if sign > 0 else " or less"
    return _Condition(f"{called(record, name)} is {amount}{side}", meets)


def _covering(record: Record, values: pd.Series, hits: np.ndarray) -> Iterator[_Condition]:
    """The conditions on one name that every hit meets."""
    if values.dtype.kind in "iuf":
        yield _bound(record, values, values[hits].max(), -1)
        yield _bound(record, values, values[hits].min(), 1)
    else:
        words = values[hits].unique()
        text = f"{called(record, str(values.name))} is {listed(map(str, words), last='or')}"
        yield _Condition(text, values.isin(words).to_numpy())


def _pure_tails(record: Record, values: pd.Series, hits: np.ndarray) -> Iterator[_Condition]:
    """The ends of a name's range that hold nothing but hits."""
    for sign in (-1, 1) if values.dtype.kind in "iuf" else ():
        if len(beyond := values[sign * values > (sign * values[~hits]).max()]):
            yield _bound(record, values, sign * (sign * beyond).min(), sign)


def called(record: Record, name: str) -> str:
    """A varied name inside a sentence."""
    shown = record.display(name)
    return f"the {shown}" if shown.startswith("prior ") else shown
