"""Write a table as CSV, at full precision, with text that a spreadsheet will not run.

Arrow formats floats ten times faster than pandas does. Its own writer would quote every word, and
write 1.0 as 1, which reads back as an integer.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ROWS_AT_ONCE = 2**13
_THREADS = 4


def write_csv(table: pd.DataFrame, path: Path) -> None:
    columns = [_cells_of(column) for _, column in table.items()]

    def lines(start: int) -> pa.Buffer:
        cells = [column(slice(start, start + _ROWS_AT_ONCE)) for column in columns]
        rows = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
        return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0].as_buffer()

    starts = range(0, len(table), _ROWS_AT_ONCE)
    with path.open("wb") as file, ThreadPoolExecutor(_THREADS) as pool:
        file.write(f"{','.join(map(_as_text, table.columns))}\n".encode())
        # A few at a time, or a slow disk would leave all the text in memory.
        for first in range(0, len(starts), 2 * _THREADS):
            for text in pool.map(lines, starts[first : first + 2 * _THREADS]):
                file.writelines([text, b"\n"])


def _cells_of(column: pd.Series) -> Callable[[slice], pa.Array]:
    """A function from some rows to their cells, which are null where they are blank."""
    if column.dtype.kind in "iuf":
        values = column.to_numpy()
        return lambda rows: _numbers(values[rows])
    codes, labels = pd.factorize(column)
    texts = pa.array(map(_as_text, labels), pa.string())
    return lambda rows: texts.take(pa.array(codes[rows], mask=codes[rows] < 0))


def _numbers(values: np.ndarray) -> pa.Array:
    cells = pa.array(values, from_pandas=True).cast(pa.string())
    if values.dtype.kind != "f":
        return cells
    # Floats are written in full from 1e-5 to 1e16, and Arrow does so from 1e-6 to 1e10.
    size = np.abs(values)
    if (is_whole := (size < 1e10) & (values == np.trunc(values))).any():
        pointed = pc.binary_join_element_wise(cells.filter(is_whole), ".0", "")
        cells = pc.replace_with_mask(cells, is_whole, pointed)
    if (is_small := (size >= 1e-6) & (size < 1e-5)).any():
        short = pc.replace_substring_regex(cells.filter(is_small), r"0\.00000(\d)(.*)", r"\1.\2e-6")
        cells = pc.replace_with_mask(cells, is_small, pc.replace_substring(short, ".e", "e"))
    if (is_large := (size >= 1e10) & (size < 1e16)).any():
        cells = pc.replace_with_mask(cells, is_large, list(map(repr, values[is_large].tolist())))
    return cells


def _as_text(label: object) -> str:
    is_formula = isinstance(label, str) and label.startswith(_FORMULA_STARTS)
    text = f"'{label}" if is_formula else str(label)
    return '"' + text.replace('"', '""') + '"' if any(c in text for c in ',"\r\n') else text
