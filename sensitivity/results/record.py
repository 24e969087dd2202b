"""What a finished study holds, and the ways to look things up in it."""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from priors.errors import StudyError, unknown
from sensitivity.columns import FAILED, OK, UNRELIABLE
from sensitivity.results.about import About
from sensitivity.results.draws import Draws, DrawWriter, by_site
from sensitivity.results.storage import Contents, Slots

DEFAULT_FOCUS = 4
MOST_NAMED = 5
MOST_LISTED = 12

Which = int | str | Mapping[str, Any]
"""A setting: its number, a scenario's name, or some of its values."""


class Record:
    """The stored side of a result. Plots, the closing answer and the report read this."""

    def __init__(
        self,
        settings: pd.DataFrame,
        tables: dict[str, pd.DataFrame],
        about: About,
        draws: Draws,
        slots: Slots,
    ) -> None:
        self.settings = _plain(settings)
        """One row for each setting: its number, its scenario and the varied values."""
        self.about = about
        """The study's title, options, priors, notes, device and library versions."""
        self.tables, self.stored_draws, self.slots = tables, draws, slots
        self.unsaved: dict[tuple[str, int], dict[str, np.ndarray]] = {}
        """Arrays that would give the data away, by group and setting. No file gets them."""

    @property
    def contents(self) -> Contents:
        return self.settings, self.tables, self.about, self.stored_draws, self.slots

    @property
    def is_shared(self) -> bool:
        """Whether the observations have been taken out."""
        return bool(self.about.get("shared"))

    @property
    def is_alone(self) -> bool:
        """Whether the study had draws, and no model."""
        return "given" in self.about and self.about["given"]["is_alone"]

    @property
    def varied(self) -> list[str]:
        return list(self.about["axes"])

    @property
    def centre(self) -> str:
        """The column that goes with the interval."""
        return "mode" if self.about["run"]["interval"] == "hdi" else "median"

    @property
    def interval_name(self) -> str:
        run = self.about["run"]
        kind = "highest-density" if run["interval"] == "hdi" else "equal-tailed"
        return f"{100 * run['mass']:g}% {kind} interval"

    @cached_property
    def quantities(self) -> list[str]:
        return list(self.tables["summary"]["quantity"].cat.categories)

    @cached_property
    def focus(self) -> list[str]:
        """The quantities to plot: the study's choice, or else those that moved most."""
        if self.about["focus"] or len(self.quantities) <= DEFAULT_FOCUS:
            return list(self.about["focus"] or self.quantities)
        summary = self.tables["summary"]
        moved = (
            summary["shift"].abs().where(summary["status"] == OK).groupby(summary["quantity"]).max()
        )
        return list(
            moved.fillna(0).sort_values(ascending=False, kind="stable").index[:DEFAULT_FOCUS]
        )

    def table(self, name: str, *, plain: bool = True) -> pd.DataFrame:
        """A table with its setting columns. Text is categorical unless `plain`."""
        if name not in self.tables:
            raise StudyError(f"This result has no {name} table. It has: {', '.join(self.tables)}.")
        return self.labelled(self.tables[name], plain=plain)

    def labelled(self, rows: pd.DataFrame, *, plain: bool = True) -> pd.DataFrame:
        """Put the setting columns in front of rows that have a setting's number."""
        if "setting" in rows:
            settings = self.settings if plain else self.settings.astype({"scenario": "category"})
            front = settings.take(rows["setting"].to_numpy()).reset_index(drop=True)
            own = rows.drop(columns="setting").reset_index(drop=True)
            # Only some studies have the tables of checks and LOO, so a name such as `se` is allowed.
            front = front.rename(columns={name: f"{name} (varied)" for name in own})
            rows = pd.concat([front, own], axis=1)
        return _plain(rows) if plain else rows

    def rows(self, quantity: str) -> pd.DataFrame:
        """One quantity's summary in every setting that has it, indexed by setting."""
        code_of, codes = self._quantity_codes
        own = self.tables["summary"].take(np.flatnonzero(codes == code_of[self.spelt(quantity)]))
        return self.labelled(own).set_index("setting", drop=False).rename_axis(None)

    def spelt(self, quantity: str) -> str:
        """The quantity's name as the tables write it."""
        known = self._quantity_codes[0]
        name = quantity if quantity in known else re.sub(r"\s*,\s*", ", ", quantity)
        if name not in known:
            raise unknown("quantity", quantity, self.quantities)
        return name

    def check_setting(self, setting: int) -> None:
        if setting not in range(len(self.settings)):
            raise StudyError(
                f"There is no setting {setting!r}: they run from 0 to {len(self.settings) - 1}."
            )

    def find(self, which: Which) -> int:
        """The number of a setting: of a scenario's first, or of the one with some values.

        A dict may name a `scenario` too. What it leaves out is as in that scenario's first setting.
        Numbers need only the digits that the result prints.
        """
        if not isinstance(which, str | Mapping):
            self.check_setting(which)
            return int(which)
        wanted = {"scenario": which} if isinstance(which, str) else dict(which)
        scenario, rows = wanted.pop("scenario", "base"), self.settings
        if (rows := rows[rows["scenario"] == scenario]).empty:
            raise unknown("scenario", str(scenario), self.settings["scenario"].unique())
        for name in wanted.keys() - set(self.varied):
            raise unknown("varied name", str(name), self.varied)
        first = rows.iloc[0]
        for name, value in wanted.items():
            is_exact, known = rows[name] == value, rows[name].dropna()
            rows = rows[is_exact if is_exact.any() else rows[name].map(number) == number(value)]
            if rows.empty:
                listed = ", ".join(map(number, known.unique()[:MOST_LISTED]))
                more = ", …" * (known.nunique() > MOST_LISTED)
                raise StudyError(
                    f"No such setting in '{scenario}' has {name} = {value}. "
                    + (
                        f"Its values are {listed}{more}."
                        if listed
                        else "It does not use that name."
                    )
                )
        others = [name for name in self.varied if name not in wanted and pd.notna(first[name])]
        usual = rows[(rows[others] == first[others]).all(axis=1)]
        if len(rows := usual if len(usual) else rows) > 1:
            raise StudyError(
                f"{len(rows):,} settings match {wanted}. Give more names or digits, or a number."
            )
        return int(rows["setting"].iloc[0])

    def quantities_of(self, setting: int) -> list[str]:
        return list(self.tables["summary"]["quantity"].array[self.summary_rows(setting)])

    def summary_rows(self, setting: int) -> slice:
        self.check_setting(setting)
        return slice(*self._summary_starts[setting : setting + 2])

    @cached_property
    def _summary_starts(self) -> list[int]:
        settings = self.tables["summary"]["setting"].to_numpy()
        return list(settings.searchsorted(np.arange(len(self.settings) + 1)).tolist())

    @cached_property
    def _quantity_codes(self) -> tuple[dict[str, int], np.ndarray]:
        """The code of each quantity, and that of each row of the summary."""
        codes = {name: code for code, name in enumerate(self.quantities)}
        return codes, self.tables["summary"]["quantity"].array.codes

    def draws(self, quantity: str, setting: Which = 0, group: str = "posterior") -> np.ndarray:
        """One quantity's draws with axes (chain, draw).

        A reweighted setting's are resampled, and most of a large sweep's are thinned.
        """
        setting = self.find(setting)
        rows, (code_of, codes) = self.summary_rows(setting), self._quantity_codes
        places = np.flatnonzero(codes[rows] == code_of[self.spelt(quantity)])
        if not len(places) or setting not in self.slots.get(group, ()):
            raise StudyError(f"Setting {setting} has no {group} draws of '{quantity}'.")
        return self.stored_draws.read(self.slots[group][setting], int(places[0]))

    def group(self, group: str, setting: int) -> dict[str, np.ndarray]:
        """A setting's stored arrays, by name, with the draws along their first axis."""
        if (group, setting) in self.unsaved:
            return self.unsaved[group, setting]
        if (slot := self.slots.get(group, {}).get(setting)) is None:
            return {}
        about, values = self.about, self.stored_draws.read(slot).reshape(slot.quantities, -1)
        layout = (
            about["layouts"][about["layout_of"][setting]]
            if group == "posterior"
            else about["groups"][group][str(setting)]
        )
        return by_site(values, layout)

    def add_group(self, group: str, setting: int, arrays: dict[str, np.ndarray]) -> None:
        """Store arrays as `group` returns them. Only a result that is being made can take more."""
        if arrays:
            assert isinstance(self.stored_draws, DrawWriter)
            # Blocks that are added one after another lie together, so nothing need be copied.
            blocks = (np.asarray(a, float).reshape(len(a), -1).T for a in arrays.values())
            slots = [self.stored_draws.add(block) for block in blocks]
            whole = slots[0]._replace(quantities=sum(slot.quantities for slot in slots))
            self.slots.setdefault(group, {})[setting] = whole
            self.about["groups"].setdefault(group, {})[str(setting)] = {
                k: list(a.shape[1:]) for k, a in arrays.items()
            }

    def label(self, setting: int, *, short: bool = False) -> str:
        """Name a setting for a reader. `short` leaves out the values that are the base's."""
        row, axes = self.settings.iloc[setting], self.about["axes"]
        shown = [n for n in axes if pd.notna(row[n]) and not (short and row[n] == axes[n]["base"])]
        values = ", ".join(f"{name} = {number(row[name])}" for name in shown)
        if len(shown) > MOST_NAMED:
            values = f"setting {setting}" if setting else ""
        scenario = row["scenario"] if setting == 0 or row["scenario"] != "base" else ""
        return f"{scenario} ({values})" if scenario and values else str(scenario or values)


def number(value: Any, digits: int = 3) -> str:
    """Write a value for a reader: a few significant digits, and no exponent where none is needed."""
    if isinstance(value, str | bool | np.bool_):
        return str(value)
    if pd.isna(value):
        return ""
    return (
        f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e6 else f"{value + 0.0:.{digits}g}"
    )


def ratio(log: float) -> str:
    """Write a Bayes factor from its logarithm, since the factor may be beyond any float."""
    return f"exp({log:.0f})" if abs(log) >= 700 else number(math.exp(log))


def count_bad(table: pd.DataFrame) -> int:
    """How many rows are unreliable or failed."""
    return int(table["status"].isin([UNRELIABLE, FAILED]).sum())


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """Undo the categorical columns, which save memory but surprise in a groupby or a comparison."""
    text = {name: column for name, column in table.items() if column.dtype.kind not in "iufb"}
    plain = {
        name: pd.Series(np.asarray(column, object), table.index).infer_objects()
        for name, column in text.items()
    }
    return table.assign(**plain)
