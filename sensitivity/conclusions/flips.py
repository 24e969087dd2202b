"""Where a decision's verdict is the opposite of the base's."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from sensitivity.columns import OK, UNDETERMINED
from sensitivity.conclusions import extent, priors
from sensitivity.conclusions.findings import SHOWN, ok_rows
from sensitivity.results.record import Record
from sensitivity.results.wording import listed


class _Stretch(NamedTuple):
    """Of one name, between tipping points."""

    name: str
    low: float
    high: float


def tips(record: Record, decision: str) -> pd.DataFrame:
    """All its tipping points, trusted or not."""
    if (table := record.tables.get("tipping_points")) is None:
        return pd.DataFrame(columns=["scenario", "name", "value", "status"], dtype=float)
    rows = table[table["decision"] == decision].dropna(subset="value")
    return rows.astype({"scenario": str, "name": str})


def within(record: Record, scenario: str) -> str:
    return "" if scenario == "base" else f" in {record.display(scenario)}"


def nearest(record: Record, decision: str) -> Iterator[tuple[dict[str, float], str]]:
    """The values that move in the nearest prior that overturns it, and a name for that prior."""
    if (rows := ok_rows(record, "nearest_prior")) is None:
        return
    for _, row in rows[rows["decision"] == decision].dropna(subset="distance").head(1).iterrows():
        moved = {
            name: row[name]
            for name, axis in record.about["axes"].items()
            if pd.notna(row.get(name))
            and record.written(name, row[name]) != record.written(name, axis["base"])
        }
        values = (
            f"{record.display(name)} = {record.written(name, x)}" for name, x in moved.items()
        )
        prior = priors.at(record, moved) if row["scenario"] == "base" else listed(values)
        yield moved, prior + within(record, row["scenario"])


def _stretches(found: pd.DataFrame, verdict: str) -> Iterator[_Stretch]:
    for name, rows in found.sort_values("value").groupby("name", sort=False):
        if (rows["status"] == OK).all():
            ends, verdicts = (
                [-np.inf, *rows["value"], np.inf],
                [rows["below"].iloc[0], *rows["above"]],
            )
            for low, high, own in zip(ends, ends[1:], verdicts, strict=False):
                yield from [_Stretch(name, low, high)] * (own == verdict)


def _inside(record: Record, stretches: list[_Stretch]) -> pd.Series:
    is_inside = pd.Series(False, record.settings.index)
    for name, low, high in stretches:
        is_inside |= record.settings[name].between(low, high)
    return is_inside


def _worded(record: Record, stretches: list[_Stretch]) -> str:
    parts: dict[str, list[str]] = {}
    for name, *ends in stretches:
        low, high = (record.written(name, end) if np.isfinite(end) else "" for end in ends)
        side = f"above {low}" if low else f"below {high}"
        parts.setdefault(name, []).append(f"between {low} and {high}" if low and high else side)
    texts = (
        record.display.amount(name, f"{extent.called(record, name)} is {listed(own, last='or')}")
        for name, own in parts.items()
    )
    return listed(texts, SHOWN + 1, "or")


def where(record: Record, decision: str, verdicts: pd.Series, opposite: str) -> str:
    """Words to follow the `opposite` verdict, or none if it is found nowhere. `verdicts` are by setting."""
    found, scenarios = tips(record, decision), record.settings["scenario"]
    is_flipped, is_settled = verdicts == opposite, verdicts != UNDETERMINED

    def of(scenario: str) -> tuple[str, pd.Series]:
        """A scenario's stretches in words, and the settings that lie in them."""
        stretches = list(_stretches(found[found["scenario"] == scenario], opposite))
        is_inside, text = _inside(record, stretches), _worded(record, stretches)
        is_partial = ((is_inside != is_flipped) & is_settled & (scenarios == scenario)).any()
        return text + " with the others at the base" * bool(text and is_partial), is_inside

    (text, is_told), others = of("base"), []
    if not text and (is_flipped & (scenarios == "base")).any():
        condition = extent.only(record, verdicts.index[is_flipped])
        example = priors.in_brief(record, is_flipped.idxmax())
        return (
            f"under some priors, only {condition}"
            if condition
            else f"under priors such as {example}"
        )
    for scenario in scenarios.unique():
        own, name = scenarios == scenario, record.display(scenario)
        is_new, (stretches, is_inside) = is_flipped & own & ~is_told, of(scenario)
        if not is_new.any():
            continue
        if is_flipped[own].all():
            others.append(name)
        elif scenario != "base" and stretches and not (is_new & ~is_inside).any():
            others.append(f"{name} (if {stretches})")
        else:
            others.append(
                "priors such as " * int(is_new.sum() > 1) + priors.in_brief(record, is_new.idxmax())
            )
    parts = [f"where {text}"] * bool(text) + [f"under {listed(others, SHOWN + 1)}"] * bool(others)
    return ", and ".join(parts or [f"under {prior}" for _, prior in nearest(record, decision)])
