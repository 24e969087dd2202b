"""Which quantities a reader is shown: the study's choice, or those that an analyst reports."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sensitivity.columns import OK
from sensitivity.results.about import About

MOST_CHOSEN, MOST_STATED = 6, 8
MOST_VECTORS = 6
# A vector of more elements than this is worth a picture of its own.
SHORT_VECTOR = 3


class Selection(NamedTuple):
    reported: list[str]
    """The study's focus, and then every population-level quantity."""
    judged: list[str]
    """Those that the verdict speaks of."""
    focus: list[str]
    """The few that get plots and columns of their own."""
    vectors: dict[str, list[str]]
    """The elements of each site that is shown as one picture."""
    groups: list[str]
    """The elements of the group-level sites."""


def site_of(quantity: str) -> str:
    return quantity.partition("[")[0]


def by_site(quantities: list[str]) -> dict[str, list[str]]:
    sites: dict[str, list[str]] = {}
    for name in quantities:
        sites.setdefault(site_of(name), []).append(name)
    return sites


def select(about: About, summary: pd.DataFrame) -> Selection:
    sites = by_site(_informative(summary))
    roles = {site: _role(about, site, len(own)) for site, own in sites.items()}
    population, groups = (
        [name for site, own in sites.items() if roles[site] == role for name in own]
        for role in ("population", "group")
    )
    stated, asked = about["focus"], list(about.get("references", ()))
    asked = [name for name in asked if name in sites.get(site_of(name), ())]
    population += [name for name in asked if name not in population]
    judged = stated or population or groups or list(summary["quantity"].cat.categories)
    own = by_site(judged)
    focus = [name for name in stated if len(own[site_of(name)]) <= MOST_STATED][:MOST_STATED]
    shown = dict.fromkeys(map(site_of, [*stated, *groups, *population]))
    vectors = [site for site in shown if len(sites.get(site, ())) > SHORT_VECTOR]
    return Selection(
        list(dict.fromkeys([*stated, *population])) or judged,
        judged,
        focus or _most_telling(about, summary, judged),
        {site: sites[site] for site in vectors[:MOST_VECTORS]},
        groups,
    )


def _role(about: About, site: str, size: int) -> str:
    # Results of earlier releases do not say.
    guess = "population" if size <= MOST_STATED else "group"
    return about.get("roles", {}).get(site, "auxiliary" if site.endswith("_decentered") else guess)


def _informative(summary: pd.DataFrame) -> list[str]:
    """All the quantities, but for a matrix's constant and mirrored entries."""
    names = summary["quantity"].cat.categories
    base = summary[summary["setting"] == 0].dropna(subset="sd")
    base = base.assign(site=base["quantity"].astype(str).map(site_of))
    is_idle = (base["sd"] <= 1e-12 * base["mean"].abs()) | base.duplicated(["site", "mean", "sd"])
    idle = base.loc[is_idle & base["quantity"].astype(str).str.contains(","), "quantity"]
    return list(names[~names.isin(idle)])


def _most_telling(about: About, summary: pd.DataFrame, names: list[str]) -> list[str]:
    """Those that a decision or hypothesis names, then single numbers, then those that move most."""
    if len(names) <= MOST_CHOSEN:
        return names
    shifts = summary["shift"].abs().where(summary["status"] == OK)
    moved = shifts.groupby(summary["quantity"], observed=False).max()[names].fillna(0).to_numpy()
    is_unnamed = [name not in about.get("references", {}) for name in names]
    is_element = [name != site_of(name) for name in names]
    return [names[i] for i in sorted(np.lexsort([-moved, is_element, is_unnamed])[:MOST_CHOSEN])]
