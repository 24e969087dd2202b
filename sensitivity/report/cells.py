"""Round numbers for a reader, and cut a table to a length that one can read."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from sensitivity.columns import GIVEN, OK, SAMPLED
from sensitivity.plots.choosing import evenly
from sensitivity.results.record import number

MOST_ROWS = 60
REMARK = "Remark"

Cells = dict[str, Callable[..., Any]]
"""For each heading, the function that takes a row and gives its cell."""


@dataclass(frozen=True)
class Table:
    """Cells are plain text. The first `labels` columns hold words, and the others numbers."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    note: str = ""

    @property
    def title(self) -> str:
        return f"{self.caption} {self.note}".strip()

    @property
    def is_text(self) -> list[bool]:
        """Which columns hold words."""
        return [i < self.labels or heading == REMARK for i, heading in enumerate(self.header)]


def fixed(value: float, scale: float) -> str:
    """Round to the second digit of `scale`, so that a column's digits line up and mean something."""
    if not (math.isfinite(value) and 1e-6 < scale < 1e7):
        return number(value)
    digits = max(0, 1 - math.floor(math.log10(scale)))
    return f"{round(value, digits) + 0.0:,.{digits}f}"


def _remark(row: pd.Series) -> str:
    method = row.get("method", SAMPLED)
    remarks = [method] * (method not in (GIVEN, SAMPLED)) + [row["status"]] * (row["status"] != OK)
    return ", ".join(remarks) + (f"{': ' * bool(remarks)}{row['reason']}" if row["reason"] else "")


def make_table(
    caption: str,
    rows: pd.DataFrame,
    cells: Cells,
    file: str,
    total: int = 0,
    labels: int = 1,
) -> Table:
    """Show `rows`, of the `total` in `file`. Remarks get a column if there are any."""
    records = [row for _, row in rows.iterrows()]
    cells = cells | ({REMARK: _remark} if any(map(_remark, records)) else {})
    body = [[str(cell(row)) for cell in cells.values()] for row in records]
    note = f"{len(rows):,} of {total:,} rows are shown; {file}.csv has them all."
    return Table(caption, list(cells), body, labels, note if total > len(rows) else "")


def selection(rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """The base, each scenario's first, some rows that are not ok, and an even spread of `by`."""
    if len(rows) <= MOST_ROWS:
        return rows
    spread = evenly(rows.dropna(subset=by), by, MOST_ROWS // 3)
    chosen = pd.concat(
        [rows.drop_duplicates("scenario").head(10), rows[rows["status"] != OK].head(3), spread]
    )
    return rows[rows.index.isin(chosen.index)]


def words(*columns: str) -> Cells:
    return {column.capitalize(): lambda row, column=column: row[column] for column in columns}


def span_of(row: pd.Series) -> str:
    return f"{number(row['lower'])} to {number(row['upper'])}" if pd.notna(row["lower"]) else ""
