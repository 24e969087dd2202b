"""Which of a model's observations can be drawn anew, and the refusal of those that cannot."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from priors.checking import run_once
from priors.errors import StudyError, unknown
from priors.expressions import Expression
from priors.isolation import isolated
from priors.model import Model
from priors.numpyro_model.altering import MAIN, Place, altered, arrays_of
from priors.numpyro_model.copies import is_made_from
from priors.numpyro_model.density import Density
from priors.numpyro_model.dependence import POSITION, Traced
from priors.numpyro_model.distributions.reshaping import all_parts
from priors.numpyro_model.interception import Message, is_in_scan
from priors.numpyro_model.running import ARGUMENTS, Trace
from priors.numpyro_model.simulating import Observing, density_of
from priors.numpyro_model.terms import counted, is_factor, is_prior, log_term, observed_sites
from priors.simulated import Outcome, Outcomes


def _keep_it(site: str) -> str:
    return f'If it holds earlier data, leave it as it is with keep = ["{site}"] under [simulate].'


def outcomes_of(model: Model, hyper: np.ndarray, keep: Sequence[str]) -> Outcomes:
    """The observed sites to draw. `keep` names sites, or parts of them as in "y[:4]"."""
    density, found = density_of(model), dict[str, Message]()

    def outputs(position: Any, own: Any) -> dict[tuple[str, str], Any]:
        trace, out = density.run(position, own)[0], {}
        for name, site in trace.items():
            if site["type"] == "sample" and not is_prior(site, density.binding.factors):
                found[name] = site
                if not is_factor(site) and name not in keep:
                    out["value", name], out["shown", name] = _spread(site)
                    out["scale", name] = 1.0 if site["scale"] is None else site["scale"]
        return out

    with jax.enable_x64(True):
        traced = Traced(outputs, density)
        values = run_once(traced.only(traced.keys), _somewhere(density), hyper)
        shapes = {name: values["value", name].shape for name in found if ("value", name) in values}
        parts = [text for text in keep if text not in found]
        kept = _kept(parts, shapes, density.binding.constants, found)
    outcomes = {}
    for name in (name for name in found if name not in keep):
        if is_factor(site := found[name]):
            raise StudyError(
                f"Data cannot be drawn from the factor '{name}'. Write it as an observed site. "
                f"{_keep_it(name)}"
            )
        is_drawn = values["shown", name] & ~kept[name]
        if is_drawn.any():
            _refuse_moving(name, traced.reach["value", name] | traced.reach["shown", name])
            _refuse_undrawable(name, site, is_drawn, values["scale", name])
            outcomes[name] = Outcome(values["value", name], is_drawn)
    if not outcomes:
        raise StudyError(
            "[simulate] has no observation to draw. Give the outcome as data, if only as "
            "placeholders, and leave it out of keep."
        )
    return outcomes


def _somewhere(density: Density) -> np.ndarray:
    return np.linspace(0.2, 0.9, density.size)


def _spread(site: Message) -> Sequence[Any]:
    """A site's values, and which of them count, in the shape of a draw."""
    value = jnp.asarray(site["value"], float)
    shape = () if is_in_scan(site) else site["fn"].shape()
    return jnp.broadcast_arrays(value, counted(site), jnp.zeros(shape))[:2]


def _kept(
    parts: list[str], shapes: Mapping[str, Any], data: Mapping[str, Any], known: Collection[str]
) -> dict[str, np.ndarray]:
    """Each part is evaluated on the places of its site's elements."""
    kept = {name: np.zeros(shape, bool) for name, shape in shapes.items()}
    for text in parts:
        name, bracket, index = text.partition("[")
        if (name := name.strip()) not in known or not bracket:
            raise unknown("observed site", name, known, "in simulate.keep")
        if name in kept:
            places = np.arange(kept[name].size).reshape(shapes[name])
            chosen = Expression(f"rows_of_site[{index}")({**data, "rows_of_site": places})
            kept[name].flat[np.asarray(chosen)] = True
    return kept


def _refuse_moving(site: str, inputs: frozenset[str]) -> None:
    if inputs:
        cause = "a parameter" if POSITION in inputs else f"the varied name '{min(inputs)}'"
        raise StudyError(
            f"What '{site}' observes depends on {cause}, as a residual or an imputed value does, "
            f"so it cannot be drawn anew. Observe the data themselves. {_keep_it(site)}"
        )


def _refuse_undrawable(name: str, site: Message, is_drawn: np.ndarray, scale: np.ndarray) -> None:
    events = tuple(range(-site["fn"].event_dim, 0))
    if (is_drawn.any(events) != is_drawn.all(events)).any():
        raise StudyError(f"The values of '{name}' are drawn jointly, so keep whole rows of it.")
    if (is_drawn.any(events) & (scale != 1)).any():
        raise StudyError(
            f"The likelihood of '{name}' is scaled, so no data follow it. {_keep_it(name)}"
        )
    # Such a family draws the values before censoring, and leaves the marks as they were.
    if any("Censored" in type(each).__name__ for each in all_parts(site["fn"])):
        raise StudyError(
            f"'{name}' is censored, and the model does not say how new data would be. "
            f"{_keep_it(name)}"
        )


