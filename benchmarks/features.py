"""Time each command and public method at one size: settings, quantities and data rows."""

import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt

import sensitivity
from benchmarks.counts import write_counts_study
from sensitivity.cli import main


def time_everything(folder, settings, quantities, rows):
    times, study = {}, write_counts_study(folder, settings, quantities, rows)

    def timed(label, *steps):
        """Record the slowest of the steps."""
        for step in steps:
            start = time.perf_counter()
            with contextlib.redirect_stdout(io.StringIO()):
                value = step()
            if isinstance(value, plt.Axes):
                value.figure.savefig(io.BytesIO())
            times[label] = max(times.get(label, 0), time.perf_counter() - start)
        return value

    timed("`check`", lambda: main(["check", str(study)]))
    result = timed("`run` or `sweep`", lambda: sensitivity.run(study))
    timed("slowest table", *(lambda name=name: result.table(name) for name in result.tables))
    timed("printing the answer", lambda: str(result))
    timed("showing it in a notebook", result._repr_html_)
    timed("the table for a paper", result.paper_table, result.to_markdown, result.to_latex)
    timed(
        "`plot_overview`, `plot_vector`", result.plot_overview, lambda: result.plot_vector("curve")
    )
    timed(
        "`plot_density`, `plot_cdf`",
        lambda: result.plot_density("slope"),
        lambda: result.plot_cdf("slope"),
    )
    timed(
        "slowest other plot",
        lambda: result.plot_estimate("slope"),
        lambda: result.plot_estimate("slope", result.varied),
        lambda: result.plot_ranks("slope"),
        *(
            result.plot_bayes_factors,
            result.plot_model_probabilities,
            result.plot_importance,
            result.plot_predictive,
        ),
    )
    timed("`to_arviz`", lambda: result.to_arviz(3))
    timed("`save`", lambda: result.save(folder / "out"))
    loaded = timed("`load`", lambda: sensitivity.load(folder / "out"))
    page = timed("`report`", lambda: loaded.report(folder / "out"))
    return times | {"size of the report, MB": page.stat().st_size / 1e6}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(time_everything(Path(scratch), *map(int, sys.argv[1:]))))
