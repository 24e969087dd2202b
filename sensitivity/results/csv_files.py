"""Write a table as CSV, at full precision, with text that a spreadsheet will not run."""

from pathlib import Path

import numpy as np
import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    # Polars formats floats thirty times faster than pandas does.
    import polars as pl

    columns = []
    for name, column in table.items():
        if column.dtype.kind in "iuf":
            columns.append(pl.Series(_as_text(name), column.to_numpy(), nan_to_null=True))
        else:
            codes, labels = pd.factorize(column)
            texts = pl.Series(
                _as_text(name), [*(_as_text(x) or None for x in labels), None], pl.String
            )
            columns.append(texts.gather(np.where(codes < 0, len(labels), codes)))
    with path.open("wb") as file:
        pl.DataFrame(columns).write_csv(file)


def _as_text(label: object) -> str:
    return (
        f"'{label}" if isinstance(label, str) and label.startswith(_FORMULA_STARTS) else str(label)
    )
