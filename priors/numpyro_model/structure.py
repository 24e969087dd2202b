"""Build a binding's density, and decide which of its numbers must be compiled in."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import priors
from priors.binding import Binding
from priors.checking import run_once
from priors.design import Values
from priors.errors import UNREAD, StudyError, first_line
from priors.isolation import isolated
from priors.numpyro_model.density import Density, flatten
from priors.numpyro_model.discrete.planning import find_ties, plan_summation
from priors.numpyro_model.discrete.summation import Codes
from priors.numpyro_model.inspection import missing_values
from priors.numpyro_model.interception import Message
from priors.numpyro_model.running import run_model
from priors.numpyro_model.terms import counted, log_elements, log_term
from priors.signatures import written_function

PADDING_TRIALS = 16


@contextmanager
def blaming_the_model(model: Callable[..., Any], constants: Mapping[str, Any]) -> Iterator[None]:
    """Turn an exception from the user's code into one message that says where it arose."""
    try:
        with isolated():
            yield
    except StudyError:
        raise
    except Exception as error:
        source = getattr(getattr(written_function(model), "__code__", None), "co_filename", None)
        lines = [f.lineno for f in inspect.trace(0) if f.filename == source]
        is_users = lines and not str(source).startswith(tuple(priors.__path__))
        place = f" at line {lines[-1]} of {source}" if is_users else ""
        quoted = [
            f"{name} is the text '{value}', not a number"
            for name, value in constants.items()
            if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.,]+", value)
        ]
        tables = (getattr(value, "attrs", {}).get(UNREAD, {}) for value in constants.values())
        unread = (why for each in tables for name, why in each.items() if name in str(error))
        facts = (*missing_values(constants), *quoted, *unread)
        notes = "".join(f" Note that {fact}." for fact in facts)
        raise StudyError(f"The model failed{place}. {first_line(error)}{notes}") from error


def numeric_names(values: Values) -> tuple[str, ...]:
    return tuple(name for name, value in values.items() if not isinstance(value, str | bool))


@isolated()
def can_build(binding: Binding, values: Values, names: tuple[str, ...] | None = None) -> bool:
    """Whether the model runs with `names` as run-time numbers; by default, with all or none."""
    if names is None:
        return can_build(binding, values, numeric_names(values)) or can_build(binding, values, ())
    try:
        density = Density(replace(binding, constants={**binding.constants, **values}, names=names))
        if density.discrete and binding.bounds:
            find_ties(density)
    except Exception:
        return False
    return True


def traceable_names(binding: Binding, values: Values) -> tuple[str, ...]:
    """Those of `values` that can be run-time numbers. The rest set shapes or steer Python code."""
    numeric = numeric_names(values)
    if not numeric or can_build(binding, values, numeric):
        return numeric
    names: tuple[str, ...] = ()
    for name in numeric:
        names += (name,) if can_build(binding, values, (*names, name)) else ()
    return names


def build_density(binding: Binding, hyper: np.ndarray) -> Density:
    """The density of a binding; `hyper` is any one of its settings."""
    density = Density(binding)
    if padded := frozenset(name for name in density.masked if _is_padding(density, name, hyper)):
        density = Density(replace(binding, padded=padded))
    if density.discrete:
        density.summation = plan_summation(density, hyper)
    return density


def _is_padding(density: Density, name: str, hyper: np.ndarray) -> bool:
    """Whether moving a latent site's masked elements leaves the density as it was."""
    random = np.random.default_rng(0)
    position, trials = (
        random.uniform(0.1, 1.0, density.size),
        PADDING_TRIALS * bool(density.discrete) or 1,
    )
    first, second = (
        {
            k: random.integers(s.span.size, size=(trials, *s.shape))
            for k, s in density.discrete.items()
        }
        for _ in range(2)
    )

    def terms(shift: jax.Array, codes: Codes, other: Codes) -> jax.Array:
        here, there = density.filler(position, codes), density.filler(position + shift, other)

        def fill(site: Message) -> Any:
            moved = site["name"] == name
            return jnp.where(counted(site), here(site), there(site)) if moved else here(site)

        trace, _ = run_model(density.binding, hyper, fill)
        sites = {key: site for key, site in trace.items() if site["type"] == "sample"}
        if density.discrete:
            # Some elements are impossible under random codes, and would hide the others in a sum.
            return flatten({key: log_elements(site) for key, site in sites.items()})
        return sum(map(log_term, sites.values()))

    others = jax.tree.map(lambda *pair: np.concatenate(pair), first, second)
    codes = jax.tree.map(lambda each: np.concatenate([each, each]), first)
    found = run_once(jax.vmap(terms), np.repeat([0.0, 0.7], trials), codes, others)
    return bool(np.allclose(*np.split(found, 2), rtol=1e-13, atol=0))


def refuse_moving_predictions(density: Density, hyper: np.ndarray) -> None:
    """A model that centres or scales its inputs would do so anew on a prediction's few rows.

    Such a model is found by predicting its own first row, alone and among all the others.
    """
    binding = density.binding
    for name, prediction in binding.predictions.items():
        own = {
            key: np.asarray(binding.constants[key])
            for key in prediction.inputs
            if np.ndim(binding.constants[key])
        }
        pair = {
            label: replace(
                prediction, inputs={key: value[rows] for key, value in own.items()}, noise=False
            )
            for label, rows in (("(all)", slice(None)), ("(first)", slice(1)))
        }
        trial = Density(replace(binding, predictions=pair, quantities={}))
        found = run_once(
            lambda x, trial=trial: trial.reported(*trial.run(x, hyper)),
            np.linspace(0.2, 0.9, density.size),
        )
        among, alone = (np.atleast_1d(found[label])[:1] for label in pair)
        if not np.allclose(among, alone, rtol=1e-8):
            raise StudyError(
                f"The prediction '{name}' would be wrong: what the model makes of one row depends "
                "on the others, as when it centres or scales its inputs. Do that to the data instead."
            )
