"""What a bound model does with its varied names and data, found before anything is sampled."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from priors import describing
from priors.binding import is_latent
from priors.density import Density
from priors.dependence import POSITION, Traced, run_once
from priors.errors import StudyError
from priors.interception import Message
from priors.reshaping import is_improper, layers
from priors.supports import bounds
from priors.terms import IS_LIKELIHOOD, counted, in_support, is_factor, log_term

PROBES = 4


class Inspection(NamedTuple):
    """What evaluating a design found."""

    observed: np.ndarray
    """Per setting: the count, sum and sum of squares of the observed values."""
    flat_bounds: np.ndarray
    """Per setting: the sum of the bounds of improper priors."""
    priors: dict[str, str]
    """Each latent site's prior at the first setting."""
    originals: dict[str, str]
    """The priors in the model's code that the first setting changes."""


class Audit:
    """Traces a density once to learn what depends on what. `inspect` then checks a design."""

    def __init__(self, density: Density) -> None:
        self.density = density
        self.improper: dict[str, str] = {}
        self.factors: list[str] = []
        self.has_likelihood = False
        self._templates: dict[tuple[str, str], tuple[str, int]] = {}
        self._masked: set[str] = set()
        self._widened: dict[str, str] = {}
        self._traced = Traced(self._outputs, density.size, density.binding.names)
        self._reach = reach = self._traced.reach
        beyond_prior = reach["likelihood",] | reach["values",] | self._union("quantity")
        self.used = (reach["prior",] | beyond_prior) - {POSITION}
        self.prior_only = self.used - beyond_prior
        self.varied_priors = {
            key[1] for key in reach if key[0] == "term" and reach[key] & self.prior_only
        }
        self.random_sites = {
            key[1] for key in reach if key[0] == "quantity" and POSITION in reach[key]
        }

    @property
    def undefined_evidence(self) -> str:
        """Why the evidence may lack a normalising constant that differs between settings."""
        for key, inputs in self._reach.items():
            if key[0] == "scaled":
                return f"the prior of '{key[1]}' is scaled, so it is not normalised"
            if key[0] == "unclassified" and (names := sorted(inputs - {POSITION})):
                return (
                    f"'{names[0]}' reaches the site '{key[1]}', which may be prior or likelihood: "
                    f'say which, with factors = {{ {key[1]} = "prior" }} or "likelihood"'
                )
        return ""

    def inspect(self, hyper: np.ndarray) -> Inspection:
        """Evaluate every setting at a few positions, and refuse invalid parameters and data."""
        probes = np.random.default_rng(0).uniform(0.1, 1.5, (PROBES, self.density.size))
        probes *= np.resize([1, -1], (PROBES, 1))
        self._refuse_missing_data(probes, hyper[0])
        checks = [key for key in self._reach if key[0] == "check" and self._is_checkable(key)]
        shown = [key for key in self._reach if key[0] in ("used", "original")]

        def evaluate(hyper: jax.Array) -> tuple[Any, ...]:
            def each(row: jax.Array) -> tuple[Any, ...]:
                out = jax.vmap(self._traced, (0, None))(probes, row)
                return [out[key] for key in checks], out["observed",][0], out["flat",][0]

            first = self._traced(jnp.asarray(probes[0]), hyper[0])
            return *jax.lax.map(each, hyper), [first[key] for key in shown]

        met, observed, flat, values = run_once(evaluate, hyper)
        for key, flags in zip(checks, met, strict=True):
            self._refuse_unmet(key, flags, hyper)
        return Inspection(observed, flat, *self._describe(dict(zip(shown, values, strict=True))))

    def _union(self, kind: str) -> frozenset[str]:
        return frozenset().union(*(names for key, names in self._reach.items() if key[0] == kind))

    def _outputs(self, position: jax.Array, hyper: Any) -> dict[tuple[Any, ...], Any]:
        trace, replacer = self.density.run(position, hyper)
        prior, likelihood = self.density.parts_of(trace, position)
        out: dict[tuple[Any, ...], Any] = {("prior",): prior, ("likelihood",): likelihood}
        out |= {("observed",): jnp.zeros(3), ("flat",): 0.0, ("values",): 0.0}
        for name, value in self.density.reported(trace, replacer).items():
            out["quantity", name] = value
        for name, site in trace.items():
            if site["type"] == "sample":
                out["term", name] = log_term(site)
                (self._latent if is_latent(site) else self._observed)(site, out)
            if site["type"] == "sample" and not is_factor(site):
                if np.ndim(counted(site)):
                    self._masked.add(name)
                for text, met in describing.requirements(site["fn"]):
                    out["check", name, text] = met & out.get(("check", name, text), True)
        for label, (old, new) in replacer.swaps.items():
            if old is None or trace.get(label, {}).get("_control_flow_done"):
                self._templates["original", label] = ("another", 0)
                self._templates.setdefault(("used", label), ("a replacement", 0))
                continue
            self._record("original", label, old, out)
            self._record("used", label, new, out)
            if bounds(old.support)[0] is not None and bounds(new.support)[0] is None:
                self._widened[label] = type(layers(new)[-1]).__name__
        return out

    def _record(self, role: str, label: str, fn: Any, out: dict[tuple[Any, ...], Any]) -> None:
        text, arrays = describing.template(fn)
        self._templates[role, label] = text, len(arrays)
        out |= {(role, label, i): array for i, array in enumerate(arrays)}

    def _latent(self, site: Message, out: dict[tuple[Any, ...], Any]) -> None:
        name, fn = site["name"], site["fn"]
        out["values",] += jnp.sum(site["value"])
        self._record("used", name, fn, out)
        if site["scale"] is not None:
            out["scaled", name] = site["scale"]
        if is_improper(fn):
            ends = bounds(fn.support)
            out["flat",] += sum(jnp.sum(end) for end in ends if end is not None)
            kept = np.asarray(getattr(fn, "kept", ())).tolist()
            self.improper[name] = (
                f"{jnp.shape(site['value'])} {[end is None for end in ends]} {kept}"
            )

    def _observed(self, site: Message, out: dict[tuple[Any, ...], Any]) -> None:
        name, role = site["name"], self.density.binding.factors.get(site["name"])
        self.has_likelihood = True
        unclassified = role is None and IS_LIKELIHOOD not in site["infer"]
        if is_factor(site):
            self.factors.append(name)
            if unclassified:
                out["unclassified", name] = log_term(site)
            return
        out["check", name, "the observed values must lie in its support"] = in_support(site)
        value, shown = jnp.broadcast_arrays(jnp.asarray(site["value"], float), counted(site))
        value = jnp.where(shown, value, 0.0)
        totals = jnp.stack([shown.sum(), value.sum(), (value**2).sum()])
        if role != "prior":
            out["observed",] += totals
        if unclassified:
            out["unclassified", name] = totals + jnp.sum(
                1 if site["scale"] is None else site["scale"]
            )

    def _is_checkable(self, key: tuple[Any, ...]) -> bool:
        """A condition that moves with the position is the model's own business, unless a varied
        name or a widened prior may be to blame. So is one that a mask may excuse."""
        inputs = self._reach[key]
        if "observed values" in key[2]:
            return not inputs
        if inputs - {POSITION}:
            return True
        return key[1] not in self._masked and (not inputs or bool(self._widened))

    def _refuse_unmet(self, key: tuple[Any, ...], met: np.ndarray, hyper: np.ndarray) -> None:
        _, site, requirement = key
        inputs, names = self._reach[key], self.density.binding.names
        if (invalid := np.flatnonzero(~met.any(1))).size and inputs != {POSITION}:
            row = hyper[invalid[0]]
            blamed = ", ".join(
                f"{n} = {x:g}" for n, x in zip(names, row, strict=True) if n in inputs
            )
            raise StudyError(
                f"At the site '{site}', {requirement}"
                + (
                    f", which fails when {blamed}. Change the values under [vary]."
                    if blamed
                    else "."
                )
            )
        if self._widened and not met.all():
            label, family = next(iter(self._widened.items()))
            raise StudyError(
                f"The new prior for '{label}' allows values that the model's own does not, and at "
                f"the site '{site}' {requirement}. Bound it, as in Truncated({family}(…), low=0)."
            )

    def _refuse_missing_data(self, probes: np.ndarray, hyper: np.ndarray) -> None:
        holes = missing_values(self.density.binding.constants)
        if not holes:
            return

        def is_finite(position: jax.Array) -> jax.Array:
            value, slope = jax.value_and_grad(lambda x: sum(self.density.log_parts(x, hyper)))(
                position
            )
            return jnp.isfinite(value) & jnp.isfinite(slope).all()

        if not run_once(jax.vmap(is_finite), probes).any():
            raise StudyError(
                f"Missing or non-finite data reaches the density: {'; '.join(holes)}. "
                "Remove or fill those values, or mask them in the model."
            )

    def _describe(self, values: Mapping[Any, np.ndarray]) -> tuple[dict[str, str], dict[str, str]]:
        def written(role: str, label: str, *, exact: bool = False) -> str:
            text, count = self._templates[role, label]
            keys = [(role, label, i) for i in range(count)]
            fixed = (exact or POSITION not in self._reach[key] for key in keys)
            return describing.fill(
                text, [values[k] if f else None for k, f in zip(keys, fixed, strict=True)]
            )

        used = {label: written(role, label) for role, label in self._templates if role == "used"}
        changed = {
            label: written(role, label)
            for role, label in self._templates
            if role == "original"
            and written(role, label, exact=True) != written("used", label, exact=True)
        }
        return used, changed


def missing_values(data: Mapping[str, Any]) -> list[str]:
    """Say where each numeric input first has a value that is not finite."""
    found = []
    for name, value in data.items():
        columns = (
            {f"{name}.{c}": value[c] for c in value.columns}
            if hasattr(value, "columns")
            else {name: value}
        )
        for label, column in columns.items():
            if isinstance(column, float) or hasattr(column, "__array__"):
                array = np.atleast_1d(np.asarray(column))
                if array.dtype.kind == "f" and (bad := np.argwhere(~np.isfinite(array))).size:
                    found.append(f"{label}{bad[0].tolist()} is {array[tuple(bad[0])]}")
    return found
