"""Every subset of some effects as hypotheses, with no interaction apart from its main effects."""

import itertools
import re
from collections.abc import Mapping, Sequence

from priors.errors import StudyError, unknown
from priors.prior import Target, parse_targets
from sensitivity.study.spec import FULL, Hypothesis, Study

MOST_MODELS, MOST_FITS = 128, 1_000_000
NULL = "null"
_COLON_OUTSIDE_PARENTHESES = re.compile(r":(?![^()]*\))")


class Subset(Hypothesis):
    """The model with some effects at 0. Their names need not be ones that an expression can hold."""

    left_out: tuple[Target, ...] = ()


def with_subsets(study: Study) -> Study:
    """The study with its subsets as hypotheses, before those that it states."""
    if not study.subsets:
        return study
    needs = _needs(study.subsets)
    made: dict[str, Hypothesis] = {}
    for kept in closed_subsets(needs)[:-1]:
        left_out = tuple(_target(effect) for effect in needs if effect not in kept)
        text = " and ".join(f"{target} == 0" for target in left_out)
        made[" + ".join(kept) or NULL] = Subset.model_construct(condition=text, left_out=left_out)
    for name in made.keys() & {FULL, *study.hypotheses} or needs.keys() & {NULL}:
        raise StudyError(f"'{name}' would be the name of two models. Rename one in the study.")
    return study.model_copy(update={"hypotheses": made | study.hypotheses, "subsets": []})


def limit_fits(study: Study, settings: int) -> None:
    models = 1 + sum(isinstance(each, Subset) for each in study.hypotheses.values())
    if models * settings > MOST_FITS:
        raise StudyError(
            f"{models} subsets under {settings:,} priors are more than {MOST_FITS:,} fits, which is "
            "the limit. Use fewer effects or fewer priors."
        )


def closed_subsets(needs: Mapping[str, Sequence[str]]) -> list[tuple[str, ...]]:
    """Those that hold all that their effects need, smallest first."""
    found: list[frozenset[str]] = [frozenset()]
    for kept in found:
        for effect, needed in needs.items():
            if kept.issuperset(needed) and kept | {effect} not in found:
                found.append(kept | {effect})
            if len(found) > MOST_MODELS:
                raise StudyError(
                    f"The subsets of these {len(needs)} effects are more than {MOST_MODELS} models, "
                    "which is the limit. Name fewer effects, or use a SpikeAndSlab prior."
                )
    if stuck := [effect for effect in needs if effect not in found[-1]]:
        raise StudyError(f"In subsets, what '{stuck[0]}' needs goes round in a circle.")
    return [tuple(effect for effect in needs if effect in kept) for kept in found]


def _target(effect: str) -> Target:
    targets = parse_targets(effect)
    if len(targets) > 1:
        raise StudyError(f"In subsets, '{effect}' must be one site or element.")
    return targets[0]


def _needs(subsets: Sequence[str] | Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """In a list, a:b needs a and b, and so on for each effect whose factors are among its own."""
    targets = [_target(effect) for effect in itertools.islice(subsets, MOST_MODELS)]
    for first, second in itertools.combinations(targets, 2):
        if first.overlaps(second):
            raise StudyError(
                f"In subsets, '{first}' and '{second}' overlap. Name each effect once."
            )
    names = [str(_target(effect)) for effect in subsets]
    if isinstance(subsets, Mapping):
        needs = {
            k: [str(_target(e)) for e in own]
            for k, own in zip(names, subsets.values(), strict=True)
        }
        for name in sorted(set().union(*needs.values()) - needs.keys()):
            raise unknown("effect", name, needs, "in subsets")
        return needs
    factors = {name: set(_COLON_OUTSIDE_PARENTHESES.split(name)) for name in names}
    return {name: [k for k, own in factors.items() if own < factors[name]] for name in names}
