"""The draws of a fit that the user already has, and how they map onto a model's sites."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from priors.checking import for_checks
from priors.errors import LISTED_NAMES, StudyError
from priors.identity import digest
from priors.model import Labels, Model
from priors.prior import Target, parse_targets
from sensitivity.study.fit_formats import Stored, read_fit

LEAST_CHAIN, LEAST_DRAWS = 50, 200
# Stored draws are cut into eight equal pieces, and each chain into two.
_PIECES = 8
# A rounded draw is moved by these shares of its distance from the mean, until it is inside.
_STEPS_INWARDS = (1e-7, 1e-5, 1e-3)
MOST_ROUNDED = 0.01
_OTHERS = "[others]"
_AXES = "From NumPyro, pass the MCMC object, or get_samples(group_by_chain=True)."

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Given:
    origin: str
    chains: int
    values: Arrays
    """By variable, with the chains one after another along the first axis."""
    divergences: int
    log_likelihood: Float[np.ndarray, " draw"] | None
    labels: Labels
    notes: tuple[str, ...]
    is_alone: bool
    """Whether they came without their model."""

    @property
    def count(self) -> int:
        return len(next(iter(self.values.values())))

    @cached_property
    def fingerprint(self) -> str:
        arrays = (part for name in sorted(self.values) for part in (name, self.values[name]))
        return digest(self.chains, self.divergences, *arrays)


def draws_alone(posterior: Any, folder: Path | None) -> Given:
    """Every variable is a quantity, but for a sampler's own columns and the log likelihood."""
    fit = read_fit(posterior, folder, None)
    arrays = {k: _array(k, v) for k, v in fit.arrays.items() if not k.endswith("__")}
    terms = [arrays.pop("log_lik")] if "log_lik" in arrays else []
    terms = list(fit.log_likelihood) or terms
    # brms stores the base's log prior, which would be stale under any other.
    arrays.pop("lprior", None)
    unusable = [
        k for k, v in arrays.items() if v.dtype.kind not in "biuf" or not np.isfinite(v).all()
    ]
    notes = [f"Left out {', '.join(unusable)}: not a finite number in every draw."] * bool(unusable)
    if not (arrays := {k: v for k, v in arrays.items() if k not in unusable and v.size}):
        raise StudyError(f"There are no draws in {fit.origin}. {' '.join(notes)}".strip())
    return _joined(fit, arrays, terms, notes, is_alone=True)


def draws_for(posterior: Any, folder: Path | None, model: Model) -> Given:
    """The draws of a model's continuous latent sites. All else is computed from those."""
    shapes = variables_of(model)
    fit = read_fit(posterior, folder, shapes)
    arrays = {}
    for site, shape in shapes.items():
        if site not in fit.arrays:
            raise _missing(site, fit)
        array = arrays[site] = _array(site, fit.arrays[site])
        if array.ndim < 2 or array.shape[2:] != shape:
            wanted = ", ".join(["chain", "draw", *map(str, shape)])
            advice = _AXES if array.shape[1:] == shape else "Is the fit of this model and data?"
            raise StudyError(
                f"The given draws of '{site}' have shape {array.shape}, and the model needs "
                f"({wanted}). {advice}"
            )
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise StudyError(f"The given draws of '{site}' are not all finite numbers.")
    return _joined(fit, arrays, [], [], is_alone=False)


def _array(name: str, draws: Any) -> np.ndarray:
    try:
        return np.asarray(draws)
    except ValueError:
        raise StudyError(f"The given chains of '{name}' differ in length or in shape.") from None


def _missing(site: str, fit: Stored) -> StudyError:
    start = f"The given draws lack the model's site '{site}'."
    for name in fit.arrays:
        if name.startswith(f"{site}_") and name.endswith("__"):
            return StudyError(
                f"{start} They have '{name}', which is on an unconstrained scale. Give the values "
                "as the model states them."
            )
    names = ", ".join(list(fit.arrays)[:LISTED_NAMES]) + ", …" * (len(fit.arrays) > LISTED_NAMES)
    return StudyError(
        f"{start} Every continuous latent site is needed, under the model's own name. They have: "
        f"{names or 'nothing'}."
    )


