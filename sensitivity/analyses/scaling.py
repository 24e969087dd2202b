"""Power-scale the base's prior and likelihood."""

import numpy as np
import pandas as pd

from priors.margins import shown_site
from priors.model import are_drawn
from runners.weights import is_stable, tail_k, tail_of
from sensitivity.columns import FAILED, OK, UNRELIABLE
from sensitivity.engine.scheduler import Scheduler
from sensitivity.results.draws import Draws, Slot
from sensitivity.stats import power_scaling
from sensitivity.study.spec import FULL

_NUMBERS = ["prior", "likelihood", "prior_mcse", "likelihood_mcse", "pareto_k"]
# The priors that are scaled one by one: those whose log density varies most.
MOST_SITES = 12


def scaling_table(scheduler: Scheduler) -> tuple[pd.DataFrame, dict[str, dict[str, np.ndarray]]]:
    """The table, and the terms that were scaled, by ArviZ group and site."""
    key = scheduler.plan.settings[0].fits[FULL]
    fit, structure = scheduler.store.fits[key], key.structure
    table = pd.DataFrame(
        {"quantity": structure.shown, **dict.fromkeys(_NUMBERS, np.nan)}
        | dict.fromkeys(("diagnosis", "responsible"), "")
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
    at = scheduler.store.positions[key][None], key.hyper[None]
    priors, likelihood = evaluate.at(*at)
    priors, likelihood = {site: terms[0] for site, terms in priors.items()}, likelihood[0]
    if (given := scheduler.plan.given) is not None and given.is_alone:
        stored = np.nan if given.log_likelihood is None else given.log_likelihood
        likelihood = np.broadcast_to(stored, likelihood.size).reshape(likelihood.shape)
    with np.errstate(all="ignore"):
        terms = {"prior": sum(priors.values(), np.zeros(likelihood.shape))}
        terms |= {} if np.isnan(likelihood).all() else {"likelihood": likelihood}
        is_drawn = are_drawn(structure.model)[: len(table)]
        scaled = [(name, each, ~is_drawn) for name, each in terms.items()]
        if is_drawn.any():
            # The sum over a discrete site is the same whatever is drawn, and so cannot move it.
            given = programs.model.log_parts_given_draw(key.hyper)
            [own], [data] = programs.pointwise(given).at(*at)
            scaled += [("prior", terms["prior"] + own, is_drawn), ("likelihood", data, is_drawn)]
        weights = [power_scaling.weights_of(each) for _, each, _ in scaled]
        for (name, _, rows), own in zip(scaled, weights, strict=True):
            pieces = map(scheduler.store.draws.read, fit.slot.pieces())
            found = np.hstack([power_scaling.sensitivity(draws, own) for draws in pieces])
            table.loc[rows, [name, f"{name}_mcse"]] = found.T[: len(table)][rows]
        every = np.concatenate(weights)
        table["pareto_k"] = k = np.fmax.reduce(tail_k(tail_of(every)))
        are_stable = is_stable(every).all()
    if not are_stable:
        reason = f"the weights have Pareto k {k:.2f}"
        table.loc[table["status"] != FAILED, ["status", "reason"]] = UNRELIABLE, reason
    diagnoses = map(power_scaling.diagnosis, table["prior"], table["likelihood"])
    table["diagnosis"] = np.where(table["status"] == OK, list(diagnoses), "")
    table = _with_each_prior(table, priors, fit.slot, scheduler.store.draws)
    total = {"total": likelihood} if "likelihood" in terms else {}
    return table, {"log_prior": priors, "log_likelihood": total}


def _with_each_prior(
    table: pd.DataFrame, priors: dict[str, np.ndarray], slot: Slot, draws: Draws
) -> pd.DataFrame:
    """Add the sensitivity to each prior alone, and name the one that a sensitive quantity leans on."""
    with np.errstate(all="ignore"):
        sites = sorted(priors, key=lambda site: -np.nan_to_num(priors[site].std()))[:MOST_SITES]
        weights = {site: power_scaling.weights_of(priors[site]) for site in priors if site in sites}
        if not weights:
            return table
        pieces = map(draws.read, slot.pieces())
        found = np.hstack([power_scaling.to_each(own, list(weights.values())) for own in pieces])
    own = pd.DataFrame(found.T[: len(table)], columns=list(weights)).rename(columns=shown_site)
    is_sensitive = ~table["diagnosis"].isin(["", "none"]) & (
        own.max(axis=1) > power_scaling.THRESHOLD / len(weights)
    )
    table["responsible"] = own.fillna(0).idxmax(axis=1).where(is_sensitive, "")
    return pd.concat([table.iloc[:, :-2], own.add_prefix("prior of "), table.iloc[:, -2:]], axis=1)
