"""Turn a bare JAX log-likelihood into a model whose priors all come from the study."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpyro
import numpyro.distributions as dist

from priors.numpyro_model.terms import IS_LIKELIHOOD, NEEDS_PRIOR
from priors.signatures import signature_of


def from_log_likelihood(
    log_likelihood: Callable[..., Any], shapes: Mapping[str, int | Sequence[int]]
) -> Callable[..., None]:
    """Wrap a log-likelihood as a NumPyro model. `shapes` names its parameters.

    The function takes each parameter as an argument of that name, or all of them as one
    dictionary in its first argument. Its other arguments are filled from the data. If it
    returns an array, that is summed.
    """
    arguments = list(signature_of(log_likelihood).parameters.values())
    by_name = shapes.keys() <= {argument.name for argument in arguments}
    others = [a for a in arguments if a.name not in shapes] if by_name else arguments[1:]

    def model(**data: Any) -> None:
        parameters = {}
        for name, shape in shapes.items():
            batch_shape = (shape,) if isinstance(shape, int) else tuple(shape)
            placeholder = dist.ImproperUniform(dist.constraints.real, batch_shape, ())
            parameters[name] = numpyro.sample(name, placeholder, infer={NEEDS_PRIOR: True})
        value = (
            log_likelihood(**parameters, **data) if by_name else log_likelihood(parameters, **data)
        )
        term = dist.Unit(value)
        numpyro.sample("log_likelihood", term, obs=term.sample(None), infer={IS_LIKELIHOOD: True})

    model.__name__ = getattr(log_likelihood, "__name__", "log_likelihood")
    model.__wrapped__ = log_likelihood  # type: ignore[attr-defined]
    model.__signature__ = inspect.Signature(others)  # type: ignore[attr-defined]
    return model
