"""A result with no observation in it. `docs/results.md` says what goes and what stays."""

import copy
import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from sensitivity.columns import DIAGNOSTICS, DISTANCES, ERRORS, ESTIMATES, WITHHELD
from sensitivity.results.about import About
from sensitivity.results.draws import UNTHINNED, Draws, DrawWriter, Slot
from sensitivity.results.record import Record
from sensitivity.results.storage import Contents, Slots

LEFT_OUT = "left out of this shared result"
CONSTANT = f"it is constant, so it may be an observation, and is {LEFT_OUT}"
# The other groups hold the data, simulations that were given the data, or its likelihood.
_GROUPS = ("posterior", "prior", "log_prior", *UNTHINNED.values())
_NUMBER = re.compile(r"(?<![\w.])-?((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?! by | values)(?![\w.])")


def without_observations(record: Record) -> Contents:
    if record.is_shared:
        return record.contents
    draws, slots, constants = _draws(record)
    tables = {name: table.copy() for name, table in record.tables.items()}
    if "checks" in tables:
        tables["checks"]["observed"] = np.nan
    summary = tables["summary"]
    _withhold(summary, constants)
    if (averaged := tables.get("averaged")) is not None:
        ours, blank = (
            pd.MultiIndex.from_frame(rows[["setting", "quantity"]])
            for rows in (averaged, summary[constants])
        )
        _withhold(averaged, ours.isin(blank))
    return record.settings, tables, _about(record.about), draws, slots


def _withhold(table: pd.DataFrame, rows: np.ndarray) -> None:
    table.loc[rows, table.columns.isin([*ESTIMATES, *ERRORS, *DIAGNOSTICS, *DISTANCES])] = np.nan
    for column, word in (("status", WITHHELD), ("reason", CONSTANT)):
        table[column] = table[column].astype(object).mask(rows, word).astype("category")


def _draws(record: Record) -> tuple[DrawWriter, Slots, np.ndarray]:
    """A copy of the harmless draws, and the summary's rows whose draws were blanked."""
    source, draws = record.stored_draws, DrawWriter()
    slots: Slots = {group: {} for group in _GROUPS if group in record.slots}
    blocks: dict[tuple[int, int], tuple[Slot, np.ndarray]] = {}
    summary = record.tables["summary"]
    is_single = ~summary["quantity"].str.endswith("]").to_numpy(bool)
    # A few thinned draws can all be equal, though the whole run's were not.
    varies = (summary["sd"] > 0).to_numpy()
    constants = np.zeros(len(summary), bool)
    with source.opened():
        for group, copied in slots.items():
            for setting, slot in record.slots[group].items():
                own = _rows_of(record, group, setting)[: slot.quantities]
                if (place := (slot.bits, slot.offset)) not in blocks:
                    is_exempt = varies[own] & group.endswith("posterior")
                    blocks[place] = _copy_block(source, slot, draws, is_single[own], is_exempt)
                block, is_blank = blocks[place]
                copied[setting] = (
                    draws.add_picks(block, source.picks(slot)) if slot.pick_count else block
                )
                if group == "posterior":
                    constants[own] = is_blank
    return draws, slots, constants


def _rows_of(record: Record, group: str, setting: int) -> np.ndarray:
    """The rows of the summary that name the first rows of a block."""
    span = record.summary_rows(setting) if group != "log_prior" else slice(0, 0)
    rows = np.arange(span.start, span.stop)
    return rows[record.unthinned_places(setting)] if group in UNTHINNED.values() else rows


def _copy_block(
    source: Draws, slot: Slot, target: DrawWriter, is_single: np.ndarray, is_exempt: np.ndarray
) -> tuple[Slot, np.ndarray]:
    """Blank the constant quantities, such as the known entries of an imputed vector.

    A single one that is 0 or 1 is taken for an event that never or always happens. The flags,
    given and returned, are for the first rows, which the summary names.
    """
    may_be_event, is_blank = np.ones((2, slot.quantities), bool)
    may_be_event[: len(is_single)], is_blank[: len(is_exempt)] = is_single, ~is_exempt
    copies, done = [], 0
    for piece in slot.pieces():
        values, rows = source.block(piece), slice(done, done + piece.quantities)
        first = values[:, :1]
        is_event = ((first == 0) | (first == 1))[:, 0] & may_be_event[rows]
        is_blank[rows] &= (values == first).all(1) & ~is_event
        copies.append(target.add(np.where(is_blank[rows, None], np.nan, values)))
        done = rows.stop
    return copies[0]._replace(quantities=slot.quantities), is_blank[: len(is_single)]


def _about(about: About) -> About:
    mask, about = _masker(about), copy.deepcopy(about)
    for scenario in about["scenarios"].values():
        templates = scenario.get("templates", {})
        for texts in (scenario["priors"], scenario["written"], templates, scenario["likelihood"]):
            texts.update({site: mask(text) for site, text in texts.items()})
    if about["automatic"]:
        about["automatic"]["block"] = re.sub(
            r'"\w+\(.*\)"', lambda prior: mask(prior[0]), about["automatic"]["block"]
        )
    sizes = {name: re.match(r"[\d, by]+ values", text) for name, text in about["data"].items()}
    return {
        **about,
        "shared": True,
        "data": {name: size[0] if size else LEFT_OUT for name, size in sizes.items()},
        # Data may be typed into a model, notes quote priors and levels, and a hash confirms a guess.
        "sources": [],
        "is_source_whole": False,
        "notes": [],
        "hashes": {},
        "groups": {group: each for group, each in about["groups"].items() if group in _GROUPS},
    }


def _masker(about: About) -> Callable[[str], str]:
    """Hides the numbers in a printed prior that the author did not type: they may be data."""
    scenarios = () if about["automatic"] else about["scenarios"].values()
    # PyMC and Bambi write a model out themselves, with numbers that may come from its data.
    code = (text for text in about["sources"] if "pymc" not in about["versions"] or "~" not in text)
    typed = [*code, *(text for each in scenarios for text in each["written"].values())]
    typed += ["0, 1", *(str(axis["base"]) for axis in about["axes"].values())]
    known = {f"{float(number):.6g}" for text in typed for number in _NUMBER.findall(text)}

    def mask(text: str) -> str:
        # Even a vector of known numbers may be a column of the data.
        text = re.sub(r"(?<!\w)\[[^\[\]]*,[^\[\]]*\]", "…", text)
        return _NUMBER.sub(lambda x: x[0] if f"{float(x[1]):.6g}" in known else "…", text)

    return mask
