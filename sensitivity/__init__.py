"""Would the conclusion change under another reasonable prior?"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from priors.errors import StudyError
    from priors.wrapper import from_log_likelihood
    from sensitivity.api import run, sweep
    from sensitivity.results.result import Result, load

__all__ = ["Result", "StudyError", "from_log_likelihood", "load", "run", "sweep"]

# JAX takes seconds to import, so each name is fetched when it is first used.
_HOMES = {
    "Result": "sensitivity.results.result",
    "StudyError": "priors.errors",
    "from_log_likelihood": "priors.wrapper",
    "load": "sensitivity.results.result",
    "run": "sensitivity.api",
    "sweep": "sensitivity.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sensitivity' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
