"""Choose what a large model's study can do without under every prior.

Only sites that the study does not name are spared, and only where the summary would be long.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sensitivity.results.wording import listed
from sensitivity.study.spec import Study
from sensitivity.study.structures import Structure

# A model with no more quantities than this keeps all its rows and draws, as does such a site.
LARGE = 50
# A row takes about 750 bytes, between the CSV file, the stored result and the checkpoint.
MOST_ROWS = 50_000
# Whoever lays out a large design gets the effects of so many groups under all of it.
FEW_QUANTITIES = 200
# Beyond so many fitted values, even the base's would take more than all the rest.
MOST_FITTED = 10_000
MOST_UNTHINNED = 24
_WORD = re.compile(r"[^\W\d]\w*")


class Spared(NamedTuple):
    """Sites that are summarised at the base only."""

    watched: tuple[str, ...] = ()
    """Every fit still computes these, so that its chains and weights are judged on them."""
    fitted: tuple[str, ...] = ()
    """These are computed from the base's draws alone."""
    unaffordable: tuple[str, ...] = ()
    """Fitted values that are not computed at all."""

    @property
    def left_out(self) -> frozenset[str]:
        return frozenset((*self.fitted, *self.unaffordable))

    def notes(self) -> list[str]:
        kinds = {"at the base only": (*self.watched, *self.fitted), "nowhere": self.unaffordable}
        said = [
            f"{listed(sites, len(sites))} {'is' if len(sites) == 1 else 'are'} summarised {where}"
            for where, sites in kinds.items()
            if sites
        ]
        remedy = "name a site in focus to have it under every prior"
        return [f"To keep the result small, {', and '.join(said)}; {remedy}."] if said else []


def spared_sites(study: Study, structures: Sequence[Structure], is_automatic: bool) -> Spared:
    """`structures` has one entry for each setting, the base's first."""
    base, counts = structures[0], Counter(structures)
    rows = sum(count * len(structure.shown) for structure, count in counts.items())
    if rows <= MOST_ROWS or len(structures) == 1:
        return Spared()
    named, sizes = _named(study), {site: math.prod(shape) for site, shape in base.layout.items()}
    large = [site for site, size in sizes.items() if size > LARGE and site not in named]
    if not large:
        return Spared()
    roles, spared = base.roles, set[str]()
    kept = sum(size for site, size in sizes.items() if site not in named)
    most = max(MOST_ROWS // len(structures), 0 if is_automatic else FEW_QUANTITIES)
    order = ["fitted", "auxiliary", "group", "population"]
    for site in sorted(large, key=lambda s: (order.index(roles[s]), -sizes[s])):
        is_wanted = roles[site] == "population" or (roles[site] == "group" and kept <= most)
        if not is_wanted and len(spared) + 1 < len(sizes):
            spared.add(site)
            kept -= sizes[site]
    fitted = tuple(site for site in large if site in spared and roles[site] == "fitted")
    watched = tuple(site for site in large if site in spared and site not in fitted)
    is_affordable = sum(map(sizes.__getitem__, fitted)) <= MOST_FITTED
    return Spared(watched, fitted) if is_affordable else Spared(watched, (), fitted)


def unthinned_quantities(base: Structure, spared: Spared, focus: list[str]) -> list[str] | None:
    """Those whose draws a large model keeps at length under every prior; None for a small one."""
    if len(base.shown) <= LARGE and not any(spared):
        return None
    sites = {name: name.partition("[")[0] for name in base.summarised}
    reported = (name for name, site in sites.items() if base.roles.get(site) == "population")
    singles_first = sorted(reported, key=lambda name: name != sites[name])
    few, rest = focus[: MOST_UNTHINNED // 2], focus[MOST_UNTHINNED // 2 :]
    return list(dict.fromkeys([*few, *singles_first, *rest]))[:MOST_UNTHINNED]


def _named(study: Study) -> set[str]:
    """Every name in what the study asks about. A prior for a site does not ask about it."""
    texts = list(_questions(study))
    # A site's name need not be one word, as Bambi's `1|county` is not.
    return {text.partition("[")[0].strip() for text in texts}.union(*map(_WORD.findall, texts))


def _questions(study: Study) -> Iterator[str]:
    yield from (*study.focus, *study.rope, *study.decisions.values())
    yield from (text for text in study.quantities.values() if isinstance(text, str))
    yield from (hypothesis.condition or "" for hypothesis in study.hypotheses.values())
    yield from study.simulate.truths if study.simulate else ()
