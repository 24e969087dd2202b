"""Turn a study's columns into the values that its models get: text as codes, and rows in order."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from priors.errors import StudyError
from sensitivity.study import keys
from sensitivity.study.data import Data, Request
from sensitivity.study.keys import Join
from sensitivity.study.levels import Levels, Link, Variable, present, variables
from sensitivity.study.sources import Column, as_array, snapshot

Requests = Mapping[Data, Mapping[str, Request]]


@dataclass(frozen=True)
class Findings:
    """What only the models can show about their data."""

    given_text: frozenset[str] = frozenset()
    """The text, given outright, that they cannot take as it is."""
    links: tuple[Link, ...] = ()
    joins: Mapping[Column, Join] = field(default_factory=dict)
    narrowed: Mapping[Column, frozenset[str]] = field(default_factory=dict)
    """The only levels that a column keeps, where a model counts those that are present."""


class Codebook:
    def __init__(
        self, requests: Requests, stated: Mapping[str, Sequence[Any]], findings: Findings
    ) -> None:
        self.requests, self.findings = requests, findings
        self.joins: dict[Column, Join] = {}
        names: dict[Column, set[str]] = {}
        links = list(findings.links)
        for data, each in requests.items():
            names |= (used := used_columns(each))
            self.joins |= _joins(data, each, used)
            for request in (request for request in each.values() if request.form == "count"):
                columns = [column for column in request.columns if column.can_be_key]
                names |= {column: set() for column in columns if column not in names}
                links += [(columns[0], column) for column in columns[1:]]
        self.joins |= findings.joins
        for join in (join for join in self.joins.values() if not join.by_rows):
            names.setdefault(join.key, set())
            links.append((join.by, join.key))
        self.variables = variables(names, links, stated)
        self._levels = cache(Variable.levels)
        self.data = {data: CodedData(data, self) for data in requests}

    def levels(self, column: Column) -> Levels | None:
        """None for a column that stays numbers."""
        variable = self.variables.get(column)
        if variable is None or not (column.is_text or variable.stated is not None):
            return None
        levels = self._levels(variable)
        kept = self.findings.narrowed.get(column, levels.labels)
        return replace(levels, labels=tuple(label for label in levels.labels if label in kept))

    def is_untouched(self, name: str, request: Request) -> bool:
        """Text that is only ever given outright is left to a model that can take it."""
        if request.given is None or name in self.findings.given_text:
            return False
        variable = self.variables[request.columns[0]]
        return variable.stated is None and all(c.source is None for c in variable.columns)

    def value(self, name: str, request: Request) -> Any:
        if self.is_untouched(name, request):
            return request.given
        if request.form == "count":
            return self._count(request.columns)
        if request.form == "column":
            return self._values(request.columns[0])
        for column in request.columns:
            if (levels := self.levels(column)) and len(levels.labels) > 2:
                raise StudyError(
                    f"The column '{column.name}' is text with {len(levels.labels)} levels in this "
                    "study, so it cannot join a matrix. Give each level a column of 0 and 1."
                )
        parts = [np.atleast_1d(self._values(column)) for column in request.columns]
        if len({len(part) for part in parts}) != 1:
            raise StudyError(f"The columns of '{name}' must be one or more, of one length.")
        return np.column_stack(parts)

    def _values(self, column: Column) -> Any:
        levels, join = self.levels(column), self.joins.get(column)
        values = column.values if join is None else column.values[join.rows(self.levels(join.by))]
        return values if levels is None else levels.codes(values, column.name)

    def _count(self, columns: Sequence[Column]) -> int:
        if not columns or not all(column.can_be_key for column in columns):
            return len(np.unique([value for c in columns for value in np.ravel(c.values)]))
        if levels := self.levels(columns[0]):
            return len(levels.labels)
        return len(set().union(*map(present, self.variables[columns[0]].columns)))


class CodedData:
    """One set of data, as a model gets it."""

    def __init__(self, data: Data, codebook: Codebook) -> None:
        self.raw, self.requests = data, codebook.requests[data]
        self.names, self.is_empty = data.names, data.is_empty
        self._values = {name: codebook.value(name, each) for name, each in self.requests.items()}
        self._levels = {
            name: levels
            for name, each in self.requests.items()
            if each.form == "column" and not codebook.is_untouched(name, each)
            if (levels := codebook.levels(each.columns[0]))
        }
        self.levels = {name: list(levels.labels) for name, levels in self._levels.items()}
        """The labels behind the codes of each text column that is used."""

    def select(self, names: Collection[str]) -> dict[str, Any]:
        """The values of those of `names` that the data has."""
        return {name: self._values[name] for name in names if name in self._values}

    def like(self, name: str, value: Any) -> Any:
        """Other values for `name`: as an array if it is one, and with the same codes for text."""
        if name in self._levels:
            return self._levels[name].codes(np.atleast_1d(np.asarray(value, object)).ravel(), name)
        value = as_array(snapshot(value))
        return np.atleast_1d(value) if np.ndim(self._values[name]) else value


def used_columns(requests: Mapping[str, Request]) -> dict[Column, set[str]]:
    """The columns of labels or whole numbers whose values reach a model, with the names they fill."""
    used: dict[Column, set[str]] = {}
    for name, request in requests.items():
        for column in request.columns if request.form != "count" else ():
            if column.can_be_key:
                used.setdefault(column, set()).update([name] if request.form == "column" else [])
    return used


def joinable(data: Data, request: Request) -> list[Column]:
    """The columns of a request whose rows may have to follow those of another file."""
    return [
        column
        for column in request.columns
        if request.form != "count" and request.key is not False
        if column.source is not None and (data.has_second_file or not data.is_main(column.source))
        if column.is_text or (isinstance(column.values, np.ndarray) and column.values.ndim)
    ]


def _joins(
    data: Data, requests: Mapping[str, Request], used: Mapping[Column, Collection[str]]
) -> dict[Column, Join]:
    @cache
    def join_for(source: Any, key: str | bool) -> Join | None:
        if isinstance(key, str):
            return keys.join_on(source, key, used)
        join = keys.join_by_name(source, used)
        if data.is_main(source):
            return join if join and join.is_one_to_many else None
        if join is None and data.sources and source is not data.sources[0]:
            return keys.join_of_rows(source, data.sources[0])
        return join

    return {
        column: join
        for request in requests.values()
        for column in joinable(data, request)
        if (join := join_for(column.source, request.key))
        if len(join.key.values) == len(column.values)
    }
