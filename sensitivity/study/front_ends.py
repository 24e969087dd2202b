"""The one place that knows which library a study's models are written in.

A PyMC or Bambi model is translated into NumPyro's statements. Whoever has one has imported its
library, so no other study does.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from priors.design import Values
from priors.errors import StudyError, first_line
from priors.model import FrontEnd, Levels
from priors.numpyro_model import front_end
from priors.numpyro_model.angles import with_radii as with_radii
from priors.numpyro_model.generating import Generator as Generator
from priors.numpyro_model.generating import Source as Source
from priors.numpyro_model.outcomes import outcomes_of as outcomes_of
from priors.numpyro_model.outcomes import refuse_other_uses as refuse_other_uses
from priors.numpyro_model.simulating import for_any_data as for_any_data
from priors.numpyro_model.stand_in import stand_in as stand_in
from priors.signatures import named_parameters

FRONT_END: FrontEnd = front_end
_PACKAGE = "priors.pymc_model"


def is_foreign(model: Any) -> bool:
    """Whether it is a PyMC or Bambi model."""
    kinds = (getattr(sys.modules.get(name), "Model", ()) for name in ("pymc", "bambi"))
    return isinstance(model, tuple(kinds))


def may_be_foreign() -> bool:
    return "pymc" in sys.modules


def is_translated(model: Callable[..., Any]) -> bool:
    """Whether it came from a model that holds its own data."""
    return type(model).__module__ == f"{_PACKAGE}.translation"


def own_data(model: Callable[..., Any]) -> dict[str, np.ndarray]:
    """The arrays that such a model holds as `pm.Data`."""
    parameters = named_parameters(model) if is_translated(model) else {}
    return {name: value for name, value in parameters.items() if np.ndim(value)}


def libraries_of(models: Iterable[Callable[..., Any]]) -> dict[str, str]:
    """The versions of PyMC and Bambi, if any of the models is written in them."""
    foreign = (model for model in models if type(model).__module__.startswith(_PACKAGE))
    return {name: version for model in foreign for name, version in vars(model)["versions"].items()}


def translated(model: Any) -> Callable[..., Any]:
    from priors.pymc_model.checking import translate

    try:
        return translate(model)
    except StudyError:
        raise
    except Exception as error:
        raise StudyError(f"The model failed. {first_line(error)}") from error


def returning(
    function: Callable[..., Any], example: Any, base: Values, levels: Levels
) -> Callable[..., Any]:
    """For a function that has returned the foreign model `example`."""
    from priors.pymc_model.functions import Returning

    return Returning(function, example, base, levels)
