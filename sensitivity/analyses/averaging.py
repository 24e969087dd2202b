"""The tables of all hypotheses at once: their probabilities, inclusion, and averaged estimates."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sensitivity.analyses.parts import stacked
from sensitivity.analyses.reading import Reading, flagged
from sensitivity.columns import ERROR_OF, OK, TRAILING, UNRELIABLE, WITHHELD
from sensitivity.stats.averaging import averaged
from sensitivity.stats.odds import Weights
from sensitivity.study.decisions import Decision
from sensitivity.study.joint import Joint
from sensitivity.study.spec import FULL

ESTIMATES = ("mean", "sd", "median", "lower", "upper")
# So many parts are blended at once, which suits a CPU's cache.
PARTS_AT_ONCE = 4000
_NOT_FINITE = UNRELIABLE, "it is not finite under some hypothesis"


def model_tables(readings: list[Reading]) -> dict[str, pd.DataFrame]:
    probabilities: list[tuple[Any, ...]] = []
    inclusion: list[tuple[Any, ...]] = []
    averages, first = [], 0
    for own in _runs(readings):
        joint, full = _joint(own), own[0].setting.fits[FULL].structure
        numbers, hypotheses = range(first, first := first + len(own)), joint.hypotheses
        methods = [reading.method(reading.setting.needs(joint.names)) for reading in own]
        for name, prior in hypotheses.prior.items():
            found = zip(numbers, methods, joint.probability(name), strict=True)
            probabilities += [(i, name, prior, *e[:2], how, *e[2:]) for i, how, e in found]
        for effect, free in hypotheses.free.items():
            prior = sum(hypotheses.prior[name] for name in sorted(free))
            found = zip(numbers, methods, joint.log_inclusion(effect), strict=True)
            shares = joint.weights.shares[:, [name in free for name in joint.names]].sum(1)
            inclusion += [
                (i, full.labelled(effect), prior, share, *e[:2], how, *e[2:])
                for (i, how, e), share in zip(found, shares.tolist(), strict=True)
            ]
        names = full.averaged
        table = _averages(own, joint, names)
        table.insert(0, "setting", np.repeat(numbers, len(names)))
        table.insert(1, "quantity", names * len(own))
        table.insert(len(table.columns) - 2, "method", np.repeat(methods, len(names)))
        averages.append(table)
    shared = ["prior_probability", "posterior_probability"]
    tables = {
        "model_probabilities": _by_setting(probabilities, "hypothesis", *shared),
        "inclusion": _by_setting(inclusion, "effect", *shared, "log_bf"),
        "averaged": pd.concat(averages, ignore_index=True),
    }
    with np.errstate(over="ignore"):
        tables["inclusion"].insert(6, "bf", np.exp(tables["inclusion"]["log_bf"]))
    words = tables["averaged"][["quantity", *TRAILING]]
    tables["averaged"][words.columns] = words.astype("category")
    return tables


def _by_setting(rows: list[tuple[Any, ...]], label: str, *numbers: str) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=["setting", label, *numbers, "mcse", *TRAILING])
    table = table.astype({"setting": int} | dict.fromkeys([*numbers, "mcse"], float))
    return table.sort_values("setting", kind="stable", ignore_index=True)


def add_averages(decision: Decision, readings: list[Reading]) -> None:
    """Work out, for many readings at once, what a decision will ask of `Reading.averaged`."""
    for own in _runs(readings) if decision.blended else ():
        known = own[0].setting.fits[FULL].structure.quantities
        names = sorted(decision.blended & known.keys())
        rows = _averages(own, _joint(own), names).to_dict("records") if names else []
        for (reading, name), row in zip(itertools.product(own, names), rows, strict=True):
            for column in ESTIMATES:
                found = (row[key] for key in (column, ERROR_OF[column], "status", "reason"))
                reading.averages[column, name] = flagged(*found)


def _runs(readings: list[Reading]) -> Iterator[list[Reading]]:
    """Successive readings that have the same quantities and hypotheses."""
    runs = itertools.groupby(
        readings, lambda r: (r.setting.scenario, r.setting.fits[FULL].structure)
    )
    return (list(own) for _, own in runs)


def _joint(readings: list[Reading]) -> Joint:
    hypotheses = readings[0].hypotheses
    return Joint(hypotheses, [list(map(r.log_evidence, hypotheses.possible)) for r in readings])


def _averages(readings: list[Reading], joint: Joint, names: Sequence[str]) -> pd.DataFrame:
    """A row for each reading and quantity."""
    full, rule = readings[0].setting.fits[FULL].structure, joint.hypotheses.rule
    wanted = np.array([full.quantities[name] for name in names], int)
    size, slabs = max(1, PARTS_AT_ONCE // (len(joint.names) * len(names) or 1)), []
    verdicts = [(OK, "")] * (len(readings) * len(names))
    for start in range(0, len(readings) if names else 0, size):
        own = slice(start, start + size)
        parts = [[r.part(name, wanted) for name in joint.names] for r in readings[own]]
        weights = Weights(*(each[own].repeat(len(names), 0) for each in joint.weights))
        slabs.append(averaged(weights, *stacked(parts), rule))
        for setting, each in enumerate(parts, start):
            is_doubted = joint.faults[setting][0] != OK
            for i in range(len(names)) if is_doubted else set().union(*(p.flags for p in each)):
                flags = [part.flags.get(i, (OK, "")) for part in each]
                remarks = (
                    (OK, f"under '{name}', {reason}")
                    for name, part, (_, reason) in zip(joint.names, each, flags, strict=True)
                    if np.isnan(part.table[0, i])
                )
                verdict = joint.spoiling(setting, flags) or next(remarks, (OK, ""))
                verdicts[setting * len(names) + i] = verdict
    columns = (*ESTIMATES, *(ERROR_OF[name] for name in ESTIMATES))
    table = pd.DataFrame({k: np.concatenate([[], *(each[k] for each in slabs)]) for k in columns})
    words = pd.DataFrame(verdicts, columns=["status", "reason"])
    words.loc[(words["status"] == OK) & table["median_mcse"].isna()] = _NOT_FINITE
    table.loc[words["status"] == WITHHELD] = np.nan
    return table.join(words)
