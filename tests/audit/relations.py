"""Second ways to put a study, which must give the same answers whatever those are."""

from dataclasses import replace

import numpy as np

from tests.audit.laws import Affine, Family, Truncated
from tests.audit.study import Hypothesis

MIRRORED, REORDERED, RESPELT = "mirrored", "reordered", "respelt"
SAMPLED, RESUMED = "sampled, not pooled", "resumed"
POOLED_SETTINGS = 48


def assign(study, dice):
    """Give some studies a relation. The chances are among the studies that each one suits."""
    chances = {
        RESPELT: 0.25 * any(len(sum(h.groups, ())) > 1 for h in study.hypotheses.values())
        + 0.05 * bool(study.hypotheses),
        MIRRORED: 0.15 * (_pivot(study) is not None),
        REORDERED: 0.3 if study.levels else 0.02 * (len(study.data["y"]) > 2),
        SAMPLED: 0.08 * (len(study.coordinates) < 3 and not study.hypotheses),
        RESUMED: 0.025,
    }
    relation = next((name for name, chance in chances.items() if dice.chance(chance)), "")
    study = replace(study, relation=relation)
    return _widened(study) if relation == SAMPLED else study


def _widened(study):
    """Enough settings to be pooled, along the first varied name."""
    (name, values), *others = study.vary.items()
    spaced = np.geomspace if min(values) > 0 else np.linspace
    grid = [float(f"{v:.6g}") for v in spaced(min(values), max(values), POOLED_SETTINGS)]
    vary = {name: list(dict.fromkeys([values[0], *grid]))}
    return replace(study, vary=vary | {other: each[:1] for other, each in others})


def _pivot(study):
    """The c for which t -> c - t has a matching change of the data, if there is one."""
    family = getattr(study.likelihood, "base", study.likelihood)
    if not isinstance(family, Family) or list(study.coordinates) != ["t"]:
        return None
    if family.name == "Binomial":
        return 1
    return 0 if family.formulas.log_cdf and family.parameters[-2] == "t" else None


def mirror_image(study):
    """The study of c - t, and c."""
    pivot, [site], likelihood = _pivot(study), study.sites, study.likelihood
    if not pivot:
        law, y = site.law.mirrored(), -study.data["y"]
    else:
        is_beta = getattr(site.law, "name", "") == "Beta"
        law = Family("Beta", *site.law.parameters[::-1]) if is_beta else Affine(site.law, 1, -1)
        y = likelihood.parameters[0] - study.data["y"]
    if isinstance(likelihood, Truncated):
        likelihood = replace(likelihood.mirrored(), base=likelihood.base)
    hypotheses = {
        name: Hypothesis(h.groups, round(pivot - h.high, 12), round(pivot - h.low, 12))
        for name, h in study.hypotheses.items()
    }
    site = replace(site, law=law, in_code=site.in_code and law.code is not None)
    changes = {"sites": (site,), "likelihood": likelihood, "data": {"y": y}}
    marks = tuple(pivot - mark for mark in study.marks)
    return replace(study, **changes, hypotheses=hypotheses, quantities={}, marks=marks), pivot


def reordered(study):
    """The rows shuffled, and the levels in reverse. Expressions use codes, so they are left out."""
    order = np.random.default_rng(study.seed).permutation(len(study.data["y"]))
    data = {name: column[order] for name, column in study.data.items()}
    if not study.levels:
        return replace(study, data=data)
    data["g"] = len(study.levels) - 1 - data["g"]
    return replace(study, data=data, levels=study.levels[::-1], hypotheses={}, quantities={})