def _joined(
    fit: Stored, arrays: Arrays, terms: list[Any], notes: list[str], is_alone: bool
) -> Given:
    first, leading = next((name, array.shape[:2]) for name, array in arrays.items())
    for name, array in (*arrays.items(), *(("the log likelihood", each) for each in terms)):
        if array.ndim < 2 or array.shape[:2] != leading:
            beside = f", beside {leading} for '{first}'" if array.ndim > 1 else ""
            raise StudyError(
                f"The given draws of '{name}' have shape {array.shape}{beside}. Each must start "
                f"with the same (chain, draw). {_AXES}"
            )
    chains, length = leading
    if length < LEAST_CHAIN or chains * length < LEAST_DRAWS:
        raise StudyError(
            f"The given draws have {chains:,} chains of {length:,}, if their axes are (chain, draw). "
            f"At least {LEAST_CHAIN} in a chain and {LEAST_DRAWS} in all are needed."
        )
    dropped = length % max(2, _PIECES // math.gcd(chains, _PIECES))

    def flat(array: np.ndarray) -> np.ndarray:
        return np.array(array[:, dropped:], float, order="C").reshape(-1, *array.shape[2:])

    totals = [flat(each.reshape(chains, length, -1).sum(2, dtype=float)) for each in terms]
    values = {name: flat(array) for name, array in arrays.items()}
    _refuse_copies(values, chains)
    return Given(
        fit.origin,
        chains,
        values,
        fit.divergences,
        np.sum(totals, 0) if totals and np.isfinite(totals).all() else None,
        fit.labels,
        (*fit.notes, *notes),
        is_alone,
    )


def _refuse_copies(values: Arrays, chains: int) -> None:
    """Chains that were run from one seed agree perfectly, and would halve every error."""
    pieces = zip(*(np.split(array, chains) for array in values.values()), strict=True)
    if len({digest(*chain) for chain in pieces}) < chains:
        raise StudyError("Some of the given chains are copies of one another. Give each once.")


def inside_support(given: Given, model: Model, hyper: np.ndarray) -> Given:
    """Refuse values that the base prior rules out. A few that were rounded onto a bound, or just
    past it, are moved back."""
    values, sizes = dict(given.values), map(math.prod, model.latent_shapes.values())
    places = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
    locate = for_checks(
        lambda own: jax.vmap(model.position_of, (0, None))(own, hyper), latent_values(model, values)
    )
    positions = locate(latent_values(model, values))
    for site, (start, end) in zip(model.latent_shapes, places, strict=True):
        if (is_inside := np.isfinite(positions[:, start:end])).all():
            continue
        # A fit may keep a site under other names, which are then those of no latent site.
        names = {target.site for target in targets_of(model, site)} & values.keys()
        names, share = names or values.keys() - model.latent_shapes, 1 - is_inside.mean(0).min()
        for step in _STEPS_INWARDS:
            if (is_lost := ~np.isfinite(positions[:, start:end]).all(1)).any():
                for name in names:
                    own = values[name] = values[name].copy()
                    own[is_lost] += step * (own.mean(0) - own[is_lost])
                positions = locate(latent_values(model, values))
        subject = f"{100 * share:.3g}% of the given draws of {', '.join(map(repr, sorted(names)))}"
        if not np.isfinite(positions[:, start:end]).all():
            raise StudyError(
                f"{subject} lie outside the support of its base prior. If they "
                "are on an unconstrained scale, such as logarithms, transform them back; otherwise "
                "they were made under another prior."
            )
        if share > MOST_ROUNDED:
            raise StudyError(
                f"{subject} are rounded onto a bound of its support, so their "
                "density is unknown. Store them with more digits."
            )
    return replace(given, values=values)


def targets_of(model: Model, site: str) -> tuple[Target, ...]:
    """What a latent site stands for: itself, or the elements that a study gave their own prior."""
    if site in model.binding.shapes or site in model.helpers:
        return (Target(site),)
    return parse_targets(site.removesuffix(_OTHERS))


def discrete_sites(model: Model) -> frozenset[str]:
    """The latent sites that are summed out, and so have no coordinates."""
    return frozenset[str]().union(*model.parts).difference(model.latent_shapes)


def variables_of(model: Model) -> dict[str, tuple[int, ...]]:
    """The variables from which `latent_values` makes a model's latent sites, with their shapes."""
    shapes = {**model.binding.shapes, **model.value_shapes}
    return {t.site: shapes[t.site] for site in model.value_shapes for t in targets_of(model, site)}


def latent_values(model: Model, values: Mapping[str, np.ndarray]) -> Arrays:
    """Each latent site's values, from those of the variables as the model's code names them."""
    found = {}
    for site, shape in model.value_shapes.items():
        targets = targets_of(model, site)
        pieces = [values[target.site][:, *target.index] for target in targets]
        if site.endswith(_OTHERS):
            pieces = [pieces[0][:, _untouched(model, targets[0].site, model.value_shapes)]]
        flat = np.concatenate([piece.reshape(len(piece), -1) for piece in pieces], 1)
        found[site] = flat.reshape(len(flat), *shape)
    return found


def _untouched(model: Model, variable: str, sites: Collection[str]) -> np.ndarray:
    kept = np.ones(model.binding.shapes[variable], bool)
    for site in sites:
        for target in () if site.endswith(_OTHERS) else targets_of(model, site):
            if target.site == variable:
                kept[target.index] = False
    return kept
