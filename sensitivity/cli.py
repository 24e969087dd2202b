"""The `sensitivity` command. Heavy imports wait until a subcommand needs them."""

import argparse
import gc
import io
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from priors.errors import StudyError, unknown
from runners.errors import DeviceError
from runners.interrupts import Interruptible
from sensitivity.report.second_core import SecondCore, second_core
from sensitivity.startup import quick_imports

STOPPED, BAD_INPUT, BAD_ROWS, INTERRUPTED = 1, 2, 3, 130
_GO_ON = "The same command goes on from the last finished chunk."


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = _parser().parse_args(arguments)
    options.line = shlex.join(["sensitivity", *arguments])
    advice = f" {_GO_ON}" if options.command is _run else ""
    try:
        with Interruptible():
            return int(options.command(options))
    except (StudyError, DeviceError) as error:
        return _complain(str(error), BAD_INPUT)
    except OSError as error:
        return _complain(f"{_described(error).rstrip('.')}.{advice}", STOPPED)
    except KeyboardInterrupt:
        return _complain(f"interrupted.{advice}", INTERRUPTED)


def console() -> None:
    """The program's entry. What it imports lives to the end, so collecting that only costs time."""
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A redirected console may lack a letter of some name, and that must not end a finished run.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = main()
    if status == INTERRUPTED:
        # Every file is whole or absent, so there is no need to wait for running chunks.
        os._exit(status)
    gc.freeze()
    sys.exit(status)


def _complain(message: str, status: int) -> int:
    print(f"sensitivity: {message}", file=sys.stderr, flush=True)
    return status


def _described(error: OSError) -> str:
    return str(error).removeprefix(f"[Errno {error.errno}] ")


def _count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sensitivity",
        description="Would the conclusion change under another reasonable prior?",
        epilog=(
            "Exit status: 0 success, 1 stopped, 2 bad input, 3 some row is unreliable or failed, "
            "130 interrupted."
        ),
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    study, plots = (argparse.ArgumentParser(add_help=False) for _ in range(2))
    study.add_argument("study", type=Path, metavar="STUDY", help="the study's TOML file")
    study.add_argument("--data", type=Path, metavar="FILE", help="replaces the study's data file")
    plots.add_argument(
        "--format",
        action="append",
        choices=["png", "svg", "pdf"],
        help="of the plots; may be repeated (default: png)",
    )
    plots.add_argument("--show-priors", action="store_true", help="add priors to density plots")

    run = commands.add_parser("run", parents=[study, plots], help="fit every prior and compare")
    run.set_defaults(command=_run)
    run.add_argument("--out", type=Path, required=True, metavar="DIR", help="where results go")
    run.add_argument(
        "--method",
        choices=["auto", "sample", "reweight"],
        help="sample: own chains for every prior; reweight: only reweight the study's posterior",
    )
    where = run.add_mutually_exclusive_group()
    where.add_argument("--workers", type=_count, metavar="N", help="start a local Dask cluster")
    where.add_argument("--scheduler", metavar="ADDRESS", help="use your own Dask cluster")
    run.add_argument(
        "--no-report", action="store_true", help="write the tables, but no plots or page"
    )
    run.add_argument("--summary-only", action="store_true", help="compute summary.csv alone")
    run.add_argument(
        "--keep-going", action="store_true", help="fit the other priors even if the base fails"
    )
    run.add_argument("--fresh", action="store_true", help="discard the chunks of an earlier run")

    commands.add_parser(
        "check", parents=[study], help="check a study, without sampling"
    ).set_defaults(command=_check)

    report = commands.add_parser(
        "report", parents=[plots], help="make a saved result's report again"
    )
    report.set_defaults(command=_report)
    report.add_argument("folder", type=Path, metavar="DIR")

    share = commands.add_parser(
        "share", parents=[plots], help="copy a result and its report, without the observations"
    )
    share.set_defaults(command=_share)
    share.add_argument("folder", type=Path, metavar="DIR")
    share.add_argument("--out", type=Path, required=True, metavar="NEW", help="where the copy goes")

    init = commands.add_parser("init", help="copy an example study into a folder")
    init.set_defaults(command=_init)
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument(
        "--example", default="eight_schools", metavar="NAME", help=", ".join(_examples())
    )
    return parser


