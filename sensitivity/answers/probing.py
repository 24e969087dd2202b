"""Assess decisions at priors off the design, for many searches at once."""

import itertools
from collections import ChainMap
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from priors.design import Values
from priors.errors import StudyError
from sensitivity.answers.reading import Reading, fits_for
from sensitivity.engine.fit import Fit
from sensitivity.engine.marginals import Marginals
from sensitivity.engine.sampling import Sampled
from sensitivity.engine.solver import Solver
from sensitivity.stats import weighted
from sensitivity.study.decisions import Assessment, Decision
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
    def __init__(self, solver: Solver, marginals: Marginals) -> None:
        self.solver, self.plan, self.marginals = solver, solver.plan, marginals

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
        self.solver.solve(keys.pop("", []))
        fresh = {purpose: self.solver.afresh(each, purpose) for purpose, each in keys.items()}
        answers = []
        for probe, settings in asked:
            samples = fresh.get(probe.purpose, {})
            fits = ChainMap({key: sample.fit for key, sample in samples.items()}, self.solver.fits)
            for setting in settings[len(probe.points) :]:
                keys_at = (fits_for(probe.decision, each) for each in (settings[0], setting))
                for key, moved in zip(*keys_at, strict=True):
                    if moved != key:
                        fits[moved] = self._moved(samples[key], key, moved)
            readings = (Reading(s, self.plan.settings[0], fits, self.marginals) for s in settings)
            answers.append([probe.decision.assess(reading) for reading in readings])
        return answers

    def _moved(self, sample: Sampled, key: FitKey, moved: FitKey) -> Fit:
        """A fit's evidence and hidden quantities under slightly different hyperparameters."""
        workshop, fit = self.solver.dispatcher(key.structure).workshop, sample.fit
        evaluator, tail = workshop.evaluator, workshop.sampler.rule.tail
        positions = (
            np.zeros((1, 1, 0))
            if sample.positions is None
            else sample.positions.reshape(1, -1, evaluator.size)
        )
        if positions.shape[-1] != evaluator.size:
            return fit
        structure, hyper = key.structure, np.stack([key.hyper, moved.hyper])
        changed = set(itertools.compress(structure.names, key.hyper != moved.hyper))
        with np.errstate(all="ignore"):
            if evaluator.size and changed <= structure.model.prior_only:
                before, after = evaluator.varied_prior(hyper, positions)
            else:
                before, after = evaluator.log_density(positions.repeat(2, 0), hyper)[:, None]
            [weights], [log_total] = weighted.normalise(np.nan_to_num(after - before, nan=-np.inf))
        columns = {name: values.copy() for name, values in fit.columns.items()}
        hidden = [place for name, place in structure.quantities.items() if is_hidden(name)]
        draws = evaluator.quantities(positions, moved.hyper[None])[0].T[hidden] if hidden else ()
        for place, values in zip(hidden, draws, strict=True):
            order, mean = values.argsort(), weights @ values
            columns["mean"][place] = mean
            columns["sd"][place] = np.sqrt(weights @ (values - mean) ** 2)
            levels = weights[order].cumsum() - weights[order] / 2
            for name, level in {"median": 0.5, "lower": tail, "upper": 1 - tail}.items():
                # An average over neighbouring levels moves smoothly with the weights.
                columns[name][place] = np.interp(
                    level + tail * np.linspace(-0.5, 0.5, 21), levels, values[order]
                ).mean()
        evidence = replace(fit.evidence, log=fit.evidence.log + log_total - np.log(len(weights)))
        return replace(fit, columns=columns, evidence=evidence)
