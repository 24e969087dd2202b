"""The file of raw timings, so that the peers and the product can be timed apart."""

import json
from dataclasses import asdict

from benchmarks.timing import Run

PRODUCT, BASELINE = "Product", "Baseline"


class Results:
    """The runs of each workload, program and job. A new timing replaces only its own cell."""

    def __init__(self, file):
        self._file = file
        self._cells = json.loads(file.read_text()) if file.exists() else {}

    def store(self, name, who, repeats):
        """Each of `repeats` maps jobs to runs."""
        cells = self._cells.setdefault(name, {}).setdefault(who, {})
        cells |= {job: [asdict(runs[job]) for runs in repeats] for job in repeats[0]}
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._file.write_text(json.dumps(self._cells, indent=1) + "\n")

    def runs(self, name, job):
        """Each program's run of median time; the slower of the middle two."""
        return {
            who: Run(**sorted(cells[job], key=lambda run: run["seconds"])[len(cells[job]) // 2])
            for who, cells in self._cells.get(name, {}).items()
            if job in cells
        }


def fastest_peer(runs):
    """Rows that still fail do not disqualify a peer: its time is then a lower bound."""
    peers = [who for who in runs if who not in (PRODUCT, BASELINE)]
    return min(peers, key=lambda who: runs[who].seconds, default=None)
