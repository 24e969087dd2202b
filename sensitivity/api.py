"""The Python entry points."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runners.cache import programs_on_disk
from sensitivity.engine.analysis import analyse
from sensitivity.results.result import Result
from sensitivity.study.plan import Plan
from sensitivity.study.spec import RunOptions, Study, make_study, read_study


def sweep(
    model: Callable[..., Any] | str,
    data: Any = None,
    *,
    summary_only: bool = False,
    progress: bool | None = None,
    **study: Any,
) -> Result:
    """Fit a NumPyro model under many priors, and compare the posteriors.

    `study` takes the keys of a study file: `priors`, `vary`, `design`, `size`, `scenarios`,
    `quantities`, `hypotheses` and the rest. Run options such as `seed` and `ess` may be given
    directly or inside `run`. Bad input raises `StudyError` before anything is sampled.
    """
    fields = {name: value for name, value in study.items() if value is not None}
    options = {name: fields.pop(name) for name in RunOptions.model_fields if name in fields}
    fields |= {"model": model, "data": data, "run": {**fields.get("run", {}), **options}}
    return _run(make_study(fields), summary_only, progress)


def run(
    study: str | os.PathLike[str], *, summary_only: bool = False, progress: bool | None = None
) -> Result:
    """Run a study file."""
    return _run(read_study(Path(study)), summary_only, progress)


def _run(study: Study, summary_only: bool, progress: bool | None) -> Result:
    with programs_on_disk():
        return analyse(Plan(study), summary_only=summary_only, progress=progress)
