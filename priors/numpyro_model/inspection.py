"""Evaluate a design's settings at a few positions, and refuse invalid parameters and data."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from priors.checking import for_checks, run_once
from priors.errors import StudyError
from priors.numpyro_model.audit import IN_SUPPORT, Audit
from priors.numpyro_model.dependence import POSITION
from priors.numpyro_model.writing import Writer

PROBES = 4
SETTINGS_PER_CALL = 1024
VALUES_PER_CALL = 2**22


class Inspection:
    """See `priors.model.Inspection`. It checks the settings of `hyper` when it is made."""

    def __init__(self, audit: Audit, hyper: np.ndarray) -> None:
        self._audit, self._reach = audit, audit.traced.reach
        self._probes = np.random.default_rng(0).uniform(0.1, 1.5, (PROBES, audit.density.size))
        self._probes *= np.resize([1, -1], (PROBES, 1))
        self._refuse_missing_data(hyper[0])
        self._checks = [key for key in self._reach if key[0] == "check" and self._is_checkable(key)]
        writer = Writer(audit)
        self._shown = [key for key in self._reach if key in writer.needed]
        # What no varied name reaches is checked once for each call, and the rest for each setting.
        keys = {*self._checks, ("observed",), ("flat",)}
        varied = {key for key in keys if self._reach[key] - {POSITION}}
        self._varied, self._fixed = audit.traced.only(varied), audit.traced.only(keys - varied)
        fitting = VALUES_PER_CALL // (PROBES * self._varied.largest_array + 1)
        self._width = max(1, min(len(hyper), SETTINGS_PER_CALL, fitting))
        self._compiled = for_checks(self._evaluate, hyper[: self._width])
        self.observed: list[np.ndarray] = []
        self.flat_bounds: list[float] = []
        values = dict(zip(self._shown, self._check(hyper[: self._width]), strict=True))
        self.extend(hyper[self._width :])
        self.statements = writer.statements(values, hyper[0])
        self.priors, self.originals = self.statements.priors, self.statements.originals

    def extend(self, hyper: np.ndarray) -> None:
        for start in range(0, len(hyper), self._width):
            self._check(hyper[start : start + self._width])

    def _check(self, rows: np.ndarray) -> list[np.ndarray]:
        """Check one call's settings, and give what is to be written out at the first."""
        met, observed, flat, shown = self._compiled(rows[np.arange(self._width) % len(rows)])
        for key, flags in zip(self._checks, met, strict=True):
            self._refuse_unmet(key, flags[: len(rows)], rows)
        self.observed.extend(observed[: len(rows)])
        self.flat_bounds.extend(flat[: len(rows)].tolist())
        return shown

    def _evaluate(self, hyper: jax.Array) -> tuple[Any, ...]:
        probes = jnp.asarray(self._probes)
        fixed = jax.vmap(self._fixed, (0, None))(probes, hyper[0])
        out = {key: jnp.broadcast_to(x, (len(hyper), *x.shape)) for key, x in fixed.items()}
        out |= jax.vmap(jax.vmap(self._varied, (0, None)), (None, 0))(probes, hyper)
        first = self._audit.traced.only(set(self._shown))(probes[0], hyper[0])
        met, shown = [out[key] for key in self._checks], [first[key] for key in self._shown]
        return met, out["observed",][:, 0], out["flat",][:, 0], shown

    def _is_checkable(self, key: tuple[Any, ...]) -> bool:
        """A condition that moves with the position is the model's own business, unless a varied
        name or a widened prior may be to blame. So is one that a mask may excuse."""
        inputs = self._reach[key]
        if key[2] == IN_SUPPORT or key[1] in self._audit.bounded:
            return POSITION not in inputs
        if inputs - {POSITION}:
            return True
        return key[1] not in self._audit.masked and (not inputs or bool(self._audit.widened))

    def _refuse_unmet(self, key: tuple[Any, ...], met: np.ndarray, hyper: np.ndarray) -> None:
        _, site, requirement = key
        inputs, names = self._reach[key], self._audit.density.binding.names
        if (invalid := np.flatnonzero(~met.any(1))).size and inputs != {POSITION}:
            row = zip(names, hyper[invalid[0]], strict=True)
            blamed = ", ".join(f"{name} = {x:g}" for name, x in row if name in inputs)
            advice = (
                f", which fails when {blamed}. Change the values under [vary]" if blamed else ""
            )
            raise StudyError(f"At the site '{site}', {requirement}{advice}.")
        for label, family in self._audit.widened.items() if not met.all() else ():
            raise StudyError(
                f"The new prior for '{label}' allows values that the model's own does not, and at "
                f"the site '{site}' {requirement}. Bound it, as in Truncated({family}(…), low=0)."
            )

    def _refuse_missing_data(self, hyper: np.ndarray) -> None:
        density = self._audit.density

        def is_finite(position: jax.Array) -> jax.Array:
            value, slope = jax.value_and_grad(lambda x: sum(density.log_parts(x, hyper)))(position)
            return jnp.isfinite(value) & jnp.isfinite(slope).all()

        holes = missing_values(density.binding.constants)
        if holes and not run_once(jax.vmap(is_finite), self._probes).any():
            raise StudyError(
                f"Missing or non-finite data reaches the density: {'; '.join(holes)}. "
                "Remove or fill those values, or mask them in the model."
            )


def missing_values(data: Mapping[str, Any]) -> list[str]:
    """Say where each numeric input first has a value that is not finite."""
    found = []
    for name, value in data.items():
        is_frame = hasattr(value, "columns")
        columns = {f"{name}.{c}": value[c] for c in value.columns} if is_frame else {name: value}
        for label, column in columns.items():
            if isinstance(column, float) or hasattr(column, "__array__"):
                array = np.atleast_1d(np.asarray(column))
                if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
                    first = np.unravel_index(is_finite.argmin(), array.shape)
                    found.append(f"{label}{list(map(int, first))} is {array[first]}")
    return found
