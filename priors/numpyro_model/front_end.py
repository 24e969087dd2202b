"""The functions of `priors.model.FrontEnd`, for NumPyro."""

from collections.abc import Collection

import jax
import numpy as np

from priors.binding import Binding
from priors.model import AxisNames, Labels, Levels, Model
from priors.numpyro_model.audit import Audit
from priors.numpyro_model.density import Density
from priors.numpyro_model.indexing import refuse_out_of_range
from priors.numpyro_model.labels import find_labels
from priors.numpyro_model.listing import list_sites
from priors.numpyro_model.model import NumPyroModel
from priors.numpyro_model.structure import (
    blaming_the_model,
    build_density,
    can_build,
    refuse_moving_predictions,
    traceable_names,
)
from priors.numpyro_model.usage import find_uses
from priors.uses import Use

__all__ = ["build", "can_build", "list_sites", "traceable_names", "uses"]


def build(binding: Binding, base: np.ndarray, levels: Levels) -> Model:
    with jax.enable_x64(True), blaming_the_model(binding.model, binding.constants):
        density = build_density(binding, base)
        audit = Audit(density)
        labels, axis_names = Labels(), AxisNames()
        if binding.only is None:
            refuse_out_of_range(audit, base, levels)
        if not binding.internal:
            columns = {k: v for k, v in levels.items() if np.ndim(binding.constants.get(k))}
            labels, axis_names = find_labels(audit, base, columns)
            refuse_moving_predictions(density, base)
    return NumPyroModel(audit, labels, axis_names)


def uses(binding: Binding, hyper: np.ndarray, names: Collection[str]) -> dict[str, Use]:
    with blaming_the_model(binding.model, binding.constants):
        return find_uses(Density(binding), jax.numpy.asarray(hyper), names)
