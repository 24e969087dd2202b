"""Make a study's variants: its model, data and priors under each scenario and hypothesis."""

from dataclasses import replace
from typing import Any

import numpy as np

from priors.binding import Prediction
from priors.conditions import Condition, Zeros
from priors.design import Values
from priors.errors import StudyError, unknown
from priors.prior import Formula, Prior, override
from priors.signatures import named_parameters
from sensitivity.study.codebook import Codebook, CodedData
from sensitivity.study.data import Data
from sensitivity.study.decisions import Decision
from sensitivity.study.front_ends import own_data
from sensitivity.study.meanings import settle
from sensitivity.study.models import ModelLoader
from sensitivity.study.nulls import shared_nulls
from sensitivity.study.sparing import Spared
from sensitivity.study.spec import BASE, FULL, Hypothesis, Scenario, Study
from sensitivity.study.structures import is_hidden
from sensitivity.study.subsets import Subset
from sensitivity.study.variants import Recipe, Shared, Variant, Variants, mentioned_by


def make_variants(
    study: Study,
    scenarios: dict[str, Scenario],
    base: Values,
    decisions: dict[str, Decision],
    load: ModelLoader,
    spared: Spared,
) -> Variants:
    hypotheses = {FULL: Hypothesis.model_construct(), **study.hypotheses}
    for name in filter(is_hidden, study.quantities):
        raise StudyError(f"The name of the quantity '{name}' may not start with a bracket.")
    quantities = {
        name: Formula(_written(source, name)) for name, source in study.quantities.items()
    }
    averaged = dict(quantities)
    for decision in decisions.values():
        quantities |= decision.quantities
        averaged |= {k: each for k, each in decision.quantities.items() if k in decision.averaged}
    main = _priors(study.priors)
    changes = {name: _priors(scenario.priors) for name, scenario in scenarios.items()}
    claims = {name: _priors(hypothesis.priors) for name, hypothesis in hypotheses.items()}
    conditions = {
        name: Zeros(h.condition, h.left_out) if isinstance(h, Subset) else Condition(h.condition)
        for name, h in hypotheses.items()
        if h.condition
    }

    formulas = [p.formula for each in (main, *changes.values(), *claims.values()) for p in each]
    wanted = set().union(
        *(named_parameters(load(part.model)) for part in study.parts if part.model is not None),
        *(each.names for each in (*formulas, *quantities.values(), *conditions.values())),  # type: ignore[attr-defined]
    )
    for name in set(study.columns).union(*(s.columns for s in scenarios.values())) - wanted:
        raise unknown("model argument", name, wanted, "in [columns]")
    study_data = Data(study.data, study.columns, study.folder, wanted)

    def earlier(part: Any) -> tuple[Data, Formula] | None:
        given = part.earlier
        return given and (
            Data(_merged(study.data, given.data), study.columns, study.folder, wanted),
            Formula(str(given.power)),
        )

    study_earlier = earlier(study)
    recipes: dict[tuple[str, str], Recipe[Data]] = {}
    for name, scenario in scenarios.items():
        data = study_data
        if scenario.data is not None or scenario.columns:
            data = Data(
                _merged(study.data, scenario.data),
                study.columns | scenario.columns,
                study.folder,
                wanted,
            )
        constants = tuple((k, v) for k, v in scenario.values.items() if k not in base)
        borrowed = earlier(scenario) or study_earlier
        for claim, hypothesis in hypotheses.items():
            # A scenario's priors must suit its own model, but need not suit a rival.
            own = changes[name] if claim == FULL else claims[claim]
            condition = conditions.get(claim)
            later = (*own, *(condition.fixed_outright() if condition else ()))
            inherited = tuple(
                prior
                for prior in override(override(main, changes[name]), later)
                if prior not in later and not any(t.site in hypothesis.keep for t in prior.targets)
            )
            model = load(hypothesis.model or scenario.model or study.model)
            kind = claim == FULL, hypothesis.model is not None
            recipes[name, claim] = Recipe(
                model, data, inherited, own, condition, constants, borrowed, *kind
            )

    shared = Shared(
        base,
        quantities,
        frozenset(study.exclude) | spared.left_out,
        study.factors,
        {},
        _relies_on_codes(study),
        averaged if study.hypotheses else None,
        frozenset(name.partition("[")[0] for name in study.focus),
        spared.watched,
    )
    asked: dict[Data, set[str]] = {}
    for recipe in recipes.values():
        names = mentioned_by(recipe, shared) - base.keys()
        asked.setdefault(recipe.data, set()).update(names)
        if recipe.earlier is not None:
            asked.setdefault(recipe.earlier[0], set()).update(recipe.data.requests(sorted(names)))
    asked[study_data] |= {key for each in study.predictions.values() for key in each.data} & wanted
    requests = {data: data.requests(sorted(names)) for data, names in asked.items()}
    return settle(requests, study.levels, lambda codebook: _build(study, recipes, shared, codebook))


