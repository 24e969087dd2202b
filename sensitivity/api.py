"""The entry points, which the command shares."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from runners.cache import programs_on_disk
from runners.interrupts import Interruptible
from sensitivity.analyses.analysis import Options, analyse
from sensitivity.engine.checkpoint import Checkpoint
from sensitivity.report.second_core import SecondCore
from sensitivity.result import REPORT_FILES, RESULT_FILES, Result
from sensitivity.results.edition import Edition
from sensitivity.results.folder import Folder
from sensitivity.study.extension import Addition, ExtendedPlan
from sensitivity.study.plan import Plan
from sensitivity.study.spec import RunOptions, make_study, read_study

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Output:
    """Where a run keeps its chunks and writes its files, and which it writes."""

    folder: PathLike
    fresh: bool = False
    report: bool = True
    formats: Sequence[str] = ("png",)
    show_priors: bool = False
    helper: SecondCore | None = None


def sweep(
    model: Any = None,
    data: Any = None,
    *,
    out: PathLike | None = None,
    fresh: bool = False,
    client: Any = None,
    summary_only: bool = False,
    progress: bool | None = None,
    keep_going: bool = False,
    **study: Any,
) -> Result:
    """Fit a NumPyro, PyMC or Bambi model under many priors, and compare the posteriors.

    `study` takes the keys of a study file: `priors`, `vary`, `design`, `scenarios`, `hypotheses`,
    `decisions` and the rest. Run options such as `seed` and `ess` may be given directly or inside
    `run`. Bad input raises `StudyError` before anything is sampled.

    `posterior` is a fit that you already have. It becomes the base, and nearby priors are
    reweighted from it. With it the model may be None, and then nothing is sampled.

    With `out`, chunks are kept in that folder as they finish and the result is saved there. The
    same call then goes on where it stopped, unless it is `fresh`. `client` is a Dask client.
    A costly design is left unfitted if its base is not `ok`, unless you `keep_going`.
    """
    fields = {name: value for name, value in study.items() if value is not None}
    options = {name: fields.pop(name) for name in RunOptions.model_fields if name in fields}
    fields |= {"model": model, "data": data}
    # Anything else under `run` is left for the study's own check to refuse.
    if options and isinstance(given := fields.get("run", {}), Mapping):
        fields["run"] = {**given, **options}
    how = Options(summary_only, progress, client, keep_going)
    return _extendable(partial(Plan, make_study(fields)), how, out, fresh)


def run(
    study: PathLike,
    *,
    out: PathLike | None = None,
    fresh: bool = False,
    client: Any = None,
    summary_only: bool = False,
    progress: bool | None = None,
    keep_going: bool = False,
) -> Result:
    """Run a study file. The options are those of `sweep`."""
    how = Options(summary_only, progress, client, keep_going)
    return _extendable(partial(Plan, read_study(Path(study))), how, out, fresh)


def _extend(
    summary_only: bool,
    result: Result,
    design: Any,
    tables: dict[str, Any],
    out: PathLike | None,
    fresh: bool,
    client: Any,
    progress: bool | None,
    keep_going: bool,
) -> Result:
    assert result.finished is not None
    plan = partial(ExtendedPlan, result.finished.plan, result.finished.marks)
    how = Options(summary_only, progress, client, keep_going)
    return _extendable(partial(plan, Addition.of(design, **tables)), how, out, fresh, result)


def _extendable(
    make_plan: Callable[[], Plan],
    options: Options,
    out: PathLike | None,
    fresh: bool,
    extended: Result | None = None,
) -> Result:
    output = None if out is None else Output(out, fresh, report=False)
    result = execute(make_plan, replace(options, keeps_work=True), output, extended=extended)
    result.extend_by = partial(_extend, options.summary_only)
    return result


def execute(
    make_plan: Callable[[], Plan],
    options: Options,
    output: Output | None,
    cluster: Any = None,
    extended: Result | None = None,
) -> Result:
    """`cluster` is a context that gives a client; it is entered once the study is checked."""
    with Interruptible(), programs_on_disk():
        plan = make_plan()
        if output is None:
            return analyse(plan, options, extended)
        with Folder(output.folder) as folder:
            wants_report = output.report and not options.summary_only
            folder.claim(["summary.csv"] if options.summary_only else RESULT_FILES)
            folder.claim([*REPORT_FILES, *folder.written_in("plots")] if wants_report else [])
            checkpoint = Checkpoint(folder, output.fresh)
            with cluster or nullcontext(options.client) as client:
                options = replace(options, checkpoint=checkpoint, client=client)
                result = analyse(plan, options, extended)
            edition = Edition(result, folder)
            edition.write_result(["summary"] if options.summary_only else None)
            if wants_report:
                from sensitivity.report.files import write_report

                if not edition.stale:
                    # No other run has to make way, so the tables need not wait for the plots.
                    edition.publish()
                write_report(edition, output.formats, output.show_priors, output.helper)
            edition.publish()
    return result
