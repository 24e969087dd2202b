"""The PyMC model behind a Bambi one, shown as Bambi shows its fits."""

import copy
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from priors.pymc_model.reading import Presentation

_OFFSET, _ROWS, _GROUPS = "_offset", "__obs__", "__factor_dim"


def is_bambi(model: Any) -> bool:
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


def unwrapped(bambi_model: Any) -> tuple[pm.Model, Presentation]:
    """Bambi's fits leave out offsets and the rows' means, and have the intercept at predictors of 0."""
    if not bambi_model.built:
        bambi_model = copy.copy(bambi_model)
        bambi_model.build()
    model = bambi_model.backend.model
    dims, derived = model.named_vars_to_dims, {each.name for each in model.deterministics}
    intercepts = dict(_intercepts(bambi_model))
    hidden = {name: (f"{name}_centered", name) for name in intercepts}
    for rv in model.free_RVs:
        if rv.name.endswith(_OFFSET) and rv.name.removesuffix(_OFFSET) in derived:
            hidden[rv.name] = rv.name, rv.name.removesuffix(_OFFSET)
    order = sorted(model.coords, key=lambda dim: dim.endswith(_GROUPS))
    axes = {
        name: tuple(np.argsort([order.index(dim) for dim in own]).tolist())
        for name, own in dims.items()
        if len(own) > 1 and set(own) <= set(order)
    }
    rows = [name for name in derived if _ROWS in dims.get(name, ())]
    # Below the rule come hints for someone at a prompt.
    source = re.split(r"^-{3,}$", str(bambi_model), flags=re.M)[0].rstrip() + "\n"
    return model, Presentation(hidden, intercepts, rows, axes, source)


def _intercepts(bambi_model: Any) -> Iterator[tuple[str, Variable]]:
    """Each intercept whose predictors Bambi has centred, moved back to where they are 0."""
    model = bambi_model.backend.model
    for part in bambi_model.backend.distributional_components.values():
        if (predictors := part.design_matrix_without_intercept) is None:
            continue
        terms = part.component.intercept_term, *part.component.common_terms.values()
        intercept, *slopes = (model[term.alias or term.name] for term in terms)
        rows = [each if each.ndim > intercept.ndim else each[None] for each in slopes]
        yield intercept.name, intercept - pt.dot(predictors.mean(0), pt.concatenate(rows))
