"""What the simulated data sets showed, in sentences."""

from collections.abc import Iterator

import pandas as pd

from sensitivity.columns import OK
from sensitivity.conclusions import priors
from sensitivity.conclusions.findings import Finding
from sensitivity.results.record import Record
from sensitivity.results.wording import number
from sensitivity.stats.noise import noise_multiple

PREFIX = "true_"
MOST_TRUTHS = 6
# Ranks are called uneven below this p-value, shared between the quantities.
UNEVEN = 0.001


def truth_columns(record: Record) -> list[str]:
    return [name for name in record.tables["recovery"] if name.startswith(PREFIX)]


def moving_truths(record: Record) -> list[str]:
    """The columns that tell the truths apart, or all of them if there is one truth."""
    columns = truth_columns(record)
    return [name for name in columns if record.tables["recovery"][name].nunique() > 1] or columns


def with_truths(record: Record, name: str) -> pd.DataFrame:
    """A table with a label for each row's truth, under `PREFIX` itself."""
    table, columns = record.table(name), moving_truths(record)
    labels = [
        ", ".join(
            _stated(record, column, value) for column, value in zip(columns, row, strict=True)
        )
        for row in table[columns].to_numpy(object)
    ]
    return table.assign(**{PREFIX: [label or "truths from the base prior" for label in labels]})


def truth_name(record: Record, column: str) -> str:
    return record.display(column.removeprefix(PREFIX))


def _stated(record: Record, column: str, value: object) -> str:
    is_drawn = isinstance(value, str) and value[:1].isupper() and "(" in value
    return f"{truth_name(record, column)} {'~' if is_drawn else '='} {number(value, 6)}"


def percent(rate: float) -> str:
    return f"{100 * rate:.1f}%" if pd.notna(rate) else ""


def drawing(record: Record) -> str:
    """What was simulated."""
    about = record.about["simulation"]
    drawn, kept = (", ".join(map(record.display, each)) for each in (about["drawn"], about["kept"]))
    kept = f", keeping {kept}" * bool(kept)
    return f"{about['replicates']:,} simulated data sets (new {drawn}{kept})"


def sentences(record: Record) -> Iterator[Finding]:
    if "recovery" not in record.tables:
        return
    table = with_truths(record, "operating")
    for name, rows in table[table["status"] == OK].groupby("decision", sort=False):
        groups = list(rows.groupby(PREFIX, sort=False))
        lines = [f"With {truth}: {_rates(record, own)}." for truth, own in groups[:MOST_TRUTHS]]
        lines += [f"operating.csv has all {len(groups)} truths."] * (len(groups) > MOST_TRUTHS)
        yield Finding(f"How often {record.display(name)} holds in {drawing(record)}:", tuple(lines))
    table = with_truths(record, "recovery")
    if len(rows := table[table["status"] == OK]):
        yield Finding(_coverage(record, rows))
        if not truth_columns(record) and not record.about["simulation"]["kept"]:
            yield from _calibration(
                record, rows[rows["setting"] == 0].dropna(subset="rank_p_value")
            )


def _rates(record: Record, rows: pd.DataFrame) -> str:
    parts = [
        f"{percent(row.rate)} ± {100 * row.mcse:.1f} under the base prior"
        for row in rows[rows["setting"] == 0].itertuples()
    ]
    if len(rows) > len(parts):
        least, most = rows["rate"].min(), rows.loc[rows["rate"].idxmax()]
        label = f" ({priors.in_brief(record, most['setting'])})" * bool(most["setting"])
        span = f"{percent(least)} to {percent(most['rate'])}{label}"
        parts.append(f"{span if least < most['rate'] else percent(least)} over the priors")
    return ", and ".join(parts)


def _coverage(record: Record, rows: pd.DataFrame) -> str:
    shortfall = (record.about["run"]["mass"] - rows["coverage"]) / rows["coverage_mcse"]
    if not len(short := rows[shortfall > noise_multiple(len(rows))]):
        return (
            f"In {drawing(record)}, no {record.interval_name} misses the truth more often than "
            "it should, beyond Monte Carlo noise."
        )
    row = short.loc[short["coverage"].idxmin()]
    bias = f", where the mean's bias is {number(row['bias'], 2)}" * bool(pd.notna(row["bias"]))
    return (
        f"The {record.interval_name} of {record.display(row['quantity'])} covers the truth in only "
        f"{percent(row['coverage'])} of simulated data sets under "
        f"{priors.in_brief(record, row['setting'])} with {row[PREFIX]}{bias}."
    )


def _calibration(record: Record, rows: pd.DataFrame) -> Iterator[Finding]:
    if len(rows):
        row = rows.loc[rows["rank_p_value"].idxmin()]
        finding = (
            f"the ranks of {record.display(row['quantity'])} are uneven, so the computation may be wrong"
            if row["rank_p_value"] < UNEVEN / len(rows)
            else "the truths rank evenly among the posterior's draws, as they should"
        )
        least = number(row["rank_p_value"], 2)
        yield Finding(f"Calibration under the base prior: {finding} (least p-value {least}).")
