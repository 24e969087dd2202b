"""Give each variable one set of levels, wherever in a study its columns lie."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priors.errors import StudyError, unknown
from sensitivity.study.cells import plain
from sensitivity.study.sources import Column, label_of

# Pairs whose order nobody would dispute. It is also their sorted order.
_PAIRS = (
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("f", "t"),
    ("off", "on"),
    ("absent", "present"),
    ("negative", "positive"),
    ("neg", "pos"),
    ("failure", "success"),
    ("fail", "pass"),
)

Link = tuple[Column, Column]


@dataclass(frozen=True)
class Levels:
    """A variable's labels, in the order of their codes."""

    labels: tuple[str, ...]
    has_order: bool = False
    """Whether the order means something, and is more than the alphabet's."""
    is_stated: bool = False

    def codes(self, values: Any, name: str) -> np.ndarray:
        positions, found = pd.factorize(values, use_na_sentinel=False)
        labels = [label_of(label) for label in found]
        codes = pd.Index(self.labels).get_indexer(labels)
        for label in itertools.compress(labels, codes < 0):
            where = f"of '{name}'" + ", as [levels] states them" * self.is_stated
            raise unknown("level", label, self.labels, where)
        return codes[positions].astype(np.int64)


class Variable:
    """The columns that share their levels."""

    def __init__(self, columns: list[Column], stated: Sequence[str] | None) -> None:
        self.columns, self.stated = columns, stated

    def levels(self) -> Levels:
        if self.stated is not None:
            return Levels(tuple(self.stated), has_order=True, is_stated=True)
        text = [column for column in self.columns if column.is_text]
        found = {label for column in text for label in column.values.categories}
        _refuse_twins(text)
        orders = [tuple(column.values.categories) for column in text if column.has_order]
        for order in (order for order in orders if len(order) == len(found)):
            return Levels(order, has_order=True)
        if orders:
            return Levels((*orders[0], *sorted(found - set(orders[0]))))
        spelt = {plain(label): label for label in found}
        for pair in (pair for pair in _PAIRS if spelt and spelt.keys() <= set(pair)):
            model = min(found)
            style = str.upper if model.isupper() else str.title if model.istitle() else str.lower
            return Levels(tuple(spelt.get(word, style(word)) for word in pair), has_order=True)
        return Levels(tuple(sorted(found)))


def variables(
    names: Mapping[Column, Collection[str]],
    links: Iterable[Link],
    stated: Mapping[str, Sequence[Any]],
) -> dict[Column, Variable]:
    """Each column's variable. `names` gives what a column fills, and `links` are known to be one."""
    called = {c: {plain(name) for name in (c.name, *each)} for c, each in names.items()}
    own: dict[Column, tuple[str, ...]] = {}
    for key, values in stated.items():
        labels = tuple(map(label_of, values))
        if len(set(labels)) < len(labels):
            raise StudyError(f"In 'levels.{key}': a level is listed twice.")
        matches = [column for column in names if plain(key) in called[column]]
        if not matches:
            known = {name for c, each in names.items() for name in (c.name, *each)}
            raise unknown("column of labels", key, known, "in [levels]")
        # The name of a column is more specific than that of an argument.
        own |= {c: labels for c in matches if c not in own or plain(key) == plain(c.name)}

    groups = {column: [column] for column in names}
    alike = (pair for pair in itertools.combinations(names, 2) if _are_alike(*pair, names))
    for one, other in (*links, *alike):
        members = groups[one] + groups[other]
        if groups[one] is not groups[other] and len({own[c] for c in members if c in own}) < 2:
            groups |= dict.fromkeys(members, members)
    found: dict[Column, Variable] = {}
    for column, members in groups.items():
        if column not in found:
            in_order = [c for c in names if c in members]
            variable = Variable(in_order, next((own[c] for c in members if c in own), None))
            found |= dict.fromkeys(members, variable)
    return found


def present(column: Column) -> set[str]:
    """The labels that some row has."""
    return set(map(label_of, pd.unique(column.values)))


def _are_alike(one: Column, other: Column, names: Mapping[Column, Collection[str]]) -> bool:
    """A scenario may fill an argument from a column that means something else."""
    fill_one_name = bool(set(names[one]) & set(names[other]))
    have_one_name = plain(one.name) == plain(other.name)
    if fill_one_name and (have_one_name or one.source is None or other.source is None):
        return True
    may_be = one.is_text and other.is_text and (fill_one_name or have_one_name)
    return may_be and bool(present(one) & present(other))


def _refuse_twins(columns: list[Column]) -> None:
    spellings: dict[str, str] = {}
    for column in columns:
        for label in pd.unique(column.values):
            first = spellings.setdefault(plain(label).rstrip("."), label)
            if first != label:
                raise StudyError(
                    f"{column.place}, row {np.argmax(column.values == label) + 1} of the data: "
                    f"'{label}' and '{first}' would be two groups. Spell them alike, or if they "
                    "differ, list all the levels under [levels]."
                )
