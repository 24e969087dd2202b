"""A table as text, cut to a length that one can read."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from sensitivity.columns import OK, STATUSES, VARIATIONAL, WITHHELD
from sensitivity.conclusions.priors import in_full
from sensitivity.results.choosing import evenly
from sensitivity.results.record import Record
from sensitivity.results.wording import listed, number

MOST_ROWS = 60
MOST_PRIORS = 24
LONGEST_LABEL = 64
# Where many constants change at once, each prior takes several lines to write.
FEW_PRIORS = 5
REMARK = "Remark"

Cells = dict[str, Callable[..., Any]]
"""For each heading, the function that takes a row and gives its cell."""


@dataclass(frozen=True)
class Table:
    """Cells are plain text, in one line or two. The first `labels` columns hold words.

    A table with no rows says why in its note.
    """

    caption: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    note: str = ""

    @property
    def title(self) -> str:
        return f"{self.caption} {self.note}".strip()

    @property
    def is_banded(self) -> bool:
        """Whether the first column is so long that it should run across, above each row."""
        return len(self.header) > 3 and any(len(row[0]) > LONGEST_LABEL for row in self.rows)

    @property
    def is_text(self) -> list[bool]:
        """Which columns hold words."""
        return [i < self.labels or heading == REMARK for i, heading in enumerate(self.header)]


def _remark(row: pd.Series) -> str:
    remarks = [VARIATIONAL] * (row.get("method") == VARIATIONAL)
    remarks += [row["status"]] * (row["status"] != OK)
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
    if len(rows) and (rows["status"] == WITHHELD).all():
        subject = re.split(r"[.:,] ", caption)[0].rstrip(".")
        sites = f" for {listed(rows['site'].unique())}" if "site" in rows else ""
        return Table(f"{subject}: not given{sites}", [], [], note=f"({rows['reason'].iloc[0]}).")
    records = [row for _, row in rows.iterrows()]
    cells = cells | ({REMARK: _remark} if any(map(_remark, records)) else {})
    body = [[str(cell(row)) for cell in cells.values()] for row in records]
    note = f"{len(rows):,} of {total:,} rows are shown; {file}.csv has them all."
    return Table(caption, list(cells), body, labels, note if total > len(rows) else "")


def is_crowded(record: Record) -> bool:
    """Whether the priors differ from the base in so many ways that few can be written out."""
    return len(record.settings) > MOST_PRIORS and len(record.changed(MOST_PRIORS)) > 2


def selection(record: Record, rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """The base, each scenario's first, some rows that are not ok, and an even spread of `by`."""
    count = FEW_PRIORS if is_crowded(record) else MOST_PRIORS
    if len(rows) > count:
        spread = evenly(rows.dropna(subset=by), by, max(count // 2, FEW_PRIORS))
        firsts, bad = rows.drop_duplicates("scenario"), rows[rows["status"] != OK]
        rows = rows[rows.index.isin(pd.concat([firsts.head(10), bad.head(3), spread]).index)]
    return rows


def worst_by_setting(rows: pd.DataFrame) -> pd.DataFrame:
    """For each setting, its row with the worst status."""
    ranks = rows["status"].astype(str).map(STATUSES.index)
    return rows.loc[ranks.groupby(rows["setting"]).idxmax()]


def prior_cell(record: Record) -> Cells:
    return {"Prior": lambda row: in_full(record, row["setting"])}


def words(*columns: str) -> Cells:
    return {column.capitalize(): lambda row, column=column: row[column] for column in columns}


def names(record: Record, **columns: str) -> Cells:
    """By heading, columns that hold names from the code."""
    return {
        heading: lambda row, column=column: record.display.titled(row[column])
        for heading, column in columns.items()
    }


def span_of(row: pd.Series) -> str:
    return f"{number(row['lower'])} to {number(row['upper'])}" if pd.notna(row["lower"]) else ""


def relative_error(row: pd.Series) -> str:
    """Of a Bayes factor, whose `mcse` is that of its logarithm."""
    return f"{100 * row['mcse']:.1f}%" if pd.notna(row["mcse"]) else ""
