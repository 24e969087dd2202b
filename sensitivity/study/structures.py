"""One model structure: a density that compiles once, and the settings that it is fitted at."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from priors.audit import Audit, Inspection
from priors.binding import Binding
from priors.design import Values
from priors.structure import blaming_the_model, build_density


@dataclass(frozen=True)
class FitKey:
    """One posterior. Settings that differ only in names that it does not use share it."""

    structure: "Structure"
    row: int


class Structure:
    """A bound model, and a growing table of the hyperparameter vectors that are wanted of it."""

    def __init__(
        self, binding: Binding, base: Values, label: str, data: object, reported: bool
    ) -> None:
        self.label, self.data, self.reported = label, data, reported
        self.names = binding.names
        self._base = np.array([base[name] for name in self.names], float)
        with blaming_the_model(binding.model, binding.constants):
            self.density = build_density(binding, self._base)
            self.audit = Audit(self.density)
        self.undefined_evidence = self.audit.undefined_evidence
        self._rows: dict[tuple[float, ...], int] = {}
        self._inspection: Inspection | None = None

    def fit_at(self, values: Mapping[str, Any]) -> FitKey:
        """Register a setting, if it is new."""
        vector = tuple(
            float(values[name]) if name in self.audit.used else base
            for name, base in zip(self.names, self._base, strict=True)
        )
        return FitKey(self, self._rows.setdefault(vector, len(self._rows)))

    @property
    def hyper(self) -> np.ndarray:
        """One row for each fit."""
        return np.array(list(self._rows), float).reshape(len(self._rows), len(self.names))

    def inspect(self) -> Inspection:
        """Check all the registered settings, and refuse invalid ones."""
        if self._inspection is None or len(self._inspection.observed) != len(self._rows):
            binding = self.density.binding
            with blaming_the_model(binding.model, binding.constants):
                self._inspection = self.audit.inspect(self.hyper)
        return self._inspection

    def seed(self, study_seed: int, hyper: np.ndarray) -> int:
        """A fit's seed, which does not depend on what else the study holds."""
        values = sorted(
            (n, x) for n, x in zip(self.names, hyper.tolist(), strict=True) if n in self.audit.used
        )
        digest = hashlib.blake2b(repr((study_seed, self.label, values)).encode(), digest_size=16)
        return int.from_bytes(digest.digest())

    def quantity_names(self) -> list[str]:
        return [
            f"{site}[{', '.join(map(str, index))}]" if shape else site
            for site, shape in self.density.reported_shapes.items()
            for index in np.ndindex(shape)
        ]
