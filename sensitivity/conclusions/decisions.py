"""Under which priors each decision holds, and where it tips."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sensitivity.columns import FAILS, HOLDS, OK, UNDETERMINED
from sensitivity.conclusions import extent, margins, priors
from sensitivity.conclusions.findings import SHOWN, Finding, ok_rows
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


def _statistic(record: Record, name: str) -> str:
    # Results of earlier releases do not say what a rule's value is.
    known = record.about.get("criteria", {}).get(name)
    return known["statistic"] if known else "its value"


def written(record: Record, name: str, value: float) -> str:
    """A decision's value."""
    statistic = _statistic(record, name).removeprefix("averaged(")
    is_probability = statistic.startswith(("P(", "probability(")) and ") - " not in statistic
    return probability(value) if is_probability else number(value)


def rows_of(record: Record) -> dict[str, pd.DataFrame]:
    """Each decision's rows; none if they were not computed."""
    table = record.tables.get("decisions")
    names = () if table is None else record.about["decisions"]
    return {name: table[table["decision"] == name] for name in names if table is not None}


def _tips(record: Record, name: str) -> pd.DataFrame:
    if (rows := ok_rows(record, "tipping_points")) is None:
        return pd.DataFrame(columns=["scenario", "name", "value"], dtype=float)
    return rows[rows["decision"] == name].dropna(subset="value").astype({"scenario": str})


def _stretches(record: Record, tips: pd.DataFrame, verdict: str) -> Iterator[str]:
    """The stretches of each name, between its tipping points, that give a verdict."""
    for name, rows in tips.groupby("name", sort=False, observed=True):
        rows = rows.sort_values("value")
        ends = ["", *map(number, rows["value"]), ""]
        verdicts = [rows["below"].iloc[0], *rows["above"]]
        parts = [
            f"between {low} and {high}"
            if low and high
            else f"above {low}"
            if low
            else f"below {high}"
            for low, high, own in zip(ends, ends[1:], verdicts, strict=False)
            if own == verdict
        ]
        text = f"{extent.called(record, name)} is {listed(parts, last='or')}"
        yield from [record.display.amount(name, text)] * bool(parts)


def _exceptions(record: Record, name: str, rows: pd.DataFrame) -> str:
    """Where the verdict is the opposite of the base's, or nothing if it never is."""
    verdict = _OPPOSITE[rows["verdict"].iloc[0]]
    flipped, tips = rows.loc[rows["verdict"] == verdict, "setting"], _tips(record, name)
    own, parts, whole = tips[tips["scenario"] == "base"], [], []
    if stretches := list(_stretches(record, own, verdict)):
        parts.append(f"where {listed(stretches, SHOWN + 1, 'or')}")
    elif (record.settings["scenario"][flipped] == "base").any():
        where = extent.only(record, flipped)
        example = priors.in_brief(record, flipped.iloc[0])
        return f"under some priors, only {where}" if where else f"under priors such as {example}"
    for scenario, settings in record.settings.groupby("scenario", sort=False)["setting"]:
        is_flipped, shown = settings.isin(flipped), record.display(scenario)
        new = tips[(tips["scenario"] == scenario) & ~tips["name"].isin(own["name"])]
        if scenario == "base":
            continue
        if stretches := list(_stretches(record, new, verdict)):
            whole.append(f"{shown} (if {listed(stretches, SHOWN, 'or')})")
        elif is_flipped.iloc[0]:
            whole.append(shown)
        elif is_flipped.any() and not parts:
            whole.append(priors.in_brief(record, settings[is_flipped].iloc[0]))
    return ", and ".join(parts + [f"under {listed(whole, SHOWN + 1)}"] * bool(whole))


def _outcome(record: Record, name: str, rows: pd.DataFrame) -> tuple[bool | None, str]:
    """Whether the decision is robust, if that is known, and what to say after its name."""
    verdict, is_open = rows["verdict"].iloc[0], rows["verdict"] == UNDETERMINED
    if verdict == UNDETERMINED:
        others = [each for each in _OPPOSITE if (rows["verdict"] == each).any()]
        elsewhere = f", and {listed(others, last='or')} under other priors" * bool(others)
        return False if len(others) > 1 else None, f"is undetermined at the base{elsewhere}"
    if len(rows) == 1:
        return None, f"{verdict} under the base prior"
    if exceptions := _exceptions(record, name, rows):
        return False, f"{verdict} at the base but {_OPPOSITE[verdict]} {exceptions}"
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
            text += f", where the value is {written(record, name, base['value'])}"
        if len(values) > 1:
            low, high = (written(record, name, end) for end in (values.min(), values.max()))
            text += (
                f"; over the priors it {f'runs from {low} to' if low != high else 'stays'} {high}"
            )
        details = *tipping(record, name), *_nearest(record, name), *_open(record, name, rows)
        found.append(Finding(f"{text}.", details))
    return found


def _within(record: Record, scenario: str) -> str:
    return "" if scenario == "base" else f" in {record.display(scenario)}"


def tipping(record: Record, decision: str) -> Iterator[str]:
    for row in _tips(record, decision).head(SHOWN).itertuples():
        value = f"{record.display(row.name)} = {number(row.value)}"
        prior = priors.at(record, {row.name: row.value}) if row.scenario == "base" else value
        yield (
            f"It tips at {record.display.amount(row.name, value)} (95% Monte Carlo interval "
            f"{number(row.lower)} to {number(row.upper)}){_within(record, row.scenario)}"
            f"{f', that is, {prior}' * (prior != value)}: it {row.below} below and {row.above} "
            f"above.{margins.at_tipping_point(record, row)}"
        )


def _nearest(record: Record, decision: str) -> Iterator[str]:
    if (rows := ok_rows(record, "nearest_prior")) is None:
        return
    for _, row in rows[rows["decision"] == decision].dropna(subset="distance").head(1).iterrows():
        moved = {
            name: row[name]
            for name, axis in record.about["axes"].items()
            if pd.notna(row.get(name)) and number(row[name], 2) != number(axis["base"], 2)
        }
        # It adds nothing if one constant alone tips the decision at much the same value.
        tips = _tips(record, decision)
        is_known = np.isclose(tips["value"], tips["name"].astype(str).map(moved).astype(float), 0.1)
        if len(moved) > 1 and not is_known.any():
            values = (f"{record.display(name)} = {number(x)}" for name, x in moved.items())
            prior = priors.at(record, moved) if row["scenario"] == "base" else listed(values)
            within = _within(record, row["scenario"])
            yield f"The nearest prior that overturns it{within} has {prior}."


def _open(record: Record, name: str, rows: pd.DataFrame) -> Iterator[str]:
    """The priors under which there is no verdict, and what would give one."""

    def named(some: Any) -> str:
        return priors.in_brief(record, some["setting"].iloc[0]) + " and others" * (len(some) > 1)

    rows = rows[rows["verdict"] == UNDETERMINED]
    if len(close := rows[rows["status"] == OK]):
        first = close.iloc[0]
        yield (
            f"It is undetermined under {named(close)}: the value, "
            f"{written(record, name, first['value'])} ± {number(first['mcse'], 1)}, is too near its "
            "threshold for the Monte Carlo error. A longer run, such as "
            f"ess = {LONGER_RUN * record.about['run']['ess']}, may settle it"
            f"{', given a longer fit too' * ('given' in record.about)}."
        )
    if len(bad := rows[rows["status"] != OK]):
        yield f"It is undetermined under {named(bad)}: {bad['reason'].iloc[0].rstrip('.')}."
