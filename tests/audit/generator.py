"""Study number n, which is always the same study."""

from dataclasses import replace

import numpy as np

from tests.audit import edges, relations
from tests.audit import one_parameter as one
from tests.audit import several_parameters as several
from tests.audit.dice import Dice
from tests.audit.reference import Posterior

RECIPES = {
    one.location: 15,
    one.proportion: 13,
    one.rate: 9,
    one.spread: 6,
    one.logistic: 4,
    one.truncated_data: 4.5,
    one.angle: 3,
    one.several_modes: 4,
    one.plateau: 3,
    several.location_and_scale: 6,
    several.regression: 5,
    several.groups: 9,
    several.two_arms: 2.5,
    several.signed_vector: 2,
    several.shares: 4,
    several.normal_hierarchy: 4,
    several.count_hierarchy: 2,
    several.label_switching: 1.5,
}
EDGES = {edges.heavy_tails: 2.5, edges.mass_at_a_bound: 2.5, edges.far_region: 3}
EXTREME_SHARE = 0.27


def generate(number):
    dice = Dice(np.random.default_rng(number))
    recipe = dice.weighted(RECIPES | EDGES)
    dice.is_extreme = recipe in EDGES or dice.chance(EXTREME_SHARE)
    while not dice.vary:
        study = recipe(dice)
    kind = recipe.__name__.replace("_", " ") + ", extreme" * dice.is_extreme
    study = replace(study, vary=dice.vary, kind=kind, seed=number)
    possible = {name: h for name, h in study.hypotheses.items() if _is_possible(study, h)}
    return relations.assign(replace(study, hypotheses=possible), dice)


def _is_possible(study, hypothesis):
    """Whether the hypothesis meets the prior's support in every setting."""
    for hyper in study.settings:
        posterior = Posterior(study, hyper)
        for name in (name for group in hypothesis.groups for name in group):
            with np.errstate(all="ignore"):
                low, high = posterior.bounds(name)
            if not (hypothesis.low < high and hypothesis.high > low):
                return False
    return True
