"""The summary and sampler tables, from the fits of a plan's settings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sensitivity.columns import (
    DIAGNOSTICS,
    DISTANCES,
    ERRORS,
    ESTIMATES,
    METHODS,
    STATUSES,
)
from sensitivity.engine.fit import PLACE, Fit
from sensitivity.engine.marginals import Fits
from sensitivity.study.plan import Plan
from sensitivity.study.spec import FULL

# In a long summary, further digits of errors, diagnostics and distances take a quarter of the file.
ERROR_DIGITS = 6
NO_BASE = "no shift or CJS distance: the base has no such quantity that is ok"


def summary_table(plan: Plan, fits: Fits, base: Fit, of_base: list[str]) -> pd.DataFrame:
    """One row for each setting and quantity. The `base` may show more quantities than the others."""
    keys = [setting.fits[FULL] for setting in plan.settings[1:]]
    own, kinds = [base, *(fits[key] for key in keys)], [None, *(key.structure for key in keys)]
    names = {kind: kind.summarised if kind else of_base for kind in dict.fromkeys(kinds)}
    labels = pd.Index(list(dict.fromkeys(name for each in names.values() for name in each)))
    codes = {kind: labels.get_indexer(pd.Index(each)) for kind, each in names.items()}
    counts = np.array([len(names[kind]) for kind in kinds])
    table = {
        "setting": np.arange(len(own)).repeat(counts),
        "quantity": _categorical(np.concatenate([codes[kind] for kind in kinds]), list(labels)),
    }
    numbers = np.concatenate([fit.table[:, :n] for fit, n in zip(own, counts, strict=True)], 1)
    for column in (*ERRORS, *DIAGNOSTICS, *DISTANCES) if any(plan.spared) else ():
        numbers[PLACE[column]] = _shortened(numbers[PLACE[column]])
    for column in (*ESTIMATES, *ERRORS, *DIAGNOSTICS, *DISTANCES):
        if plan.study.run.interval == "hdi" or not column.startswith("mode"):
            table[column] = numbers[PLACE[column]]

    status, reason = np.zeros((2, counts.sum()), np.int32)
    reasons = {"": 0, NO_BASE: 1}
    reason[np.isnan(table["cjs"])] = 1
    for start, count, fit in zip(np.cumsum(counts) - counts, counts, own, strict=True):
        for i in (i for i in fit.flags if i < count):
            word, why = fit.flags[i]
            status[start + i] = STATUSES.index(word)
            reason[start + i] = reasons.setdefault(why, len(reasons))
    table["method"] = _categorical(
        np.repeat([METHODS.index(fit.method) for fit in own], counts), METHODS
    )
    table["status"], table["reason"] = (
        _categorical(status, STATUSES),
        _categorical(reason, list(reasons)),
    )
    return pd.DataFrame(table, copy=False)


def sampler_table(plan: Plan, fits: Fits) -> pd.DataFrame:
    """One row for each setting: how it was computed."""
    own = [fits[setting.fits[FULL]] for setting in plan.settings]
    table = pd.DataFrame([fit.outcome for fit in own]).drop(columns="fault")
    table.insert(0, "setting", np.arange(len(own)))
    table.insert(1, "method", [fit.method for fit in own])
    table["status"], table["reason"] = map(list, zip(*(fit.trust for fit in own), strict=True))
    return table


@np.errstate(all="ignore")
def _shortened(values: np.ndarray) -> np.ndarray:
    """To `ERROR_DIGITS`. Only an exact power of ten leaves a number that is written shortly."""
    places = ERROR_DIGITS - 1 - np.floor(np.log10(abs(values)))
    is_exact = (places >= 0) & (places <= 22)
    scale = np.array([float(10**power) for power in range(23)])[
        np.where(is_exact, places, 0).astype(int)
    ]
    return np.where(is_exact, np.rint(values * scale) / scale, values)


def _categorical(codes: np.ndarray, labels: Sequence[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(labels))
