"""Try generated studies, and fail if a row marked ok is wrong or if anything crashes."""

import argparse
import json
import os
import sys
from pathlib import Path

from tests.audit import workers
from tests.audit.generator import generate
from tests.audit.outcome import report
from tests.audit.trial import Z_LIMIT

PROGRESS_EVERY = 25


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.audit", description=__doc__)
    add = parser.add_argument
    add("--count", type=int, default=500, help="how many studies to try (500)")
    add("--first", type=int, default=0, help="the number of the first (0)")
    add("--study", type=int, nargs="+", metavar="N", help="print and try only these")
    add("--show", action="store_true", help="print the studies, and try none")
    add("--processes", type=int, default=min(os.cpu_count() or 1, 8), help="one a core, up to 8")
    add("--seconds", type=float, default=120, help="the most that one study may take (120)")
    add("--log", type=Path, default=Path(os.devnull), help="a file for one line of JSON a study")
    options = parser.parse_args(arguments)
    if min(options.count, options.processes) < 1 or min(options.study or [options.first]) < 0:
        parser.error("counts must be positive, and studies are numbered from 0")
    return options


def main(arguments=None):
    options, found = parse(arguments), []
    numbers = options.study or range(options.first, options.first + options.count)
    for number in numbers if options.study or options.show else ():
        print(f"# Study {number}\n{generate(number)}\n", flush=True)
    if options.show:
        return 0
    # No program is compiled twice, and JAX reads through its whole cache at each write.
    os.environ.setdefault("SENSITIVITY_CACHE", "off")
    with options.log.open("w", encoding="utf-8") as log:
        for outcome in workers.outcomes(numbers, options.processes, options.seconds):
            found.append(outcome)
            print(json.dumps(vars(outcome)), file=log, flush=True)
            for line in outcome.lines():
                print(line, flush=True)
            if len(found) % PROGRESS_EVERY == 0:
                print(f"{len(found)} of {len(numbers)} studies tried", flush=True)
    print(f"\n{report(found, Z_LIMIT)}")
    return int(any(outcome.has_failed for outcome in found))


if __name__ == "__main__":
    sys.exit(main())
