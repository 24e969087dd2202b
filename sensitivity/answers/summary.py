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
from sensitivity.engine.marginals import Fits
from sensitivity.study.plan import Plan
from sensitivity.study.spec import FULL

NO_BASE = "no shift or CJS distance: the base has no such quantity that is ok"


def summary_table(plan: Plan, fits: Fits) -> pd.DataFrame:
    """One row for each setting and quantity."""
    keys = [setting.fits[FULL] for setting in plan.settings]
    own = [fits[key] for key in keys]
    names = {structure: structure.shown for structure in dict.fromkeys(k.structure for k in keys)}
    labels = pd.Index(list(dict.fromkeys(name for each in names.values() for name in each)))
    codes = {structure: labels.get_indexer(pd.Index(each)) for structure, each in names.items()}
    counts = np.array([len(names[key.structure]) for key in keys])
    table = {
        "setting": np.arange(len(keys)).repeat(counts),
        "quantity": _categorical(
            np.concatenate([codes[key.structure] for key in keys]), list(labels)
        ),
    }
    blank = np.full(counts.max(), np.nan)
    for column in (*ESTIMATES, *ERRORS, *DIAGNOSTICS, *DISTANCES):
        if plan.study.run.interval == "hdi" or not column.startswith("mode"):
            parts = [fit.columns.get(column, blank)[:n] for fit, n in zip(own, counts, strict=True)]
            table[column] = np.concatenate(parts)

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
    rows = []
    for number, setting in enumerate(plan.settings):
        fit = fits[setting.fits[FULL]]
        status, reason = fit.trust
        outcome = {name: value for name, value in vars(fit.outcome).items() if name != "fault"}
        rows.append(
            {"setting": number, "method": fit.method, **outcome, "status": status, "reason": reason}
        )
    return pd.DataFrame(rows)


def _categorical(codes: np.ndarray, labels: Sequence[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(labels))