def refuse_other_uses(
    model: Model, hyper: np.ndarray, drawn: Outcomes, wanted: Collection[str]
) -> None:
    """Refuse an outcome that the model reads elsewhere too, as a lag or in a prior. There it would
    keep the study's values.

    The model runs with each array of the data altered, while the observed sites are held.
    """
    plain, direct = density_of(model), set[Place]()

    def trials(position: Any) -> dict[Place, Any]:
        trace = plain.run(position, hyper)[0]
        sites = observed_sites(plain.binding, trace)
        held = {name: site["value"] for name, site in sites.items()}
        direct.update((MAIN, key) for name in drawn for key in trace[name][ARGUMENTS])
        is_direct = all(trace[name][ARGUMENTS] for name in drawn)
        found: dict[Place, Any] = {}
        for place in ((), *sorted(direct if is_direct else direct.union(_places(plain)))):
            seen, holding = Observing(plain, {}, ()), Observing(plain, held, wanted)
            seen.binding = holding.binding = altered(plain.binding, [place] * bool(place), _other)
            # A model may insist on its data as they were.
            with suppress(*[Exception] * bool(place)):
                found[place] = [_stated(seen.run(position, hyper)[0], drawn)]
                parts = holding.log_parts(position, hyper)
                found[place] += [*parts, holding.quantities(position, hyper)]
        return found

    found = run_once(trials, _somewhere(plain))
    stated, *rest = found.pop(())
    for site in drawn:
        behind = [p for p, each in found.items() if not _is_same([each[0][site]], [stated[site]])]
        behind += direct - found.keys()
        shared = [p for p in behind if not _is_same(found.get(p, ())[1:], rest)]
        # In `after - before`, the second may well be a covariate too.
        for place in (p for p in shared if shared == behind or p[-1] == site):
            raise StudyError(
                f"The model or the study uses '{place[-1]}' for more than the observed site "
                f"'{site}', as a lag or a prior made from the data would. That use cannot follow "
                "a simulated data set. Use the value that numpyro.sample returns, or give what "
                "should stay fixed as data of its own."
            )
    _refuse_copies(plain, hyper, drawn)


def _refuse_copies(plain: Density, hyper: np.ndarray, drawn: Outcomes) -> None:
    """A prior that was made from the outcome beforehand is a prior like any other, and may stay."""

    def likelihood(position: Any, values: Mapping[str, Any]) -> Any:
        trace = Observing(plain, values, ()).run(position, hyper)[0]
        return sum(log_term(trace[site]) for site in drawn)

    stated = {site: outcome.stated for site, outcome in drawn.items()}
    with jax.enable_x64(True), isolated():
        example = _somewhere(plain), stated
        program = jax.make_jaxpr(likelihood)(*example)
        # A loop is handed the outcome even if it no longer reads it.
        evaluate = partial(jax.core.eval_jaxpr, program.jaxpr)
        opened = jax.make_jaxpr(evaluate)(program.consts, *jax.tree.leaves(example))
        used = itertools.compress(program.consts, dce_jaxpr(opened.jaxpr, [True])[1])
        constants = [np.asarray(x) for x in used if jnp.issubdtype(x.dtype, jnp.number)]
    for (site, values), constant in itertools.product(stated.items(), constants):
        if is_made_from(constant, values):
            arrays = arrays_of(plain.binding).items()
            names = [p[-1] for p, x in arrays if np.array_equal(x, constant, equal_nan=True)]
            where = f"'{names[0]}'" if len(names) == 1 else "an array of the model"
            raise StudyError(
                f"The likelihood of '{site}' uses {where}, which holds that site's own values, "
                "perhaps lagged or rescaled. It cannot follow a simulated data set. Use the value "
                "that numpyro.sample returns, as inside scan. If the array should stay fixed, give "
                "zeros or other placeholders as the outcome."
            )


def _stated(trace: Trace, sites: Collection[str]) -> dict[str, Any]:
    return {site: jnp.asarray(trace[site]["value"], float) for site in sites}


def _places(density: Density) -> Iterator[Place]:
    yield from (place for place in arrays_of(density.binding) if place[0] == MAIN)
    for name, value in density.binding.constants.items():
        is_flags = getattr(value, "dtype", None) == np.dtype(bool)
        if is_flags or isinstance(value, int | float) or getattr(value, "ndim", 1) == 0:
            yield MAIN, name


def _other(array: np.ndarray) -> Any:
    """Values of the same kind, with another mean, spread and order. Gaps stay."""
    steps = np.arange(array.size).reshape(array.shape) % 3
    if np.isin(array[array == array], (0, 1)).all():
        other = np.array(1.0 - array)
        if np.nansum(other) == np.nansum(array):
            other.flat[np.argmax(array == 0)] = 0
    else:
        other = np.asarray(array + 1 + steps)
    return other.astype(array.dtype)[()]


def _is_same(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> bool:
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )
