"""Turn a study of draws alone into one with a model: the stated priors, and no likelihood."""

import graphlib
from collections.abc import Mapping

import numpy as np

from priors.errors import StudyError, unknown
from priors.prior import Formula, parse_targets
from sensitivity.study.front_ends import stand_in
from sensitivity.study.given import Given, discrete_sites
from sensitivity.study.spec import Study
from sensitivity.study.structures import Structure


def with_stand_in(study: Study, given: Given) -> Study:
    _refuse_what_needs_a_model(study)
    _refuse_unstated(study, given)
    parents: dict[str, list[str]] = {name: [] for name in given.values}
    for key, source in (pair for part in study.parts for pair in part.priors.items()):
        sites = [target.site for target in parse_targets(key)]
        for site in sites:
            parents[site] += sorted((Formula(source).names & parents.keys()) - set(sites))
    try:
        order = list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as cycle:
        circle = ", ".join(cycle.args[1][1:])
        raise StudyError(f"The priors of {circle} depend on one another in a circle.") from None
    model = stand_in({name: given.values[name].shape[1:] for name in order})
    run = study.run.model_copy(update={"method": "reweight"})
    return study.model_copy(update={"model": model, "run": run})


def _refuse_what_needs_a_model(study: Study) -> None:
    asked = {"predictions": study.predictions, 'method = "sample"': study.run.method == "sample"}
    asked["earlier data"] = study.earlier is not None
    for name, scenario in study.scenarios.items():
        changes = scenario.model, scenario.data, scenario.earlier, scenario.columns or None
        asked[f"the scenario '{name}'"] = any(change is not None for change in changes)
    for name, hypothesis in study.hypotheses.items():
        asked[f"the rival model '{name}'"] = hypothesis.model is not None
    for what in filter(asked.get, asked):
        raise StudyError(
            f"Draws alone can only be reweighted to other priors, which rules out {what}. "
            "Give the model too."
        )


def _refuse_unstated(study: Study, given: Given) -> None:
    """A prior that is not stated cancels. One that changes must not be taken for flat."""
    if not study.priors:
        raise StudyError(
            "With no model, state under 'priors' the priors that the draws were made under, as in "
            'tau = "HalfCauchy(s)", and what to vary. Those that stay the same may be left out.'
        )
    is_stated = {name: np.zeros(array.shape[1:], bool) for name, array in given.values.items()}
    for part in study.parts:
        for target in (target for key in part.priors for target in parse_targets(key)):
            if target.site not in is_stated:
                error = unknown("variable", target.site, is_stated, f"in {given.origin}")
                raise StudyError(" ".join([str(error), *given.notes]))
            try:
                is_stated[target.site][target.index] |= part is study
            except IndexError:
                continue  # the model's own check names it
            if not is_stated[target.site][target.index].all():
                raise StudyError(
                    f"'{target}' gets a new prior, but the one that the draws were made under is "
                    "not stated. Add it to 'priors'; write Flat() if it was flat."
                )


def adopt(structures: list[Structure], given: Given) -> None:
    """Give the stand-in's sites the fit's labels, and refuse priors that draws cannot speak for."""
    for model in (structure.model for structure in structures):
        model.labels = {name: axes for name, axes in given.labels.items() if axes}
        for site in sorted(discrete_sites(model)) + sorted(model.helpers):
            raise StudyError(
                f"The prior of '{site.split(' (')[0]}' is discrete, or has sites of its own, so it "
                "cannot be stated for draws alone. State the priors of the variables behind it."
            )


def stated(by_site: Mapping[str, str], study: Study) -> dict[str, str]:
    """Without the sites whose priors are unknown, and only stand as flat."""
    known = {", ".join(map(str, parse_targets(key))) for key in study.priors}
    return {site: text for site, text in by_site.items() if site in known}
