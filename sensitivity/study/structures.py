"""One model structure: a model that compiles once, and the settings that it is fitted at."""

import hashlib
import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from priors.binding import COUNTED, Binding
from priors.design import Values
from priors.model import Inspection
from priors.parts import coordinates_of
from priors.prior import parse_targets
from priors.roles import Role
from sensitivity.study.codebook import CodedData
from sensitivity.study.front_ends import FRONT_END


@dataclass(frozen=True, slots=True)
class FitKey:
    """One posterior. Settings that differ only in names that it does not use share it."""

    structure: "Structure"
    row: int

    @property
    def hyper(self) -> np.ndarray:
        return np.array(self.structure.vectors[self.row], float)

    def has_data_of(self, other: "FitKey") -> bool:
        """Whether two fits explain the same observed values."""
        ours, theirs = (key.structure.inspect().observed[key.row] for key in (self, other))
        # A likelihood written as a factor shows no observed values.
        is_hidden = any(
            not seen[0] and key.structure.model.factors
            for seen, key in ((ours, self), (theirs, other))
        )
        is_same = is_hidden or (np.abs(ours - theirs) <= 1e-9 * (1 + np.abs(ours))).all()
        is_same = is_same or self._has_inputs_of(other)
        return bool(self.structure.data is other.structure.data and is_same)

    def _has_inputs_of(self, other: "FitKey") -> bool:
        """Whether only latent sites can set the observed values apart, as in `obs=y - mu`."""
        ours, theirs = (
            {
                name: value
                for name, value in zip(key.structure.names, key.hyper, strict=True)
                if name in key.structure.model.observed_names - key.structure.switches
            }
            for key in (self, other)
        )
        is_same_call = self.structure.call == other.structure.call
        return is_same_call and all(ours[name] == theirs[name] for name in ours.keys() & theirs)

    @property
    def normaliser(self) -> "FitKey | None":
        """The fit that integrates this one's prior, if that has factors."""
        return self.structure.normalisers.get(self.row)


def is_hidden(quantity: str) -> bool:
    """Quantities that only serve a decision or a hypothesis are named in brackets."""
    return quantity.startswith("(")


