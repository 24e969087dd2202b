"""Settle a study's codes by what its models do with them, and refuse those that are a guess."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from priors.errors import StudyError
from priors.usage import Selection, Use
from sensitivity.study import keys
from sensitivity.study.codebook import Codebook, Findings, Requests, joinable, used_columns
from sensitivity.study.data import Request
from sensitivity.study.keys import Join
from sensitivity.study.levels import Levels, Link, present
from sensitivity.study.sources import Column
from sensitivity.study.variants import Variant, Variants

_TRIED_CHOICES = 32
_LISTED_LEVELS = 12
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d"
_MEASUREMENT = re.compile(rf"\W*\d+(?!\d|st\b|nd\b|rd\b|th\b)|{_MONTH}", re.I)


@dataclass(frozen=True)
class _Seen:
    """What one model does with one set of data."""

    variant: Variant
    uses: Mapping[str, Use]

    @property
    def requests(self) -> Mapping[str, Request]:
        return self.variant.recipe.data.requests

    @property
    def columns(self) -> dict[Column, Use]:
        """The followed names that are one column of labels or whole numbers."""
        return {
            request.columns[0]: use
            for name, use in self.uses.items()
            if (request := self.requests[name]).form == "column" and request.columns[0].can_be_key
        }


def settle(
    requests: Requests, stated: Mapping[str, Sequence[Any]], build: Callable[[Codebook], Variants]
) -> Variants:
    """The variants, under the codes that suit them. Most studies keep those that are tried first."""
    codebook, variants = _first_that_runs(requests, stated, build)
    seen = _look(codebook, variants)
    for learn in (_with_links, _with_narrowed):
        findings = learn(codebook, seen)
        if findings != codebook.findings:
            codebook = Codebook(requests, stated, findings)
            variants = build(codebook)
            seen = _look(codebook, variants)
    for each in seen:
        for name, use in each.uses.items():
            _refuse_guess(name, each.requests[name], use, codebook)
    return variants


def _first_that_runs(
    requests: Requests, stated: Mapping[str, Sequence[Any]], build: Callable[[Codebook], Variants]
) -> tuple[Codebook, Variants]:
    """Code as little as possible of the text that was given outright."""
    codebook = Codebook(requests, stated, Findings())
    text = sorted(
        {n for each in requests.values() for n, r in each.items() if codebook.is_untouched(n, r)}
    )
    some = (c for count in range(len(text)) for c in itertools.combinations(text, count))
    errors: list[StudyError] = []
    for choice in (*itertools.islice(some, _TRIED_CHOICES), text):
        try:
            if choice:
                codebook = Codebook(requests, stated, Findings(frozenset(choice)))
            variants = build(codebook)
            for variant in _distinct(variants) if text else ():
                variant.uses([])  # text may also fail only in a log probability
            return codebook, variants
        except StudyError as error:
            errors.append(error)
    if errors[0].__cause__ is None or str(errors[0]) == str(errors[-1]):
        raise errors[0]
    raise StudyError(f"{errors[0]} With the text as codes: {errors[-1]}") from errors[0].__cause__


def _distinct(variants: Variants) -> list[Variant]:
    """One variant for each pair of a model and its data."""
    distinct: dict[Any, Variant] = {}
    for variant in (variant for each in variants.values() for variant in each.values()):
        distinct.setdefault((variant.recipe.model, variant.recipe.data), variant)
    return list(distinct.values())


def _look(codebook: Codebook, variants: Variants) -> list[_Seen]:
    seen = []
    for variant in _distinct(variants):
        data = variant.recipe.data
        own = {n: r for n, r in data.requests.items() if n in variant.data and r.form != "count"}
        own = {n: r for n, r in own.items() if not codebook.is_untouched(n, r)}
        names = {n for n, r in own.items() if any(map(codebook.levels, r.columns))}
        if second := {n for n, r in own.items() if joinable(data.raw, r)}:
            names |= second | {n for n, r in own.items() if r.columns[0].can_be_key}
        seen += [_Seen(variant, variant.uses(sorted(names)))] if names else []
    return seen


def _with_links(codebook: Codebook, seen: list[_Seen]) -> Findings:
    """Find the columns that index one vector, and what the rows of each second file belong to."""
    links: list[Link] = []
    joins: dict[Column, Join] = {}
    for each in seen:
        links += [link for link in _links(each, codebook) if link not in links]
        joins |= {c: j for c, j in _joins(each, codebook) if j != codebook.joins.get(c)}
    # Earlier data goes through the same model, so its second file is of the same kind.
    for data, requests in codebook.requests.items():
        for name, request in requests.items():
            for column in (c for c in joinable(data, request) if c not in joins):
                joins |= _joined_alike(name, column, requests, seen, joins)
    if not joins and all(codebook.levels(a) == codebook.levels(b) for a, b in links):
        return codebook.findings
    return replace(codebook.findings, links=tuple(links), joins=joins)


def _joined_alike(
    name: str,
    column: Column,
    requests: Mapping[str, Request],
    seen: list[_Seen],
    joins: Mapping[Column, Join],
) -> dict[Column, Join]:
    if any(each.requests is requests for each in seen) or column.source is None:
        return {}
    for each in (each for each in seen if name in each.requests):
        if (join := joins.get(each.requests[name].columns[0])) is not None:
            for by_name in used_columns(each.requests).get(join.by, set()) & requests.keys():
                by = requests[by_name].columns[0]
                if found := keys.join_by_values(column.source, by, used_columns(requests)):
                    return {column: replace(found, by_rows=join.by_rows)}
    return {}


def _links(seen: _Seen, codebook: Codebook) -> Iterator[Link]:
    coded = {c: levels for c in seen.columns if (levels := codebook.levels(c))}
    for one, other in itertools.combinations(coded, 2):
        pairs = itertools.product(seen.columns[one].selections, seen.columns[other].selections)
        labels = set(coded[one].labels), set(coded[other].labels)
        if any(_is_one_axis(*pair, *labels) for pair in pairs):
            yield one, other


def _is_one_axis(one: Selection, other: Selection, ours: set[str], theirs: set[str]) -> bool:
    if one.axis is not None and one.axis == other.axis:
        return True
    if one.size != other.size or not ours & theirs or not one.sites & other.sites:
        return False
    # Arrays made from one site, with too few elements for each column to have its own.
    is_shared = len(ours | theirs) <= one.size < len(ours) + len(theirs)
    return is_shared or (one.size in (len(ours), len(theirs)) and one.size > 2)


def _joins(seen: _Seen, codebook: Codebook) -> Iterator[tuple[Column, Join]]:
    data, used = seen.variant.recipe.data.raw, used_columns(seen.requests)
    for name, use in seen.uses.items():
        for column in joinable(data, seen.requests[name]):
            indexers = [
                by
                for by, theirs in seen.columns.items()
                if by.source is not column.source
                if any(name in selection.data for selection in theirs.selections)
                or (by.is_text and name in theirs.mixed_with)
                or (
                    not use.in_likelihood
                    and any(s.size == len(column.values) for s in theirs.selections)
                )
            ]
            if (join := codebook.joins.get(column)) and not join.by_rows:
                if join.is_ambiguous and join.by not in indexers:
                    yield column, replace(join, by_rows=True)
                continue
            for by in indexers:
                found = column.source and keys.join_by_values(column.source, by, used)
                if found and not found.is_parallel and len(found.key.values) == len(column.values):
                    yield column, found
                    break


def _with_narrowed(codebook: Codebook, seen: list[_Seen]) -> Findings:
    """A model may size a vector by the levels that are present, as with `len(np.unique(g))`."""
    narrowed: dict[Column, frozenset[str]] = {}
    keys_of_files = {join.key for join in codebook.joins.values()}
    for each in seen:
        for column, use in each.columns.items():
            levels = codebook.levels(column)
            if levels is None or levels.is_stated or use.is_number or use.outcome_of:
                continue
            everywhere = set(codebook.variables[column].columns) - keys_of_files
            here = everywhere & {c for request in each.requests.values() for c in request.columns}
            labels = frozenset().union(*map(present, here))
            counted = [s for s in use.selections if s.size == len(labels)]
            if not counted or labels == set(levels.labels[: len(labels)]):
                continue
            if labels == frozenset().union(*map(present, everywhere)):
                narrowed |= dict.fromkeys(everywhere, labels)
            elif _may_differ(each, counted, everywhere, seen):
                narrowed |= dict.fromkeys(here, labels)
    return replace(codebook.findings, narrowed=narrowed)


def _may_differ(
    own: _Seen, counted: list[Selection], columns: set[Column], seen: list[_Seen]
) -> bool:
    """Scenarios may have codes of their own where the labels are all that names an element."""
    variant, size = own.variant, counted[0].size
    uses = (use for each in seen for column, use in each.columns.items() if column in columns)
    follows_data = any(size not in {s.size for s in use.selections} for use in uses)
    is_labelled = all(
        size in variant.sites.shapes.get(x, (size,)) for s in counted for x in s.sites
    )
    return follows_data and is_labelled and not variant.shared.relies_on_codes


def _refuse_guess(name: str, request: Request, use: Use, codebook: Codebook) -> None:
    for column in request.columns:
        if (levels := codebook.levels(column)) is None:
            continue
        if use.compared_with is not None:
            raise StudyError(
                f"The model compares '{name}' with the text '{use.compared_with}', but it gets "
                f"codes from 0. Compare with the code, and state the order: {_line(column, levels)}"
            )
        is_number = use.is_number or bool(use.outcome_of)
        if levels.has_order or not is_number:
            continue
        if all(map(_MEASUREMENT.match, levels.labels)):
            raise StudyError(
                f"{column.place} holds text such as '{levels.labels[0]}', which the model uses as "
                "a number. Write plain numbers, with no units, and dates as a count of days. If "
                f"they are labels, state their order: {_line(column, levels)}"
            )
        if use.outcome_of or len(levels.labels) != 2:
            role = f"the outcome of a {use.outcome_of}" if use.outcome_of else "used as a number"
            raise StudyError(
                f"'{name}' is text and is {role.removesuffix('Probs').removesuffix('Logits')}, so "
                "the order of its levels matters, and the alphabet's may not be the one you mean. "
                f"List them all, from the one that counts as 0: {_line(column, levels)}"
            )


def _line(column: Column, levels: Levels) -> str:
    key = column.name if column.name.isidentifier() else json.dumps(column.name)
    labels = [json.dumps(label, ensure_ascii=False) for label in levels.labels[:_LISTED_LEVELS]]
    listed = ", ".join(labels + ["…"] * (len(levels.labels) > _LISTED_LEVELS))
    return (
        f"add {key} = [{listed}] under [levels], in the right order (in Python, "
        f"levels={{{json.dumps(column.name)}: [...]}})."
    )
