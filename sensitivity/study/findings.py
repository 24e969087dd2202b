"""What a model's use of its data shows about their levels, and about the rows of second files."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from priors.errors import StudyError
from priors.uses import Selection, Use
from sensitivity.study import keys
from sensitivity.study.codebook import Codebook, Findings, joinable, used_columns
from sensitivity.study.data import Request
from sensitivity.study.keys import Join
from sensitivity.study.levels import Link, present
from sensitivity.study.sources import Column
from sensitivity.study.variants import Variant


@dataclass(frozen=True)
class Seen:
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


def with_links(codebook: Codebook, seen: list[Seen]) -> Findings:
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
    seen: list[Seen],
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


def _links(seen: Seen, codebook: Codebook) -> Iterator[Link]:
    coded = [
        (name, column, levels)
        for name in seen.uses
        for column in seen.requests[name].columns
        if (levels := codebook.levels(column))
    ]
    for (name, one, ours), (other_name, other, theirs) in itertools.combinations(coded, 2):
        use, labels = seen.uses[name], (set(ours.labels), set(theirs.labels))
        pairs = list(itertools.product(use.selections, seen.uses[other_name].selections))
        if name == other_name:  # two columns of one matrix
            is_linked = bool(pairs and labels[0] & labels[1]) and not use.is_number
        elif other_name in use.equated_with or any(a.axis and a.axis == b.axis for a, b in pairs):
            is_linked = True
            if ours.is_stated and theirs.is_stated and ours != theirs:
                raise StudyError(
                    f"The model uses '{name}' and '{other_name}' as one variable, but [levels] "
                    "gives them different levels. State them for one of the two."
                )
        else:
            is_linked = any(_is_one_axis(*pair, *labels) for pair in pairs)
        if is_linked:
            yield one, other


def _is_one_axis(one: Selection, other: Selection, ours: set[str], theirs: set[str]) -> bool:
    """Whether two arrays have an element for each level of one variable."""
    if one.size != other.size:
        return False
    fits_both = one.size == len(ours | theirs) > max(len(ours), len(theirs))
    if not ours & theirs:
        return bool(fits_both and one.axis and other.axis and one.sites & other.sites)
    # Arrays made from one site, with too few elements for each column to have its own.
    is_short = len(ours | theirs) <= one.size < len(ours) + len(theirs)
    is_counted = one.size in (len(ours), len(theirs)) and one.size > 2
    return fits_both or (bool(one.sites & other.sites) and (is_short or is_counted))


def _joins(seen: Seen, codebook: Codebook) -> Iterator[tuple[Column, Join]]:
    data, used = seen.variant.recipe.data.raw, used_columns(seen.requests)
    files: dict[Any, dict[Column, list[Column]]] = {}
    for name in seen.uses:
        for column in joinable(data, seen.requests[name]):
            files.setdefault(column.source, {})[column] = _groupings(name, column, seen)
    for source, columns in files.items():
        groupings = [by for each in columns.values() for by in each]
        join = next(filter(None, map(codebook.joins.get, columns)), None)
        if join is None or join.by_rows or join.by not in groupings:
            found = filter(None, (keys.join_by_values(source, by, used) for by in groupings))
            join = next((j for j in found if j.is_one_to_many or not data.is_main(source)), join)
        for column, own in columns.items():
            if join is not None and len(join.key.values) == len(column.values):
                yield column, replace(join, by_rows=join.by_rows or (join.is_ambiguous and not own))


def _groupings(name: str, column: Column, seen: Seen) -> list[Column]:
    """The columns of other files that `column` has one value for each level of, by its use."""
    count, is_in_prior = len(column.values), not seen.uses[name].in_likelihood
    return [
        by
        for by, use in seen.columns.items()
        if by.source is not column.source
        if any(name in each.data or (is_in_prior and each.size == count) for each in use.selections)
        or (by.is_text and name in use.mixed_with and count <= len(by.values))
    ]


def with_narrowed(codebook: Codebook, seen: list[Seen]) -> Findings:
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
    own: Seen, counted: list[Selection], columns: set[Column], seen: list[Seen]
) -> bool:
    """Scenarios may have codes of their own where the labels are all that names an element."""
    variant, size = own.variant, counted[0].size
    uses = (use for each in seen for column, use in each.columns.items() if column in columns)
    follows_data = any(size not in {s.size for s in use.selections} for use in uses)
    is_labelled = all(
        size in variant.sites.shapes.get(x, (size,)) for s in counted for x in s.sites
    )
    return follows_data and is_labelled and not variant.shared.relies_on_codes
