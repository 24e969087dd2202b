"""Settle a study's codes by what its models do with them, and refuse those that are a guess."""

import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from priors.errors import StudyError
from priors.uses import Use
from sensitivity.study.codebook import Codebook, Findings, Requests, joinable
from sensitivity.study.data import Request
from sensitivity.study.findings import Seen, with_links, with_narrowed
from sensitivity.study.levels import Levels
from sensitivity.study.sources import Column
from sensitivity.study.variants import Variant, Variants

_TRIED_CHOICES = 32
_LISTED_LEVELS = 12
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d"
_MEASUREMENT = re.compile(rf"\W*\d+(?!\d|st\b|nd\b|rd\b|th\b)|{_MONTH}", re.I)


def settle(
    requests: Requests, stated: Mapping[str, Sequence[Any]], build: Callable[[Codebook], Variants]
) -> Variants:
    """The variants, under the codes that suit them. Most studies keep those that are tried first."""
    codebook, variants = _first_that_runs(requests, stated, build)
    seen = _look(codebook, variants)
    for learn in (with_links, with_narrowed):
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


def _look(codebook: Codebook, variants: Variants) -> list[Seen]:
    seen = []
    for variant in _distinct(variants):
        data = variant.recipe.data
        own = {n: r for n, r in data.requests.items() if n in variant.data and r.form != "count"}
        own = {n: r for n, r in own.items() if not codebook.is_untouched(n, r)}
        names = {n for n, r in own.items() if any(map(codebook.levels, r.columns))}
        if second := {n for n, r in own.items() if joinable(data.raw, r)}:
            names |= second | {n for n, r in own.items() if r.columns[0].can_be_key}
        seen += [Seen(variant, variant.uses(sorted(names)))] if names else []
    return seen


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
            role = f"the outcome of {use.outcome_of}" if use.outcome_of else "used as a number"
            raise StudyError(
                f"'{name}' is text and is {role}, so "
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
