"""The `sensitivity` command. Heavy imports wait until a subcommand needs them."""

import argparse
import gc
import sys
from collections.abc import Sequence
from pathlib import Path

from priors.errors import StudyError

BAD_INPUT, BAD_ROWS, INTERRUPTED = 2, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return int(options.command(options))
    except StudyError as error:
        print(f"sensitivity: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("sensitivity: interrupted.", file=sys.stderr)
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sensitivity",
        description="Would the conclusion change under another reasonable prior?",
        epilog="Exit status: 0 on success, 2 for bad input, 3 if some row is unreliable or failed.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    study = argparse.ArgumentParser(add_help=False)
    study.add_argument("study", type=Path, metavar="STUDY", help="the study's TOML file")
    study.add_argument("--data", type=Path, metavar="FILE", help="replaces the study's data file")

    run = commands.add_parser("run", parents=[study], help="fit every prior and compare")
    run.set_defaults(command=_run)
    run.add_argument("--out", type=Path, required=True, metavar="DIR", help="where results go")
    run.add_argument(
        "--method", choices=["auto", "sample"], help="sample: own chains for every prior"
    )
    run.add_argument(
        "--no-report", action="store_true", help="write the tables, but no plots or page"
    )
    run.add_argument("--summary-only", action="store_true", help="compute summary.csv alone")
    run.add_argument(
        "--format",
        action="append",
        choices=["png", "svg", "pdf"],
        help="of the plots; may be repeated (default: png)",
    )
    run.add_argument(
        "--show-priors", action="store_true", help="add the priors to the density plots"
    )

    check = commands.add_parser("check", parents=[study], help="check a study, without sampling")
    check.set_defaults(command=_check)
    return parser


def _run(options: argparse.Namespace) -> int:
    from sensitivity.study.spec import read_study

    study = read_study(options.study, options.data, options.method)

    # Imports make objects by the million and free none, so collecting them only costs time.
    gc.disable()
    from runners.cache import programs_on_disk
    from sensitivity.engine.analysis import analyse
    from sensitivity.results.answer import has_bad_rows
    from sensitivity.results.csv_files import write_csv
    from sensitivity.results.folder import Folder
    from sensitivity.study.plan import Plan

    gc.freeze()
    gc.enable()
    with programs_on_disk():
        plan = Plan(study)
        folder = Folder(options.out)
        result = analyse(plan, summary_only=options.summary_only)
    if options.summary_only:
        with folder.writing("summary.csv") as path:
            write_csv(result.table("summary", plain=False), path)
        print(f"Table:  {folder.path / 'summary.csv'}")
    else:
        result.write(folder)
        print(f"Tables: {folder.path}/ ({', '.join(f'{name}.csv' for name in result.tables)})")
    if not (options.summary_only or options.no_report):
        from sensitivity.plots.gallery import save_plots

        save_plots(result, folder, options.format or ["png"], options.show_priors)
        print(f"Plots:  {folder.path / 'plots'}/")
    print(f"\n{result}")
    return BAD_ROWS if has_bad_rows(result) else 0


def _check(options: argparse.Namespace) -> int:
    from sensitivity.study.outline import outline
    from sensitivity.study.plan import Plan
    from sensitivity.study.spec import read_study

    print(outline(Plan(read_study(options.study, options.data))))
    return 0
