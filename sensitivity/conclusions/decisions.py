"""Under which priors each decision holds, and where it tips."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sensitivity.columns import FAILS, HOLDS, OK, UNDETERMINED
from sensitivity.conclusions import extent, flips, margins, priors
from sensitivity.conclusions.findings import SHOWN, Finding
from sensitivity.results.about import Criterion
from sensitivity.results.record import Record
from sensitivity.results.wording import listed, number, probability

MOST_CLAUSES = 5
# A run of this many times the effective sample size has a third of the error.
LONGER_RUN = 10
_OPPOSITE = {HOLDS: FAILS, FAILS: HOLDS}


def rule(record: Record, name: str) -> str:
    return record.display.within(record.about["decisions"][name])


def with_rule(record: Record, name: str) -> str:
    return f"{record.display(name)} ({rule(record, name)})"


def _criterion(record: Record, name: str) -> Criterion:
    # Results of earlier releases do not say what a rule's value is.
    unknown: Criterion = {"statistic": "", "threshold": np.nan, "is_ratio": False}
    return record.about.get("criteria", {}).get(name, unknown)


def is_compound(record: Record, name: str) -> bool:
    """Whether the rule has further conditions than the one whose value is shown."""
    return not _criterion(record, name).get("is_alone", True)


def written(record: Record, name: str, value: float) -> str:
    """A decision's value."""
    statistic = _criterion(record, name)["statistic"].removeprefix("averaged(")
    is_probability = statistic.startswith(("P(", "probability(")) and ") - " not in statistic
    return probability(value) if is_probability else number(value)


def rows_of(record: Record) -> dict[str, pd.DataFrame]:
    """Each decision's rows; none if they were not computed."""
    table = record.tables.get("decisions")
    names = () if table is None else record.about["decisions"]
    return {name: table[table["decision"] == name] for name in names if table is not None}


def _trusted_tips(record: Record, name: str) -> pd.DataFrame:
    return (rows := flips.tips(record, name))[rows["status"] == OK]


def _outcome(record: Record, name: str, rows: pd.DataFrame) -> tuple[bool | None, str]:
    """Whether the decision is robust, if that is known, and what to say after its name."""
    verdict, is_open = rows["verdict"].iloc[0], rows["verdict"] == UNDETERMINED
    if verdict == UNDETERMINED:
        others = [each for each in _OPPOSITE if (rows["verdict"] == each).any()]
        elsewhere = f", and {listed(others, last='or')} under other priors" * bool(others)
        return False if len(others) > 1 else None, f"is undetermined at the base{elsewhere}"
    if len(rows) == 1:
        return None, f"{verdict} under the base prior"
    verdicts = rows.set_index("setting")["verdict"].astype(str)
    if exceptions := flips.where(record, name, verdicts, _OPPOSITE[verdict]):
        return False, f"{verdict} at the base but {_OPPOSITE[verdict]} {exceptions}"
    for tip in flips.tips(record, name).head(1).itertuples():
        value = f"{record.display(tip.name)} = {record.written(tip.name, tip.value)}"
        return (
            None,
            f"{verdict} at the base but may change near {value}{flips.within(record, tip.scenario)}",
        )
    if not is_open.any():
        return True, f"{verdict} throughout"
    open_settings = rows.loc[is_open, "setting"]
    where = extent.only(record, open_settings)
    where = where or f"under priors such as {priors.in_brief(record, open_settings.iloc[0])}"
    return None, f"{verdict} wherever it could be settled, being undetermined {where}"


def outcomes(record: Record) -> dict[str, tuple[bool | None, str]]:
    return {name: _outcome(record, name, rows) for name, rows in rows_of(record).items()}


def clauses(record: Record, found: dict[str, tuple[bool | None, str]]) -> Iterator[str]:
    """The robust decisions, and then the others. Those with one outcome share a clause."""
    shared: dict[str, list[str]] = {}
    for name, (_, text) in sorted(found.items(), key=lambda item: not item[1][0]):
        shown = with_rule(record, name) if len(found) == 1 else record.display(name)
        shared.setdefault(text, []).append(shown)
    for text, names in list(shared.items())[:MOST_CLAUSES]:
        yield f"{listed(names)}{' each' * (len(names) > 1)} {text}"
    if rest := [name for names in list(shared.values())[MOST_CLAUSES:] for name in names]:
        yield f"for {listed(rest)}, see below"


def findings(record: Record) -> list[Finding]:
    found = []
    for name, rows in rows_of(record).items():
        base, values = rows.iloc[0], rows.loc[rows["status"] == OK, "value"]
        verb = "is undetermined" if base["verdict"] == UNDETERMINED else base["verdict"]
        text = f"{with_rule(record, name)} {verb} under the base prior"
        if base["status"] == OK:
            whose = "its first condition's" if is_compound(record, name) else "the"
            text += f", where {whose} value is {written(record, name, base['value'])}"
        if len(values) > 1:
            low, high = (written(record, name, end) for end in (values.min(), values.max()))
            text += (
                f"; over the priors it {f'runs from {low} to' if low != high else 'stays'} {high}"
            )
        details = *tipping(record, name), *_nearest(record, name), *_open(record, name, rows)
        found.append(Finding(f"{text}.", details))
    return found


def tipping(record: Record, decision: str) -> Iterator[str]:
    for row in _trusted_tips(record, decision).head(SHOWN).itertuples():
        at, low, high = (record.written(row.name, x) for x in (row.value, row.lower, row.upper))
        value = f"{record.display(row.name)} = {at}"
        prior = priors.at(record, {row.name: row.value}) if row.scenario == "base" else value
        yield (
            f"It tips at {record.display.amount(row.name, value)} (95% Monte Carlo interval {low} to "
            f"{high}){flips.within(record, row.scenario)}{f', that is, {prior}' * (prior != value)}: "
            f"it {row.below} below and {row.above} above.{margins.at_tipping_point(record, row)}"
        )


def _nearest(record: Record, decision: str) -> Iterator[str]:
    tips = _trusted_tips(record, decision)
    for moved, prior in flips.nearest(record, decision):
        # It adds nothing if one constant alone tips the decision at much the same value.
        is_known = np.isclose(tips["value"], tips["name"].map(moved).astype(float), 0.1)
        if len(moved) > 1 and not is_known.any():
            yield f"The nearest prior that overturns it has {prior}."


def _open(record: Record, name: str, rows: pd.DataFrame) -> Iterator[str]:
    """The priors under which there is no verdict, and what would give one."""

    def named(some: Any) -> str:
        return priors.in_brief(record, some["setting"].iloc[0]) + " and others" * (len(some) > 1)

    rows = rows[rows["verdict"] == UNDETERMINED]
    if len(close := rows[rows["status"] == OK]):
        value, error = close[["value", "mcse"]].iloc[0]
        what = f"the value, {written(record, name, value)} ± {number(error, 1)},"
        yield (
            f"It is undetermined under {named(close)}: "
            f"{'one of its conditions' if is_compound(record, name) else what} is too near its "
            "threshold for the Monte Carlo error. A longer run, such as "
            f"ess = {LONGER_RUN * record.about['run']['ess']}, may settle it"
            f"{', given a longer fit too' * ('given' in record.about)}."
        )
    if len(bad := rows[rows["status"] != OK]):
        yield f"It is undetermined under {named(bad)}: {bad['reason'].iloc[0].rstrip('.')}."
