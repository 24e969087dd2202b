"""The short, plain answer that ends a run."""

import numpy as np
import pandas as pd

from sensitivity.columns import FAILED, OK, STATUSES, UNRELIABLE
from sensitivity.results.record import Record, number
from sensitivity.stats.quality import noise_multiple

SHOWN = 3


def movers(record: Record) -> pd.DataFrame:
    """For each quantity that moved beyond noise, the row where it moved most; largest first."""
    summary = record.tables["summary"]
    compared = (summary["status"] == OK) & (summary["setting"] > 0) & summary["shift"].notna()
    beyond = summary["shift"].abs() > noise_multiple(compared.sum()) * summary["shift_noise"]
    moved = summary[compared & beyond]
    moved = moved.loc[moved["shift"].abs().groupby(moved["quantity"], observed=True).idxmax()]
    return moved.sort_values("shift", key=abs, ascending=False, kind="stable")


def movement(record: Record) -> list[str]:
    summary, moved = record.tables["summary"], movers(record)
    others = summary[summary["setting"] > 0]
    if others.empty:
        return ["There is only one prior, so there is nothing to compare."]
    compared = others[(others["status"] == OK) & others["shift"].notna()]
    if compared.empty:
        return ["Nothing can be compared: the base or all the other priors have no row that is ok."]
    if moved.empty:
        changed = compared[compared["cjs"] > noise_multiple(len(compared)) * compared["cjs_noise"]]
        lines = ["No estimate that is ok moved by more than Monte Carlo noise."]
        for row in changed.nlargest(1, "cjs").itertuples():
            lines.append(
                f"  The spread or shape of {row.quantity} did change: CJS distance "
                f"{number(row.cjs, 2)} under {record.label(row.setting, short=True)}."
            )
        return lines
    in_focus = moved["quantity"].isin(record.about["focus"])
    shown = (
        pd.concat([moved[in_focus], moved[~in_focus]]).head(SHOWN)
        if in_focus.any()
        else moved.head(SHOWN)
    )
    shown = shown if moved.index[0] in shown.index else pd.concat([shown, moved.head(1)])
    base = summary[summary["setting"] == 0].set_index("quantity")
    lines = ["Moved most, in posterior sds of the base:"]
    for _, row in shown.sort_values("shift", key=abs, ascending=False).iterrows():
        origin = base.loc[row["quantity"]]
        kind = "median" if np.isnan(row["mean"]) or np.isnan(origin["mean"]) else "mean"
        lines.append(
            f"  {row['quantity']}: {row['shift']:+.2f} ({kind} {number(origin[kind])} to "
            f"{number(row[kind])}) under {record.label(row['setting'], short=True)}"
        )
    return lines


def bayes_factors(record: Record) -> list[str]:
    if not record.about["hypotheses"] or "bayes_factors" not in record.tables:
        return []
    table, lines = record.tables["bayes_factors"], []
    for (top, bottom), rows in table[table["status"] == OK].groupby(
        ["numerator", "denominator"], sort=False, observed=True
    ):
        at_base = "".join(
            f"{number(bf)} at the base, " for bf in rows.loc[rows["setting"] == 0, "bf"]
        )
        span = f"from {number(rows['bf'].min())} to {number(rows['bf'].max())} over the priors"
        lines.append(f"Bayes factor of {top} over {bottom}: {at_base}{span}.")
    return lines


def trust(record: Record) -> list[str]:
    lines, total = [], 0
    for name, table in record.tables.items():
        if name == "diagnostics" or "status" not in table:
            continue
        total += len(table)
        for status in reversed(STATUSES[1:]):
            reasons = table.loc[table["status"] == status, "reason"]
            if len(reasons):
                example = "; for example, " if reasons.nunique() > 1 else ": "
                lines.append(
                    (
                        len(reasons),
                        f"  {len(reasons):,} {status} in {name}{example}{reasons.iloc[0]}",
                    )
                )
    if not lines:
        return [f"All {total:,} rows are ok."]
    return [
        f"{sum(count for count, _ in lines):,} of {total:,} rows are not ok:",
        *(text for _, text in lines),
    ]


def has_bad_rows(record: Record) -> bool:
    tables = (table for table in record.tables.values() if "status" in table)
    return any(table["status"].isin([UNRELIABLE, FAILED]).any() for table in tables)


def answer(record: Record) -> str:
    count, title = len(record.settings), record.about["title"]
    heading = f"{f'{title}: ' if title else ''}{count:,} prior{'s' * (count != 1)}."
    parts = (movement(record), bayes_factors(record), trust(record), record.about["notes"])
    return "\n".join([heading, *(line for part in parts for line in part)])
