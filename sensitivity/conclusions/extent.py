"""Say where among the priors something happens. A count of them would only describe the design."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sensitivity.results.display import CONSTANTS
from sensitivity.results.record import Record
from sensitivity.results.wording import listed

MOST_SCENARIOS = 4
MOST_PAIRED = 8
# A condition says something if it spares this share of the priors under which nothing happens.
LEAST_SPARED = 0.4
# A second condition is worth its words if it halves the priors that are wrongly caught.
SECOND_CONDITION = 0.5


class _Bound(NamedTuple):
    """A name is at least (sign 1) or at most (-1) `end`, or (0) one of the words in `end`."""

    name: str
    sign: int
    end: Any
    meets: np.ndarray
    """Over all the settings."""


class _Condition(NamedTuple):
    bounds: tuple[_Bound, ...]
    word: str = "and"

    @property
    def meets(self) -> np.ndarray:
        join = np.all if self.word == "and" else np.any
        return np.asarray(join([each.meets for each in self.bounds], 0))


def only(record: Record, settings: Iterable[int]) -> str:
    """A condition that all these settings meet, as "where s is at most 0.2, or under sceptic".

    It reads after "only": other settings may meet it too. It is blank if no short one helps.
    """
    table, parts, scenarios = record.settings, [], []
    left = table["setting"].isin(list(settings)).to_numpy()
    for scenario in table["scenario"].unique():
        within = (table["scenario"] == scenario).to_numpy()
        if not (hits := left & within).any():
            continue
        condition = _tightest(record, hits, within & ~hits)
        text = _worded(record, condition) if condition else ""
        if scenario != "base":
            scenarios.append(record.display(scenario) + f" (if {text})" * bool(text))
        elif condition:
            parts.append(f"where {text}")
            left = left & ~condition.meets
        else:
            return ""
    if len(scenarios) > MOST_SCENARIOS:
        return ""
    return ", or ".join(parts + [f"under {listed(scenarios, last='or')}"] * bool(scenarios))


def _tightest(record: Record, hits: np.ndarray, others: np.ndarray) -> _Condition | None:
    """The best of: one bound, two that hold together, or two of which one holds."""
    if not others.any():
        return None
    is_used = record.settings.iloc[hits.argmax()].notna()
    columns = {name: record.settings[name].to_numpy() for name in record.varied if is_used[name]}

    def caught(condition: _Bound | _Condition) -> float:
        return np.count_nonzero(condition.meets & others) + 0.1

    singles = sorted(_covering(columns, hits), key=caught)[:MOST_PAIRED]
    options = [_Condition((each,)) for each in singles]
    options += map(_Condition, itertools.combinations(singles, 2))
    tails = sorted(_pure_tails(columns, hits, others), key=lambda tail: -(tail.meets & hits).sum())
    for first in tails[:MOST_PAIRED]:
        if (rest := hits & ~first.meets).any():
            options.append(_Condition((first, min(_covering(columns, rest), key=caught)), "or"))
    best = min(options, key=lambda x: caught(x) / SECOND_CONDITION ** len(x.bounds), default=None)
    return best if best and caught(best) <= (1 - LEAST_SPARED) * others.sum() + 0.1 else None


def _bound(name: str, values: np.ndarray, sign: int, among: np.ndarray) -> _Bound:
    end = sign * (sign * values[among]).min()
    return _Bound(name, sign, end, sign * values >= sign * end)


def _covering(columns: dict[str, np.ndarray], hits: np.ndarray) -> Iterator[_Bound]:
    """The bounds on one name that every hit meets."""
    for name, values in columns.items():
        if values.dtype.kind in "iuf":
            yield from (_bound(name, values, sign, hits) for sign in (-1, 1))
        else:
            words = pd.unique(values[hits])
            yield _Bound(name, 0, words, pd.Series(values).isin(words).to_numpy())


def _pure_tails(
    columns: dict[str, np.ndarray], hits: np.ndarray, others: np.ndarray
) -> Iterator[_Bound]:
    """The ends of a name's range that hold nothing but hits."""
    for name, values in columns.items():
        for sign in (-1, 1) if values.dtype.kind in "iuf" else ():
            if (beyond := hits & (sign * values > (sign * values[others]).max())).any():
                yield _bound(name, values, sign, beyond)


def _predicate(record: Record, bound: _Bound) -> str:
    if not bound.sign:
        return listed(map(str, bound.end), len(bound.end), "or")
    # A value that was drawn at random means nothing in itself.
    is_random = record.about["design"] in ("sobol", "latin")
    is_single = record.settings.loc[bound.meets, bound.name].nunique() == 1 and not is_random
    side = "" if is_single else "at least " if bound.sign > 0 else "at most "
    return side + record.display.amount(bound.name, record.written(bound.name, bound.end))


def _worded(record: Record, condition: _Condition) -> str:
    bounds, word = condition
    if len({each.name for each in bounds}) > 1:
        each = (f"{called(record, x.name)} is {_predicate(record, x)}" for x in bounds)
        return f" {word} ".join(each)
    name = bounds[0].name
    # "At most 2 or 30" would be ambiguous, so a single value comes first.
    texts = [_predicate(record, each) for each in sorted(bounds, key=lambda each: each.sign)]
    texts.sort(key=lambda text: text.startswith("at "))
    if word == "and" and len(bounds) > 1:
        ends = dict.fromkeys(record.written(name, end) for end in sorted(x.end for x in bounds))
        texts = [record.display.amount(name, " to ".join(ends))]
    return f"{called(record, name)} is {' or '.join(texts)}"


def called(record: Record, name: str) -> str:
    """A varied name inside a sentence."""
    shown = record.display(name)
    return f"the {shown}" if shown.startswith("prior ") else shown


def shortened(text: str, subject: str) -> str:
    """Say "its" in a text about `subject`, where it names the constants of that one's own prior."""
    pattern = (
        rf"the prior ({'|'.join(CONSTANTS.values())}) of {re.escape(subject)}(?= is | and |$|,)"
    )
    return re.sub(pattern, r"its prior \1", text)
