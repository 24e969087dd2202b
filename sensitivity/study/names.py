"""Refuse names in a study that point to nothing, or that change nothing."""

import re
from typing import Any

import jax
import numpy as np
import pandas as pd

from priors.errors import StudyError, unknown
from priors.expressions import Expression
from priors.prior import parse_targets
from priors.signatures import named_parameters
from sensitivity.results.record import Which, find_setting
from sensitivity.study.spec import BASE, FULL, TOP_KEYS, Study, misplaced
from sensitivity.study.structures import Structure
from sensitivity.study.variants import Variants


def refuse_unknown(study: Study, varied: list[str], variants: Variants) -> None:
    everything = [variant for each in variants.values() for variant in each.values()]
    mentioned = set().union(*(variant.mentioned for variant in everything))
    sites = set().union(*(variant.sites.shapes for variant in everything))
    arguments = set().union(*(named_parameters(variant.recipe.model) for variant in everything))
    for name in varied:
        if name in sites - arguments:
            raise StudyError(
                f"The varied name '{name}' is a site of the model. Vary a constant of its "
                f'prior: put {name} = "Normal(0, {name}_sd)" in [priors], and vary {name}_sd.'
            )
        if name not in mentioned and name in TOP_KEYS:
            raise StudyError(f"The varied name '{name}' changes nothing. {misplaced(name)}")
        if name not in mentioned:
            raise StudyError(
                f"{unknown('name', name, mentioned - sites, 'in [vary]')} It is in no prior and "
                "is no argument of the model, so it changes nothing."
            )
    for label, each in variants.items():
        known = set().union(*(variant.mentioned for variant in each.values()))
        pinned = study.scenarios[label].values if label in study.scenarios else {}
        for name in pinned.keys() - known:
            raise unknown("name", name, known, f"in scenarios.{label}.values")
        each[FULL].recipe.data.raw.refuse_misspelt(each[FULL].unfilled)
    for name in set(study.exclude) - sites - study.quantities.keys():
        raise unknown("site", name, sites, "in exclude")
    for name in set().union(*(hypothesis.keep for hypothesis in study.hypotheses.values())) - sites:
        raise unknown("site", name, sites, "in keep")
    observed = set().union(*(variant.sites.observed for variant in everything))
    for name in study.factors.keys() - observed:
        raise unknown("factor or observed site", name, observed, "in factors")
    for name in study.predictions.keys() & (sites - observed):
        raise StudyError(f"The prediction '{name}' has the name of a site. Rename it.")


def refuse_unused(varied: list[str], used: set[str], structures: list[Structure]) -> None:
    for name in varied:
        if name not in used:
            raise StudyError(
                f"The varied name '{name}' changes nothing: it reaches neither the density nor "
                "a quantity. If a prior in [priors] replaces the one that used it, use it there."
            )
    if any(s.reported and not (s.model.size and s.shown) for s in structures):
        raise StudyError("The model has no latent site to sample, or all are excluded.")


def expand_focus(focus: list[str], structures: list[Structure]) -> list[str]:
    """The quantities to plot. The name of a vector stands for its elements."""
    names = list(dict.fromkeys(name for s in structures if s.reported for name in s.shown))
    expanded = []
    for wanted in focus:
        is_labelled = wanted in names or re.search(r"\[.*[^\d\s,].*\]", wanted)
        key = wanted if is_labelled else ", ".join(map(str, parse_targets(wanted)))
        if not is_labelled and len(parse_targets(key)) == 1:
            key = structures[0].labelled(key)
        if not (matches := [name for name in names if key in (name, name.partition("[")[0])]):
            raise unknown(
                "quantity", wanted, {*names, *(n.partition("[")[0] for n in names)}, "in focus"
            )
        expanded += matches
    return list(dict.fromkeys(expanded))


def displayed(study: Study, varied: list[str], variants: Variants) -> dict[str, Any]:
    """The display names and units, under the names that the tables use."""
    everything = [variant for each in variants.values() for variant in each.values()]
    structures = [s for variant in everything for s in variant.structures.values()]
    known = {*varied, *variants, *study.decisions, *study.hypotheses, FULL}.union(
        *(variant.sites.shapes for variant in everything),
        *(variant.recipe.data.levels for variant in everything),
        *(s.shown for s in structures if s.reported),
    )
    known |= {name.partition("[")[0] for name in known} | set(variants[BASE][FULL].data)
    found = {}
    for key, shown in study.display.items():
        if (name := key if key in known else re.sub(r"\s*,\s*", ", ", key)) not in known:
            raise unknown("name", key, known, "in [display]")
        found[name] = shown.model_dump()
    return found


def checked_setting(which: Which, settings: pd.DataFrame, varied: list[str]) -> int:
    """The number of a setting that `[checks]` names."""
    if isinstance(which, int):
        if which >= len(settings):
            raise StudyError(
                f"[checks] names setting {which}, but there are {len(settings)}, counted from 0."
            )
        return which
    try:
        return find_setting(settings, varied, which)
    except StudyError as error:
        raise StudyError(f"In 'checks.settings': {error}") from None


def statistic(text: str) -> Expression:
    """A predictive check's statistic: a function's name, or an expression in the values `y`."""
    expression = Expression(f"{text}(y)" if text.isidentifier() else text)
    if getattr(jax.eval_shape(lambda y: expression({"y": y}), np.zeros(4)), "shape", None) != ():
        raise StudyError(f"The statistic '{text}' must give one number, as 'mean(y > 0)' does.")
    return expression
