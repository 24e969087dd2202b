"""What a result says of all its hypotheses at once: which win, and what averaging changes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sensitivity.columns import OK
from sensitivity.results.findings import Finding
from sensitivity.results.record import Record, number, ratio

MOST_COMPARISONS = 4
MOST_NAMED, MOST_EFFECTS = 3, 7
# A model leads if it is this many Monte Carlo errors ahead.
CLEAR_LEAD = 3.0
# Averaging is mentioned if it moves a mean by this many of the full model's sds.
NOTABLE_SHIFT = 0.25


def has_several(record: Record) -> bool:
    """Whether there are more than two models, so that no one Bayes factor gives a probability."""
    return len(record.about["hypotheses"]) > 1


def main_comparisons(record: Record) -> list[tuple[str, str]]:
    """The Bayes factors worth showing: the first, those that decisions name, and the largest."""
    if (table := record.tables.get("bayes_factors")) is None:
        return []
    base = table[table["setting"] == 0]
    pairs = list(zip(base["numerator"], base["denominator"], strict=True))
    named = {frozenset(pair) for pair in record.about.get("comparisons", ())}
    others = [i for i, pair in enumerate(pairs) if i and frozenset(pair) not in named]
    others.sort(key=np.nan_to_num(-base["log_bf"].to_numpy(), nan=np.inf).__getitem__)
    return [pair for i, pair in enumerate(pairs) if i not in others[MOST_COMPARISONS - 1 :]]


def probability(value: float) -> str:
    """Write a probability so that none looks certain."""
    if pd.isna(value) or 0.0005 <= value <= 0.9995:
        return "" if pd.isna(value) else f"{value:.3f}"
    return "< 0.001" if value < 0.5 else "> 0.999"


def _ok_rows(record: Record, name: str) -> pd.DataFrame:
    table = record.tables[name]
    return table[table["status"] == OK]


def sentences(record: Record) -> Iterator[Finding]:
    if "model_probabilities" in record.tables:
        is_weighted = record.tables["model_probabilities"]["prior_probability"].nunique() > 1
        if has_several(record) or is_weighted:
            yield from _winner(record)
        yield from _inclusion(record) if has_several(record) else ()
        yield from _averaging(record)


def _winner(record: Record) -> Iterator[Finding]:
    rows = _ok_rows(record, "model_probabilities").query("prior_probability > 0")
    ranked = rows.sort_values("posterior_probability", ascending=False, kind="stable")
    base = ranked[ranked["setting"] == 0].head(MOST_NAMED)
    if not base["posterior_probability"].sum() > 0:
        return
    best, *rest = (
        f"{row.hypothesis} ({probability(row.posterior_probability)})" for row in base.itertuples()
    )
    count = (
        record.tables["model_probabilities"].query("setting == 0")["prior_probability"] > 0
    ).sum()
    text = f"Of {count} models, the most probable at the base is {best}"
    text += f", then {' and '.join(rest)}." if rest else "."
    winner = base["hypothesis"].iloc[0]
    own = rows[rows["hypothesis"] == winner].set_index("setting")
    leaders = ranked.drop_duplicates("setting").set_index("setting").reindex(own.index)
    lead = leaders["posterior_probability"] - own["posterior_probability"]
    beaten = leaders.assign(lead=lead)[lead > CLEAR_LEAD * (leaders["mcse"] + own["mcse"])]
    span = " to ".join(map(probability, own["posterior_probability"].agg(["min", "max"])))
    details = [f"Over the priors its probability goes from {span}."] * (len(own) > 1)
    details += [
        f"{name} leads under {len(where):,} of {len(record.settings):,} priors, such as "
        f"{record.label(where['lead'].idxmax(), short=True)}."
        for name, where in beaten.groupby("hypothesis", observed=True)
    ][:MOST_NAMED]
    yield Finding(text, tuple(details))


def ratio_span(rows: pd.DataFrame) -> str:
    """Some rows' Bayes factor, at the base and over the priors."""
    logs = rows["log_bf"]
    parts = [f"{ratio(log)} at the base" for log in logs[rows["setting"] == 0]]
    if len(rows) > len(parts):
        parts.append(f"from {ratio(logs.min())} to {ratio(logs.max())} over the priors")
    return ", ".join(parts)


def _inclusion(record: Record) -> Iterator[Finding]:
    groups = _ok_rows(record, "inclusion").groupby("effect", sort=False, observed=True)
    if lines := [f"{effect}: {ratio_span(rows)}." for effect, rows in groups]:
        yield Finding("Inclusion Bayes factors, over all the models:", tuple(lines[:MOST_EFFECTS]))


def _averaging(record: Record) -> Iterator[Finding]:
    averaged, full = (
        rows[rows["setting"] == 0].astype({"quantity": str}).set_index("quantity")
        for rows in (_ok_rows(record, name) for name in ("averaged", "summary"))
    )
    full = full.reindex(averaged.index)
    gap = (averaged["mean"] - full["mean"]).abs()
    is_clear = gap > CLEAR_LEAD * (averaged["mcse"] + full["mcse"])
    shifts = (gap / full["sd"])[is_clear & (gap > NOTABLE_SHIFT * full["sd"]) & (full["sd"] > 0)]
    focused = shifts[shifts.index.isin(record.about["focus"])]
    for name in (shifts if focused.empty else focused).nlargest(1).index:
        after, before = (
            f"{number(row['mean'])} ({number(row['lower'])} to {number(row['upper'])})"
            for row in (averaged.loc[name], full.loc[name])
        )
        yield Finding(
            f"Averaged over the models, {name} is {after}; the full model alone gives {before}."
        )
