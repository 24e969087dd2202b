"""Choose among varied names and settings, where there are more than a reader can take in."""

import numpy as np
import pandas as pd

from priors.errors import StudyError, unknown
from sensitivity.results.record import Record


def check_names(record: Record, names: list[str]) -> None:
    for name in names:
        if name not in record.varied:
            raise unknown("varied name", name, record.varied)
        if record.settings[name].dtype.kind not in "iuf":
            raise StudyError(f"'{name}' does not take numbers, so it cannot be an axis.")


def by_influence(record: Record, rows: pd.DataFrame, columns: list[str]) -> list[str]:
    """The numeric varied names, first the one that explains most of the variation in `columns`."""
    names = [n for n in record.varied if rows[n].dtype.kind in "iuf" and rows[n].nunique() > 1]
    values = rows[columns].replace([np.inf, -np.inf], np.nan)
    values = values - values.groupby(rows["scenario"]).transform("mean")

    def explained(name: str) -> float:
        bins = np.ceil(8 * rows[name].rank(pct=True))
        return float((values.groupby(bins).transform("mean") ** 2).sum().sum())

    return sorted(names, key=explained, reverse=True)


def others_at_base(record: Record, rows: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The rows in which every name but `names` is as in the first setting of their scenario."""
    others = [name for name in record.varied if name not in names]
    firsts = record.settings.drop_duplicates("scenario").set_index("scenario")
    wanted = firsts.loc[rows["scenario"], others].set_axis(rows.index)
    return rows[((rows[others] == wanted) | rows[others].isna()).all(axis=1)]


def evenly(rows: pd.DataFrame, by: str | list[str], count: int) -> pd.DataFrame:
    """At most `count` rows, evenly spaced in the order of `by`, with both extremes."""
    ordered = rows.sort_values(by, kind="stable")
    return ordered.iloc[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)]
