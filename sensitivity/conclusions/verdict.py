"""The one sentence that answers the reviewer."""

from collections.abc import Iterator

from sensitivity.columns import FAILED, OK, UNRELIABLE
from sensitivity.conclusions import decisions, estimates, extent, models, priors
from sensitivity.results.focus import site_of
from sensitivity.results.record import Record
from sensitivity.results.wording import listed


def verdict(record: Record) -> str:
    """Of the decisions if there are any, and otherwise of the estimates and the Bayes factor."""
    base = record.tables["summary"].query("setting == 0")
    judged = base[base["quantity"].isin(record.selection.judged)]
    if len(judged) and judged["status"].isin([UNRELIABLE, FAILED]).all():
        reason = judged["reason"].iloc[0].rstrip(".")
        return f"There is no verdict, since the base posterior cannot be trusted: {reason}."
    outcomes = decisions.outcomes(record)
    if len(record.settings) == 1:
        said = "".join(f"; {clause}" for clause in decisions.clauses(record, outcomes))
        return f"Only the base prior was fitted, so nothing is known of robustness{said}."
    if not outcomes:
        return of_estimates(record, is_whole=True)
    marks = [mark for mark, _ in outcomes.values()]
    return _sentence(record, marks, [*decisions.clauses(record, outcomes)])


def of_estimates(record: Record, *, is_whole: bool = False) -> str:
    """`is_whole` if the estimates are all that the verdict is about."""
    judged = estimates.robustness(record)
    marks = [False if each.sensitive else None if each.is_unclear else True for each in judged]
    clauses = [*estimates.clauses(record, judged)]
    for mark, clause in [*(models.first_comparison(record) if is_whole else ()), *_gaps(record)]:
        marks.append(mark)
        clauses.append(clause)
    if is_whole:
        return _sentence(record, marks, clauses)
    return f"Over the same priors, {'; '.join(clauses)}."


def _gaps(record: Record) -> Iterator[tuple[None, str]]:
    """A prior that could not be fitted is no evidence of robustness, nor is one without the quantity."""
    summary = record.tables["summary"]
    rows = summary[summary["quantity"].isin(record.selection.judged)]
    if len(lost := rows.loc[rows["status"] != OK, "setting"].unique()):
        where = extent.only(record, lost) if len(lost) > 1 and lost[0] else ""
        example = f"under {'priors such as ' * (len(lost) > 1)}{priors.in_brief(record, lost[0])}"
        yield None, f"but that leaves out results that cannot be used, {where or example}"
    counts = rows["quantity"].astype(str).value_counts(sort=False)
    if len(absent := counts.index[counts < len(record.settings)]):
        names = listed(dict.fromkeys(record.display(site_of(name)) for name in absent), 4)
        yield None, f"some priors have no {names}"


def _sentence(record: Record, marks: list[bool | None], clauses: list[str]) -> str:
    many = len(marks) > 1
    if all(marks):
        opening = "The conclusions are robust" if many else "The conclusion is robust"
    elif False not in marks:
        opening = "Robustness is not fully settled"
    elif not many:
        opening = "The conclusion depends on the prior"
    else:
        opening = f"{'Some' if set(marks) != {False} else 'The'} conclusions depend on the prior"
    return f"{opening}: over {priors.span(record)}, {'; '.join(clauses)}."
