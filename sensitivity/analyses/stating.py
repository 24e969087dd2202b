"""State a study's models for a reader: their priors, what each varied name reaches, and their code."""

import itertools
from collections.abc import Iterator

from priors.source_code import Code
from sensitivity.results.about import Scenario
from sensitivity.study.plan import Plan
from sensitivity.study.spec import FULL
from sensitivity.study.variants import Variant


def source_code(plan: Plan) -> Code:
    if plan.is_alone:
        return Code((), is_whole=False)
    # Hypotheses that only fix or bound sites run the same code.
    calls = {(s.call[0], repr(s.call[1]), s.data): s for s in reversed(plan.structures)}
    codes = [s.model.code for s in plan.structures if s in calls.values()]
    sources = dict.fromkeys(source for code in codes for source in code.sources)
    return Code(tuple(sources), all(code.is_whole for code in codes))


def scenario_of(plan: Plan, name: str) -> Scenario:
    structure = next(s for s in plan.settings if s.scenario == name).fits[FULL].structure
    statements, binding = structure.inspect().statements, structure.model.binding
    stated = {prior.label for prior in binding.priors}
    return {
        "priors": {k: v for k, v in statements.priors.items() if k in stated or not plan.is_alone},
        "written": {prior.label: prior.formula.text for prior in binding.priors},
        "templates": _templates(plan, plan.variants[name][FULL]),
        "likelihood": statements.likelihood,
        "has_own_model": plan.scenarios[name].model is not None,
        "has_earlier_data": binding.earlier is not None,
        "multivariate": sorted(structure.model.multivariate),
    }


def _templates(plan: Plan, variant: Variant) -> dict[str, str]:
    """The priors that can be written for any setting, with the varied names in place."""
    structures = list(variant.structures.values())
    first, *others = (structure.inspect().statements for structure in structures)
    stated = {
        prior.label: prior.formula.text
        for prior in structures[0].model.binding.priors
        if prior.formula.is_text and prior.formula.names & plan.axes.keys()
    }
    # A value that is compiled in may change the rest of a prior.
    exact = {k for k in first.exact if all(o.forms.get(k) == first.forms[k] for o in others)}
    return {k: stated.get(k, form) for k, form in first.forms.items() if k in stated or k in exact}


def sites_reached(plan: Plan) -> dict[str, list[str]]:
    """For each varied name, the sites whose priors it changes. None, if it changes the likelihood."""
    variants = dict.fromkeys(each[FULL] for each in plan.variants.values())
    found = dict.fromkeys(pair for variant in variants for pair in _changes(variant))
    return {
        name: [] if (name, None) in found else [s for own, s in found if own == name and s]
        for name in plan.axes
    }


def _changes(variant: Variant) -> Iterator[tuple[str, str | None]]:
    """Each name with a site whose prior it reaches, or with None for the likelihood."""
    written = {values: s.inspect().statements for values, s in variant.structures.items()}
    for values, statements in written.items():
        binding = variant.structures[values].model.binding
        stated = {prior.label: prior.formula.names for prior in binding.priors}
        for site, names in statements.names.items():
            compiled_in = stated.get(site, set()).intersection(variant.compiled_in)
            yield from ((name, site) for name in names | compiled_in)
        power = binding.earlier[1].names if binding.earlier else ()
        yield from ((name, None) for name in (*statements.in_likelihood, *power))
    # What a value that is compiled in changes shows between structures that differ in it alone.
    for (ours, one), (theirs, other) in itertools.combinations(written.items(), 2):
        triples = zip(variant.compiled_in, ours, theirs, strict=True)
        if len(differing := [name for name, a, b in triples if a != b]) == 1:
            for site in one.forms | other.forms:
                if one.forms.get(site) != other.forms.get(site):
                    yield differing[0], site if site in one.priors | other.priors else None
