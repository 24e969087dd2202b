"""What the priors do to the estimates, and which estimates count as robust."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from sensitivity.columns import OK
from sensitivity.conclusions import extent, priors
from sensitivity.conclusions.findings import SHOWN, Finding, ok_rows
from sensitivity.results.focus import SHORT_VECTOR, by_site, site_of
from sensitivity.results.record import Record
from sensitivity.results.wording import fixed, listed, number, probability
from sensitivity.stats.noise import noise_multiple

# An estimate is sensitive if a prior moves it by this many posterior sds, or changes the width of
# its interval by this factor.
LARGE_SHIFT, LARGE_RATIO = 0.5, 1.5
# A smaller shift is not worth a plot, or a row, of its own.
VISIBLE_SHIFT = 0.25
# A posterior sd is mentioned if it changes by this factor.
NOTABLE_RATIO = 1.25
# Which prior matters is of no interest for a mean whose sd over the priors is less, in posterior sds.
NOTABLE_SPREAD = 0.05
# A constant is named beside the first if its total Sobol index reaches this.
NOTABLE_SHARE = 0.25


class Robustness(NamedTuple):
    """Of a quantity, or of a long vector as a whole."""

    subject: str
    largest_shift: float
    sensitive: list[int]
    """The settings that change it materially, and beyond Monte Carlo noise."""
    how: str
    is_unclear: bool
    """Whether a large change may be noise, or there is nothing to compare."""


def is_event(rows: pd.DataFrame) -> bool:
    """Its median and mode are 0 or 1, so its probability stands for it."""
    quantiles = rows[["lower", "median", "upper"]].dropna()
    return bool(len(quantiles) and quantiles.isin([0, 1]).all(axis=None))


def estimate_column(record: Record, rows: pd.DataFrame) -> str:
    return "mean" if is_event(rows) else record.centre


def title(record: Record, quantity: str) -> str:
    """Of its estimate."""
    return "probability of " * is_event(record.rows(quantity)) + record.display.titled(quantity)


def scale_of(row: pd.Series) -> float:
    """For `fixed`."""
    return float(row["upper"] - row["lower"]) / 10


def changes(record: Record, quantities: list[str]) -> pd.DataFrame:
    """The summary's rows that can be compared with the base's, and what has changed in each."""
    summary = record.tables["summary"]
    rows = summary[summary["quantity"].isin(quantities) & (summary["status"] == OK)]
    base = rows[rows["setting"] == 0]
    rows = rows[(rows["setting"] > 0) & rows["quantity"].isin(base["quantity"])]
    base = base.set_index("quantity").reindex(rows["quantity"]).set_axis(rows.index)
    # An event that is certain at the base has no sd there to measure a shift by.
    scale = rows["sd"].where(rows["sd"] > 0, 0.5).where(base["sd"] == 0)
    rows = rows.fillna(
        {
            "shift": (rows["mean"] - base["mean"]) / scale,
            "shift_noise": np.hypot(rows["mcse"], base["mcse"]) / scale,
        }
    )
    clear, references = noise_multiple(len(rows)), record.about.get("references", {})

    def log_width(of: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
        width = (of["upper"] - of["lower"]).where(lambda width: width > 0)
        return np.log(width), np.hypot(of["lower_mcse"], of["upper_mcse"]) / width

    def side(of: pd.DataFrame, null: pd.Series) -> pd.Series:
        """1 or -1 where the interval clearly excludes the null, and 0 where it clearly holds it."""
        low, high = (
            np.sign(gap := of[end] - null).where(gap.abs() > clear * of[f"{end}_mcse"])
            for end in ("lower", "upper")
        )
        return (low + high) / 2

    crossed = pd.Series(np.nan, rows.index)
    for place in range(max([1, *map(len, references.values())])):
        nulls = {
            name: (own := references.get(name, [0.0]))[place % len(own)] for name in quantities
        }
        null = rows["quantity"].astype(str).map(nulls).astype(float)
        crossed = crossed.mask((side(rows, null) - side(base, null)).abs() > 0, null)
    (new, new_error), (old, old_error) = log_width(rows), log_width(base)
    return rows.assign(
        size=rows["shift"].abs(),
        has_moved=rows["shift"].abs() > clear * rows["shift_noise"],
        widening=new - old,
        has_widened=(new - old).abs() > clear * np.hypot(new_error, old_error),
        crossed=crossed,
    )


def robustness(record: Record) -> list[Robustness]:
    table = changes(record, record.selection.judged)
    table["is_shifted"] = table["has_moved"] & (table["size"] > LARGE_SHIFT)
    is_far = table["widening"].abs() > np.log(LARGE_RATIO)
    table["is_resized"] = table["has_widened"] & is_far
    table["is_small"] = (table["size"] <= LARGE_SHIFT) & ~is_far
    subjects: dict[str, list[str]] = {}
    for site, names in by_site(record.selection.judged).items():
        subjects |= {site: names} if len(names) > SHORT_VECTOR else {n: [n] for n in names}
    return [
        _robustness(record, subject, table[table["quantity"].isin(names)])
        for subject, names in subjects.items()
    ]


def _robustness(record: Record, subject: str, rows: pd.DataFrame) -> Robustness:
    def its(row: pd.Series, single: str, of_element: str) -> str:
        name = row["quantity"]
        return single if name == subject else of_element.format(record.display(name))

    hows = []
    for _, row in rows[rows["is_shifted"]].nlargest(1, "size").iterrows():
        hows.append(f"{its(row, 'it', '{}')} moves by up to {row['size']:.1f} posterior SDs")
    resized = rows[rows["is_resized"] & (not hows)]
    for _, row in resized.sort_values("widening", key=abs).tail(1).iterrows():
        change = f"{number(np.exp(abs(row['widening'])), 2)} times "
        change += "wider" if row["widening"] > 0 else "narrower"
        hows.append(f"{its(row, 'its interval', 'the interval of {}')} gets up to {change}")
    for _, row in rows.dropna(subset="crossed").head(1).iterrows():
        interval = its(row, "its interval", "the interval of {}")
        hows.append(f"whether {interval} excludes {number(row['crossed'])} changes")
    is_sensitive = rows["is_shifted"] | rows["is_resized"] | rows["crossed"].notna()
    largest = rows["size"].max()
    sensitive = rows.loc[is_sensitive, "setting"].unique().tolist()
    is_unclear = rows.empty or not rows["is_small"].all()
    return Robustness(subject, largest, sensitive, listed(hows), is_unclear)


def clauses(record: Record, judged: list[Robustness]) -> Iterator[str]:
    """The robust estimates, and then the others, the most sensitive first."""
    steady = [each for each in judged if not each.sensitive]
    if robust := [each for each in steady if not each.is_unclear]:
        names = listed(record.display(each.subject) for each in robust)
        bound = np.ceil(100 * max(each.largest_shift for each in robust)) / 100
        many = len(robust) > 1
        yield (
            f"the estimate{'s' * many} of {names} {'are' if many else 'is'} robust (moving by at "
            f"most {bound:.2f} posterior SDs)"
        )
    moved = sorted((each for each in judged if each.sensitive), key=lambda x: -x.largest_shift)
    followers = [each for each in moved[1:] if set(each.sensitive) < set(moved[0].sensitive)]
    leaders = [each for each in moved if each not in followers]
    for each in leaders[:SHOWN]:
        name = record.display(each.subject)
        where = extent.shortened(extent.only(record, each.sensitive), name)
        yield f"{name} is sensitive ({each.how}){f', though only {where}' * bool(where)}"
        if followers and each is moved[0]:
            names = listed((record.display(other.subject) for other in followers), 4)
            yield f"so {'are' if len(followers) > 1 else 'is'} {names}, under some of the same priors"
    for rest, finding in (
        (leaders[SHOWN:], "sensitive too"),
        ([each for each in steady if each.is_unclear], "too uncertain to judge"),
    ):
        if rest:
            names = listed((record.display(each.subject) for each in rest), 4)
            yield f"{names} {'are' if len(rest) > 1 else 'is'} {finding}"


class Estimate(NamedTuple):
    """At the base, as text."""

    value: str
    interval: str
    over_priors: str


def estimate(record: Record, quantity: str) -> Estimate:
    rows = record.rows(quantity)
    base, column = rows.iloc[0], estimate_column(record, rows)
    if base["setting"] or pd.isna(base[column]):
        return Estimate("", "", "")
    scale, trusted = scale_of(base), rows.loc[rows["status"] == OK, column]
    if is_event(rows):
        over = " to ".join(map(probability, (trusted.min(), trusted.max())))
        return Estimate(probability(base[column]), "", over * (len(trusted) > 1))
    interval, over = (
        " to ".join(fixed(end, scale) for end in ends)
        for ends in (base[["lower", "upper"]], (trusted.min(), trusted.max()))
    )
    return Estimate(fixed(base[column], scale), interval, over * (len(trusted) > 1))


def at_base(record: Record) -> list[Finding]:
    lines = []
    for name in record.focus:
        if (found := estimate(record, name)).value:
            line = f"{title(record, name)}: {found.value}" + f" ({found.interval})" * bool(
                found.interval
            )
            status = record.rows(name)["status"].iloc[0]
            over = f"; {found.over_priors} over the priors" * bool(found.over_priors)
            lines.append(line + over if status == OK else f"{line}, {status}")
    text = f"Under the base prior, the posterior {record.centre} ({record.interval_name}):"
    return [Finding(text, tuple(lines))] if lines else []


def movers(record: Record) -> set[str]:
    """The focus quantities that some prior moves enough to see."""
    rows = changes(record, record.focus)
    return set(rows.loc[rows["has_moved"] & (rows["size"] > VISIBLE_SHIFT), "quantity"])


def _largest(rows: pd.DataFrame, by: pd.Series) -> pd.DataFrame:
    ordered = rows[rows["has_moved"]].sort_values("size", ascending=False, kind="stable")
    return ordered[~by[ordered.index].duplicated()]


def movement(record: Record) -> list[Finding]:
    """The population-level quantities that move most, and then the same for each group vector."""
    chosen = record.selection
    rows = changes(record, [*chosen.reported, *chosen.groups])
    if rows.empty:
        return []
    is_reported, names = rows["quantity"].isin(chosen.reported), rows["quantity"].astype(str)
    own = _largest(rows[is_reported], names)
    own = own.sort_values("quantity", key=lambda q: ~q.isin(chosen.judged), kind="stable")
    sites = names.map({name: site_of(name) for name in chosen.groups})
    moved = pd.concat([own.head(SHOWN), _largest(rows[~is_reported], sites).head(SHOWN - 1)])
    if moved.empty:
        return [_unmoved(record, rows)]
    lines = []
    for _, row in moved.iterrows():
        base = record.rows(name := row["quantity"]).iloc[0]
        kind = "median" if np.isnan(row["mean"]) or np.isnan(base["mean"]) else "mean"
        ends = " to ".join(fixed(each[kind], scale_of(base)) for each in (base, row))
        lines.append(
            f"{record.display(name)}: {row['shift']:+.2f} ({kind} {ends}) under "
            f"{priors.in_brief(record, row['setting'], name)}"
        )
    return [Finding("The largest shifts, in posterior SDs under the base prior:", tuple(lines))]


def _unmoved(record: Record, rows: pd.DataFrame) -> Finding:
    changed = rows[rows["cjs"] > noise_multiple(len(rows)) * rows["cjs_noise"]]
    details = (
        f"The spread or shape of {record.display(row.quantity)} did change: CJS distance "
        f"{number(row.cjs, 2)} under {priors.in_brief(record, row.setting, row.quantity, 'cjs')}."
        for row in changed.nlargest(0 if spread(record) else 1, "cjs").itertuples()
    )
    return Finding("No posterior mean moved by more than Monte Carlo noise.", tuple(details))


def spread(record: Record) -> list[Finding]:
    """The largest change of a posterior sd. A prior can widen an interval and leave its mean."""
    summary = record.tables["summary"]
    is_used = summary["quantity"].isin(record.selection.reported) & (summary["status"] == OK)
    rows = summary.loc[is_used & (summary["sd"] > 0), ["setting", "quantity", "sd", "sd_mcse"]]
    base = rows[rows["setting"] == 0].set_index("quantity").reindex(rows["quantity"])
    change = np.abs(np.log(rows["sd"] / base["sd"].to_numpy()))
    noise = np.hypot(rows["sd_mcse"] / rows["sd"], (base["sd_mcse"] / base["sd"]).to_numpy())
    change = change[change > np.maximum(noise_multiple(len(rows)) * noise, np.log(NOTABLE_RATIO))]
    if change.empty:
        return []
    focused = change[rows["quantity"].isin(record.selection.judged)]
    largest = (change if focused.empty else focused).idxmax()
    row, before = rows.loc[largest], base["sd"].iloc[rows.index.get_loc(largest)]
    text = (
        f"The posterior SD of {record.display(row['quantity'])} goes from {number(before)} to "
        f"{number(row['sd'])} under {priors.in_brief(record, row['setting'], row['quantity'], 'sd')}."
    )
    return [Finding(text)]


def culprits(record: Record) -> list[Finding]:
    if (table := ok_rows(record, "importance")) is None:
        return []
    table = table[(table["scenario"] == "base") & (table["spread"] > NOTABLE_SPREAD)]
    table = table.dropna(subset="total").astype({"quantity": str, "name": str})
    is_wanted = table["quantity"].isin(record.focus) | table["quantity"].str.startswith("log BF(")
    if table["name"].nunique() < 2:
        return []
    ranked = table[is_wanted].sort_values(["spread", "total"], ascending=False, kind="stable")
    lines = []
    for quantity, rows in list(ranked.groupby("quantity", sort=False))[: SHOWN + 1]:
        named = rows.head(max(1, min(SHOWN, (rows["total"] >= NOTABLE_SHARE).sum())))
        rest = rows["total"][len(named) :]
        degree = "" if rest.empty else "almost wholly " if rest.sum() < 0.1 else "mainly "
        names = listed(extent.called(record, name) for name in named["name"])
        subject = record.display(quantity)
        lines.append(f"{subject} moves {degree}with {extent.shortened(names, subject)}.")
    return [Finding("Which prior matters:", tuple(lines))] if lines else []


def leanings(record: Record) -> list[Finding]:
    if (table := ok_rows(record, "power_scaling")) is None:
        return []
    rows = table[(table["diagnosis"] != "none") & table["quantity"].isin(record.selection.reported)]
    rows = rows.sort_values("prior", ascending=False, kind="stable")
    # Results of earlier releases name no prior.
    sites = rows["responsible"].astype(str) if "responsible" in rows else [""] * len(rows)
    lines = [
        listed(map(record.display, own["quantity"]), SHOWN + 1)
        + f", mostly by the prior for {record.display(site)}" * bool(site)
        for site, own in rows.groupby(np.asarray(sites), sort=False)
    ]
    text = "A slightly stronger or weaker base prior would move these (power-scaling):"
    return [Finding(text, tuple(lines[:SHOWN]))] if lines else []