def _run(options: argparse.Namespace) -> int:
    # It starts first, so that it loads Matplotlib while this process loads JAX.
    with nullcontext() if options.summary_only or options.no_report else second_core() as helper:
        return _run_study(options, helper)


def _run_study(options: argparse.Namespace, helper: SecondCore | None) -> int:
    with quick_imports():
        from sensitivity.study.spec import read_study

        study = read_study(options.study, options.data, options.method, options.line)
        if options.workers or options.scheduler:
            # A card's memory is for the workers. The imports below start JAX.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

        from runners import cluster
        from sensitivity.analyses.analysis import Options
        from sensitivity.api import Output, execute
        from sensitivity.conclusions.answer import has_bad_rows
        from sensitivity.study.plan import Plan

    output = Output(
        options.out,
        options.fresh,
        not options.no_report,
        options.format or ["png"],
        options.show_priors,
        helper,
    )
    workers = cluster.start_local(options.workers) if options.workers else None
    workers = cluster.connect(options.scheduler) if options.scheduler else workers
    try:
        how = Options(options.summary_only, keep_going=options.keep_going)
        result = execute(lambda: Plan(study), how, output, workers)
    except cluster.ClusterError as error:
        return _complain(f"{error} {_GO_ON}", STOPPED)
    print(f"Tables: {options.out / ('summary.csv' if options.summary_only else '*.csv')}")
    if not (options.summary_only or options.no_report):
        print(f"Plots:  {options.out / 'plots'}\nReport: {options.out / 'report.html'}")
    print(f"\n{result}")
    return BAD_ROWS if has_bad_rows(result) else 0


def _check(options: argparse.Namespace) -> int:
    from sensitivity.study.outline import outline
    from sensitivity.study.plan import Plan
    from sensitivity.study.spec import read_study

    print(outline(Plan(read_study(options.study, options.data))))
    return 0


def _report(options: argparse.Namespace) -> int:
    with second_core() as helper:
        from sensitivity.report.files import write_report
        from sensitivity.result import load
        from sensitivity.results.edition import Edition
        from sensitivity.results.folder import Folder

        result = load(options.folder)
        with Folder(options.folder) as folder:
            edition = Edition(result, folder)
            write_report(edition, options.format or ["png"], options.show_priors, helper)
            edition.publish()
    print(f"Report: {options.folder / 'report.html'}")
    return 0


def _share(options: argparse.Namespace) -> int:
    from sensitivity.result import load

    formats = options.format or ["png"]
    load(options.folder).share(options.out, formats=formats, show_priors=options.show_priors)
    print(f"Report: {options.out / 'report.html'}")
    print("It keeps the estimates, the draws, all names and the varied values. Read it first.")
    return 0


def _examples() -> dict[str, Path]:
    """A wheel carries them inside the package; a checkout has them in configs/."""
    package = Path(__file__).parent
    studies = [*package.glob("examples/*/study.toml")] or package.parent.glob(
        "configs/*/study.toml"
    )
    return {study.parent.name: study.parent for study in sorted(studies)}


def _init(options: argparse.Namespace) -> int:
    examples, name = _examples(), options.example.replace("-", "_")
    if name not in examples:
        raise unknown("example", options.example, examples)
    files = [file for file in examples[name].iterdir() if file.is_file()]
    for file in files:
        if os.path.lexists(options.folder / file.name) or options.folder.is_file():
            raise StudyError(f"{options.folder / file.name} is in the way. Choose another folder.")
    options.folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(file, options.folder / file.name)
    print(
        f"Run it with: sensitivity run {shlex.quote(str(options.folder / 'study.toml'))} --out out"
    )
    return 0
