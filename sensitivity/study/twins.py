"""Pair a finished plan's structures with an extended one's, and refuse if any now means otherwise."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import pandas as pd

from priors.checking import run_once
from priors.errors import StudyError
from priors.identity import digest
from priors.model import Model
from sensitivity.study.plan import Plan
from sensitivity.study.spec import BASE
from sensitivity.study.structures import FitKey, Structure
from sensitivity.study.variants import Variant

POINTS = 48
# A constant in the model's code may have been rounded to float32.
TOLERANCE = 1e-6
AFRESH = "Put it back as it was, or call sweep again."

Marks = dict[Structure, str]
"""What each structure computed when it was fitted."""


@dataclass
class Twin:
    """Two structures with the same posteriors, at the `rows` that correspond."""

    old: Structure
    new: Structure
    rows: dict[int, int] = field(default_factory=dict)
    is_same: bool = False
    """Whether they are one computation. If not, the new one restates a prior with more names."""

    def values_at(self, hyper: np.ndarray) -> dict[str, float]:
        """The new structure's names, where the old one's have these values."""
        first = self.new.vectors[next(iter(self.rows.values()))]
        values = dict(zip(self.new.names, first, strict=True))
        return values | dict(zip(self.old.names, hyper.tolist(), strict=True))

    def agrees(self, old: Model, new: Model) -> bool:
        """Whether their models, in any coordinates, give the same numbers at the same positions."""
        shapes = [
            [*each.latent_shapes.items(), *each.reported_shapes.items()] for each in (old, new)
        ]
        if shapes[0] != shapes[1]:
            return False
        pairs = np.array(list(self.rows.items()))
        pairs = pairs[np.arange(POINTS) * len(pairs) // POINTS]
        before = _numbers(old, self.old.hyper[pairs[:, 0]])
        after = _numbers(new, self.new.hyper[pairs[:, 1]])
        return all(
            np.allclose(*pair, TOLERANCE, TOLERANCE, equal_nan=True)
            for pair in zip(before, after, strict=True)
        )


def marks_of(structures: Iterable[Structure]) -> Marks:
    return {structure: _mark(structure) for structure in structures}


def _mark(structure: Structure) -> str:
    model = structure.model
    identities = model.identity, model.quantities_identity
    if all(each.is_complete for each in identities):
        return digest(*(each.name for each in identities))
    # Code outside JAX shows only in what it returns.
    try:
        return digest(*_numbers(model, np.tile(structure.base, (POINTS, 1))))
    except Exception:  # it may refuse these positions, which must not cost a finished run
        return ""


def _numbers(model: Model, hyper: np.ndarray) -> list[np.ndarray]:
    """The log prior, log likelihood and quantities at a position for each setting, near and far."""
    scales = np.resize([0.3, 1.0, 3.0], (len(hyper), 1))
    positions = scales * np.random.default_rng(0).normal(size=(len(hyper), model.size))

    def evaluate(log_parts: Any, quantities: Any, points: Any) -> Any:
        return jax.lax.map(lambda at: [*log_parts(*at), quantities(*at)], points)

    return list(run_once(evaluate, model.log_parts, model.quantities, (positions, hyper)))


def twins_of(finished: Plan, marks: Marks, plan: Plan) -> list[Twin]:
    """The base's comes first. A structure that is unchanged gets its old model, and so its traces."""
    _refuse_other_data(finished, plan)
    twins: dict[tuple[Structure, Structure], Twin] = {}
    for old, new in _pairs(finished, plan):
        if old.structure in marks:
            if (pair := (old.structure, new.structure)) not in twins:
                twins[pair] = Twin(*pair)
            twins[pair].rows[old.row] = new.row
    for twin in twins.values():
        old_mark = marks[twin.old]
        is_stated_alike = _stated(twin.old) == _stated(twin.new)
        twin.is_same = is_stated_alike and _mark(twin.new) == old_mark
        is_as_it_was = is_stated_alike and twin.old.call[1] == twin.new.call[1]
        if twin.is_same:
            twin.new.model = twin.old.model
        elif is_as_it_was or _mark(_traced_again(twin.old)) != old_mark:
            raise StudyError(
                "The model no longer computes what it did for this result: something that it "
                f"reads, such as a global array, has changed. {AFRESH}"
            )
        elif not twin.agrees(twin.old.model, twin.new.model):
            raise _restated_otherwise(twin)
    return list(twins.values())


def _traced_again(structure: Structure) -> Structure:
    return structure.with_binding(structure.model.binding, "again")


def _pairs(finished: Plan, plan: Plan) -> Iterator[tuple[FitKey, FitKey]]:
    for before, after in zip(finished.settings, plan.settings, strict=False):
        for hypothesis, old in before.fits.items():
            yield old, (new := after.fits[hypothesis])
            if old.normaliser and new.normaliser:
                yield old.normaliser, new.normaliser


def _stated(structure: Structure) -> tuple[Any, ...]:
    priors = [(prior.label, prior.formula.text) for prior in structure.model.binding.priors]
    return structure.names, structure.base.tolist(), priors


def _refuse_other_data(finished: Plan, plan: Plan) -> None:
    for scenario, variants in finished.variants.items():
        place = "" if scenario == BASE else f" of the scenario '{scenario}'"
        for hypothesis, variant in variants.items():
            before, after = _data_of(variant), _data_of(plan.variants[scenario][hypothesis])
            for name in (k for k in before if k in after and _differ(before[k], after[k])):
                raise StudyError(
                    f"Since this result was fitted, there is a change in {name}{place}, so its "
                    f"fits cannot stand beside new ones. {AFRESH}"
                )


def _data_of(variant: Variant) -> dict[str, Any]:
    recipe = variant.recipe
    earlier = recipe.earlier[0].select(list(variant.data)) if recipe.earlier else {}
    parts = {"data": variant.data, "levels of": recipe.data.levels, "earlier data": earlier}
    return {f"the {kind} '{k}'": each for kind, part in parts.items() for k, each in part.items()}


def _differ(before: Any, after: Any) -> bool:
    """Objects of other kinds than arrays, frames and plain values show in what the model computes."""
    (ours, layout), (theirs, other) = map(jax.tree.flatten, (before, after))
    pairs = (
        (pd.Series(np.ravel(x)), pd.Series(np.ravel(y)), np.shape(x) == np.shape(y))
        for x, y in zip(ours, theirs, strict=True)
        if np.isscalar(x) or hasattr(x, "__array__")
    )
    return layout != other or not all(is_alike and x.equals(y) for x, y, is_alike in pairs)


def _restated_otherwise(twin: Twin) -> StudyError:
    before, after = (each.inspect().priors for each in (twin.old, twin.new))
    changes = [
        f"the prior of {site} would be {text}, where it was {before[site]}"
        for site, text in after.items()
        if before.get(site, text) != text
    ]
    what = changes[0] if changes else "the model would not be laid out or computed as it was"
    return StudyError(
        f"An extension keeps the old settings, but with these names and priors {what}. Give each "
        'new name the base that restates the old prior, as in vary={"s": {"base": 5, "values": '
        "[1, 25]}}, or add the prior as a scenario."
    )
