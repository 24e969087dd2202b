"""Tell whether two results are of one run, from what they hold.

A stamp has a hash of the study and of each table. Judging by the numbers catches changes that no
description of a study shows, such as in a closure.
"""

import hashlib
import json

import numpy as np
import pandas as pd

from sensitivity.results.record import Record

Stamp = dict[str, str]

STUDY, SHARED = "study", "shared"
# These depend on how the run was started, or on how much of it was asked for.
_INCIDENTAL = (
    *("command", "device", "groups", "layouts", "labels", "layout_of", "simulation"),
    *("roles", "unthinned", "is_thinned"),
)
_SUMMARY_ONLY = {STUDY, "summary", "diagnostics"}


def stamp_of(record: Record) -> Stamp:
    about = {key: value for key, value in record.about.items() if key not in _INCIDENTAL}
    summary, tables = record.tables["summary"], dict(record.tables)
    # Unlike a reweighted setting, these get the same numbers with and without the evidence.
    firsts = summary["setting"].isin(record.settings.drop_duplicates("scenario")["setting"])
    study = _hashed(
        record.settings,
        summary[["quantity", "status"]],
        summary[firsts],
        text=json.dumps(about, sort_keys=True),
    )
    if (checks := tables.pop("checks", None)) is not None:
        # Checking one more setting adds to a run, and does not make it another.
        tables |= {f"checks of {setting}": rows for setting, rows in checks.groupby("setting")}
    stamp = {STUDY: study} | {name: _hashed(table) for name, table in tables.items()}
    # A rerun then replaces a result.nc of the first release, which has the pointwise likelihood.
    terms = record.about.get("groups", {}).get("log_likelihood", {}).get("0", {})
    stamp |= {f"log likelihood of {name}": "" for name in terms}
    return stamp | ({SHARED: ""} if record.is_shared else {})


def is_lighter(stamp: Stamp, other: Stamp) -> bool:
    """Whether the first is of a summary alone, and the other of more."""
    return stamp.keys() <= _SUMMARY_ONLY < other.keys()


def are_one_run(new: Stamp, old: Stamp) -> bool:
    """A summary alone counts as part of the study's full result, which it matches within error."""
    compared = set() if is_lighter(new, old) else new.keys() & old.keys()
    return all(new[key] == old.get(key) for key in {STUDY, *compared})


def _hashed(*tables: pd.DataFrame, text: str = "") -> str:
    """The same before and after a table is stored, which may change the types of its columns."""
    hashed = hashlib.sha256(text.encode())
    for name, column in (item for table in tables for item in table.items()):
        values, labels = (column, []) if column.dtype.kind in "iuf" else pd.factorize(column)
        words = [x if isinstance(x, str) else float(x) for x in (name, *labels)]
        hashed.update(json.dumps(words).encode())
        hashed.update(np.ascontiguousarray(values, float).data)
    return hashed.hexdigest()[:32]
