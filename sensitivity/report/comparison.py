"""The one table for a paper: by prior, the estimates, each decision's value and the Bayes factor."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from sensitivity.columns import OK, WITHHELD
from sensitivity.conclusions import decisions
from sensitivity.conclusions.estimates import estimate_column, is_event, movers, scale_of, title
from sensitivity.conclusions.models import main_comparisons
from sensitivity.conclusions.priors import in_full
from sensitivity.report.cells import (
    MOST_PRIORS,
    Cells,
    Table,
    is_crowded,
    make_table,
    prior_cell,
    worst_by_setting,
)
from sensitivity.results.choosing import evenly, others_at_base
from sensitivity.results.record import Record, by_setting
from sensitivity.results.wording import fixed, probability, ratio

_FRAME = ("setting", "prior", "quantity", "estimate", "lower", "upper")
_TRUST = ["setting", "status", "reason"]


class _Factor(NamedTuple):
    heading: str
    rows: pd.DataFrame


class Comparison:
    """Each of its tables is indexed by setting."""

    def __init__(
        self,
        record: Record,
        quantities: Sequence[str] = (),
        settings: Sequence[int] | None = None,
    ) -> None:
        self.record = record
        self.estimates = {name: self._estimates(name) for name in quantities or record.focus}
        self.decisions = {k: by_setting(rows) for k, rows in decisions.rows_of(record).items()}
        self.factor = self._factor()
        self._is_chosen = settings is None and len(record.settings) > MOST_PRIORS
        self.settings = list(dict.fromkeys(self._telling() if settings is None else settings))

    def _estimates(self, quantity: str) -> pd.DataFrame:
        rows = self.record.rows(quantity)
        return rows.assign(value=rows[estimate_column(self.record, rows)])

    def _factor(self) -> _Factor | None:
        """The first Bayes factor, unless it is undefined."""
        for top, bottom in main_comparisons(self.record)[:1]:
            table = self.record.tables["bayes_factors"]
            rows = table[(table["numerator"] == top) & (table["denominator"] == bottom)]
            if (rows["status"] != WITHHELD)[rows["setting"] > 0].any() or (
                self.record.about["hypotheses"] and (rows["status"] == OK).any()
            ):
                sides = f"{self.record.display(top)} over {self.record.display(bottom)}"
                sides = sides if self.record.about["hypotheses"] else "this prior over the base"
                return _Factor(sides, by_setting(rows.assign(value=rows["log_bf"])))
        return None

    def _columns(self) -> list[pd.DataFrame]:
        factors = [self.factor.rows] if self.factor else []
        return [*self.decisions.values(), *self.estimates.values(), *factors]

    def _telling(self) -> list[int]:
        """All the priors, or the scenarios, the extremes of each column, and each name's range."""
        record = self.record
        chosen = table = record.settings
        if self._is_chosen:
            moving = movers(record) or set(record.focus[:1])
            columns = [*self.decisions.values()]
            columns += [rows for name, rows in self.estimates.items() if name in moving]
            columns += [self.factor.rows] if self.factor and record.about["hypotheses"] else []
            parts = [table.drop_duplicates("scenario").head(MOST_PRIORS // 2)]
            parts += [evenly(rows[rows["status"] == OK], "value", 2) for rows in columns]
            parts += [rows[rows["status"] != OK].head(1) for rows in self.estimates.values()]
            for name in () if is_crowded(record) else record.varied:
                line = others_at_base(record, table[table["scenario"] == "base"], [name])
                parts.append(evenly(line.dropna(subset=name), name, 5))
            chosen = table.loc[pd.concat(part["setting"] for part in parts).unique()[:MOST_PRIORS]]
        # The base leads. Then come the priors that change one name, by name and value.
        order = {name: place for place, name in enumerate(record.about["scenarios"])}
        places = {name: place for place, name in enumerate(record.varied)}

        def key(setting: int) -> tuple[object, ...]:
            changed = record.changed(setting)
            first = [(isinstance(x, str), x) for x in (table.at[setting, name] for name in changed)]
            return (
                order[table.at[setting, "scenario"]],
                len(changed),
                [*map(places.get, changed)],
                first,
            )

        return [0, *sorted(set(chosen["setting"]) - {0}, key=key)]

    def as_frame(self) -> pd.DataFrame:
        """A row for each prior and quantity, with numbers as numbers."""
        frames = [
            rows.loc[rows.index.intersection(self.settings)] for rows in self.estimates.values()
        ]
        rows = pd.concat(frames, ignore_index=True)
        rows = rows.sort_values(
            "setting", key=lambda own: own.map(self.settings.index), kind="stable"
        )
        rows = rows.assign(
            prior=[in_full(self.record, setting) for setting in rows["setting"]],
            estimate=rows["value"],
        )
        frame = rows[list(_FRAME)].reset_index(drop=True)
        settings = frame["setting"]
        for name, own in self.decisions.items():
            is_taken = name in (*_FRAME, "bf", "bf_of", *_TRUST)
            frame[name + " (decision)" * is_taken] = settings.map(own["value"])
            frame[f"{name} verdict"] = settings.map(own["verdict"].astype(str))
        if self.factor:
            frame["bf"], frame["bf_of"] = settings.map(self.factor.rows["bf"]), self.factor.heading
        trust = self._trust()
        return frame.assign(**{each: settings.map(trust[each]) for each in _TRUST[1:]})

    def _trust(self) -> pd.DataFrame:
        """The worst status among each prior's numbers. A remark on a good row is left out."""
        parts = [
            rows.loc[rows.index.intersection(self.settings), _TRUST] for rows in self._columns()
        ]
        rows = pd.concat([part.astype({"status": str, "reason": str}) for part in parts])
        rows = by_setting(worst_by_setting(rows.reset_index(drop=True))).reindex(self.settings)
        rows = rows.assign(setting=self.settings, status=rows["status"].fillna(OK))
        return rows.assign(reason=rows["reason"].where(rows["status"] != OK, ""))

    def as_table(self) -> Table:
        record, cells = self.record, prior_cell(self.record)
        gap = "\n" if len(self._columns()) > 3 else " "

        def add(heading: str, rows: pd.DataFrame, write: Callable[[pd.Series], str]) -> Cells:
            def cell(row: pd.Series) -> str:
                own = rows.loc[row["setting"]] if row["setting"] in rows.index else None
                return "" if own is None or pd.isna(own["value"]) else write(own)

            return {heading + " " * (heading in cells): cell}

        for name, rows in self.estimates.items():
            cells |= add(title(record, name), rows, _interval(rows, gap))
        for name, rows in self.decisions.items():
            cells |= add(record.display(name), rows, _decision(record, name, gap))
        if self.factor:
            cells |= add("Bayes factor", self.factor.rows, lambda row: ratio(row["value"]))
        # A number that is withheld leaves a blank, and takes nothing from those beside it.
        rows = self._trust().replace({"status": {WITHHELD: OK}})
        return make_table(self._caption(), rows, cells, "summary")

    def _caption(self) -> str:
        record = self.record
        sentences = [f"The posterior {record.centre} ({record.interval_name}) under each prior."]
        if self._is_chosen:
            sentences.append(
                f"Of the {len(record.settings):,} priors, the base and those with the most extreme "
                "results are shown."
            )
        if self.decisions:
            rules = (f"{record.display(k)}, {decisions.rule(record, k)}" for k in self.decisions)
            sentences.append(f"Each decision has its value and verdict: {'; '.join(rules)}.")
        if any(decisions.is_compound(record, name) for name in self.decisions):
            sentences.append("A rule of several conditions has the value of its first.")
        if self.factor:
            sentences.append(f"The Bayes factor is of {self.factor.heading}.")
        return " ".join(sentences)


def _interval(rows: pd.DataFrame, gap: str) -> Callable[[pd.Series], str]:
    if is_event(rows):
        return lambda row: probability(row["value"])
    scale = scale_of(rows.iloc[0])

    def write(row: pd.Series) -> str:
        value, lower, upper = (fixed(row[each], scale) for each in ("value", "lower", "upper"))
        return f"{value}{gap}({lower} to {upper})"

    return write


def _decision(record: Record, name: str, gap: str) -> Callable[[pd.Series], str]:
    return lambda row: f"{decisions.written(record, name, row['value'])}{gap}({row['verdict']})"
