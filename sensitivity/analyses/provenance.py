"""What went into a run: for the reader of its report, and to tell when it has changed."""

import hashlib
from typing import Any, cast

import numpy as np

from priors import design
from runners.cluster import versions
from sensitivity.analyses.stating import scenario_of, sites_reached, source_code
from sensitivity.engine.scheduler import Scheduler
from sensitivity.results.about import About, Automatic, Axis, Run
from sensitivity.study.front_ends import libraries_of
from sensitivity.study.plan import Plan
from sensitivity.study.references import references
from sensitivity.study.spec import BASE, FULL
from sensitivity.study.structures import Structure

# The run options that change draws or summaries.
_BINDING_OPTIONS = ("seed", "ess", "method", "sampler", "interval", "mass")


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _fingerprint(value: Any) -> str:
    """Equal for equal data. An object of another kind is judged by the compiled model instead."""
    if hasattr(value, "columns"):
        return _sha256(
            "".join(_fingerprint(value[name].to_numpy()) for name in value.columns).encode()
        )
    if not hasattr(value, "__array__") and not isinstance(value, int | float | str | None):
        return type(value).__name__
    array = np.asarray(value)
    content = repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes()
    return _sha256(f"{array.dtype} {array.shape}".encode() + content)


def inputs(scheduler: Scheduler) -> dict[str, str]:
    """A fingerprint of each thing whose change makes old draws useless, by a name for the user."""
    plan = scheduler.plan
    found = {
        f"the run option {name}": repr(getattr(plan.study.run, name)) for name in _BINDING_OPTIONS
    }
    found |= {f"the version of {name}": version for name, version in versions().items()}
    found |= {f"the file {name}": _sha256(content) for name, content in plan.load.sources().items()}
    found["the given draws"] = plan.given.fingerprint if plan.given else ""
    found["the precision"] = scheduler.chunker(plan.structures[0]).layout.precision
    for scenario, variants in plan.variants.items():
        place = "" if scenario == BASE else f" of the scenario {scenario}"
        found |= {
            f"the data '{name}'{place}": _fingerprint(value)
            for name, value in variants[FULL].data.items()
        }
        # Structures that later settings bring must not change it.
        code = next(iter(variants[FULL].structures.values())).model.code
        found[f"the model{place}"] = _sha256("".join(code.sources).encode())
    for structure in plan.structures:
        binding = structure.model.binding
        stated = (
            binding.names,
            [(p.label, p.formula.text) for p in binding.priors],
            structure.label,
            dict(binding.factors),
        )
        if structure.reported or scheduler.with_evidence:
            # Code that the model calls can hide anywhere, but all of it ends up compiled.
            found[
                f"the compiled model {structure.label} ({_sha256(repr(stated).encode())[:8]})"
            ] = structure.model.identity.name
    return found


def about(scheduler: Scheduler, whole: Structure) -> About:
    """The study as plain JSON values, so that a saved result can stand alone. `whole` has all the
    sites that the base shows."""
    plan: Plan = scheduler.plan
    study, main = plan.study, plan.variants[BASE][FULL]
    base = plan.settings[0].fits[FULL].structure
    layouts = {structure: i for i, structure in enumerate(s for s in plan.structures if s.reported)}
    layout = scheduler.chunker(base).layout
    models = dict.fromkeys(v.recipe.model for each in plan.variants.values() for v in each.values())
    code, reached = source_code(plan), sites_reached(plan)
    data = {name: _fingerprint(value) for name, value in main.data.items()}
    found: About = {
        "title": study.title,
        "focus": plan.focus,
        "display": plan.display,
        "layouts": [
            {name: list(shape) for name, shape in s.summarised_layout.items()} for s in layouts
        ],
        "labels": list(map(_labels, layouts)),
        "axis_names": {
            site: {str(axis): name for axis, name in axes.items()}
            for s in reversed(layouts)
            for site, axes in s.model.axis_names.items()
        },
        "layout_of": [layouts[setting.fits[FULL].structure] for setting in plan.settings],
        "roles": plan.roles,
        "design": study.design if isinstance(study.design, str) else "table",
        "axes": {name: _axis(axis, reached[name]) for name, axis in plan.axes.items()},
        "automatic": cast(Automatic, plan.automatic),
        "scenarios": {name: scenario_of(plan, name) for name in plan.scenarios},
        "hypotheses": {
            name: h.condition or "a rival model" for name, h in study.hypotheses.items()
        },
        "decisions": dict(study.decisions),
        "comparisons": [list(p) for each in plan.decisions.values() for p in each.comparisons],
        "criteria": {
            name: {**each.criteria[0], "is_alone": len(each.criteria) == 1}
            for name, each in plan.decisions.items()
        },
        "references": references(plan),
        "rope": {name: list(limits) for name, limits in study.rope.items()},
        "data": {name: _described(value) for name, value in main.data.items()},
        "sources": list(code.sources),
        "is_source_whole": code.is_whole,
        "hashes": {
            "data": _sha256(repr(sorted(data.items())).encode()),
            "model": base.model.identity.name,
        }
        | {name: _sha256(content) for name, content in plan.load.sources().items()},
        "text": study.report.model_dump(),
        "notes": plan.notes(),
        "advice": plan.spared.notes(),
        "run": cast(Run, study.run.model_dump() | {"precision": layout.precision}),
        "device": layout.devices,
        "versions": versions() | libraries_of(models),
        "command": study.command,
        "groups": {},
    }
    if any(plan.spared):
        found["layouts"].append({name: list(shape) for name, shape in whole.layout.items()})
        found["labels"].append(_labels(whole))
        found["layout_of"][0] = len(layouts)
    if plan.unthinned is not None:
        found["unthinned"] = plan.unthinned
    if (given := plan.given) is not None:
        found["hashes"]["posterior"] = given.fingerprint
        found["given"] = {
            "origin": given.origin,
            "chains": given.chains,
            "is_alone": given.is_alone,
            "reach": {},
        }
    return found


def _labels(structure: Structure) -> dict[str, dict[str, list[str]]]:
    labels = structure.model.labels
    return {name: {str(k): list(v) for k, v in axes.items()} for name, axes in labels.items()}


def _axis(axis: design.Axis, sites: list[str]) -> Axis:
    limits = list(axis.limits or ())
    return {"base": axis.base, "log": axis.is_logarithmic, "range": limits, "sites": sites}


def _described(value: Any) -> str:
    if not (hasattr(value, "dtype") and np.size(value) and np.asarray(value).dtype.kind in "biuf"):
        return (
            repr(value)[:60]
            if isinstance(value, int | float | str | None)
            else type(value).__name__
        )
    array = np.asarray(value, float)
    known = array[np.isfinite(array)]
    span = (
        f", from {known.min():.4g} to {known.max():.4g}, mean {known.mean():.4g}"
        if known.size
        else ""
    )
    return f"{' by '.join(f'{n:,}' for n in array.shape) or 1} values{span}"
