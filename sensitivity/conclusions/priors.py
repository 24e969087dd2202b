"""Name priors by what they are."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from sensitivity.columns import OK
from sensitivity.conclusions.findings import Finding
from sensitivity.results.display import mentions
from sensitivity.results.record import Record
from sensitivity.results.wording import listed, number

# A longer prior is easier to recognise by the names of its constants.
LONGEST_PRIOR = 60
MOST_IN_SENTENCE = 2
MOST_LINES = 8
LEAST_ALIKE = 4
_DESIGNS = {
    "grid": ", in every combination",
    "sobol": ", all at once in a Sobol design",
    "latin": ", all at once in a Latin hypercube",
    "one-at-a-time": ", one at a time",
    "table": ", in listed combinations",
}


def _templates(record: Record) -> dict[str, str]:
    """The base scenario's priors that hold varied names."""
    base, names = record.about["scenarios"]["base"], mentions(record.varied)
    # Results of earlier releases have only the priors that the study states.
    known = base["written"] | base.get("templates", {})
    return {site: text for site, text in known.items() if names.search(text)}


def _filled(template: str, values: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        before, after = template[: found.start()].rstrip(), template[found.end() :].lstrip()
        is_argument = before[-1:] in "([,=" and after[:1] in ")],"
        text = values[found[0]]
        return text if is_argument or text[0] != "-" else f"({text})"

    return mentions(values).sub(value, template)


def _argument(text: str) -> str:
    return text.replace(",", "")


def _parts(record: Record, values: Mapping[str, object], names: Collection[str]) -> list[str]:
    """What these names do: the prior of the one site that each reaches, or else its value."""
    templates, parts = _templates(record), []
    texts = {k: _argument(record.written(k, x)) for k, x in values.items() if pd.notna(x)}
    for name in names:
        sites = [site for site, text in templates.items() if mentions([name]).search(text)]
        # It has no sites if it reaches the likelihood too.
        reached = record.about["axes"][name].get("sites", sites)
        text = _filled(templates[sites[0]], texts) if len(reached) == len(sites) == 1 else ""
        parts.append(
            f"{record.display(sites[0])} ~ {text}"
            if 0 < len(text) <= LONGEST_PRIOR
            else f"{record.display(name)} = {record.written(name, values[name])}"
        )
    return list(dict.fromkeys(parts))


def _of(record: Record, setting: int, names: Collection[str]) -> list[str]:
    return _parts(record, record.settings.loc[setting, record.varied].to_dict(), names)


def _is_plain(record: Record, setting: int) -> bool:
    return bool(record.settings.at[setting, "scenario"] == "base" and record.changed(setting))


def in_full(record: Record, setting: int) -> str:
    """All that sets a prior apart from the base. A scenario goes by its author's name for it."""
    if not _is_plain(record, setting):
        return record.label(setting, short=True)
    return "; ".join(_of(record, setting, record.changed(setting)))


def in_brief(record: Record, setting: int, quantity: str = "", column: str = "shift") -> str:
    """For a sentence. Of many changes it names those behind a `quantity`'s value in a `column`."""
    if not _is_plain(record, setting):
        return record.label(setting, short=True) if setting else "the base prior"
    parts = _of(record, setting, record.changed(setting))
    if len(parts) > MOST_IN_SENTENCE and quantity:
        leading = _of(record, setting, _behind(record, setting, record.rows(quantity), column))
        if 0 < len(leading) <= MOST_IN_SENTENCE:
            return f"{listed(leading)}, with other priors changed too"
    return listed(parts, len(parts))


def _behind(record: Record, setting: int, rows: pd.DataFrame, column: str) -> list[str]:
    """The names in which a setting is extreme, as are the others whose results lean its way."""
    rows = rows[(rows["scenario"] == "base") & (rows["status"] == OK)]
    if 0 not in rows.index or len(rows) < 4 * LEAST_ALIKE:
        return []
    values = rows[column] * np.sign(rows.at[setting, column] - rows.at[0, column])
    ranks = rows[record.varied].select_dtypes("number").rank(pct=True)
    moves = ranks - ranks.loc[0]
    alike = values.nlargest(max(LEAST_ALIKE, len(rows) // 32)).index
    scores = (moves.loc[alike].mean() * moves.loc[setting]).sort_values(ascending=False)
    return list(scores.index[(scores > 0) & (scores >= scores.max() / 2)])


def of_site(record: Record, setting: int, site: str) -> str:
    """A setting, as far as it concerns one site's prior."""
    own = mentions(record.changed(setting)).findall(_templates(record).get(site, ""))
    if own and _is_plain(record, setting):
        return "; ".join(_of(record, setting, own))
    return in_full(record, setting)


def at(record: Record, values: Mapping[str, object]) -> str:
    """The prior with these values, and the others at the base."""
    base = {name: axis["base"] for name, axis in record.about["axes"].items()}
    return listed(_parts(record, base | dict(values), values), 2 * MOST_IN_SENTENCE)


def values_of(record: Record, name: str) -> pd.Series:
    return record.settings[name].dropna().drop_duplicates()


def ends_of(record: Record, name: str) -> tuple[str, str]:
    """The stated range counts, since a random design stops just short of it."""
    values = [*values_of(record, name), *record.about["axes"][name].get("range", ())]
    return record.written(name, min(values)), record.written(name, max(values))


def range_of(record: Record, name: str) -> str:
    if (values := values_of(record, name)).dtype.kind not in "iuf":
        return f"{record.display(name)} of {listed(map(str, values), last='or')}"
    low, high = ends_of(record, name)
    users = record.settings.dropna(subset=name)["scenario"].unique()
    within = f" in {record.display(users[0])}" if len(users) == 1 and users[0] != "base" else ""
    return record.display.amount(name, f"{record.display(name)} from {low} to {high}") + within


def _moving(record: Record, scenario: str | None = None) -> list[str]:
    rows = record.settings
    rows = rows if scenario is None else rows[rows["scenario"] == scenario]
    return [name for name in record.varied if rows[name].nunique() > 1]


def how_varied(record: Record) -> str:
    """Words to follow that verb, if there are several names."""
    return _DESIGNS[record.about["design"]] * (len(_moving(record, "base")) > 1)


def _scenarios(record: Record) -> list[str]:
    return [record.display(name) for name in list(record.about["scenarios"])[1:]]


def span(record: Record) -> str:
    """The range of priors that was tried, as the object of "over"."""
    names, scenarios = _moving(record, "base"), _scenarios(record)
    parts = [range_of(record, name) for name in names]
    if len(names) > MOST_IN_SENTENCE + (not record.about["automatic"]):
        parts = [_in_general(record, names)]
    if len(names) > 1 and record.about["design"] == "one-at-a-time":
        parts[-1] += " (one at a time)"
    if len(scenarios) > MOST_IN_SENTENCE:
        parts.append(f"{len(scenarios)} scenarios")
    elif scenarios:
        parts.append(f"the scenario{'s' * (len(scenarios) > 1)} {listed(scenarios)}")
    return listed(parts)


def _in_general(record: Record, names: list[str]) -> str:
    axes = record.about["axes"]
    logs = [name for name in names if axes[name]["log"]]
    ratios = [values_of(record, name).agg(["min", "max"]) / axes[name]["base"] for name in logs]
    if not (record.about["automatic"] and logs):
        return f"the stated ranges of {listed(map(record.display, names), 4)}"
    factor = number(np.exp(np.abs(np.log(ratios)).max()), 2)
    shifted = ", and shifted" * (len(logs) < len(names))
    return f"priors made up to {factor} times narrower or wider{shifted}"


def tried(record: Record) -> list[Finding]:
    """Each varied prior with its range, and the scenarios."""
    names, templates, lines = _moving(record), _templates(record), []
    numeric = [name for name in names if values_of(record, name).dtype.kind in "iuf"]
    ranges = {name: " to ".join(map(_argument, ends_of(record, name))) for name in numeric}
    unexplained = dict.fromkeys(names)
    for site, template in templates.items():
        if not (own := list(dict.fromkeys(mentions(names).findall(template)))):
            continue
        if record.about["automatic"]:
            text = _filled(template, ranges)
        else:
            stated = [range_of(record, name) for name in own if name in unexplained]
            text = record.display.within(template) + f", with {listed(stated)}" * bool(stated)
        lines.append(f"{record.display(site)} ~ {text}")
        unexplained = {name: None for name in unexplained if name not in own}
    for name in unexplained:
        sites = listed(map(record.display, record.about["axes"][name].get("sites", ())), 4)
        lines.append(range_of(record, name) + f", in the prior for {sites}" * bool(sites))
    if len(lines) > MOST_LINES:
        lines[MOST_LINES - 1 :] = [f"{len(lines) - MOST_LINES + 1} more"]
    if scenarios := _scenarios(record):
        lines.append(f"the scenario{'s' * (len(scenarios) > 1)} {listed(scenarios, 12)}")
    return [Finding(f"The {len(record.settings):,} priors cover:", tuple(lines))] if lines else []
