"""Run a plan from its first fit to the finished result."""

import importlib.metadata
import platform
from typing import Any

import numpy as np

from runners.devices import Hardware
from runners.mapping import local_threads
from sensitivity.engine import evidence, tables
from sensitivity.engine.solver import Solver
from sensitivity.results.draws import Slot
from sensitivity.results.result import Result
from sensitivity.study.plan import Plan
from sensitivity.study.spec import FULL

PRIOR_DRAWS = 2000
SETTINGS_WITH_PRIOR_DRAWS = 12
_LIBRARIES = ("prior-sensitivity", "jax", "numpyro", "blackjax", "optax", "numpy", "scipy")


def analyse(plan: Plan, *, summary_only: bool = False, progress: bool | None = None) -> Result:
    hardware = Hardware.local(plan.study.run.precision)
    with local_threads(hardware) as backend:
        solver = Solver(plan, hardware, backend, not summary_only, progress)
        solver.solve(
            key
            for s in plan.settings
            for name, key in s.fits.items()
            if name == FULL or not summary_only
        )
        fits = solver.fits
        found = {
            "summary": tables.summary_table(plan, fits),
            "diagnostics": tables.sampler_table(plan, fits),
        }
        slots = {
            "posterior": {
                i: slot for i, s in enumerate(plan.settings) if (slot := fits[s.fits[FULL]].slot)
            }
        }
        if not summary_only:
            found["evidence"] = evidence.evidence_table(plan, fits)
            found["bayes_factors"] = evidence.bayes_factor_table(plan, fits)
            slots["prior"] = _prior_draws(plan, solver)
    return Result(plan.table(), found, _about(plan, hardware), solver.draws, slots)


def _prior_draws(plan: Plan, solver: Solver) -> dict[int, Slot]:
    slots = {}
    for number in plan.landmarks(SETTINGS_WITH_PRIOR_DRAWS):
        key = plan.settings[number].fits[FULL]
        evaluator, hyper = solver.workshop(key.structure).evaluator, key.structure.hyper[key.row]
        positions = evaluator.prior_positions(
            hyper, PRIOR_DRAWS, key.structure.seed(plan.study.run.seed, hyper)
        )
        slots[number] = solver.draws.add(evaluator.quantities(positions[None], hyper[None])[0].T)
    return slots


def _about(plan: Plan, hardware: Hardware) -> dict[str, Any]:
    """What a reader of the result needs to know of the study, as plain JSON values."""
    study, device = plan.study, hardware.devices[0]
    firsts = {s.scenario: s.fits[FULL].structure for s in reversed(plan.settings)}
    layouts = {structure: i for i, structure in enumerate(s for s in plan.structures if s.reported)}
    return {
        "layouts": [
            {k: list(shape) for k, shape in s.density.reported_shapes.items()} for s in layouts
        ],
        "layout_of": [layouts[setting.fits[FULL].structure] for setting in plan.settings],
        "title": study.title,
        "focus": plan.focus,
        "axes": {
            name: {"base": axis.base, "log": axis.is_logarithmic}
            for name, axis in plan.axes.items()
        },
        "hypotheses": {
            name: h.condition or "a rival model" for name, h in study.hypotheses.items()
        },
        "priors": {name: firsts[name].inspect().priors for name in plan.scenarios},
        "notes": plan.notes(),
        "run": study.run.model_dump() | {"precision": hardware.precision},
        "device": f"{len(hardware.devices)} x {device.device_kind}",
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
    }
