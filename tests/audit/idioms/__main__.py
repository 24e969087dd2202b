"""Give each model and its data to `sweep`, and hold the base against a long run of NUTS."""

import argparse
import sys
import time

import numpy as np
import pandas as pd

import sensitivity
from tests.audit.idioms.catalogue import idioms
from tests.audit.idioms.reference import reference
from tests.support import z_limit, z_scores

# About so many numbers are compared in all.
Z_LIMIT = z_limit(1000)


def largest_gap(result, expected):
    """In errors, over the base's means and sds that are `ok` and not blank."""
    rows = result.summary().query("setting == 0 and status == 'ok'").set_index("quantity")
    theirs = pd.DataFrame(expected, index=["mean", "sd", "mcse", "sd_mcse"]).T
    rows = rows.loc[rows.index.intersection(theirs.index)].dropna(subset="mean")
    theirs = theirs.loc[rows.index]
    pairs = ("mean", "mcse"), ("sd", "sd_mcse")
    scores = [z_scores(rows[x], rows[error], theirs[x], theirs[error]) for x, error in pairs]
    assert np.size(scores) or (result.summary()["status"] != "ok").any(), "nothing was compared"
    return np.abs(scores).max(initial=0), np.size(scores)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.audit.idioms", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(idioms()))
    names, whole, wrong = parser.parse_args().names, [], []
    for name in names:
        idiom, start = idioms()[name], time.perf_counter()
        result = sensitivity.sweep(idiom.model, idiom.data, progress=False, **idiom.study)
        seconds, rows = time.perf_counter() - start, result.summary()
        gap, count = largest_gap(result, reference(idiom))
        is_ok, evidence = rows["status"] == "ok", result.evidence()["status"] == "ok"
        whole, wrong = whole + [name] * bool(is_ok.all()), wrong + [name] * bool(gap > Z_LIMIT)
        print(
            f"{name:20}{len(result.settings):4} priors {seconds:5.0f} s {is_ok.mean():7.1%} ok, "
            f"evidence {evidence.mean():4.0%}; |z| up to {gap:.1f} of {count}",
            *rows.loc[~is_ok, "reason"][:1],
            flush=True,
        )
    for title, is_held_out in (("Tuned on", False), ("Held out", True)):
        own = {name for name in names if idioms()[name].is_held_out == is_held_out}
        print(f"{title}: {len(own.intersection(whole))} of {len(own)} are wholly ok.")
    print(f"Wrong: {', '.join(wrong) or 'none'}")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
