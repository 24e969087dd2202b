"""What the answer says of conflict, and of what a prior is worth."""

import math
from typing import Any

import pandas as pd

from sensitivity.columns import CONFLICT, OK
from sensitivity.conclusions import extent, priors
from sensitivity.conclusions.findings import SHOWN, Finding, ok_rows
from sensitivity.results.record import Record
from sensitivity.results.wording import number

# A prior that moves the estimate by fewer standard errors is merely wide, or has given way.
NOTABLE_PULL = 0.5
# The base's prior is worth a mention if it counts for so many units of data.
NOTABLE_SIZE = 10


def p_value(row: Any) -> str:
    """As "= 0.005", or as a bound where the error hides the value."""
    if pd.isna(row["p_value"]):
        return ""
    if row["p_value"] > 3 * row["mcse"] and row["p_value"] > 1e-4:
        return f"= {number(row['p_value'], 2)}"
    bound = max(row["p_value"] + 3 * row["mcse"], 1e-4)
    step = 10 ** math.floor(math.log10(bound))
    return f"< {number(min(math.ceil(bound / step) * step, 1), 1)}"


def conflicts(record: Record) -> list[Finding]:
    if (table := ok_rows(record, "conflict")) is None:
        return []
    rows = table[table["finding"] == CONFLICT]
    is_idle = rows["pull"].abs() < NOTABLE_PULL
    pulling = rows[~is_idle].groupby("site", sort=False, observed=True)
    findings = []
    for site, own in list(pulling)[:SHOWN]:
        row = own.loc[own.index[0] if own["setting"].iloc[0] == 0 else own["p_value"].idxmin()]
        prior = priors.of_site(record, row["setting"], site) if row["setting"] else "the base"
        where = (
            ""
            if row["setting"] == 0
            else extent.only(record, rows.loc[rows["site"] == site, "setting"])
        )
        where = extent.shortened(where, record.display(site)).replace("its prior", "its")
        text = f"The prior for {record.display(site)} is in conflict with the data"
        if own["p_value"].nunique() > 1 and row["setting"]:
            text += f"{f' only {where}' * bool(where)}, most of all"
        findings.append(Finding(f"{text} under {prior} (p {p_value(row)})."))
    for _, row in rows[is_idle & (rows["setting"] == 0)].head(SHOWN).iterrows():
        text = (
            f"The data lie in the tail of the base prior for {record.display(row['site'])} "
            f"(p {p_value(row)}), but that prior hardly moves the estimate."
        )
        findings.append(Finding(text))
    return findings


def worth(record: Record) -> list[Finding]:
    if (table := ok_rows(record, "prior_ess")) is None:
        return []
    rows = table[(table["setting"] == 0) & (table["prior_ess"] >= NOTABLE_SIZE)]
    parts = [
        f"{number(row.prior_ess, 2)} {row.unit} for {record.display(row.element or row.site)}"
        for row in rows.nlargest(SHOWN, "prior_ess").itertuples()
    ]
    return [Finding(f"The base prior is worth {', and '.join(parts)}.")] if parts else []


def at_tipping_point(record: Record, row: Any) -> str:
    """A sentence on the prior at which a decision tips, if its worth is known."""
    if row.status != OK or pd.isna(getattr(row, "prior_ess", None)):
        return ""
    return (
        f" That prior is worth {number(row.prior_ess, 2)} {row.prior_unit}, and puts 95% of "
        f"{record.display(row.prior_of)} between {number(row.prior_lower, 2)} and "
        f"{number(row.prior_upper, 2)}."
    )
