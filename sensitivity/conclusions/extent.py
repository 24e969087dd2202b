"""Say where among the priors something happens. A count of them would only describe the design."""

import itertools
import re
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
    subject: str
    predicate: str
    meets: pd.Series
    """Over all the settings."""
    end: float = np.nan

    def __str__(self) -> str:
        return f"{self.subject} is {self.predicate}"

    def joined(self, word: str, other: "_Condition") -> "_Condition":
        meets = self.meets & other.meets if word == "and" else self.meets | other.meets
        if word == "and" and other.subject == self.subject:
            low, high = map(number, sorted((self.end, other.end)))
            return _Condition(self.subject, f"{low} to {high}" if low != high else low, meets)
        if word == "or" and self.predicate.startswith("at ") > other.predicate.startswith("at "):
            return other.joined(word, self)  # "at most 2 or 30" would be ambiguous
        rest = other.predicate if other.subject == self.subject else other
        return _Condition(self.subject, f"{self.predicate} {word} {rest}", meets)


def only(record: Record, settings: Iterable[int]) -> str:
    """A condition that all these settings meet, as "where s is at most 0.2, or under sceptic".

    It reads after "only": other settings may meet it too. It is blank if no short one helps.
    """
    left, parts, scenarios = record.settings["setting"].isin(list(settings)), [], []
    for scenario, rows in record.settings.groupby("scenario", sort=False):
        if not (hits := left[rows.index]).any():
            continue
        condition = None if hits.all() else _condition(record, rows, hits)
        if scenario != "base":
            scenarios.append(record.display(scenario) + f" (if {condition})" * bool(condition))
        elif condition:
            parts.append(f"where {condition}")
            left &= ~condition.meets
        else:
            return ""
    if len(scenarios) > MOST_SCENARIOS:
        return ""
    return ", or ".join(parts + [f"under {listed(scenarios, last='or')}"] * bool(scenarios))


def _condition(record: Record, rows: pd.DataFrame, hits: pd.Series) -> _Condition | None:
    """The tightest of: one bound, two that hold together, or two of which one holds."""
    columns = [rows[name] for name in record.varied if rows[name].nunique() > 1]
    others = hits.index[~hits]

    def caught(condition: _Condition) -> float:
        return float(condition.meets[others].sum()) + 0.1

    singles = [each for values in columns for each in _covering(record, values, hits)]
    singles = sorted(singles, key=caught)[:MOST_PAIRED]
    pairs = [first.joined("and", second) for first, second in itertools.combinations(singles, 2)]
    for first in (each for values in columns for each in _pure_tails(record, values, hits)):
        if (rest := hits & ~first.meets[hits.index]).any():
            seconds = (each for values in columns for each in _covering(record, values, rest))
            pairs += [first.joined("or", second) for second in seconds]
    costs = [*map(caught, singles), *(caught(pair) / SECOND_CONDITION for pair in pairs)]
    best = [*singles, *pairs][int(np.argmin(costs))] if costs else None
    return best if best and caught(best) <= (1 - LEAST_SPARED) * len(others) + 0.1 else None


def _bound(record: Record, values: pd.Series, end: float, sign: int) -> _Condition:
    name = str(values.name)
    meets = sign * record.settings[name] >= sign * end
    # A value that was drawn at random means nothing in itself.
    is_random = record.about["design"] in ("sobol", "latin")
    is_single = record.settings.loc[meets, name].nunique() == 1 and not is_random
    side = "" if is_single else "at least " if sign > 0 else "at most "
    amount = record.display.amount(name, number(end))
    return _Condition(called(record, name), side + amount, meets, end)


def _covering(record: Record, values: pd.Series, hits: pd.Series) -> Iterator[_Condition]:
    """The conditions on one name that every hit meets."""
    if values.dtype.kind in "iuf":
        yield _bound(record, values, values[hits].max(), -1)
        yield _bound(record, values, values[hits].min(), 1)
    else:
        words = values[hits].unique()
        name, text = str(values.name), listed(map(str, words), last="or")
        yield _Condition(called(record, name), text, record.settings[name].isin(words))


def _pure_tails(record: Record, values: pd.Series, hits: pd.Series) -> Iterator[_Condition]:
    """The ends of a name's range that hold nothing but hits."""
    for sign in (-1, 1) if values.dtype.kind in "iuf" else ():
        if len(beyond := values[sign * values > (sign * values[~hits]).max()]):
            yield _bound(record, values, sign * (sign * beyond).min(), sign)


def called(record: Record, name: str) -> str:
    """A varied name inside a sentence."""
    shown = record.display(name)
    return f"the {shown}" if shown.startswith("prior ") else shown


def shortened(text: str, subject: str) -> str:
    """Say "its" in a text about `subject`, where it names the constants of that one's own prior."""
    return re.sub(
        rf"the prior ([a-z ]+?) of {re.escape(subject)}(?= is | and |$|,)", r"its prior \1", text
    )
