"""What a result says of all its hypotheses at once: which win, and what averaging changes."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from sensitivity.conclusions import extent, priors
from sensitivity.conclusions.findings import Finding, ok_rows
from sensitivity.results.record import Record
from sensitivity.results.wording import listed, number, probability, ratio

MOST_COMPARISONS = 4
MOST_NAMED, MOST_EFFECTS = 3, 7
# A Bayes factor within this factor of 1 is inconclusive.
CONCLUSIVE = 3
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


def _compared(record: Record) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The two sides of each main comparison of hypotheses, and its rows that are ok."""
    if (table := ok_rows(record, "bayes_factors")) is not None and record.about["hypotheses"]:
        for top, bottom in main_comparisons(record):
            if len(rows := table[(table["numerator"] == top) & (table["denominator"] == bottom)]):
                yield record.display(top), record.display(bottom), rows


def bayes_factors(record: Record) -> list[Finding]:
    spans = {f"{top} over {bottom}": ratio_span(rows) for top, bottom, rows in _compared(record)}
    if len(spans) > 1:
        return [Finding("Bayes factors:", tuple(f"{k}: {span}." for k, span in spans.items()))]
    return [Finding(f"The Bayes factor of {sides} is {span}.") for sides, span in spans.items()]


def first_comparison(record: Record) -> Iterator[tuple[bool | None, str]]:
    """Whether the first Bayes factor gives one answer throughout, and a clause that says so."""
    for top, bottom, rows in itertools.islice(_compared(record), 1):
        logs, margin = rows["log_bf"], CLEAR_LEAD * rows["mcse"]
        subject = (
            f"the Bayes factor of {top} over {bottom} ({ratio(logs.min())} to {ratio(logs.max())})"
        )
        beyond = logs.abs() - np.log(CONCLUSIVE)
        answers = {
            f"favours {top}": (beyond > margin) & (logs > 0),
            "is inconclusive": beyond < -margin,
            f"favours {bottom}": (beyond > margin) & (logs < 0),
        }
        given = [answer for answer, is_given in answers.items() if is_given.any()]
        if len(given) > 1:
            yield False, f"{subject} {listed(given, last='or')}, depending on the prior"
        elif given and answers[given[0]].sum() == len(record.settings):
            yield True, f"{subject} {given[0]} throughout"
        else:
            yield None, f"{subject} could not be settled under every prior"
        return
    if record.about["hypotheses"] and "bayes_factors" in record.tables:
        yield None, "no Bayes factor could be given"


def sentences(record: Record) -> Iterator[Finding]:
    if "model_probabilities" in record.tables:
        is_weighted = record.tables["model_probabilities"]["prior_probability"].nunique() > 1
        if has_several(record) or is_weighted:
            yield from _winner(record)
        yield from _inclusion(record) if has_several(record) else ()
        yield from _averaging(record)


def _winner(record: Record) -> Iterator[Finding]:
    if (rows := ok_rows(record, "model_probabilities")) is None:
        return
    rows = rows[rows["prior_probability"] > 0]
    ranked = rows.sort_values("posterior_probability", ascending=False, kind="stable")
    base = ranked[ranked["setting"] == 0].head(MOST_NAMED)
    if not base["posterior_probability"].sum() > 0:
        return
    best, *rest = (
        f"{record.display(row.hypothesis)} ({probability(row.posterior_probability)})"
        for row in base.itertuples()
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
    for name, rows in list(beaten.groupby("hypothesis", observed=True))[:MOST_NAMED]:
        where = extent.only(record, rows.index)
        example = f"under priors such as {priors.in_brief(record, rows['lead'].idxmax())}"
        details.append(f"{record.display(name)} leads {f'only {where}' if where else example}.")
    yield Finding(text, tuple(details))


def ratio_span(rows: pd.DataFrame) -> str:
    """Some rows' Bayes factor, at the base and over the priors."""
    logs = rows["log_bf"]
    parts = [f"{ratio(log)} at the base" for log in logs[rows["setting"] == 0]]
    if len(rows) > len(parts):
        parts.append(f"{ratio(logs.min())} to {ratio(logs.max())} over the priors")
    return ", and ".join(parts)


def _inclusion(record: Record) -> Iterator[Finding]:
    if (table := ok_rows(record, "inclusion")) is not None:
        groups = table.groupby("effect", sort=False, observed=True)
        lines = [f"{record.display(effect)}: {ratio_span(rows)}." for effect, rows in groups]
        yield Finding("Inclusion Bayes factors, over all the models:", tuple(lines[:MOST_EFFECTS]))


def _averaging(record: Record) -> Iterator[Finding]:
    tables = [
        rows for name in ("averaged", "summary") if (rows := ok_rows(record, name)) is not None
    ]
    if len(tables) < 2:
        return
    averaged, full = (
        rows[rows["setting"] == 0].astype({"quantity": str}).set_index("quantity")
        for rows in tables
    )
    full = full.reindex(averaged.index)
    gap = (averaged["mean"] - full["mean"]).abs()
    is_clear = gap > CLEAR_LEAD * (averaged["mcse"] + full["mcse"])
    shifts = (gap / full["sd"])[is_clear & (gap > NOTABLE_SHIFT * full["sd"]) & (full["sd"] > 0)]
    shifts = shifts[shifts.index.isin(record.selection.reported)]
    focused = shifts[shifts.index.isin(record.focus)]
    for name in (shifts if focused.empty else focused).nlargest(1).index:
        after, before = (
            f"{number(row['mean'])} ({number(row['lower'])} to {number(row['upper'])})"
            for row in (averaged.loc[name], full.loc[name])
        )
        yield Finding(
            f"Averaged over the models, the mean of {record.display(name)} is {after}; the full "
            f"model alone gives {before}."
        )
