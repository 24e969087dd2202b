"""How probable a scenario's hypotheses are beforehand, and which effects each leaves free."""

from collections.abc import Mapping, Sequence

import numpy as np

from priors.errors import StudyError, unknown
from priors.prior import Target
from sensitivity.stats.quality import Rule
from sensitivity.study.decisions import Decision
from sensitivity.study.joint import Hypotheses
from sensitivity.study.spec import BASE, Study
from sensitivity.study.variants import Variant, Variants


def hypotheses_of(
    study: Study, variants: Variants, decisions: Mapping[str, Decision]
) -> dict[str, Hypotheses]:
    """By scenario, since a scenario may have a model of its own."""
    prior = prior_probabilities(study.prior_probabilities, list(variants[BASE]))
    rule = Rule(study.run.ess, study.run.interval, study.run.mass)
    found = {name: Hypotheses(prior, _free(own), rule) for name, own in variants.items()}
    effects = set().union(*(each.free for each in found.values()))
    for decision in decisions.values():
        for effect in sorted(decision.effects - effects):
            raise StudyError(
                f"{unknown('effect', effect, effects, f'in {decision.text!r}')} An effect is a site "
                "or an element that some hypothesis fixes."
            )
    return found


def prior_probabilities(stated: Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    """Those not stated share what is left. If all are stated, only their ratios count."""
    if stated and len(names) == 1:
        raise StudyError("[prior_probabilities] needs [hypotheses] or subsets.")
    for name in sorted(stated.keys() - set(names)):
        raise unknown("hypothesis", name, names, "in [prior_probabilities]")
    total, others = sum(stated.values()), [name for name in names if name not in stated]
    if others and total > 1 + 1e-9:
        raise StudyError(
            f"[prior_probabilities] adds up to {total:g}, and has none for '{others[0]}'. State "
            "them all, or keep their sum below 1."
        )
    rest = 1 - total if total < 1 - 1e-9 else 0.0
    shares = {name: stated[name] if name in stated else rest / len(others) for name in names}
    if stated and sum(map(bool, shares.values())) < 2:
        raise StudyError("[prior_probabilities] must leave at least two hypotheses possible.")
    return {name: share / (1 if others else total) for name, share in shares.items()}


def _free(variants: Mapping[str, Variant]) -> dict[str, frozenset[str]]:
    effects = dict.fromkeys(target for each in variants.values() for target in each.fixed)
    return {
        str(effect): frozenset(name for name, each in variants.items() if _is_free(effect, each))
        for effect in effects
    }


def _is_free(effect: Target, variant: Variant) -> bool:
    """Whether some element of it is left to the data. A model that lacks it leaves none."""
    site, sites = effect.site, variant.sites
    is_derived = any(site in each.model.random_sites for each in variant.structures.values())
    if site not in sites.replaceable and not is_derived:
        return False
    is_free = np.ones(sites.shapes.get(site, ()), bool)
    for target in (target for target in variant.fixed if target.site == site):
        is_free[target.index] = False
    try:
        return bool(is_free[effect.index].any())
    except IndexError:
        return False
