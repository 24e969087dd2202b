"""The sites of a model as it is written, which refuse priors that do not fit them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from priors.errors import StudyError, unknown
from priors.prior import Bound, Prior, Target


@dataclass(frozen=True)
class Sites:
    shapes: Mapping[str, tuple[int, ...]]
    replaceable: frozenset[str]
    observed: frozenset[str]
    in_scan: frozenset[str]
    without_prior: frozenset[str]
    prior_of: Mapping[str, str] = field(default_factory=dict)
    """For a derived site, the latent one that a prior under its name is meant for."""
    returned: Any = None
    """What a function with no sites returned, which may be another library's model."""

    def as_meant(self, priors: Iterable[Prior]) -> tuple[Prior, ...]:
        """The same priors, each on the latent site that its name stands for."""
        meant: tuple[Prior, ...] = ()
        for prior in priors:
            targets = tuple(
                Target(self.prior_of.get(t.site, t.site), t.index) for t in prior.targets
            )
            others = (each for each in meant if not self.prior_of or each.targets != targets)
            meant = (*others, replace(prior, targets=targets))
        return meant

    def has(self, prior: Prior) -> bool:
        return any(target.site in self.shapes for target in prior.targets)

    def check(self, priors: Collection[Prior], bounds: Collection[Bound] = ()) -> None:
        """Refuse priors that name no sample site, reach outside one, or overlap."""
        for bound in bounds:
            self._check_index(bound.target)
        claimed: dict[tuple[str, bool], np.ndarray] = {}
        for prior in priors:
            for target in prior.targets:
                self._check_target(prior, target)
                # An element's prior may refine a whole site's, so the two kinds are kept apart.
                key = target.site, prior.covers_one_site
                taken = claimed.setdefault(key, np.zeros(self.shapes[target.site], bool))
                if taken[target.index].any():
                    raise StudyError(
                        f"'{target}' is covered by two priors or hypotheses at once. A site "
                        "under a joint prior can only be changed together with the others."
                    )
                taken[target.index] = True
        for name in sorted(self.without_prior):
            if (name, True) not in claimed and not np.all(claimed.get((name, False), False)):
                raise StudyError(f"The parameter '{name}' has no prior. Give it one in priors.")

    def _check_target(self, prior: Prior, target: Target) -> None:
        name, verb = target.site, "fixed by a hypothesis" if prior.fixed else "given a prior"
        if name not in self.shapes:
            where = "in [hypotheses]" if prior.fixed else "in [priors]"
            raise unknown("site", name, self.replaceable, where)
        if name not in self.replaceable:
            kind = "observed" if name in self.observed else "derived from other sites"
            raise StudyError(
                f"'{name}' is {kind}, so it cannot be {verb}. "
                f"The sample sites are: {', '.join(sorted(self.replaceable))}."
            )
        if name in self.in_scan and not prior.covers_one_site:
            raise StudyError(f"'{name}' lies inside a scan, so it can only be {verb} as a whole.")
        self._check_index(target)

    def _check_index(self, target: Target) -> None:
        name = target.site
        shape = self.shapes[name]
        is_inside = all(-size <= i < size for i, size in zip(target.index, shape, strict=False))
        if len(target.index) > len(shape) or not is_inside:
            raise StudyError(
                f"'{target}' does not exist: '{name}' has shape {shape}, and elements are "
                "counted from 0."
            )
