"""Assess decisions at priors off the design, for many searches at once."""

import itertools
from collections import ChainMap
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from priors.design import Values
from priors.errors import StudyError
from runners.weights import normalise
from sensitivity.analyses.averaging import add_averages
from sensitivity.analyses.reading import Reading, fits_for
from sensitivity.engine.fit import PLACE, Fit, Fitted
from sensitivity.engine.marginals import Marginals
from sensitivity.engine.scheduler import Scheduler
from sensitivity.engine.some_quantities import some_quantities
from sensitivity.stats.estimate import Estimate
from sensitivity.stats.mixture import BATCHES
from sensitivity.stats.quality import Rule
from sensitivity.stats.summaries import Columns
from sensitivity.stats.weighted import PooledDraws
from sensitivity.study.assessment import Assessment
from sensitivity.study.decisions import Decision
from sensitivity.study.plan import Setting
from sensitivity.study.structures import FitKey, is_hidden

T = TypeVar("T")


@dataclass(frozen=True)
class Probe:
    """A request for a decision at some points. With a `purpose`, each point gets new chains.

    `nearby` points are assessed too, by reweighting the first point's chains. They share its
    noise, so their differences give a gradient.
    """

    scenario: str
    decision: Decision
    points: list[Values]
    purpose: str = ""
    nearby: Sequence[Values] = ()


Search = Generator[Probe, list[Assessment], T]
"""Yields probes, and is sent their assessments. An invalid prior is thrown in as StudyError."""


class Prober:
    def __init__(self, scheduler: Scheduler, marginals: Marginals) -> None:
        self.scheduler, self.plan, self.marginals = scheduler, scheduler.plan, marginals

    def run(self, searches: list[Search[T]]) -> list[T]:
        """Advance all the searches in step, so that their fits share chunks and pools."""
        answers: dict[int, Any] = dict.fromkeys(range(len(searches)))
        results: dict[int, T] = {}
        while answers:
            asked, replies, answers = {}, answers, {}
            for i, reply in replies.items():
                try:
                    probe = (
                        searches[i].throw(reply)
                        if isinstance(reply, StudyError)
                        else searches[i].send(reply)
                    )
                except StopIteration as stop:
                    results[i] = stop.value
                    continue
                try:
                    points = [*probe.points, *probe.nearby]
                    asked[i] = probe, self.plan.settings_at(probe.scenario, points)
                except StudyError as error:
                    answers[i] = error
            answers |= dict(zip(asked, self._answer(list(asked.values())), strict=True))
        return [results[i] for i in range(len(searches))]

    def _answer(self, asked: list[tuple[Probe, list[Setting]]]) -> list[list[Assessment]]:
        keys: dict[str, list[FitKey]] = {}
        for probe, settings in asked:
            own = (
                key for s in settings[: len(probe.points)] for key in fits_for(probe.decision, s)
            )
            keys.setdefault(probe.purpose, []).extend(own)
        self.scheduler.solve(keys.pop("", []))
        fresh = {purpose: self.scheduler.afresh(each, purpose) for purpose, each in keys.items()}
        answers = []
        for probe, settings in asked:
            samples = fresh.get(probe.purpose, {})
            fits = ChainMap(
                {key: sample.fit for key, sample in samples.items()}, self.scheduler.store.fits
            )
            for setting in settings[len(probe.points) :]:
                keys_at = (fits_for(probe.decision, each) for each in (settings[0], setting))
                for key, moved in zip(*keys_at, strict=True):
                    if moved != key:
                        fits[moved] = self._moved(samples[key], key, moved)
            readings = [Reading(s, self.plan, fits, self.marginals) for s in settings]
            add_averages(probe.decision, readings)
            answers.append([_assessed(probe.decision, reading) for reading in readings])
        return answers

    def _moved(self, sample: Fitted, key: FitKey, moved: FitKey) -> Fit:
        """A fit's evidence and hidden quantities under slightly different hyperparameters."""
        programs, fit, size = (
            self.scheduler.programs(key.structure),
            sample.fit,
            key.structure.model.size,
        )
        positions = (
            np.zeros((1, 1, 0))
            if sample.positions is None
            else sample.positions.reshape(1, -1, size)
        )
        if positions.shape[-1] != size:
            return fit
        structure, hyper = key.structure, np.stack([key.hyper, moved.hyper])
        changed = set(itertools.compress(structure.names, key.hyper != moved.hyper))
        with np.errstate(all="ignore"):
            if size and changed <= structure.model.prior_only:
                before, after = programs.varied_prior(hyper, positions)
            else:
                before, after = programs.log_density(positions.repeat(2, 0), hyper)[:, None]
            weights, [log_total] = normalise(np.nan_to_num(after - before, nan=-np.inf))
            table = fit.table.copy()
            hidden = [place for name, place in structure.quantities.items() if is_hidden(name)]
            if hidden and size:
                values = some_quantities(programs, np.array(hidden), positions, moved.hyper[None])[
                    0
                ].T
                for name, each in _smooth_estimates(values, weights, programs.rule).items():
                    table[PLACE[name], hidden] = each
        gain = float(log_total - np.log(weights.size))
        return replace(fit, table=table, evidence=fit.evidence.plus(Estimate(gain)))


def _assessed(decision: Decision, reading: Reading) -> Assessment:
    fits = (reading.fits[key] for key in fits_for(decision, reading.setting))
    return decision.assess(reading)._replace(is_shared=any(fit.offset is not None for fit in fits))


def _smooth_estimates(values: np.ndarray, weights: np.ndarray, rule: Rule) -> Columns:
    """Estimates that move smoothly with the weights: a quantile is the mean of its neighbours."""
    draws = PooledDraws.of(values, np.zeros((1, BATCHES)))
    moments, ranks = draws.moments(weights)[0], draws.ranks(weights)
    around = rule.tail * np.linspace(-0.5, 0.5, 21)
    return {name: moments[name][0] for name in ("mean", "sd")} | {
        name: draws.rough_quantiles(ranks, level + around)[0].mean(1)
        for name, level in zip(("median", "lower", "upper"), rule.levels, strict=True)
    }
