"""Print the comparison with the peers from stored timings. Every ratio is of wall time."""

from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.measuring import markdown
from benchmarks.peers import MODULES
from benchmarks.results import BASELINE, PRODUCT, fastest_peer
from benchmarks.timing import Run

TITLES = {
    "five": "Default, 5 priors",
    "again": "Default, 5 priors, every program's second run",
    "sample": 'method = "sample", 256 priors',
    "1k": "Default, 1,024 priors",
    "full": "The default run with its report, over --summary-only, at 1,024 priors",
    "16k": "Default, 16,384 priors",
}
LEGEND = """A cell has the time, the share of rows that pass, and peak memory unless the time is scaled.
A ratio is the fastest peer's time over the product's. It is a lower bound (>) where some of that
peer's rows still fail, and there is none where some of the product's do. The baseline is no peer."""


class Row(NamedTuple):
    cells: dict[str, Run | None]
    numerator: Run | None
    denominator: Run | None

    @property
    def ratio(self):
        if self.numerator and self.denominator and self.denominator.passing == 1:
            return self.numerator.seconds / self.denominator.seconds
        return None


def print_tables(results, names, jobs):
    print(f"\n{LEGEND}\n")
    for job in jobs:
        rows = {
            name: _report_row(results, name)
            if job == "full"
            else _peer_row(results.runs(name, job))
            for name in names
            if results.runs(name, job)
        }
        if rows:
            print(f"{TITLES[job]}\n")
            _print_table(rows)


def _peer_row(runs):
    cells = {who: runs.get(who) for who in (PRODUCT, *MODULES, BASELINE)}
    return Row(cells, runs.get(fastest_peer(runs)), cells[PRODUCT])


def _report_row(results, name):
    summary, full = (results.runs(name, job).get(PRODUCT) for job in ("1k", "full"))
    return Row({"Summary only": summary, "Full run": full}, full, summary)


def _print_table(rows):
    every = list(rows.values())
    columns = [column for column in every[0].cells if any(row.cells[column] for row in every)]
    lines = [
        [name, *(_cell(row.cells[column]) for column in columns), _mean_ratio([row])]
        for name, row in rows.items()
    ]
    mean = ["geometric mean", *[""] * len(columns), _mean_ratio(every)]
    markdown(["Workload", *columns, "Ratio"], [*lines, mean])


def _mean_ratio(rows):
    if any(row.ratio is None for row in rows):
        return "none"
    bound = ">" if any(row.numerator.passing < 1 for row in rows) else ""
    return f"{bound}{geometric_mean(row.ratio for row in rows):.1f}x"


def _cell(run):
    if run is None:
        return ""
    # One failing row in a million must not round to 100%.
    parts = [
        f"{run.seconds:,.1f} s",
        "100%" if run.passing == 1 else f"{min(run.passing, 0.999):.1%}",
    ]
    if run.megabytes is not None:
        parts.append(f"{run.megabytes / 1000:.1f} GB")
    if run.refitted is not None:
        parts.append(f"{run.refitted:.0%} refitted")
    return ", ".join(parts)
