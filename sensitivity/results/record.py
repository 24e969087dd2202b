"""What a finished study holds, and the ways to look things up in it."""

import re
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from priors.errors import StudyError, unknown
from sensitivity.columns import FAILED, UNRELIABLE
from sensitivity.results.about import About
from sensitivity.results.display import Display
from sensitivity.results.draws import UNTHINNED, Draws, DrawWriter, Slot, by_site
from sensitivity.results.focus import Selection, select
from sensitivity.results.storage import Contents, Slots
from sensitivity.results.wording import number

MOST_NAMED = 3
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
    def selection(self) -> Selection:
        return select(self.about, self.tables["summary"])

    @property
    def focus(self) -> list[str]:
        """The quantities to plot: the study's choice, or else the main population-level ones."""
        return self.selection.focus

    @cached_property
    def display(self) -> Display:
        return Display(self.about)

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
        return by_setting(self.labelled(own))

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
        return find_setting(self.settings, self.varied, which)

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
        return self.stored_draws.read(self.slot_of(quantity, self.find(setting), group), 0)

    def slot_of(self, quantity: str, setting: int, group: str = "posterior") -> Slot:
        """Where the most draws of one quantity are."""
        rows, (code_of, codes) = self.summary_rows(setting), self._quantity_codes
        places = np.flatnonzero(codes[rows] == code_of[self.spelt(quantity)]).tolist()
        slot = self.slots.get(group, {}).get(setting)
        if not places or slot is None or places[0] >= slot.quantities:
            is_spared = not places and self.spelt(quantity) in self.quantities_of(0)
            remedy = " If it is summarised at the base only, name it in focus." * is_spared
            raise StudyError(f"Setting {setting} has no {group} draws of '{quantity}'.{remedy}")
        place, longer = places[0], self.slots.get(UNTHINNED.get(group, ""), {}).get(setting)
        if longer and place in (unthinned := self.unthinned_places(setting)):
            slot, place = longer, unthinned.index(place)
        return slot.rows(place, place + 1)

    def unthinned_places(self, setting: int) -> list[int]:
        """Which of a setting's rows of the summary have their draws in an unthinned group too."""
        code_of, codes = self._quantity_codes
        wanted = [code_of[name] for name in self.about.get("unthinned", ())]
        return list(np.flatnonzero(np.isin(codes[self.summary_rows(setting)], wanted)).tolist())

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

    def written(self, name: str, value: Any) -> str:
        """A value of a varied name, with more digits where its range is narrow beside its size."""
        return number(value, self._digits.get(name, 3))

    @cached_property
    def _digits(self) -> dict[str, int]:
        numbers = self.settings[self.varied].select_dtypes("number")
        narrowness = (numbers.abs().max() / (numbers.max() - numbers.min())).dropna()
        return {name: 3 + int(np.log10(x)) for name, x in narrowness.items() if 1 < x < 1e12}

    def changed(self, setting: int) -> list[str]:
        """The varied names whose values are not the base's."""
        row, base = self.settings.iloc[setting], self.settings.iloc[0]
        return [name for name in self.varied if pd.notna(row[name]) and row[name] != base[name]]

    def label(self, setting: int, *, short: bool = False) -> str:
        """Name a setting by its values, as in a legend. `short` leaves out those of the base."""
        row = self.settings.iloc[setting]
        used = [name for name in self.varied if pd.notna(row[name])]
        names = self.changed(setting) if short or len(used) > MOST_NAMED else used
        values = ", ".join(
            f"{self.display(name)} = {self.written(name, row[name])}" for name in names
        )
        is_named = setting == 0 or row["scenario"] != "base"
        scenario = self.display(row["scenario"]) * is_named
        return f"{scenario} ({values})" if scenario and values else scenario or values


def _closest(values: pd.Series, value: Any) -> pd.Series:
    """Which values agree with it to the most digits, and to three at least."""
    agrees = values == value
    for digits in range(9, 2, -1):
        if not agrees.any():
            agrees = values.map(partial(number, digits=digits)) == number(value, digits)
    return agrees


def find_setting(settings: pd.DataFrame, varied: list[str], which: str | Mapping[str, Any]) -> int:
    """`Record.find`, for any table of settings."""
    wanted = {"scenario": which} if isinstance(which, str) else dict(which)
    scenario, rows = wanted.pop("scenario", "base"), settings
    if (rows := rows[rows["scenario"] == scenario]).empty:
        raise unknown("scenario", str(scenario), settings["scenario"].unique())
    for name in wanted.keys() - set(varied):
        raise unknown("varied name", str(name), varied)
    first = rows.iloc[0]
    for name, value in wanted.items():
        known, rows = rows[name].dropna(), rows[_closest(rows[name], value)]
        if rows.empty:
            listed = ", ".join(map(number, known.unique()[:MOST_LISTED]))
            more = ", …" * (known.nunique() > MOST_LISTED)
            raise StudyError(
                f"No such setting in '{scenario}' has {name} = {value}. "
                + (f"Its values are {listed}{more}." if listed else "It does not use that name.")
            )
    others = [name for name in varied if name not in wanted and pd.notna(first[name])]
    usual = rows[(rows[others] == first[others]).all(axis=1)]
    if len(rows := usual if len(usual) else rows) > 1:
        raise StudyError(
            f"{len(rows):,} settings match {wanted}. Give more names or digits, or a number."
        )
    return int(rows["setting"].iloc[0])


def by_setting(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows indexed by their setting's number, which stays a column too."""
    return rows.set_index("setting", drop=False).rename_axis(None)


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
