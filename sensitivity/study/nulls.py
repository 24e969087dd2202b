"""Let the point nulls of one model share a compilation, through switches among its run-time numbers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

from priors.conditions import Condition
from priors.design import Values
from priors.errors import StudyError
from priors.prior import WHEN_FREE, Prior, Target
from sensitivity.study.structures import FitKey
from sensitivity.study.variants import Variant

Points = dict[str, tuple[Prior, ...]]
"""For each of some hypotheses, the values that it fixes."""


class Null:
    """One hypothesis's view of the variant that it shares, and in all else that variant."""

    def __init__(self, shared: Variant, own: tuple[Prior, ...]) -> None:
        self._shared, self.fixed = shared, [prior.targets[0] for prior in own]
        self._switches = {_switch(prior): 1.0 for prior in own}
        self._idle = {f"{target}{WHEN_FREE}" for target in self.fixed}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._shared, name)

    def fit_at(self, values: Values) -> FitKey:
        structure = self._shared.structure_at(values)
        unused = {name: self._shared.shared.base[name] for name in structure.only_of(self._idle)}
        return structure.fit_at({**self._shared.switches, **values, **unused, **self._switches})

    @property
    def used(self) -> set[str]:
        structures = self._shared.structures.values()
        used = (each.model.used - each.only_of(self._idle) for each in structures)
        return set(self._shared.compiled_in).union(*used) - self._shared.switches.keys()


def shared_nulls(
    full: Variant,
    conditions: Mapping[str, Condition],
    make: Callable[[tuple[Prior, ...]], Variant],
) -> dict[str, Variant]:
    """Variants for those of the conditions on `full` that can share one. `make` gives that
    model with some switches. A null that is left out loses only time."""
    points = {name: own for name, each in conditions.items() if (own := _point(each, full))}
    if found := _together(points, make):
        return found
    count = len(points)
    sites = dict.fromkeys(prior.targets[0].site for own in points.values() for prior in own)
    for site in sites if len(points) > 2 else ():
        alone = {k: tuple(p for p in own if p.targets[0].site == site) for k, own in points.items()}
        if any(alone.values()) and _tried(alone, make) is None:
            points = {name: own for name, own in points.items() if not alone[name]}
    return _together(points, make) if len(points) < count else {}


def _point(condition: Condition, full: Variant) -> tuple[Prior, ...]:
    """What a hypothesis fixes, if it fixes only numbers and leaves something to sample."""
    sites = full.sites
    found = full.resolved(condition, sites)
    targets = [prior.targets[0] for prior in found.fixed]
    is_exact = all(Target(site) in targets for site in sites.replaceable)
    # An element counted from the end moves with the shapes.
    may_move = full.compiled_in and any(target.index for target in targets)
    is_tie = any(prior.formula.names for prior in found.fixed)
    if any(target.site in sites.in_scan for target in targets):
        return ()
    return () if found.bounds or found.counted or is_exact or may_move or is_tie else found.fixed


def _together(points: Points, make: Callable[[tuple[Prior, ...]], Variant]) -> dict[str, Variant]:
    shared = _tried(points, make) if len(points) > 1 else None
    return {k: cast(Variant, Null(shared, own)) for k, own in points.items()} if shared else {}


def _tried(points: Points, make: Callable[[tuple[Prior, ...]], Variant]) -> Variant | None:
    switches = {_switch(prior): prior for own in points.values() for prior in own}
    try:
        shared = make(tuple(replace(prior, switch=name) for name, prior in switches.items()))
        if switches.keys() & shared.compiled_in:
            return None
        structure = shared.structure_at(shared.shared.base)
        for own in points.values():
            Null(shared, own).fit_at(shared.shared.base)
        structure.inspect()
    except StudyError:
        return None
    # A factor of the prior is normalised with the sites that it reaches, as they are in each null.
    is_reached = any(site.endswith(WHEN_FREE) for site in structure.model.unnormalised_sites)
    return None if is_reached else shared


def _switch(prior: Prior) -> str:
    return f"({prior.label} == {prior.formula.text})"
