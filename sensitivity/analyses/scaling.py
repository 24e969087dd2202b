"""Power-scale the base's prior and likelihood."""

import numpy as np
import pandas as pd

from runners.weights import is_stable, tail_k, tail_of
from sensitivity.columns import FAILED, OK, UNRELIABLE
from sensitivity.engine.scheduler import Scheduler
from sensitivity.stats import power_scaling
from sensitivity.study.spec import FULL

_NUMBERS = ["prior", "likelihood", "prior_mcse", "likelihood_mcse", "pareto_k"]


def scaling_table(scheduler: Scheduler) -> tuple[pd.DataFrame, dict[str, dict[str, np.ndarray]]]:
    """The table, and the terms that were scaled, by ArviZ group and site."""
    key = scheduler.plan.settings[0].fits[FULL]
    fit, structure = scheduler.store.fits[key], key.structure
    table = pd.DataFrame(
        {"quantity": structure.shown, **dict.fromkeys(_NUMBERS, np.nan), "diagnosis": ""}
    )
    flags = [fit.flags.get(i, (OK, "")) for i in range(len(table))]
    table[["status", "reason"]] = [flag if flag[0] != OK else (OK, "") for flag in flags]
    if fit.slot is None:
        return table, {}
    programs = scheduler.programs(structure)
    evaluate = programs.pointwise(
        (programs.model.top_level_log_priors(key.hyper), programs.model.log_parts),
        lambda both, position, hyper: (both[0](position, hyper), both[1](position, hyper)[1]),
    )
    priors, likelihood = evaluate.at(scheduler.store.positions[key][None], key.hyper[None])
    priors, likelihood = {site: terms[0] for site, terms in priors.items()}, likelihood[0]
    with np.errstate(all="ignore"):
        terms = {"prior": sum(priors.values(), 0 * likelihood), "likelihood": likelihood}
        weights = {name: power_scaling.weights_of(each) for name, each in terms.items()}
        for name, own in weights.items():
            pieces = map(scheduler.store.draws.read, fit.slot.pieces())
            found = np.hstack([power_scaling.sensitivity(draws, own) for draws in pieces])
            table[name], table[f"{name}_mcse"] = found[:, : len(table)]
        every = np.concatenate(list(weights.values()))
        table["pareto_k"] = k = np.fmax.reduce(tail_k(tail_of(every)))
        are_stable = is_stable(every).all()
    if not are_stable:
        reason = f"the weights have Pareto k {k:.2f}"
        table.loc[table["status"] != FAILED, ["status", "reason"]] = UNRELIABLE, reason
    diagnoses = map(power_scaling.diagnosis, table["prior"], table["likelihood"])
    table["diagnosis"] = np.where(table["status"] == OK, list(diagnoses), "")
    return table, {"log_prior": priors, "log_likelihood": {"total": likelihood}}
