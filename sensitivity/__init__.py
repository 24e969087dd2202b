"""Would the conclusion change under another reasonable prior?"""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from priors.errors import StudyError
    from priors.numpyro_model.log_likelihood import from_log_likelihood
    from sensitivity.api import run, sweep
    from sensitivity.result import Result, load

__all__ = ["Result", "StudyError", "from_log_likelihood", "load", "run", "sweep"]

# JAX takes seconds to import, so each name is fetched when it is first used.
_HOMES = {
    "Result": "sensitivity.result",
    "StudyError": "priors.errors",
    "from_log_likelihood": "priors.numpyro_model.log_likelihood",
    "load": "sensitivity.result",
    "run": "sensitivity.api",
    "sweep": "sensitivity.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sensitivity' has no attribute '{name}'")
    _refuse_shadowing()
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def _refuse_shadowing() -> None:
    home = Path(__file__).resolve().parents[1]
    for name in ("priors", "runners"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve() != home / name / "__init__.py":
            raise ImportError(
                f"{spec.origin} hides the package '{name}' that prior-sensitivity needs. Rename "
                "it, or run a study file with the `sensitivity` command, where both can live."
            )


def __dir__() -> list[str]:
    return __all__
