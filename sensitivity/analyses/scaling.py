"""Power-scale the base's prior and likelihood."""

from collections.abc import Iterable

import jax
import numpy as np
import pandas as pd

from priors.margins import shown_site
from priors.model import are_drawn
from runners.weights import is_stable, tail_k, tail_of
from sensitivity.columns import FAILED, OK, UNRELIABLE
from sensitivity.engine.scheduler import Scheduler
from sensitivity.results.draws import Draws, Slot
from sensitivity.results.wording import listed
from sensitivity.stats import power_scaling
from sensitivity.study.spec import FULL

_NUMBERS = ["prior", "likelihood", "prior_mcse", "likelihood_mcse", "pareto_k"]
# The priors that are scaled one by one: those whose log density varies most.
MOST_SITES = 12
_STATED = "stated"

Terms = dict[str, np.ndarray]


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
    model = programs.model
    tops = model.top_level_log_priors(key.hyper), model.top_level_log_jacobians(key.hyper)
    evaluate = programs.pointwise(
        (*tops, model.log_parts), lambda parts, *at: [part(*at) for part in parts]
    )
    at = scheduler.store.positions[key][None], key.hyper[None]
    priors, jacobians, (_, likelihood) = jax.tree.map(lambda each: each[0], evaluate.at(*at))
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
        if jacobians:
            change = sum(jacobians.values())
            scaled += [(_STATED, x + change, rows) for name, x, rows in scaled if name == "prior"]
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
    table = _diagnosed(table, jacobians)
    table = _with_each_prior(table, priors, jacobians, fit.slot, scheduler.store.draws)
    total = {"total": likelihood} if "likelihood" in terms else {}
    return table, {"log_prior": priors, "log_likelihood": total}


def _diagnosed(table: pd.DataFrame, transformed: Iterable[str]) -> pd.DataFrame:
    """Judge each prior on the scale on which it is stated. A power of LogNormal(0, 10) as a density
    of x is mostly a power of 1 / x, which no choice of its two numbers would change."""
    stated, is_ok = table.get(_STATED, table["prior"]), table["status"] == OK
    diagnoses = map(power_scaling.diagnosis, stated, table["likelihood"])
    table["diagnosis"] = np.where(is_ok, list(diagnoses), "")
    differs = is_ok & (
        (stated < power_scaling.THRESHOLD) != (table["prior"] < power_scaling.THRESHOLD)
    )
    sites = listed(f"'{shown_site(site)}'" for site in transformed)
    for row in table.index[differs]:
        table.loc[row, "reason"] = (
            f"the sensitivity is {stated[row]:.3f} with {sites} on the scale of the stated prior, "
            "such as the log; the difference comes from the change of variable alone"
        )
    return table.drop(columns=[_STATED, f"{_STATED}_mcse"], errors="ignore")


def _with_each_prior(
    table: pd.DataFrame, priors: Terms, jacobians: Terms, slot: Slot, draws: Draws
) -> pd.DataFrame:
    """Add the sensitivity to each prior alone, and name the one that a sensitive quantity leans on."""
    with np.errstate(all="ignore"):
        sites = sorted(priors, key=lambda site: -np.nan_to_num(priors[site].std()))[:MOST_SITES]
        weights = {site: power_scaling.weights_of(priors[site]) for site in priors if site in sites}
        if not weights:
            return table
        moved = [site for site in weights if site in jacobians]
        every = [
            *weights.values(),
            *(power_scaling.weights_of(priors[s] + jacobians[s]) for s in moved),
        ]
        pieces = map(draws.read, slot.pieces())
        found = np.hstack([power_scaling.to_each(own, every) for own in pieces])[:, : len(table)]
    names = list(map(shown_site, [*weights, *moved]))
    own = pd.DataFrame(dict(zip(names[: len(weights)], found, strict=False)))
    stated = pd.DataFrame(dict(zip(names, found, strict=True)))
    is_sensitive = ~table["diagnosis"].isin(["", "none"]) & (
        stated.max(axis=1) > power_scaling.THRESHOLD / len(weights)
    )
    table["responsible"] = stated.fillna(0).idxmax(axis=1).where(is_sensitive, "")
    return pd.concat([table.iloc[:, :-2], own.add_prefix("prior of "), table.iloc[:, -2:]], axis=1)