class Structure:
    """A bound model, and a growing table of the hyperparameter vectors that are wanted of it."""

    def __init__(
        self, binding: Binding, base: Values, label: str, data: CodedData, fixed: Values
    ) -> None:
        """`fixed` holds the values that are compiled in and are not data."""
        self.label, self.data, self.names = label, data, binding.names
        self.call = binding.model, fixed
        self.reported, self.is_counted = not binding.internal, COUNTED in binding.quantities
        self.is_averaged = binding.unaveraged is not None
        self.switches = {prior.switch for prior in binding.priors if prior.switch}
        self.base = np.array([base[name] for name in self.names], float)
        self.model = FRONT_END.build(binding, self.base, data.levels)
        self.vectors: list[tuple[float, ...]] = []
        self.normalisers: dict[int, FitKey] = {}
        self.prior: Structure | None = None
        if binding.only is None and (sites := self.model.unnormalised_sites):
            alone = replace(binding, only=sites, internal=True, quantities={}, predictions={})
            alone = replace(alone, unaveraged=None)
            self.prior = Structure(alone, base, f"{label} prior", data, fixed)
        self._unused = {name: base[name] for name in self.names if name not in self.model.used}
        self._rows: dict[tuple[float, ...], int] = {}
        self._places: dict[Structure, np.ndarray] = {}
        self._inspection: Inspection | None = None

    def with_binding(self, binding: Binding, purpose: str) -> "Structure":
        """The same model and data under other priors."""
        base = dict(zip(self.names, self.base.tolist(), strict=True))
        return Structure(binding, base, f"{self.label} {purpose}", self.data, self.call[1])

    def fit_at(self, values: Mapping[str, Any]) -> FitKey:
        """Register a setting, if it is new."""
        vector = tuple([float(self._unused.get(name, values[name])) for name in self.names])
        row = self._rows.setdefault(vector, len(self.vectors))
        if row == len(self.vectors):
            self.vectors.append(vector)
            if self.prior is not None:
                self.normalisers[row] = self.prior.fit_at(values)
        return FitKey(self, row)

    def only_of(self, sites: Collection[str]) -> set[str]:
        """The varied names that reach nothing but the priors of these sites."""
        reach = self.model.varied_priors
        others = (names for site, names in reach.items() if site not in sites)
        return set().union(*reach.values()).difference(*others, self.switches)

    @property
    def hyper(self) -> np.ndarray:
        """One row for each fit."""
        return np.array(self.vectors, float).reshape(len(self.vectors), len(self.names))

    def inspect(self) -> Inspection:
        """Check the settings that are not yet checked. Invalid ones are refused and forgotten."""
        if self._inspection is None:
            self._inspection = self.model.inspect(self.hyper)
        if (checked := len(self._inspection.observed)) < len(self.vectors):
            try:
                self._inspection.extend(self.hyper[checked:])
            finally:
                while len(self.vectors) > len(self._inspection.observed):
                    del self._rows[self.vectors.pop()]
        return self._inspection

    def seed(self, study_seed: int, hyper: np.ndarray, purpose: str = "") -> int:
        """A fit's seed, which does not depend on what else the study holds."""
        pairs = zip(self.names, hyper.tolist(), strict=True)
        values = sorted(pair for pair in pairs if pair[0] in self.model.used)
        text = repr((study_seed, self.label + purpose, values))
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=16).digest())

    @cached_property
    def quantities(self) -> dict[str, int]:
        """Each quantity's place in a fit's columns. The hidden ones come last."""
        names = (
            f"{site}[{', '.join(self._written(site, index))}]" if shape else site
            for site, shape in self.model.reported_shapes.items()
            for index in np.ndindex(shape)
        )
        return {name: place for place, name in enumerate(names)}

    def _written(self, site: str, index: tuple[int, ...]) -> list[str]:
        labels = self.model.labels.get(site, {})
        return [labels[axis][i] if axis in labels else str(i) for axis, i in enumerate(index)]

    def places_of(self, other: "Structure") -> np.ndarray:
        """Where this has each of another's quantities; -1 if it estimates no such site of that shape."""
        if other not in self._places:
            shapes, ours = self.model.reported_shapes, np.arange(len(self.quantities))
            ours[self.estimated :] = -1
            self._places[other] = np.concatenate(
                [
                    ours[coordinates_of(shapes, [site])]
                    if shapes.get(site) == shape
                    else np.full(math.prod(shape), -1)
                    for site, shape in other.model.reported_shapes.items()
                ]
            )
        return self._places[other]

    def labelled(self, effect: str) -> str:
        """A site or an element as the tables write it."""
        [target] = parse_targets(effect)
        shape = self.model.reported_shapes.get(target.site, ())
        pairs = zip(target.index, shape, strict=False)
        if not 0 < len(target.index) == sum(i < size for i, size in pairs):
            return effect
        return f"{target.site}[{', '.join(self._written(target.site, target.index))}]"

    @cached_property
    def layout(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the sites that the tables show."""
        return {k: shape for k, shape in self.model.reported_shapes.items() if not is_hidden(k)}

    @cached_property
    def roles(self) -> dict[str, Role]:
        roles = self.model.roles(self.base)
        return {site: roles[site] for site in self.layout}

    @cached_property
    def shown(self) -> list[str]:
        return list(self.quantities)[: sum(map(math.prod, self.layout.values()))]

    @cached_property
    def summarised_layout(self) -> dict[str, tuple[int, ...]]:
        """The first of those sites, which the tables show under every setting."""
        return {k: shape for k, shape in self.layout.items() if k not in self.model.binding.last}

    @cached_property
    def summarised(self) -> list[str]:
        return self.shown[: sum(map(math.prod, self.summarised_layout.values()))]

    @cached_property
    def estimated(self) -> int:
        """How many of the quantities are wanted for more than to watch the chains. They come first."""
        if self.reported or self.is_counted:
            return len(self.quantities)
        shapes, left_out = self.model.reported_shapes, self.model.binding.unaveraged
        return 0 if left_out is None else int((~coordinates_of(shapes, left_out)).sum())

    @cached_property
    def averaged(self) -> list[str]:
        """Those of the shown quantities that are averaged over the hypotheses."""
        left_out = coordinates_of(self.layout, self.model.binding.unaveraged or ())
        return list(itertools.compress(self.shown, ~left_out))
