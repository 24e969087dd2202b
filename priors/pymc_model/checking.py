"""Translate a model, and hold the result against PyMC's own log density before it is used."""

import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor
from numpyro.primitives import Messenger
from pymc.pytensorf import compile as compile_function
from pytensor.compile.sharedvalue import SharedVariable

from priors.binding import Binding
from priors.checking import for_checks
from priors.errors import StudyError, first_line
from priors.numpyro_model.interception import hidden
from priors.numpyro_model.running import at_origin, run_model
from priors.numpyro_model.terms import log_term
from priors.pymc_model.from_bambi import is_bambi, unwrapped
from priors.pymc_model.graphs import python_mode, quietly
from priors.pymc_model.reading import Presentation, lacks_constant
from priors.pymc_model.translation import Translation

# How far each point lies from PyMC's initial one, in its unconstrained coordinates.
SPREADS = (0.01, 0.3, 1.0)
TOLERANCES = {"float64": 1e-6, "float32": 1e-3}
# PyTensor calculates with small constants in float32, as in the normaliser of Beta(1000, 1000).
CONSTANT_TOLERANCE = 1e-2

Values = dict[str, Any]


def translate(model: Any, arguments: Mapping[str, SharedVariable] | None = None) -> Translation:
    """A variable whose family is not quite NumPyro's gets PyMC's own density in a second try."""
    # A function that returns a model may be called in the middle of a run.
    with quietly(), hidden(Messenger), jax.enable_x64(True):
        model, shown = unwrapped(model) if is_bambi(model) else (model, Presentation())
        derived: list[str] = []
        for _ in range(2):
            translation = Translation(model, shown, arguments or {}, derived)
            if not (derived := _differing(translation, model)):
                return translation
    raise StudyError(
        f"In JAX, {', '.join(map(repr, derived))} would not be what PyMC makes of it, so the model "
        "cannot be used. Write that part with other operations."
    )


def _differing(translation: Translation, model: pm.Model) -> list[str]:
    origins = vars(translation).pop("origins")
    sources = {name: source for name, (_, source) in origins.items() if source is not None}
    variables = {name: rv for name, (rv, _) in origins.items() if rv is not None}
    terms = {rv.name: rv for rv in variables.values()}

    def ours(values: Values) -> tuple[Values, Values]:
        fill = (lambda site: values.get(site["name"], 0.0)) if values else at_origin
        trace, _ = run_model(Binding(translation, {}), (), fill)
        totals = dict.fromkeys(terms, jnp.zeros(()))
        for name, rv in variables.items():
            totals[rv.name] += log_term(trace[name])
        return {name: trace[name]["value"] for name in sources}, totals

    # An operation that JAX lacks is named here, before PyMC is asked for anything.
    jax.eval_shape(ours, {})
    points = _points(model, sources, terms)
    _refuse_lack_of_gradient(lambda values: sum(ours(values)[1].values(), 0.0), points[0][0])
    _try_samplers(translation, points[0][0])
    evaluate, rtol = for_checks(ours, points[0][0]), TOLERANCES[pytensor.config.floatX]
    found, differing = [evaluate(values) for values, _ in points], []
    for name, rv in terms.items():
        theirs = np.array([logs[name] for _, logs in points]).reshape(len(points), -1)
        is_finite = np.isfinite(theirs).all(1)
        gaps = (np.array([totals[name] for _, totals in found]) - theirs.sum(1))[is_finite]
        slack = rtol * (1 + np.abs(theirs[is_finite])).sum(1)
        allowed = np.inf if lacks_constant(model, rv) else CONSTANT_TOLERANCE
        is_same = (np.abs(gaps - gaps[:1]) <= slack + slack[:1]) & (np.abs(gaps) <= slack + allowed)
        differing += [] if is_same.all() else [name]
    for (theirs, _), (values, _) in zip(points, found, strict=True):
        differing += [name for name in sources if not _agree(values[name], theirs[name], rtol)]
    return list(dict.fromkeys(differing))


def _agree(ours: Any, theirs: np.ndarray, rtol: float) -> bool:
    if np.shape(ours) != theirs.shape:
        return False
    is_finite = np.isfinite(theirs)
    atol = rtol * np.abs(theirs[is_finite]).max(initial=1)
    return bool(np.allclose(np.asarray(ours)[is_finite], theirs[is_finite], rtol, atol))


def _points(model: pm.Model, sources: Values, terms: Values) -> list[tuple[Values, Values]]:
    """By PyMC alone: the sites' values at some points, and each variable's log densities there."""
    outputs = model.replace_rvs_by_values(list(sources.values()))
    outputs += model.logp(list(terms.values()), jacobian=False, sum=False) if terms else []
    with pytensor.config.change_flags(mode=python_mode()):
        start = model.initial_point(0)
        function = compile_function(model.value_vars, outputs, on_unused_input="ignore")
    random, points = np.random.default_rng(0), []
    for spread in SPREADS:
        point = [np.nan_to_num(start[v.name], posinf=0, neginf=0) for v in model.value_vars]
        steps = (random.uniform(-spread, spread, x.shape) * (x.dtype.kind == "f") for x in point)
        moved = map(np.asarray, map(operator.add, point, steps), (x.dtype for x in point))
        with np.errstate(all="ignore"):
            found = [np.array(x) for x in function(*moved)]
        values, logs = found[: len(sources)], found[len(sources) :]
        points.append(
            (dict(zip(sources, values, strict=True)), dict(zip(terms, logs, strict=True)))
        )
    return points


def _refuse_lack_of_gradient(log_density: Any, values: Values) -> None:
    try:
        jax.eval_shape(jax.grad(log_density, allow_int=True), values)
    except (NotImplementedError, ValueError, TypeError) as error:
        raise StudyError(
            f"JAX has no gradient for an operation in the model. {first_line(error)}"
        ) from None


def _try_samplers(translation: Translation, values: Values) -> None:
    known = translation.data_at({})
    known |= {s.gives: values[s.name] for s in translation.statements if s.name in values}
    for statement in translation.statements:
        if statement.density and not statement.density.lacks_constant:
            statement.density.draw.try_at(known)
