"""The parts that the answer is made of."""

from dataclasses import dataclass

import pandas as pd

from sensitivity.columns import OK
from sensitivity.results.record import Record

SHOWN = 3


@dataclass(frozen=True)
class Finding:
    """A sentence, and details under it."""

    text: str
    details: tuple[str, ...] = ()


def ok_rows(record: Record, name: str) -> pd.DataFrame | None:
    """A table's rows that are ok; None if there are none, or no such table."""
    table = record.tables.get(name)
    rows = None if table is None else table[table["status"] == OK]
    return None if rows is None or rows.empty else rows