def _build(
    study: Study, recipes: dict[tuple[str, str], Recipe[Data]], shared: Shared, codebook: Codebook
) -> Variants:
    main = codebook.data[recipes[BASE, FULL].data]
    held = own_data(recipes[BASE, FULL].model)
    predictions = {k: _prediction(k, each, main, held) for k, each in study.predictions.items()}
    shared = replace(shared, predictions=predictions)
    made: dict[Recipe[Data], Variant] = {}
    variants: Variants = {}

    def coded(recipe: Recipe[Data]) -> Any:
        earlier = recipe.earlier and (codebook.data[recipe.earlier[0]], recipe.earlier[1])
        return replace(recipe, data=codebook.data[recipe.data], earlier=earlier)  # type: ignore[arg-type]

    def share(scenario: str) -> None:
        """Make those of a scenario's nulls that can have one variant between them."""
        nulls = {
            claim: recipes[scenario, claim]
            for claim, h in study.hypotheses.items()
            if h.model is None and not (h.priors or h.keep or recipes[scenario, claim] in made)
        }
        full = recipes[scenario, FULL]
        free = replace(
            coded(full), inherited=override(full.inherited, full.own), own=(), reported=False
        )

        def make(switches: tuple[Prior, ...]) -> Variant:
            return Variant(replace(free, switches=switches), shared, f"{scenario}/(nulls)", False)

        conditions = {claim: each.condition for claim, each in nulls.items() if each.condition}
        made.update(
            (nulls[k], each) for k, each in shared_nulls(made[full], conditions, make).items()
        )

    for (name, claim), recipe in recipes.items():
        if recipe not in made:
            made[recipe] = Variant(coded(recipe), shared, f"{name}/{claim}", is_main=not made)
        if claim == FULL and study.run.method != "reweight":
            share(name)
        variants.setdefault(name, {})[claim] = made[recipe]
    return variants


def _relies_on_codes(study: Study) -> bool:
    written = [
        *(text for part in study.parts for pair in part.priors.items() for text in pair),
        *(hypothesis.condition or "" for hypothesis in study.hypotheses.values()),
        *study.quantities.values(),
        *study.decisions.values(),
    ]
    has_other_data = study.predictions or any(
        getattr(part, "earlier", None) for part in study.parts
    )
    return bool(has_other_data) or any(not isinstance(text, str) or "[" in text for text in written)


def _prediction(name: str, asked: Any, data: CodedData, own: dict[str, Any]) -> Prediction:
    """`own` has the data that the model holds itself."""
    for key in asked.data.keys() - {*data.requests, *own}:
        raise unknown("input", key, {*data.requests, *own}, f"in predictions.{name}")
    inputs = {
        key: data.like(key, value) if key in data.requests else np.array(value, ndmin=1)
        for key, value in asked.data.items()
    }
    return Prediction(name, inputs, asked.site, asked.noise)


def _merged(data: Any, change: Any) -> Any:
    """A scenario's data: a table adds to the study's, and a file replaces the study's file."""
    if change is None:
        return data
    if isinstance(change, dict):
        return (data if isinstance(data, dict) else {} if data is None else {"file": data}) | change
    return data | {"file": change} if isinstance(data, dict) and "file" in data else change


def _written(source: Any, name: str) -> Any:
    if not isinstance(source, str) and not callable(source):
        raise StudyError(
            f"'{name}' must be written as an expression in quotes, not {source!r:.60}."
        )
    return source


def _priors(table: dict[str, Any]) -> tuple[Prior, ...]:
    return tuple(Prior.of(key, _written(source, key)) for key, source in table.items())
