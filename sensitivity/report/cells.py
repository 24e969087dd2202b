"""Round numbers for a reader, and cut a table to a length that one can read."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sensitivity.columns import OK, SAMPLED
from sensitivity.results.record import Record, number

MOST_ROWS = 60


@dataclass(frozen=True)
class Table:
    """Cells are plain text. The first `labels` columns hold words, and the others numbers."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    note: str = ""


def interval_name(record: Record) -> str:
    run = record.about["run"]
    return (
        f"{100 * run['mass']:g}% "
        f"{'highest-density' if run['interval'] == 'hdi' else 'equal-tailed'} interval"
    )


def fixed(value: float, scale: float) -> str:
    """Round to the second digit of `scale`, so that a column's digits line up and mean something."""
    if not (math.isfinite(value) and 1e-6 < scale < 1e7):
        return number(value)
    digits = max(0, 1 - math.floor(math.log10(scale)))
    return f"{round(value, digits) + 0.0:,.{digits}f}"


def _remark(row: pd.Series) -> str:
    method = row.get("method", SAMPLED)
    remarks = [method] * (method != SAMPLED) + [row["status"]] * (row["status"] != OK)
    return ", ".join(remarks) + (f"{': ' * bool(remarks)}{row['reason']}" if row["reason"] else "")


def make_table(
    caption: str,
    rows: pd.DataFrame,
    cells: dict,
    file: str,
    total: int | None = None,
    labels: int = 1,
) -> Table:
    """`cells` maps each heading to a function of a row. Remarks get a column if there are any."""
    records = [row for _, row in rows.iterrows()]
    cells = cells | ({"Remark": _remark} if any(map(_remark, records)) else {})
    note = (
        f"{len(rows):,} of {total:,} rows are shown; {file}.csv has them all."
        if (total or 0) > len(rows)
        else ""
    )
    return Table(
        caption,
        list(cells),
        [[str(cell(row)) for cell in cells.values()] for row in records],
        labels,
        note,
    )


def selection(rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """The base, each scenario's first, some rows that are not ok, and an even spread of `by`."""
    if len(rows) <= MOST_ROWS:
        return rows
    ordered = rows.dropna(subset=by).sort_values(by)
    spread = ordered.iloc[
        np.linspace(0, len(ordered) - 1, min(len(ordered), MOST_ROWS // 3)).round().astype(int)
    ]
    chosen = pd.concat(
        [rows.drop_duplicates("scenario").head(10), rows[rows["status"] != OK].head(3), spread]
    )
    return rows[rows.index.isin(chosen.index)]


def words(*columns: str) -> dict:
    return {column.capitalize(): lambda row, column=column: row[column] for column in columns}


def span_of(row: pd.Series) -> str:
    return f"{number(row['lower'])} to {number(row['upper'])}" if pd.notna(row["lower"]) else ""
